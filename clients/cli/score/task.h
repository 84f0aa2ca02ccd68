// What `tensorctl score` does with each document.
#ifndef TD_CLI_SCORE_TASK_H
#define TD_CLI_SCORE_TASK_H

#include "clients/cli/bulk/run.h"

// Returns the status to exit with.
int td_score_corpus(const td_run_settings *given, const tensord_score_options *options,
                    bool per_token);

#endif
