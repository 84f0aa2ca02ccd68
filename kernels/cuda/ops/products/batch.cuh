// Finds the matrices of a product's batch, for our own kernels.
#ifndef TD_CUDA_OPS_PRODUCTS_BATCH_CUH
#define TD_CUDA_OPS_PRODUCTS_BATCH_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/ops/products/tiling.h"

// Splits a matrix's number along the batch's axes, of which the last comes first.
struct batch_axes {
    divisor inner;
    divisor middle;

    explicit batch_axes(const td_shape &batch)
        : inner(batch.rank > 0 ? batch.dims[batch.rank - 1] : 1),
          middle(batch.rank > 1 ? batch.dims[batch.rank - 2] : 1)
    {
    }

    __device__ uint3 index_of(unsigned matrix) const
    {
        const unsigned outer = matrix / inner;

        return {matrix % inner, outer % middle, outer / middle};
    }
};

// The data of an absent matrix is null.
struct batched {
    char *data;
    int64_t steps[TD_TILE_BATCH_RANK]; // in bytes

    batched(const td_matrix &matrix, int rank)
        : data(matrix.dtype == TD_DTYPE_NONE ? nullptr : (char *)matrix.data), steps()
    {
        for (int axis = 0; data && axis < rank; axis++) {
            steps[rank - 1 - axis] = matrix.steps[axis] * td_dtype_size(matrix.dtype);
        }
    }

    __device__ char *at(uint3 index) const
    {
        return data + index.x * steps[0] + index.y * steps[1] + index.z * steps[2];
    }
};

#endif
