// The order of a U-Net's layers, the check that they fit each other, and the shape rule of unet.
#include "kernels/ops/unet_plan.h"

#include <stdio.h>

#include "kernels/ops/shapes/image.h"

// ---- Layers ----

static int layers_up_a_level(const td_unet *net)
{
    return net->upsampling == TD_NO_INTERPOLATION ? 3 : 2;
}

int td_unet_layer_count(const td_unet *net)
{
    return 2 * (net->depth + 1) + layers_up_a_level(net) * net->depth + 1;
}

td_unet_place td_unet_place_of(const td_unet *net, int layer)
{
    static const td_unet_role roles[] = {TD_UNET_UPSAMPLE, TD_UNET_CONV1, TD_UNET_CONV2};
    static const char *const names[] = {
        [TD_UNET_CONV1] = "conv1", [TD_UNET_CONV2] = "conv2", [TD_UNET_UPSAMPLE] = "upsample"};
    const int layers_down = 2 * (net->depth + 1);
    td_unet_place place = {.goes_up = layer >= layers_down};

    if (layer == td_unet_layer_count(net) - 1) {
        return (td_unet_place){TD_UNET_HEAD, .name = "head"};
    }

    const int in_half = place.goes_up ? layer - layers_down : layer;
    const int in_a_block = place.goes_up ? layers_up_a_level(net) : 2;
    place.block = in_half / in_a_block;
    place.role = roles[(int)TD_COUNT(roles) - in_a_block + in_half % in_a_block];
    snprintf(place.name, sizeof place.name, "%s.%d.%s", place.goes_up ? "up" : "down", place.block,
             names[place.role]);
    return place;
}

// Takes the channels that reach the layer, and gives those that leave it.
static td_status check_layer(int64_t *channels, const td_unet_layer *layer, int rank,
                             bool transposed, td_error *error)
{
    const td_shape *shape = &layer->weight.shape;

    TD_TRY(td_check_rank(&layer->weight, "weight", rank, rank, error));
    TD_TRY(td_check_float(&layer->weight, "weight", error));
    if (td_element_count(&layer->weight) == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "weight has shape %s, and may not be empty",
                       td_shape_text(shape).text);
    }
    if (shape->dims[transposed ? 0 : 1] != *channels) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "weight has shape %s, expected the %lld channels that reach it as axis %d",
                       td_shape_text(shape).text, (long long)*channels, transposed ? 0 : 1);
    }
    for (int axis = 2; axis < rank; axis++) {
        if (transposed ? shape->dims[axis] != 2 : shape->dims[axis] % 2 == 0) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "weight has shape %s, expected a kernel of %s",
                           td_shape_text(shape).text, transposed ? "size 2" : "odd sizes");
        }
    }
    *channels = shape->dims[transposed ? 1 : 0];
    return td_check_vector(&layer->bias, "bias", *channels, error);
}

td_status td_unet_check(const td_unet *net, td_error *error)
{
    const td_tensor *first = &net->layers[0].weight;

    TD_TRY(td_check_rank(first, "down.0.conv1: weight", 3, 2 + TD_IMAGE_AXES, error));
    TD_TRY(td_check_upsampling(net->upsampling, net->align_corners, first, error));

    int64_t channels = first->shape.dims[1];
    for (int i = 0; i < td_unet_layer_count(net); i++) {
        const td_unet_place place = td_unet_place_of(net, i);

        if (place.goes_up && place.role == TD_UNET_CONV1) {
            channels += net->layers[2 * (net->depth - place.block) - 1].weight.shape.dims[0];
        }
        if (check_layer(&channels, &net->layers[i], first->shape.rank,
                        place.role == TD_UNET_UPSAMPLE, error) != TD_OK) {
            return td_error_prefix(error, "%s", place.name);
        }
    }
    return TD_OK;
}

// ---- A call ----

static bool has_weights(const td_op_call *call)
{
    return call->input_count > 2 || td_is_present(&call->inputs[1]);
}

// The inputs after x are each layer's weight and bias. The last bias may be left out.
void td_unet_of(td_unet *net, const td_op_call *call)
{
    const int layers = call->input_count / 2;

    if (call->model) {
        *net = *call->model->unet;
        return;
    }
    *net = (td_unet){.upsampling = call->attributes.upsample,
                     .align_corners = call->attributes.align_corners};
    while (net->depth < TD_MAX_UNET_DEPTH && td_unet_layer_count(net) < layers) {
        net->depth++;
    }
    for (int i = 0; i < TD_MIN(layers, td_unet_layer_count(net)); i++) {
        net->layers[i].weight = call->inputs[1 + 2 * i];
        if (2 + 2 * i < call->input_count) {
            net->layers[i].bias = call->inputs[2 + 2 * i];
        }
    }
}

static td_status check_source(const td_op_call *call, td_error *error)
{
    const td_attributes *attributes = &call->attributes;

    if ((call->model != NULL) == has_weights(call)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "give either model, or weights after x");
    }
    if (call->model && !call->model->unet) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%.*s is a language model, expected a U-Net",
                       (int)attributes->model.size, attributes->model.data);
    }
    if (call->model &&
        (TD_HAS_ATTRIBUTE(attributes, upsample) || TD_HAS_ATTRIBUTE(attributes, align_corners))) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "upsample and align_corners go with weights; a model has its own");
    }
    return TD_OK;
}

static td_status check_weights(const td_unet *net, const td_op_call *call, td_error *error)
{
    if (td_unet_layer_count(net) != call->input_count / 2) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "got %d inputs after x, expected a weight and a bias for each of %d * depth "
                       "+ 3 layers %s upsample, where depth is at most %d",
                       call->input_count - 1, 2 + layers_up_a_level(net),
                       net->upsampling == TD_NO_INTERPOLATION ? "without" : "with",
                       TD_MAX_UNET_DEPTH);
    }
    for (int i = 0; i < td_unet_layer_count(net); i++) {
        if (!td_is_present(&net->layers[i].weight)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s: weight is missing",
                           td_unet_place_of(net, i).name);
        }
    }
    return td_unet_check(net, error);
}

static td_status check_input(const td_tensor *x, const td_unet *net, td_error *error)
{
    const td_tensor *first = &net->layers[0].weight;

    if (x->shape.rank != first->shape.rank || x->shape.dims[1] != first->shape.dims[1]) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "x has shape %s, and the network takes [batch, %lld] and then %d spatial %s",
                       td_shape_text(&x->shape).text, (long long)first->shape.dims[1],
                       td_spatial_rank(first), td_spatial_rank(first) == 1 ? "axis" : "axes");
    }
    for (int axis = 2; axis < x->shape.rank; axis++) {
        if (x->shape.dims[axis] < 1 << net->depth) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "x has shape %s, and a depth of %d needs spatial sizes of at least %d",
                           td_shape_text(&x->shape).text, net->depth, 1 << net->depth);
        }
    }
    return td_check_float(x, "x", error);
}

// x: [batch, channels, ...]. The result is like x, with the head's channels.
td_status td_unet_shape(td_op_call *call, td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    td_shape out = x->shape;
    td_unet net;

    TD_TRY(check_source(call, error));
    td_unet_of(&net, call);
    if (!call->model) {
        TD_TRY(check_weights(&net, call, error));
    }
    TD_TRY(check_input(x, &net, error));
    out.dims[1] = net.layers[td_unet_layer_count(&net) - 1].weight.shape.dims[0];
    td_set_output(call, 0, x->dtype, &out);
    return TD_OK;
}
