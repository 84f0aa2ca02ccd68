// batch_norm, group_norm and their gradients: sums over pieces of x in f64, then each set's
// statistics from its pieces, and then a pass over the elements. Every sum has a fixed order.
#include "kernels/cuda/images/bundles.cuh"
#include "kernels/ops/shapes/channel_norm.h"

namespace
{

constexpr int RUN = 8;              // elements in one access, where planes are aligned to that
constexpr int PIECE = 4096;         // the most elements of a plane in one piece
constexpr int IMAGES_IN_PIECE = 32; // the most

// With d = x - the set's center: the sums of d, d * d, grad and grad * d.
struct sums {
    double plain;
    double squared;
    double grad;
    double weighted;

    __device__ void add(const sums &other, double gain = 1)
    {
        plain += other.plain;
        squared += other.squared;
        grad += other.grad * gain;
        weighted += other.weighted * gain;
    }

    __device__ void add_up(int lanes)
    {
        const auto across = [&](double value, int bit) {
            return __shfl_xor_sync(team_mask(lanes), value, bit);
        };

        for (int bit = 1; bit < lanes; bit *= 2) {
            add({across(plain, bit), across(squared, bit), across(grad, bit),
                 across(weighted, bit)});
        }
    }
};

// normalized = (x - center - remainder) * scale. A gradient loses level + slope * (x - the mean).
struct moments {
    double center;
    double remainder;
    double scale;
    double level;
    double slope;
};

struct piece {
    int64_t band;
    int64_t channel;
    int64_t chunk;
};

// Pieces are [bands of images, channels, chunks of a plane]. A team of lanes takes one.
struct norm_job : td_channel_norm {
    td_tensor outputs[TD_MAX_OP_OUTPUTS];
    double eps;
    double momentum;
    int64_t sets;
    int64_t band_images;
    int64_t bands;
    int64_t chunks;
    int lanes;
    bool has_centers; // from an earlier round
    sums *of_pieces;
    moments *of_sets;

    __host__ __device__ int64_t pieces() const
    {
        return bands * channels * chunks;
    }

    __device__ piece piece_at(int64_t index) const
    {
        const int64_t chunk = take_digit(index, chunks);
        const int64_t channel = take_digit(index, channels);

        return {index, channel, chunk};
    }

    __device__ int64_t set_of(piece at) const
    {
        return groups ? at.band * groups + at.channel / (channels / groups) : at.channel;
    }

    __device__ int64_t planes_in_a_set() const
    {
        return groups ? channels / groups : batch;
    }

    // The number of a channel's i'th piece.
    __device__ int64_t along_channel(int64_t channel, int64_t i) const
    {
        const int64_t chunk = take_digit(i, chunks);

        return (i * channels + channel) * chunks + chunk;
    }

