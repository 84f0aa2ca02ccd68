// Layer norm and RMS norm of f32 rows, for the kernels that fuse one or run it alone.
//
// A row goes to a warp or to a block, and each has one order of sums wherever it runs. On a
// deterministic device, it is always a warp in a model that holds its weights, and else a block.
#ifndef TD_CUDA_NORM_CUH
#define TD_CUDA_NORM_CUH

#include "kernels/cuda/common/early.cuh"
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/state.h"

// Fours of values that each lane of a row's warp holds.
constexpr int NARROW_ROW = 6;
constexpr int WIDE_ROW = 12;

// What the residual's 16-bit copy is multiplied by. Its outliers then fit f16 up to a million.
constexpr float COPY_SCALE = 1.0f / 16;

// `copy` is null unless the step defers its norms.
template <typename T>
__device__ inline void store_residual(float *residual, T *copy, size_t at, float4 values)
{
    store_as(residual + at, values);
    if (copy) {
        store_as(copy + at, each(values, [](float x) { return x * COPY_SCALE; }));
    }
}

// The sum of some values, and that of their squares.
__device__ inline void add_moments(float2 &sums, float4 v)
{
    sums.x += (v.x + v.y) + (v.z + v.w);
    sums.y += fmaf(v.x, v.x, v.y * v.y) + fmaf(v.z, v.z, v.w * v.w);
}

struct row_scale {
    float mean;
    float scale;

    __device__ float4 apply(float4 v, float4 gain, float4 bias) const
    {
        return make_float4(
            fmaf((v.x - mean) * scale, gain.x, bias.x), fmaf((v.y - mean) * scale, gain.y, bias.y),
            fmaf((v.z - mean) * scale, gain.z, bias.z), fmaf((v.w - mean) * scale, gain.w, bias.w));
    }
};

// The padding is zero in the row, the gain and the bias, and so stays zero.
struct row_norm {
    const float *rows;
    const float *gain;
    const float *bias; // null in an RMS norm
    int padded_width;
    float inverse_width;
    float mean_weight; // 0 in an RMS norm
    float epsilon;

    explicit row_norm(td_cuda_call call) : row_norm(call, call.op->norm)
    {
    }

    row_norm(td_cuda_call call, const td_step_norm &norm)
    {
        const td_cuda_memory &memory = call.state->memory;
        const bool centers = norm.kind == TD_LAYER_NORM;

        rows = call.op->kind == TD_STEP_ADD_BRANCH ? memory.branch : memory.residual;
        gain = td_cuda_floats(call, true, norm.gain);
        bias = td_cuda_floats(call, centers, norm.bias);
        padded_width = td_padded(memory.shape.width);
        inverse_width = 1.0f / (float)memory.shape.width;
        mean_weight = centers ? inverse_width : 0;
        epsilon = norm.epsilon;
    }

    row_norm() = default;

    // From the moments of a row that was multiplied by `factor`.
    __device__ row_scale scale_of(float2 sums, float factor = 1) const
    {
        const float mean = __fmul_rn(sums.x, mean_weight);
        const float variance = fmaf(sums.y, inverse_width, -__fmul_rn(mean, mean));

        return {mean, rsqrtf(fmaxf(variance, 0) + epsilon * (factor * factor))};
    }

    // ---- By a warp ----

    __host__ __device__ size_t staged_bytes() const
    {
        return 2 * padded_width * sizeof(float);
    }

    // The whole block copies the gain and the bias to shared memory, before the wait.
    __device__ void stage(float4 *staged) const
    {
        const int fours = padded_width / 4;

        for (int i = threadIdx.x; i < fours; i += blockDim.x) {
            staged[i] = __ldg((const float4 *)gain + i);
            staged[fours + i] = bias ? __ldg((const float4 *)bias + i) : float4{};
        }
        __syncthreads();
    }

    // A lane keeps HELD fours in registers, and reads any more twice. The result is the same.
    template <int HELD = NARROW_ROW, typename T>
    __device__ void apply(T *out, int row, const float4 *staged) const
    {
        const int fours = padded_width / 4;
        const int lane = threadIdx.x % WARP;
        const float4 *x = (const float4 *)(rows + (size_t)row * padded_width);
        float4 held[HELD];
        float2 sums = {};

        // Lanes past the end repeat the last four, which spares the others a branch.
        const auto own = [&](int i) { return min(i * WARP + lane, fours - 1); };
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            held[i] = x[own(i)];
        }
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            add_moments(sums, i * WARP + lane < fours ? held[i] : float4{});
        }
#pragma unroll 1
        for (int i = HELD * WARP + lane; i < fours; i += WARP) {
            add_moments(sums, x[i]);
        }

        const row_scale scale = scale_of({warp_sum(sums.x), warp_sum(sums.y)});
        const auto normed = [&](int i, float4 v) {
            return scale.apply(v, staged[i], staged[fours + i]);
        };
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            held[i] = normed(own(i), held[i]);
        }
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            store_as(out + 4 * own(i), held[i]);
        }
