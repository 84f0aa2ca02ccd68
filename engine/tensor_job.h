// The jobs that work on tensors. engine.h includes this, and says how jobs are run.
//
// A client's tensor jobs take effect in the order submitted, on one device, and may finish in
// another order. The engine checks all that is here: names, shapes, sizes of data, ops, attributes.
// Only dtypes and ranks must be valid. Whatever a job points to is borrowed, and may be unaligned.
#ifndef TD_ENGINE_TENSOR_JOB_H
#define TD_ENGINE_TENSOR_JOB_H

#include "kernels/ops/op.h" // td_given_attribute, and the table of ops: td_op_at, up to TD_OP_COUNT

#define TD_MAX_NAME_BYTES 255

typedef struct {
    const td_text *items;
    size_t count;
} td_texts;

typedef enum {
    TD_TENSOR_NAMES,
    TD_GRAPH_NAMES
} td_name_kind;

// What comes before the last colon in a weight's name. With no data if it is another tensor's.
static inline td_text td_model_of_weight(td_text name)
{
    size_t size = name.size;

    while (size > 0 && name.data[size - 1] != ':') {
        size--;
    }
    return size > 0 ? (td_text){name.data, size - 1} : (td_text){0};
}

// ---- Bytes on the host ----

// A client's shared memory, from td_engine_share.
typedef struct td_region td_region;

typedef struct {
    void *data; // NULL if none was given
    size_t size;
    td_region *region; // the one that holds all of these bytes, or NULL if they are the owner's
} td_host_bytes;

// Holds the bytes of one result.
typedef struct td_result_block td_result_block;

// For a block that the owner has taken from an output. Call it before td_engine_close.
void td_result_block_free(td_result_block *block);

// ---- Inputs and outputs ----

typedef struct {
    enum {
        TD_INPUT_ABSENT,
        TD_INPUT_INLINE,
        TD_INPUT_NAME, // of a kept tensor or a model's weight; in a node, also of a graph's value
        TD_INPUT_NUMBER,
    } form;
    td_text name;
    td_dtype dtype; // inline; of a number, TD_F64, TD_I64 or TD_BOOL
    td_shape shape; // inline
    td_host_bytes bytes;
    double real;     // a TD_F64 number
    int64_t integer; // a TD_I64 or TD_BOOL number
} td_input;

typedef struct {
    const td_input *items;
    size_t count;
} td_inputs;

typedef struct {
    const td_given_attribute *items;
    size_t count;
} td_given_attributes;

// Where outputs go. Each list is empty, or has an item for each output.
typedef struct {
    td_texts keep; // an item with no data keeps nothing
    struct {
        const td_host_bytes *items; // an item with no data is not used
        size_t count;
    } into; // room in a region for an output that is not kept, in place of a result block
} td_destinations;

typedef struct {
    td_dtype dtype;
    td_shape shape; // of the whole tensor, also after a byte range
    bool returned;  // false if it was kept, or put: it then has no bytes
    const void *data;
    size_t size;

    // NULL unless the bytes are many, and are not in a region. The owner may take it, by setting
    // this to NULL, so that `data` outlasts td_job_release.
    td_result_block *block;
} td_output;

// ---- Jobs ----

// One output. A byte range that fails marks the name as failed, like any put.
typedef struct {
    td_text name;
    td_dtype dtype; // TD_DTYPE_NONE writes `bytes` at `offset` in the tensor that is there
    td_shape shape;
    td_host_bytes bytes; // with no data, a whole tensor is zeros
    uint64_t offset;
    const td_error *failure; // the engine's own: what was to give the bytes has failed
} td_put;

// One output.
typedef struct {
    td_text name;
    uint64_t offset;
    bool has_length; // without one, it reads to the end
    uint64_t length;
    td_host_bytes into; // as in td_destinations
} td_get;

typedef struct {
    td_text op;
    td_inputs inputs;
    td_given_attributes attributes;
    td_destinations to;
} td_op_job;

typedef struct {
    td_text op;
    td_inputs inputs;
    td_given_attributes attributes;
    td_texts outputs; // an item with no data is not used
} td_node;

// A graph replaces an earlier one of its name, unless it is refused.
typedef struct {
    td_text name;
    td_texts inputs;
    struct {
        const td_node *items;
        size_t count;
    } nodes;
    td_texts outputs;
} td_graph_define;

typedef struct {
    td_text name;
    td_inputs inputs;
    td_destinations to;
} td_graph_run;

// ---- Settings and state ----

// 0 chooses. The comments give the names that refusals use.
typedef struct {
    uint64_t memory;        // max_tensor_memory: bytes on each device, for all clients
    uint64_t client_memory; // max_connection_tensor_memory
    uint64_t names;         // max_tensors: of one client, failed names included
    uint64_t nodes;         // max_graph_nodes: in all the graphs of one client
    uint64_t metadata;      // max_metadata_memory: bytes of the host, for all clients
    uint64_t op_ms;         // max_op_ms: the estimate for one op on a GPU
} td_tensor_limits;

// Up to date whenever a job has finished. A client's end shows a little later.
typedef struct {
    td_tensor_limits limits;  // as chosen
    uint64_t memory_used;     // by tensors, graphs and running ops; what the limits count
    uint64_t memory_reserved; // taken from the device. The surplus goes back after an idle second
    uint64_t pinned_memory;   // of the host: staging, and clients' regions
    uint64_t metadata_memory; // of the host: names, marks of failure, graphs and their plans
    uint64_t tensors;         // names, failed ones included
    uint64_t graphs;
    uint64_t clients;
    uint64_t ops;            // run so far, those in graphs included
    uint64_t graph_captures; // so far
} td_tensor_info;

#endif
