// Reads a file of text in whichever encoding and layout it has.
#ifndef TD_CLI_CORPUS_TEXT_TEXT_FILE_H
#define TD_CLI_CORPUS_TEXT_TEXT_FILE_H

#include "clients/cli/corpus/text/reading.h"

// The stream holds its first line already. `name` is the file's, without .gz and its like.
td_status td_read_text_file(td_reading *reading, td_stream *stream, td_text name, td_error *error);

// For --text.
td_status td_read_argument(td_reading *reading, const char *text, td_error *error);

#endif
