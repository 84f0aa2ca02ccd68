// Reports CUDA's errors.
#include "kernels/cuda/common/lane.h"

td_status td_cuda_fail(td_error *error, cudaError_t code, const char *call)
{
    return td_fail(error, code == cudaErrorMemoryAllocation ? TD_OUT_OF_MEMORY : TD_DEVICE_ERROR,
                   "%s (CUDA error %d in %.*s)", cudaGetErrorString(code), (int)code,
                   (int)strcspn(call, "("), call);
}
