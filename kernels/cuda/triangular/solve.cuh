// The triangular solve, for the ops and for factoring in f64.
#ifndef TD_CUDA_TRIANGULAR_SOLVE_CUH
#define TD_CUDA_TRIANGULAR_SOLVE_CUH

#include "kernels/cuda/common/lane.h"
#include "kernels/ops/shapes/triangular.h"

// Its matrices may be transposed, or parts of larger ones, and `b` may be `out`.
struct triangular_system : td_triangular_system {
    bool upper; // of the triangle as its strides show it
};

// Solves with one kernel. Its blocks pass their results through `exchange`, which is workspace of
// that many bytes, and serves any smaller system too.
size_t exchange_bytes(const triangular_system &system);
void solve_directly(const td_cuda_lane *lane, const triangular_system &system, void *exchange);

#endif
