// Maximum and mean pooling. A thread takes a few small windows that lie one below the other, and
// the lanes of a team share any other window.
#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/images/bundles.cuh"
#include "kernels/cuda/ops/lookahead.cuh"

namespace
{

constexpr int TAPS_PER_LANE = 16;

struct pooling_job {
    bundles out;
    bundles x;
    td_window windows[TD_IMAGE_AXES];
    td_pooling_kind kind;
    int lanes;
};

// A NaN wins every comparison.
template <typename Value>
__device__ inline Value combine(Value a, Value b, td_pooling_kind kind)
{
    if (kind != TD_POOL_MAX) {
        return a + b;
    }
    return b > a || b != b ? b : a;
}

template <typename Value>
__device__ inline void pool_window(Value (&pooled)[TD_BUNDLE], const pooling_job &job,
                                   bundle_place place, const td_cover (&covers)[TD_IMAGE_AXES])
{
    const auto &[z, y, x] = covers;

    for (int64_t i = 0; i < z.count; i++) {
        for (int64_t j = 0; j < y.count; j++) {
            for (int64_t k = threadIdx.x & (job.lanes - 1); k < x.count; k += job.lanes) {
                Value values[TD_BUNDLE];

                place.pixel = job.x.pixel_at(z.first + i * z.step, y.first + j * y.step,
                                             x.first + k * x.step);
                job.x.load(values, place);
#pragma unroll
                for (int c = 0; c < TD_BUNDLE; c++) {
                    pooled[c] = combine(pooled[c], values[c], job.kind);
                }
            }
        }
    }
}

template <typename Value>
__global__ void pool(const __grid_constant__ pooling_job job)
{
    const int shift = __ffs(job.lanes) - 1;

    take_turn();
    for (int64_t i = thread_index() >> shift; i < job.out.count(); i += thread_count() >> shift) {
        const bundle_place place = job.out.place_of(i);
        int64_t at[TD_IMAGE_AXES];
        td_cover covers[TD_IMAGE_AXES];
        Value pooled[TD_BUNDLE];
        Value counted = 1;

        job.out.locate(at, place.pixel);
#pragma unroll
        for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
            covers[axis] = td_cover_of(&job.windows[axis], job.kind, job.x.sizes[axis], at[axis]);
            counted *= Value(covers[axis].counted);
        }
#pragma unroll
        for (int c = 0; c < TD_BUNDLE; c++) {
            pooled[c] = job.kind == TD_POOL_MAX ? -INFINITY : 0;
        }
        pool_window(pooled, job, place, covers);
        for (int bit = 1; bit < job.lanes; bit *= 2) {
#pragma unroll
            for (int c = 0; c < TD_BUNDLE; c++) {
                const Value other = __shfl_xor_sync(team_mask(job.lanes), pooled[c], bit);

                pooled[c] = combine(pooled[c], other, job.kind);
            }
        }
#pragma unroll
        for (int c = 0; c < TD_BUNDLE && job.kind != TD_POOL_MAX; c++) {
            pooled[c] /= counted;
        }
        if ((threadIdx.x & (job.lanes - 1)) == 0) {
            job.out.store(place, pooled);
        }
    }
}

void launch_teams(const td_cuda_lane *lane, const td_pooling &pooling)
{
    const auto &[z, y, last] = pooling.windows;
    const bool is_large = double(z.taps) * y.taps * last.taps > TAPS_PER_LANE;

    // Sums of f64 keep the order that they have on the CPU.
    const int lanes = is_large && pooling.x.dtype != TD_F64 ? lanes_for(2 * last.taps - 1, 1) : 1;
    const pooling_job job = {
        planes_of(pooling.out), planes_of(pooling.x), {z, y, last}, pooling.kind, lanes};

    // A long sum needs more digits than f32 has.
    const bool is_wide = pooling.x.dtype == TD_F64 || (is_large && job.kind != TD_POOL_MAX);

    launch(lane, is_wide ? pool<double> : pool<float>,
           {blocks_for(job.out.count() * job.lanes), OP_THREADS}, job);
}

// ---- Small windows on planes ----

constexpr int MOST_STRIP_TAPS = 8; // along either axis
constexpr int STRIP = 4;           // the most outputs of a thread

struct strip_axis {
    int inputs;
    int outputs;
    int taps;
    int stride;
    int padding;

    // What a mean divides by, for the window that begins at `start`.
    __device__ int counted(int start, bool with_padding) const
    {
        return with_padding ? min(taps, inputs + padding - start)
                            : min(start + taps, inputs) - max(start, 0);
    }
};

struct strip_job {
    strip_axis y;
    strip_axis x;
    divisor columns;
    divisor strips; // in a plane
    int height;     // of a strip
    unsigned threads;
    bool asks_early;
    bool counts_padding;
};

