// Folds each batch norm of a U-Net into its convolution, and then rounds the weights.
#include "engine/model/arch/unet_fold.h"

#include <float.h>
#include <math.h>

#include "kernels/ops/shapes/rules.h"
#include "proto/core/alloc.h"

static double value_at(const td_tensor *tensor, int64_t index, double fallback)
{
    const char *data = tensor->data;
    uint16_t half;
    float single;

    if (!td_is_present(tensor)) {
        return fallback;
    }
    if (tensor->dtype == TD_F32) {
        memcpy(&single, data + index * sizeof single, sizeof single);
        return single;
    }
    memcpy(&half, data + index * sizeof half, sizeof half);
    return tensor->dtype == TD_F16 ? td_f16_to_float(half) : td_bf16_to_float(half);
}

// What the norm multiplies a channel by.
static double gain_of(const td_stored_norm *norm, int64_t channel, double epsilon)
{
    if (!td_is_present(&norm->variance)) {
        return 1;
    }
    return value_at(&norm->gamma, channel, 1) /
           sqrt(value_at(&norm->variance, channel, 1) + epsilon);
}

// A NaN exceeds every limit.
static bool exceeds(const td_tensor *floats, float limit)
{
    const int64_t count = td_element_count(floats);

    for (int64_t i = 0; i < count; i++) {
        if (!(fabsf(((const float *)floats->data)[i]) <= limit)) {
            return true;
        }
    }
    return false;
}

// The result is in f32. A layer with a norm is not transposed, so its weight has a row a channel.
static td_status fold(td_unet_layer *out, const td_stored_unet *stored, int index, td_error *error)
{
    const td_unet_layer *layer = &stored->net.layers[index];
    const td_stored_norm *norm = &stored->norms[index];
    const td_unet_place place = td_unet_place_of(&stored->net, index);
    const bool transposed = place.role == TD_UNET_UPSAMPLE;
    const int64_t channels = layer->weight.shape.dims[transposed ? 1 : 0];
    const int64_t row = td_element_count(&layer->weight) / channels;
    float *weight = TD_NEW(float, td_element_count(&layer->weight));
    float *bias = TD_NEW(float, channels);

    out->weight = (td_tensor){TD_F32, layer->weight.shape, .data = weight};
    out->bias = (td_tensor){TD_F32, {1, {channels}}, .data = bias};
    if (!weight || !bias) {
        return td_fail_memory(error);
    }
    for (int64_t channel = 0; channel < channels; channel++) {
        const double gain = gain_of(norm, channel, stored->epsilon);
        const double centered =
            value_at(&layer->bias, channel, 0) - value_at(&norm->mean, channel, 0);

        bias[channel] = (float)(centered * gain + value_at(&norm->beta, channel, 0));
        for (int64_t i = channel * row; i < (channel + 1) * row; i++) {
            weight[i] = (float)(value_at(&layer->weight, i, 0) * gain);
        }
    }
    if (exceeds(&out->weight, FLT_MAX) || exceeds(&out->bias, FLT_MAX)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s has a weight or a bias that is not finite once its norm is folded in",
                       place.name);
    }
    return TD_OK;
}

// The first layer whose folded weight f16 cannot hold, or -1.
static int find_beyond_f16(const td_unet *net)
{
    for (int layer = 0; layer < td_unet_layer_count(net); layer++) {
        if (exceeds(&net->layers[layer].weight, TD_F16_MAX)) {
            return layer;
        }
    }
    return -1;
}

static td_status choose_dtype(td_dtype *dtype, const td_unet *folded, const td_unet *stored,
                              td_error *error)
{
    const int beyond = find_beyond_f16(folded);
    bool all_bf16 = true;

    for (int i = 0; i < td_unet_layer_count(stored); i++) {
        all_bf16 &= stored->layers[i].weight.dtype == TD_BF16;
    }
    if (*dtype == TD_DTYPE_NONE) {
        *dtype = all_bf16 || beyond >= 0 ? TD_BF16 : TD_F16;
    }
    if (*dtype == TD_F16 && beyond >= 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s has weights beyond f16's 65,504. Use --dtype bf16 or f32",
                       td_unet_place_of(folded, beyond).name);
    }
    return TD_OK;
}

static td_status narrow(td_tensor *weight, td_dtype dtype, td_error *error)
{
    const int64_t count = td_element_count(weight);
    const float *floats = weight->data;
    uint16_t *halves = TD_NEW(uint16_t, count);

    if (!halves) {
        return td_fail_memory(error);
    }
    for (int64_t i = 0; i < count; i++) {
        halves[i] = dtype == TD_F16 ? td_float_to_f16(floats[i]) : td_float_to_bf16(floats[i]);
    }
    td_free(weight->data);
    weight->data = halves;
    weight->dtype = dtype;
    return TD_OK;
}

td_status td_unet_fold(td_unet *net, const td_stored_unet *stored, td_dtype dtype, td_error *error)
{
    *net = (td_unet){.depth = stored->net.depth,
                     .upsampling = stored->net.upsampling,
                     .align_corners = stored->net.align_corners};
    for (int i = 0; i < td_unet_layer_count(net); i++) {
        TD_TRY(fold(&net->layers[i], stored, i, error));
    }
    TD_TRY(choose_dtype(&dtype, net, &stored->net, error));
    for (int i = 0; dtype != TD_F32 && i < td_unet_layer_count(net); i++) {
        TD_TRY(narrow(&net->layers[i].weight, dtype, error));
    }
    return TD_OK;
}
