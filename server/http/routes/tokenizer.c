// The tokenizer's routes, in the form that lm-evaluation-harness and vLLM's clients use.
#include "server/http/routes/tokenizer.h"

#include "proto/core/json_string.h"
#include "proto/core/utf8.h"
#include "server/http/calls.h"
#include "server/http/fields.h"
#include "server/params/shared_params.h"

enum {
    PART = 4096, // tokens, or bytes of text
};

typedef struct {
    td_text prompt;
    bool special;
    bool add_special_tokens;
    td_call_spec spec;

    td_call *call; // once it has finished
    size_t written;
} conversion;

static const td_param tokenize_params[] = {
    TD_PARAM_TEXT(conversion, prompt, .required = true, .help = "the text"),
    TD_PARAM_BOOL(conversion, special, .fallback = true, .help = TD_SPECIAL_HELP),
    TD_PARAM_BOOL(conversion, add_special_tokens, .fallback = true, .help = TD_ADD_SPECIAL_HELP),
};

static td_status read_tokenize(td_http_request *request, const msgpack_object *body,
                               td_error *error)
{
    static const td_fields fields = {.signature = {{
                                         TD_TABLE(td_job_params, offsetof(conversion, spec.job)),
                                         TD_TABLE(tokenize_params, 0),
                                     }}};
    conversion *self = request->state;

    TD_TRY(td_read_fields(self, request, &fields, body, error));
    self->spec.job.kind = TD_JOB_TOKENIZE;
    self->spec.job.tokenize = (td_tokenize){self->prompt, self->special, self->add_special_tokens};
    return TD_OK;
}

static td_status read_detokenize(td_http_request *request, const msgpack_object *body,
                                 td_error *error)
{
    static const td_fields fields = {
        .signature = {{
            TD_TABLE(td_job_params, offsetof(conversion, spec.job)),
            TD_TABLE(td_detokenize_params, offsetof(conversion, spec.job.detokenize)),
        }}};
    conversion *self = request->state;

    self->spec.job.kind = TD_JOB_DETOKENIZE;
    return td_read_fields(self, request, &fields, body, error);
}

static td_status start(td_http_request *request, td_error *error)
{
    const conversion *self = request->state;

    TD_TRY(td_http_find_model(request, self->spec.job.model, TD_TASK_TOKENIZE, error));
    return td_http_start_call(request, self->spec, error);
}

static td_status report(td_http_request *request, td_call *call, td_error *error)
{
    ((conversion *)request->state)->call = call;
    return td_http_check_call(request, call, error);
}

static td_written write_tokens(td_buffer *out, td_http_request *request)
{
    conversion *self = request->state;

    if (!self->call) {
        return TD_WROTE_NOTHING;
    }
    const td_result *result = &self->call->spec.job.result;
    const size_t end = TD_MIN(self->written + PART, result->count);

    if (self->written == 0) {
        td_write_format(out, "{\"count\":%zu,\"max_model_len\":%d,\"tokens\":[", result->count,
                        td_served_info(request->model).context);
    }
    for (; self->written < end; self->written++) {
        td_write_format(out, "%s%d", self->written > 0 ? "," : "", result->tokens[self->written]);
    }
    td_write(out, end == result->count ? "]}\n" : "");
    return end == result->count ? TD_WROTE_ALL : TD_WROTE_PART;
}

static td_written write_text(td_buffer *out, td_http_request *request)
{
    conversion *self = request->state;

    if (!self->call) {
        return TD_WROTE_NOTHING;
    }
    const td_text text = self->call->spec.job.result.text;
    const char *next = text.data + self->written;
    const size_t size = td_utf8_valid_prefix(next, TD_MIN(text.size - self->written, PART));

    td_write(out, self->written == 0 ? "{\"prompt\":\"" : "");
    td_write_escaped(out, (td_text){next, size});
    self->written += size;
    td_write(out, self->written == text.size ? "\"}\n" : "");
    return self->written == text.size ? TD_WROTE_ALL : TD_WROTE_PART;
}

static td_status find_tokenizer(td_http_request *request, td_error *error)
{
    TD_TRY(td_http_find_model(request, request->model_name, TD_TASK_TOKENIZE, error));

    const td_model_info model = td_served_info(request->model);
    return model.text_refusal ? td_fail(error, TD_UNSUPPORTED, "%s takes only token ids: %s",
                                        model.name, model.text_refusal)
                              : TD_OK;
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
    td_write_format(out,
                    "\"pad_token\":null,\"chat_template\":null,\"vocab_size\":%d,"
                    "\"model_max_length\":%d}\n",
                    model.vocabulary, model.context);
    return TD_WROTE_ALL;
}

const td_route td_tokenize_route = {
    .method = "POST",
    .path = "/tokenize",
    .state_size = sizeof(conversion),
    .read = read_tokenize,
    .start = start,
    .report = report,
    .write = write_tokens,
};

const td_route td_detokenize_route = {
    .method = "POST",
    .path = "/detokenize",
    .state_size = sizeof(conversion),
    .read = read_detokenize,
    .start = start,
    .report = report,
    .write = write_text,
};

const td_route td_tokenizer_info_route = {
    .method = "GET",
    .path = "/tokenizer_info",
    .start = find_tokenizer,
    .write = write_info,
};
