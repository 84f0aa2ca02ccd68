// Reads the body of /v1/completions. What OpenAI spells as RPC does comes from RPC's own tables.
#include "server/http/routes/completion_params.h"

#include <math.h>
#include <string.h>

#include "proto/wire/message.h"
#include "server/http/routes/completion_state.h"
#include "server/params/param_types.h"
#include "server/params/shared_params.h"

enum {
    MOST_CHOICES = 128,
    MOST_LOGPROBS = 20,
    DEFAULT_MAX_TOKENS = 16,
    ABSENT = -1,
};

// By the names that clients use.
typedef struct {
    msgpack_object prompt;
    int64_t max_tokens;
    int64_t max_completion_tokens;
    int64_t n;
    int64_t best_of;
    int64_t top_k;
    int64_t logprobs;
    msgpack_object logit_bias;
    msgpack_object seed;
    bool echo;
    bool stream;
    msgpack_object stream_options;
    bool return_token_ids;
    td_text suffix;
    td_text user;
    td_text prompt_cache_key;
    td_call_spec spec;
} fields;

static const td_param completion_params[] = {
    TD_PARAM_VALUE(fields, prompt, .help = "a string, a list of ids, or a list of those"),
    TD_PARAM_INT(fields, max_tokens, .max = TD_NO_MAX, .fallback = DEFAULT_MAX_TOKENS),
    TD_PARAM_INT(fields, max_completion_tokens, .max = TD_NO_MAX, .fallback = ABSENT),
    TD_PARAM_INT(fields, n, .min = 1, .max = MOST_CHOICES, .fallback = 1),
    TD_PARAM_INT(fields, best_of, .min = 1, .max = MOST_CHOICES, .fallback = ABSENT),
    TD_PARAM_INT(fields, top_k, .min = -1, .max = TD_NO_MAX, .help = "-1 and 0 keep all"),
    TD_PARAM_INT(fields, logprobs, .max = MOST_LOGPROBS, .fallback = ABSENT),
    TD_PARAM_VALUE(fields, logit_bias, .help = "from ids, as strings, to values"),
    TD_PARAM_VALUE(fields, seed, .help = "it may be negative"),
    TD_PARAM_BOOL(fields, echo, .fallback = false),
    TD_PARAM_BOOL(fields, stream, .fallback = false),
    TD_PARAM_VALUE(fields, stream_options, .help = "ignored without stream"),
    TD_PARAM_BOOL(fields, return_token_ids, .fallback = false),
    TD_PARAM_TEXT(fields, suffix, .help = "must be empty"),
    TD_PARAM_TEXT(fields, user, .help = "ignored"),
    TD_PARAM_TEXT(fields, prompt_cache_key, .max = TD_MAX_SALT_BYTES, .help = "a cache_salt"),
};

static const td_param stream_params[] = {
    TD_PARAM_BOOL(td_completion, include_usage, .fallback = false),
    TD_PARAM_BOOL(td_completion, continuous_usage_stats, .fallback = false),
    TD_PARAM_BOOL(td_completion, include_obfuscation, .fallback = false),
};

static bool is_absent(const msgpack_object *value)
{
    return value->type == MSGPACK_OBJECT_NIL;
}

static td_status refuse(const char *name, const msgpack_object *value, const char *expected,
                        td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "%s is %s, expected %s", name, td_value_type(value),
                   expected);
}

static td_status read_prompt(td_completion_prompt *prompt, const msgpack_object *value,
                             td_arena *arena, td_error *error)
{
    static const td_param param = {.name = "prompt", .type = TD_TYPE_PROMPT};
    const td_argument argument = {&param, value, &prompt->prompt, &(td_reading){.arena = arena}};

    TD_TRY(td_param_readers[param.type].read(&argument, error));
    for (size_t i = 0; i < prompt->prompt.text.size; i++) {
        prompt->characters += ((uint8_t)prompt->prompt.text.data[i] & 0xC0) != 0x80;
    }
    return TD_OK;
}

