// Names the ops of the first layer and of the model's two ends, and joins ranges of rows.
#include "engine/pool/plan_lines.h"

static const char *name_of(const td_step_op *op)
{
    switch (op->kind) {
    case TD_STEP_EMBED:
        return "embed";
    case TD_STEP_ATTENTION:
        return "attention";
    case TD_STEP_ADD_BRANCH:
        return "add_branch";
    case TD_STEP_HEAD:
        return "head";
    case TD_STEP_POOL:
        return "pool";
    case TD_STEP_DENSE:
        return "dense";
    default:
        return op->source == TD_FROM_ATTENDED ? "attention_out"
               : op->source == TD_FROM_HIDDEN ? "mlp_down"
               : op->sink == TD_TO_HIDDEN     ? "mlp_up"
                                              : "qkv";
    }
}

bool td_next_plan_line(td_plan_line *line, const td_instance *instance, const td_backend *backend)
{
    const td_model *model = instance->resident.model;
    const int most = instance->queue.capacity.rows;
    size_t op = line->op_index + (line->last_row == most);
    const int first_row = line->last_row == most ? 1 : line->last_row + 1;

    while (op < model->op_count && model->ops[op].layer > 0) {
        op++;
    }
    if (op >= model->op_count) {
        return false;
    }

    const td_kernel_choice first = backend->choice(instance->runner, op, first_row);
    int last_row = first.last_row;
    while (last_row < most) {
        const td_kernel_choice next = backend->choice(instance->runner, op, last_row + 1);

        if (strcmp(next.kernel, first.kernel) != 0 || next.norms_first != first.norms_first) {
            break;
        }
        last_row = next.last_row;
    }
    *line = (td_plan_line){name_of(&model->ops[op]), first.kernel,
                           first.norms_first,        first_row,
                           TD_MIN(last_row, most),   op};
    return true;
}
