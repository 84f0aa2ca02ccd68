// What the command line says about a corpus.
#ifndef TD_CLI_CORPUS_OPTIONS_H
#define TD_CLI_CORPUS_OPTIONS_H

#include "clients/cli/flags.h"

// The numbers go into the `settings` of stored records.
typedef enum {
    TD_CORPUS_LINES,
    TD_CORPUS_JSONL,
    TD_CORPUS_WHOLE,
} td_corpus_format;

#define TD_DEFAULT_FIELD "text"

typedef struct {
    const char *path; // NULL is standard input
    const char *text; // in place of a file
    td_corpus_format format;
    bool is_format_guessed; // the first line then chooses between lines and JSON Lines
    const char *field;
    const char *context_field; // may be NULL
    const char *into;          // the field that gets the scores
    td_strings flags;          // as td_syntax's `given`, to repeat them in a suggested command
} td_corpus_options;

#endif
