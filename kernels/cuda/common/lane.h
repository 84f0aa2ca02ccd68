// A stream on a GPU, which every launcher takes, and how CUDA's errors become ours.
#ifndef TD_CUDA_LANE_H
#define TD_CUDA_LANE_H

#include <cuda_runtime_api.h>

#include "kernels/step/batch.h"
#include "proto/core/status.h"

#ifdef __cplusplus
extern "C" {
#endif

// Returns from the calling function, which has an `error`, if a runtime call failed.
#define TD_CUDA_TRY(call)                                                                          \
    do {                                                                                           \
        const cudaError_t tried = (call);                                                          \
        if (tried != cudaSuccess) {                                                                \
            return td_cuda_fail(error, tried, #call);                                              \
        }                                                                                          \
    } while (0)

td_status td_cuda_fail(td_error *error, cudaError_t code, const char *call);

// A stream, and what launchers need to know of its device.
typedef struct td_cuda_lane {
    cudaStream_t stream;
    struct td_gemm *gemm;
    struct td_cuda_images *images; // only on a lane for tensors
    int multiprocessors;
    size_t shared_memory; // the most that a block can have
    // Kernels can share a multiprocessor only if they split its L1 and shared memory the same way.
    // 0 leaves the split to the driver.
    int shared_percent;
    bool dependent_launch;
    bool wide_products;
} td_cuda_lane;

// Whether the kernels that this device runs were compiled with dependent launch.
cudaError_t td_cuda_has_dependent_launch(bool *supported);

// Whether it runs our own products of many rows, which need Hopper.
cudaError_t td_cuda_has_wide_products(bool *supported);

// Rounds `count` floats to `dtype`.
void td_cuda_convert(void *out, td_dtype dtype, const float *in, int count, cudaStream_t stream);

#ifdef __cplusplus
}
#endif

#endif
