// An RMS norm that two products share, so that no kernel stands between them.
//
// The one that adds to the residual also stores it times the gain, as the next one's operand, and
// each of its blocks leaves a row's sum of squares. The next multiplies its results by the scale
// that follows from those. Only bf16 has the range for an operand that is not yet scaled.
#ifndef TD_CUDA_RELAYED_NORM_CUH
#define TD_CUDA_RELAYED_NORM_CUH

#include "kernels/cuda/step/norm.cuh"

struct relayed_norm {
    const float *gain = nullptr; // in the product that begins the norm
    void *operand;
    float *squares; // [rows, TD_CUDA_RELAYED_PARTS]
    int parts = 0;  // in the product that ends it: of a row's squares
    float inverse_width;
    float epsilon;

    // `blocks_before` is asked for the blocks that share a row in the op before this one.
    template <typename Blocks>
    relayed_norm(td_cuda_call call, Blocks blocks_before)
        : operand(call.state->memory.normed), squares(call.state->memory.squares),
          inverse_width(1.0f / (float)call.state->memory.shape.width),
          epsilon(call.op->norm.epsilon)
    {
        if (call.begins_next_norm) {
            gain = td_cuda_floats(call, true, call.op[1].norm.gain);
        }
        if (call.fuses_norm) {
            call.op--;
            parts = blocks_before(call);
        }
    }

    // Returns the values' sum of squares. `at` is their place in the residual.
    __device__ float begin(float *residual, size_t at, float4 values, float4 gains) const
    {
        float2 moments = {};

        store_as(residual + at, values);
        store_as((nv_bfloat16 *)operand + at, make_float4(values.x * gains.x, values.y * gains.y,
                                                          values.z * gains.z, values.w * gains.w));
        add_moments(moments, values);
        return moments.y;
    }

    __device__ float scale_of(int row) const
    {
        const float4 *fours = (const float4 *)(squares + row * TD_CUDA_RELAYED_PARTS);
        float sum = 0;

#pragma unroll 8
        for (int i = 0; i < parts; i += 4) {
            const float4 four = __ldcg(fours + i / 4);

            sum += (four.x + (i + 1 < parts ? four.y : 0)) +
                   ((i + 2 < parts ? four.z : 0) + (i + 3 < parts ? four.w : 0));
        }
        return rsqrtf(fmaf(sum, inverse_width, epsilon));
    }
};

#endif
