// The kernels that can run each kind of op, and the conditions under which each does.
#ifndef TD_CUDA_STEP_KERNEL_TABLE_H
#define TD_CUDA_STEP_KERNEL_TABLE_H

#include "kernels/cuda/step/state.h"

typedef struct {
    const char *name;
    bool (*accepts)(td_cuda_call call); // NULL accepts any

    // It has one of these. A library's launch can fail on the host.
    void (*launch)(td_cuda_call call);
    td_status (*launch_library)(td_cuda_call call, td_error *error);

    bool (*can_norm)(td_cuda_call call);  // whether it can run the op's norm too; NULL is never
    bool (*can_defer)(td_cuda_call call); // whether it can be in a step that defers its norms
    bool (*can_relay)(
        td_cuda_call call);          // whether it can begin the next op's norm, if it runs that too
    int (*bests)(td_cuda_call call); // as td_cuda_sample takes it; NULL is 0
    bool widens;                     // it takes a quantized matrix only as a plain copy
    bool wants_shared_memory;        // rather than L1
} td_cuda_kernel;

// The first row of the op's table that accepts the call.
const td_cuda_kernel *td_cuda_choose_kernel(td_cuda_call call);

// Whether the scoring head is to take so many outputs whose next token is given.
bool td_cuda_can_score_rows(const td_cuda_state *state, int rows);

// Whether cuBLASLt takes the op's bias in the model's dtype.
bool td_cuda_needs_narrow_bias(const td_step_op *op);

#endif
