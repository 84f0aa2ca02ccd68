// Parses replies, and turns their fields into C arrays.
#include "clients/c/reply.h"

#include <math.h>
#include <string.h>

#include "clients/c/errors.h"
#include "clients/c/tensors/tensor_value.h"
#include "proto/core/alloc.h"

#define ZONE_BLOCK 960 // holds a chunk, and is small enough for malloc's per-thread cache

static const msgpack_object *item_at(const msgpack_object *list, size_t index)
{
    const bool has = list && list->type == MSGPACK_OBJECT_ARRAY && index < list->via.array.size;
    return has ? &list->via.array.ptr[index] : NULL;
}

tensord_status td_reply_read(td_reply **reply, td_text bytes, tensord_error *error)
{
    td_reply *made = td_alloc(1, sizeof(td_reply) + bytes.size);
    td_error cause;

    if (!made || !msgpack_zone_init(&made->zone, ZONE_BLOCK)) {
        td_free(made);
        return td_client_fail_memory(error);
    }
    td_list_init(&made->link);
    memcpy(made->bytes, bytes.data, bytes.size);

    td_message *message = &made->message;
    if (td_message_read(message, &made->zone, made->bytes, bytes.size, &cause) != TD_OK) {
        td_reply_free(made);
        return td_client_fail(error, TENSORD_UNAVAILABLE, "cannot read the daemon's reply: %s",
                              cause.message);
    }
    made->value = message->kind == TD_RESPONSE ? &message->result : item_at(&message->params, 0);
    *reply = made;
    return TENSORD_OK;
}

void td_reply_free(td_reply *reply)
{
    if (reply) {
        td_list_remove(&reply->link);
        msgpack_zone_destroy(&reply->zone);
        td_free(reply);
    }
}

tensord_status td_reply_status(const td_reply *reply, tensord_error *error)
{
    const msgpack_object *sent = &reply->message.error;
    return sent->type == MSGPACK_OBJECT_NIL ? TENSORD_OK : td_client_fail_as_sent(error, sent);
}

// Allocation failures are gathered in `failed`, so that a whole result is decoded and checked once.
typedef struct {
    const msgpack_object *fields;
    msgpack_zone *zone;
    bool failed;
} decoder;

static void *allocate(decoder *from, size_t count, size_t size)
{
    size_t bytes;
    const bool overflows = __builtin_mul_overflow(count, size, &bytes);
    void *block = overflows ? NULL : msgpack_zone_malloc(from->zone, TD_MAX(bytes, 1));

    from->failed |= !block;
    return block;
}

static size_t length_of(const msgpack_object *list)
{
    return list && list->type == MSGPACK_OBJECT_ARRAY ? list->via.array.size : 0;
}

// A score's lists may be the bytes of their items. This is 0 for any other value.
static size_t packed_size(const msgpack_object *list)
{
    return list && list->type == MSGPACK_OBJECT_BIN ? list->via.bin.size : 0;
}

// Room for a list's items, or NULL if there is no list. It has them if they were packed, and else
// `*unread` is their count.
static void *start_items(size_t *unread, decoder *from, const msgpack_object *list, size_t count,
                         size_t size)
{
    void *items = list ? allocate(from, count, size) : NULL;

    *unread = items ? count : 0;
    if (items && packed_size(list) > 0 && packed_size(list) == count * size) {
        memcpy(items, list->via.bin.ptr, count * size);
        *unread = 0;
    }
    return items;
}

static int64_t int_or(const msgpack_object *value, int64_t fallback)
{
    td_value_int(&fallback, value);
    return fallback;
}

static double real_or(const msgpack_object *value, double fallback)
{
    td_value_real(&fallback, value);
    return fallback;
}

static const char *copy_string(size_t *size, decoder *from, const msgpack_object *value)
{
    td_text text;

    if (!td_value_text(&text, value)) {
        return NULL;
    }
    char *string = allocate(from, text.size + 1, 1);
    if (string) {
        memcpy(string, text.size > 0 ? text.data : "", text.size);
        string[text.size] = '\0';
        *size = text.size;
    }
    return string;
}

static const char *decode_string(size_t *size, decoder *from, const char *key)
{
    return copy_string(size, from, td_value_at(from->fields, key));
}

