// All the parameters of a method or a route, which read its arguments and describe it to clients.
#ifndef TD_SERVER_SIGNATURE_H
#define TD_SERVER_SIGNATURE_H

#include "server/params/param.h"

#define TD_UNKNOWN_ARGUMENT "unknown argument '" // how the refusal of one begins

// The parameters of one struct, which lies at `offset` in the target.
typedef struct {
    const td_param *rows;
    size_t count;
    size_t offset;
} td_param_table;

// All that a method takes: at most 64 parameters.
typedef struct {
    td_param_table tables[12];
} td_signature;

// clang-format off
#define TD_TABLE(rows, offset) {rows, TD_COUNT(rows), offset}
// clang-format on

// Fills the zeroed `target` from a map of arguments, or from none if `map` is NULL. Text points
// into the message that `map` was read from, and lists into the arena.
td_status td_params_read(void *target, const td_reading *reading, const td_signature *signature,
                         const msgpack_object *map, td_error *error);

// Packs a list with a map for each parameter.
void td_params_describe(td_buffer *out, const td_signature *signature);

#endif
