// The convolutions that cuDNN does not take. A thread sums one element of the result, in f64.
#include "kernels/cuda/images/bundles.cuh"
#include "kernels/cuda/images/convolution.h"

namespace
{

struct convolution_job {
    bundles response;
    bundles image;
    bundles filter;
    td_role result;
    td_window windows[TD_IMAGE_AXES];
    int64_t made; // channels of the response, in one group

    __host__ __device__ const bundles &out() const
    {
        return result == TD_RESPONSE ? response : result == TD_IMAGE ? image : filter;
    }

    // The image's pixel under a tap of a response's pixel, or -1 if that is padding.
    __device__ int64_t source_of(int64_t pixel, int64_t tap) const
    {
        int64_t at[TD_IMAGE_AXES];
        int64_t taps[TD_IMAGE_AXES];

        response.locate(at, pixel);
        filter.locate(taps, tap);
#pragma unroll
        for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
            const td_window &window = windows[axis];

            at[axis] = at[axis] * window.stride - window.padding + taps[axis] * window.dilation;
            if (at[axis] < 0 || at[axis] >= image.sizes[axis]) {
                return -1;
            }
        }
        return image.pixel_at(at[0], at[1], at[2]);
    }

    // The response's pixel that has this tap on an image's pixel, or -1.
    __device__ int64_t reader_of(int64_t pixel, int64_t tap) const
    {
        int64_t at[TD_IMAGE_AXES];
        int64_t taps[TD_IMAGE_AXES];

        image.locate(at, pixel);
        filter.locate(taps, tap);
#pragma unroll
        for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
            const td_window &window = windows[axis];

            at[axis] += window.padding - taps[axis] * window.dilation;
            if (at[axis] < 0 || take_digit(at[axis], window.stride) != 0 ||
                at[axis] >= response.sizes[axis]) {
                return -1;
            }
        }
        return response.pixel_at(at[0], at[1], at[2]);
    }
};

// Elements that lie `step` apart, from a place on.
struct line {
    const bundles &view;
    bundle_place start;
    int64_t step;

    __device__ double operator[](int64_t index) const
    {
        double value;

        visit_reals(view.data, view.dtype, [&](const auto *elements) {
            value = convert<double>(elements[view.offset_of(start) + index * step]);
        });
        return value;
    }
};

// It is 0 if `a` is at no pixel.
__device__ inline double dot(const line &a, const line &b, int64_t count)
{
    double sum = 0;

#pragma unroll 1
    for (int64_t i = 0; i < count && a.start.pixel >= 0; i++) {
        sum += a[i] * b[i];
    }
    return sum;
}

__device__ inline double sum_at(const convolution_job &job, bundle_place at)
{
    const auto &[response, image, filter, result, windows, made] = job;
    double sum = 0;

    for (int64_t i = 0; i < (result == TD_FILTER ? response : filter).pixels; i++) {
        if (result == TD_RESPONSE) {
            const int64_t first = at.channel / made * filter.channels;

            sum += dot({image, {at.image, first, job.source_of(at.pixel, i)}, 1},
                       {filter, {at.channel, 0, i}, 1}, filter.channels);
        } else if (result == TD_IMAGE) {
            const int64_t first = at.channel / filter.channels * made;

            sum +=
                dot({response, {at.image, first, job.reader_of(at.pixel, i)}, 1},
                    {filter, {first, at.channel % filter.channels, i}, filter.image_stride}, made);
        } else {
            const int64_t channel = at.image / made * filter.channels + at.channel;

            sum += dot({image, {0, channel, job.source_of(i, at.pixel)}, image.image_stride},
                       {response, {0, at.image, i}, response.image_stride}, image.images);
        }
    }
    return sum;
}

__global__ void convolve(const __grid_constant__ convolution_job job, int64_t count)
{
    const bundles &out = job.out();

    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        bundle_place at = {i, 0, 0};

        at.channel = take_digit(at.image, out.channels);
        at.pixel = take_digit(at.image, out.pixels);

        const double sum = sum_at(job, at);
        visit_reals(out.data, out.dtype, [&](auto *elements) {
            elements[out.offset_of(at)] = convert<std::remove_pointer_t<decltype(elements)>>(sum);
        });
    }
}

} // namespace

void td_cuda_convolve_plainly(const td_cuda_lane *lane, const td_cuda_convolution *convolution)
{
    const td_view *views = convolution->views;
    const auto &[z, y, x] = convolution->windows;
    const convolution_job job = {views[TD_RESPONSE], views[TD_IMAGE],
                                 views[TD_FILTER],   convolution->result,
                                 {z, y, x},          views[TD_FILTER].images / convolution->groups};
    const int64_t count = job.out().images * job.out().pixels * job.out().channels;
    launch_shape shape = {blocks_for(count), OP_THREADS};

    shape.dependent = false; // the kernel does not wait for the one before it
    launch(lane, convolve, shape, job, count);
}
