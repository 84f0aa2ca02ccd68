// Flash attention on tensor cores, for prefill, for encoders and for the attention op.
//
// A block takes some queries of one head: 64 for each group of four warps. Keys and values pass
// through a ring of stages in shared memory, a span at a time. While the tensor cores mix one
// span's values, the warps turn the next span's scores into shares.
#ifndef TD_CUDA_FLASH_CUH
#define TD_CUDA_FLASH_CUH

#include "kernels/cuda/common/flash_ring.cuh"
#include "kernels/cuda/common/flash_softmax.cuh"

// A block's queries. `size` is a multiple of 8, and a stage holds zeros beyond a key or a value.
template <typename T>
struct flash_queries {
    const T *query;
    T *out;
    int64_t query_stride;
    int64_t out_stride;
    int size;
    int value_size; // if it is a multiple of 8, then the rows of `out` are aligned
    int count;
    int keys;    // that the last query sees
    int reach;   // the last key that the first query may see; each later query may see one more
    int window;  // the most keys that a query sees, up to its reach; 0 is all
    float scale; // positive, and times log2(e)
};

// Each of a quad's lanes has a pair from each of four packets, and gets one packet whole.
__device__ inline uint4 gather_packet(uint4 pairs)
{
    const auto trade = [](uint32_t &low, uint32_t &high, int bit) {
        const bool is_high = threadIdx.x & bit;
        const uint32_t got = __shfl_xor_sync(ALL_LANES, is_high ? low : high, bit);

        low = is_high ? got : low;
        high = is_high ? high : got;
    };

    trade(pairs.x, pairs.y, 1);
    trade(pairs.z, pairs.w, 1);
    trade(pairs.x, pairs.z, 2);
    trade(pairs.y, pairs.w, 2);
    return pairs;
}

// A warp's sixteen queries, from the block's query `first` on, and their results so far.
template <typename T, int SIZE>
struct flash_tile {
    const flash_queries<T> &queries;
    const int first;
    uint4 query[SIZE / 16];
    flash_operand shares;
    flash_sums scores;
    float mixed[SIZE / 8][4] = {};
    flash_softmax softmax;

    __device__ flash_tile(const flash_queries<T> &given, int first_query)
        : queries(given), first(first_query)
    {
        const lane_place lane;
        const auto pair = [&](int row, int column) {
            const T *at = queries.query + row * queries.query_stride + column + 2 * lane.part;

            return row < queries.count && column < queries.size ? *(const uint32_t *)at : 0;
        };
        const int row = first + lane.line;

#pragma unroll
        for (int k = 0; k < SIZE / 16; k++) {
            query[k] = make_uint4(pair(row, 16 * k), pair(row + 8, 16 * k), pair(row, 16 * k + 8),
                                  pair(row + 8, 16 * k + 8));
        }
    }

    // Scores the stage's keys, which begin at `start`, and mixes its values. The first turn has no
    // values, and the last no keys. `meanwhile()` runs while the tensor cores work.
    template <bool SCORES, bool MIXES, bool IS_FIRST = false, typename Adjust, typename Meanwhile>
    __device__ void take(flash_stage<T, SIZE> &stage, int start, Adjust adjust, Meanwhile meanwhile)
    {
        float kept[2];
        bool rescales = false;

        pin(query);
        if constexpr (MIXES) {
            pin(shares);
            pin(mixed);
        }
        begin_products();
        if constexpr (SCORES) {
            score_keys<SIZE>(scores, query, stage.keys);
        }
        if constexpr (MIXES) {
            mix_values<SIZE>(mixed, shares, stage.values);
        }
        meanwhile();
        if constexpr (SCORES) {
            await_products<MIXES>();
            pin(scores);
            hide_unseen(start, adjust);
            rescales = softmax.share(scores, queries.scale, kept);
            pin(scores);

            // No total is negative. Asking keeps the assembler from putting the shares off until
            // the values are mixed.
            if constexpr (MIXES) {
                rescales =
                    __any_sync(ALL_LANES, rescales | (softmax.total[0] + softmax.total[1] < 0));
            }
        }
        if (!IS_FIRST && rescales) {
            await_products<0>();
            pin(mixed);
#pragma unroll
            for (int i = 0; i < SIZE / 2; i++) {
                mixed[i / 4][i % 4] = __fmul_rn(mixed[i / 4][i % 4], kept[i / 2 % 2]);
            }
        }
        if constexpr (MIXES) {
            await_products<0>();
            pin(shares);
            pin(mixed);
        }
#pragma unroll
        for (int k = 0; k < FLASH_SPAN / 16 && SCORES; k++) {
            const float(&left)[4] = scores[2 * k];
            const float(&right)[4] = scores[2 * k + 1];

            shares[k] = make_uint4(pack<T>(left[0], left[1]), pack<T>(left[2], left[3]),
                                   pack<T>(right[0], right[1]), pack<T>(right[2], right[3]));
        }
    }

