// An estimate for each family of ops. Counts are doubles, so that no product of sizes overflows.
#include "kernels/ops/cost.h"

#include "kernels/ops/matrix.h"
#include "kernels/ops/order.h"
#include "kernels/ops/shapes/lines.h"
#include "kernels/ops/shapes/triangular.h"
#include "kernels/ops/unet_plan.h"

typedef double estimator(const td_op_call *call, const td_device_speed *speed);

td_device_speed td_cpu_speed(bool has_blas)
{
    const double products = has_blas ? 1e10 : 1e9;

    return (td_device_speed){
        .launches = 1e6,
        .bytes = 1e9,
        .elements = 1e8,
        .keys = 2e7,
        .half_products = products,
        .float_products = products,
        .double_products = products / 2,
        .plain_products = 2e8,
        .serial_steps = 1e9,
    };
}

td_device_speed td_gpu_speed(int multiprocessors, int double_ratio)
{
    const double size = multiprocessors / 108.0;

    return (td_device_speed){
        .launches = 2e5,
        .bytes = 1e12 * size,
        .elements = 4e10 * size,
        .keys = 2e9 * size,
        .half_products = 1e14 * size,
        .float_products = 7e12 * size,
        .double_products = 7e12 * size / double_ratio,
        .plain_products = 5e10 * size,
        .serial_steps = 5e6,
    };
}

// A tile costs the same however little of it is used.
static double tiled(int64_t count, int64_t tile)
{
    const int64_t tiles = TD_DIVIDE_UP(TD_MAX(count, 1), tile);

    return (double)tiles * (double)tile;
}

static double count_of(const td_tensor *tensor)
{
    return td_is_present(tensor) ? (double)td_element_count(tensor) : 0;
}

static double product_rate(td_dtype dtype, bool tf32, const td_device_speed *speed)
{
    if (dtype == TD_F32) {
        return tf32 ? fmax(speed->half_products / 3, speed->float_products) : speed->float_products;
    }
    return dtype == TD_F64 ? speed->double_products : speed->half_products;
}

double td_plain_seconds(double products, double steps, const td_device_speed *speed)
{
    return fmax(products / speed->plain_products, steps / speed->serial_steps);
}

// ---- Ops that memory bounds ----

static double pass_over(const td_tensor *tensors, int count, bool in_order,
                        const td_device_speed *speed)
{
    double seconds = 0;

    for (const td_tensor *each = tensors; each < tensors + count; each++) {
        if (td_is_present(each)) {
            seconds +=
                in_order && each->dtype != TD_F64
                    ? count_of(each) * (double)TD_MAX(td_dtype_size(each->dtype), 2) / speed->bytes
                    : count_of(each) / speed->elements;
        }
    }
    return seconds;
}

static double streamed(const td_op_call *call, const td_device_speed *speed)
{
    return pass_over(call->inputs, call->input_count, true, speed) +
           pass_over(call->outputs, TD_MAX_OP_OUTPUTS, true, speed);
}

// Each input is read once, in any order.
static double scattered(const td_op_call *call, const td_device_speed *speed)
{
    return pass_over(call->inputs, call->input_count, false, speed) +
           pass_over(call->outputs, TD_MAX_OP_OUTPUTS, true, speed);
}

// Each output is worked out from a few elements, however large the inputs are.
static double picked(const td_op_call *call, const td_device_speed *speed)
{
    return pass_over(call->outputs, TD_MAX_OP_OUTPUTS, false, speed);
}

static double concatenated(const td_op_call *call, const td_device_speed *speed)
{
    return call->input_count / speed->launches + picked(call, speed);
}

// Each channel of each image is visited, even if it is empty.
static double normalized_by_channel(const td_op_call *call, const td_device_speed *speed)
{
    const td_tensor *x = &call->inputs[0];

    return (double)td_count_between(&x->shape, 0, 2) / speed->elements + 2 * scattered(call, speed);
}

// A wide key takes more passes, and they are slower if the places in a line take more than 32 bits.
static double sorted(const td_op_call *call, const td_device_speed *speed)
{
    const td_tensor *x = &call->inputs[0];
    const int bits = td_lines_of(call).size > UINT32_MAX ? 16 : 32;
    const int rounds = TD_DIVIDE_UP(td_key_bits(x->dtype), bits);

    return count_of(x) * rounds / speed->keys + picked(call, speed);
}

