// Resampling, by the nearest input or linearly: of planes, and of images in any order.
#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/images/bundles.cuh"

namespace
{

// Finding a pixel's sources is more work than a bundle is. So where there are enough bundles, a
// thread takes up to this many of one pixel.
constexpr int MAX_REPEATS = 16;
constexpr int THREADS_AT_ONCE = 4096; // for each multiprocessor

struct resampling_job {
    bundles firsts; // the channels of `out` at which threads begin
    bundles out;
    bundles x;
    td_resampled_axis axes[TD_IMAGE_AXES];
};

// An input with no share is not read: it may lie beyond the image, or be infinite.
template <typename Value>
__device__ inline void blend(Value (&blended)[TD_BUNDLE], const bundles &x, bundle_place place,
                             const td_source_place (&sources)[TD_IMAGE_AXES])
{
    const auto weight_of = [&](int axis, int next) {
        return Value(next ? sources[axis].share : 1 - sources[axis].share);
    };

    // Adding to this changes no value, and not even the sign of a zero.
#pragma unroll
    for (int c = 0; c < TD_BUNDLE; c++) {
        blended[c] = Value(-0.0);
    }
    for (int i = 0; i <= (sources[0].share > 0); i++) {
        for (int j = 0; j <= (sources[1].share > 0); j++) {
            for (int k = 0; k <= (sources[2].share > 0); k++) {
                const Value weight = weight_of(0, i) * weight_of(1, j) * weight_of(2, k);
                Value values[TD_BUNDLE];

                place.pixel =
                    x.pixel_at(sources[0].first + i, sources[1].first + j, sources[2].first + k);
                x.load(values, place);
#pragma unroll
                for (int c = 0; c < TD_BUNDLE; c++) {
                    blended[c] += values[c] * weight;
                }
            }
        }
    }
}

template <typename Value>
__global__ void resample(const __grid_constant__ resampling_job job)
{
    take_turn();
    for (int64_t i = thread_index(); i < job.firsts.count(); i += thread_count()) {
        bundle_place place = job.firsts.place_of(i);
        int64_t at[TD_IMAGE_AXES];
        td_source_place sources[TD_IMAGE_AXES];
        bool is_covered = true;

        job.out.locate(at, place.pixel);
#pragma unroll
        for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
            sources[axis] = td_source_of(&job.axes[axis], at[axis]);
            is_covered &= at[axis] < job.axes[axis].outputs;
        }
        for (; place.channel < job.out.channels; place.channel += job.firsts.channels) {
            Value values[TD_BUNDLE] = {};

            if (is_covered) {
                blend(values, job.x, place, sources);
            }
            job.out.store(place, values);
        }
    }
}

// ---- Planar images whose depth stays ----

constexpr int LINES_IN_FLIGHT = 4;
constexpr int MOST_LINES = 16;     // for each thread
constexpr int BUSY_THREADS = 1024; // on each multiprocessor, before any takes more lines

// A line is a row of any plane. A block takes some columns of some lines.
struct line_job {
    td_resampled_axis y;
    td_resampled_axis x;
    divisor rows;
    divisor across;   // blocks
    divisor columns;  // in a block
    unsigned abreast; // lines that a block's threads take at a time
    unsigned lines;
    int lines_per_thread;
};

template <typename Value>
__device__ inline Value mix(Value first, Value next, Value share, Value rest)
{
    return share > 0 ? first * rest + next * share : first;
}

// Dividing 0 is slow, and the first output's nearest input is the first.
template <bool Linear>
__device__ inline td_source_place source_of(td_resampled_axis axis, unsigned output)
{
    axis.linear = Linear;

    const td_source_place source = td_source_of(&axis, Linear ? output : max(output, 1u));
    return Linear ? source : td_source_place{output ? source.first : 0, 0};
}

