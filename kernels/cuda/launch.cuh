// Programmatic dependent launch, and the choice of a kernel's element type.
//
// A kernel releases the next one at once, so several are resident together. Before it waits, a
// kernel may read only what this step does not write: weights, slots and earlier steps' cache. The
// step's entries count too, since the embed kernel releases nothing until they are in place. Every
// thread waits before it ends, so that one kernel's end implies the end of all before it.
#ifndef TD_CUDA_LAUNCH_CUH
#define TD_CUDA_LAUNCH_CUH

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/cuda/lane.h"

constexpr int WARP = 32;
constexpr unsigned ALL_LANES = 0xFFFFFFFF;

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
    bool dependent = true;
    unsigned cluster = 1; // blocks along z. More needs dependent launch: both came with sm_90
};

template <typename... Parameters, typename... Arguments>
void launch(const td_cuda_lane *lane, void (*kernel)(Parameters...), launch_shape shape,
            Arguments... arguments)
{
    cudaLaunchAttribute attributes[2] = {};

    attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[0].val.programmaticStreamSerializationAllowed = 1;
    attributes[1].id = cudaLaunchAttributeClusterDimension;
    attributes[1].val.clusterDim = {1, 1, shape.cluster};

    // Kernels can share a multiprocessor only if they split its L1 and shared memory the same way.
    cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, 50);
    if (shape.shared_bytes > 32 << 10) {
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             (int)lane->shared_memory - (2 << 10));
    }

    cudaLaunchConfig_t config = {};
    config.gridDim = shape.blocks;
    config.blockDim = dim3(shape.threads);
    config.dynamicSmemBytes = shape.shared_bytes;
    config.stream = lane->stream;
    config.attrs = attributes;
    config.numAttrs = shape.cluster > 1 ? 2 : shape.dependent && lane->dependent_launch;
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