// ---- Matrices ----

static double product_seconds(int64_t rows, int64_t depth, int64_t columns, double rate)
{
    return tiled(rows, 32) * tiled(depth, 16) * tiled(columns, 32) / rate;
}

// One launch takes the neighbouring axes of the batch along which the same operands repeat.
static double launches_for(const td_matmul *product)
{
    int64_t longest = 1;
    int64_t length = 1;
    int repeats = 0;

    for (int axis = 0; axis < product->batch.rank; axis++) {
        const int own = (product->a.steps[axis] == 0) + 2 * (product->b.steps[axis] == 0);

        if (product->batch.dims[axis] > 1) {
            length = (own == repeats ? length : 1) * product->batch.dims[axis];
            longest = TD_MAX(longest, length);
            repeats = own;
        }
    }
    return (double)td_batch_count(&product->batch) / (double)longest;
}

static double multiplied(const td_op_call *call, const td_device_speed *speed)
{
    const td_matmul product = td_matmul_of(call);
    const double depth = (double)product.depth;

    if (!td_is_float(product.dtype) || TD_MAX(product.rows, product.columns) > TD_MAX_MATRIX_SIDE) {
        const double rows = (double)td_batch_count(&product.batch) * (double)product.rows;
        const double of_a_thread = fmin(tiled(product.columns, 32) / 32, 8);

        return td_plain_seconds(rows * tiled(product.columns, 8) * depth, of_a_thread * depth,
                                speed) +
               streamed(call, speed);
    }

    const double each = product_seconds(product.rows, product.depth, product.columns,
                                        product_rate(product.dtype, product.tf32, speed));
    return each * (double)td_batch_count(&product.batch) +
           2 * launches_for(&product) / speed->launches + streamed(call, speed);
}

// Flash attention gives a strip of queries one block, which walks all the keys. What it cannot take
// is done in f32 or f64, with the scores in memory.
static double attention_seconds(const td_attention *attention, const td_device_speed *speed)
{
    const td_dtype dtype = attention->out.dtype;
    const int64_t size = TD_MAX(attention->size, attention->value_size);
    const int64_t unseen = attention->causal ? TD_MIN(attention->queries, attention->keys) / 2 : 0;
    const int64_t keys = attention->keys - unseen;
    const double heads = (double)td_batch_count(&attention->batch);

    if (td_dtype_size(dtype) == 2 && (attention->size | attention->value_size) % 8 == 0 &&
        size <= 256 && attention->scale > 0) {
        const double products = tiled(attention->queries, 64) * tiled(keys, 64) * tiled(size, 64);

        return fmax(4 * heads * products / speed->half_products,
                    (double)attention->keys / 8 / speed->serial_steps);
    }

    const double rate = product_rate(td_compute_dtype(dtype), false, speed);
    return heads * (2 * product_seconds(attention->queries, size, keys, rate) +
                    (double)attention->queries * (double)keys / speed->elements);
}

static double attended(const td_op_call *call, const td_device_speed *speed)
{
    const td_attention attention = td_attention_of(call);

    return attention_seconds(&attention, speed) + streamed(call, speed);
}

// A product with a matrix of `outputs` rows, and the passes over what it reads and writes.
static double linear_seconds(td_dtype dtype, int64_t rows, int64_t inputs, int64_t outputs,
                             const td_device_speed *speed)
{
    return product_seconds(rows, inputs, outputs, product_rate(dtype, false, speed)) +
           2 / speed->launches + 6 * (double)rows * (double)(inputs + outputs) / speed->bytes;
}

// `x` is [batch, time, width]. A `window` of 0 is none.
static double self_attention_seconds(const td_model_shape *shape, int window, const td_shape *x,
                                     const td_device_speed *speed)
{
    const bool is_cut = window > 0 && window < x->dims[1] / 2;
    const td_attention attention = {
        .out = {.dtype = shape->dtype},
        .batch = {2, {x->dims[0], shape->heads}},
        .queries = x->dims[1],
        .keys = is_cut ? window : x->dims[1],
        .size = shape->head_size,
        .value_size = shape->head_size,
        .scale = 1,
        .causal = !is_cut,
    };

    return attention_seconds(&attention, speed);
}