    template <typename Adjust>
    __device__ void hide_unseen(int start, Adjust adjust)
    {
        const lane_place lane;
        const int reach = queries.reach + first - start;
        const int last = queries.keys - 1 - start;

#pragma unroll
        for (int i = 0; i < FLASH_SPAN / 2; i++) {
            adjust(scores[i / 4][i % 4], first + lane.line + i / 2 % 2 * 8,
                   start + i / 4 * 8 + 2 * lane.part + i % 2);
        }
        if (min(reach, last) < FLASH_SPAN - 1) {
            flash_softmax::mask(scores, reach, last);
        }
        if (queries.window > 0 && reach + 16 - queries.window > 0) {
            flash_softmax::mask_window(scores, reach + 1 - queries.window);
        }
    }

    __device__ void store() const
    {
        const lane_place lane;

#pragma unroll
        for (int h = 0; h < 2; h++) {
            const int row = first + lane.line + 8 * h;
            const int columns = row < queries.count ? queries.value_size : 0;
            const float factor = softmax.factor(h);
            const auto pair = [&](int n) {
                return factor == 0
                           ? 0
                           : pack<T>(mixed[n][2 * h] * factor, mixed[n][2 * h + 1] * factor);
            };
            T *out = queries.out + row * queries.out_stride;

#pragma unroll
            for (int n = 0; n < SIZE / 8; n += 4) {
                const int column = 8 * (n + lane.part);

                store_eight(out + column, columns - column,
                            gather_packet({pair(n), pair(n + 1), pair(n + 2), pair(n + 3)}));
            }
        }
    }

    __device__ void store_eight(T *out, int left, uint4 packet) const
    {
        if (queries.value_size % 8 == 0) {
            if (left > 0) {
                store_bits(out, packet);
            }
            return;
        }
#pragma unroll 1
        for (int i = 0; i < min(left, 8); i++) {
            const uint32_t pair = i < 2 ? packet.x : i < 4 ? packet.y : i < 6 ? packet.z : packet.w;

            ((uint16_t *)out)[i] = pair >> i % 2 * 16;
        }
    }
};

struct flash_unadjusted {
    __device__ void operator()(float &, int, int) const
    {
    }
};

struct flash_stored {
    template <typename Tile>
    __device__ void operator()(const Tile &tile) const
    {
        tile.store();
    }
};

// `shared` has Ring::BYTES. `locate(start, of_values)` gives the flash_box from key `start` on,
// which may be past the last. `adjust(score, query, key)` may change a score before it is scaled.
// The whole block calls `wait()` before it reads anything, and each warp that has queries calls
// `finish(tile)`.
template <typename Block, typename Ring = typename Block::ring, typename T, typename Wait,
          typename Locate, typename Adjust = flash_unadjusted, typename Finish = flash_stored>
__device__ inline void flash_attend(const flash_queries<T> &queries, void *shared, Wait wait,
                                    Locate locate, Adjust adjust = {}, Finish finish = {})
{
    const int first = warp_number() * 16;
    const int joint_first = first / FLASH_JOINT_ROWS * FLASH_JOINT_ROWS;
    const int origin = td_window_start(queries.window, queries.reach) / FLASH_SPAN * FLASH_SPAN;
    Ring ring(shared, origin, max(queries.keys, 1));
    const int own_end = min(queries.reach + joint_first + FLASH_JOINT_ROWS, ring.end);
    const auto refill = [&] { ring.refill(locate); };

    wait();

    flash_tile<T, Block::HEAD> tile(queries, first);
    ring.open(locate);
    ring.first_turn();
    if (joint_first < queries.count) {
        tile.template take<true, false, true>(ring.current(), ring.start, adjust, [] {});
#pragma unroll 1
        for (ring.next_turn(); ring.start < own_end; ring.next_turn()) {
            if constexpr (Block::OVERLAPS) {
                tile.template take<true, true>(ring.current(), ring.start, adjust, refill);
            } else {
                tile.template take<false, true>(ring.current(), ring.start, adjust, refill);
                tile.template take<true, false>(ring.current(), ring.start, adjust, [] {});
            }
        }
        ring.clear_unseen_values();
        tile.template take<false, true>(ring.current(), ring.start, adjust, refill);
        finish(tile);
    }

    // Warps that have ended keep the ring turning for the others.
    while (ring.start < ring.end) {
        ring.next_turn();
        refill();
    }
}

#endif