// Each thread works out the sources of its own column, and of one line for the whole block.
template <typename T, bool Linear>
__global__ void __launch_bounds__(OP_THREADS)
    resample_lines(T *out, const T *in, const __grid_constant__ line_job job)
{
    using Value = compute_type<T>;
    struct alignas(16) line_source {
        unsigned first;
        unsigned next;
        Value share;
        Value rest;
    };
    __shared__ line_source sources[OP_THREADS];
    const unsigned width = unsigned(job.x.outputs);
    const unsigned pitch = unsigned(job.x.inputs);
    const unsigned in_block = job.lines_per_thread * job.abreast;
    const unsigned top = blockIdx.x / job.across * in_block;
    const unsigned column = blockIdx.x % job.across * job.columns.value + threadIdx.x % job.columns;
    const unsigned own = threadIdx.x / job.columns;
    const td_source_place x = source_of<Linear>(job.x, min(column, width - 1));
    const unsigned left = unsigned(x.first);
    const unsigned right = left + (x.share > 0);
    const Value share = Value(x.share);
    const Value rest = Value(1 - x.share);

    for (unsigned i = threadIdx.x; i < in_block; i += blockDim.x) {
        const unsigned line = min(top + i, job.lines - 1);
        const td_source_place y = source_of<Linear>(job.y, line % job.rows);
        const unsigned first =
            (line / job.rows * unsigned(job.y.inputs) + unsigned(y.first)) * pitch;

        sources[i] = {first, first + (y.share > 0 ? pitch : 0), Value(y.share), Value(1 - y.share)};
    }
    __syncthreads();

    const unsigned end = column < width ? min(job.lines - top, in_block) : 0;
    take_turn();
    for (unsigned start = own; start < end; start += LINES_IN_FLIGHT * job.abreast) {
        T values[LINES_IN_FLIGHT];

#pragma unroll
        for (int u = 0; u < LINES_IN_FLIGHT; u++) {
            const line_source y = sources[min(start + u * job.abreast, in_block - 1)];
            const auto along = [&](unsigned row) {
                return mix(convert<Value>(in[row + left]), convert<Value>(in[row + right]), share,
                           rest);
            };

            values[u] = Linear ? convert<T>(mix(along(y.first), along(y.next), y.share, y.rest))
                               : in[y.first + left];
        }
#pragma unroll
        for (int u = 0; u < LINES_IN_FLIGHT; u++) {
            if (start + u * job.abreast < end) {
                out[(top + start + u * job.abreast) * width + column] = values[u];
            }
        }
    }
}

bool fits_lines(const td_resampling &resampling)
{
    return td_image_size(&resampling.x, 0) == td_image_size(&resampling.out, 0) &&
           TD_MAX(td_element_count(&resampling.x), td_element_count(&resampling.out)) <= INT32_MAX;
}

void launch_lines(const td_cuda_lane *lane, const td_resampling &resampling)
{
    const int64_t count = td_element_count(&resampling.out);
    line_job job = {};

    job.y = td_resampled_axis_of(&resampling, 1);
    job.x = td_resampled_axis_of(&resampling, 2);
    job.rows = unsigned(job.y.outputs);
    job.across = unsigned(TD_DIVIDE_UP(job.x.outputs, OP_THREADS));
    job.lines = unsigned(count / job.x.outputs);

    const unsigned even = unsigned(TD_DIVIDE_UP(job.x.outputs, job.across.value));
    const unsigned columns = job.across.value > 1 ? TD_ROUND_UP(even, WARP) : even;
    const unsigned rows = OP_THREADS / columns;
    const int64_t filling = TD_DIVIDE_UP(count, lane->multiprocessors * BUSY_THREADS);

    job.columns = columns;
    job.abreast = rows;
    job.lines_per_thread =
        int(TD_MIN(TD_MIN(TD_ROUND_UP(filling, LINES_IN_FLIGHT), MOST_LINES), OP_THREADS / rows));
    with_float_type(resampling.x.dtype, [&](auto type) {
        using T = decltype(type);
        const launch_shape shape = {job.across.value *
                                        TD_DIVIDE_UP(job.lines, rows * job.lines_per_thread),
                                    int(columns * rows)};

        launch(lane, resampling.linear ? resample_lines<T, true> : resample_lines<T, false>, shape,
               static_cast<T *>(resampling.out.data), static_cast<const T *>(resampling.x.data),
               job);
    });
}

} // namespace

void td_cuda_resample(const td_cuda_lane *lane, const td_view *out, const td_view *x,
                      const td_resampling *resampling)
{
    const bundles all = *out;
    const int64_t repeats = all.count() / (lane->multiprocessors * THREADS_AT_ONCE);
    const int64_t firsts = TD_DIVIDE_UP(all.per_pixel, TD_MAX(TD_MIN(repeats, MAX_REPEATS), 1));

    // Neighbouring threads should fill whole cache lines.
    const int64_t abreast = TD_MIN(TD_MAX(firsts, all.are_packets ? 8 : 1), all.per_pixel);
    resampling_job job = {td_view_channels(*out, 0, abreast * TD_BUNDLE), all, *x, {}};

    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        job.axes[axis] = td_resampled_axis_of(resampling, axis);
    }
    launch(lane, x->dtype == TD_F64 ? resample<double> : resample<float>,
           {blocks_for(job.firsts.count()), OP_THREADS}, job);
}

void td_cuda_resample_planes(const td_cuda_lane *lane, const td_resampling *resampling)
{
    const td_view out = planes_of(resampling->out);
    const td_view x = planes_of(resampling->x);

    if (fits_lines(*resampling)) {
        launch_lines(lane, *resampling);
    } else {
        td_cuda_resample(lane, &out, &x, resampling);
    }
}

td_status td_upsample_on_cuda(td_op_call *call, td_error *)
{
    const td_resampling resampling = td_resampling_of(call);

    td_cuda_resample_planes(call->cuda, &resampling);
    return TD_OK;
}
