// Maximum and mean pooling. The lanes of a team share a large window.
#include "kernels/cuda/images/bundles.cuh"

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

} // namespace

td_status td_pooling_on_cuda(td_op_call *call, td_error *)
{
    const td_pooling pooling = td_pooling_of(call);
    const auto &[z, y, last] = pooling.windows;
    const bool is_large = double(z.taps) * y.taps * last.taps > TAPS_PER_LANE;

    // Sums of f64 keep the order that they have on the CPU.
    const int lanes = is_large && pooling.x.dtype != TD_F64 ? lanes_for(2 * last.taps - 1, 1) : 1;
    const pooling_job job = {
        planes_of(pooling.out), planes_of(pooling.x), {z, y, last}, pooling.kind, lanes};

    // A long sum needs more digits than f32 has.
    const bool is_wide = pooling.x.dtype == TD_F64 || (is_large && job.kind != TD_POOL_MAX);

    launch(call->cuda, is_wide ? pool<double> : pool<float>,
           {blocks_for(job.out.count() * job.lanes), OP_THREADS}, job);
    return TD_OK;
}
