// Reads JSON whose records are not one to a line: an array of objects or of strings, or indented
// objects that follow each other. Memory grows only with the longest item.
#ifndef TD_CLI_CORPUS_TEXT_JSON_ITEMS_H
#define TD_CLI_CORPUS_TEXT_JSON_ITEMS_H

#include "clients/cli/corpus/text/reading.h"

td_status td_read_json_items(td_reading *reading, td_error *error);

#endif
