// The kernels behind td_cuda_run_step_op. A failed launch is left for cudaGetLastError.
#ifndef TD_CUDA_LAUNCHERS_H
#define TD_CUDA_LAUNCHERS_H

#include "kernels/cuda/step/step.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct {
    const td_cuda_state *state;
    const td_step_op *op;
    const td_cuda_step *step;
} td_cuda_call;

// Some of a step's outputs.
typedef struct {
    int first;
    int count;
} td_span;

void td_cuda_embed(td_cuda_call call);

// normed = norm(residual), for every row, or for the rows of some outputs.
void td_cuda_norm(td_cuda_call call);
void td_cuda_norm_outputs(td_cuda_call call, td_span outputs);

// Adds the op's bias to `product`, and passes it to the op's sink.
void td_cuda_sink(td_cuda_call call);

// Up to here a product is bound by latency and by reading the weights, and our own kernel wins.
#define TD_CUDA_FEW_ROWS 64

// Whether the step takes its norms as deferred_norm.cuh says. Whatever writes its residual then
// leaves a copy in `normed`.
bool td_cuda_defers_norms(td_cuda_call call);

// The whole linear op for a few 16-bit rows. It includes the norm if td_cuda_linear_norms.
void td_cuda_linear(td_cuda_call call);
bool td_cuda_linear_norms(td_cuda_call call);
bool td_cuda_linear_is_fast(td_cuda_call call);

// Where the lane has wide products, and after any norm: a linear op of some tens or hundreds of
// 16-bit rows, if td_cuda_slim_fits.
void td_cuda_slim_linear(td_cuda_call call);
bool td_cuda_slim_fits(td_cuda_call call);

// out[rows, features] = the op's operand times its matrix, with the bits that td_cuda_linear and
// td_cuda_head give.
void td_cuda_ordered_product(td_cuda_call call, float *out, int rows);

// The norm and the logits for a few 16-bit outputs, if td_cuda_head_fits.
void td_cuda_head(td_cuda_call call, td_span outputs);
bool td_cuda_head_fits(td_cuda_call call, int outputs);

// Where the lane has wide products, and after the norm: a linear op of many 16-bit rows into QKV or
// through tanh GELU; the step's row_logprobs; and the logits of some outputs, with the best of
// each tile. An output that is greedy gets only those.
void td_cuda_wide_linear(td_cuda_call call);
void td_cuda_score_rows(td_cuda_call call);
void td_cuda_wide_logits(td_cuda_call call, td_span outputs);

void td_cuda_sample(td_cuda_call call, td_span outputs, bool has_tile_bests);

// On tensor cores, for 16-bit heads of this size: the step's singles, and its tiles. On a
// deterministic device the first takes every row.
#define TD_CUDA_FAST_HEAD_SIZE 64
void td_cuda_attend_singles(td_cuda_call call);
void td_cuda_attend_tiles(td_cuda_call call);

// Every row, for any dtype and head size.
void td_cuda_attend_rows(td_cuda_call call);

static inline void *td_cuda_layer_cache(td_cuda_call call)
{
    const td_cuda_memory *memory = &call.state->memory;

    return (char *)memory->cache +
           td_layer_offset(&memory->shape, call.op->layer) * td_dtype_size(memory->shape.dtype);
}

// What the op's matrix multiplies, once any norm has run.
static inline const void *td_cuda_operand(td_cuda_call call)
{
    const td_cuda_memory *memory = &call.state->memory;

    return call.op->source == TD_FROM_RESIDUAL   ? memory->normed
           : call.op->source == TD_FROM_ATTENDED ? memory->attended
                                                 : memory->hidden;
}

#ifdef __cplusplus
}
#endif

#endif
