// Layer norm of the residual stream, a warp to a row, for the kernels that fuse it or run it alone.
#ifndef TD_CUDA_NORM_CUH
#define TD_CUDA_NORM_CUH

#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/step/launchers.h"

// Fours of values for each lane: enough for the smallest GPT-2, and for the largest.
constexpr int NARROW_ROW = 6;
constexpr int WIDE_ROW = 13;

// What the residual's 16-bit copy is multiplied by. Its outliers then fit f16 up to a million.
constexpr float COPY_SCALE = 1.0f / 16;

struct row_norm {
    const float *residual;
    const float *gain;
    const float *bias;
    int padded_width;
    float inverse_width;
    float epsilon;

    explicit row_norm(td_cuda_call call)
        : residual(call.state->memory.residual),
          gain((const float *)call.state->weights[call.op->norm.gain].data),
          bias((const float *)call.state->weights[call.op->norm.bias].data),
          padded_width(td_padded(call.state->memory.shape.width)),
          inverse_width(1.0f / (float)call.state->memory.shape.width),
          epsilon(call.op->norm.epsilon)
    {
    }

    row_norm() = default;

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
            staged[fours + i] = __ldg((const float4 *)bias + i);
        }
        __syncthreads();
    }

    // The padding is zero in the row, the gain and the bias, and so stays zero.
    // A lane keeps HELD fours in registers, and reads any more twice. The result is the same.
    template <int HELD = NARROW_ROW, typename T>
    __device__ void apply(T *out, int row, const float4 *staged) const
    {
        const int fours = padded_width / 4;
        const int lane = threadIdx.x % WARP;
        const float4 *x = (const float4 *)(residual + (size_t)row * padded_width);
        float4 held[HELD];
        float sum = 0;
        float squares = 0;

        const auto add = [&](float4 v) {
            sum += (v.x + v.y) + (v.z + v.w);
            squares += fmaf(v.x, v.x, v.y * v.y) + fmaf(v.z, v.z, v.w * v.w);
        };
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            held[i] = i * WARP + lane < fours ? x[i * WARP + lane] : float4{};
        }
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            add(held[i]);
        }
        for (int i = HELD * WARP + lane; i < fours; i += WARP) {
            add(x[i]);
        }

        const float mean = warp_sum(sum) * inverse_width;
        const float scale =
            rsqrtf(fmaxf(warp_sum(squares) * inverse_width - mean * mean, 0) + epsilon);
        const auto normed = [&](int i, float4 v) {
            const float4 g = staged[i];
            const float4 b = staged[fours + i];

            return make_float4((v.x - mean) * scale * g.x + b.x, (v.y - mean) * scale * g.y + b.y,
                               (v.z - mean) * scale * g.z + b.z, (v.w - mean) * scale * g.w + b.w);
        };
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            held[i] = normed(min(i * WARP + lane, fours - 1), held[i]);
        }
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            if (i * WARP + lane < fours) {
                store_four(out + 4 * (i * WARP + lane), held[i]);
            }
        }
#pragma unroll 1
        for (int i = HELD * WARP + lane; i < fours; i += WARP) {
            store_four(out + 4 * i, normed(i, x[i]));
        }
    }
};

// Rows of 16-bit values in shared memory lie this far apart, so that chunks load without conflicts.
__host__ __device__ inline int shared_row_stride(int depth)
{
    return depth + CHUNK;
}

#endif
