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

__device__ inline char *align_for_boxes(char *shared)
{
    return shared + (0 - shared_address(shared)) % BOX_ALIGNMENT;
}

// What lies outside the array is read as zeros. Boxes of any other depth are not swizzled.
inline CUtensorMap map_of(const void *data, int rows, int depth, int box_rows,
                          int box_depth = DEPTH)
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
    const cuuint64_t size[] = {(cuuint64_t)depth, (cuuint64_t)rows};
    const cuuint64_t row_bytes = depth * sizeof(uint16_t);
    const cuuint32_t box[] = {(cuuint32_t)box_depth, (cuuint32_t)box_rows};
    const cuuint32_t steps[] = {1, 1};
    CUtensorMap map = {};

    encode(&map, CU_TENSOR_MAP_DATA_TYPE_UINT16, 2, const_cast<void *>(data), size, &row_bytes, box,
           steps, CU_TENSOR_MAP_INTERLEAVE_NONE,
           box_depth == DEPTH ? CU_TENSOR_MAP_SWIZZLE_128B : CU_TENSOR_MAP_SWIZZLE_NONE,
           CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
    return map;
}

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

// Stores two floats in another block's shared memory, and counts their bytes on its `filled`.
__device__ inline void send_to(int block, float *shared, float low, float high, barrier &filled)
{
    asm volatile(
        "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v2.f32 [%0], {%2, %3}, [%1];" ::
            "r"(address_in(block, shared)),
        "r"(address_in(block, &filled)), "f"(low), "f"(high)
        : "memory");
}

#endif

} // namespace hopper

#endif