// A whole call has its name and its arguments under `function`, and a piece has them itself.
static const tensord_tool_call *decode_calls(size_t *count, decoder *from)
{
    const msgpack_object *list = td_value_at(from->fields, "tool_calls");
    tensord_tool_call *calls = list ? allocate(from, length_of(list), sizeof *calls) : NULL;
    size_t size;

    for (*count = 0; calls && *count < length_of(list); ++*count) {
        const msgpack_object *item = item_at(list, *count);
        const msgpack_object *whole = td_value_at(item, "function");
        const msgpack_object *function = whole ? whole : item;

        calls[*count] = (tensord_tool_call){
            .id = copy_string(&size, from, td_value_at(item, "id")),
            .name = copy_string(&size, from, td_value_at(function, "name")),
            .arguments = copy_string(&size, from, td_value_at(function, "arguments")),
            .index = (size_t)int_or(td_value_at(item, "index"), (int64_t)*count),
        };
    }
    return calls;
}

static const int32_t *decode_integers(decoder *from, const char *key, size_t count, int32_t missing)
{
    const msgpack_object *list = td_value_at(from->fields, key);
    int32_t *values = start_items(&count, from, list, count, sizeof *values);

    for (size_t i = 0; i < count; i++) {
        values[i] = (int32_t)int_or(item_at(list, i), missing);
    }
    return values;
}

static const tensord_offset *decode_offsets(decoder *from, size_t count)
{
    const msgpack_object *list = td_value_at(from->fields, "offsets");
    tensord_offset *offsets = start_items(&count, from, list, count, sizeof *offsets);

    for (size_t i = 0; i < count; i++) {
        const msgpack_object *pair = item_at(list, i);
        offsets[i].start = (uint32_t)int_or(item_at(pair, 0), 0);
        offsets[i].end = (uint32_t)int_or(item_at(pair, 1), 0);
    }
    return offsets;
}

static const float *decode_reals(decoder *from, const char *key, size_t count)
{
    const msgpack_object *list = td_value_at(from->fields, key);
    float *values = start_items(&count, from, list, count, sizeof *values);

    for (size_t i = 0; i < count; i++) {
        values[i] = (float)real_or(item_at(list, i), NAN);
    }
    return values;
}

static const tensord_token_value *decode_top(size_t *width, decoder *from, size_t count)
{
    const msgpack_object *rows = td_value_at(from->fields, "top_logprobs");

    *width = packed_size(rows) / sizeof(tensord_token_value) / TD_MAX(count, 1);
    for (size_t i = 0; i < TD_MIN(count, length_of(rows)); i++) {
        *width = TD_MAX(*width, length_of(item_at(rows, i)));
    }
    tensord_token_value *top = start_items(&count, from, rows, count, *width * sizeof *top);

    for (size_t i = 0; i < count; i++) {
        for (size_t rank = 0; rank < *width; rank++) {
            const msgpack_object *pair = item_at(item_at(rows, i), rank);
            top[i * *width + rank] = (tensord_token_value){
                .id = (int32_t)int_or(item_at(pair, 0), -1),
                .value = (float)real_or(item_at(pair, 1), NAN),
            };
        }
    }
    return top;
}

// Bytes in a message lie anywhere, and a caller reads elements.
static const void *aligned(decoder *from, const td_payload *data)
{
    if ((uintptr_t)data->bytes % sizeof(double) == 0) {
        return data->bytes;
    }
    void *copy = allocate(from, data->size, 1);
    return copy ? memcpy(copy, data->bytes, data->size) : NULL;
}

// One of a dtype that this version lacks is left zeroed.
static const tensord_tensor *decode_tensors(decoder *from, const msgpack_object *items,
                                            size_t count)
{
    tensord_tensor *tensors = allocate(from, count, sizeof *tensors);
    td_wire_tensor sent;
    td_error ignored;

    for (size_t i = 0; tensors && i < count; i++) {
        tensors[i] = (tensord_tensor){0};
        if (td_wire_tensor_read(&sent, &items[i], TD_SKIP_UNKNOWN, &ignored) != TD_OK) {
            continue;
        }
        tensors[i] = td_tensor_from_wire(&sent);
        if (sent.data.form == TD_PAYLOAD_INLINE &&
            sent.data.size == tensord_tensor_bytes(&tensors[i])) {
            tensors[i].data = aligned(from, &sent.data);
        }
    }
    return tensors;
}

