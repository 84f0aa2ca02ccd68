// Which calls may go twice, and the trimming of a repeated stream.
#include "clients/c/retry.h"

#include <string.h>

static const char *const retryable[] = {
    "generate", "score", "embed", "rerank", "tokenize", "detokenize", "ping", "info", "describe",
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
    if (retry->retries <= 0 || retry->text.failed || retry->tokens.failed ||
        retry->fingerprint.failed) {
        return false;
    }
    retry->retries--;
    retry->text_at = 0;
    retry->tokens_at = 0;
    return true;
}

// Compares the bytes with the record at `*at`, and adds those beyond its end. Returns how many it
// already held.
static size_t follow(td_retry *retry, td_buffer *record, size_t *at, const char *bytes, size_t size)
{
    const size_t known = TD_MIN(size, record->size - *at);

    if (known > 0 && memcmp(record->data + *at, bytes, known) != 0) {
        retry->has_diverged = true;
    }
    if (known < size) {
        td_buffer_append(record, bytes + known, size - known);
    }
    *at = TD_MIN(*at + size, record->size);
    return known;
}

// The reply owns its values, so they may be changed.
static msgpack_object *field(td_reply *chunk, const char *key, msgpack_object_type type)
{
    const msgpack_object *value = td_value_at(chunk->value, key);
    return value && value->type == type ? (msgpack_object *)value : NULL;
}

static void drop_tokens(td_reply *chunk, uint32_t count)
{
    for (size_t i = 0; i < TD_COUNT(per_token); i++) {
        msgpack_object *list = field(chunk, per_token[i], MSGPACK_OBJECT_ARRAY);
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
    msgpack_object *text = field(chunk, "text", MSGPACK_OBJECT_STR);
    const msgpack_object *tokens = field(chunk, "tokens", MSGPACK_OBJECT_ARRAY);
    const bool was_behind = td_retry_is_behind(retry);
    uint32_t known = 0;

    follow_model(retry, chunk);
    for (uint32_t i = 0; tokens && i < tokens->via.array.size; i++) {
        int64_t id = -1;
        td_value_int(&id, &tokens->via.array.ptr[i]);
        known += follow(retry, &retry->tokens, &retry->tokens_at, (char *)&id, sizeof id) > 0;
    }
    if (known > 0) {
        drop_tokens(chunk, known);
    }
    if (text) {
        msgpack_object_str *string = &text->via.str;
        known = (uint32_t)follow(retry, &retry->text, &retry->text_at, string->ptr, string->size);
        *string = (msgpack_object_str){.ptr = string->ptr + known, .size = string->size - known};
    }
    const bool has_news = (text && text->via.str.size) || (tokens && tokens->via.array.size);
    return !retry->has_diverged && (has_news || !was_behind);
}

bool td_retry_is_behind(const td_retry *retry)
{
    return retry->text_at < retry->text.size || retry->tokens_at < retry->tokens.size;
}

void td_retry_free(td_retry *retry)
{
    td_buffer_free(&retry->request);
    td_buffer_free(&retry->text);
    td_buffer_free(&retry->tokens);
    td_buffer_free(&retry->fingerprint);
    *retry = (td_retry){0};
}
