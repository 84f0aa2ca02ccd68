// What the CPU's steps work in. Activations are f32, whatever the model's dtype.
#ifndef TD_CPU_STEP_STATE_H
#define TD_CPU_STEP_STATE_H

#include "kernels/cpu/team.h"
#include "kernels/cpu/vector.h"
#include "kernels/step/batch.h"

// The head runs over this many output rows at a time, which bounds the logits held.
#define TD_CPU_HEAD_ROWS 128

// The most features that a member of the team takes through a product at once.
#define TD_CPU_BLOCK_FEATURES 256

// The most queries that one attends for at once.
#define TD_CPU_QUERIES TD_TILE_ROWS

// kernels/step/model.h has the shapes of the activations. Their rows are padded with zeros.
typedef struct {
    td_model_shape shape;
    td_capacity capacity;
    td_team *team;
    const td_vector_kernels *vector;
    bool deterministic; // a row's bits must not depend on its step
    const td_weight *weights;
    td_step_arrays arrays; // that its ops use
    char *cache;
    float *attention; // if set, where a pass wants the step's attention weights

    // td_cpu_lay_out places these.
    void *slots;
    float *residual;
    float *normed; // like the residual
    float *branch;
    float *raw;
    float *query;
    float *attended;
    float *hidden;
    float *rounded; // the source of a quantized product, as round_inputs gives it
    float *pooled;
    float *logits;             // [TD_CPU_HEAD_ROWS, vocabulary], for the rows that sample
    td_logit_sums *logit_sums; // [td_cpu_head_blocks, rows of the head]
    td_candidate *member_tops; // [members of the team, rows of the head, TD_TOP_STRIDE]
    float *scratch;            // [members of the team, scratch_floats]
    size_t scratch_floats;
    td_step_results results;
} td_cpu_state;

static inline int td_cpu_head_blocks(const td_model_shape *shape)
{
    return TD_DIVIDE_UP(shape->vocabulary, TD_CPU_BLOCK_FEATURES);
}

// Places the arrays in a block, for steps of at most so many outputs, and returns its size. With no
// block it only measures.
size_t td_cpu_lay_out(td_cpu_state *state, char *block, int outputs);

// Zeroes the padding that no op writes. A block that is all zeros does not need it.
void td_cpu_clear_padding(const td_cpu_state *state);

typedef struct {
    const td_cpu_state *state;
    const td_step_op *op;
    const td_step *step;
} td_cpu_call;

static inline float *td_cpu_scratch(const td_cpu_state *state, int member)
{
    return state->scratch + member * state->scratch_floats;
}

// From so many rows on, a product repays the copy that multiply_packed makes of its weights.
#define TD_CPU_PACKED_ROWS 20

static inline bool td_cpu_packs(const td_cpu_state *state, int rows)
{
    return !state->deterministic && rows >= TD_CPU_PACKED_ROWS;
}

// By the kernel for so many rows. `scratch` has room for [features, TD_PACKED_DEPTH].
static inline void td_cpu_multiply(const td_cpu_state *state, const td_product *product, int rows,
                                   float *scratch)
{
    if (product->format != TD_PLAIN) {
        state->vector->multiply_quantized(product);
    } else if (td_cpu_packs(state, rows)) {
        state->vector->multiply_packed(product, scratch);
    } else {
        state->vector->multiply(product);
    }
}

// The key of a head at a cell. Its value is td_values_offset elements further on.
static inline char *td_cpu_key(const td_cpu_state *state, int layer, int cell, int kv_head)
{
    return state->cache + td_layer_start(&state->shape, layer) +
           td_key_offset(&state->shape, cell, kv_head) * td_dtype_size(state->shape.dtype);
}

#endif
