// One embed job for each request.
#include "server/http/routes/vectors/embed.h"

#include "server/http/base64.h"
#include "server/http/fields.h"
#include "server/http/routes/single_call.h"
#include "server/http/write.h"
#include "server/params/shared_params.h"

enum {
    AS_FLOATS,
    AS_BASE64
};

typedef struct {
    td_single_call call;
    td_prompts input;
    unsigned encoding_format;
} embedding;

static const td_param openai_params[] = {
    TD_PARAM_PROMPTS(embedding, input, .required = true, .max_items = TD_MAX_INPUTS),
    TD_PARAM_CHOICE(embedding, encoding_format,
                    .choices = (const char *const[]){"float", "base64", NULL}),
};

static const td_param tei_params[] = {
    TD_PARAM_PROMPTS(td_embed, inputs, .required = true, .max_items = TD_MAX_INPUTS),
};

static const td_unused_field unused_fields[] = {
    {.name = "user"},
    {"truncation_direction", .refusal = "only the end of a text is cut", .usual = "right"},
    {"truncate_prompt_tokens", .refusal = "a text is cut only to the model's limit. Set truncate"},
    {0},
};

#define EMBED_TABLES                                                                               \
    TD_TABLE(td_job_params, offsetof(embedding, call.spec.job)),                                   \
        TD_TABLE(td_embed_params, offsetof(embedding, call.spec.job.embed)),                       \
        TD_TABLE(td_call_params, offsetof(embedding, call.spec))

static td_status read_openai(td_http_request *request, const msgpack_object *body, td_error *error)
{
    static const td_fields fields = {{{TD_TABLE(openai_params, 0), EMBED_TABLES}}, {unused_fields}};
    embedding *self = request->state;
    td_job *job = &self->call.spec.job;

    TD_TRY(td_read_fields(self, request, &fields, body, error));
    job->kind = TD_JOB_EMBED;
    job->embed.inputs = self->input;
    job->embed.needs_framed_ids = true; // OpenAI's clients may send OpenAI's ids
    return TD_OK;
}

static td_status read_tei(td_http_request *request, const msgpack_object *body, td_error *error)
{
    static const td_fields fields = {
        {{TD_TABLE(tei_params, offsetof(embedding, call.spec.job.embed)), EMBED_TABLES}},
        {unused_fields}};
    embedding *self = request->state;
    td_optional_bool *normalize = &self->call.spec.job.embed.normalize;

    TD_TRY(td_read_fields(self, request, &fields, body, error));
    *normalize = (td_optional_bool){true, !normalize->given || normalize->value};
    self->call.spec.job.kind = TD_JOB_EMBED;
    return TD_OK;
}

static void write_vector(td_buffer *out, const td_http_request *request, size_t index)
{
    const embedding *self = request->state;
    const size_t width = self->call.result->width;
    const float *vector = self->call.result->vectors + index * width;

    if (self->encoding_format == AS_BASE64) {
        td_write_base64(out, vector, width * sizeof *vector);
    } else {
        td_write_floats(out, vector, width);
    }
}

static void write_openai_start(td_buffer *out, const td_http_request *request)
{
    const size_t tokens = ((const td_single_call *)request->state)->result->prompt_tokens;

    td_write(out, "{\"object\":\"list\",\"model\":");
    td_write_string(out, td_text_of(td_served_info(request->model).name));
    td_write_format(out, ",\"usage\":{\"prompt_tokens\":%zu,\"total_tokens\":%zu},\"data\":[",
                    tokens, tokens);
}

static void write_openai_item(td_buffer *out, const td_http_request *request, size_t index)
{
    td_write(out, "{\"object\":\"embedding\",\"index\":");
    td_write_count(out, index);
    td_write(out, ",\"embedding\":");
    write_vector(out, request, index);
    td_write(out, "}");
}

static td_written write_openai(td_buffer *out, td_http_request *request)
{
    return td_write_result_list(out, request, write_openai_start, write_openai_item);
}

static td_written write_tei(td_buffer *out, td_http_request *request)
{
    return td_write_result_list(out, request, NULL, write_vector);
}

const td_route td_openai_embed_route = {
    .method = "POST",
    .path = "/v1/embeddings",
    .task = TD_TASK_EMBED,
    .state_size = sizeof(embedding),
    .aliases = (const td_field_alias[]){{"inputs", "input"}, {0}},
    .read = read_openai,
    .start = td_single_call_start,
    .report = td_single_call_report,
    .write = write_openai,
};

const td_route td_tei_embed_route = {
    .method = "POST",
    .path = "/embed",
    .task = TD_TASK_EMBED,
    .state_size = sizeof(embedding),
    .read = read_tei,
    .start = td_single_call_start,
    .report = td_single_call_report,
    .write = write_tei,
};
