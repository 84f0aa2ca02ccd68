// Reads the body of /v1/chat/completions, and writes a choice as a message or as a delta.
#include "server/http/routes/generation/chat.h"

#include "server/http/routes/generation/choices.h"
#include "server/http/routes/generation/logprobs.h"
#include "server/http/routes/generation/output_format.h"
#include "server/http/routes/generation/settings.h"
#include "server/http/write.h"

// ---- Reading ----

typedef struct {
    td_settings settings;
    bool logprobs;
    int64_t top_logprobs;
    td_text reasoning_effort;
} chat_fields;

static const td_param chat_params[] = {
    TD_PARAM_BOOL(chat_fields, logprobs, .fallback = false),
    TD_PARAM_INT(chat_fields, top_logprobs, .max = TD_MOST_LOGPROBS),
    TD_PARAM_TEXT(chat_fields, reasoning_effort, .help = "none turns reasoning off"),
};

static const td_unused_field unused_fields[] = {
    {.name = "prediction"}, // it would only be a draft
    {"modalities", .refusal = "the models write only text", .usual = "text"},
    {"audio", .refusal = "the models write only text"},
    {"verbosity", .refusal = TD_NO_VERBOSITY, .usual = "medium"},
    {"functions", .refusal = "tools has replaced it"},
    {"function_call", .refusal = "tool_choice has replaced it", .usual = "none"},
    {"web_search_options", .refusal = "tensord runs no tools of its own"},
    {0},
};

static td_status read_chat(td_http_request *request, const msgpack_object *body, td_error *error)
{
    static const td_fields fields = {
        {{TD_TABLE(td_conversation_params, offsetof(td_settings, spec.job.conversation)),
          TD_TABLE(td_tool_choice_params, offsetof(td_settings, spec.job.conversation)),
          TD_TABLE(td_choices_params, 0), TD_TABLE(chat_params, 0),
          TD_TABLE(td_chat_sampling_params, offsetof(td_settings, spec.job.generate)),
          TD_SETTINGS_TABLES}},
        {unused_fields, td_unused_openai_fields},
    };
    chat_fields given = {0};
    td_job *job = &given.settings.spec.job;

    TD_TRY(td_read_fields(&given, request, &fields, body, error));
    if (!job->conversation.messages.data) {
        return td_fail(error, TD_INVALID_ARGUMENT, "messages is required");
    }
    job->generate.logprobs = given.logprobs || given.top_logprobs > 0;
    job->generate.top_logprobs = given.top_logprobs;
    TD_TRY(td_apply_chat_settings(request, &given.settings, error));
    return td_apply_reasoning_effort(request, "reasoning_effort", given.reasoning_effort, error);
}

// ---- Writing ----

static void write_call(td_buffer *out, td_tool_call call)
{
    td_write_format(out, "\"id\":\"%s\",\"type\":\"function\",\"function\":{\"name\":", call.id);
    td_write_string(out, call.name);
    td_write(out, ",\"arguments\":");
    td_write_string(out, call.arguments);
    td_write(out, "}");
}

static void write_message(td_buffer *out, const td_result *result)
{
    const td_tool_calls *calls = &result->tool_calls;

    td_write(out, "\"message\":{\"role\":\"assistant\",\"refusal\":null,\"content\":");
    if (result->text.size > 0 || calls->count == 0) {
        td_write_string(out, result->text);
    } else {
        td_write(out, "null");
    }
    if (result->reasoning.size > 0) {
        td_write(out, ",\"reasoning_content\":");
        td_write_string(out, result->reasoning);
    }
    for (size_t i = 0; i < calls->count; i++) {
        td_write(out, i == 0 ? ",\"tool_calls\":[{" : ",{");
        write_call(out, td_tool_call_at(calls, i));
        td_write(out, i + 1 == calls->count ? "}]" : "}");
    }
    td_write(out, "}");
}

static void write_call_delta(td_buffer *out, const td_reply_part *part)
{
    td_write_format(out, "{\"index\":%zu,", part->index);
    if (part->kind == TD_PART_CALL) {
        write_call(out, part->call);
    } else {
        td_write(out, "\"function\":{\"arguments\":");
        td_write_string(out, part->text);
        td_write(out, "}");
    }
    td_write(out, "}");
}

// The parts come in this order: reasoning, text, and calls.
static void write_delta(td_buffer *out, td_call *call)
{
    td_reply_part part;
    bool has_calls = false;

    td_write(out, "\"delta\":{");
    while (td_next_reply_part(&part, &call->sent_reply, &call->spec.job.result)) {
        td_write_comma(out);
        if (part.kind == TD_PART_REASONING || part.kind == TD_PART_TEXT) {
            td_write(out, part.kind == TD_PART_TEXT ? "\"content\":" : "\"reasoning_content\":");
            td_write_string(out, part.text);
        } else {
            td_write(out, has_calls ? "" : "\"tool_calls\":[");
            write_call_delta(out, &part);
            has_calls = true;
        }
    }
    td_write(out, has_calls ? "]}" : "}");
}

// A part ends only after an entry, so that the next may start with a comma.
static bool write_logprobs(td_buffer *out, const td_http_request *request, td_choice *choice)
{
    const td_call *call = choice->call;
    const size_t start = out->size;

    for (size_t i = call->sent_tokens + choice->listed; i < call->spec.job.result.count; i++) {
        if (out->size > start && td_is_part_full(out, request)) {
            return false;
        }
        td_write_chat_logprob(out, request, &call->spec.job, i);
        choice->listed++;
    }
    td_write(out, "]}");
    return true;
}

static bool write_gain(td_buffer *out, const td_http_request *request, td_choice *choice)
{
    const td_job *job = &choice->call->spec.job;

    if (choice->listed > 0) {
        return write_logprobs(out, request, choice);
    }
    if (request->sends_events) {
        write_delta(out, choice->call);
    } else {
        write_message(out, &job->result);
    }
    if (!job->generate.logprobs) {
        td_write(out, ",\"logprobs\":null");
        return true;
    }
    td_write(out, ",\"logprobs\":{\"refusal\":null,\"content\":[");
    return write_logprobs(out, request, choice);
}

static td_written write_chat(td_buffer *out, td_http_request *request)
{
    static const td_choices_form form = {
        .id_prefix = "chatcmpl",
        .object = "chat.completion",
        .event_object = "chat.completion.chunk",
        .opening = "\"delta\":{\"role\":\"assistant\",\"content\":\"\"},\"logprobs\":null",
        .has_usage_details = true,
        .write_gain = write_gain,
    };

    return td_write_choices(out, request, &form);
}

const td_route td_chat_route = {
    .method = "POST",
    .path = "/v1/chat/completions",
    .task = TD_TASK_CHAT,
    .state_size = sizeof(td_generation),
    .aliases = td_generation_aliases,
    .read = read_chat,
    .start = td_generation_start,
    .report = td_generation_report,
    .write = write_chat,
};
