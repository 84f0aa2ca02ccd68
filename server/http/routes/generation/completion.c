// Reads the body of /v1/completions.
#include "server/http/routes/generation/completion.h"

#include "proto/wire/message.h"
#include "server/http/routes/generation/choices.h"
#include "server/http/routes/generation/completion_choice.h"
#include "server/http/routes/generation/settings.h"

enum {
    DEFAULT_MAX_TOKENS = 16,
};

typedef struct {
    td_settings settings;
    msgpack_object prompt;
    int64_t best_of;
    int64_t logprobs;
    bool echo;
} completion_fields;

static const td_param completion_params[] = {
    TD_PARAM_VALUE(completion_fields, prompt,
                   .help = "a string, a list of ids, or a list of those"),
    TD_PARAM_INT(completion_fields, best_of, .min = 1, .max = TD_MOST_CHOICES,
                 .fallback = TD_NOT_GIVEN),
    TD_PARAM_INT(completion_fields, logprobs, .max = TD_MOST_LOGPROBS, .fallback = TD_NOT_GIVEN),
    TD_PARAM_BOOL(completion_fields, echo, .fallback = false),
};

static const td_unused_field unused_fields[] = {
    {"suffix", .refusal = "the models only continue a text"},
    {0},
};

static td_status read_prompt(td_generation_prompt *prompt, const msgpack_object *value,
                             td_http_request *request, td_error *error)
{
    static const td_param param = {.name = "prompt", .type = TD_TYPE_PROMPT};

    TD_TRY(td_read_field(&prompt->prompt, request, &param, value, error));
    for (size_t i = 0; i < prompt->prompt.text.size; i++) {
        prompt->characters += ((uint8_t)prompt->prompt.text.data[i] & 0xC0) != 0x80;
    }
    return TD_OK;
}

// A list is one prompt if it starts with an id, and else several.
static td_status read_prompts(td_http_request *request, const msgpack_object *value,
                              td_error *error)
{
    const td_generation *self = request->state;
    const bool is_list = value->type == MSGPACK_OBJECT_ARRAY;

    if (is_list && value->via.array.size == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "prompt is an empty list");
    }
    const bool is_several = is_list && !td_value_real(&(double){0}, value->via.array.ptr);
    TD_TRY(td_generation_allocate(request, is_several ? value->via.array.size : 1, error));
    for (size_t i = 0; is_several && i < self->prompt_count; i++) {
        if (read_prompt(&self->prompts[i], &value->via.array.ptr[i], request, error)) {
            return td_error_prefix(error, "prompt %zu", i);
        }
    }
    return is_several || td_is_absent(value) ? TD_OK
                                             : read_prompt(self->prompts, value, request, error);
}

static td_status check_supported(const completion_fields *given, td_error *error)
{
    if (given->best_of != TD_NOT_GIVEN && given->best_of != given->settings.n) {
        return td_fail(error, TD_UNSUPPORTED,
                       "best_of must equal n; ask for n choices with logprobs, and pick from them");
    }
    if (given->echo && given->settings.spec.job.generate.truncate != TD_TRUNCATE_NONE) {
        return td_fail(error, TD_UNSUPPORTED, "echo cannot be used with truncate");
    }
    return TD_OK;
}

static td_status read_completion(td_http_request *request, const msgpack_object *body,
                                 td_error *error)
{
    static const td_fields fields = {
        {{TD_TABLE(completion_params, 0), TD_TABLE(td_choices_params, 0),
          TD_TABLE(td_continuation_params, offsetof(td_settings, spec.job.generate)),
          TD_SETTINGS_TABLES}},
        {unused_fields, td_unused_openai_fields},
    };
    td_generation *self = request->state;
    completion_fields given = {0};
    td_generate *generate = &given.settings.spec.job.generate;

    TD_TRY(td_read_fields(&given, request, &fields, body, error));
    TD_TRY(check_supported(&given, error));
    given.settings.spec.job.kind = TD_JOB_GENERATE;
    generate->max_tokens = DEFAULT_MAX_TOKENS;
    generate->logprobs = given.logprobs != TD_NOT_GIVEN;
    generate->top_logprobs = TD_MAX(given.logprobs, 0);
    self->echo = given.echo;
    TD_TRY(td_apply_settings(request, &given.settings, error));
    return read_prompts(request, &given.prompt, error);
}

static td_written write_completion(td_buffer *out, td_http_request *request)
{
    static const td_choices_form form = {
        .id_prefix = "cmpl",
        .object = "text_completion",
        .event_object = "text_completion",
        .write_gain = td_write_completion_gain,
    };

    return td_write_choices(out, request, &form);
}

const td_route td_completions_route = {
    .method = "POST",
    .path = "/v1/completions",
    .task = TD_TASK_GENERATE,
    .state_size = sizeof(td_generation),
    .aliases = td_generation_aliases,
    .read = read_completion,
    .start = td_generation_start,
    .report = td_generation_report,
    .write = write_completion,
};
