// Resampling, by the nearest input or linearly.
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

td_status td_upsample_on_cuda(td_op_call *call, td_error *)
{
    const td_resampling resampling = td_resampling_of(call);
    const td_view out = planes_of(resampling.out);
    const td_view x = planes_of(resampling.x);

    td_cuda_resample(call->cuda, &out, &x, &resampling);
    return TD_OK;
}
