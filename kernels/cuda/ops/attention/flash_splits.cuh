// Merges the results of the blocks of a cluster, which have split the keys of one group's queries.
#ifndef TD_CUDA_OPS_ATTENTION_FLASH_SPLITS_CUH
#define TD_CUDA_OPS_ATTENTION_FLASH_SPLITS_CUH

#include "kernels/cuda/common/flash.cuh"

constexpr int FLASH_MOST_SPLITS = 8;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <int SIZE>
struct split_row {
    float sums[SIZE];
    float4 ends[2]; // the base and the total, and room that keeps rows in different banks
};

template <typename T, int SIZE>
__device__ inline void lay_out_split(split_row<SIZE> *rows, const flash_tile<T, SIZE> &tile)
{
    const lane_place lane;

#pragma unroll
    for (int h = 0; h < 2; h++) {
        split_row<SIZE> &row = rows[tile.first + lane.line + 8 * h];

#pragma unroll
        for (int n = 0; n < SIZE / 8; n++) {
            *(float2 *)&row.sums[8 * n + 2 * lane.part] =
                make_float2(tile.mixed[n][2 * h], tile.mixed[n][2 * h + 1]);
        }
        row.ends[0] =
            make_float4(tile.softmax.base[h], warp_sum(tile.softmax.total[h], 1, 4), 0, 0);
    }
}

__device__ inline float4 load_from_block(int block, const void *shared)
{
    float4 four;

    asm volatile("ld.shared::cluster.v4.f32 {%0, %1, %2, %3}, [%4];"
                 : "=f"(four.x), "=f"(four.y), "=f"(four.z), "=f"(four.w)
                 : "r"(address_in(block, shared)));
    return four;
}

// Four columns of a query's result. A split of which it sees no key may hold anything.
template <int SIZE>
__device__ inline float4 merge_four(const split_row<SIZE> &row, int column)
{
    float4 sums[FLASH_MOST_SPLITS];
    float4 ends[FLASH_MOST_SPLITS];
    float4 merged = {};
    float top = -FLT_MAX;
    float total = 0;

#pragma unroll
    for (int i = 0; i < FLASH_MOST_SPLITS; i++) {
        sums[i] = i < gridDim.y ? load_from_block(i, &row.sums[column]) : float4{};
        ends[i] = i < gridDim.y ? load_from_block(i, row.ends) : float4{-FLT_MAX, 0, 0, 0};
    }
#pragma unroll
    for (float4 end : ends) {
        top = fmaxf(top, end.x);
    }
#pragma unroll
    for (int i = 0; i < FLASH_MOST_SPLITS; i++) {
        const float weight = power_of_two(ends[i].x - top);

        if (ends[i].y != 0) {
            total += weight * ends[i].y;
            merged = merged + each(sums[i], [&](float sum) { return weight * sum; });
        }
    }

    const float factor = total == 0 ? 0 : __fdividef(1, total);
    return each(merged, [&](float sum) { return factor * sum; });
}

// The whole block calls it after its last turn. Its stages then hold the rows.
template <typename T, int SIZE>
__device__ inline void merge_splits(const flash_tile<T, SIZE> &tile, void *stages)
{
    const flash_queries<T> &queries = tile.queries;
    auto *rows = (split_row<SIZE> *)stages;

    __syncthreads();
    lay_out_split(rows, tile);
    hopper::sync_cluster();
#pragma unroll 2
    for (int item = blockIdx.y * FLASH_GROUP_THREADS + threadIdx.x; item < queries.count * SIZE / 4;
         item += gridDim.y * FLASH_GROUP_THREADS) {
        const int row = item / (SIZE / 4);
        const int column = item % (SIZE / 4) * 4;

        if (column < queries.value_size) {
            store_as(queries.out + row * queries.out_stride + column,
                     merge_four(rows[row], column));
        }
    }

    // A block's shared memory must outlast the others' reads.
    open_to_cluster();
    wait_for_cluster();
}

#endif

#endif
