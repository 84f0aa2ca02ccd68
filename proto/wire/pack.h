// Packs MessagePack-RPC messages into a growing buffer.
#ifndef TD_WIRE_PACK_H
#define TD_WIRE_PACK_H

#include <msgpack.h>

#include "proto/core/buffer.h"
#include "proto/core/status.h"

// A packer that appends to the buffer, for msgpack-c's own functions.
msgpack_packer td_buffer_packer(td_buffer *buffer);

void td_pack_nil(td_buffer *out);
void td_pack_bool(td_buffer *out, bool value);
void td_pack_int(td_buffer *out, int64_t value);
void td_pack_uint(td_buffer *out, uint64_t value);
void td_pack_float(td_buffer *out, float value);
void td_pack_double(td_buffer *out, double value);
void td_pack_text(td_buffer *out, td_text text);
void td_pack_string(td_buffer *out, const char *string); // nil for NULL

// For a name or a path that nobody has checked. A str that is not UTF-8 would end a client's
// connection, so bad bytes become U+FFFD.
void td_pack_lossy(td_buffer *out, td_text bytes);

void td_pack_array(td_buffer *out, size_t items);
void td_pack_map(td_buffer *out, size_t pairs);

// A map of at most 15 pairs that counts them itself: td_pack_int(td_pack_key(&map, "id"), 7).
typedef struct {
    td_buffer *out;
    size_t header; // the last byte of its header, which counts
    uint8_t full;  // that byte, when the map holds no more
} td_record;

td_record td_pack_record(td_buffer *out);
td_record td_pack_long_record(td_buffer *out); // of at most 255
td_buffer *td_pack_key(td_record *record, const char *key);

// Each packs the start of a message. One value must follow: the map of arguments, or the result.
void td_pack_request(td_buffer *out, uint64_t id, const char *method);
void td_pack_notification(td_buffer *out, const char *method);
void td_pack_response(td_buffer *out, uint64_t id);

// A whole response. `id` is NULL for an error that belongs to no call.
void td_pack_failure(td_buffer *out, const uint64_t *id, const td_error *error);

#endif