// Of the model's ops from the first of one layer to the last of another.
static double layers_seconds(const td_model_view *model, int64_t first, int64_t last,
                             const td_shape *x, const td_device_speed *speed)
{
    double seconds = 0;

    for (const td_step_op *op = model->ops; op < model->ops + model->op_count; op++) {
        if (op->layer < first || op->layer > last) {
            continue;
        }
        if (op->kind == TD_STEP_LINEAR) {
            const td_weight *matrix = &model->weights[op->matrix];

            seconds += linear_seconds(model->shape->dtype, td_count_between(x, 0, 2),
                                      matrix->columns, matrix->rows, speed);
        } else if (op->kind == TD_STEP_ATTENTION) {
            seconds += self_attention_seconds(model->shape, op->window, x, speed);
        }
    }
    return seconds;
}

// A block of the caller's own weights is one of GPT-2's.
static double through_block(const td_op_call *call, const td_device_speed *speed)
{
    const td_tensor *x = &call->inputs[0];
    td_model_shape shape = {.heads = (int)TD_MIN(call->attributes.heads, INT32_MAX)};

    for (const td_tensor *weight = x + 1; weight < x + call->input_count; weight++) {
        if (weight->shape.rank == 2) {
            shape.dtype = td_promote(shape.dtype, weight->dtype);
        }
    }
    if (shape.dtype == TD_DTYPE_NONE) {
        const int64_t layer = call->attributes.layer;

        return layers_seconds(call->model, layer, layer, &x->shape, speed);
    }
    shape.dtype = x->dtype == TD_F64 ? TD_F64 : shape.dtype;
    shape.head_size = (int)TD_MIN(td_last_dim(x) / shape.heads, INT32_MAX);

    double seconds = self_attention_seconds(&shape, 0, &x->shape, speed);
    for (const td_tensor *weight = x + 1; weight < x + call->input_count; weight++) {
        if (weight->shape.rank == 2) {
            seconds += linear_seconds(shape.dtype, td_count_between(&x->shape, 0, 2),
                                      weight->shape.dims[0], weight->shape.dims[1], speed);
        }
    }
    return seconds;
}

double td_forward_seconds(const td_model_view *model, int64_t time, const td_device_speed *speed)
{
    const td_model_shape *shape = model->shape;

    return layers_seconds(model, 0, shape->layers, &(td_shape){3, {1, time, shape->width}}, speed) +
           product_seconds(time, shape->width, shape->vocabulary,
                           product_rate(shape->dtype, false, speed));
}

// Large f32 matrices are factored on tensor cores.
static double factored(const td_op_call *call, const td_device_speed *speed)
{
    const td_tensor *a = &call->inputs[0];
    const int64_t n = td_last_dim(a);
    const double share = n <= 128 ? 0.25 : a->dtype == TD_F32 ? 2 : 0.5;

    return count_of(&call->outputs[1]) * pow(tiled(n, 8), 3) / 6 /
               (share * product_rate(a->dtype, false, speed)) +
           streamed(call, speed);
}

static double solved(const td_op_call *call, const td_device_speed *speed)
{
    const td_triangular_system system = td_triangular_system_of(call);
    const double passes = call->op == TD_OP_cholesky_solve ? 2 : 1;
    const double rate = product_rate(system.out.dtype, false, speed);

    return passes * (double)td_batch_count(&system.batch) *
               product_seconds(system.n, system.n, system.columns, rate) +
           streamed(call, speed);
}

// ---- Images ----

// A transposed convolution spends some products on the gaps between its inputs.
static double convolution_seconds(const td_convolution *convolution, const td_device_speed *speed)
{
    const int64_t *weight = convolution->weight.shape.dims;
    const int64_t groups = convolution->groups;
    const td_dtype dtype = convolution->out.dtype;
    const double inputs = (double)td_plane_size(&convolution->x);
    const double outputs = (double)td_plane_size(&convolution->out);
    const double positions =
        convolution->transposed ? fmax(inputs, fmin(outputs, 4 * inputs)) : outputs;
    const double channels =
        (double)groups * tiled(weight[0] / groups, groups > 1 ? 8 : 32) * tiled(weight[1], 8);
    const double products = (double)convolution->x.shape.dims[0] * fmax(positions, 1) * channels *
                            (double)td_plane_size(&convolution->weight);
    const double rate = product_rate(dtype, convolution->tf32, speed) / (dtype == TD_F64 ? 8 : 3);

    return products / rate + 4 / speed->launches + 2 * pass_over(&convolution->x, 1, true, speed) +
           2 * pass_over(&convolution->out, 1, true, speed);
}

