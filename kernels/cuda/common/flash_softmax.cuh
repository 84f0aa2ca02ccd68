// A warp's sixteen softmaxes in flash attention, which take their scores a span at a time.
//
// A row's bits follow from its own scores alone, and a span that it does not see changes none.
#ifndef TD_CUDA_FLASH_SOFTMAX_CUH
#define TD_CUDA_FLASH_SOFTMAX_CUH

#include <cfloat>

#include "kernels/cuda/common/flash_stage.cuh"

// A lane has parts of two: [0] of its line, and [1] of line + 8.
struct flash_softmax {
    // A row's `base` stays until a score beats it by this much, so that few spans rescale the sums.
    // Shares then reach 2^LEEWAY.
    static constexpr float LEEWAY = 8;

    float base[2] = {-FLT_MAX, -FLT_MAX}; // finite, so that a query with no key makes no NaN
    float total[2] = {};

    // The first row sees the span's keys up to `reach`, and no row sees any after `last`.
    __device__ static void mask(flash_sums &scores, int reach, int last)
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int limit = min(reach + lane.line + i / 2 * 8, last) - 2 * lane.part;

#pragma unroll
            for (int n = 0; n < 8; n++) {
                scores[n][i] = 8 * n + i % 2 > limit ? -INFINITY : scores[n][i];
            }
        }
    }

    // The first row sees none of the span's keys before `first`.
    __device__ static void mask_window(flash_sums &scores, int first)
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < 4; i++) {
            const int limit = first + lane.line + i / 2 * 8 - 2 * lane.part;

#pragma unroll
            for (int n = 0; n < 8; n++) {
                scores[n][i] = 8 * n + i % 2 < limit ? -INFINITY : scores[n][i];
            }
        }
    }

    // Turns scores into shares. If it returns true, which the whole warp does together, then the
    // sums of earlier shares must be multiplied by `kept`.
    __device__ bool share(flash_sums &scores, float scale, float (&kept)[2])
    {
        float tops[2];

#pragma unroll
        for (int h = 0; h < 2; h++) {
            float top[2] = {scores[0][2 * h], scores[0][2 * h + 1]};

#pragma unroll
            for (int i = 2; i < 16; i++) {
                top[i % 2] = fmaxf(top[i % 2], scores[i / 2][2 * h + i % 2]);
            }
            tops[h] = __fmul_rn(fmaxf(top[0], top[1]), scale);
        }

        const bool rises =
            __any_sync(ALL_LANES, (tops[0] > base[0] + LEEWAY) | (tops[1] > base[1] + LEEWAY));
        if (rises) {
#pragma unroll
            for (int h = 0; h < 2; h++) {
                const float top = warp_max(tops[h], 1, 4);
                const bool moves = top > base[h] + LEEWAY;

                kept[h] = moves ? power_of_two(base[h] - top) : 1;
                base[h] = moves ? top : base[h];
                total[h] = __fmul_rn(total[h], kept[h]);
            }
        }
#pragma unroll
        for (int i = 0; i < FLASH_SPAN / 2; i++) {
            float &score = scores[i / 4][i % 4];

            score = power_of_two(fmaf(score, scale, -base[i / 2 % 2]));
            total[i / 2 % 2] = __fadd_rn(total[i / 2 % 2], score);
        }
        return rises;
    }

    // What makes the shares of the lane's row `h` add up to 1.
    __device__ float factor(int h) const
    {
        const float sum = warp_sum(total[h], 1, 4);

        return sum == 0 ? 0 : __fdividef(1, sum);
    }
};

#endif
