// A request's JSON body. It becomes MessagePack values, so that RPC's parameter tables can read it.
#ifndef TD_SERVER_HTTP_BODY_H
#define TD_SERVER_HTTP_BODY_H

#include "proto/wire/pack.h"
#include "server/config/options.h"

// It starts zeroed.
typedef struct {
    td_buffer bytes;
    uint64_t values; // at most this many, keys included, besides the outermost
    uint64_t containers;
    uint64_t depth;
    bool in_string;
    bool after_backslash;
} td_body;

td_status td_body_check_size(uint64_t size, const td_limits *limits, td_error *error);

// Takes the next bytes, and holds them to the limits before any parser sees them.
td_status td_body_add(td_body *body, td_text piece, const td_limits *limits, td_error *error);

// About the most that it will take while it is parsed.
uint64_t td_body_memory(const td_body *body);

// Gives a map that lies wholly in the arena. On any thread.
td_status td_body_parse(msgpack_object *map, const td_body *body, td_arena *arena, td_error *error);

#endif
