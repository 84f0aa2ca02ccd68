// Makes a plan from the tables of kernels.
#include "kernels/cuda/step/plan.h"

#include "kernels/cuda/step/launchers.h"
#include "proto/core/alloc.h"

#define LONG_STEP 4096

// Exact up to 8, and then with at most a quarter to spare, or an eighth where a step is long.
int td_cuda_bucket(int count)
{
    int unit = count <= 8 ? 1 : 8;

    while ((count > LONG_STEP ? 16 : 8) * unit < count) {
        unit *= 2;
    }
    return TD_ROUND_UP(count, unit);
}

bool td_cuda_holds_weights(const td_cuda_state *state)
{
    for (const td_step_op *op = state->ops; op < state->ops + state->op_count; op++) {
        const td_weight matrix = state->weights[op->matrix];

        if ((op->kind == TD_STEP_LINEAR && !td_cuda_fits_registers(matrix)) ||
            ((op->kind == TD_STEP_LINEAR || op->kind == TD_STEP_HEAD) &&
             matrix.format != TD_PLAIN)) {
            return false;
        }
    }
    return true;
}

// A step defers all of its norms or none, and its kernels must agree on their shared memory.
static void plan_bucket(td_cuda_bucket_plan *bucket, const td_cuda_state *state)
{
    bool wants_shared_memory = false;

    // Deferring moves work ahead of the wait, which hides it only where kernels overlap.
    bucket->defers_norms = !state->deterministic &&
                           (state->lane->dependent_launch || bucket->rows > TD_CUDA_NORMED_ROWS);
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
        td_cuda_choice *choice = &bucket->choices[i];
        const td_cuda_kernel *kernel = choice->kernel;

        choice->norms_first = td_cuda_norms_operand(call.op) &&
                              !(i > 0 && choice[-1].begins_next_norm) &&
                              !(kernel->can_norm && kernel->can_norm(call));
        choice->begins_next_norm = kernel->can_relay && i + 1 < state->op_count &&
                                   choice[1].kernel == kernel && kernel->can_relay(call);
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
