// Chooses how to factor a batch, and marks the factors that failed.
#include "kernels/cuda/triangular/factoring.cuh"

namespace
{

constexpr int THREADS = 256;

// So that a caller who forgets `info` cannot take half a factor for a result.
template <typename T>
__global__ void spoil_failures(factoring<T> batch)
{
    take_turn();
    if (batch.info[blockIdx.x] == 0) {
        return;
    }
    for (int row = blockIdx.y; row < batch.n; row += gridDim.y) {
        for (int column = threadIdx.x; column <= row; column += THREADS) {
            batch.l[batch.offset(blockIdx.x, row, column)] = NAN;
        }
    }
}

template <typename T>
td_status factor(td_op_call *call, td_error *error)
{
    const td_cuda_lane *lane = call->cuda;
    const td_tensor *a = &call->inputs[0];
    const td_tensor *info = &call->outputs[1];
    const factoring<T> batch = {(const T *)a->data, (T *)call->outputs[0].data,
                                (int32_t *)info->data, td_element_count(info), (int)td_last_dim(a)};

    if (batch.n == 0) {
        TD_CUDA_TRY(cudaMemsetAsync(batch.info, 0, batch.count * sizeof(int32_t), lane->stream));
    } else if (batch.n <= LARGEST_IN_REGISTERS<T>) {
        factor_in_registers(lane, batch);
    } else if (batch.n <= LARGEST_IN_SHARED) {
        factor_in_shared(lane, batch, 0, batch.n);
    } else {
        const dim3 blocks(batch.count, TD_DIVIDE_UP(lane->multiprocessors, batch.count));

        TD_TRY(factor_blocked(call, batch, error));
        launch(lane, spoil_failures<T>, {blocks, THREADS}, batch);
    }
    return TD_OK;
}

} // namespace

td_status td_cholesky_on_cuda(td_op_call *call, td_error *error)
{
    return call->inputs[0].dtype == TD_F64 ? factor<double>(call, error)
                                           : factor<float>(call, error);
}
