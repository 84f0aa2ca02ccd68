// Transpositions that pass through shared memory, so that both reads and writes are of neighbours.
#ifndef TD_CUDA_MOVEMENT_TILES_CUH
#define TD_CUDA_MOVEMENT_TILES_CUH

#include "kernels/cuda/movement/strided.cuh"

// For matrices with long sides.
void transpose_wide_tiles(const td_op_call *call, const td_matrices &view);

// For any permutation of fewer than 2^31 units, but a plain copy.
void transpose_fitted_tiles(const td_op_call *call, const strided_view &view);

#endif
