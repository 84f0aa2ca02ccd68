// Builds the command that a refusal suggests.
#ifndef TD_CLI_CORPUS_SUGGEST_H
#define TD_CLI_CORPUS_SUGGEST_H

#include "clients/cli/corpus/options.h"
#include "proto/core/buffer.h"

// `filter` reads the file, or for a NULL path the same pipe. The user's command then reads what the
// filter writes, with the same flags. If that is UTF-8 JSON Lines, the flags say so instead.
void td_suggest_command(td_buffer *command, const char *filter, bool gives_jsonl, const char *path,
                        const td_corpus_options *options);

#endif
