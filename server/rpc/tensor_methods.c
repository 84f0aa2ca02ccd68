// The methods for tensors, graphs and shared memory, and their parameters.
#include "server/rpc/tensor_methods.h"

#include "server/net/bind.h"

#define NAME(text) TD_PARAM_TEXT(td_tensor_arguments, name, .required = true, .help = text)

#define INPUTS                                                                                     \
    TD_PARAM_INPUTS(td_tensor_arguments, inputs, .max_items = TD_MAX_ENDS,                         \
                    .help = "in order, each a tensor, a name, a number or nil")
#define KEEP                                                                                       \
    TD_PARAM_KEEP(td_tensor_arguments, keep, .max_items = TD_MAX_ENDS,                             \
                  .help = "for each output, a name to keep it under, or nil to return it")
#define INTO                                                                                       \
    TD_PARAM_SPANS(td_tensor_arguments, into, .max_items = TD_MAX_ENDS,                            \
                   .help = "for each output, a span of shared memory to return it in, or nil")

static const td_param put_params[] = {
    NAME("what to keep it under"),
    TD_PARAM_TENSOR(td_tensor_arguments, tensor, .help = "the whole tensor; zeros without data"),
    TD_PARAM_INT(td_tensor_arguments, offset, .min = 0, .max = TD_NO_MAX,
                 .help = "the byte at which data goes"),
    TD_PARAM_BYTES(td_tensor_arguments, data, .help = "bytes for the tensor that is there"),
};

static const td_param get_params[] = {
    NAME("a kept tensor, or a model's weight"),
    TD_PARAM_INT(td_tensor_arguments, offset, .min = 0, .max = TD_NO_MAX,
                 .help = "the first byte to return"),
    TD_PARAM_SIZE(td_tensor_arguments, length, .help = "how many bytes; else the rest"),
    TD_PARAM_SPAN(td_tensor_arguments, into, .help = "a span of shared memory to return them in"),
};

static const td_param names_params[] = {
    TD_PARAM_TEXTS(td_tensor_arguments, names, .required = true, .help = "of kept tensors"),
};

static const td_param op_params[] = {
    TD_PARAM_TEXT(td_tensor_arguments, op, .required = true, .help = "a name that describe lists"),
    INPUTS,
    TD_PARAM_ATTRIBUTES(td_tensor_arguments, attrs, .help = "the op's attributes, by name"),
    KEEP,
    INTO,
};

static const td_param graph_ends_params[] = {
    TD_PARAM_TEXTS(td_graph_define, inputs, .max_items = TD_MAX_ENDS,
                   .help = "names for the inputs of graph_run, in order"),
    TD_PARAM_TEXTS(td_graph_define, outputs, .required = true, .max_items = TD_MAX_ENDS,
                   .help = "the values that graph_run gives, in order"),
};

static const td_param graph_define_params[] = {
    NAME("the graph's"),
    TD_PARAM_NODES(td_tensor_arguments, nodes, .required = true,
                   .help = "each is {op, inputs, attrs, outputs}"),
};

static const char *const logits_choices[] = {
    [TD_LOGITS_NONE] = "none",
    [TD_LOGITS_LAST] = "last",
    [TD_LOGITS_ALL] = "all",
    NULL,
};

static const td_param forward_params[] = {
    TD_PARAM_PROMPT(td_forward, prompt, .help = "what to run the model on"),
    TD_PARAM_PROMPTS(td_forward, prompts, .max_items = TD_MAX_INPUTS,
                     .help = "several of those, of any lengths, in its place"),
    TD_PARAM_INTS(td_forward, layers, .max_items = TD_MAX_ENDS - 1,
                  .help = "hidden states to give: 0 is the embedding, and -1, the default, follows "
                          "the final norm"),
    TD_PARAM_CHOICE(td_forward, logits, .choices = logits_choices,
                    .help = "the positions to give logits for"),
    TD_PARAM_INTS(td_forward, attentions, .max_items = TD_MAX_ENDS - 1,
                  .help = "the layers to give attention weights of: 0 is the first, -1 the last"),
    TD_PARAM_BOOL(td_forward, special, .fallback = true, .help = TD_SPECIAL_HELP),
    TD_PARAM_BOOL(td_forward, add_special_tokens, .fallback = true, .help = TD_ADD_SPECIAL_HELP),
};

static const td_param forward_tensor_params[] = {KEEP, INTO};

static const td_param graph_run_params[] = {NAME("a graph's"), INPUTS, KEEP, INTO};
static const td_param graph_params[] = {NAME("a graph's")};
static const td_param region_params[] = {NAME("the region's")};

static td_status fill_put(td_put *put, const td_tensor_arguments *given, td_error *error)
{
    const bool is_whole = given->tensor.form == TD_INPUT_INLINE;

    if (is_whole == (given->data.data != NULL) || (is_whole && given->offset > 0)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give either tensor, or else data and offset for a range of bytes");
    }
    *put = (td_put){
        .name = given->name,
        .dtype = given->tensor.dtype,
        .shape = given->tensor.shape,
        .bytes = is_whole ? given->tensor.bytes : given->data,
        .offset = (uint64_t)given->offset,
    };
    return TD_OK;
}

