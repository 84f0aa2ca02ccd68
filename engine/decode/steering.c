// Takes a steering vector from a job to its sequence and its slot.
#include "engine/decode/steering.h"

td_status td_check_steering(int *layer, const td_steering *steering, const td_model *model,
                            td_error *error)
{
    const int last = model->shape.layers;

    if (steering->count != (size_t)model->shape.width) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "steering: vector has %s values, and the width of %s is %s",
                       td_count_text((int64_t)steering->count).text, model->name,
                       td_count_text(model->shape.width).text);
    }
    if (steering->layer < -last - 1 || steering->layer > last) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "steering: layer is %lld; the hidden states of %s are 0 to %d, or %d to -1",
                       (long long)steering->layer, model->name, last, -last - 1);
    }
    *layer = (int)(steering->layer < 0 ? steering->layer + last + 1 : steering->layer);
    return TD_OK;
}

td_status td_steer_task(td_task *task, td_error *error)
{
    const td_steering *steering = &task->job->steering;
    td_prefix_scope *scope = &task->sequence.scope;

    if (steering->vector) {
        TD_TRY(td_check_steering(&scope->steered_layer, steering, task->model, error));
        scope->steering =
            (td_text){(const char *)steering->vector, steering->count * sizeof(float)};
    }
    return TD_OK;
}

void td_steer_slot(td_slot slot, const td_task *task)
{
    const td_prefix_scope *scope = &task->sequence.scope;

    if (scope->steering.size > 0) {
        const size_t padded = td_padded(task->model->shape.width) * sizeof(float);

        slot.sampling->steered = true;
        slot.sampling->steered_layer = scope->steered_layer;
        memset(mempcpy(slot.steering, scope->steering.data, scope->steering.size), 0,
               padded - scope->steering.size);
    }
}