    // Calls `function` with the offset of each of this lane's runs of N.
    template <int N, typename Function>
    __device__ void for_runs(piece at, Function function) const
    {
        const int length = int(TD_MIN(plane - at.chunk * PIECE, PIECE));
        const int64_t end = TD_MIN((at.band + 1) * band_images, batch);

        for (int64_t image = at.band * band_images; image < end; image++) {
            const int64_t first = (image * channels + at.channel) * plane + at.chunk * PIECE;

            for (int i = (threadIdx.x & (lanes - 1)) * N; i < length; i += lanes * N) {
                function(first + i);
            }
        }
    }
};

template <int N, typename Value>
__device__ inline void load_run(Value (&values)[N], const td_tensor &tensor, int64_t offset)
{
    visit_reals(tensor.data, tensor.dtype,
                [&](const auto *elements) { load_values(values, elements + offset); });
}

template <int N, typename Value>
__device__ inline void store_run(const td_tensor &tensor, int64_t offset, const Value (&values)[N])
{
    visit_reals(tensor.data, tensor.dtype,
                [&](auto *elements) { store_converted(elements + offset, values); });
}

__device__ inline double value_at(const td_tensor &tensor, int64_t index, double fallback)
{
    double value[] = {fallback};

    if (tensor.dtype != TD_DTYPE_NONE) {
        load_run(value, tensor, index);
    }
    return value[0];
}

// Writes one channel's value to the second output, and one to the third.
__device__ inline void write_pair(const norm_job &job, int64_t channel, double second, double third)
{
    store_run<1, double>(job.outputs[1], channel, {second});
    store_run<1, double>(job.outputs[2], channel, {third});
}

// Distances from a value near the mean keep the digits that a large mean would lose.
__device__ inline double center_of(const norm_job &job, int64_t set)
{
    if (!job.measures) {
        return value_at(job.running_mean, set, 0);
    }
    if (job.batch * job.plane == 0) {
        return 0;
    }

    const int64_t first = set * (job.groups ? job.planes_in_a_set() : 1) * job.plane;
    const double center = job.has_centers ? job.of_sets[set].center + job.of_sets[set].remainder
                                          : value_at(job.x, first, 0);
    return isfinite(center) ? center : 0;
}

template <int N>
__global__ void sum_pieces(const __grid_constant__ norm_job job)
{
    take_turn();
    for (int64_t i = thread_index() / job.lanes; i < job.pieces();
         i += thread_count() / job.lanes) {
        const piece at = job.piece_at(i);
        const double center = center_of(job, job.set_of(at));
        sums own = {};

        job.for_runs<N>(at, [&](int64_t offset) {
            double x[N];
            double grad[N] = {};

            load_run(x, job.x, offset);
            if (job.grad.dtype != TD_DTYPE_NONE) {
                load_run(grad, job.grad, offset);
            }
#pragma unroll
            for (int k = 0; k < N; k++) {
                const double distance = x[k] - center;

                own.add({distance, distance * distance, grad[k], grad[k] * distance});
            }
        });
        own.add_up(job.lanes);
        if (threadIdx.x % job.lanes == 0) {
            job.of_pieces[i] = own;
        }
    }
}

// The gradient's sums are of grad times gamma.
__device__ inline sums sum_set(const norm_job &job, int64_t set)
{
    const int64_t count = (job.groups ? job.planes_in_a_set() : job.bands) * job.chunks;
    sums total = {};

    for (int64_t i = threadIdx.x % WARP; i < count; i += WARP) {
        const int64_t index = job.groups ? set * count + i : job.along_channel(set, i);

        total.add(job.of_pieces[index], value_at(job.gamma, job.piece_at(index).channel, 1));
    }
    total.add_up(WARP);
    return total;
}

// The running variance is the unbiased one. With none so far, the batch's statistics start them.
__device__ inline void update_running(const norm_job &job, int64_t channel, double mean,
                                      double variance)
{
    const double count = double(job.batch * job.plane);
    const double old_mean = value_at(job.running_mean, channel, NAN);
    const double old_variance = value_at(job.running_var, channel, NAN);
    const double unbiased = variance * count / (count - 1);

    if (!job.measures || count == 0) {
        write_pair(job, channel, old_mean, old_variance);
    } else if (job.running_mean.dtype == TD_DTYPE_NONE) {
        write_pair(job, channel, mean, unbiased);
    } else {
        write_pair(job, channel, old_mean * (1 - job.momentum) + mean * job.momentum,
                   old_variance * (1 - job.momentum) + unbiased * job.momentum);
    }
}

// A warp takes a set.
__global__ void settle_sets(const __grid_constant__ norm_job job)
{
    take_turn();
    for (int64_t set = thread_index() / WARP; set < job.sets; set += thread_count() / WARP) {
        moments own = {center_of(job, set), 0, 0, 0, 0};
        const sums total = job.measures ? sum_set(job, set) : sums{};
        const double count = double(job.planes_in_a_set() * job.plane);
        const double offset = job.measures ? total.plain / count : 0;
        const double spread = job.measures ? total.squared / count - offset * offset
                                           : value_at(job.running_var, set, 0);
        const double variance = job.measures && spread < 0 ? 0 : spread;

        own.remainder = offset;
        own.scale = 1 / sqrt(variance + job.eps);
        own.level = total.grad / count;
        own.slope = (total.weighted - offset * total.grad) / count * own.scale * own.scale;
        if (threadIdx.x % WARP == 0) {
            job.of_sets[set] = own;
            if (!job.groups && job.grad.dtype == TD_DTYPE_NONE) {
                update_running(job, set, own.center + offset, variance);
            }
        }
    }
}

// The gradients of gamma and beta. A warp takes a channel.
__global__ void sum_channels(const __grid_constant__ norm_job job)
{
    take_turn();
    for (int64_t c = thread_index() / WARP; c < job.channels; c += thread_count() / WARP) {
        sums total = {};

        for (int64_t i = threadIdx.x % WARP; i < job.bands * job.chunks; i += WARP) {
            const int64_t index = job.along_channel(c, i);
            const sums part = job.of_pieces[index];
            const moments own = job.of_sets[job.set_of(job.piece_at(index))];

            total.add({0, 0, part.grad, (part.weighted - own.remainder * part.grad) * own.scale});
        }
        total.add_up(WARP);
        if (threadIdx.x % WARP == 0) {
            write_pair(job, c, total.weighted, total.grad);
        }
    }
}

template <typename Value, int N>
__global__ void finish_pieces(const __grid_constant__ norm_job job)
{
    take_turn();
    for (int64_t i = thread_index() / job.lanes; i < job.pieces();
         i += thread_count() / job.lanes) {
        const piece at = job.piece_at(i);
        const moments own = job.of_sets[job.set_of(at)];
        const Value mean = Value(own.center + own.remainder);
        const Value remainder = isfinite(mean) ? Value(own.center - mean + own.remainder) : 0;
        const Value gain = Value(own.scale * value_at(job.gamma, at.channel, 1));
        const Value shift = Value(value_at(job.beta, at.channel, 0));
        const Value level = Value(own.level * own.scale);
        const Value slope = Value(own.slope * own.scale);
        const bool is_gradient = job.grad.dtype != TD_DTYPE_NONE;

        job.for_runs<N>(at, [&](int64_t offset) {
            Value x[N];
            Value grad[N] = {};

            load_run(x, job.x, offset);
            if (is_gradient) {
                load_run(grad, job.grad, offset);
            }
#pragma unroll
            for (int k = 0; k < N; k++) {
                const Value centered = x[k] - mean - remainder;
                const Value taken = job.measures ? level + centered * slope : 0;

                x[k] = is_gradient ? grad[k] * gain - taken : centered * gain + shift;
            }
            store_run(job.outputs[0], offset, x);
        });
    }
}

norm_job job_of(const td_op_call *call)
{
    norm_job job = {};

    static_cast<td_channel_norm &>(job) = td_channel_norm_of(call);
    memcpy(job.outputs, call->outputs, sizeof job.outputs);
    job.eps = call->attributes.eps;
    job.momentum = call->attributes.momentum;
    job.sets = job.groups ? job.batch * job.groups : job.channels;

    // Small planes of a batch norm go together, so that their sums take less room than they do.
    job.band_images = job.groups ? 1 : TD_MAX(IMAGES_IN_PIECE / TD_MAX(job.plane, 1), 1);
    job.bands = TD_DIVIDE_UP(job.batch, job.band_images);
    job.chunks = TD_DIVIDE_UP(job.plane, PIECE);
    job.lanes = lanes_for(job.plane, job.plane % RUN == 0 ? 2 * RUN : 2);
    return job;
}

} // namespace

