// Cuts a pass into steps.
#include "kernels/step/pass.h"

static int length_of(const td_pass *pass)
{
    return (int)pass->y.shape.dims[1];
}

td_model_shape td_pass_shape(const td_pass *pass)
{
    td_model_shape shape = *pass->model->shape;

    shape.layers = 1;
    shape.context = length_of(pass);
    shape.max_biases = 0;
    return shape;
}

// A short sequence counts as its whole pages, so that many of them take no more memory than one.
td_capacity td_pass_capacity(const td_pass *pass, int most_rows)
{
    const int pages = td_pages_for(length_of(pass));
    const int slots =
        (int)TD_MIN(TD_MAX(td_pages_for(most_rows) / pages, 1), pass->y.shape.dims[0]);
    const bool attends = pass->part >= 0 && pass->part < pass->model->shape->layers;

    return (td_capacity){
        .slots = slots,
        .pages = attends ? slots * pages : 0,
        .rows = slots * TD_MIN(length_of(pass), most_rows),
    };
}

bool td_pass_advance(td_pass_step *step, const td_pass *pass, td_capacity capacity)
{
    const int length = length_of(pass);
    const int64_t total = pass->y.shape.dims[0] * length;
    const int64_t logits = pass->logits.dtype == TD_DTYPE_NONE ? 0 : pass->logits.shape.dims[1];
    const int64_t first_row = step->first_row + step->size.rows;
    const int first_position = (int)(first_row % length);
    const int positions = TD_MIN(length - first_position, capacity.rows);
    const int sequences = (int)TD_MIN(capacity.slots, TD_DIVIDE_UP(total - first_row, length));
    const int rows = sequences * positions;
    const int64_t rows_after = total - first_row - rows;

    *step = (td_pass_step){
        .first_row = first_row,
        .first_logits = step->first_logits + step->size.outputs,
        .length = length,
        .first_position = first_position,
        .positions = positions,
        .size.rows = rows,
        .size.prefill_tiles = sequences * TD_DIVIDE_UP(positions, TD_TILE_ROWS),
        .size.outputs = (int)TD_MIN(TD_MAX(logits - rows_after, 0), rows),
    };
    return rows > 0;
}

static int part_of(const td_model_view *model, const td_step_op *op)
{
    return op->kind == TD_STEP_EMBED  ? TD_EMBEDDING_PART
           : op->kind == TD_STEP_HEAD ? model->shape->layers
                                      : op->layer;
}

const td_step_op *td_pass_ops(const td_pass *pass, size_t *count)
{
    const td_model_view *model = pass->model;
    const td_step_op *first = model->ops;

    while (part_of(model, first) != pass->part) {
        first++;
    }
    *count = 1;
    while (first + *count < model->ops + model->op_count &&
           part_of(model, first + *count) == pass->part) {
        ++*count;
    }
    return first;
}

td_status td_fail_overflow(td_error *error, td_dtype dtype)
{
    return td_fail(error, TD_UNSUPPORTED,
                   "the result is not finite: the model's activations overflow %s on this input%s",
                   td_dtype_name(dtype),
                   dtype == TD_F16 ? ". Serve it with --dtype bf16 or f32"
                                   : ", so its weights are probably damaged");
}