#pragma unroll 1
        for (int i = HELD * WARP + lane; i < fours; i += WARP) {
            store_as(out + 4 * i, normed(i, x[i]));
        }
    }
};

// ---- By a warp, of a row that it makes itself ----

constexpr int WARP_SWEEP = 4 * WARP;

// `values(column)` gives four of the row. A lane holds one four of each sweep.
template <int SWEEPS, typename T, typename Values>
__device__ inline void norm_by_sweeps(T *out, const row_norm &norm, Values values)
{
    const int own = 4 * (threadIdx.x % WARP);
    float4 held[SWEEPS];
    float2 sums = {};

#pragma unroll
    for (int s = 0; s < SWEEPS; s++) {
        held[s] =
            s * WARP_SWEEP + own < norm.padded_width ? values(s * WARP_SWEEP + own) : float4{};
    }
#pragma unroll
    for (float4 four : held) {
        add_moments(sums, four);
    }

    const row_scale scale = norm.scale_of({warp_sum(sums.x), warp_sum(sums.y)});
#pragma unroll
    for (int s = 0; s < SWEEPS; s++) {
        const int column = s * WARP_SWEEP + own;

        if (column < norm.padded_width) {
            const float4 bias = norm.bias ? __ldg((const float4 *)(norm.bias + column)) : float4{};

            store_as(out + column,
                     scale.apply(held[s], __ldg((const float4 *)(norm.gain + column)), bias));
        }
    }
}

// ---- By a block, each thread of which takes four columns in each sweep ----

constexpr int NORM_WARPS = 8;
constexpr int NORM_SWEEP = 4 * NORM_WARPS * WARP;

// A block may have more warps, after these.
__device__ inline void sync_norm_warps()
{
    asm volatile("bar.sync 1, %0;" ::"n"(NORM_WARPS * WARP) : "memory");
}

__device__ inline float4 as_floats(uint4 bits)
{
    return make_float4(__uint_as_float(bits.x), __uint_as_float(bits.y), __uint_as_float(bits.z),
                       __uint_as_float(bits.w));
}

template <int SWEEPS>
class block_norm
{
    // Registers hold no more than this before the wait. Any more biases come later, from L2.
    static constexpr bool HOLDS_BIAS = SWEEPS <= 2;

    const row_norm &norm;
    const int sweeps; // in which the thread has columns
    float4 gains[SWEEPS];
    float4 biases[HOLDS_BIAS ? SWEEPS : 1];

    __device__ float4 load(const float *own, int sweep) const
    {
        return as_floats(sweep < sweeps ? load_once(own + sweep * NORM_SWEEP) : uint4{});
    }

    __device__ float4 load_bias(int sweep) const
    {
        return norm.bias ? load(norm.bias + 4 * threadIdx.x, sweep) : float4{};
    }

  public:
    // It may precede the wait.
    __device__ explicit block_norm(const row_norm &rules)
        : norm(rules),
          sweeps(worked_out(TD_DIVIDE_UP(rules.padded_width - 4 * (int)threadIdx.x, NORM_SWEEP)))
    {
#pragma unroll
        for (int s = 0; s < SWEEPS; s++) {
            gains[s] = load(norm.gain + 4 * threadIdx.x, s);
            if constexpr (HOLDS_BIAS) {
                biases[s] = load_bias(s);
            } else if (norm.bias && s < sweeps) {
                prefetch(norm.bias + s * NORM_SWEEP + 4 * threadIdx.x);
            }
        }
    }

    // The thread's first columns of a row.
    __device__ const float *own_part(int row) const
    {
        return norm.rows + (size_t)row * norm.padded_width + 4 * threadIdx.x;
    }

    // Calls `store(sweep, values)`. `parts` has a place for each warp, and must not be used for
    // another row until the block has met again.
    template <typename Store>
    __device__ void apply(const float *own, float2 *parts, Store store) const
    {
        float4 held[SWEEPS];
        float2 sums = {};

#pragma unroll
        for (int s = 0; s < SWEEPS; s++) {
            held[s] = load(own, s);
        }
#pragma unroll
        for (float4 four : held) {
            add_moments(sums, four);
        }
        parts[threadIdx.x / WARP] = {warp_sum(sums.x), warp_sum(sums.y)};
        sync_norm_warps();

        const float4 *pairs = (const float4 *)parts;
        const float4 total = (pairs[0] + pairs[1]) + (pairs[2] + pairs[3]);
        const row_scale scale = norm.scale_of({total.x + total.z, total.y + total.w});
#pragma unroll
        for (int s = 0; s < SWEEPS; s++) {
            if (s < sweeps) {
                store(s, scale.apply(held[s], gains[s], HOLDS_BIAS ? biases[s % 2] : load_bias(s)));
            }
        }
    }
};

// Rows of 16-bit values in shared memory lie this far apart, so that chunks load without conflicts.
__host__ __device__ inline int shared_row_stride(int depth)
{
    return depth + CHUNK;
}

#endif
