// Writes an argument as JSON text, which is how the engine takes one that has a structure.
#ifndef TD_SERVER_JSON_TEXT_H
#define TD_SERVER_JSON_TEXT_H

#include "server/params/param.h"

// The text lies in the arena. It refuses what JSON cannot say, such as NaN, with a message that
// follows the argument's name.
td_status td_json_text(td_text *json, const msgpack_object *value, td_arena *arena,
                       td_error *error);

// Its two halves. The second empties the buffer, and gives a text with no data if it was empty.
td_status td_write_json(td_buffer *out, const msgpack_object *value, td_error *error);
td_status td_keep_written(td_text *text, td_buffer *out, td_arena *arena, td_error *error);

td_value_reader td_read_json;

#endif
