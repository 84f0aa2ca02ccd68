// Turns the shared fields into a job's arguments.
#include "server/http/routes/generation/settings.h"

#include <math.h>
#include <string.h>

#include "proto/wire/message.h"
#include "server/http/routes/generation/generation.h"
#include "server/http/routes/generation/output_format.h"
#include "server/params/json_text.h"

const td_param td_settings_params[] = {
    TD_PARAM_INT(td_settings, top_k, .min = -1, .max = TD_NO_MAX, .fallback = TD_NOT_GIVEN,
                 .help = "-1 and 0 keep all"),
    TD_PARAM_VALUE(td_settings, logit_bias, .help = "from ids, as strings, to values"),
    TD_PARAM_VALUE(td_settings, seed, .help = "it may be negative"),
    TD_PARAM_BOOL(td_settings, stream, .fallback = false),
    TD_PARAM_VALUE(td_settings, stream_options, .help = "ignored without stream"),
    TD_PARAM_TEXT(td_settings, prompt_cache_key, .max = TD_MAX_SALT_BYTES, .help = "a cache_salt"),
    TD_PARAM_VALUE(td_settings, structured_outputs, .help = "as in vLLM"),
};

const td_param td_choices_params[] = {
    TD_PARAM_INT(td_settings, max_tokens, .max = TD_NO_MAX, .fallback = TD_NOT_GIVEN),
    TD_PARAM_INT(td_settings, max_completion_tokens, .max = TD_NO_MAX, .fallback = TD_NOT_GIVEN),
    TD_PARAM_INT(td_settings, n, .min = 1, .max = TD_MOST_CHOICES, .fallback = 1),
    TD_PARAM_BOOL(td_settings, return_token_ids, .fallback = false),
    TD_PARAM_VALUE(td_settings, response_format, .help = "text, json_object or json_schema"),
};

const td_unused_field td_unused_openai_fields[] = {
    {.name = "user"},
    {.name = "safety_identifier"},
    {.name = "metadata"},
    {.name = "store"},
    {.name = "service_tier"},
    {.name = "prompt_cache_options"},
    {.name = "prompt_cache_retention"},
    {"moderation", .refusal = "tensord has no moderation model"},
    {"guided_json", .refusal = "structured_outputs.json has replaced it"},
    {"guided_regex", .refusal = "structured_outputs.regex has replaced it"},
    {"guided_choice", .refusal = "structured_outputs.choice has replaced it"},
    {0},
};

const td_field_alias td_generation_aliases[] = {
    {"json_schema", "structured_outputs"},
    {"json_schema", "response_format"},
    {"json_schema", "text"},
    {"regex", "structured_outputs"},
    {"choice", "structured_outputs"},
    {"max_tokens", "max_completion_tokens"},
    {"max_tokens", "max_output_tokens"},
    {"messages", "input"},
    {0},
};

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
        return td_is_absent(value) ? TD_OK
                                   : td_refuse_type("logit_bias", value, "{\"ID\": BIAS}", error);
    }
    const size_t count = value->via.map.size;
    TD_TRY(td_check_item_count("logit_bias", count, TD_MAX_LOGIT_BIASES, error));

    td_token_value *items = td_arena_alloc(arena, count, sizeof *items);
    if (!items) {
        return td_fail_memory(error);
    }
    biases->items = items;
    for (const msgpack_object_kv *pair = value->via.map.ptr; pair < value->via.map.ptr + count;
         pair++) {
        if (!td_is_absent(&pair->val)) {
            TD_TRY(read_bias(&items[biases->count++], pair, error));
        }
    }
    return TD_OK;
}

static td_status read_seed(td_seed *seed, td_http_request *request, const msgpack_object *value,
                           td_error *error)
{
    static const td_param param = {"seed", TD_TYPE_INT, .min = -TD_NO_MAX, .max = TD_NO_MAX};
    int64_t number = 0;

    TD_TRY(td_is_absent(value) ? TD_OK : td_read_field(&number, request, &param, value, error));
    *seed = (td_seed){!td_is_absent(value), (uint64_t)number};
    return TD_OK;
}

static td_status read_stream_options(td_http_request *request, const msgpack_object *value,
                                     td_error *error)
{
    static const td_param params[] = {
        TD_PARAM_BOOL(td_generation, include_usage, .fallback = false),
        TD_PARAM_BOOL(td_generation, continuous_usage_stats, .fallback = false),
    };
    static const td_unused_field unused[] = {
        {"include_obfuscation", .refusal = "events are not padded"},
        {0},
    };
    static const td_fields fields = {{{TD_TABLE(params, 0)}}, {unused}};

    return td_read_inner_fields(request->state, request, &fields, "stream_options", value, error);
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

td_status td_apply_settings(td_http_request *request, const td_settings *given, td_error *error)
{
    td_generation *self = request->state;
    td_generate *generate = &self->spec.job.generate;
    const int64_t max_tokens = given->max_completion_tokens == TD_NOT_GIVEN
                                   ? given->max_tokens
                                   : given->max_completion_tokens;

    self->spec = given->spec;
    self->n = given->n;
    self->return_token_ids = given->return_token_ids;
    generate->stream = given->stream;
    if (max_tokens != TD_NOT_GIVEN) {
        generate->max_tokens = max_tokens;
    }
    if (given->top_k != TD_NOT_GIVEN) {
        generate->top_k = TD_MAX(given->top_k, 0);
    }
    TD_TRY(
        add_cache_key(&self->spec.job.cache_salt, given->prompt_cache_key, &request->arena, error));
    TD_TRY(read_seed(&generate->seed, request, &given->seed, error));
    TD_TRY(read_biases(&generate->logit_bias, &given->logit_bias, &request->arena, error));
    TD_TRY(td_read_structured_outputs(request, &given->structured_outputs, error));
    TD_TRY(td_read_response_format(request, &given->response_format, error));
    return read_stream_options(request, &given->stream_options, error);
}

td_status td_apply_chat_settings(td_http_request *request, td_settings *given, td_error *error)
{
    given->spec.job.kind = TD_JOB_CHAT;
    given->spec.job.generate.max_tokens = TD_UNTIL_THE_END;
    given->spec.job.generate.top_k = TD_MODEL_DEFAULT;
    TD_TRY(td_apply_settings(request, given, error));
    return td_generation_allocate(request, 1, error);
}

// The templates of the models that reason have a switch, but no levels.
td_status td_apply_reasoning_effort(td_http_request *request, const char *name, td_text effort,
                                    td_error *error)
{
    const msgpack_object *given = td_value_at(&request->fields, "chat_template_kwargs");
    td_text *variables =
        &((td_generation *)request->state)->spec.job.conversation.chat_template_kwargs;
    td_buffer out = {0};

    if (!effort.data || td_text_equals(effort, "medium")) {
        return TD_OK;
    }
    if (!td_text_equals(effort, "none")) {
        return td_fail(
            error, TD_UNSUPPORTED,
            "%s is '%.*s', but the models have no levels. 'none' turns reasoning off, and "
            "'medium' leaves it to the model",
            name, TD_QUOTED(effort));
    }
    if (given && (given->type != MSGPACK_OBJECT_MAP || td_value_at(given, "enable_thinking"))) {
        return TD_OK;
    }
    if (given && given->via.map.size > 0) {
        td_buffer_append(&out, variables->data, variables->size - strlen("}"));
    }
    td_write(&out, out.size > 0 ? "," : "{");
    td_write(&out, "\"enable_thinking\":false}");

    const td_status status = td_keep_written(variables, &out, &request->arena, error);
    td_buffer_free(&out);
    return status;
}
