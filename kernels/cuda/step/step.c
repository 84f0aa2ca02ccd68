// Launches the kernels that the plan has chosen.
#include "kernels/cuda/step/step.h"

#include "kernels/cuda/step/launchers.h"

static td_status run_op(td_cuda_call call, td_cuda_choice choice, td_error *error)
{
    const td_cuda_memory *memory = &call.state->memory;
    td_weight widened;

    if (choice.kernel->widens && td_cuda_matrix(call).format != TD_PLAIN) {
        widened = td_cuda_widen(call.state, td_cuda_matrix(call));
        call.widened = &widened;
    }
    call.begins_next_norm = choice.begins_next_norm;
    call.fuses_norm = td_cuda_norms_operand(call.op) && !choice.norms_first;
    if (choice.norms_first && !(call.step->enters_normed && call.op == call.state->ops)) {
        td_cuda_norm(call, memory->normed, memory->shape.dtype, td_cuda_outputs(call));
    }
    if (choice.kernel->launch_library) {
        TD_TRY(choice.kernel->launch_library(call, error));
    } else {
        choice.kernel->launch(call);
    }
    if (call.op->kind == TD_STEP_LINEAR && call.op->post_norm.kind != TD_NO_NORM) {
        td_cuda_add_and_norm(call);
    }
    return TD_OK;
}

// Its kernel follows from the number of outputs, and not from the step's rows.
static td_status run_head(td_cuda_call call, const td_cuda_plan *plan, td_error *error)
{
    const td_cuda_memory *memory = &call.state->memory;
    const td_cuda_step *step = call.step;
    const td_tensor logits = {
        .dtype = TD_F32, .shape = {1, {memory->shape.vocabulary}}, .data = step->logits};

    if (step->scoring.outputs > 0) {
        call.rows = step->scoring.outputs;
        td_cuda_norm(call, memory->normed, memory->shape.dtype, td_cuda_outputs(call));
        td_cuda_score(call);
        if (step->scoring.top_count > 0) {
            td_cuda_find_top(call);
        }
    }
    for (; call.first_output < step->size.outputs; call.first_output += TD_CUDA_HEAD_ROWS) {
        call.rows = TD_MIN(step->size.outputs - call.first_output, TD_CUDA_HEAD_ROWS);

        const td_cuda_choice choice =
            td_cuda_plan_for(plan, call.rows)->choices[call.op - plan->state.ops];
        TD_TRY(run_op(call, choice, error));
        if (step->logits) {
            td_cuda_copy_rows(call, &logits, call.first_output, memory->logits);
        } else {
            td_cuda_sample(call, choice.kernel->bests ? choice.kernel->bests(call) : 0);
        }
    }
    return TD_OK;
}

td_status td_cuda_run_step(const td_cuda_state *state, const td_cuda_plan *plan,
                           const td_cuda_step *step, td_error *error)
{
    const td_cuda_bucket_plan *bucket = td_cuda_plan_for(plan, step->size.rows);
    td_cuda_lane lane = *state->lane;
    td_cuda_state planned = *state;

    lane.shared_percent = step->longest > TD_CUDA_LONG_CONTEXT && lane.dependent_launch
                              ? TD_MIN(bucket->shared_percent, TD_CUDA_LONG_CONTEXT_PERCENT)
                              : bucket->shared_percent;
    planned.lane = &lane;
    for (const td_step_op *op = state->ops; op < state->ops + state->op_count; op++) {
        const bool is_pooled = op->kind == TD_STEP_POOL || op->kind == TD_STEP_DENSE;
        const td_cuda_call call = {&planned, op, step,
                                   is_pooled ? step->size.outputs : step->size.rows,
                                   .defers_norms = bucket->defers_norms};
        const ptrdiff_t index = op - plan->state.ops;
        const int steered = td_layer_begun(step->steered, &state->memory.shape, op);
        td_cuda_choice choice = bucket->choices[index];

        if (call.rows == 0) {
            continue;
        }
        if (steered >= 0) {
            td_cuda_steer(call, steered);
        }

        // A pass may start after the op that would have begun its norm, and steering outdates that.
        choice.norms_first |= (op == state->ops || steered >= 0) && index > 0 &&
                              bucket->choices[index - 1].begins_next_norm;
        TD_TRY(op->kind == TD_STEP_HEAD ? run_head(call, plan, error)
                                        : run_op(call, choice, error));
        TD_CUDA_TRY(cudaGetLastError());
    }
    return TD_OK;
}
