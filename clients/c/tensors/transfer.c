// put and get. A large tensor moves in ranges: through the staging region, or else the socket.
#include <string.h>

#include "clients/c/client.h"
#include "clients/c/errors.h"
#include "clients/c/tensors/region.h"
#include "clients/c/tensors/tensor.h"

#define SLOT_SIZE ((size_t)4 << 20)
#define SOCKET_RANGE ((size_t)2 << 20)

static bool fits_inline(const tensord_client *client, size_t size)
{
    return size <= TD_MIN(TD_MOST_INLINE, client->message_room);
}

static tensord_status choose_range(size_t *range, tensord_client *client, tensord_error *error)
{
    TD_CLIENT_TRY(td_shares_stage(client, TD_SLOT_COUNT * SLOT_SIZE, error));
    *range = client->regions.staging ? SLOT_SIZE : TD_MIN(SOCKET_RANGE, client->message_room);
    return TENSORD_OK;
}

// A turn to have a range in flight. Over the socket it has no memory, and only sets the pace.
typedef struct {
    td_call_ref *user;
    char *memory;
    td_payload span;
} slot;

static tensord_status take_slot(slot *taken, tensord_client *client, size_t size,
                                tensord_error *error)
{
    const size_t index = client->next_slot;

    TD_CLIENT_TRY(td_call_ref_wait(client->slots[index], error));
    client->next_slot = (index + 1) % TD_SLOT_COUNT;
    *taken = (slot){.user = &client->slots[index]};
    if (client->regions.staging) {
        taken->memory = client->regions.staging + index * SLOT_SIZE;
        td_shares_find(&taken->span, &client->regions, taken->memory, size);
    }
    return TENSORD_OK;
}

// The slot counts as used even if the write is interrupted, as the request still goes out.
static tensord_status send_in_slot(tensord_call **call, tensord_client *client, const slot *used,
                                   td_text tail, tensord_error *error)
{
    TD_CLIENT_TRY(td_client_commit(call, client, true, error));
    *used->user = td_call_ref_of(*call);
    return td_client_write(call, tail, error);
}

// ---- put ----

static tensord_status put_whole(tensord_call **call, tensord_client *client, const char *name,
                                const td_wire_tensor *tensor, tensord_error *error)
{
    td_record args;

    TD_CLIENT_TRY(td_tensor_request(&args, client, "put", error));
    td_pack_string(td_pack_key(&args, "name"), name);
    td_pack_tensor(td_pack_key(&args, "tensor"), tensor);
    return td_tensor_send(call, client, (td_text){0}, error);
}

static tensord_status put_range(tensord_call **call, tensord_client *client, const char *name,
                                const td_wire_tensor *tensor, size_t offset, size_t size,
                                tensord_error *error)
{
    td_wire_tensor part = *tensor;
    td_text tail = {tensor->data.bytes + offset, size};
    td_record args;
    slot through;

    TD_CLIENT_TRY(take_slot(&through, client, size, error));
    part.data.size = size;
    if (through.memory) {
        memcpy(through.memory, tail.data, size);
        part.data = through.span;
        tail = (td_text){0};
    }

    TD_CLIENT_TRY(td_tensor_request(&args, client, "put", error));
    td_pack_string(td_pack_key(&args, "name"), name);
    if (size == tensor->data.size) {
        td_pack_tensor_head(td_pack_key(&args, "tensor"), &part);
    } else {
        td_pack_uint(td_pack_key(&args, "offset"), offset);
        td_pack_payload_head(td_pack_key(&args, "data"), &part.data);
    }
    TD_CLIENT_TRY(send_in_slot(call, client, &through, tail, error));
    td_channel_write(&client->channel); // a cork must not keep the daemon idle while we copy
    return TENSORD_OK;
}

// A failure marks the name, so the last call answers for those before it.
static tensord_status put_ranges(tensord_call **last, tensord_client *client, const char *name,
                                 const td_wire_tensor *tensor, tensord_error *error)
{
    const size_t size = tensor->data.size;
    size_t range;

    *last = NULL;
    TD_CLIENT_TRY(choose_range(&range, client, error));
    if (size > range) {
        const td_wire_tensor zeros = {.dtype = tensor->dtype, .shape = tensor->shape};
        TD_CLIENT_TRY(put_whole(last, client, name, &zeros, error));
    }
    for (size_t offset = 0; offset < size; offset += range) {
        td_call_dismiss(*last);
        *last = NULL;
        TD_CLIENT_TRY(
            put_range(last, client, name, tensor, offset, TD_MIN(range, size - offset), error));
    }
    return TENSORD_OK;
}

