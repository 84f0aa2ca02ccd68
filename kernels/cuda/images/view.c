// Makes views.
#include "kernels/cuda/images/view.h"

#include "kernels/ops/shapes/rules.h"

td_view td_planar_view(const td_tensor *image)
{
    return (td_view){
        .dtype = image->dtype,
        .data = image->data,
        .images = image->shape.dims[0],
        .channels = image->shape.dims[1],
        .sizes = {td_image_size(image, 0), td_image_size(image, 1), td_image_size(image, 2)},
        .image_stride = image->shape.dims[1] * td_plane_size(image),
        .channel_stride = td_plane_size(image),
        .pixel_stride = 1,
    };
}

td_view td_vector_view(const td_tensor *vector)
{
    const int64_t length = td_is_present(vector) ? vector->shape.dims[0] : 0;

    return (td_view){vector->dtype, vector->data, 1, length, {1, 1, 1}, length, 1, length};
}

td_view td_interleaved_view(const td_view *like, td_dtype dtype, int64_t images, int64_t channels)
{
    return (td_view){
        .dtype = dtype,
        .images = images,
        .channels = channels,
        .sizes = {like->sizes[0], like->sizes[1], like->sizes[2]},
        .image_stride = td_view_pixels(like) * channels,
        .channel_stride = 1,
        .pixel_stride = channels,
    };
}

td_view td_view_channels(td_view view, int64_t first, int64_t count)
{
    view.data = (char *)view.data + first * view.channel_stride * td_dtype_size(view.dtype);
    view.channels = count;
    return view;
}
