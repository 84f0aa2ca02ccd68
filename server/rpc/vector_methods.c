// The parameters of embed and rerank that only RPC has.
#include "server/rpc/vector_methods.h"

static const td_param embed_params[] = {
    TD_PARAM_PROMPTS(td_embed, inputs, .required = true, .max_items = TD_MAX_INPUTS,
                     .help = "the texts, or lists of token ids"),
    TD_PARAM_TEXT(td_embed, keep, .max = TD_MAX_NAME_BYTES,
                  .help = "a name to keep the vectors under, in place of returning them"),
};

static const td_param rerank_params[] = {
    TD_PARAM_TEXT(td_rerank, query, .required = true, .help = "what to look for"),
    TD_PARAM_TEXTS(td_rerank, documents, .required = true, .max_items = TD_MAX_INPUTS,
                   .help = "the texts to rank"),
};

static td_status fill_embed(td_request *request, td_error *error)
{
    (void)error;
    request->spec.job.max_result_bytes = td_max_result_bytes(request);
    return TD_OK;
}

// clang-format off
#define TAKES(rows, shared, member) {{TD_JOB_TABLE,                                            \
                                      TD_TABLE(rows, offsetof(td_request, spec.job.member)),   \
                                      TD_TABLE(shared, offsetof(td_request, spec.job.member)), \
                                      TD_CALL_TABLE}}
// clang-format on

static const td_method methods[] = {
    {"embed", "a vector for each text", TAKES(embed_params, td_embed_params, embed),
     .job = TD_JOB_EMBED, .fill_job = fill_embed, .writes = "keep"},
    {"rerank", "orders documents by how well each fits a query",
     TAKES(rerank_params, td_rerank_params, rerank), .job = TD_JOB_RERANK},
};

const td_method_table td_vector_methods = {methods, TD_COUNT(methods)};