tensord_status tensord_put(tensord_call **call, tensord_client *client, const char *name,
                           const tensord_tensor *tensor, tensord_error *error)
{
    td_wire_tensor wire;
    tensord_call *last;

    td_call_clear(call);
    TD_CLIENT_TRY(td_tensor_to_wire(&wire, tensor, error));
    TD_CLIENT_TRY(td_tensor_fetch_limits(client, error));
    if (td_shares_find(&wire.data, &client->regions, tensor->data, wire.data.size) ||
        fits_inline(client, wire.data.size)) {
        return put_whole(call, client, name, &wire, error);
    }
    TD_CLIENT_TRY(put_ranges(&last, client, name, &wire, error));
    if (call) {
        *call = last;
    } else {
        tensord_release(last);
    }
    return TENSORD_OK;
}

// ---- get ----

typedef struct {
    tensord_call *call;
    char *target;
    size_t size;
    const char *staged; // where the daemon leaves the bytes, unless it sends them
} part;

// The ranges of a weight must all come from one model.
typedef struct {
    const char *name;
    const tensord_tensor *expected;
    char fingerprint[64]; // that the first range gave
} source;

static tensord_status fail_reply(tensord_error *error, const char *reason)
{
    return td_client_fail(error, TENSORD_INTERNAL, "cannot read the daemon's tensor: %s", reason);
}

// The tensor's bytes point into the call's response.
static tensord_status collect(td_wire_tensor *tensor, tensord_call *call, tensord_error *error)
{
    td_error cause;

    TD_CLIENT_TRY(tensord_wait(NULL, call, error));
    if (td_wire_tensor_read(tensor, call->response->value, TD_SKIP_UNKNOWN, &cause) != TD_OK) {
        return fail_reply(error, cause.message);
    }
    return TENSORD_OK;
}

static tensord_status ask_range(part *asked, tensord_client *client, const char *name,
                                size_t offset, tensord_error *error)
{
    td_record args;
    slot through;

    TD_CLIENT_TRY(take_slot(&through, client, asked->size, error));
    TD_CLIENT_TRY(td_tensor_request(&args, client, "get", error));
    td_pack_string(td_pack_key(&args, "name"), name);
    td_pack_uint(td_pack_key(&args, "offset"), offset);
    td_pack_uint(td_pack_key(&args, "length"), asked->size);
    td_pack_payload(td_pack_key(&args, "into"), &through.span);
    TD_CLIENT_TRY(send_in_slot(&asked->call, client, &through, (td_text){0}, error));
    td_channel_write(&client->channel);

    asked->staged = through.memory;
    asked->call->sink = through.memory ? NULL : asked->target;
    asked->call->sink_size = asked->size;
    return TENSORD_OK;
}

static tensord_status check_source(source *from, const td_wire_tensor *sent,
                                   const tensord_call *call, tensord_error *error)
{
    const tensord_tensor now = td_tensor_from_wire(sent);
    const tensord_tensor *expected = from->expected;
    td_text named = {"", 0};

    td_value_text(&named, td_value_at(call->response->value, "fingerprint"));
    named.size = TD_MIN(named.size, sizeof from->fingerprint - 1);
    if (!from->fingerprint[0]) {
        memcpy(from->fingerprint, named.data, named.size);
    }
    if (!td_text_equals(named, from->fingerprint) || now.dtype != expected->dtype ||
        now.rank != expected->rank ||
        memcmp(now.shape, expected->shape, (size_t)now.rank * sizeof now.shape[0]) != 0) {
        return td_client_fail(
            error, TENSORD_NOT_FOUND,
            "the model of '%s' was replaced while the weight was read. Get it again", from->name);
    }
    return TENSORD_OK;
}

static tensord_status collect_range(part *asked, source *from, tensord_error *error)
{
    td_wire_tensor sent;

    if (!asked->call) {
        return TENSORD_OK;
    }
    TD_CLIENT_TRY(collect(&sent, asked->call, error));
    TD_CLIENT_TRY(check_source(from, &sent, asked->call, error));
    if (!asked->call->is_diverted) {
        const char *bytes = asked->staged ? asked->staged : sent.data.bytes;
        if (!bytes || sent.data.size != asked->size) {
            return fail_reply(error, "a range has the wrong length");
        }
        memcpy(asked->target, bytes, asked->size);
    }
    td_call_dismiss(asked->call);
    asked->call = NULL;
    return TENSORD_OK;
}

