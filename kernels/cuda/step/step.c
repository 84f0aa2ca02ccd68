// Picks the kernels for one op of a step, by its dtype and its number of rows.
#include "kernels/cuda/common/gemm.h"
#include "kernels/cuda/step/launchers.h"

// Up to here the weights are still worth loading ahead, which cuBLASLt cannot do.
#define SLIM_ROWS 256

// A head of more outputs than this wastes less than half of a wide product's tiles.
#define WIDE_OUTPUTS 128

// Sums for each multiprocessor: half of a wide product's tile.
#define WIDE_AREA (64 * TD_CUDA_WIDE_FEATURES)

static bool is_narrow(td_cuda_call call)
{
    return call.state->memory.shape.dtype != TD_F32;
}

static bool uses_hopper(const td_cuda_state *state)
{
    return state->lane->wide_products && state->memory.shape.dtype != TD_F32 &&
           !state->deterministic;
}

bool td_cuda_can_score_rows(const td_cuda_state *state, int rows)
{
    return uses_hopper(state) && rows > TD_CUDA_FEW_ROWS;
}

// A wide product's tiles are large, so it needs enough of them to occupy most of the device.
static bool is_wide(td_cuda_call call)
{
    const td_cuda_lane *lane = call.state->lane;
    const int64_t area = (int64_t)call.step->size.rows * call.state->weights[call.op->matrix].rows;
    const bool fits = call.op->sink == TD_TO_QKV
                          ? call.state->memory.shape.head_size == TD_CUDA_FAST_HEAD_SIZE
                          : call.op->sink == TD_TO_HIDDEN && call.op->activation == TD_GELU_TANH;

    return lane->wide_products && is_narrow(call) && fits &&
           area >= (int64_t)lane->multiprocessors * WIDE_AREA;
}

// Our own products take four features at a time to the sink, and those must be of one head.
static bool sinks_in_fours(td_cuda_call call)
{
    return call.op->sink != TD_TO_QKV || call.state->memory.shape.head_size % 4 == 0;
}

static bool is_slim(td_cuda_call call)
{
    const int rows = call.step->size.rows;

    return uses_hopper(call.state) && sinks_in_fours(call) && rows <= SLIM_ROWS &&
           !td_cuda_linear_is_fast(call) && td_cuda_slim_fits(call);
}

static td_gemm_call product_into(float *out, td_cuda_call call, int rows)
{
    return (td_gemm_call){
        .out = out,
        .out_dtype = TD_F32,
        .x = td_cuda_operand(call),
        .matrix = call.state->weights[call.op->matrix],
        .dtype = call.state->memory.shape.dtype,
        .rows = rows,
    };
}

static td_status linear(td_cuda_call call, td_error *error)
{
    const td_cuda_state *state = call.state;
    const td_step_op *op = call.op;
    const int rows = call.step->size.rows;
    const bool slim = is_slim(call);
    const bool few = !slim && is_narrow(call) && sinks_in_fours(call) && rows <= TD_CUDA_FEW_ROWS;

    if (op->source == TD_FROM_RESIDUAL && !(few && td_cuda_linear_norms(call))) {
        td_cuda_norm(call);
    }
    if (slim) {
        td_cuda_slim_linear(call);
        return TD_OK;
    }
    if (few) {
        td_cuda_linear(call);
        return TD_OK;
    }
    if (state->deterministic) {
        td_cuda_ordered_product(call, state->memory.product, rows);
        td_cuda_sink(call);
        return TD_OK;
    }
    if (is_wide(call)) {
        td_cuda_wide_linear(call);
        return TD_OK;
    }

    td_gemm_call product = product_into(state->memory.product, call, rows);
    if (op->sink == TD_TO_RESIDUAL) {
        product.out = state->memory.residual;
        product.bias = state->weights[op->bias].data;
        product.accumulate = true;
    } else if (op->sink == TD_TO_HIDDEN && op->activation == TD_GELU_TANH && is_narrow(call)) {
        product.out = state->memory.hidden;
        product.out_dtype = product.dtype;
        product.bias = state->narrow_biases[op->bias];
        product.gelu_tanh = true;
    }
    TD_TRY(td_gemm_run(state->lane->gemm, &product, state->lane->stream, error));
    if (product.out == state->memory.product) {
        td_cuda_sink(call);
    }
    return TD_OK;
}

static void attention(td_cuda_call call)
{
    if (!is_narrow(call) || call.state->memory.shape.head_size != TD_CUDA_FAST_HEAD_SIZE) {
        td_cuda_attend_rows(call);
        return;
    }
    if (call.step->size.decode_rows > 0 || call.state->deterministic) {
        td_cuda_attend_singles(call);
    }
    if (call.step->size.prefill_tiles > 0 && !call.state->deterministic) {
        td_cuda_attend_tiles(call);
    }
}

static td_status sample(td_cuda_call call, td_span outputs, td_error *error)
{
    const td_cuda_state *state = call.state;
    const td_gemm_call product = product_into(state->memory.logits, call, outputs.count);
    const bool few = is_narrow(call) && td_cuda_head_fits(call, outputs.count);
    const bool wide = !few && uses_hopper(state) && outputs.count > WIDE_OUTPUTS;

    if (few) {
        td_cuda_head(call, outputs);
    } else {
        td_cuda_norm_outputs(call, outputs);
        if (wide) {
            td_cuda_wide_logits(call, outputs);
        } else if (state->deterministic) {
            td_cuda_ordered_product(call, state->memory.logits, outputs.count);
        } else {
            TD_TRY(td_gemm_run(state->lane->gemm, &product, state->lane->stream, error));
        }
    }
    td_cuda_sample(call, outputs, wide);
    return TD_OK;
}

static td_status head(td_cuda_call call, td_error *error)
{
    const int outputs = call.step->size.outputs;

    if (call.step->scores_rows) {
        td_cuda_norm(call);
        td_cuda_score_rows(call);
    }
    for (int first = 0; first < outputs; first += TD_CUDA_HEAD_ROWS) {
        const td_span span = {first, TD_MIN(outputs - first, TD_CUDA_HEAD_ROWS)};

        TD_TRY(sample(call, span, error));
    }
    return TD_OK;
}

td_status td_cuda_run_step_op(const td_cuda_state *state, const td_step_op *op,
                              const td_cuda_step *step, td_error *error)
{
    const td_cuda_call call = {state, op, step};

    switch (op->kind) {
    case TD_STEP_EMBED:
        td_cuda_embed(call);
        break;
    case TD_STEP_LINEAR:
        TD_TRY(linear(call, error));
        break;
    case TD_STEP_ATTENTION:
        attention(call);
        break;
    case TD_STEP_HEAD:
        TD_TRY(head(call, error));
        break;
    }
    TD_CUDA_TRY(cudaGetLastError());
    return TD_OK;
}
