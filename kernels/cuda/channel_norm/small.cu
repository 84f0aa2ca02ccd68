// The time of a small norm is that of its instructions, one after the other. So this kernel has no
// loop, no packets and no dtype to learn as it runs.
#include "kernels/cuda/channel_norm/small.cuh"

#include "kernels/cuda/channel_norm/statistics.cuh"
#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/ops/elements.cuh"

namespace
{

constexpr int DEPTH = 4; // elements for each thread
constexpr int MOST_THREADS = 1024;
constexpr int MOST_ELEMENTS = 1 << 19; // with more, packets are quicker

template <typename T>
struct small_job {
    using Value = compute_type<T>;

    const T *x;
    const T *grad;
    const Value *running_mean; // each vector may be NULL
    const Value *running_var;
    const Value *gamma;
    const Value *beta;
    T *out;
    Value *pairs[2];
    divisor plane;
    unsigned gap; // from the end of a channel's plane to the start of its next one
    unsigned count;
    norm_settings settings;
};

// A block takes a channel or, if it needs no sums, a part of one.
template <typename T, bool Gradient>
__global__ void __launch_bounds__(MOST_THREADS)
    normalize_small(const __grid_constant__ small_job<T> job)
{
    using Value = compute_type<T>;
    const norm_settings &settings = job.settings;
    const unsigned start = blockIdx.x * job.plane.value;
    const unsigned own = blockIdx.y * DEPTH * blockDim.x + threadIdx.x;
    const auto is_own = [&](int u) { return own + u * blockDim.x < job.count; };
    const auto of_channel = [](const Value *vector, Value fallback) {
        return vector ? vector[blockIdx.x] : fallback;
    };
    unsigned offsets[DEPTH];
    Value x[DEPTH];
    Value grad[DEPTH];

#pragma unroll
    for (int u = 0; u < DEPTH; u++) {
        const unsigned i = min(own + u * blockDim.x, job.count - 1);

        offsets[u] = start + i + i / job.plane * job.gap;
    }
    take_turn();
#pragma unroll
    for (int u = 0; u < DEPTH; u++) {
        x[u] = convert<Value>(job.x[offsets[u]]);
        grad[u] = Gradient ? convert<Value>(job.grad[offsets[u]]) : 0;
    }

    const Value first = convert<Value>(job.x[start]);
    const Value running_mean = of_channel(job.running_mean, 0);
    const Value running_var = of_channel(job.running_var, 0);
    const Value gamma = of_channel(job.gamma, 1);
    const Value beta = Gradient ? 0 : of_channel(job.beta, 0);
    double center = settings.measures ? first : running_mean;
    sums total = {};

#pragma unroll
    for (int round = 0; round < rounds_of(sizeof(T) == 8); round++) {
        if (round == 0 ? settings.measures || Gradient
                       : settings.measures && !total.is_centered(settings.share)) {
            sums part = {};

            center = settings.measures ? total.recentered(center, settings.share) : center;
#pragma unroll
            for (int u = 0; u < DEPTH; u++) {
                if (is_own(u)) {
                    part.add<Gradient>(sums::of(x[u] - center, grad[u]));
                }
            }
            total = add_up_block<Gradient>(part);
        }
    }

    const set_moments moments(settings, settings.measures, center, total, running_var);
    const auto finish = [&](auto result_of, double2 pair) {
#pragma unroll
        for (int u = 0; u < DEPTH; u++) {
            if (is_own(u)) {
                job.out[offsets[u]] = convert<T>(result_of(x[u], grad[u]));
            }
        }
        if (own == 0) {
            job.pairs[0][blockIdx.x] = Value(pair.x);
            job.pairs[1][blockIdx.x] = Value(pair.y);
        }
    };

    if constexpr (Gradient) {
        finish(norm_gradient<Value>(settings, moments, total, gamma, gamma),
               {moments.weighted_of(total), total.grad});
    } else {
        finish(norm_result<Value>(moments, gamma, beta),
               moments.next_running(settings, {running_mean, running_var}));
    }
}

template <typename T>
const T *elements_of(const td_tensor &tensor)
{
    return td_is_present(&tensor) ? static_cast<const T *>(tensor.data) : nullptr;
}

bool has_sums(const td_channel_norm &norm)
{
    return norm.measures || td_is_present(&norm.grad);
}

} // namespace

bool is_small_batch_norm(const td_channel_norm &norm)
{
    const int64_t count = norm.batch * norm.plane;
    const auto is_usual = [](const td_tensor &tensor, td_dtype dtype) {
        return !td_is_present(&tensor) || tensor.dtype == dtype;
    };

    for (const td_tensor *vector :
         {&norm.running_mean, &norm.running_var, &norm.gamma, &norm.beta}) {
        if (!is_usual(*vector, td_compute_dtype(norm.x.dtype))) {
            return false;
        }
    }
    return !norm.groups && is_usual(norm.grad, norm.x.dtype) && count > 0 &&
           (count <= DEPTH * MOST_THREADS || !has_sums(norm)) &&
           TD_MAX(count, DEPTH * WARP) * norm.channels <= MOST_ELEMENTS;
}

void launch_small_batch_norm(const td_op_call *call, const td_channel_norm &norm)
{
    with_float_type(norm.x.dtype, [&](auto type) {
        using T = decltype(type);
        using Value = compute_type<T>;

        const small_job<T> job = {
            elements_of<T>(norm.x),
            elements_of<T>(norm.grad),
            elements_of<Value>(norm.running_mean),
            elements_of<Value>(norm.running_var),
            elements_of<Value>(norm.gamma),
            elements_of<Value>(norm.beta),
            static_cast<T *>(call->outputs[0].data),
            {static_cast<Value *>(call->outputs[1].data),
             static_cast<Value *>(call->outputs[2].data)},
            unsigned(norm.plane),
            unsigned((norm.channels - 1) * norm.plane),
            unsigned(norm.batch * norm.plane),
            norm_settings_of(call, norm),
        };

        const unsigned parts = has_sums(norm) ? 1 : TD_DIVIDE_UP(job.count, DEPTH * OP_THREADS);

        launch(call->cuda, job.grad ? normalize_small<T, true> : normalize_small<T, false>,
               {dim3(unsigned(norm.channels), parts),
                int(TD_DIVIDE_UP(job.count, parts * DEPTH * WARP)) * WARP},
               job);
    });
}
