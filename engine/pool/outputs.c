// Checks each output before its task sees it.
#include "engine/pool/outputs.h"

#include <math.h>

#include "kernels/step/pass.h"

// Logits that are finite can still lie too far apart for a log-probability, and the last of the
// best candidates has the lowest.
static bool is_finite(const td_step_results *results, size_t output, size_t top_count)
{
    return isfinite(results->chosen[output].value) &&
           (top_count == 0 || isfinite(results->top[output * TD_TOP_STRIDE + top_count - 1].value));
}

// Returns false if the task wants no more outputs. One that takes vectors checks them itself.
static bool accept_output(td_task *task, const td_step_results *results, size_t output)
{
    const td_model *model = task->model;

    if (model->shape.vector_width > 0 || is_finite(results, output, task->result.top_count)) {
        return task->kind->accept(task, results, output);
    }
    td_fail_overflow(&task->error, model->shape.dtype);
    td_error_prefix(&task->error, "%s", model->name);
    return false;
}

void td_take_outputs(const td_run *run, const td_step_results *results, size_t first)
{
    td_sequence *sequence = run->sequence;
    td_task *task = td_task_of(sequence);
    bool wants_more = !sequence->stopped;
    bool is_sound = true;
    int taken = 0;

    for (; taken < run->outputs && wants_more && is_sound; taken++) {
        const size_t output = first + (size_t)taken;

        if (task->constraint && results->chosen[output].id == TD_MASK_WAS_LATE) {
            break;
        }
        is_sound = taken >= run->drafts ||
                   results->chosen[output].id == sequence->tokens[run->position + taken + 1];
        wants_more = accept_output(task, results, output);
    }
    if (taken < run->outputs && (run->drafts > 0 || task->constraint)) {
        const int end = run->position + run->count;

        td_sequence_rewind(sequence, end, end - run->outputs + taken);
    }
    if (!wants_more) {
        td_sequence_stop(sequence);
    }
}
