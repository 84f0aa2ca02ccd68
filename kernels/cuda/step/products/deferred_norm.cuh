// A norm that is applied after the product that it feeds, and so needs no kernel of its own:
//
//   W norm(x) = scale (W' x - mean W' 1) + W bias,   where W' is W with the gain in its columns
//
// All that has no x in it is done before the previous kernel ends. x is the residual's 16-bit copy,
// whose sums come from the tensor cores too.
#ifndef TD_CUDA_DEFERRED_NORM_CUH
#define TD_CUDA_DEFERRED_NORM_CUH

#include "kernels/cuda/step/norm.cuh"

// What a feature's weights add up to, with the norm's gain and with its bias.
struct feature_totals {
    float gained;
    float biased;
};

template <typename T>
__device__ inline uint4 ones()
{
    constexpr uint32_t PAIR = std::is_same_v<T, half> ? 0x3C003C00 : 0x3F803F80;

    return {PAIR, PAIR, PAIR, PAIR};
}

// Puts the gain into a warp's weights, for tiles of sixteen features, and finds their totals.
template <typename T, int TILES>
struct gain_folder {
    const lane_place lane;
    float gained[TILES][4] = {};
    float biased[TILES][4] = {}; // by the bias's head in one column, and by its tail in the next

    // These point at the chunk's first column.
    __device__ void fold(uint4 (&weights)[2 * TILES], const float *gain, const float *bias)
    {
        const float2 *gains = (const float2 *)gain + 4 * lane.part;
        const float2 *biases = (const float2 *)bias + 4 * lane.part;
        uint4 split;

#pragma unroll
        for (int pair = 0; pair < 4; pair++) {
            const float2 whole = biases[pair];
            const uint32_t head = pack<T>(whole.x, whole.y);
            const uint32_t tail = pack<T>(whole.x - unpack<T>(head).x, whole.y - unpack<T>(head).y);

            (&split.x)[pair] = lane.line == 0 ? head : tail;
        }
#pragma unroll
        for (int tile = 0; tile < TILES; tile++) {
            multiply_chunk<T>(biased[tile], weights[2 * tile], weights[2 * tile + 1], split);
#pragma unroll
            for (int i = 0; i < 8; i++) {
                uint32_t &bits = (&weights[2 * tile + i / 4].x)[i % 4];
                const float2 given = unpack<T>(bits);

                bits = pack<T>(given.x * gains[i % 4].x, given.y * gains[i % 4].y);
            }
            multiply_chunk<T>(gained[tile], weights[2 * tile], weights[2 * tile + 1], ones<T>());
        }
    }

    __device__ void store(feature_totals *totals, int features) const
    {
#pragma unroll
        for (int f = 0; f < features / 8; f++) {
            const float *parts = &biased[f / 2][f % 2 * 2];

            if (lane.part == 0) {
                totals[8 * f + lane.line] = {gained[f / 2][f % 2 * 2], parts[0] + parts[1]};
            }
        }
    }
};

// Of eight rows of the copy, over a warp's chunks.
template <typename T>
struct row_sums {
    float products[4] = {}; // of each row with each, and with a row of ones

    __device__ void add(uint4 chunk)
    {
        multiply_chunk<T>(products, chunk, ones<T>(), chunk);
    }

    // Leaves each row's sum, and then that of its squares, at first[row * stride].
    __device__ void store(float *first, int stride) const
    {
        const lane_place lane;
        const bool odd = lane.line % 2;

        if (lane.line / 2 == lane.part) {
            *(float2 *)&first[lane.line * stride] =
                odd ? float2{products[3], products[1]} : float2{products[2], products[0]};
        }
    }
};

// The mean and the scale are those of the copy.
struct deferred_norm : row_scale {
    __device__ deferred_norm(const row_norm &norm, float2 sums)
        : row_scale(norm.scale_of(sums, COPY_SCALE))
    {
    }

    __device__ float apply(float product, const feature_totals *totals) const
    {
        return fmaf(fmaf(-mean, totals->gained, product), scale, totals->biased);
    }

    __device__ float2 apply(float2 product, const feature_totals *totals) const
    {
        return {apply(product.x, totals), apply(product.y, totals + 1)};
    }

    __device__ float4 apply(float4 product, const feature_totals *totals) const
    {
        return {apply(product.x, totals), apply(product.y, totals + 1),
                apply(product.z, totals + 2), apply(product.w, totals + 3)};
    }
};

#endif
