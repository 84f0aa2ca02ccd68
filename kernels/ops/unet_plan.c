// Plans a pass through a U-Net, and gives each step to a back end's kernels.
#include "kernels/ops/unet_plan.h"

#include "kernels/ops/shapes/rules.h"

#define ALIGNMENT 256

// ---- Planning ----

// Appends a step. Its result is like its input, with these channels and sizes scaled by a ratio.
static void add_step(td_unet_plan *plan, td_unet_step step, int64_t channels, int times, int over)
{
    td_tensor *out = &plan->activations[plan->step_count + 1];

    *out = plan->activations[step.skip ? step.skip : plan->step_count];
    out->shape.dims[1] = channels;
    for (int axis = 2; axis < out->shape.rank; axis++) {
        out->shape.dims[axis] = out->shape.dims[axis] * times / over;
    }
    plan->steps[plan->step_count++] = step;
}

static void list_steps(td_unet_plan *plan)
{
    const td_unet *net = plan->net;
    int skips[TD_MAX_UNET_DEPTH] = {0};

    for (int layer = 0; layer < td_unet_layer_count(net); layer++) {
        const td_unet_place place = td_unet_place_of(net, layer);
        const int64_t *weight = net->layers[layer].weight.shape.dims;
        const int64_t channels = plan->activations[plan->step_count].shape.dims[1];
        td_unet_step step = {TD_UNET_CONVOLVE, .layer = layer};

        if (place.role == TD_UNET_UPSAMPLE) {
            add_step(plan, step, weight[1], 2, 1);
            continue;
        }
        if (place.role == TD_UNET_CONV1 && place.goes_up) {
            if (net->upsampling != TD_NO_INTERPOLATION) {
                add_step(plan, (td_unet_step){.kind = TD_UNET_RESAMPLE}, channels, 2, 1);
            }
            step.skip = skips[net->depth - 1 - place.block];
        } else if (place.role == TD_UNET_CONV1 && place.block > 0) {
            skips[place.block - 1] = plan->step_count;
            add_step(plan, (td_unet_step){.kind = TD_UNET_POOL}, channels, 1, 2);
        }
        add_step(plan, step, weight[0], 1, 1);
    }
}

static size_t room_for(const td_tensor *activation)
{
    return TD_ROUND_UP(td_tensor_bytes(activation), ALIGNMENT);
}

// What is pooled is a skip connection, and it or its joint has room of its own. Any other
// activation is read only by the next step, so those take turns at two places.
static void place_activations(td_unet_plan *plan, bool concatenates)
{
    size_t turns[2] = {0, 0};

    for (int i = 1; i < plan->step_count; i++) {
        if (plan->steps[i].kind != TD_UNET_POOL || concatenates) {
            turns[i % 2] = TD_MAX(turns[i % 2], room_for(&plan->activations[i]));
        }
    }
    plan->bytes = turns[0] + turns[1];
    for (int i = 1; i < plan->step_count; i++) {
        plan->offsets[i] = i % 2 ? turns[0] : 0;
        if (plan->steps[i].kind == TD_UNET_POOL) {
            (concatenates ? plan->joint_offsets : plan->offsets)[i] = plan->bytes;
            plan->bytes += room_for(&(concatenates ? plan->joints : plan->activations)[i]);
        }
    }
}

td_status td_unet_plan_pass(td_unet_plan *plan, const td_unet *net, const td_shape *input,
                            td_dtype dtype, bool concatenates, td_error *error)
{
    *plan = (td_unet_plan){.net = net, .activations = {{.dtype = dtype, .shape = *input}}};
    list_steps(plan);
    for (int i = 1; i < plan->step_count; i++) {
        const int skip = plan->steps[i].skip;

        TD_TRY(td_check_shape(dtype, &plan->activations[i].shape, error));
        if (skip && concatenates) {
            plan->joints[skip] = plan->activations[skip];
            plan->joints[skip].shape.dims[1] += plan->activations[i].shape.dims[1];
            TD_TRY(td_check_shape(dtype, &plan->joints[skip].shape, error));
        }
    }
    place_activations(plan, concatenates);
    return TD_OK;
}

// ---- Running ----

static td_tensor activation_at(const td_unet_pass *pass, int index)
{
    td_tensor activation = pass->plan->activations[index];

    activation.data = pass->block + pass->plan->offsets[index];
    return index == 0 ? pass->x : index == pass->plan->step_count ? pass->out : activation;
}

// The windows that halve each of an image's spatial axes or, transposed, double them.
static void halving_windows(td_window *windows, const td_tensor *image)
{
    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        const int64_t taps = axis < TD_IMAGE_AXES - td_spatial_rank(image) ? 1 : 2;

        windows[axis] = (td_window){.taps = taps, .stride = taps, .dilation = 1};
    }
}

// Along an axis of odd size, what comes up is one short of the skip connection. A convolution takes
// the rest of it to be zeros.
td_convolution td_unet_convolution_at(const td_unet_pass *pass, int index)
{
    const td_unet_step *step = &pass->plan->steps[index];
    const td_unet_layer *layer = &pass->plan->net->layers[step->layer];
    const td_unet_role role = td_unet_place_of(pass->plan->net, step->layer).role;
    td_convolution convolution = {
        .out = activation_at(pass, index + 1),
        .x = activation_at(pass, step->skip ? step->skip : index),
        .joined = step->skip ? activation_at(pass, index) : (td_tensor){0},
        .weight = layer->weight,
        .bias = layer->bias,
        .groups = 1,
        .transposed = role == TD_UNET_UPSAMPLE,
        .activates = role == TD_UNET_CONV1 || role == TD_UNET_CONV2,
        .activation = TD_RELU,
    };

    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        const int64_t taps = td_image_size(&layer->weight, axis);

        convolution.windows[axis] = (td_window){taps, 1, .padding = taps / 2, .dilation = 1};
    }
    if (convolution.transposed) {
        halving_windows(convolution.windows, &convolution.x);
    }
    return convolution;
}

static td_status run_step(const td_unet_pass *pass, int index, const td_unet_kernels *kernels,
                          void *context, td_error *error)
{
    const td_unet_plan *plan = pass->plan;
    const td_tensor x = activation_at(pass, index);
    const td_tensor out = activation_at(pass, index + 1);

    if (plan->steps[index].kind == TD_UNET_POOL) {
        td_pooling pooling = {out, x, .kind = TD_POOL_MAX};

        halving_windows(pooling.windows, &x);
        return kernels->pool(context, &pooling, error);
    }
    if (plan->steps[index].kind == TD_UNET_RESAMPLE) {
        const td_resampling resampling = {out, x, .linear = plan->net->upsampling != TD_NEAREST,
                                          .align_corners = plan->net->align_corners};

        return kernels->resample(context, &resampling, error);
    }

    const td_convolution convolution = td_unet_convolution_at(pass, index);
    return kernels->convolve(context, &convolution, error);
}

td_status td_unet_run(const td_unet_pass *pass, const td_unet_kernels *kernels, void *context,
                      td_error *error)
{
    for (int i = 0; i < pass->plan->step_count; i++) {
        TD_TRY(run_step(pass, i, kernels, context, error));
    }
    return TD_OK;
}
