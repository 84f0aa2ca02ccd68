// Reads JSON as MessagePack values, with no tree between them: a body may hold millions of ids.
#ifndef TD_SERVER_HTTP_JSON_VALUES_H
#define TD_SERVER_HTTP_JSON_VALUES_H

#include "proto/wire/pack.h"
#include "server/arena.h"

// The text has at most `most_values`, keys included, besides the outermost. The result lies wholly
// in the arena.
td_status td_read_json_values(msgpack_object *value, td_text text, size_t most_values,
                              td_arena *arena, td_error *error);

#endif
