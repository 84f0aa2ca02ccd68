// What a GPU's steps work in, and what one launch of an op is given.
#ifndef TD_CUDA_STEP_STATE_H
#define TD_CUDA_STEP_STATE_H

#include "kernels/cuda/common/lane.h"

#ifdef __cplusplus
extern "C" {
#endif

// The head runs over this many output rows at a time, which bounds the logits held.
#define TD_CUDA_HEAD_ROWS 256

// The features of one tile of a wide product.
#define TD_CUDA_WIDE_FEATURES 256

// Up to here the weights are still worth loading ahead, which cuBLASLt cannot do.
#define TD_CUDA_SLIM_ROWS 256

// The most blocks that may share a row of the residual, where a norm is relayed.
#define TD_CUDA_RELAYED_PARTS 128

// A row that is normed must fit in a block's registers, and a head that is rotated in a warp's.
#define TD_CUDA_MAX_WIDTH 8192
#define TD_CUDA_MAX_ENCODER_WIDTH 4096 // in a warp's
#define TD_CUDA_MAX_HEAD_SIZE 256

// Room for the parts of attentions that are split over long contexts.
#define TD_CUDA_SPLIT_BYTES (16 << 20)
#define TD_CUDA_SPLIT_COUNTERS 32768

// Consecutive rows of one sequence, whose attention shares the reading of its keys.
typedef struct {
    int32_t row;
    int32_t count;
    int32_t slot;
    int32_t position; // of the first row
} td_cuda_strip;

// The scratch that scoring needs for each tile of each row.
#define TD_CUDA_SCORING_WORDS 3

// What the kernels in scoring/ know of an output.
typedef struct {
    td_candidate given; // the next token and its logit. The id is -1 if it is not known
    int32_t top_count;
    float best; // logit
    float log_total;
    float floor; // none of its top logits is lower
} td_cuda_scored;

// kernels/step/model.h has the shapes of the activations. Their rows are padded with zeros, and
// untyped ones are in the model's dtype. An array that no op needs is NULL.
typedef struct {
    td_model_shape shape;
    td_capacity capacity;
    void *cache;
    void *slots;
    td_step_entry *entries;  // [rows]; the step's first kernel fills it
    td_packed_entry *packed; // an encoder's, in their place
    td_cuda_strip *strips;   // [rows]; the step's first attention fills it
    float *residual;
    float *branch;
    void *normed; // like the residual, and in an encoder the residual itself
    void *raw;
    void *query;
    void *attended;
    void *hidden;
    float *product; // [rows, the most features of any linear op]
    void *widened;  // a quantized matrix, or a part of the head, as a plain one
    size_t widened_elements;
    float *pooled;  // [dense ops, td_most_vectors, pooled_width]: what each of them reads
    float *squares; // for products/relayed_norm.cuh
    float *logits;  // [TD_CUDA_HEAD_ROWS, vocabulary]

    // A pass has none of these.
    void *host_slots; // pinned, for their masks
    float *split_parts;
    unsigned *split_counters; // zero between kernels
    float *adjusted;          // like logits. Scoring uses both as scratch
    td_candidate *bests;      // [TD_CUDA_HEAD_ROWS, parts of the vocabulary]
    td_cuda_scored *scored;   // [rows]
    float *tile_weights;      // [tiles of the vocabulary, rows, 2]
    unsigned *tile_counts;    // [tiles of the vocabulary + 1], zero between steps
} td_cuda_memory;

typedef struct {
    const td_cuda_lane *lane;
    td_cuda_memory memory;
    const td_step_op *ops;
    size_t op_count;
    const td_weight *weights;
    void *const *narrow_biases; // by weight: a copy in the model's dtype, for cuBLASLt's epilogue
    bool deterministic;         // only kernels that give a row the same bits in every step may run
    bool holds_weights;         // all matrices are plain, and each of a layer fits in the registers
} td_cuda_state;

// Of a step's first so many outputs, the scoring head takes those whose next token is given.
typedef struct {
    int outputs;
    int top_count; // at least the most that any asks for
    bool stats;    // whether any asks for them
} td_cuda_scoring;

// The sizes may exceed the real ones, if idle entries make up the difference. The arrays are in
// pinned host memory, unless the step is a pass's.
typedef struct {
    td_step_size size;
    int longest; // at least the positions of any row's context
    td_layer_range steered;
    td_step_entry *entries;
    td_packed_entry *packed;
    td_step_results results;
    td_cuda_scoring scoring; // if it has outputs, `size.outputs` need only reach the sampled ones

    bool enters_normed; // a pass has run the first op's norm while it brought the rows in
    float *logits;      // if set, the head leaves its outputs' there, unpadded, and samples nothing
    struct td_fault *fault; // if set, a pass raises it when a result is not finite
} td_cuda_step;

typedef struct {
    const td_cuda_state *state;
    const td_step_op *op;
    const td_cuda_step *step; // NULL while a plan is made
    int rows; // of the step; or, after the layers, of its outputs from `first_output`
    int first_output;
    bool fuses_norm;       // the op has a norm, and no kernel of its own has run it
    bool begins_next_norm; // as products/relayed_norm.cuh says. The next op then fuses its norm

    // The step takes its norms as deferred_norm.cuh says, so whatever writes its residual leaves a
    // copy in `normed`.
    bool defers_norms;
    const td_weight *widened; // if set, it stands in for the op's matrix
} td_cuda_call;

// Gives `*array` a block of device memory, with zeros in it if `zeroed`.
typedef td_status td_cuda_allocator(void *context, void *array, size_t bytes, bool zeroed,
                                    td_error *error);

// Allocates what these ops need, but for the cache, in steps of so many rows. A pass's steps are
// not scheduled.
td_status td_cuda_allocate_activations(td_cuda_state *state, int rows, bool is_scheduled,
                                       td_cuda_allocator *allocate, void *context, td_error *error);

static inline int td_cuda_vocabulary_tiles(const td_model_shape *shape)
{
    return TD_DIVIDE_UP(shape->vocabulary, TD_CUDA_WIDE_FEATURES);
}

static inline void *td_cuda_layer_cache(td_cuda_call call)
{
    const td_cuda_memory *memory = &call.state->memory;

    return (char *)memory->cache + td_layer_start(&memory->shape, call.op->layer);
}

static inline td_weight td_cuda_matrix(td_cuda_call call)
{
    return call.widened ? *call.widened : call.state->weights[call.op->matrix];
}

// A weight that is not a matrix, if the op has it.
static inline const float *td_cuda_floats(td_cuda_call call, bool exists, int weight)
{
    return exists ? (const float *)call.state->weights[weight].data : NULL;
}

// A product whose sum with the residual is normed leaves its own part in `raw`, which is free then.
static inline td_sink td_cuda_sink_of(const td_step_op *op)
{
    return op->post_norm.kind != TD_NO_NORM ? TD_TO_RAW : op->sink;
}

// Whether the op multiplies a norm of the residual.
static inline bool td_cuda_norms_operand(const td_step_op *op)
{
    return (op->kind == TD_STEP_LINEAR || op->kind == TD_STEP_HEAD) && op->norm.kind != TD_NO_NORM;
}

// What the op's matrix multiplies, once any norm has run.
static inline const void *td_cuda_operand(td_cuda_call call)
{
    const td_cuda_memory *memory = &call.state->memory;

    return call.op->source == TD_FROM_RESIDUAL   ? memory->normed
           : call.op->source == TD_FROM_ATTENDED ? memory->attended
                                                 : memory->hidden;
}

// The entries whose outputs name the call's rows in the residual, or NULL if those are its first.
static inline const td_step_entry *td_cuda_outputs(td_cuda_call call)
{
    return call.op->kind == TD_STEP_HEAD ? call.state->memory.entries + call.first_output : NULL;
}

#ifdef __cplusplus
}
#endif

#endif
