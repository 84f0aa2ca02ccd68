// A batch of matrices to factor, and the launchers that cholesky.cu chooses among.
#ifndef TD_CUDA_TRIANGULAR_FACTORING_CUH
#define TD_CUDA_TRIANGULAR_FACTORING_CUH

#include "kernels/cuda/common/launch.cuh"
#include "kernels/ops/op.h"

template <typename T>
struct factoring {
    const T *a; // [count, n, n]
    T *l;       // like a
    int32_t *info;
    int64_t count;
    int n;

    __host__ __device__ int64_t offset(int64_t matrix, int row = 0, int column = 0) const
    {
        return (matrix * n + row) * n + column;
    }

    factoring part(int64_t first, int64_t most) const
    {
        return {a + offset(first), l + offset(first), info + first, TD_MIN(count - first, most), n};
    }
};

template <typename T>
constexpr int LARGEST_IN_REGISTERS = 256 / sizeof(T);
constexpr int LARGEST_IN_SHARED = 128;

template <typename T>
void factor_in_registers(const td_cuda_lane *lane, factoring<T> batch);

// Factors the square of `size` rows on each diagonal from row `first`. `a` may be `l`. After an
// earlier square has failed, it leaves `info` alone.
template <typename T>
void factor_in_shared(const td_cuda_lane *lane, factoring<T> batch, int first, int size);

// These two take any larger n. A matrix that fails is left with whatever came out.
td_status factor_blocked(td_op_call *call, factoring<float> batch, td_error *error);
td_status factor_blocked(td_op_call *call, factoring<double> batch, td_error *error);

#endif
