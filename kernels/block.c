// Walks a block's ops, and gives each to a back end's kernels.
#include "kernels/block.h"

#include "kernels/ops/shapes/rules.h"

// Each tensor is [batch, time, features], and is absent until an op writes it.
typedef struct {
    td_op_call *call;
    const td_block *block;
    const td_block_kernels *kernels;
    td_tensor normed;
    td_tensor qkv;
    td_tensor attended;
    td_tensor hidden;
    td_tensor update;
} walk;

td_dtype td_block_sink_dtype(const td_block *block, td_sink sink)
{
    return sink == TD_TO_RESIDUAL ? td_compute_dtype(block->dtype) : block->dtype;
}

static td_status make_room(walk *state, td_tensor *tensor, td_dtype dtype, int64_t features,
                           td_error *error)
{
    if (td_is_present(tensor)) {
        return TD_OK;
    }
    *tensor = (td_tensor){.dtype = dtype, .shape = state->call->inputs[0].shape};
    tensor->shape.dims[2] = features;
    TD_TRY(td_check_shape(dtype, &tensor->shape, error));
    return state->call->workspace(state->call, &tensor->data, td_tensor_bytes(tensor), error);
}

static td_status read_residual(walk *state, const td_tensor *out, const td_block_op *op,
                               td_error *error)
{
    const td_residual_read read = {*out, state->call->inputs[0], state->update, op,
                                   td_compute_dtype(state->block->dtype)};

    return state->kernels->read_residual(state->call, &read, error);
}

static td_matrix rows_of(const td_tensor *tensor)
{
    return (td_matrix){tensor->dtype, tensor->data, td_last_dim(tensor), 1, {0}};
}

static td_status linear(walk *state, const td_block_op *op, td_error *error)
{
    const td_block *block = state->block;
    const int64_t *x = state->call->inputs[0].shape.dims;
    const td_tensor *sources[] = {
        [TD_FROM_RESIDUAL] = &state->normed,
        [TD_FROM_ATTENDED] = &state->attended,
        [TD_FROM_HIDDEN] = &state->hidden,
    };
    const struct {
        td_tensor *tensor;
        int64_t features;
    } sinks[] = {
        [TD_TO_QKV] = {&state->qkv, 3 * x[2]},
        [TD_TO_HIDDEN] = {&state->hidden, block->hidden_width},
        [TD_TO_RESIDUAL] = {&state->update, x[2]},
    };
    td_tensor *out = sinks[op->sink].tensor;
    const bool accumulates = op->sink == TD_TO_RESIDUAL && td_is_present(out);

    if (op->source == TD_FROM_RESIDUAL) {
        TD_TRY(make_room(state, &state->normed, block->dtype, x[2], error));
        TD_TRY(read_residual(state, &state->normed, op, error));
    }
    TD_TRY(make_room(state, out, td_block_sink_dtype(block, op->sink), sinks[op->sink].features,
                     error));

    const td_matmul product = {
        .out = rows_of(out),
        .a = rows_of(sources[op->source]),
        .b = op->matrix,
        .bias = {op->bias.dtype, op->bias.data, 0, 1, {0}},
        .rows = x[0] * x[1],
        .depth = td_last_dim(sources[op->source]),
        .columns = td_last_dim(out),
        .dtype = block->dtype,
        .activates = op->sink == TD_TO_HIDDEN,
        .activation = op->activation,
        .accumulates = accumulates,
    };
    return state->kernels->multiply(state->call, &product, error);
}

// The heads that lie side by side in each row, from feature `first` on.
static td_matrix heads_of(const td_tensor *tensor, int64_t first, int64_t size)
{
    td_matrix heads = td_matrix_at(rows_of(tensor), first);

    heads.steps[0] = tensor->shape.dims[1] * heads.row_stride;
    heads.steps[1] = size;
    return heads;
}

static td_status attend(walk *state, const td_block_op *op, td_error *error)
{
    const int64_t *x = state->call->inputs[0].shape.dims;
    const int64_t size = x[2] / state->block->heads;

    TD_TRY(make_room(state, &state->attended, state->block->dtype, x[2], error));

    const td_attention attention = {
        .out = heads_of(&state->attended, 0, size),
        .q = heads_of(&state->qkv, 0, size),
        .k = heads_of(&state->qkv, x[2], size),
        .v = heads_of(&state->qkv, 2 * x[2], size),
        .batch = {3, {x[0], state->block->heads, 1}},
        .queries = x[1],
        .keys = x[1],
        .size = size,
        .value_size = size,
        .scale = op->scale,
        .causal = true,
    };
    return state->kernels->attend(state->call, &attention, error);
}

td_status td_block_run(td_op_call *call, const td_block *block, const td_block_kernels *kernels,
                       td_error *error)
{
    walk state = {.call = call, .block = block, .kernels = kernels};

    for (const td_block_op *op = block->ops; op < block->ops + block->op_count; op++) {
        TD_TRY((op->kind == TD_STEP_ATTENTION ? attend : linear)(&state, op, error));
    }
    return read_residual(&state, &call->outputs[0], NULL, error);
}
