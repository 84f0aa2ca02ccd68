// Runs one op of a step on the CPU.
#include "kernels/cpu/step/step.h"

size_t td_cpu_scratch_floats(const td_model_shape *shape, td_capacity capacity)
{
    const size_t depth = (size_t)td_padded(TD_MAX(shape->width, shape->hidden_width));
    const size_t linear = TD_CPU_BLOCK_FEATURES * (depth + capacity.rows);
    const size_t attention =
        TD_TILE_ROWS * ((size_t)td_padded(shape->context) + 2 * (size_t)td_head_stride(shape));
    const size_t sampling = 2 * (size_t)td_padded(shape->vocabulary);

    return TD_MAX(TD_MAX(linear, attention), sampling);
}

static void embed_row(const void *context, int index, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    const td_row row = call->step->entries[index].row;
    const td_weight *tokens = &state->weights[call->op->matrix];
    const size_t width = (size_t)tokens->columns;
    const td_slot slot = td_slot_at(state->slots, &state->shape, row.slot);
    const int32_t token = slot.tokens[row.position];
    const float *position =
        (float *)state->weights[call->op->positions].data + row.position * width;
    const size_t token_offset = token * width * td_dtype_size(state->shape.dtype);
    float *out = state->residual + index * width;

    (void)member;
    if (row.position % TD_PAGE_POSITIONS == 0) {
        slot.pages[row.position / TD_PAGE_POSITIONS] = row.cell / TD_PAGE_POSITIONS;
    }
    state->vector->widen(out, (char *)tokens->data + token_offset, state->shape.dtype, width);
    for (size_t i = 0; i < width; i++) {
        out[i] += position[i];
    }
}

typedef struct {
    const td_cpu_call *call;
    int first;
} head_tile;

static void sample_row(const void *context, int index, int member)
{
    const head_tile *tile = context;
    const td_cpu_state *state = tile->call->state;
    const td_step_entry *entries = tile->call->step->entries;
    const int output = tile->first + index;

    td_cpu_sample(state, entries[entries[output].output].row, output,
                  state->logits + (size_t)index * td_padded(state->shape.vocabulary),
                  td_cpu_scratch(state, member));
}

static void head(const td_cpu_call *call)
{
    const int outputs = call->step->size.outputs;

    for (int first = 0; first < outputs; first += TD_CPU_HEAD_ROWS) {
        const int count = TD_MIN(outputs - first, TD_CPU_HEAD_ROWS);

        td_cpu_logits(call, first, count);
        td_team_run(call->state->team, count, sample_row, &(head_tile){call, first});
    }
}

void td_cpu_run_step_op(const td_cpu_state *state, const td_step_op *op, const td_step *step)
{
    const td_cpu_call call = {state, op, step};

    switch (op->kind) {
    case TD_STEP_EMBED:
        td_team_run(state->team, step->size.rows, embed_row, &call);
        break;
    case TD_STEP_LINEAR:
        td_cpu_linear(&call);
        break;
    case TD_STEP_ATTENTION:
        td_cpu_attention(&call);
        break;
    case TD_STEP_HEAD:
        head(&call);
        break;
    }
}
