// The ops of a step on the CPU. Activations are f32, whatever the model's dtype.
#ifndef TD_CPU_STEP_H
#define TD_CPU_STEP_H

#include "kernels/cpu/team.h"
#include "kernels/cpu/vector.h"
#include "kernels/step/batch.h"

// The head runs over this many output rows at a time, which bounds the logits held.
#define TD_CPU_HEAD_ROWS 128

// A loaded model. Rows of activations are padded, and start as zeros.
typedef struct {
    td_model_shape shape;
    td_capacity capacity;
    td_team *team;
    const td_vector_kernels *vector;
    bool uses_blas; // for many rows. Its sums depend on how many

    td_weight *weights;
    void *slots;
    char *cache;
    float *residual; // [rows, width]
    float *normed;   // [rows, width]
    float *query;    // [rows, heads, head stride]
    float *attended; // [rows, width]
    float *hidden;   // [rows, hidden width]
    float *logits;   // [TD_CPU_HEAD_ROWS, vocabulary]
    float *scratch;  // [members of the team, scratch_floats]
    size_t scratch_floats;
    td_step_results results;
} td_cpu_state;

// What each member of the team needs.
size_t td_cpu_scratch_floats(const td_model_shape *shape, td_capacity capacity);

void td_cpu_run_step_op(const td_cpu_state *state, const td_step_op *op, const td_step *step);

// ---- Between the files of kernels/cpu ----

#define TD_CPU_BLOCK_FEATURES 256

typedef struct {
    const td_cpu_state *state;
    const td_step_op *op;
    const td_step *step;
} td_cpu_call;

void td_cpu_linear(const td_cpu_call *call);
void td_cpu_attention(const td_cpu_call *call);

// Fills `logits` for `count` of the step's outputs, starting with `first`.
void td_cpu_logits(const td_cpu_call *call, int first, int count);

// Settles one output. `scratch` has room for two rows of logits.
void td_cpu_sample(const td_cpu_state *state, td_row row, int output, const float *logits,
                   float *scratch);

static inline float *td_cpu_scratch(const td_cpu_state *state, int member)
{
    return state->scratch + member * state->scratch_floats;
}

// The key of a head at a cell. Its value is td_values_offset elements further on.
static inline char *td_cpu_key(const td_cpu_state *state, int layer, int cell, int head)
{
    const size_t before = td_layer_offset(&state->shape, layer);

    return state->cache +
           (before + td_key_offset(&state->shape, cell, head)) * td_dtype_size(state->shape.dtype);
}

#endif
