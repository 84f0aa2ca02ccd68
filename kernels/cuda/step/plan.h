// A model's plan on a GPU: the kernel of each op, for each bucket of rows. It is made at load.
#ifndef TD_CUDA_STEP_PLAN_H
#define TD_CUDA_STEP_PLAN_H

#include "kernels/cuda/step/kernel_table.h"

typedef struct {
    const td_cuda_kernel *kernel;
    bool norms_first;      // a kernel of its own runs the op's norm
    bool begins_next_norm; // as in td_cuda_call
} td_cuda_choice;

typedef struct {
    int rows; // the most
    bool defers_norms;
    int shared_percent;      // as in td_cuda_lane
    td_cuda_choice *choices; // by op
} td_cuda_bucket_plan;

typedef struct td_cuda_plan {
    td_cuda_state state; // that it was made for, without the lane and the memory
    int bucket_count;
    td_cuda_bucket_plan buckets[];
} td_cuda_plan;

// Steps are padded to these sizes, so that a few choices and graphs serve them all.
int td_cuda_bucket(int count);

bool td_cuda_holds_weights(const td_cuda_state *state);

// For steps of up to so many rows. It returns NULL if memory is short. Free it with td_free.
td_cuda_plan *td_cuda_make_plan(const td_cuda_state *state, int rows);

const td_cuda_bucket_plan *td_cuda_plan_for(const td_cuda_plan *plan, int rows);

#endif
