// Checks a call of an op, and hands it to its family.
#include "kernels/ops/shapes/rules.h"
#include "kernels/ops/table.h"
#include "kernels/step/pass.h"

static const struct {
    td_op_function *shape;
    td_op_function *on_cpu;
} families[] = {
#define TD_OP(name, family, ...) {td_##family##_shape, td_##family##_on_cpu},
#include "kernels/ops/ops.def"
#undef TD_OP
};

static td_status check_inputs(const td_op_call *call, const td_op *op, td_error *error)
{
    const bool repeats = op->input_count > 0 && op->inputs[op->input_count - 1].repeats;
    const int most = repeats ? TD_MAX_OP_INPUTS : op->input_count;

    if (call->input_count > most) {
        return td_fail(error, TD_INVALID_ARGUMENT, "has %s input%s, expected at most %s",
                       td_count_text(call->input_count).text, call->input_count == 1 ? "" : "s",
                       td_count_text(most).text);
    }
    for (int i = 0; i < TD_MAX(call->input_count, op->input_count); i++) {
        const td_op_input *input = &op->inputs[TD_MIN(i, op->input_count - 1)];

        if (i >= call->input_count || !(input->optional || td_is_present(&call->inputs[i]))) {
            return td_fail(error, TD_INVALID_ARGUMENT, "input %d, %s, is missing", i, input->name);
        }
    }
    return TD_OK;
}

static td_status check(td_op_call *call, const td_op *op, td_error *error)
{
    TD_TRY(check_inputs(call, op, error));
    memset(call->outputs, 0, sizeof call->outputs);
    TD_TRY(families[op->id].shape(call, error));
    for (int i = 0; i < op->output_count; i++) {
        td_tensor *output = &call->outputs[i];

        // A rule may have copied an input.
        output->data = NULL;
        output->is_number = false;
        TD_TRY(td_check_shape(output->dtype, &output->shape, error));
    }
    return TD_OK;
}

td_status td_op_check(td_op_call *call, td_error *error)
{
    const td_op *op = td_op_at(call->op);

    return check(call, op, error) == TD_OK ? TD_OK : td_error_prefix(error, "%s", op->name);
}

bool td_op_has_work(const td_op_call *call)
{
    for (int i = 0; i < td_op_at(call->op)->output_count; i++) {
        if (td_element_count(&call->outputs[i]) > 0) {
            return true;
        }
    }
    return false;
}

td_status td_op_run(td_op_call *call, td_op_function *function, td_error *error)
{
    if (td_op_has_work(call) && function(call, error) != TD_OK) {
        return td_error_prefix(error, "%s", td_op_at(call->op)->name);
    }
    return TD_OK;
}

td_status td_op_run_on_cpu(td_op_call *call, td_error *error)
{
    return td_op_run(call, families[call->op].on_cpu, error);
}

td_status td_op_report_fault(const td_fault *fault, td_error *error)
{
    if (fault->op == TD_OP_transformer_block) {
        td_fail_overflow(error, (td_dtype)fault->index);
        return td_error_prefix(error, "forward");
    }
    if (fault->op == TD_OP_adamw) {
        td_fail_step(error, fault->index);
    } else {
        td_fail_index(error, fault->index, fault->size);
    }
    return td_error_prefix(error, "%s", td_op_at(fault->op)->name);
}
