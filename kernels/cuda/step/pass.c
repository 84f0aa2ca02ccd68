// Gives a pass its memory, and takes each step's rows in and out of it.
#include "kernels/cuda/step/pass.h"

#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/step.h"

static td_status take_workspace(void *context, void *array, size_t bytes, bool zeroed,
                                td_error *error)
{
    td_op_call *call = context;
    void *block;

    TD_TRY(call->workspace(call, &block, bytes, error));
    memcpy(array, &block, sizeof block);
    if (zeroed) {
        TD_CUDA_TRY(cudaMemsetAsync(block, 0, bytes, call->cuda->stream));
    }
    return TD_OK;
}

static td_status prepare(td_cuda_state *state, td_op_call *call, const td_pass *pass,
                         td_error *error)
{
    td_cuda_memory *memory = &state->memory;

    *state = pass->model->plan->state;
    state->lane = call->cuda;
    state->ops = td_pass_ops(pass, &state->op_count);
    memory->shape = td_pass_shape(pass);
    memory->capacity = td_pass_capacity(pass, TD_CUDA_PASS_ROWS);
    if (memory->capacity.pages > 0) {
        const size_t page_bytes =
            td_page_elements(&memory->shape) * td_dtype_size(memory->shape.dtype);

        TD_TRY(call->workspace(call, &memory->cache, memory->capacity.pages * page_bytes, error));
    }
    if (state->ops->kind == TD_STEP_HEAD) {
        const size_t row_bytes = td_padded(memory->shape.width) * sizeof(float);

        TD_TRY(call->workspace(call, &memory->branch, memory->capacity.rows * row_bytes, error));
    }
    return td_cuda_allocate_activations(state, memory->capacity.rows, false, take_workspace, call,
                                        error);
}

// With nothing to check, a step can take its rows of y as its residual, and then has none to copy.
static bool runs_in_y(const td_cuda_state *state, const td_pass *pass, bool defers_norms)
{
    return pass->skips_check && pass->y.dtype == TD_F32 && !defers_norms &&
           state->memory.shape.width % TD_PADDING == 0 && state->ops->kind != TD_STEP_HEAD;
}

static td_status run_step(const td_cuda_state *state, const td_pass *pass, const td_pass_step *part,
                          td_fault *fault, td_error *error)
{
    td_cuda_state planned = *state;
    td_cuda_memory *memory = &planned.memory;
    const td_cuda_plan *plan = pass->model->plan;
    const td_cuda_bucket_plan *bucket = td_cuda_plan_for(plan, part->size.rows);
    const bool is_head = state->ops->kind == TD_STEP_HEAD;
    const bool is_in_y = runs_in_y(state, pass, bucket->defers_norms);
    td_cuda_step step = {
        .size = part->size, .longest = 1, .entries = memory->entries, .fault = fault};
    td_cuda_lane lane = *state->lane;
    const td_cuda_call call = {&planned, state->ops, &step, part->size.rows,
                               .defers_norms = bucket->defers_norms};

    lane.shared_percent = bucket->shared_percent;
    planned.lane = &lane;
    if (is_in_y) {
        memory->residual = (float *)pass->y.data + part->first_row * memory->shape.width;
    }
    step.logits = td_pass_logits(pass, part);
    step.enters_normed = state->ops->kind == TD_STEP_LINEAR && memory->shape.dtype != TD_F32 &&
                         memory->shape.width <= TD_CUDA_ENTERED_WIDTH &&
                         bucket->choices[state->ops - plan->state.ops].norms_first;
    td_cuda_enter_pass(call, pass, part);
    TD_TRY(td_cuda_run_step(&planned, plan, &step, error));
    if (pass->attention) {
        td_cuda_call attention = call;

        while (attention.op->kind != TD_STEP_ATTENTION) {
            attention.op++;
        }
        td_cuda_attention_weights(attention, td_pass_attention(pass, part));
    }
    if (is_head) {
        td_cuda_norm(call, memory->branch, TD_F32, NULL);
    }
    if (!is_in_y) {
        td_cuda_copy_rows(call, &pass->y, part->first_row,
                          is_head ? memory->branch : memory->residual);
    }
    return TD_OK;
}

td_status td_cuda_run_pass(td_op_call *call, const td_pass *pass, td_error *error)
{
    td_cuda_state state;

    TD_TRY(prepare(&state, call, pass, error));
    for (td_pass_step part = {0}; td_pass_advance(&part, pass, state.memory.capacity);) {
        TD_TRY(run_step(&state, pass, &part, call->pass && !pass->skips_check ? call->fault : NULL,
                        error));
    }
    return TD_OK;
}
