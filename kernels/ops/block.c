// GPT-2's block with a client's twelve weights, from a back end's norm, product and attention.
#include "kernels/ops/block.h"

#include "kernels/ops/shapes/rules.h"

#define DEFAULT_EPSILON 1e-5

bool td_pass_of(td_pass *pass, const td_op_call *call)
{
    const int64_t *x = call->inputs[0].shape.dims;

    if (call->input_count > 2) {
        return false;
    }
    *pass = call->pass ? *call->pass
                       : (td_pass){
                             .model = call->model,
                             .part = (int)call->attributes.layer,
                             .sequences = {.count = x[0], .longest = (int)x[1]},
                             .x = call->inputs[0],
                             .y = call->outputs[0],
                         };
    return true;
}

td_block td_block_of(const td_op_call *call)
{
    const td_tensor *in = call->inputs;
    const td_dtype matrices =
        td_promote(td_promote(in[3].dtype, in[5].dtype), td_promote(in[9].dtype, in[11].dtype));

    return (td_block){
        .first_norm = {in[1], in[2]},
        .qkv = {in[3], in[4]},
        .projection = {in[5], in[6]},
        .second_norm = {in[7], in[8]},
        .up = {in[9], in[10]},
        .down = {in[11], in[12]},
        .heads = call->attributes.heads,
        .epsilon =
            TD_HAS_ATTRIBUTE(&call->attributes, eps) ? call->attributes.eps : DEFAULT_EPSILON,
        .dtype = in[0].dtype == TD_F64 ? TD_F64 : matrices,
    };
}

// It makes a tensor [batch, time, features].
static td_status make_room(td_op_call *call, td_tensor *tensor, td_dtype dtype, int64_t features,
                           td_error *error)
{
    *tensor = (td_tensor){.dtype = dtype, .shape = call->inputs[0].shape};
    tensor->shape.dims[2] = features;
    TD_TRY(td_check_shape(dtype, &tensor->shape, error));
    return call->workspace(call, &tensor->data, td_tensor_bytes(tensor), error);
}

static td_matrix rows_of(const td_tensor *tensor)
{
    return (td_matrix){tensor->dtype, tensor->data, td_last_dim(tensor), 1, {0}};
}

static td_matmul linear(const td_tensor *out, const td_tensor *in, const td_block_module *module)
{
    return (td_matmul){
        .out = rows_of(out),
        .a = rows_of(in),
        .b = rows_of(&module->weight),
        .bias = {module->bias.dtype, module->bias.data, 0, 1, {0}},
        .rows = td_count_between(&in->shape, 0, 2),
        .depth = td_last_dim(in),
        .columns = td_last_dim(out),
        .dtype = in->dtype,
        .activation = TD_GELU_TANH,
    };
}

// The heads that lie side by side in each row, from feature `first` on.
static td_matrix heads_of(const td_tensor *tensor, int64_t first, int64_t size)
{
    td_matrix heads = td_matrix_at(rows_of(tensor), first);

    heads.steps[0] = tensor->shape.dims[1] * heads.row_stride;
    heads.steps[1] = size;
    return heads;
}

static td_attention attention_of(const td_tensor *out, const td_tensor *qkv, int64_t heads)
{
    const int64_t *x = out->shape.dims;
    const int64_t size = x[2] / heads;

    return (td_attention){
        .out = heads_of(out, 0, size),
        .q = heads_of(qkv, 0, size),
        .k = heads_of(qkv, x[2], size),
        .v = heads_of(qkv, 2 * x[2], size),
        .batch = {3, {x[0], heads, 1}},
        .queries = x[1],
        .keys = x[1],
        .size = size,
        .value_size = size,
        .scale = 1 / sqrt((double)size),
        .causal = true,
    };
}

td_status td_block_run(td_op_call *call, const td_block *block, const td_block_kernels *kernels,
                       td_error *error)
{
    const td_tensor x = call->inputs[0];
    const td_dtype real = td_compute_dtype(block->dtype);
    td_tensor normed, qkv, attended, hidden, update;

    TD_TRY(make_room(call, &normed, block->dtype, td_last_dim(&x), error));
    TD_TRY(make_room(call, &qkv, block->dtype, 3 * td_last_dim(&x), error));
    TD_TRY(make_room(call, &attended, block->dtype, td_last_dim(&x), error));
    TD_TRY(make_room(call, &hidden, block->dtype, td_last_dim(&block->up.weight), error));
    TD_TRY(make_room(call, &update, real, td_last_dim(&x), error));

    const td_residual_read first_norm = {normed, x, {0}, &block->first_norm, block->epsilon, real};
    const td_matmul to_qkv = linear(&qkv, &normed, &block->qkv);
    const td_attention attention = attention_of(&attended, &qkv, block->heads);
    const td_matmul projection = linear(&update, &attended, &block->projection);
    const td_residual_read second_norm = {normed,         x,   update, &block->second_norm,
                                          block->epsilon, real};
    td_matmul up = linear(&hidden, &normed, &block->up);
    td_matmul down = linear(&update, &hidden, &block->down);
    const td_residual_read sum = {call->outputs[0], x, update, NULL, 0, real};

    up.activates = true;
    down.accumulates = true;
    TD_TRY(kernels->read_residual(call, &first_norm, error));
    TD_TRY(kernels->multiply(call, &to_qkv, error));
    TD_TRY(kernels->attend(call, &attention, error));
    TD_TRY(kernels->multiply(call, &projection, error));
    TD_TRY(kernels->read_residual(call, &second_norm, error));
    TD_TRY(kernels->multiply(call, &up, error));
    TD_TRY(kernels->multiply(call, &down, error));
    return kernels->read_residual(call, &sum, error);
}