td_status td_channel_norm_on_cuda(td_op_call *call, td_error *error)
{
    norm_job job = job_of(call);
    const bool is_gradient = td_is_present(&job.grad);
    const bool is_aligned = job.plane % RUN == 0;
    const bool is_wide = job.x.dtype == TD_F64 || job.grad.dtype == TD_F64;
    const auto run = [&](void (*kernel)(norm_job), int64_t threads) {
        launch(call->cuda, kernel, {blocks_for(threads), OP_THREADS}, job);
    };

    TD_TRY(call->workspace(call, &job.of_pieces, job.pieces() * sizeof(sums), error));
    TD_TRY(call->workspace(call, &job.of_sets, job.sets * sizeof(moments), error));

    // The sums of f64 have no digits to spare, so they are taken again around the mean.
    for (int round = 0; round < (job.measures && is_wide ? 2 : 1); round++) {
        job.has_centers = round > 0;
        if (job.measures || is_gradient) {
            run(is_aligned ? sum_pieces<RUN> : sum_pieces<1>, job.pieces() * job.lanes);
        }
        run(settle_sets, job.sets * WARP);
    }
    if (is_gradient) {
        run(sum_channels, job.channels * WARP);
    }
    run(is_wide      ? finish_pieces<double, 1>
        : is_aligned ? finish_pieces<float, RUN>
                     : finish_pieces<float, 1>,
        job.pieces() * job.lanes);
    return TD_OK;
}
