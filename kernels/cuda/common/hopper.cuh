// What our products use of Hopper: its copy engine and its clusters of blocks.
#ifndef TD_CUDA_HOPPER_CUH
#define TD_CUDA_HOPPER_CUH

#include <cudaTypedefs.h>

#include "kernels/cuda/common/barrier.cuh"
#include "kernels/cuda/common/wgmma.cuh"

namespace hopper
{

// The copy engine moves boxes of this many 16-bit columns, and swizzles each eight rows.
constexpr int DEPTH = 64;
constexpr int BOX_ALIGNMENT = 1024;

// Goes through the boxes of the depth as they lie.
struct box_count {
    int box;

    __device__ int next()
    {
        return box++;
    }
};

// The descriptors of two boxes that a warpgroup multiplies.
struct box_operands {
    uint64_t left;
    uint64_t right;
};

__device__ inline char *align_for_boxes(char *shared)
{
    return shared + (0 - shared_address(shared)) % BOX_ALIGNMENT;
}

// Of 16-bit values, unless it says otherwise. What lies outside the array is read as zeros.
template <int RANK>
CUtensorMap make_map(const void *data, const cuuint64_t (&size)[RANK],
                     const cuuint64_t (&strides)[RANK - 1], const cuuint32_t (&box)[RANK],
                     CUtensorMapDataType type = CU_TENSOR_MAP_DATA_TYPE_UINT16)
{
    static const auto encode = [] {
        void *function = nullptr;
#if CUDART_VERSION >= 12050
        cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000,
                                         cudaEnableDefault);
#else
        cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", &function, cudaEnableDefault);
#endif
        return (PFN_cuTensorMapEncodeTiled_v12000)function;
    }();
    const cuuint32_t steps[] = {1, 1, 1, 1};
    CUtensorMap map = {};

    encode(&map, type, RANK, const_cast<void *>(data), size, strides, box, steps,
           CU_TENSOR_MAP_INTERLEAVE_NONE,
           box[0] == DEPTH ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
           CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
}

// Boxes of any other depth than DEPTH are not swizzled.
inline CUtensorMap map_of(const void *data, int rows, int depth, int box_rows,
                          int box_depth = DEPTH)
{
    return make_map<2>(data, {(cuuint64_t)depth, (cuuint64_t)rows}, {depth * sizeof(uint16_t)},
                       {(cuuint32_t)box_depth, (cuuint32_t)box_rows});
}

// For several boxes at once, that follow one another along the depth, and in shared memory.
inline CUtensorMap map_of_runs(const void *data, int rows, int depth, int box_rows, int boxes)
{
    return make_map<3>(data, {DEPTH, (cuuint64_t)rows, (cuuint64_t)depth / DEPTH},
                       {depth * sizeof(uint16_t), DEPTH * sizeof(uint16_t)},
                       {DEPTH, (cuuint32_t)box_rows, (cuuint32_t)boxes});
}

__device__ inline void prefetch_map([[maybe_unused]] const CUtensorMap &map)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
#endif
}

#if __CUDA_ARCH__ >= 900
__device__ inline void fetch_bytes(void *to, const void *from, int bytes, barrier &filled,
                                   uint64_t policy)
{
    asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
                 "[%0], [%1], %2, [%3], %4;" ::"r"(shared_address(to)),
                 "l"(from), "r"(bytes), "r"(shared_address(&filled)), "l"(policy)
                 : "memory");
}

__device__ inline void fetch_runs(void *to, const CUtensorMap &map, int row, int first_box,
                                  barrier &filled, uint64_t policy)
{
    asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::"
                 "cache_hint "
                 "[%0], [%1, {0, %2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(row), "r"(first_box), "r"(shared_address(&filled)), "l"(policy)
                 : "memory");
}
#endif

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

__device__ inline void sync_cluster()
{
    asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

__device__ inline void fetch(void *to, const CUtensorMap &map, int row, int column, barrier &filled)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3}], [%4];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&filled))
                 : "memory");
}

// The same from an array of four axes. `place` follows the column.
__device__ inline void fetch(void *to, const CUtensorMap &map, int column, int3 place,
                             barrier &filled)
{
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes "
                 "[%0], [%1, {%2, %3, %4, %5}], [%6];" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(place.x), "r"(place.y), "r"(place.z),
                 "r"(shared_address(&filled))
                 : "memory");
}

// True in one lane of a whole warp. The compiler knows that, and so needs no loop around a fetch.
__device__ inline bool is_elected()
{
    int elected;

    asm volatile("{ .reg .pred one; elect.sync _|one, 0xFFFFFFFF; selp.b32 %0, 1, 0, one; }"
                 : "=r"(elected));
    return elected;
}

// `blocks` has a bit for each block of the cluster that gets the box, and a signal on its `filled`.
__device__ inline void fetch_for_blocks(void *to, const CUtensorMap &map, int row, int column,
                                        barrier &filled, int blocks)
{
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
                 ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
                 "l"(&map), "r"(column), "r"(row), "r"(shared_address(&filled)),
                 "h"(uint16_t(blocks))
                 : "memory");
}

__device__ inline void prefetch_box(const CUtensorMap &map, int row, int column)
{
    asm volatile("cp.async.bulk.prefetch.tensor.2d.L2.global [%0, {%1, %2}];" ::"l"(&map),
                 "r"(column), "r"(row));
}

#endif

} // namespace hopper

#endif
