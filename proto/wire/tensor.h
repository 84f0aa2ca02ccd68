// Tensors as messages carry them: {dtype, shape, data}.
//
// `data` is bin, or else a span, {region, offset, length}, which says where in shared memory the
// bytes are.
#ifndef TD_WIRE_TENSOR_H
#define TD_WIRE_TENSOR_H

#include "proto/core/tensor.h"
#include "proto/wire/pack.h"

// Bytes, or where to find them. The pointers lead into the message, and are not aligned.
typedef struct {
    enum {
        TD_PAYLOAD_NONE,
        TD_PAYLOAD_INLINE,
        TD_PAYLOAD_SHARED,
    } form;
    uint64_t size;
    const char *bytes; // inline
    td_text region;    // shared
    uint64_t offset;   // shared
} td_payload;

typedef struct {
    td_dtype dtype;
    td_shape shape;
    td_payload data;
    const char *fingerprint; // only for packing a range of a weight: that of its model
} td_wire_tensor;

// ---- Reading ----
// A message says what is wrong inside the value. The caller adds which value that was.

// The daemon refuses a key that it does not know. A client skips it, as the protocol may grow.
typedef enum {
    TD_REFUSE_UNKNOWN,
    TD_SKIP_UNKNOWN,
} td_key_rule;

// Puts the value of each of the `count` keys in `values`, or NULL if it is absent or nil. Fails if
// `map` is not a map, or has one of them twice.
td_status td_fields_read(const msgpack_object **values, const char *const *keys, size_t count,
                         const msgpack_object *map, td_key_rule rule, td_error *error);

// A list of at most TD_MAX_RANK integers, of any sign. `name` is for the message.
td_status td_integers_read(td_shape *integers, const msgpack_object *value, const char *name,
                           td_error *error);

// NULL is no payload.
td_status td_payload_read(td_payload *payload, const msgpack_object *value, td_key_rule rule,
                          td_error *error);

// Checks the dtype and the shape. The data may be absent, or only a range of the tensor's bytes.
td_status td_wire_tensor_read(td_wire_tensor *tensor, const msgpack_object *value, td_key_rule rule,
                              td_error *error);

// Fails unless the data is there, and has the size that the dtype and the shape give.
td_status td_wire_tensor_check_data(const td_wire_tensor *tensor, td_error *error);

// ---- Packing ----

void td_pack_shape(td_buffer *out, const td_shape *shape);
void td_pack_payload(td_buffer *out, const td_payload *payload); // nil for none
void td_pack_tensor(td_buffer *out, const td_wire_tensor *tensor);

// These stop where inline bytes would begin, for a caller that sends those from where they lie.
// Nothing of the value comes after them.
void td_pack_payload_head(td_buffer *out, const td_payload *payload);
void td_pack_tensor_head(td_buffer *out, const td_wire_tensor *tensor);

#endif
