// Reads the body of /v1/responses.
#include "server/http/routes/generation/responses.h"

#include "proto/wire/message.h"
#include "server/http/routes/generation/output_format.h"
#include "server/http/routes/generation/response_input.h"
#include "server/http/routes/generation/response_output.h"
#include "server/http/routes/generation/settings.h"
#include "server/params/json_text.h"

#define NOTHING_IS_STORED "tensord stores nothing. Send the earlier items in input"

typedef struct {
    td_settings settings;
    td_response_input input;
    int64_t max_output_tokens;
    int64_t top_logprobs;
    td_texts include;
    msgpack_object text;
    msgpack_object reasoning;
    td_optional_bool parallel_tool_calls;
    td_text chat_template_kwargs;

    msgpack_object format; // of `text`
    td_text effort;        // of `reasoning`
} response_fields;

static const td_param input_params[] = {
    TD_PARAM_VALUE(td_response_input, input, .required = true),
    TD_PARAM_TEXT(td_response_input, instructions, .help = "a system message"),
    TD_PARAM_VALUE(td_response_input, tools, .help = "functions"),
    TD_PARAM_VALUE(td_response_input, tool_choice, .help = "auto, none, required, or a function"),
};

static const td_param response_params[] = {
    TD_PARAM_INT(response_fields, max_output_tokens, .max = TD_NO_MAX, .fallback = TD_NOT_GIVEN),
    TD_PARAM_INT(response_fields, top_logprobs, .max = TD_MOST_LOGPROBS),
    TD_PARAM_TEXTS(response_fields, include, .help = "only log-probabilities can be added"),
    TD_PARAM_VALUE(response_fields, text, .help = "has the format"),
    TD_PARAM_VALUE(response_fields, reasoning, .help = "has the effort"),
    TD_PARAM_OPTIONAL_BOOL(response_fields, parallel_tool_calls, .help = "true if not given"),
    TD_PARAM_JSON(response_fields, chat_template_kwargs, .help = "variables for the template"),
};

static const td_unused_field unused_fields[] = {
    {.name = "max_tool_calls"}, // it limits only the tools that OpenAI runs
    {.name = "access_programs"},
    {.name = "background_options"},
    {.name = "image"},
    {.name = "storage_routing"},
    {"previous_response_id", .refusal = NOTHING_IS_STORED},
    {"conversation", .refusal = NOTHING_IS_STORED},
    {"prompt", .refusal = "tensord stores no prompts. Use instructions and input"},
    {"background", .refusal = "tensord stores nothing. Wait for the response, or stream it"},
    {"truncation", .refusal = "tensord drops no input. Shorten it", .usual = "disabled"},
    {"context_management", .refusal = "tensord drops no input. Shorten it"},
    {0},
};

static td_status read_text(td_http_request *request, response_fields *given, td_error *error)
{
    static const td_param params[] = {TD_PARAM_VALUE(response_fields, format, .help = "")};
    static const td_unused_field unused[] = {
        {"verbosity", .refusal = TD_NO_VERBOSITY, .usual = "medium"},
        {0},
    };
    static const td_fields fields = {{{TD_TABLE(params, 0)}}, {unused}};

    TD_TRY(td_read_inner_fields(given, request, &fields, "text", &given->text, error));
    return td_read_text_format(request, &given->format, error);
}

static td_status read_reasoning(td_http_request *request, response_fields *given, td_error *error)
{
    static const td_param params[] = {TD_PARAM_TEXT(response_fields, effort, .help = "")};
    static const td_unused_field unused[] = {
        {.name = "summary"}, // the reasoning itself is given
        {.name = "generate_summary"},
        {"context", .refusal = "the chat template decides which reasoning is kept",
         .usual = "auto"},
        {"mode", .refusal = "the models have only one", .usual = "standard"},
        {0},
    };
    static const td_fields fields = {{{TD_TABLE(params, 0)}}, {unused}};

    TD_TRY(td_read_inner_fields(given, request, &fields, "reasoning", &given->reasoning, error));
    return td_apply_reasoning_effort(request, "reasoning.effort", given->effort, error);
}

static bool wants_logprobs(const response_fields *given)
{
    for (size_t i = 0; i < given->include.count; i++) {
        if (td_text_equals(given->include.items[i], "message.output_text.logprobs")) {
            return true;
        }
    }
    return given->top_logprobs > 0;
}

static td_status write_repeated(td_buffer *out, const msgpack_object *body, td_error *error)
{
    static const struct {
        const char *name;
        const char *fallback;
    } repeated[] = {
        {"instructions", "null"},    {"max_output_tokens", "null"},
        {"metadata", "{}"},          {"parallel_tool_calls", "true"},
        {"reasoning", "null"},       {"text", "{\"format\":{\"type\":\"text\"}}"},
        {"tool_choice", "\"auto\""}, {"tools", "[]"},
        {"top_logprobs", "0"},
    };

    for (size_t i = 0; i < TD_COUNT(repeated); i++) {
        const msgpack_object *value = td_value_at(body, repeated[i].name);

        td_write_format(out, ",\"%s\":%s", repeated[i].name, value ? "" : repeated[i].fallback);
        TD_TRY(value ? td_write_json(out, value, error) : TD_OK);
    }
    return TD_OK;
}

static td_status keep_repeated(td_http_request *request, const msgpack_object *body,
                               td_error *error)
{
    td_response *self = request->state;
    td_buffer out = {0};
    const bool failed = write_repeated(&out, body, error) ||
                        td_keep_written(&self->repeated, &out, &request->arena, error);

    td_buffer_free(&out);
    return failed ? error->status : TD_OK;
}

static td_status read_response(td_http_request *request, const msgpack_object *body,
                               td_error *error)
{
    static const td_fields fields = {
        {{TD_TABLE(input_params, offsetof(response_fields, input)), TD_TABLE(response_params, 0),
          TD_TABLE(td_chat_sampling_params, offsetof(td_settings, spec.job.generate)),
          TD_SETTINGS_TABLES}},
        {unused_fields, td_unused_openai_fields},
    };
    response_fields given = {.settings = {.n = 1, .max_completion_tokens = TD_NOT_GIVEN}};
    td_job *job = &given.settings.spec.job;

    TD_TRY(td_read_fields(&given, request, &fields, body, error));
    TD_TRY(td_read_response_input(&job->conversation, request, &given.input, error));
    given.settings.max_tokens = given.max_output_tokens;
    job->conversation.parallel_tool_calls = given.parallel_tool_calls;
    job->conversation.chat_template_kwargs = given.chat_template_kwargs;
    job->generate.logprobs = wants_logprobs(&given);
    job->generate.top_logprobs = given.top_logprobs;

    TD_TRY(td_apply_chat_settings(request, &given.settings, error));
    TD_TRY(read_text(request, &given, error));
    TD_TRY(read_reasoning(request, &given, error));
    return keep_repeated(request, body, error);
}

const td_route td_responses_route = {
    .method = "POST",
    .path = "/v1/responses",
    .task = TD_TASK_CHAT,
    .state_size = sizeof(td_response),
    .aliases = td_generation_aliases,
    .read = read_response,
    .start = td_generation_start,
    .report = td_generation_report,
    .write = td_write_response,
    .write_failure_event = td_write_response_failure,
};
