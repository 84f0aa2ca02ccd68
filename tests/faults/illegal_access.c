// Makes a GPU fault for real.
#include "tests/faults/illegal_access.h"

#if TD_WITH_CUDA
#include "engine/backend/cuda/runner.h"

static void stray_on(const td_cuda_lane *lane)
{
    void *nowhere = (void *)TD_BLOCK_ALIGNMENT;

    td_cuda_convert(nowhere, TD_F32, nowhere, 1, lane->stream);
}

void td_fault_in_op(const td_op_call *call)
{
    stray_on(call->cuda);
}

void td_fault_in_step(const td_runner *runner)
{
    stray_on(&((const td_cuda_runner *)runner)->device->lane);
}

void td_fault_in_load(const td_device *device)
{
    stray_on(&((const td_cuda_device *)device)->loading);
}
#endif
