// Makes a plan from the tables of kernels.
#include "kernels/cuda/step/plan.h"

#include "kernels/cuda/step/launchers.h"
#include "proto/core/alloc.h"

// Exact up to 8, and then with at most a quarter to spare.
int td_cuda_bucket(int count)
{
    int unit = count <= 8 ? 1 : 8;

    while (8 * unit < count) {
        unit *= 2;
    }
    return TD_ROUND_UP(count, unit);
}

bool td_cuda_holds_weights(const td_cuda_state *state)
{
    for (const td_step_op *op = state->ops; op < state->ops + state->op_count; op++) {
        if (op->kind == TD_STEP_LINEAR && !td_cuda_fits_registers(state->weights[op->matrix])) {
            return false;
        }
    }
    return true;
}

static bool has_norm(const td_step_op *op)
{
    return (op->kind == TD_STEP_LINEAR || op->kind == TD_STEP_HEAD) &&
           op->source == TD_FROM_RESIDUAL;
}

// A step defers all of its norms or none, and its kernels must agree on their shared memory.
static void plan_bucket(td_cuda_bucket_plan *bucket, const td_cuda_state *state)
{
    bool wants_shared_memory = false;

    bucket->defers_norms = !state->deterministic;
    for (size_t i = 0; i < state->op_count; i++) {
        const td_cuda_call call = {state, &state->ops[i], .rows = bucket->rows};
        const td_cuda_kernel *kernel = td_cuda_choose_kernel(call);

        bucket->choices[i].kernel = kernel;
        wants_shared_memory |= kernel->wants_shared_memory;
        if (call.op->kind != TD_STEP_HEAD) {
            bucket->defers_norms &= kernel->can_defer && kernel->can_defer(call);
        }
    }
    bucket->shared_percent = wants_shared_memory ? 100 : 50;
    for (size_t i = 0; i < state->op_count; i++) {
        const td_cuda_call call = {state, &state->ops[i], .rows = bucket->rows,
                                   .defers_norms = bucket->defers_norms};
        const td_cuda_kernel *kernel = bucket->choices[i].kernel;

        bucket->choices[i].norms_first =
            has_norm(call.op) && !(kernel->can_norm && kernel->can_norm(call));
    }
}

td_cuda_plan *td_cuda_make_plan(const td_cuda_state *state, int rows)
{
    size_t count = 1;

    for (int most = 1; most < rows; most = td_cuda_bucket(most + 1)) {
        count++;
    }

    const size_t bucket_bytes =
        sizeof(td_cuda_bucket_plan) + state->op_count * sizeof(td_cuda_choice);
    td_cuda_plan *plan = td_alloc(1, sizeof *plan + count * bucket_bytes);
    if (!plan) {
        return NULL;
    }
    plan->state = *state;
    plan->state.lane = NULL;
    plan->state.memory = (td_cuda_memory){.shape = state->memory.shape};
    plan->bucket_count = (int)count;

    td_cuda_choice *choices = (td_cuda_choice *)(plan->buckets + count);
    for (size_t i = 0; i < count; i++) {
        plan->buckets[i].rows = i == 0 ? 1 : td_cuda_bucket(plan->buckets[i - 1].rows + 1);
        plan->buckets[i].choices = choices + i * state->op_count;
        plan_bucket(&plan->buckets[i], state);
    }
    return plan;
}

const td_cuda_bucket_plan *td_cuda_plan_for(const td_cuda_plan *plan, int rows)
{
    const td_cuda_bucket_plan *bucket = plan->buckets;

    while (bucket->rows < rows && bucket + 1 < plan->buckets + plan->bucket_count) {
        bucket++;
    }
    return bucket;
}