// A list is one prompt if it starts with an id, and else several.
static td_status read_prompts(td_http_request *request, const msgpack_object *value,
                              td_error *error)
{
    td_completion *self = request->state;
    const uint64_t limit = request->server->options->limits.max_open_calls;
    const bool is_list = value->type == MSGPACK_OBJECT_ARRAY;

    if (is_list && value->via.array.size == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "prompt is an empty list");
    }
    const bool is_several = is_list && (value->via.array.ptr->type == MSGPACK_OBJECT_STR ||
                                        value->via.array.ptr->type == MSGPACK_OBJECT_ARRAY);
    self->prompt_count = is_several ? value->via.array.size : 1;
    self->choice_count = self->prompt_count * (size_t)self->n;
    self->calls_for_a_prompt = (size_t)self->n + td_completion_scores(self);
    if (self->prompt_count * self->calls_for_a_prompt > limit) {
        return td_fail(error, TD_TOO_LARGE,
                       "the request takes %s calls; the limit is %s (max_open_calls). Split it",
                       td_count_text((int64_t)(self->prompt_count * self->calls_for_a_prompt)).text,
                       td_count_text((int64_t)limit).text);
    }
    self->prompts = td_arena_alloc(&request->arena, self->prompt_count, sizeof *self->prompts);
    self->choices = td_arena_alloc(&request->arena, self->choice_count, sizeof *self->choices);
    if (!self->prompts || !self->choices) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; is_several && i < self->prompt_count; i++) {
        if (read_prompt(&self->prompts[i], &value->via.array.ptr[i], &request->arena, error)) {
            return td_error_prefix(error, "prompt %zu", i);
        }
    }
    return is_several || is_absent(value)
               ? TD_OK
               : read_prompt(self->prompts, value, &request->arena, error);
}

static td_status read_bias(td_token_value *bias, const msgpack_object_kv *pair, td_error *error)
{
    const td_text key = {pair->key.via.str.ptr, pair->key.via.str.size};
    int64_t id = key.size > 0 ? 0 : -1;
    double value;

    for (size_t i = 0; i < key.size && id >= 0 && id <= INT32_MAX; i++) {
        id = key.data[i] >= '0' && key.data[i] <= '9' ? id * 10 + key.data[i] - '0' : -1;
    }
    if (id < 0 || id > INT32_MAX) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "logit_bias has the key '%.*s', expected a token id", TD_QUOTED(key));
    }
    if (!td_value_real(&value, &pair->val) || fabs(value) > FLT_MAX) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "logit_bias has no number that fits f32 for token id %d", (int)id);
    }
    *bias = (td_token_value){(int32_t)id, (float)value};
    return TD_OK;
}

static td_status read_biases(td_token_values *biases, const msgpack_object *value, td_arena *arena,
                             td_error *error)
{
    if (value->type != MSGPACK_OBJECT_MAP) {
        return is_absent(value) ? TD_OK : refuse("logit_bias", value, "{\"ID\": BIAS}", error);
    }
    const size_t count = value->via.map.size;
    TD_TRY(td_check_item_count("logit_bias", count, TD_MAX_LOGIT_BIASES, error));

    td_token_value *items = td_arena_alloc(arena, count, sizeof *items);
    if (!items) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        TD_TRY(read_bias(&items[i], &value->via.map.ptr[i], error));
    }
    *biases = (td_token_values){items, count};
    return TD_OK;
}

static td_status read_seed(td_seed *seed, const msgpack_object *value, td_error *error)
{
    int64_t number = 0;

    if (!is_absent(value) && !td_value_int(&number, value)) {
        return refuse("seed", value, "an integer", error);
    }
    *seed = (td_seed){!is_absent(value), (uint64_t)number};
    return TD_OK;
}

