// Writes text and JSON values to a buffer. A response is mostly short arrays of numbers, sent as
// they come, so building Jansson's trees for them would cost more than all else in a stream.
#ifndef TD_SERVER_HTTP_WRITE_H
#define TD_SERVER_HTTP_WRITE_H

#include <string.h>

#include "proto/core/json_number.h"
#include "proto/core/json_string.h"
#include "proto/wire/pack.h"

static inline td_text td_text_of(const char *string)
{
    return (td_text){string, strlen(string)};
}

// The comma before every item of a list but the first.
static inline void td_write_comma(td_buffer *out)
{
    const int last = out->size > 0 ? out->data[out->size - 1] : 0;

    if (last != '[' && last != '{') {
        td_write(out, ",");
    }
}

static inline void td_write_string_or_null(td_buffer *out, td_text text)
{
    if (text.data) {
        td_write_string(out, text);
    } else {
        td_write(out, "null");
    }
}

#endif