static const tensord_tensor *decode_tensor_list(size_t *count, decoder *from, const char *key)
{
    const msgpack_object *list = td_value_at(from->fields, key);

    *count = length_of(list);
    return *count > 0 ? decode_tensors(from, list->via.array.ptr, *count) : NULL;
}

static const tensord_ranked *decode_ranking(size_t *count, decoder *from)
{
    const msgpack_object *list = td_value_at(from->fields, "results");
    tensord_ranked *ranking = list ? allocate(from, length_of(list), sizeof *ranking) : NULL;

    for (*count = 0; ranking && *count < length_of(list); ++*count) {
        const msgpack_object *item = item_at(list, *count);
        ranking[*count] = (tensord_ranked){
            .index = (size_t)int_or(td_value_at(item, "index"), 0),
            .score = (float)real_or(td_value_at(item, "score"), NAN),
        };
    }
    return ranking;
}

static const size_t *decode_indices(size_t *count, decoder *from, const char *key)
{
    const msgpack_object *list = td_value_at(from->fields, key);
    size_t *indices = list ? allocate(from, length_of(list), sizeof *indices) : NULL;

    for (*count = 0; indices && *count < length_of(list); ++*count) {
        indices[*count] = (size_t)int_or(item_at(list, *count), 0);
    }
    return indices;
}

static bool decode(td_reply *reply)
{
    const msgpack_object *fields = reply->value;
    const msgpack_object *seed = td_value_at(fields, "seed");
    const msgpack_object *logits = td_value_at(fields, "logits");
    const msgpack_object *embeddings = td_value_at(fields, "embeddings");
    const msgpack_object *tokens = td_value_at(fields, "tokens");
    const size_t count = length_of(tokens) + packed_size(tokens) / sizeof(int32_t);
    decoder from = {.fields = fields, .zone = &reply->zone};
    tensord_result *result = &reply->result;

    *result = (tensord_result){
        .value = fields->type == MSGPACK_OBJECT_NIL ? NULL : (const tensord_value *)fields,
        .token_count = count,
        .prompt_tokens = (size_t)int_or(td_value_at(fields, "prompt_tokens"), 0),
        .cached_tokens = (size_t)int_or(td_value_at(fields, "cached_tokens"), 0),
        .seed = seed && seed->type == MSGPACK_OBJECT_POSITIVE_INTEGER ? seed->via.u64 : 0,
        .total = real_or(td_value_at(fields, "total"), 0),
        .count = (size_t)int_or(td_value_at(fields, "count"), 0),
        .perplexity = real_or(td_value_at(fields, "perplexity"), 0),
    };
    result->text = decode_string(&result->text_size, &from, "text");
    result->reasoning = decode_string(&result->reasoning_size, &from, "reasoning");
    result->tool_calls = decode_calls(&result->tool_call_count, &from);
    result->finish_reason = decode_string(&(size_t){0}, &from, "finish_reason");
    result->fingerprint = decode_string(&(size_t){0}, &from, "fingerprint");
    result->tokens = decode_integers(&from, "tokens", count, -1);
    result->offsets = decode_offsets(&from, count);
    result->logprobs = decode_reals(&from, "logprobs", count);
    result->rank = decode_integers(&from, "rank", count, 0);
    result->entropy = decode_reals(&from, "entropy", count);
    result->variance = decode_reals(&from, "variance", count);
    result->top_logprobs = decode_top(&result->top_count, &from, count);
    result->outputs = decode_tensor_list(&result->output_count, &from, "outputs");
    result->hidden_states = decode_tensor_list(&result->hidden_state_count, &from, "hidden_states");
    result->attentions = decode_tensor_list(&result->attention_count, &from, "attentions");
    result->length_count = length_of(td_value_at(fields, "lengths"));
    result->lengths = decode_integers(&from, "lengths", result->length_count, 0);
    result->logits = logits ? decode_tensors(&from, logits, 1) : NULL;
    result->embeddings = embeddings ? decode_tensors(&from, embeddings, 1) : NULL;
    result->ranking = decode_ranking(&result->ranking_count, &from);
    result->truncated = decode_indices(&result->truncated_count, &from, "truncated");
    return !from.failed;
}

tensord_status td_reply_result(const tensord_result **result, td_reply *reply, tensord_error *error)
{
    if (!reply->is_decoded && !decode(reply)) {
        return td_client_fail_memory(error);
    }
    reply->is_decoded = true;
    *result = &reply->result;
    return TENSORD_OK;
}
