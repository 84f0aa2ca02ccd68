// Cuts a pass into steps.
#include "kernels/step/pass.h"

static int length_of(const td_pass *pass, int64_t sequence)
{
    const td_pass_start *starts = pass->sequences.starts;

    return starts ? starts[sequence + 1].row - starts[sequence].row : pass->sequences.longest;
}

td_model_shape td_pass_shape(const td_pass *pass)
{
    td_model_shape shape = *pass->model->shape;

    shape.layers = 1;
    shape.context = pass->sequences.longest;
    shape.max_biases = 0;
    return shape;
}

// A short sequence counts as its whole pages, so that many of them take no more memory than one.
td_capacity td_pass_capacity(const td_pass *pass, int most_rows)
{
    const td_pass_sequences *sequences = &pass->sequences;
    const int pages = td_pages_for(sequences->longest);
    const int most_pages = td_pages_for(most_rows);
    const int most_slots = sequences->starts ? most_pages : TD_MAX(most_pages / pages, 1);
    const int64_t slots = TD_MIN(most_slots, sequences->count);
    const bool attends = pass->part >= 0 && pass->part < pass->model->shape->layers;

    return (td_capacity){
        .slots = (int)slots,
        .pages = attends ? (int)TD_MIN(slots * pages, TD_MAX(pages, most_pages)) : 0,
        .rows = (int)TD_MIN(slots * sequences->longest, most_rows),
    };
}

// Adds whole sequences to a step that starts with one, while there is room.
static void add_sequences(td_pass_step *step, td_pass_start *end, const td_pass *pass,
                          td_capacity capacity)
{
    const int64_t most = TD_MIN(capacity.slots, pass->sequences.count - step->first_sequence);

    for (; step->sequences < most; step->sequences++) {
        const td_pass_start next =
            td_pass_start_after(*end, length_of(pass, step->first_sequence + step->sequences));

        if (next.row > capacity.rows || (capacity.pages > 0 && next.page > capacity.pages)) {
            break;
        }
        *end = next;
    }
    if (step->sequences > 1 && pass->sequences.starts) {
        step->starts = pass->sequences.device_starts + step->first_sequence;
    }
}

bool td_pass_advance(td_pass_step *step, const td_pass *pass, td_capacity capacity)
{
    const int reached = step->first_position + step->positions;
    const bool goes_on = step->sequences == 1 && reached < length_of(pass, step->first_sequence);

    *step = (td_pass_step){
        .first_row = step->first_row + step->size.rows,
        .first_sequence = step->first_sequence + (goes_on ? 0 : step->sequences),
        .sequences = 1,
        .first_position = goes_on ? reached : 0,
    };
    if (step->first_sequence == pass->sequences.count) {
        return false;
    }
    step->positions =
        TD_MIN(length_of(pass, step->first_sequence) - step->first_position, capacity.rows);

    td_pass_start end = td_pass_start_after((td_pass_start){0}, step->positions);
    if (!goes_on) {
        add_sequences(step, &end, pass, capacity);
    }
    step->size = (td_step_size){
        .rows = end.row,
        .prefill_tiles = end.tile,
        .outputs = pass->logits.dtype == TD_DTYPE_NONE ? 0 : end.row,
    };
    return true;
}

float *td_pass_logits(const td_pass *pass, const td_pass_step *step)
{
    float *logits = pass->logits.data;

    return logits ? logits + step->first_row * pass->model->shape->vocabulary : NULL;
}

float *td_pass_attention(const td_pass *pass, const td_pass_step *step)
{
    const int64_t longest = pass->sequences.longest;
    const int64_t floats = pass->model->shape->heads * longest * longest;

    return pass->attention ? pass->attention + step->first_sequence * floats : NULL;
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