static void fill_forward(td_forward *forward, td_destinations to)
{
    static const int64_t last = -1;

    forward->to = to;
    if (!forward->layers.items) {
        forward->layers = (td_integers){&last, 1};
    }
}

static td_status fill_job(td_request *request, td_error *error)
{
    const td_tensor_arguments *given = &request->tensors;
    const td_destinations to = {given->keep, {given->into.bytes, given->into.count}};
    td_job *job = &request->spec.job;

    request->spec.spans = given->into.spans;
    job->max_result_bytes = td_max_result_bytes(request);
    switch (job->kind) {
    case TD_JOB_PUT:
        return fill_put(&job->put, given, error);
    case TD_JOB_GET:
        job->get = (td_get){
            .name = given->name,
            .offset = (uint64_t)given->offset,
            .has_length = given->length.given,
            .length = given->length.value,
            .into = given->into.count > 0 ? given->into.bytes[0] : (td_host_bytes){0},
        };
        break;
    case TD_JOB_FREE:
    case TD_JOB_RESTORE:
        job->names = given->names;
        break;
    case TD_JOB_OP:
        job->op = (td_op_job){given->op, given->inputs, given->attrs, to};
        break;
    case TD_JOB_GRAPH_DEFINE:
        job->graph_define.name = given->name;
        job->graph_define.nodes.items = given->nodes.items;
        job->graph_define.nodes.count = given->nodes.count;
        break;
    case TD_JOB_GRAPH_RUN:
        job->graph_run = (td_graph_run){given->name, given->inputs, to};
        break;
    case TD_JOB_GRAPH_FREE:
        job->graph_free = given->name;
        break;
    case TD_JOB_FORWARD:
        fill_forward(&job->forward, to);
        break;
    default:
        break;
    }
    return TD_OK;
}

static td_status answer_region_define(td_buffer *out, const td_request *request, td_error *error)
{
    uint64_t size;

    if (!td_is_unix_socket(request->connection->descriptor)) {
        return td_fail(error, TD_UNSUPPORTED, "region_define: shared memory needs a Unix socket");
    }
    if (td_region_define(&size, &request->connection->regions, request->tensors.name,
                         request->descriptor, error) != TD_OK) {
        return td_error_prefix(error, "region_define");
    }
    td_record fields = td_pack_record(out);
    td_pack_uint(td_pack_key(&fields, "size"), size);
    return TD_OK;
}

static td_status answer_region_free(td_buffer *out, const td_request *request, td_error *error)
{
    (void)error;
    td_region_free(&request->connection->regions, request->tensors.name);
    td_pack_nil(out);
    return TD_OK;
}

// clang-format off
#define TAKES(rows) {{TD_TABLE(rows, offsetof(td_request, tensors)), TD_CALL_TABLE}}
#define TAKES_GRAPH {{TD_TABLE(graph_define_params, offsetof(td_request, tensors)),            \
                      TD_TABLE(graph_ends_params, offsetof(td_request, spec.job.graph_define)), \
                      TD_CALL_TABLE}}
#define TAKES_FORWARD {{TD_TABLE(forward_params, offsetof(td_request, spec.job.forward)), \
                        TD_JOB_TABLE,                                                      \
                        TD_STEERING_TABLE,                                                 \
                        TD_TABLE(forward_tensor_params, offsetof(td_request, tensors)),    \
                        TD_CALL_TABLE}}
#define RUNS(kind) .job = (kind), .fill_job = fill_job
// clang-format on

static const td_method methods[] = {
    {"op", "runs a tensor op", TAKES(op_params), RUNS(TD_JOB_OP), .writes = "keep"},
    {"put", "keeps a tensor on the device, or writes bytes into one", TAKES(put_params),
     RUNS(TD_JOB_PUT), .writes = "name"},
    {"get", "returns a kept tensor, or some of its bytes", TAKES(get_params), RUNS(TD_JOB_GET)},
    {"free", "frees kept tensors", TAKES(names_params), RUNS(TD_JOB_FREE)},
    {"restore", "gives names that a call failed to write their earlier values", TAKES(names_params),
     RUNS(TD_JOB_RESTORE)},
    {"sync", "waits for this connection's earlier tensor calls", TD_TAKES_NOTHING,
     RUNS(TD_JOB_SYNC)},
    {"graph_define", "checks and keeps a graph of ops", TAKES_GRAPH, RUNS(TD_JOB_GRAPH_DEFINE),
     .writes = "name"},
    {"graph_run", "runs a graph", TAKES(graph_run_params), RUNS(TD_JOB_GRAPH_RUN),
     .writes = "keep"},
    {"graph_free", "frees a graph", TAKES(graph_params), RUNS(TD_JOB_GRAPH_FREE)},
    {"forward", "a model's hidden states, attention weights and logits for prompts", TAKES_FORWARD,
     RUNS(TD_JOB_FORWARD), .writes = "keep"},
    {"region_define", "shares the memfd that is passed with the call", TAKES(region_params),
     .answer = answer_region_define},
    {"region_free", "stops sharing a region", TAKES(region_params), .answer = answer_region_free},
};

const td_method_table td_tensor_methods = {methods, TD_COUNT(methods)};