// The caller dismisses the calls that a failure leaves in `parts`.
static tensord_status get_parts(part *parts, char *buffer, tensord_client *client, source *from,
                                tensord_error *error)
{
    const size_t size = tensord_tensor_bytes(from->expected);
    size_t range;
    size_t count = 0;

    TD_CLIENT_TRY(choose_range(&range, client, error));
    for (size_t offset = 0; offset < size; offset += range) {
        part *next = &parts[count++ % TD_SLOT_COUNT];
        TD_CLIENT_TRY(collect_range(next, from, error));
        *next = (part){.target = buffer + offset, .size = TD_MIN(range, size - offset)};
        TD_CLIENT_TRY(ask_range(next, client, from->name, offset, error));
    }
    for (size_t i = 0; i < TD_SLOT_COUNT; i++) {
        TD_CLIENT_TRY(collect_range(&parts[(count + i) % TD_SLOT_COUNT], from, error));
    }
    return TENSORD_OK;
}

static tensord_status get_ranges(char *buffer, const tensord_tensor *tensor, tensord_client *client,
                                 const char *name, tensord_error *error)
{
    part parts[TD_SLOT_COUNT] = {0};
    source from = {.name = name, .expected = tensor};
    const tensord_status status = get_parts(parts, buffer, client, &from, error);

    for (size_t i = 0; i < TD_SLOT_COUNT; i++) {
        td_call_dismiss(parts[i].call);
    }
    return status;
}

// One call. With a NULL buffer it asks for no bytes. Otherwise they come through the buffer if the
// daemon shares it, and else inline, to be copied if they fit.
static tensord_status get_whole(tensord_tensor *tensor, tensord_client *client, const char *name,
                                void *buffer, size_t capacity, tensord_error *error)
{
    td_wire_tensor sent;
    tensord_call *call;
    td_payload span;
    td_record args;

    TD_CLIENT_TRY(td_tensor_request(&args, client, "get", error));
    td_pack_string(td_pack_key(&args, "name"), name);
    if (!buffer) {
        td_pack_uint(td_pack_key(&args, "length"), 0);
    } else if (td_shares_find(&span, &client->regions, buffer, capacity)) {
        td_pack_payload(td_pack_key(&args, "into"), &span);
    }
    TD_CLIENT_TRY(td_tensor_send(&call, client, (td_text){0}, error));

    const tensord_status status = collect(&sent, call, error);
    if (status == TENSORD_OK) {
        *tensor = td_tensor_from_wire(&sent);
        if (buffer && sent.data.form == TD_PAYLOAD_INLINE && sent.data.size <= capacity &&
            sent.data.size > 0) {
            memcpy(buffer, sent.data.bytes, sent.data.size);
        }
    }
    td_call_dismiss(call);
    return status;
}

static tensord_status check_capacity(const tensord_tensor *tensor, const char *name,
                                     size_t capacity, tensord_error *error)
{
    const size_t size = tensord_tensor_bytes(tensor);

    if (size > capacity) {
        return td_client_fail(error, TENSORD_TOO_LARGE, "'%s' has %s bytes; the buffer holds %s",
                              name, td_count_text((int64_t)size).text,
                              td_count_text((int64_t)capacity).text);
    }
    return TENSORD_OK;
}

tensord_status tensord_get(tensord_tensor *tensor, tensord_client *client, const char *name,
                           void *buffer, size_t capacity, tensord_error *error)
{
    *tensor = (tensord_tensor){0};
    if (!buffer) {
        return get_whole(tensor, client, name, NULL, 0, error);
    }
    TD_CLIENT_TRY(td_tensor_fetch_limits(client, error));

    if (fits_inline(client, capacity) ||
        td_shares_find(&(td_payload){0}, &client->regions, buffer, capacity)) {
        const tensord_status status = get_whole(tensor, client, name, buffer, capacity, error);
        const bool may_be_size = status == TENSORD_INVALID_ARGUMENT || status == TENSORD_TOO_LARGE;
        if (may_be_size && get_whole(tensor, client, name, NULL, 0, NULL) != TENSORD_OK) {
            return status;
        }
        TD_CLIENT_TRY(check_capacity(tensor, name, capacity, error));
        TD_CLIENT_TRY(status);
    } else {
        TD_CLIENT_TRY(get_whole(tensor, client, name, NULL, 0, error));
        TD_CLIENT_TRY(check_capacity(tensor, name, capacity, error));
        TD_CLIENT_TRY(get_ranges(buffer, tensor, client, name, error));
    }
    tensor->data = buffer;
    return TENSORD_OK;
}
