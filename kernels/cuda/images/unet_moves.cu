// A U-Net's moves between two levels. A thread takes one bundle of a block of the upper level's
// pixels, which is 2 wide along each of the last `axes`.
#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/images/bundles.cuh"

namespace
{

constexpr int MAX_CORNERS = 1 << TD_IMAGE_AXES;

struct block_job {
    bundles upper;
    bundles lower;
    bundles blocks; // only its sizes count: the lower level's, but rounded up
    int axes;

    block_job(const td_view &upper_level, const td_view &lower_level, int halved_axes)
        : upper(upper_level), lower(lower_level), blocks(halved(upper_level, halved_axes)),
          axes(halved_axes)
    {
    }

    static td_view halved(td_view view, int axes)
    {
        for (int axis = TD_IMAGE_AXES - axes; axis < TD_IMAGE_AXES; axis++) {
            view.sizes[axis] = TD_DIVIDE_UP(view.sizes[axis], 2);
        }
        return view;
    }
};

struct block {
    bundle_place place; // at the lower level
    bool is_whole;      // or else the lower level has no pixel for it
    int64_t at[TD_IMAGE_AXES];

    __device__ block(const block_job &job, int64_t index)
        : place(job.blocks.place_of(index, job.blocks.per_pixel))
    {
        const int64_t *sizes = job.lower.sizes;

        job.blocks.locate(at, place.pixel);
        place.pixel = job.lower.pixel_at(at[0], at[1], at[2]);
        is_whole = at[0] < sizes[0] && at[1] < sizes[1] && at[2] < sizes[2];
    }

    // Calls `function(corner, place)` for each of its pixels at the upper level. An axis that is
    // not halved has size 1, and so no second corner.
    template <typename Function>
    __device__ void for_corners(const bundles &upper, Function function) const
    {
#pragma unroll
        for (int corner = 0; corner < MAX_CORNERS; corner++) {
            const int64_t z = 2 * at[0] + corner / 4;
            const int64_t y = 2 * at[1] + corner / 2 % 2;
            const int64_t x = 2 * at[2] + corner % 2;

            if (z < upper.sizes[0] && y < upper.sizes[1] && x < upper.sizes[2]) {
                function(corner, bundle_place{place.image, place.channel, upper.pixel_at(z, y, x)});
            }
        }
    }
};

template <typename T>
using bundle = packet<T, TD_BUNDLE>;

template <typename T>
__device__ inline bundle<T> *address_in(const bundles &view, bundle_place place)
{
    return reinterpret_cast<bundle<T> *>(static_cast<T *>(view.data) + view.offset_of(place));
}

// A NaN wins every comparison.
template <typename T>
__device__ inline T greater(T a, T b)
{
    if constexpr (is_half<T>) {
        return __hmax_nan(a, b);
    } else {
        return b > a || b != b ? b : a;
    }
}

template <typename T>
__global__ void halve(const __grid_constant__ block_job job, const __grid_constant__ bundles copy)
{
    const block own(job, thread_index());
    bundle<T> held[MAX_CORNERS];
    bundle<T> greatest;

    take_turn();
    if (thread_index() >= job.blocks.count()) {
        return;
    }
    own.for_corners(job.upper, [&](int corner, bundle_place place) {
        held[corner] = *address_in<T>(job.upper, place);
    });
    own.for_corners(job.upper, [&](int corner, bundle_place place) {
        store_whole(address_in<T>(copy, place), held[corner]);
#pragma unroll
        for (int i = 0; i < TD_BUNDLE; i++) {
            const T value = held[corner].values[i];

            greatest.values[i] = corner == 0 ? value : greater(greatest.values[i], value);
        }
    });
    if (own.is_whole) {
        store_whole(address_in<T>(job.lower, own.place), greatest);
    }
}

template <typename T>
__global__ void unfold(const __grid_constant__ block_job job)
{
    const block own(job, thread_index());
    bundle<T> held[MAX_CORNERS] = {};

    take_turn();
    if (thread_index() >= job.blocks.count()) {
        return;
    }
#pragma unroll
    for (int corner = 0; corner < MAX_CORNERS; corner++) {
        if (own.is_whole && corner < 1 << job.axes) {
            held[corner] = address_in<T>(job.lower, own.place)[corner * job.upper.per_pixel];
        }
    }
    own.for_corners(job.upper, [&](int corner, bundle_place place) {
        store_whole(address_in<T>(job.upper, place), held[corner]);
    });
}

// ---- Joining planar images ----

constexpr int JOINED_AT_ONCE = 4;

struct join_job {
    void *out;
    const void *x;
    const void *joined;
    int64_t count;
    long_divisor per_image;
    long_divisor sizes[TD_IMAGE_AXES];
    int64_t x_per_image;
    int64_t joined_per_image;
    int64_t joined_sizes[TD_IMAGE_AXES];

