// The tokenizer's routes, in the form that lm-evaluation-harness and vLLM's clients use.
#include "server/http/routes/tokenizer.h"

#include "proto/core/utf8.h"
#include "server/http/calls.h"
#include "server/http/fields.h"
#include "server/http/routes/single_call.h"
#include "server/http/write.h"
#include "server/params/shared_params.h"

enum {
    PART = 4096, // bytes of text
};

typedef struct {
    td_single_call call;
    td_text prompt;
    bool special;
    bool add_special_tokens;
} conversion;

static const td_param tokenize_params[] = {
    TD_PARAM_TEXT(conversion, prompt, .help = "the text, unless there are messages"),
    TD_PARAM_BOOL(conversion, special, .fallback = true, .help = TD_SPECIAL_HELP),
    TD_PARAM_BOOL(conversion, add_special_tokens, .fallback = true, .help = TD_ADD_SPECIAL_HELP),
};

static td_status read_tokenize(td_http_request *request, const msgpack_object *body,
                               td_error *error)
{
    static const td_fields fields = {
        .signature = {{
            TD_TABLE(td_job_params, offsetof(conversion, call.spec.job)),
            TD_TABLE(tokenize_params, 0),
            TD_TABLE(td_conversation_params, offsetof(conversion, call.spec.job.conversation)),
            TD_TABLE(td_generation_prompt_params, offsetof(conversion, call.spec.job.conversation)),
        }}};
    conversion *self = request->state;
    td_job *job = &self->call.spec.job;

    TD_TRY(td_read_fields(self, request, &fields, body, error));
    TD_TRY(td_check_text_or_messages(&job->conversation, "prompt", self->prompt.data != NULL,
                                     self->special ? NULL : "special", error));
    request->task = self->prompt.data ? TD_TASK_TOKENIZE : TD_TASK_CHAT;
    job->kind = TD_JOB_TOKENIZE;
    job->tokenize = (td_tokenize){self->prompt, self->special, self->add_special_tokens};
    return TD_OK;
}

static td_status read_detokenize(td_http_request *request, const msgpack_object *body,
                                 td_error *error)
{
    static const td_fields fields = {
        .signature = {{
            TD_TABLE(td_job_params, offsetof(td_single_call, spec.job)),
            TD_TABLE(td_detokenize_params, offsetof(td_single_call, spec.job.detokenize)),
        }}};
    td_single_call *self = request->state;

    self->spec.job.kind = TD_JOB_DETOKENIZE;
    return td_read_fields(self, request, &fields, body, error);
}

static void write_count(td_buffer *out, const td_http_request *request)
{
    const td_single_call *self = request->state;

    td_write_format(out, "{\"count\":%zu,\"max_model_len\":%d,\"tokens\":[", self->result->count,
                    td_served_info(request->model).context);
}

static void write_id(td_buffer *out, const td_http_request *request, size_t index)
{
    const td_single_call *self = request->state;

    td_write_count(out, (size_t)self->result->tokens[index]);
}

static td_written write_tokens(td_buffer *out, td_http_request *request)
{
    return td_write_result_list(out, request, write_count, write_id);
}

static td_written write_text(td_buffer *out, td_http_request *request)
{
    td_single_call *self = request->state;

    if (!self->result) {
        return TD_WROTE_NOTHING;
    }
    const td_text text = self->result->text;
    const char *next = text.data + self->written;
    const size_t size = td_utf8_valid_prefix(next, TD_MIN(text.size - self->written, PART));

    td_write(out, self->written == 0 ? "{\"prompt\":\"" : "");
    td_write_escaped(out, (td_text){next, size});
    self->written += size;
    td_write(out, self->written == text.size ? "\"}\n" : "");
    return self->written == text.size ? TD_WROTE_ALL : TD_WROTE_PART;
}

static td_status check_tokenizer(td_http_request *request, td_error *error)
{
    const td_model_info model = td_served_info(request->model);

    return model.text_refusal ? td_fail(error, TD_UNSUPPORTED, "%s takes only token ids: %s",
                                        model.name, model.text_refusal)
                              : TD_OK;
}

static td_status find_tokenizer(td_http_request *request, td_error *error)
{
    return td_http_with_model(request, &(td_call_spec){.job.model = request->model_name},
                              check_tokenizer, error);
}

static void write_token(td_buffer *out, const char *name, const td_served *model, int32_t id)
{
    if (id < 0) {
        td_write_format(out, "\"%s\":null,\"%s_id\":null,", name, name);
        return;
    }
    td_write_format(out, "\"%s\":", name);
    td_write_string(out, td_served_piece(model, id));
    td_write_format(out, ",\"%s_id\":%d,", name, id);
}

static td_written write_info(td_buffer *out, td_http_request *request)
{
    const td_model_info model = td_served_info(request->model);

    td_write(out, "{");
    write_token(out, "bos_token", request->model, model.bos_token);
    write_token(out, "eos_token", request->model, model.eos_token);
    td_write(out, "\"pad_token\":null,\"chat_template\":");
    td_write_string_or_null(out,
                            model.chat_template ? td_text_of(model.chat_template) : (td_text){0});
    td_write_format(out, ",\"vocab_size\":%d,\"model_max_length\":%d}\n", model.vocabulary,
                    model.context);
    return TD_WROTE_ALL;
}

const td_route td_tokenize_route = {
    .method = "POST",
    .path = "/tokenize",
    .task = TD_TASK_TOKENIZE,
    .state_size = sizeof(conversion),
    .read = read_tokenize,
    .start = td_single_call_start,
    .report = td_single_call_report,
    .write = write_tokens,
};

const td_route td_detokenize_route = {
    .method = "POST",
    .path = "/detokenize",
    .task = TD_TASK_TOKENIZE,
    .state_size = sizeof(td_single_call),
    .read = read_detokenize,
    .start = td_single_call_start,
    .report = td_single_call_report,
    .write = write_text,
};

const td_route td_tokenizer_info_route = {
    .method = "GET",
    .path = "/tokenizer_info",
    .task = TD_TASK_TOKENIZE,
    .start = find_tokenizer,
    .write = write_info,
};
