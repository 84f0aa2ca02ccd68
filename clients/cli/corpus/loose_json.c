// Overwrites what Jansson would refuse with values of the same length, so that columns stay right.
#include "clients/cli/corpus/loose_json.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "proto/core/buffer.h"
#include "proto/core/json.h"

#define ESCAPE_SIZE 6 // of \uD83D

td_status td_parse_record(json_t **value, td_text line, td_error *problem)
{
    json_error_t cause;
    const td_status status = td_json_parse(
        value, line, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &cause);

    if (status == TD_INVALID_ARGUMENT) {
        return td_fail(problem, status, "not JSON, at column %d: %s", cause.column, cause.text);
    }
    return status == TD_OK ? TD_OK : td_fail_memory(problem);
}

// `digits` are those that may follow \uD in this half of a pair.
static bool is_surrogate(const char *at, const char *digits)
{
    return at[0] == '\\' && at[1] == 'u' && tolower((unsigned char)at[2]) == 'd' && at[3] &&
           strchr(digits, tolower((unsigned char)at[3])) && isxdigit((unsigned char)at[4]) &&
           isxdigit((unsigned char)at[5]);
}

// Starts inside a string, and returns its end.
static char *mask_string(char *at, const char *stand_in)
{
    while (*at && *at != '"') {
        if (is_surrogate(at, "89ab") && is_surrogate(at + ESCAPE_SIZE, "cdef")) {
            at += 2 * ESCAPE_SIZE;
        } else if (is_surrogate(at, "89abcdef")) {
            memcpy(at + 2, stand_in, ESCAPE_SIZE - 2);
            at += ESCAPE_SIZE;
        } else {
            at += at[0] == '\\' && at[1] ? 2 : 1;
        }
    }
    return at + (*at == '"');
}

static char *mask_number(char *at)
{
    char *end;
    const double number = strtod(at, &end);

    if (end > at && !isfinite(number)) {
        memset(at, ' ', (size_t)(end - at));
        *at = '0';
    }
    return TD_MAX(end, at + 1);
}

td_status td_parse_loose_record(json_t **value, td_text line, const char *stand_in,
                                td_error *problem)
{
    td_buffer copy = {0};

    td_buffer_append(&copy, line.data, line.size);
    td_buffer_append(&copy, "", 1);
    for (char *at = copy.data; !copy.failed && *at;) {
        if (*at == '"') {
            at = mask_string(at + 1, stand_in);
        } else {
            at = strchr("-0123456789NI", *at) ? mask_number(at) : at + 1;
        }
    }
    const td_status status = copy.failed
                                 ? td_fail_memory(problem)
                                 : td_parse_record(value, (td_text){copy.data, line.size}, problem);
    td_buffer_free(&copy);
    return status;
}
