// The softmax between the two products of attention, where flash attention does not apply.
#include <type_traits>

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/ops/matrix.h"

namespace
{

constexpr int FEWEST_THREADS = 128;
constexpr int MOST_THREADS = 1024;

// Scores that a thread keeps in registers. It reads any others again at each pass.
constexpr int HELD = 8;

// Over the `lanes` threads that share a row: one warp, or the whole block.
template <typename Real, typename Combine>
__device__ Real across_row(Real value, Real neutral, unsigned lanes, Real *room, Combine combine)
{
    const auto across_warp = [&](Real own) {
#pragma unroll
        for (int bit = 1; bit < WARP; bit *= 2) {
            own = combine(own, __shfl_xor_sync(ALL_LANES, own, bit));
        }
        return own;
    };

    value = across_warp(value);
    if (lanes == WARP) {
        return value;
    }
    room[threadIdx.x / WARP] = value;
    __syncthreads();
    return across_warp(threadIdx.x % WARP < lanes / WARP ? room[threadIdx.x % WARP] : neutral);
}

template <typename Real>
__global__
__launch_bounds__(MOST_THREADS) void share_scores(const __grid_constant__ td_attention call,
                                                  Real *scores, int count, int first, divisor rows,
                                                  unsigned keys, unsigned lanes)
{
    __shared__ Real room[2][WARP];
    const int row =
        lanes == WARP ? blockIdx.x * (FEWEST_THREADS / WARP) + threadIdx.x / WARP : blockIdx.x;
    const unsigned lane = lanes == WARP ? threadIdx.x % WARP : threadIdx.x;
    const unsigned seen = td_keys_seen(&call, first + row % rows);
    const unsigned unheld = HELD * lanes + lane;
    const Real scale = call.scale;
    Real *own = scores + size_t(row) * keys;
    const auto score_of = [&](unsigned key) {
        return key < seen ? own[key] * scale : Real(-INFINITY);
    };
    Real held[HELD];
    Real best = -INFINITY;
    Real total = 0;

    take_turn();
    if (row >= count) {
        return;
    }
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        held[i] = score_of(i * lanes + lane);
        best = fmax(best, held[i]);
    }
    for (unsigned key = unheld; key < seen; key += lanes) {
        best = fmax(best, score_of(key));
    }
    best = across_row<Real>(best, -INFINITY, lanes, room[0],
                            [](Real a, Real b) { return fmax(a, b); });
    best = best == -INFINITY ? 0 : best;
#pragma unroll
    for (Real &value : held) {
        value = exp(value - best);
        total += value;
    }
    for (unsigned key = unheld; key < seen; key += lanes) {
        total += exp(score_of(key) - best);
    }
    total = across_row<Real>(total, 0, lanes, room[1], [](Real a, Real b) { return a + b; });

    const Real factor = total == 0 ? 0 : 1 / total;
#pragma unroll
    for (int i = 0; i < HELD; i++) {
        if (i * lanes + lane < keys) {
            own[i * lanes + lane] = held[i] * factor;
        }
    }
    for (unsigned key = unheld; key < keys; key += lanes) {
        own[key] = exp(score_of(key) - best) * factor;
    }
}

} // namespace

void td_cuda_share_scores(const td_cuda_lane *lane, const td_attention *attention, td_matrix scores,
                          int64_t heads, int64_t first, int64_t rows, int64_t keys)
{
    const int lanes = (int)TD_MIN(TD_DIVIDE_UP(keys, HELD * WARP) * WARP, MOST_THREADS);
    const int threads = lanes == WARP ? FEWEST_THREADS : lanes;
    const launch_shape shape = {dim3(TD_DIVIDE_UP(heads * rows, threads / lanes)), threads};
    const auto run = [&](auto *data) {
        launch(lane, share_scores<std::remove_pointer_t<decltype(data)>>, shape, *attention, data,
               int(heads * rows), (int)first, divisor(rows), (unsigned)keys, (unsigned)lanes);
    };

    if (scores.dtype == TD_F64) {
        run((double *)scores.data);
    } else {
        run((float *)scores.data);
    }
}
