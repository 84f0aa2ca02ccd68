// A panel of a factor, as the tensor cores read it, and its copies to and from global memory.
#ifndef TD_CUDA_TRIANGULAR_PANEL_CUH
#define TD_CUDA_TRIANGULAR_PANEL_CUH

#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/common/barrier.cuh"
#include "kernels/cuda/common/warp.cuh"

constexpr int TILE = 128;
constexpr int PANEL = 32;
constexpr int PANELS = TILE / PANEL; // of a tile

// PANEL columns of a tile. A value is the sum of two f16s: a head, and a tail that is what the head
// left out. A row's packets are in the order of the 64-byte swizzle.
struct panel {
    static constexpr int PACKETS = 4;
    enum {
        HEADS,
        TAILS,
        HALVES
    };

    uint4 halves[HALVES][TILE][PACKETS];

    __device__ uint4 &packet(int which, unsigned row, int index)
    {
        return halves[which][row][index ^ row / 2 % PACKETS];
    }

    // The values must be within f16's range.
    __device__ void set_row(int row, const float (&values)[PANEL])
    {
#pragma unroll
        for (int index = 0; index < PACKETS; index++) {
            uint32_t heads[4];
            uint32_t tails[4];

#pragma unroll
            for (int i = 0; i < 4; i++) {
                const float *pair = &values[8 * index + 2 * i];

                heads[i] = pack<half>(pair[0], pair[1]);
                const float2 taken = unpack<half>(heads[i]);
                tails[i] = pack<half>(pair[0] - taken.x, pair[1] - taken.y);
            }
            packet(HEADS, row, index) = make_uint4(heads[0], heads[1], heads[2], heads[3]);
            packet(TAILS, row, index) = make_uint4(tails[0], tails[1], tails[2], tails[3]);
        }
    }

    // No product needs the rows that meet the diagonal, from `first_row` on. In their place is that
    // square's triangle, in f32.
    __device__ float *triangle_column(int first_row, unsigned column)
    {
        return (float *)halves[column % HALVES][first_row + column / HALVES * HALVES];
    }
};

// What a copy takes of a panel.
struct panel_part {
    int halves = panel::HALVES;
    int first_row = 0;
};

// Calls `copy(out, in, packets)` for each piece that lies together.
template <typename Copy>
__device__ inline void for_runs(panel &to, const panel &from, panel_part part, Copy copy)
{
    if (part.first_row == 0) {
        copy(to.halves[0][0], from.halves[0][0], part.halves * TILE * panel::PACKETS);
        return;
    }
    for (int which = 0; which < part.halves; which++) {
        copy(to.halves[which][part.first_row], from.halves[which][part.first_row],
             (TILE - part.first_row) * panel::PACKETS);
    }
}

#if __CUDA_ARCH__ >= 900

// A thread calls this after its own writes to shared memory that a copy or a product will read.
__device__ inline void order_shared_writes()
{
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

// This goes between a copy and the flag in global memory that it follows or precedes.
__device__ inline void order_global_copies()
{
    asm volatile("fence.proxy.async.global;" ::: "memory");
}

// A warp starts a copy into shared memory, and then arrives at `filled`, which waits for both.
__device__ inline void start_fetch(panel &to, const panel &from, panel_part part, barrier &filled)
{
    if (threadIdx.x % WARP == 0) {
        for_runs(to, from, part, [&](uint4 *out, const uint4 *in, int packets) {
            asm volatile("mbarrier.expect_tx.shared.b64 [%3], %2;"
                         "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes "
                         "[%0], [%1], %2, [%3];" ::"r"(shared_address(out)),
                         "l"(in), "r"(packets * 16), "r"(shared_address(&filled))
                         : "memory");
        });
    }
}

// A warp copies out of shared memory. Its first lane can then release the copy to other blocks.
__device__ inline void write_out(panel &to, const panel &from, panel_part part)
{
    if (threadIdx.x % WARP == 0) {
        for_runs(to, from, part, [](uint4 *out, const uint4 *in, int packets) {
            asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], %2;" ::"l"(out),
                         "r"(shared_address(in)), "r"(packets * 16)
                         : "memory");
        });
        asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
        order_global_copies();
    }
    __syncwarp();
}

#else

__device__ inline void order_shared_writes()
{
}

__device__ inline void order_global_copies()
{
}

template <typename Copy>
__device__ inline void for_packets(panel &to, const panel &from, panel_part part, Copy copy)
{
    for_runs(to, from, part, [&](uint4 *out, const uint4 *in, int packets) {
#pragma unroll 4
        for (int i = threadIdx.x % WARP; i < packets; i += WARP) {
            copy(out + i, in + i);
        }
    });
}

__device__ inline void start_fetch(panel &to, const panel &from, panel_part part, barrier &filled)
{
    for_packets(to, from, part, start_copy<>);
    asm volatile("cp.async.mbarrier.arrive.shared.b64 [%0];" ::"r"(shared_address(&filled))
                 : "memory");
}

__device__ inline void write_out(panel &to, const panel &from, panel_part part)
{
    for_packets(to, from, part, [](uint4 *out, const uint4 *in) { *out = *in; });
    __syncwarp();
}

#endif

#endif
