// Writes text as a JSON string. Bytes that are not UTF-8 become U+FFFD.
#ifndef TD_CORE_JSON_STRING_H
#define TD_CORE_JSON_STRING_H

#include "proto/core/buffer.h"

// The number of leading bytes that stand for themselves in any string: printable ASCII, but for the
// quote and the backslash.
size_t td_json_plain_size(td_text text);

// The inside of a string. Whatever could end a line or drive a terminal is escaped.
void td_write_escaped(td_buffer *out, td_text text);
void td_write_string(td_buffer *out, td_text text); // with its quotes

// The same for a short text that is likely to be all plain. If it is not, this writes nothing and
// returns false.
bool td_write_if_plain(td_buffer *out, td_text text);

// With its quotes, and only the escapes that JSON requires. `tensorctl score` compares these bytes
// with those of a stored output, so they must never change.
void td_write_minimal_string(td_buffer *out, td_text text);

#endif
