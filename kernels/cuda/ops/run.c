// Hands a checked call to its family's launcher.
#include "kernels/cuda/ops/fence.h"
#include "kernels/ops/table.h"

// By an estimate that errs on the long side.
#define LONG_OP_SECONDS 2e-3

static td_op_function *const launchers[] = {
#define TD_OP(name, family, ...) td_##family##_on_cuda,
#include "kernels/ops/ops.def"
#undef TD_OP
};

td_status td_op_run_on_cuda(td_op_call *call, td_error *error)
{
    // The thread may still hold the error of an earlier call, such as an allocation that failed.
    (void)cudaGetLastError();
    TD_TRY(td_op_run(call, launchers[call->op], error));
    if (call->seconds > LONG_OP_SECONDS) {
        td_cuda_fence(call->cuda);
    }

    const cudaError_t launched = cudaGetLastError();
    if (launched != cudaSuccess) {
        td_cuda_fail(error, launched, "a launch");
        return td_error_prefix(error, "%s", td_op_at(call->op)->name);
    }
    return TD_OK;
}
