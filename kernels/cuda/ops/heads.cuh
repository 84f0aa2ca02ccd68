// Finds the heads of the attention op's matrices by their number.
#ifndef TD_CUDA_OPS_HEADS_CUH
#define TD_CUDA_OPS_HEADS_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/ops/matrix.h"

// There are fewer than 2^31 heads.
struct head_finder {
    divisor kv_heads;
    divisor group;

    explicit head_finder(const td_attention &call)
        : kv_heads(call.batch.dims[1]), group(call.batch.dims[2])
    {
    }

    template <typename T>
    __device__ T *find(const td_matrix &matrix, unsigned head) const
    {
        const unsigned shared = head / group;

        return (T *)matrix.data + shared / kv_heads * matrix.steps[0] +
               shared % kv_heads * matrix.steps[1] + head % group * matrix.steps[2];
    }
};

#endif
