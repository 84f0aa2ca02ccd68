// One run of `tensorctl score`.
#ifndef TD_CLI_SCORE_RUN_H
#define TD_CLI_SCORE_RUN_H

#include "clients/c/tensord.h"
#include "clients/cli/corpus/options.h"

typedef struct {
    tensord_connect_options connection;
    tensord_score_options options;
    td_corpus_options corpus;
    const char *output; // NULL is standard output
    int64_t in_flight;  // calls
    bool per_token;
    bool line_numbers;
    bool color;
    bool quiet;
} td_score_settings;

// Reports what goes wrong, and returns the status to exit with.
int td_score_run(const td_score_settings *given);

#endif
