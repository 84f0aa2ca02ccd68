// Finds the text in a record of JSON. The record is passed on as it was written, so that no number
// in it is rounded, and it may hold what Python writes: NaN, or half of a surrogate pair.
#ifndef TD_CLI_CORPUS_TEXT_JSON_RECORD_H
#define TD_CLI_CORPUS_TEXT_JSON_RECORD_H

#include "clients/cli/corpus/text/reading.h"

// For valid UTF-8. It fails with the record's problem, and may have written its fields even so.
td_status td_json_record_read(td_document *draft, td_reading *reading, td_text json,
                              td_error *problem);

// Whether the text is `opening`, and then one of `next`, with any white space before each.
bool td_json_opens_with(td_text text, char opening, const char *next);

// Whether it is one valid value.
bool td_is_json(td_text text);

#endif