static td_status read_stream_options(td_http_request *request, const msgpack_object *value,
                                     td_error *error)
{
    static const td_signature signature = {{TD_TABLE(stream_params, 0)}};
    td_completion *self = request->state;

    if (value->type != MSGPACK_OBJECT_MAP) {
        return is_absent(value) ? TD_OK : refuse("stream_options", value, "an object", error);
    }
    if (td_http_read_params(self, request, &signature, value, error) != TD_OK) {
        return td_error_prefix(error, "stream_options");
    }
    if (self->include_obfuscation) {
        return td_fail(error, TD_UNSUPPORTED,
                       "stream_options: include_obfuscation must be false; events are not padded");
    }
    return TD_OK;
}

// Each narrows the cache, since a proxy may set one and its user the other. They are joined by a
// byte that is in no JSON string.
static td_status add_cache_key(td_text *salt, td_text key, td_arena *arena, td_error *error)
{
    const size_t size = salt->size + 1 + key.size;

    if (salt->size == 0 || key.size == 0) {
        *salt = key.size > 0 ? key : *salt;
        return TD_OK;
    }
    if (size > TD_MAX_SALT_BYTES) {
        return td_fail(
            error, TD_INVALID_ARGUMENT,
            "cache_salt and prompt_cache_key have %zu bytes together, expected at most %d",
            size - 1, TD_MAX_SALT_BYTES - 1);
    }
    char *joined = td_arena_alloc(arena, size, 1);
    if (!joined) {
        return td_fail_memory(error);
    }
    memcpy(joined, salt->data, salt->size);
    joined[salt->size] = '\xFF';
    memcpy(joined + salt->size + 1, key.data, key.size);
    *salt = (td_text){joined, size};
    return TD_OK;
}

static td_status check_supported(const fields *given, td_error *error)
{
    if (given->best_of != ABSENT && given->best_of != given->n) {
        return td_fail(error, TD_UNSUPPORTED,
                       "best_of must equal n; ask for n choices with logprobs, and pick from them");
    }
    if (given->suffix.size > 0) {
        return td_fail(error, TD_UNSUPPORTED, "suffix is set, but the models only continue a text");
    }
    if (given->echo && given->spec.job.generate.truncate != TD_TRUNCATE_NONE) {
        return td_fail(error, TD_UNSUPPORTED, "echo cannot be used with truncate");
    }
    return TD_OK;
}

td_status td_read_completion(td_http_request *request, const msgpack_object *body, td_error *error)
{
    static const td_signature signature = {{
        TD_TABLE(td_job_params, offsetof(fields, spec.job)),
        TD_TABLE(completion_params, 0),
        TD_TABLE(td_sampling_params, offsetof(fields, spec.job.generate)),
        TD_TABLE(td_call_params, offsetof(fields, spec)),
    }};
    td_completion *self = request->state;
    td_generate *generate = &self->spec.job.generate;
    fields given = {0};

    TD_TRY(td_http_read_params(&given, request, &signature, body, error));
    TD_TRY(check_supported(&given, error));
    self->n = given.n;
    self->echo = given.echo;
    self->stream = given.stream;
    self->return_token_ids = given.return_token_ids;

    self->spec = given.spec;
    self->spec.job.kind = TD_JOB_GENERATE;
    generate->max_tokens =
        given.max_completion_tokens == ABSENT ? given.max_tokens : given.max_completion_tokens;
    generate->top_k = TD_MAX(given.top_k, 0);
    generate->logprobs = given.logprobs != ABSENT;
    generate->top_logprobs = TD_MAX(given.logprobs, 0);
    generate->stream = given.stream;

    TD_TRY(
        add_cache_key(&self->spec.job.cache_salt, given.prompt_cache_key, &request->arena, error));
    TD_TRY(read_seed(&generate->seed, &given.seed, error));
    TD_TRY(read_biases(&generate->logit_bias, &given.logit_bias, &request->arena, error));
    TD_TRY(read_stream_options(request, &given.stream_options, error));
    return read_prompts(request, &given.prompt, error);
}