// Each row of the input is pooled along x once, and then joins every window that has it.
template <typename T, int Taps, td_pooling_kind Kind>
__global__ void __launch_bounds__(OP_THREADS)
    pool_strips(T *out, const T *in, const __grid_constant__ strip_job job)
{
    using Value = compute_type<T>;
    constexpr int ROWS = Taps * sizeof(Value) <= 20 ? 4 : 2; // on their way together
    const T nothing = convert<T>(Kind == TD_POOL_MAX ? -INFINITY : 0.0f);
    const unsigned i = min(blockIdx.x * OP_THREADS + threadIdx.x, job.threads - 1);
    const int column = i % job.columns;
    const int first = i / job.columns % job.strips * job.height;
    const int64_t plane = i / job.columns / job.strips;
    const int height = min(job.y.outputs - first, job.height);
    const int left = column * job.x.stride - job.x.padding;
    const int top = first * job.y.stride - job.y.padding;
    const int begin = max(top, 0);
    const int end = min(top + (height - 1) * job.y.stride + job.y.taps, job.y.inputs);
    const T *row = in + (plane * job.y.inputs + begin) * job.x.inputs + left;
    bool is_inside[Taps];
    Value pooled[STRIP];

#pragma unroll
    for (int k = 0; k < Taps; k++) {
        is_inside[k] = k < job.x.taps && unsigned(left + k) < unsigned(job.x.inputs);
    }
#pragma unroll
    for (int s = 0; s < STRIP; s++) {
        pooled[s] = convert<Value>(nothing);
    }
    if (job.asks_early) {
        const T *ahead = row + max(-left, 0);

        for (int y = begin; y < end; y++, ahead += job.x.inputs) {
            prefetch(ahead);
        }
    }
    take_turn();
#pragma unroll 1
    for (int y = begin; y < end; y += ROWS) {
        T values[ROWS][Taps];

#pragma unroll
        for (int j = 0; j < ROWS; j++) {
#pragma unroll
            for (int k = 0; k < Taps; k++) {
                values[j][k] = is_inside[k] ? row[k] : nothing;
            }
            row += y + j + 1 < end ? job.x.inputs : 0;
        }
#pragma unroll
        for (int j = 0; j < ROWS; j++) {
            const int down = y + j < end ? y + j - top : -1;
            Value across = convert<Value>(values[j][0]);

#pragma unroll
            for (int k = 1; k < Taps; k++) {
                across = combine(across, convert<Value>(values[j][k]), Kind);
            }
#pragma unroll
            for (int s = 0; s < STRIP; s++) {
                if (unsigned(down - s * job.y.stride) < unsigned(job.y.taps)) {
                    pooled[s] = combine(pooled[s], across, Kind);
                }
            }
        }
    }

    T *target = out + (plane * job.y.outputs + first) * job.x.outputs + column;
#pragma unroll
    for (int s = 0; s < STRIP; s++, target += job.x.outputs) {
        if (s < height && blockIdx.x * OP_THREADS + threadIdx.x < job.threads) {
            if (Kind != TD_POOL_MAX) {
                pooled[s] /= Value(job.x.counted(left, job.counts_padding) *
                                   job.y.counted(top + s * job.y.stride, job.counts_padding));
            }
            *target = convert<T>(pooled[s]);
        }
    }
}

bool fits_strips(const td_pooling &pooling)
{
    constexpr int64_t LONGEST = 1 << 30;
    const td_window &z = pooling.windows[0];
    bool fits = z.taps == 1 && z.stride == 1 && td_element_count(&pooling.out) <= INT32_MAX;

    for (int axis = 1; axis < TD_IMAGE_AXES; axis++) {
        const td_window &window = pooling.windows[axis];

        fits &= window.taps <= MOST_STRIP_TAPS && window.stride <= MOST_STRIP_TAPS &&
                window.dilation == 1 && td_image_size(&pooling.x, axis) <= LONGEST;
    }
    return fits;
}

template <typename T, td_pooling_kind Kind>
auto strip_kernel(int taps)
{
    return taps <= 2   ? pool_strips<T, 2, Kind>
           : taps == 3 ? pool_strips<T, 3, Kind>
           : taps <= 5 ? pool_strips<T, 5, Kind>
                       : pool_strips<T, MOST_STRIP_TAPS, Kind>;
}

void launch_strips(const td_cuda_lane *lane, const td_pooling &pooling)
{
    constexpr int BUSY_THREADS =
        768; // on each multiprocessor, before any takes more than one output
    const auto along = [&](int axis) {
        const td_window &window = pooling.windows[axis];

        return strip_axis{int(td_image_size(&pooling.x, axis)),
                          int(td_image_size(&pooling.out, axis)), int(window.taps),
                          int(window.stride), int(window.padding)};
    };
    const int64_t outputs = td_element_count(&pooling.out);
    strip_job job = {};

    job.y = along(1);
    job.x = along(2);
    job.height = int(TD_MIN(TD_DIVIDE_UP(outputs, lane->multiprocessors * BUSY_THREADS), STRIP));
    job.columns = job.x.outputs;
    job.strips = TD_DIVIDE_UP(job.y.outputs, job.height);
    job.threads = unsigned(outputs / job.y.outputs * job.strips.value);
    job.asks_early = pays_to_ask_early(td_tensor_bytes(&pooling.x));
    job.counts_padding = pooling.kind == TD_POOL_MEAN_WITH_PADDING;
    with_float_type(pooling.x.dtype, [&](auto type) {
        using T = decltype(type);

        launch(lane,
               pooling.kind == TD_POOL_MAX ? strip_kernel<T, TD_POOL_MAX>(job.x.taps)
                                           : strip_kernel<T, TD_POOL_MEAN>(job.x.taps),
               {TD_DIVIDE_UP(job.threads, OP_THREADS), OP_THREADS},
               static_cast<T *>(pooling.out.data), static_cast<const T *>(pooling.x.data), job);
    });
}

} // namespace

void td_cuda_pool_planes(const td_cuda_lane *lane, const td_pooling *pooling)
{
    (fits_strips(*pooling) ? launch_strips : launch_teams)(lane, *pooling);
}

td_status td_pooling_on_cuda(td_op_call *call, td_error *)
{
    const td_pooling pooling = td_pooling_of(call);

    td_cuda_pool_planes(call->cuda, &pooling);
    return TD_OK;
}
