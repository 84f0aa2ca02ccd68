// Packs a U-Net's weights.
#include "kernels/cuda/images/unet_weights.h"

#define ALIGNMENT 256

static int64_t padded(int64_t channels)
{
    return TD_ROUND_UP(channels, TD_BUNDLE);
}

static size_t room_for(const td_tensor *tensor)
{
    return TD_ROUND_UP(td_tensor_bytes(tensor), ALIGNMENT);
}

// Of the channels that enter a layer, those that come by a skip connection.
static int64_t skipped_channels(const td_unet *net, const td_unet_place *place)
{
    return place->goes_up && place->role == TD_UNET_CONV1
               ? net->layers[2 * (net->depth - place->block) - 1].weight.shape.dims[0]
               : 0;
}

size_t td_cuda_shape_packed_unet(td_unet *packed, const td_unet *net, td_dtype dtype)
{
    size_t bytes = 0;

    *packed = (td_unet){
        .depth = net->depth, .upsampling = net->upsampling, .align_corners = net->align_corners};
    for (int i = 0; i < td_unet_layer_count(net); i++) {
        const td_unet_place place = td_unet_place_of(net, i);
        const int64_t skipped = skipped_channels(net, &place);
        td_tensor weight = {dtype, .shape = net->layers[i].weight.shape};
        int64_t *dims = weight.shape.dims;

        dims[0] = padded(dims[0]);
        dims[1] = padded(skipped) + padded(dims[1] - skipped);

        const int64_t made =
            place.role == TD_UNET_UPSAMPLE ? td_plane_size(&weight) * dims[1] : dims[0];
        packed->layers[i] = (td_unet_layer){weight, {dtype, .shape = {1, {made}}}};
        bytes += room_for(&weight) + room_for(&packed->layers[i].bias);
    }
    return bytes;
}

// Each of the two sources of a joined input is padded on its own.
static void pack_convolution(const td_cuda_lane *lane, const td_unet_layer *out,
                             const td_unet_layer *layer, int64_t skipped)
{
    const td_view from = td_planar_view(&layer->weight);
    const td_view like = td_planar_view(&out->weight);
    td_view to = td_interleaved_view(&like, like.dtype, like.images, like.channels);

    to.data = like.data;

    const td_move moves[] = {
        {td_view_channels(to, 0, padded(skipped)), .in = td_view_channels(from, 0, skipped)},
        {td_view_channels(to, padded(skipped), to.channels - padded(skipped)),
         .in = td_view_channels(from, skipped, from.channels - skipped)},
        {td_vector_view(&out->bias), .in = td_vector_view(&layer->bias)},
    };
    td_cuda_move(lane, moves, TD_COUNT(moves));
}

// Each tap is an image, whose pixels are the channels that leave.
static void pack_upsampling(const td_cuda_lane *lane, const td_unet_layer *out,
                            const td_unet_layer *layer)
{
    const td_tensor *weight = &layer->weight;
    const int64_t taps = td_plane_size(weight);
    const int64_t *dims = weight->shape.dims;
    const int64_t *wide = out->weight.shape.dims;
    const td_view from = {weight->dtype,  weight->data, taps, dims[0], {1, 1, dims[1]}, 1,
                          dims[1] * taps, taps};
    const td_view to = {out->weight.dtype, out->weight.data,  taps, wide[0],
                        {1, 1, wide[1]},   wide[1] * wide[0], 1,    wide[0]};
    td_view bias = td_vector_view(&layer->bias);
    td_view biases = td_vector_view(&out->bias);

    bias.images = biases.images = taps;
    bias.image_stride = 0;
    biases.image_stride = biases.channels = wide[1];
    td_cuda_move(lane, (td_move[]){{to, .in = from}, {biases, .in = bias}}, 2);
}

void td_cuda_pack_unet(const td_cuda_lane *lane, td_unet *packed, void *block, const td_unet *net)
{
    char *next = block;

    for (int i = 0; i < td_unet_layer_count(net); i++) {
        const td_unet_place place = td_unet_place_of(net, i);
        td_unet_layer *out = &packed->layers[i];

        out->weight.data = next;
        out->bias.data = next + room_for(&out->weight);
        next += room_for(&out->weight) + room_for(&out->bias);
        if (place.role == TD_UNET_UPSAMPLE) {
            pack_upsampling(lane, out, &net->layers[i]);
        } else {
            pack_convolution(lane, out, &net->layers[i], skipped_channels(net, &place));
        }
    }
}