    template <typename Bits>
    __device__ Bits element(int64_t index) const
    {
        const int64_t image = index / per_image;
        int64_t rest = index % per_image;
        int64_t offset = 0;
        int64_t pitch = 1;
        bool exists = true;

        if (rest < x_per_image) {
            return static_cast<const Bits *>(x)[image * x_per_image + rest];
        }
        rest -= x_per_image;
#pragma unroll
        for (int axis = TD_IMAGE_AXES - 1; axis >= 0; axis--) {
            const int64_t at = rest % sizes[axis];

            exists &= at < joined_sizes[axis];
            offset += at * pitch;
            pitch *= joined_sizes[axis];
            rest = rest / sizes[axis];
        }
        offset += image * joined_per_image + rest * pitch;
        return exists ? static_cast<const Bits *>(joined)[offset] : 0;
    }
};

template <typename Bits>
__global__ void join(const __grid_constant__ join_job job)
{
    const int64_t first = int64_t(blockIdx.x) * JOINED_AT_ONCE * BUNDLE_THREADS + threadIdx.x;
    Bits held[JOINED_AT_ONCE];

    take_turn();
#pragma unroll
    for (int i = 0; i < JOINED_AT_ONCE; i++) {
        held[i] = job.element<Bits>(min(first + i * BUNDLE_THREADS, job.count - 1));
    }
#pragma unroll
    for (int i = 0; i < JOINED_AT_ONCE; i++) {
        if (first + i * BUNDLE_THREADS < job.count) {
            static_cast<Bits *>(job.out)[first + i * BUNDLE_THREADS] = held[i];
        }
    }
}

launch_shape shape_for(const block_job &job)
{
    return {unsigned(TD_DIVIDE_UP(job.blocks.count(), BUNDLE_THREADS)), BUNDLE_THREADS};
}

} // namespace

void td_cuda_halve(const td_cuda_lane *lane, const td_view *out, const td_view *copy,
                   const td_view *in, int axes)
{
    const block_job job(*in, *out, axes);

    with_float_type(in->dtype, [&](auto type) {
        launch(lane, halve<decltype(type)>, shape_for(job), job, bundles(*copy));
    });
}

void td_cuda_unfold(const td_cuda_lane *lane, const td_view *out, const td_view *in, int axes)
{
    const block_job job(*out, *in, axes);
    const size_t size = td_dtype_size(in->dtype);

    launch(lane,
           size == 2   ? unfold<uint16_t>
           : size == 4 ? unfold<uint32_t>
                       : unfold<uint64_t>,
           shape_for(job), job);
}

void td_cuda_join(const td_cuda_lane *lane, const td_tensor *out, const td_tensor *x,
                  const td_tensor *joined)
{
    const td_view whole = td_planar_view(out);
    const td_view later = td_planar_view(joined);
    const join_job job = {out->data,
                          x->data,
                          joined->data,
                          whole.images * whole.image_stride,
                          whole.image_stride,
                          {whole.sizes[0], whole.sizes[1], whole.sizes[2]},
                          whole.image_stride - later.channels * whole.channel_stride,
                          later.image_stride,
                          {later.sizes[0], later.sizes[1], later.sizes[2]}};
    const unsigned blocks = unsigned(TD_DIVIDE_UP(job.count, JOINED_AT_ONCE * BUNDLE_THREADS));

    launch(lane, td_dtype_size(out->dtype) == 2 ? join<uint16_t> : join<uint32_t>,
           {blocks, BUNDLE_THREADS}, job);
}
