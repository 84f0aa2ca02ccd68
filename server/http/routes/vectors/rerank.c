// One rerank job for each request.
#include "server/http/routes/vectors/rerank.h"

#include "proto/wire/message.h"
#include "server/http/calls.h"
#include "server/http/fields.h"
#include "server/http/routes/single_call.h"
#include "server/http/write.h"
#include "server/params/shared_params.h"

typedef struct {
    td_single_call call;
    td_text query;

    msgpack_object documents;
    bool return_documents;
    int64_t max_tokens_per_doc;

    td_texts texts;
    bool return_text;
} ranking;

static const td_param cohere_params[] = {
    TD_PARAM_TEXT(ranking, query, .required = true),
    TD_PARAM_VALUE(ranking, documents, .required = true),
    TD_PARAM_BOOL(ranking, return_documents, .fallback = false),
    TD_PARAM_INT(ranking, max_tokens_per_doc, .min = 1, .max = TD_NO_MAX),
};

static const td_param tei_params[] = {
    TD_PARAM_TEXT(ranking, query, .required = true),
    TD_PARAM_TEXTS(ranking, texts, .required = true, .max_items = TD_MAX_INPUTS),
    TD_PARAM_BOOL(ranking, return_text, .fallback = false),
};

static const td_unused_field unused_fields[] = {
    {.name = "user"},
    {.name = "priority"},
    {"rank_fields", .refusal = "only a document's text is ranked", .usual = "text"},
    {"max_chunks_per_doc", .refusal = "a document is not split. Split it first, or set truncate"},
    {"relevant_spans", .refusal = "the models give only a score"},
    {"truncation_direction", .refusal = "only the end of a text is cut", .usual = "right"},
    {0},
};

#define RERANK_TABLES                                                                              \
    TD_TABLE(td_job_params, offsetof(ranking, call.spec.job)),                                     \
        TD_TABLE(td_rerank_params, offsetof(ranking, call.spec.job.rerank)),                       \
        TD_TABLE(td_call_params, offsetof(ranking, call.spec))

static td_status read_documents(td_texts *texts, const msgpack_object *value, td_arena *arena,
                                td_error *error)
{
    if (value->type != MSGPACK_OBJECT_ARRAY) {
        return td_refuse_type("documents", value, "a list", error);
    }
    const msgpack_object_array list = value->via.array;
    TD_TRY(td_check_item_count("documents", list.size, TD_MAX_INPUTS, error));

    td_text *items = td_arena_alloc(arena, list.size, sizeof *items);
    if (!items) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < list.size; i++) {
        if (!td_value_text(&items[i], &list.ptr[i]) &&
            !td_value_text(&items[i], td_value_at(&list.ptr[i], "text"))) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "documents[%zu] is %s, expected a string or {\"text\": STRING}", i,
                           td_value_type(&list.ptr[i]));
        }
    }
    *texts = (td_texts){items, list.size};
    return TD_OK;
}

static td_status read_cohere(td_http_request *request, const msgpack_object *body, td_error *error)
{
    static const td_fields fields = {{{TD_TABLE(cohere_params, 0), RERANK_TABLES}},
                                     {unused_fields}};
    ranking *self = request->state;

    TD_TRY(td_read_fields(self, request, &fields, body, error));
    return read_documents(&self->texts, &self->documents, &request->arena, error);
}

// vLLM and llama.cpp take Cohere's form at this path too.
static td_status read_either(td_http_request *request, const msgpack_object *body, td_error *error)
{
    static const td_fields fields = {{{TD_TABLE(tei_params, 0), RERANK_TABLES}}, {unused_fields}};

    return td_value_at(body, "documents")
               ? read_cohere(request, body, error)
               : td_read_fields(request->state, request, &fields, body, error);
}

// A limit for documents that is no less than the model's own asks only that they be cut to fit.
static td_status start(td_http_request *request, td_error *error)
{
    ranking *self = request->state;
    td_job *job = &self->call.spec.job;

    job->kind = TD_JOB_RERANK;
    job->rerank.query = self->query;
    job->rerank.documents = self->texts;
    job->rerank.truncate |= self->max_tokens_per_doc > 0;
    TD_TRY(td_single_call_start(request, error));

    const td_model_info model = td_served_info(request->model);
    if (self->max_tokens_per_doc > 0 && self->max_tokens_per_doc < model.context) {
        return td_fail(
            error, TD_UNSUPPORTED,
            "max_tokens_per_doc is %d, but documents are cut only to fit %s. Use at least %d",
            (int)self->max_tokens_per_doc, model.name, model.context);
    }
    return TD_OK;
}

static void write_cohere_start(td_buffer *out, const td_http_request *request)
{
    const size_t tokens = ((const td_single_call *)request->state)->result->prompt_tokens;

    td_write(out, "{\"model\":");
    td_write_string(out, td_text_of(td_served_info(request->model).name));
    td_write_format(
        out,
        ",\"usage\":{\"total_tokens\":%zu},\"meta\":{\"tokens\":{\"input_tokens\":%zu}},"
        "\"results\":[",
        tokens, tokens);
}

static bool is_cohere(const ranking *self)
{
    return !td_is_absent(&self->documents);
}

static void write_result(td_buffer *out, const td_http_request *request, size_t rank)
{
    const ranking *self = request->state;
    const td_token_value result = self->call.result->ranking[rank];

    td_write(out, "{\"index\":");
    td_write_count(out, (size_t)result.id);
    td_write(out, is_cohere(self) ? ",\"relevance_score\":" : ",\"score\":");
    td_write_real(out, result.value);
    if (self->return_documents || self->return_text) {
        td_write(out, self->return_documents ? ",\"document\":{\"text\":" : ",\"text\":");
        td_write_string(out, self->texts.items[result.id]);
    }
    td_write(out, self->return_documents ? "}}" : "}");
}

static td_written write_ranking(td_buffer *out, td_http_request *request)
{
    return td_write_result_list(out, request, is_cohere(request->state) ? write_cohere_start : NULL,
                                write_result);
}

#define RERANK_ROUTE(at, reader)                                                                   \
    {                                                                                              \
        .method = "POST", .path = (at), .task = TD_TASK_RERANK, .state_size = sizeof(ranking),     \
        .aliases = aliases, .read = (reader), .start = start, .report = td_single_call_report,     \
        .write = write_ranking,                                                                    \
    }

static const td_field_alias aliases[] = {{"documents", "texts"}, {0}};

const td_route td_cohere_rerank_route = RERANK_ROUTE("/v1/rerank", read_cohere);
const td_route td_cohere_v2_rerank_route = RERANK_ROUTE("/v2/rerank", read_cohere);
const td_route td_tei_rerank_route = RERANK_ROUTE("/rerank", read_either);
