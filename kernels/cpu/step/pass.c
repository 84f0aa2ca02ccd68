// Gives a pass its memory, and takes each step's rows in and out of it.
#include "kernels/cpu/step/pass.h"

#include "kernels/cpu/ops/elements.h"
#include "kernels/cpu/step/norm.h"
#include "kernels/cpu/step/sample.h"
#include "kernels/cpu/step/step.h"

#define MOST_ROWS 512

static td_status prepare(td_cpu_state *state, td_step *step, td_op_call *call, const td_pass *pass,
                         td_error *error)
{
    size_t op_count;
    const td_step_op *ops = td_pass_ops(pass, &op_count);

    *state = (td_cpu_state){
        .shape = td_pass_shape(pass),
        .capacity = td_pass_capacity(pass, MOST_ROWS),
        .team = call->cpu->team,
        .vector = call->cpu->vector,
        .weights = pass->model->weights,
        .arrays = td_arrays_of(ops, op_count),
    };
    state->arrays.has_logits = false; // they go straight to the pass's tensor

    const int outputs = pass->logits.dtype == TD_DTYPE_NONE ? 0 : state->capacity.rows;
    const size_t page_bytes = td_page_elements(&state->shape) * td_dtype_size(state->shape.dtype);
    char *block;

    TD_TRY(call->workspace(call, &block, td_cpu_lay_out(state, NULL, outputs), error));
    TD_TRY(
        call->workspace(call, &state->cache, TD_MAX(state->capacity.pages, 1) * page_bytes, error));
    TD_TRY(
        call->workspace(call, &step->entries, state->capacity.rows * sizeof(td_step_entry), error));
    td_cpu_lay_out(state, block, outputs);
    td_cpu_clear_padding(state);
    return TD_OK;
}

static void run_step(const td_cpu_lane *lane, td_cpu_state *state, td_step *step,
                     const td_pass *pass, const td_pass_step *part)
{
    size_t op_count;
    const td_step_op *ops = td_pass_ops(pass, &op_count);
    const int64_t width = state->shape.width;
    const size_t stride = (size_t)td_padded(state->shape.width);
    const int32_t *ids = pass->part == TD_EMBEDDING_PART ? pass->x.data : NULL;
    const float *result = state->residual;

    step->size = part->size;
    state->attention = td_pass_attention(pass, part);
    for (int row = 0; row < step->size.rows; row++) {
        step->entries[row] = td_pass_enter(part, row, state->slots, &state->shape, ids);
        if (!ids) {
            td_read_run(lane, state->residual + row * stride, &pass->x,
                        (part->first_row + row) * width, width);
        }
    }
    for (const td_step_op *op = ops; op < ops + op_count; op++) {
        const td_cpu_call call = {state, op, step};

        td_cpu_run_step_op(&call, td_pass_logits(pass, part));
        if (op->kind == TD_STEP_HEAD) {
            td_cpu_norm_rows(&call, NULL, step->size.rows);
            result = state->normed;
        }
    }
    for (int row = 0; row < step->size.rows; row++) {
        td_write_run(lane, &pass->y, (part->first_row + row) * width, result + row * stride, width);
    }
}

static bool is_finite(const td_tensor *tensor)
{
    return tensor->dtype == TD_DTYPE_NONE ||
           td_cpu_are_finite(tensor->data, (size_t)td_element_count(tensor));
}

td_status td_cpu_run_pass(td_op_call *call, const td_pass *pass, td_error *error)
{
    td_cpu_state state;
    td_step step = {0};

    TD_TRY(prepare(&state, &step, call, pass, error));
    for (td_pass_step part = {0}; td_pass_advance(&part, pass, state.capacity);) {
        run_step(call->cpu, &state, &step, pass, &part);
    }
    if (call->pass && !pass->skips_check && !(is_finite(&pass->y) && is_finite(&pass->logits))) {
        return td_fail_overflow(error, state.shape.dtype);
    }
    return TD_OK;
}
