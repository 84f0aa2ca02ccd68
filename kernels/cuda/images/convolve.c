// Gives a convolution to cuDNN, in pieces if it is large, unless its sizes are beyond that.
#include "kernels/cuda/images/convolve.h"

#include "kernels/cuda/images/images.h"

#define ALIGNMENT 16

static bool suits_cudnn(const td_cuda_convolution *convolution)
{
    bool suits = true;

    for (td_role role = 0; role < TD_BIAS; role++) {
        const size_t bytes = td_view_bytes(&convolution->views[role]);

        suits &= bytes > 0 && bytes <= TD_CUDNN_MAX_BYTES;
    }
    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        const td_window *window = &convolution->windows[axis];

        suits &=
            TD_MAX(TD_MAX(window->stride, window->padding), window->dilation) <= TD_CUDNN_MAX_STEP;

        // Some of cuDNN's engines crash the device on such a transposed convolution.
        suits &= convolution->result != TD_IMAGE || window->stride == 1 || window->dilation == 1;
    }
    return suits;
}

// The most that cuDNN takes at once, such that every piece begins aligned. Perhaps none.
static int64_t images_in_a_piece(const td_cuda_convolution *convolution)
{
    const td_view *image = &convolution->views[TD_IMAGE];
    const int64_t size = (int64_t)td_dtype_size(image->dtype);
    const int64_t strides[] = {image->image_stride, convolution->views[TD_RESPONSE].image_stride};
    const int64_t most = TD_CUDNN_MAX_BYTES / size / TD_MAX(TD_MAX(strides[0], strides[1]), 1);

    if (most >= image->images || convolution->result == TD_FILTER) {
        return image->images;
    }
    return (strides[0] | strides[1]) * size % ALIGNMENT == 0 ? most : most / ALIGNMENT * ALIGNMENT;
}

static td_cuda_convolution piece_of(td_cuda_convolution whole, int64_t first, int64_t images)
{
    for (td_view *view = &whole.views[TD_RESPONSE]; view <= &whole.views[TD_IMAGE]; view++) {
        view->data = (char *)view->data + first * view->image_stride * td_dtype_size(view->dtype);
        view->images = TD_MIN(images, view->images - first);
    }
    return whole;
}

td_status td_cuda_try_convolution(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                                  bool *ran, td_error *error)
{
    const int64_t images = images_in_a_piece(convolution);

    *ran = images > 0;
    for (int64_t first = 0; *ran && first < convolution->views[TD_IMAGE].images; first += images) {
        const td_cuda_convolution piece = piece_of(*convolution, first, images);

        *ran = suits_cudnn(&piece);
        TD_TRY(*ran ? td_cudnn_convolve(lane->images->cudnn, &piece, ran, error) : TD_OK);
    }
    return TD_OK;
}

// A thread sums one result. Finding each of its places takes about three steps.
static td_status count_plain_time(td_plain_time *time, const td_cuda_convolution *convolution,
                                  td_error *error)
{
    const td_view *filter = &convolution->views[TD_FILTER];
    const td_view *response = &convolution->views[TD_RESPONSE];
    const td_view *result = &convolution->views[convolution->result];
    const double results = (double)(result->images * result->channels * td_view_pixels(result));
    const int64_t places = td_view_pixels(convolution->result == TD_FILTER ? response : filter);
    const int64_t depths[] = {
        [TD_RESPONSE] = filter->channels,
        [TD_IMAGE] = filter->images / convolution->groups,
        [TD_FILTER] = response->images,
    };
    const double steps = (double)places * (double)(depths[convolution->result] + 3);

    if (time->speed && results > 0) {
        time->seconds += td_plain_seconds(results * steps, steps, time->speed);
    }
    return td_check_op_seconds(time->seconds, time->limit, error);
}

td_status td_cuda_convolve(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                           td_error *error)
{
    bool ran;

    TD_TRY(td_cuda_try_convolution(lane, convolution, &ran, error));
    if (!ran) {
        TD_TRY(count_plain_time(&lane->images->plain_time, convolution, error));
        td_cuda_convolve_plainly(lane, convolution);
    }
    return TD_OK;
}
