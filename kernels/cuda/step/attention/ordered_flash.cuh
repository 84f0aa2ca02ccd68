// Flash attention in the order of span_order.cuh, for prefill on a deterministic device.
#ifndef TD_CUDA_ORDERED_FLASH_CUH
#define TD_CUDA_ORDERED_FLASH_CUH

#include "kernels/cuda/common/flash.cuh"
#include "kernels/cuda/step/attention/span_order.cuh"

// The flash tile holds the share in progress.
template <typename T, int SIZE>
struct ordered_tile : flash_tile<T, SIZE> {
    using base = flash_tile<T, SIZE>;
    using base::base;
    using base::mixed;
    using base::scores;
    using base::shares;
    using base::softmax;

    float sums[SIZE / 8][4] = {};
    merged_shares merged[2];
    bool share_has_sums = false;

    __device__ void merge(const share_weights (&weights)[2])
    {
        if (__any_sync(ALL_LANES, (weights[0].kept != 1) | (weights[1].kept != 1))) {
#pragma unroll
            for (int i = 0; i < SIZE / 2; i++) {
                sums[i / 4][i % 4] = __fmul_rn(sums[i / 4][i % 4], weights[i / 2 % 2].kept);
            }
        }
#pragma unroll
        for (int i = 0; i < SIZE / 2; i++) {
            sums[i / 4][i % 4] = weights[i / 2 % 2].add(sums[i / 4][i % 4], mixed[i / 4][i % 4]);
        }
    }

    // As in flash_tile. If the values are the last of their share, that is merged.
    template <bool SCORES, bool MIXES, typename Meanwhile>
    __device__ void take(flash_stage<T, SIZE> &stage, int start, bool ends_share,
                         Meanwhile meanwhile)
    {
        share_weights weights[2];
        float kept[2];
        bool rescales = false;

        pin(base::query);
        if constexpr (MIXES) {
            pin(shares);
            pin(mixed);
        }
        begin_products();
        if constexpr (SCORES) {
            score_keys<SIZE>(scores, base::query, stage.keys);
        }
        if constexpr (MIXES) {
            mix_values<SIZE>(mixed, shares, stage.values, share_has_sums);
            share_has_sums = !ends_share;
        }
        meanwhile();
        if (MIXES && ends_share) {
            weights[0] = merged[0].take(ends_of(softmax, 0));
            weights[1] = merged[1].take(ends_of(softmax, 1));
            softmax = {};
        }
        if constexpr (SCORES) {
            await_products<MIXES>();
            pin(scores);
            base::hide_unseen(start, flash_unadjusted{});
            rescales = softmax.share(scores, base::queries.scale, kept);
            pin(scores);
        }
        if (MIXES && !ends_share && rescales) {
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
        if (MIXES && ends_share) {
            merge(weights);
        }
#pragma unroll
        for (int k = 0; k < FLASH_SPAN / 16 && SCORES; k++) {
            const float(&left)[4] = scores[2 * k];
            const float(&right)[4] = scores[2 * k + 1];

            shares[k] = make_uint4(pack<T>(left[0], left[1]), pack<T>(left[2], left[3]),
                                   pack<T>(right[0], right[1]), pack<T>(right[2], right[3]));
        }
    }

    __device__ void store()
    {
#pragma unroll
        for (int i = 0; i < SIZE / 2; i++) {
            mixed[i / 4][i % 4] = sums[i / 4][i % 4];
        }
#pragma unroll
        for (int h = 0; h < 2; h++) {
            softmax.total[h] = lane_place().part == 0 ? merged[h].total : 0;
        }
        base::store();
    }
};

// Memory may hold NaN past the last key.
template <typename T, int SIZE>
__device__ inline void clear_values(flash_stage<T, SIZE> &stage, int first_row)
{
#pragma unroll 1
    for (int row = first_row + threadIdx.x / 8; row < FLASH_SPAN; row += FLASH_GROUP_THREADS / 8) {
#pragma unroll
        for (flash_panel<T> &panel : stage.values) {
            ((uint4 *)panel.rows[row])[threadIdx.x % 8] = uint4{};
        }
    }
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
    __syncthreads();
}

// As flash_attend, for a block of one group. The ring counts whole spans from 0, as they come.
template <typename Block, typename Ring = typename Block::ring, typename T, typename Wait,
          typename Locate>
__device__ inline void flash_attend_in_order(const flash_queries<T> &queries, void *shared,
                                             Wait wait, Locate locate)
{
    span_walk at(td_window_start(queries.window, queries.reach), queries.keys);
    Ring ring(shared, 0, TD_ROUND_UP(at.end - at.origin, FLASH_SPAN));
    const auto locate_in_order = [&](unsigned start, bool of_values) {
        return locate(at.start_of(start / FLASH_SPAN) + start % FLASH_SPAN, of_values);
    };
    const auto next_turn = [&] {
        ring.next_turn();
        if (at.start + FLASH_SPAN > at.end) {
            clear_values(ring.current(), at.end - at.start);
        }
        at.advance();
    };

    wait();
    ring.open(locate_in_order);

    ordered_tile<T, Block::HEAD> tile(queries, warp_number() * 16);
    ring.first_turn();
    tile.template take<true, false>(ring.current(), at.start, false, [] {});
#pragma unroll 1
    for (next_turn(); at.has_span(); next_turn()) {
        tile.template take<true, true>(ring.current(), at.start, at.begins_share(),
                                       [&] { ring.refill(locate_in_order); });
    }
    tile.template take<false, true>(ring.current(), at.start, true, [] {});
    tile.store();
    wait_for_copies();
}

#endif
