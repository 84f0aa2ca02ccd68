// Which calls may go twice, and the trimming of a repeated stream.
#include "clients/c/retry.h"

#include <string.h>

static const char *const retryable[] = {
    "generate",   "chat", "score", "embed",    "rerank",      "tokenize",
    "detokenize", "ping", "info",  "describe", "list_models",
};
static const char *const per_token[] = {"tokens", "logprobs", "top_logprobs"};

bool td_is_retryable(const char *method)
{
    for (size_t i = 0; method && i < TD_COUNT(retryable); i++) {
        if (strcmp(method, retryable[i]) == 0) {
            return true;
        }
    }
    return false;
}

bool td_retry_rewind(td_retry *retry)
{
    // A stream whose record lacked memory cannot be compared.
    bool is_possible = retry->retries > 0 && !retry->fingerprint.failed;

    for (int i = 0; i < TD_RECORD_COUNT; i++) {
        is_possible &= !retry->records[i].bytes.failed;
    }
    for (int i = 0; is_possible && i < TD_RECORD_COUNT; i++) {
        retry->records[i].at = 0;
    }
    retry->retries -= is_possible;
    return is_possible;
}

// Compares the bytes with a record, and adds those beyond its end. Returns how many it already
// held.
static size_t follow(td_retry *retry, int kind, const char *bytes, size_t size)
{
    td_stream_record *record = &retry->records[kind];
    const size_t known = TD_MIN(size, record->bytes.size - record->at);

    if (known > 0 && memcmp(record->bytes.data + record->at, bytes, known) != 0) {
        retry->has_diverged = true;
    }
    if (known < size) {
        td_buffer_append(&record->bytes, bytes + known, size - known);
    }
    record->at = TD_MIN(record->at + size, record->bytes.size);
    return known;
}

// The reply owns its values, so they may be changed.
static msgpack_object *field(const msgpack_object *map, const char *key, msgpack_object_type type)
{
    const msgpack_object *value = td_value_at(map, key);
    return value && value->type == type ? (msgpack_object *)value : NULL;
}

// Cuts what the record held from the start of a string, and returns whether any is left.
static bool trim(td_retry *retry, int kind, msgpack_object *text)
{
    if (!text) {
        return false;
    }
    msgpack_object_str *string = &text->via.str;
    const uint32_t known = (uint32_t)follow(retry, kind, string->ptr, string->size);

    *string = (msgpack_object_str){.ptr = string->ptr + known, .size = string->size - known};
    return string->size > 0;
}

// Returns whether any of the piece is new.
static bool trim_piece_of_call(td_retry *retry, const msgpack_object *piece)
{
    static const char *const heads[] = {"id", "name"};
    bool is_new = false;

    for (size_t i = 0; i < TD_COUNT(heads); i++) {
        msgpack_object *head = field(piece, heads[i], MSGPACK_OBJECT_STR);

        is_new = trim(retry, TD_RECORD_CALLS, head);
        if (head && !is_new) {
            head->type = MSGPACK_OBJECT_NIL;
        }
    }
    return trim(retry, TD_RECORD_CALLS, field(piece, "arguments", MSGPACK_OBJECT_STR)) || is_new;
}

static bool trim_calls(td_retry *retry, msgpack_object *pieces)
{
    const msgpack_object_array all = pieces ? pieces->via.array : (msgpack_object_array){0};
    bool has_news = false;

    for (uint32_t i = 0; i < all.size; i++) {
        has_news |= trim_piece_of_call(retry, &all.ptr[i]);
        pieces->via.array.ptr += !has_news;
        pieces->via.array.size -= !has_news;
    }
    return has_news;
}

static void drop_tokens(td_reply *chunk, uint32_t count)
{
    for (size_t i = 0; i < TD_COUNT(per_token); i++) {
        msgpack_object *list = field(chunk->value, per_token[i], MSGPACK_OBJECT_ARRAY);
        if (list && list->via.array.size >= count) {
            list->via.array.ptr += count;
            list->via.array.size -= count;
        }
    }
}

// The first chunk of each attempt names its model.
static void follow_model(td_retry *retry, const td_reply *chunk)
{
    const td_buffer *first = &retry->fingerprint;
    td_text named;

    if (!td_value_text(&named, td_value_at(chunk->value, "fingerprint"))) {
        return;
    }
    if (first->size == 0) {
        td_buffer_append(&retry->fingerprint, named.data, named.size);
    } else if (named.size != first->size || memcmp(named.data, first->data, named.size) != 0) {
        retry->has_diverged = retry->has_other_model = true;
    }
}

bool td_retry_admit(td_retry *retry, td_reply *chunk)
{
    if (retry->request.size == 0) {
        return true;
    }
    const msgpack_object *tokens = field(chunk->value, "tokens", MSGPACK_OBJECT_ARRAY);
    const bool was_behind = td_retry_is_behind(retry);
    uint32_t known = 0;

    follow_model(retry, chunk);
    for (uint32_t i = 0; tokens && i < tokens->via.array.size; i++) {
        int64_t id = -1;
        td_value_int(&id, &tokens->via.array.ptr[i]);
        known += follow(retry, TD_RECORD_TOKENS, (char *)&id, sizeof id) > 0;
    }
    if (known > 0) {
        drop_tokens(chunk, known);
    }

    bool has_news = tokens && tokens->via.array.size > 0;
    has_news |= trim(retry, TD_RECORD_TEXT, field(chunk->value, "text", MSGPACK_OBJECT_STR));
    has_news |=
        trim(retry, TD_RECORD_REASONING, field(chunk->value, "reasoning", MSGPACK_OBJECT_STR));
    has_news |= trim_calls(retry, field(chunk->value, "tool_calls", MSGPACK_OBJECT_ARRAY));
    return !retry->has_diverged && (has_news || !was_behind);
}

bool td_retry_is_behind(const td_retry *retry)
{
    bool is_behind = false;

    for (int i = 0; i < TD_RECORD_COUNT; i++) {
        is_behind |= retry->records[i].at < retry->records[i].bytes.size;
    }
    return is_behind;
}

void td_retry_free(td_retry *retry)
{
    td_buffer_free(&retry->request);
    for (int i = 0; i < TD_RECORD_COUNT; i++) {
        td_buffer_free(&retry->records[i].bytes);
    }
    td_buffer_free(&retry->fingerprint);
    *retry = (td_retry){0};
}
