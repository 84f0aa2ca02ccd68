// qk_norm_rope: the RMS norm of each head, and then a rotation of its halves.
#include "kernels/cuda/ops/rows.cuh"
#include "kernels/ops/shapes/norm.h"

namespace
{

constexpr int THREADS = 128;

// The heads of q, or of k.
template <typename T, typename Weight>
struct head_set {
    const T *x;
    const Weight *weight;
    T *out;
    int64_t heads;
    td_walk walk;
};

template <typename T, typename Weight, typename Angle>
struct rotation {
    head_set<T, Weight> sets[2];
    unsigned first_blocks; // for sets[0]
    const Angle *cos;
    const Angle *sin;
    int64_t half;
    int64_t angles;
    int lane_bits; // a head takes a warp, or a part of one
    compute_type<T> eps;
};

// N neighbours in a head's lower half, and their partners in the upper.
template <typename T, int N>
struct halves {
    packet<T, N> low = {};
    packet<T, N> high = {};

    __device__ void load(const T *address, int64_t distance)
    {
        low = *reinterpret_cast<const packet<T, N> *>(address);
        high = *reinterpret_cast<const packet<T, N> *>(address + distance);
    }

    __device__ compute_type<T> squares() const
    {
        compute_type<T> sum = 0;

#pragma unroll
        for (int j = 0; j < N; j++) {
            const auto a = convert<compute_type<T>>(low.values[j]);
            const auto b = convert<compute_type<T>>(high.values[j]);

            sum += a * a + b * b;
        }
        return sum;
    }
};

// A head that its lanes cannot hold at once is read twice.
template <typename T, typename Weight, typename Angle, int N>
__global__ void __launch_bounds__(THREADS)
    rotate_heads(const __grid_constant__ rotation<T, Weight, Angle> job)
{
    using real = compute_type<T>;

    const bool is_second = blockIdx.x >= job.first_blocks;
    const head_set<T, Weight> &set = job.sets[is_second];
    const int64_t block = blockIdx.x - (is_second ? job.first_blocks : 0);
    const int64_t head = (block * THREADS + threadIdx.x) >> job.lane_bits;
    const int lanes = 1 << job.lane_bits;
    const int64_t first = (threadIdx.x & (lanes - 1)) * N;
    const int64_t end = head < set.heads ? job.half : 0;
    const int64_t angles = td_walk_offset(&set.walk, 0, head) * job.angles;
    const T *x = set.x + head * 2 * job.half;
    T *out = set.out + head * 2 * job.half;
    halves<T, N> values;
    halves<Weight, N> weight;
    halves<Angle, N> cos;
    halves<Angle, N> sin;
    const auto load = [&](int64_t i) {
        if (i < end) {
            values.load(x + i, job.half);
            weight.load(set.weight + i, job.half);
            cos.load(job.cos + angles + i, job.angles - job.half);
            sin.load(job.sin + angles + i, job.angles - job.half);
        }
    };

    take_turn();
    load(first);

    real squares = values.squares();

#pragma unroll 1
    for (int64_t i = first + lanes * N; i < end; i += lanes * N) {
        halves<T, N> later;

        later.load(x + i, job.half);
        squares += later.squares();
    }

    const real scale = rsqrt(sum_of_lanes(squares, lanes) / real(2 * job.half) + job.eps);

#pragma unroll 1
    for (int64_t i = first; i < end; load(i += lanes * N)) {
        real lows[N];
        real highs[N];

#pragma unroll
        for (int j = 0; j < N; j++) {
            const auto at = [j](const auto &packet) { return convert<real>(packet.values[j]); };
            const real low = at(values.low) * scale * at(weight.low);
            const real high = at(values.high) * scale * at(weight.high);

            lows[j] = low * at(cos.low) - high * at(sin.low);
            highs[j] = high * at(cos.high) + low * at(sin.high);
        }
        store_values(out + i, lows);
        store_values(out + job.half + i, highs);
    }
}

// Of those of q and k that have `dtype`, which is T's.
template <typename T, typename Weight, typename Angle>
td_status rotate(td_op_call *call, td_dtype dtype, td_error *error)
{
    constexpr int N = 16 / sizeof(T);
    const td_dtype weight_dtype = std::is_same_v<T, Weight> ? dtype : TD_F32;
    const td_dtype angle_dtype = std::is_same_v<T, Angle> ? dtype : TD_F32;
    const td_rope_terms both[] = {td_rope_terms_of(call, 0), td_rope_terms_of(call, 1)};
    rotation<T, Weight, Angle> job = {};
    int64_t blocks = 0;

    job.half = both[0].size / 2;
    job.angles = both[0].angles;
    job.eps = call->attributes.eps;

    const bool in_packets = job.half % N == 0;

    while (1 << job.lane_bits < TD_MIN(job.half / (in_packets ? N : 1), WARP)) {
        job.lane_bits++;
    }
    TD_TRY(data_as(&job.cos, angle_dtype, call, both[0].cos, error));
    TD_TRY(data_as(&job.sin, angle_dtype, call, both[0].sin, error));
    for (int i = 0; i < 2; i++) {
        const td_rope_terms &terms = both[i];

        job.first_blocks = unsigned(blocks);
        if (terms.x.dtype == dtype) {
            job.sets[i] = {static_cast<const T *>(terms.x.data), nullptr,
                           static_cast<T *>(call->outputs[i].data), terms.heads, terms.walk};
            TD_TRY(data_as(&job.sets[i].weight, weight_dtype, call, terms.weight, error));
            blocks += TD_DIVIDE_UP(terms.heads << job.lane_bits, THREADS);
        }
    }
    if (blocks > 0) {
        launch(call->cuda,
               in_packets ? rotate_heads<T, Weight, Angle, N> : rotate_heads<T, Weight, Angle, 1>,
               {unsigned(blocks), THREADS}, job);
    }
    return TD_OK;
}

// Weights or angles that differ from the heads' type are read in that of the arithmetic.
template <typename T>
td_status rotate(td_op_call *call, td_dtype dtype, td_error *error)
{
    using real = compute_type<T>;

    const td_tensor *in = call->inputs;
    const bool like_angles = in[4].dtype == dtype && in[5].dtype == dtype;

    if (in[2].dtype == dtype && in[3].dtype == dtype) {
        return like_angles ? rotate<T, T, T>(call, dtype, error)
                           : rotate<T, T, real>(call, dtype, error);
    }
    return rotate<T, real, real>(call, dtype, error);
}

} // namespace

td_status td_rope_on_cuda(td_op_call *call, td_error *error)
{
    const td_tensor *in = call->inputs;
    td_status status = TD_OK;

    for (int i = 0; i < (in[0].dtype == in[1].dtype ? 1 : 2) && status == TD_OK; i++) {
        with_float_type(in[i].dtype, [&](auto type) {
            status = rotate<decltype(type)>(call, in[i].dtype, error);
        });
    }
    return status;
}
