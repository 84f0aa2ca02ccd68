// The sizes of decode_attention.cuh's work, and what one block is given.
#ifndef TD_CUDA_DECODE_JOB_CUH
#define TD_CUDA_DECODE_JOB_CUH

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/common/warp.cuh"

namespace decode
{

constexpr int SHARES = 8;
constexpr int MAX_QUERIES = 8;
constexpr int MAX_SPLITS = 32;
constexpr int MAX_CLUSTER = 8;

// The most units that a warp asks L2 for in advance, and the segments that L2 has room for. That
// shortens a step of few rows; in one of many, memory is already busy.
constexpr int MOST_AHEAD = 4;
constexpr int CACHED_SEGMENTS = 256;

// SIZE is a head's size rounded up to 64, 128 or 256. A unit then has the same bytes for each.
__host__ __device__ constexpr int unit_of(int size)
{
    return 2048 / size;
}

// Floats between the results of two queries: the sums, then the best score and the total weight.
__host__ __device__ constexpr int result_stride(int size)
{
    return size + 4;
}

inline int size_for(int64_t head_size)
{
    return head_size <= 64 ? 64 : head_size <= 128 ? 128 : 256;
}

// A segment is one unit for each share, which is what a block's registers hold.
__host__ __device__ constexpr int segment_of(int size)
{
    return SHARES * unit_of(size);
}

// That a multiprocessor has registers for.
__host__ __device__ constexpr int resident_warps(int size)
{
    return size == 64 ? 14 : size == 128 ? 12 : SHARES;
}

// Splits enough for `blocks` of each to occupy the device.
inline int splits_to_fill(const td_cuda_lane *lane, int64_t blocks)
{
    return (int)TD_MIN(TD_MAX(lane->multiprocessors / blocks, 1), MAX_SPLITS);
}

__host__ __device__ inline int splits_used(int size, int splits, int positions)
{
    return TD_MIN(TD_DIVIDE_UP(positions, segment_of(size)), splits);
}

// The staged queries, and after them the newest key and value, lie this many elements apart.
__host__ __device__ constexpr int staged_stride(int size)
{
    return size + CHUNK;
}

template <typename T>
__device__ inline T *staged_rows()
{
    extern __shared__ __align__(16) char decode_shared[];

    return (T *)decode_shared;
}

// A cluster's splits send each item, which is four columns of a query, to the block that merges it.
// That block gets the most if four of them share the work of seven.
__host__ __device__ constexpr int most_gathered(int items)
{
    return items / 4 * 7;
}

constexpr size_t shared_bytes(int size, int queries, bool is_cluster)
{
    return (queries + 2) * staged_stride(size) * sizeof(half) +
           SHARES * queries * result_stride(size) * sizeof(float) +
           is_cluster * most_gathered(queries * size / 4) * (sizeof(float4) + sizeof(float2));
}

static_assert(shared_bytes(256, MAX_QUERIES, true) + STATIC_SHARED <= 99 << 10,
              "every card has room for the largest job");

// A cluster lies within one part of the device, so clusters cannot take every multiprocessor. If
// more blocks than this each need a whole one, some would wait for a second wave.
inline int clustered_blocks(const td_cuda_lane *lane)
{
    return lane->dependent_launch ? lane->multiprocessors * 3 / 4 : 0;
}

// For `blocks` of each split that is launched. Each has the fewest warps with which they all fill
// the device's registers, or its shared memory.
inline launch_shape shape_for(const td_cuda_lane *lane, int size, int queries, int64_t blocks,
                              int splits)
{
    const bool is_cluster =
        lane->dependent_launch && splits > 1 && splits <= MAX_CLUSTER &&
        (blocks * splits <= clustered_blocks(lane) || blocks * splits > lane->multiprocessors);
    const size_t shared = shared_bytes(size, queries, is_cluster);
    const int fewest = shared > 24 << 10 ? 4 : 2;
    int warps = SHARES;

    while (warps > fewest &&
           blocks * splits * warps > resident_warps(size) * lane->multiprocessors) {
        warps /= 2;
    }
    return {dim3(blocks, splits), warps * WARP, shared, dim3(1, is_cluster ? splits : 1)};
}

// One block's work. Positions count from the start of a unit.
template <typename T>
struct job {
    int queries;
    int size; // of a key: a multiple of 8, like the next
    int value_size;
    int64_t key_stride;
    int64_t value_stride;
    int first;   // the first position that is seen, which is in the first unit
    int settled; // positions that may be read before the wait for the previous kernel
    int stored;  // positions in memory: all, or all but the newest, which is then staged
    int length;
    float scale; // positive, and times log2(e)

    const T *query; // unless they are staged
    int64_t query_stride;
    T *out;
    int64_t out_stride;
    int out_size;

    int splits;        // that a long enough context would use
    float *parts;      // [queries, splits that are launched, result_stride]
    unsigned *counter; // zero between kernels; without one, a later kernel merges the parts
};

} // namespace decode

#endif
