// Refuses the inputs that the corpus reader does not read, and writes a command that scores them.
// The command reads the same file, or the same pipe, and repeats the user's flags.
#ifndef TD_CLI_CORPUS_FILE_KINDS_H
#define TD_CLI_CORPUS_FILE_KINDS_H

#include "clients/cli/corpus/options.h"
#include "proto/core/buffer.h"
#include "proto/core/status.h"

#define TD_SIGNATURE_SIZE 512 // the bytes at the start that can tell a kind of file

// Each refusal is a message without the input's name. `command` stays empty where none is known.

// For the first bytes as they are stored: archives, compressed files, Parquet, other encodings.
td_status td_refuse_binary(td_buffer *command, td_text start, const td_corpus_options *options,
                           td_error *error);

// For decoded text, from the first line that is not blank: tables, and JSON in other layouts.
td_status td_refuse_layout(td_buffer *command, td_text start, bool is_utf16,
                           const td_corpus_options *options, td_error *error);

td_status td_refuse_folder(td_buffer *command, const td_corpus_options *options, td_error *error);

bool td_is_named_as_json(td_text path);

// Whether a line begins as a JSON object with a key does.
bool td_starts_as_record(td_text line);

#endif
