// A warp's part in decode_attention.cuh: it loads units, and keeps a softmax over them.
#ifndef TD_CUDA_DECODE_SOFTMAX_CUH
#define TD_CUDA_DECODE_SOFTMAX_CUH

#include <cfloat>

#include "kernels/cuda/common/decode_job.cuh"
#include "kernels/cuda/common/early.cuh"

namespace decode
{

template <typename T>
struct unit_start {
    const T *keys;
    const T *values;
};

// A lane's part of a unit's keys, or of its values: sixteen bytes of each chunk of some positions.
template <typename T, int SIZE>
struct unit_part {
    static constexpr int TILES = unit_of(SIZE) / 8;
    static constexpr int CHUNKS = SIZE / CHUNK;

    uint4 packets[TILES][CHUNKS] = {};

    // Loads positions [from, to) of the unit. Memory may hold anything at the others, even NaN, so
    // they keep what they had, and get no weight.
    __device__ void load(const T *start, int64_t stride, int size, int from, int to)
    {
        const lane_place lane;
        const uint64_t policy = evict_first();

        start += lane.line * stride + 8 * lane.part;
#pragma unroll
        for (int t = 0; t < TILES; t++, start += 8 * stride) {
            const int position = 8 * t + lane.line;

#pragma unroll
            for (int c = 0; c < CHUNKS; c++) {
                if (position >= from && position < to && c * CHUNK + 8 * lane.part < size) {
                    load_with_policy(packets[t][c], start + c * CHUNK, policy);
                }
            }
        }
    }

    __device__ void take_staged(const T *row, int position)
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < TILES * CHUNKS; i++) {
            if (i / CHUNKS * 8 + lane.line == position) {
                packets[i / CHUNKS][i % CHUNKS] =
                    *(const uint4 *)(row + i % CHUNKS * CHUNK + 8 * lane.part);
            }
        }
    }
};

// A share's softmaxes in progress.
//
// The scores are queries times keys, so a lane has those of query `line`. That is also its place in
// the second product's right operand, whose left one is the values, transposed. So no weight moves
// between lanes, and the sums are [columns, queries].
template <typename T, int SIZE>
struct running_softmax {
    using part = unit_part<T, SIZE>;
    using weights = uint32_t[TD_MAX(part::TILES, 2)];

    float best = -FLT_MAX;
    float total = 0;
    float sums[part::CHUNKS][2][4] = {};

    // A bit for each of the lane's scores that is of a position in [from, to).
    __device__ static unsigned mask_of(int from, int to)
    {
        const unsigned below_to = to >= 32 ? ~0u : (1u << max(to, 0)) - 1;

        return (below_to & ~0u << max(from, 0)) >> 2 * lane_place().part;
    }

    // `query(chunk)` gives the lane's packet.
    template <typename Query>
    __device__ void weigh(weights &out, const part &keys, Query query, unsigned mask, float scale)
    {
        const lane_place lane;
        float scores[part::TILES][4] = {};
        float top = best;

#pragma unroll
        for (int c = 0; c < part::CHUNKS; c++) {
            const uint4 packet = query(c);

#pragma unroll
            for (int t = 0; t < part::TILES; t++) {
                multiply_chunk<T>(scores[t], packet, uint4{}, keys.packets[t][c]);
            }
        }
#pragma unroll
        for (int i = 0; i < 2 * part::TILES; i++) {
            float &score = scores[i / 2][i % 2];

            score = mask >> (i / 2 * 8 + i % 2) & 1 ? __fmul_rn(score, scale) : -INFINITY;
            top = fmaxf(top, score);
        }
        top = warp_max(top, 1, 4);

        const float kept = power_of_two(best - top);
        best = top;
        total = __fmul_rn(total, kept);
#pragma unroll
        for (int t = 0; t < part::TILES; t++) {
            const float low = power_of_two(scores[t][0] - top);
            const float high = power_of_two(scores[t][1] - top);

            total += low + high;
            out[t] = pack<T>(low, high);
        }

        const float factors[] = {__shfl_sync(ALL_LANES, kept, 8 * lane.part),
                                 __shfl_sync(ALL_LANES, kept, 8 * lane.part + 4)};
#pragma unroll
        for (int i = 0; i < 8 * part::CHUNKS; i++) {
            sums[i / 8][i / 4 % 2][i % 4] *= factors[i % 2];
        }
    }

    __device__ void mix(const part &values, const weights &given)
    {
#pragma unroll
        for (int t = 0; t < part::TILES; t += 2) {
#pragma unroll
            for (int i = 0; i < 2 * part::CHUNKS; i++) {
                const auto turned = [&](int tile, int word) {
                    return tile < part::TILES
                               ? transpose_fragment((&values.packets[tile % part::TILES][i / 2]
                                                          .x)[i % 2 * 2 + word])
                               : 0;
                };

                multiply_tile<T>(
                    sums[i / 2][i % 2],
                    make_uint4(turned(t, 0), turned(t, 1), turned(t + 1, 0), turned(t + 1, 1)),
                    given[t], given[t + 1]);
            }
        }
    }

    // Where a lane stores its part of a share's results, which are [queries, SHARES,
    // result_stride]. Of each eight columns, the even ones come first.
    struct place {
        static constexpr int QUERY = SHARES * result_stride(SIZE);

        float *sums;
        float *ends;
        int wanted; // bits for the lane's two queries, and for its ends

        __device__ place(float *results, int queries)
        {
            const lane_place lane;

            sums = worked_out_shared(results + 2 * lane.part * QUERY + 4 * lane.line);
            ends = worked_out_shared(results + lane.line * QUERY + SIZE);
            wanted = worked_out((2 * lane.part < queries) | (2 * lane.part + 1 < queries) << 1 |
                                (lane.part == 0 && lane.line < queries) << 2);
        }
    };

    __device__ void store(const place &to, int share) const
    {
        const float whole = warp_sum(total, 1, 4);

#pragma unroll
        for (int i = 0; i < 2 * part::CHUNKS; i++) {
            const float(&pair)[2][4] = sums[i / 2];

            if (to.wanted >> i % 2 & 1) {
                *(float4 *)(to.sums + share * result_stride(SIZE) + i % 2 * place::QUERY +
                            i / 2 * CHUNK) = make_float4(pair[0][i % 2], pair[0][2 + i % 2],
                                                         pair[1][i % 2], pair[1][2 + i % 2]);
            }
        }
        if (to.wanted & 4) {
            *(float2 *)(to.ends + share * result_stride(SIZE)) = make_float2(best, whole);
        }
    }
};

} // namespace decode

#endif
