// Launching a kernel so that it starts while the one before it ends, and choosing its element type.
//
// Before it waits for the previous kernel, a kernel may read only what none of the kernels that are
// still running writes. At least one of its blocks must wait, so that the end of one kernel implies
// the end of all before it.
#ifndef TD_CUDA_LAUNCH_CUH
#define TD_CUDA_LAUNCH_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/common/lane.h"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;
constexpr int STATIC_SHARED = 2 << 10; // the most bytes beside much dynamic shared memory

__device__ inline void release_next_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

__device__ inline void wait_for_previous_kernel()
{
#if __CUDA_ARCH__ >= 900
    asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// A tensor op's kernel calls this before it touches global memory. Since it releases the next only
// after its own wait, that one may read at once whatever this one may.
__device__ inline void take_turn()
{
    wait_for_previous_kernel();
    release_next_kernel();
}

// For reads before the wait. They bypass L1, which may hold a line from an earlier step.
__device__ inline int32_t read_early(const int32_t *address)
{
    int32_t value;

    asm volatile("ld.global.cg.s32 %0, [%1];" : "=r"(value) : "l"(address));
    return value;
}

struct launch_shape {
    dim3 blocks;
    int threads;
    size_t shared_bytes = 0;
    dim3 cluster =
        1; // more than one block needs a lane with dependent launch: both came with sm_90
    bool dependent = true;
};

template <typename... Parameters, typename... Arguments>
void launch(const td_cuda_lane *lane, void (*kernel)(Parameters...), launch_shape shape,
            Arguments... arguments)
{
    cudaLaunchAttribute attributes[2] = {};

    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {shape.cluster.x, shape.cluster.y, shape.cluster.z};

    if (lane->shared_percent > 0) {
        cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout,
                             lane->shared_percent);
    }
    if (shape.shared_bytes > 32 << 10) {
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             (int)lane->shared_memory - STATIC_SHARED);
    }

    cudaLaunchConfig_t config = {};
    config.gridDim = shape.blocks;
    config.blockDim = dim3(shape.threads);
    config.dynamicSmemBytes = shape.shared_bytes;
    config.stream = lane->stream;
    config.attrs = attributes;
    config.numAttrs = shape.cluster.x * shape.cluster.y * shape.cluster.z > 1
                          ? 2
                          : shape.dependent && lane->dependent_launch;
    cudaLaunchKernelEx(&config, kernel, arguments...);
}

// Each calls `function` with a value of the dtype's type.
template <typename Function>
void with_narrow_type(td_dtype dtype, Function function)
{
    if (dtype == TD_F16) {
        function(half{});
    } else {
        function(nv_bfloat16{});
    }
}

template <typename Function>
void with_type(td_dtype dtype, Function function)
{
    if (dtype == TD_F32) {
        function(float{});
    } else {
        with_narrow_type(dtype, function);
    }
}

#endif
