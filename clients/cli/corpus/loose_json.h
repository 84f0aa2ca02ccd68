// Parses a record as Python's json.dumps may have written it.
#ifndef TD_CLI_CORPUS_LOOSE_JSON_H
#define TD_CLI_CORPUS_LOOSE_JSON_H

#include <jansson.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

// Strict JSON, with any number and with NUL in strings.
td_status td_parse_record(json_t **value, td_text line, td_error *problem);

// It also takes NaN, the infinities and numbers past a double, which become 0, and halves of
// surrogate pairs, which become the character with the four hexadecimal digits `stand_in`.
td_status td_parse_loose_record(json_t **value, td_text line, const char *stand_in,
                                td_error *problem);

#endif