// Only a GPU's launcher learns that cuDNN has no kernel for a call. It then makes its own estimate.
static double convolved(const td_op_call *call, const td_device_speed *speed)
{
    td_convolution convolution = td_convolution_of(call);

    convolution.out.dtype = call->outputs[0].dtype;
    return convolution_seconds(&convolution, speed);
}

// At worst a thread takes eight channels, and up to 32 threads share the last axis of a window.
static double pooled(const td_op_call *call, const td_device_speed *speed)
{
    const td_pooling pooling = td_pooling_of(call);
    const int64_t *out = pooling.out.shape.dims;
    const double windows = (double)out[0] * tiled(out[1], 8) * (double)td_plane_size(&pooling.out);
    double taps = 1;
    double last = 1;

    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        last = tiled(TD_MIN(pooling.windows[axis].taps, td_image_size(&pooling.x, axis)), 1);
        taps *= last;
    }

    const double sharers = pooling.x.dtype == TD_F64 ? 1 : fmin(last, 32);
    return td_plain_seconds(windows * taps / 4, taps / sharers, speed) + streamed(call, speed);
}

static double through_unet(const td_op_call *call, const td_device_speed *speed)
{
    const td_tensor *x = &call->inputs[0];
    td_unet net;
    td_unet_plan plan;
    td_error ignored;
    double seconds = 0;

    td_unet_of(&net, call);

    td_dtype dtype = call->model ? TD_DTYPE_NONE : x->dtype;
    for (int i = 0; i < td_unet_layer_count(&net); i++) {
        dtype = td_promote(dtype, net.layers[i].weight.dtype);
    }
    if (td_unet_plan_pass(&plan, &net, &x->shape, dtype, false, &ignored) != TD_OK) {
        return INFINITY;
    }
    for (int i = 0; i < plan.step_count; i++) {
        const td_unet_step *step = &plan.steps[i];

        if (step->kind != TD_UNET_CONVOLVE) {
            seconds += pass_over(&plan.activations[i], 2, true, speed);
            continue;
        }
        const td_convolution convolution = {
            .out = plan.activations[i + 1],
            .x = plan.activations[i],
            .weight = net.layers[step->layer].weight,
            .groups = 1,
        };
        seconds += convolution_seconds(&convolution, speed);
    }
    return seconds;
}

// ---- The table ----

// A family that is missing here does not compile.
#define norm_cost streamed
#define softmax_cost streamed
#define rope_cost scattered
#define unary_cost streamed
#define cast_cost streamed
#define binary_cost picked
#define where_cost picked
#define gemm_cost multiplied
#define attention_cost attended
#define block_cost through_block
#define transpose_cost scattered
#define reshape_cost streamed
#define slice_cost picked
#define concat_cost concatenated
#define gather_cost picked
#define scatter_cost scattered
#define reduce_cost scattered
#define median_cost sorted
#define scan_cost scattered
#define sort_cost sorted
#define make_cost picked
#define adamw_cost streamed
#define conv_cost convolved
#define conv_grad_cost convolved
#define pooling_cost pooled
#define channel_norm_cost normalized_by_channel
#define upsample_cost picked
#define unet_cost through_unet
#define cholesky_cost factored
#define solve_cost solved

static estimator *const estimators[] = {
#define TD_OP(name, family, ...) family##_cost,
#include "kernels/ops/ops.def"
#undef TD_OP
};

double td_op_seconds(const td_op_call *call, const td_device_speed *speed)
{
    return 1 / speed->launches + (td_op_has_work(call) ? estimators[call->op](call, speed) : 0);
}

td_status td_check_op_seconds(double seconds, double limit, td_error *error)
{
    if (limit > 0 && seconds > limit) {
        return td_fail(error, TD_TOO_LARGE,
                       "it would hold the GPU for about %s ms, and the limit is %s (max_op_ms). "
                       "Split it into smaller ops, or raise the limit",
                       td_count_text((int64_t)fmin(ceil(seconds * 1000), 1e18)).text,
                       td_count_text(llround(limit * 1000)).text);
    }
    return TD_OK;
}
