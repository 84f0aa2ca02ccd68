// How the kernels on images read and write: a bundle of one pixel's channels at a time, in a dtype
// that they learn as they run.
#ifndef TD_CUDA_IMAGES_BUNDLES_CUH
#define TD_CUDA_IMAGES_BUNDLES_CUH

#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/images/view.h"
#include "kernels/cuda/ops/elements.cuh"

// A block of a kernel whose threads take one large piece each, and do not loop.
constexpr int BUNDLE_THREADS = 128;

// Left to itself, the compiler may split a store that it saw put together.
template <typename T, int N>
__device__ inline void store_whole(void *address, const packet<T, N> &stored)
{
    if constexpr (N == 1) {
        *static_cast<T *>(address) = stored.values[0];
    } else if constexpr (sizeof stored == 8) {
        uint64_t bits;

        memcpy(&bits, &stored, sizeof bits);
        asm volatile("st.global.b64 [%0], %1;" ::"l"(address), "l"(bits));
    } else {
        uint4 bits[sizeof stored / sizeof(uint4)];

        memcpy(bits, &stored, sizeof bits);
#pragma unroll
        for (int i = 0; i < int(TD_COUNT(bits)); i++) {
            store_bits(static_cast<uint4 *>(address) + i, bits[i]);
        }
    }
}

template <typename T, int N, typename Value>
__device__ inline void store_converted(T *address, const Value (&values)[N])
{
    packet<T, N> stored;

#pragma unroll
    for (int i = 0; i < N; i++) {
        stored.values[i] = convert<T>(values[i]);
    }
    store_whole(address, stored);
}

// Calls `function` with the data as a pointer to its own float type.
template <typename Function>
__device__ inline void visit_reals(void *data, td_dtype dtype, Function function)
{
    if (dtype == TD_BF16) {
        function(static_cast<nv_bfloat16 *>(data));
    } else if (dtype == TD_F16) {
        function(static_cast<half *>(data));
    } else if (dtype == TD_F32) {
        function(static_cast<float *>(data));
    } else {
        function(static_cast<double *>(data));
    }
}

// Takes the least significant digit, in base `size`, off a number.
__device__ inline int64_t take_digit(int64_t &number, int64_t size)
{
    const int64_t rest = uint64_t(number) / uint64_t(size);
    const int64_t digit = number - rest * size;

    number = rest;
    return digit;
}

// The lanes, a power of two, that share `items` so that each has about `per_lane`.
inline int lanes_for(int64_t items, int per_lane)
{
    int lanes = 1;

    while (lanes < WARP && 2 * lanes * per_lane <= items) {
        lanes *= 2;
    }
    return lanes;
}

// Those of the team of `lanes` that this thread is in.
__device__ inline unsigned team_mask(int lanes)
{
    return ALL_LANES >> (WARP - lanes) << (threadIdx.x % WARP & -lanes);
}

struct bundle_place {
    int64_t image;
    int64_t channel; // the first
    int64_t pixel;
};

// A view as a kernel's argument.
struct bundles : td_view {
    bool are_packets; // each is whole, and moves in one access
    int64_t pixels;
    int64_t per_pixel;

    bundles(const td_view &view)
        : td_view(view), pixels(td_view_pixels(&view)),
          per_pixel(TD_DIVIDE_UP(view.channels, TD_BUNDLE))
    {
        are_packets =
            channel_stride == 1 && (channels | image_stride | pixel_stride) % TD_BUNDLE == 0;
    }

    __host__ __device__ int64_t count() const
    {
        return images * pixels * per_pixel;
    }

    // Neighbouring threads take `abreast` bundles of a pixel, and then those of the next pixel.
    __device__ bundle_place place_of(int64_t index, int64_t abreast) const
    {
        const int64_t inner = take_digit(index, abreast);
        const int64_t pixel = take_digit(index, pixels);
        const int64_t outer = abreast == per_pixel ? 0 : take_digit(index, per_pixel / abreast);

        return {index, (outer * abreast + inner) * TD_BUNDLE, pixel};
    }

    // In the order in which they lie.
    __device__ bundle_place place_of(int64_t index) const
    {
        return place_of(index, are_packets ? per_pixel : 1);
    }

    __device__ void locate(int64_t (&at)[TD_IMAGE_AXES], int64_t pixel) const
    {
        at[2] = take_digit(pixel, sizes[2]);
        at[1] = sizes[0] == 1 ? pixel : take_digit(pixel, sizes[1]);
        at[0] = sizes[0] == 1 ? 0 : pixel;
    }

    __device__ int64_t pixel_at(int64_t z, int64_t y, int64_t x) const
    {
        return (z * sizes[1] + y) * sizes[2] + x;
    }

    __device__ int64_t offset_of(bundle_place place) const
    {
        return place.image * image_stride + place.channel * channel_stride +
               place.pixel * pixel_stride;
    }

    // The first channel must exist. Those beyond the last are 0.
    template <typename Value>
    __device__ void load(Value (&values)[TD_BUNDLE], bundle_place place) const
    {
        const int64_t offset = offset_of(place);
        const int present = int(TD_MIN(channels - place.channel, TD_BUNDLE));

        visit_reals(data, dtype, [&](const auto *elements) {
            if (are_packets) {
                load_values(values, elements + offset);
                return;
            }
            elements += offset;
#pragma unroll
            for (int i = 0; i < TD_BUNDLE; i++, elements += channel_stride) {
                values[i] = i < present ? convert<Value>(*elements) : 0;
            }
        });
    }

    template <typename Value>
    __device__ void store(bundle_place place, const Value (&values)[TD_BUNDLE]) const
    {
        const int64_t offset = offset_of(place);
        const int present = int(TD_MIN(channels - place.channel, TD_BUNDLE));

        visit_reals(data, dtype, [&](auto *elements) {
            using T = std::remove_pointer_t<decltype(elements)>;

            if (are_packets) {
                store_converted(elements + offset, values);
                return;
            }
            elements += offset;
#pragma unroll
            for (int i = 0; i < TD_BUNDLE; i++, elements += channel_stride) {
                if (i < present) {
                    *elements = convert<T>(values[i]);
                }
            }
        });
    }
};

// A planar batch as one image with all of its planes, so that bundles are full.
inline td_view planes_of(const td_tensor &image)
{
    td_view view = td_planar_view(&image);

    view.channels *= view.images;
    view.images = 1;
    return view;
}

#endif
