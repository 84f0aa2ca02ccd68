// Builds the command that a refusal suggests: filters, and then `tensorctl score`.
#ifndef TD_CLI_CORPUS_SUGGEST_H
#define TD_CLI_CORPUS_SUGGEST_H

#include "clients/cli/corpus/options.h"
#include "clients/cli/corpus/table_shape.h"
#include "proto/core/buffer.h"

// Flags that a command sets, in place of the user's.
typedef struct {
    bool is_jsonl;
    td_text field;
    bool needs_other_into;
    bool drops_output;
} td_flag_changes;

// The first program reads the file. For a pipe it reads what tensorctl did.
void td_suggest_filter(td_buffer *command, const char *filter, const td_corpus_options *options);

// Turns a table into JSON Lines. A row with more cells than the header becomes a list, which is a
// bad line. With no delimiter in `shape`, the first line chooses one.
void td_suggest_table_filter(td_buffer *command, const td_table_shape *shape, const char *encoding,
                             const td_corpus_options *options);

// Ends the command, with the user's flags.
void td_suggest_score(td_buffer *command, td_flag_changes changed,
                      const td_corpus_options *options);

// A whole command, for an input that has been scored with bad lines. It leaves out --output.
void td_suggest_windows_1252(td_buffer *command, const td_corpus_options *options);

#endif
