// Sizes and places the arrays of the CPU's steps.
#include "kernels/cpu/step/state.h"

typedef struct {
    char *block;
    size_t used;
} layout;

static void *take(layout *memory, size_t count, size_t item_size)
{
    const size_t offset = memory->used;

    memory->used += TD_ROUND_UP(count * item_size, 256);
    return memory->block ? memory->block + offset : NULL;
}

static size_t scratch_floats(const td_cpu_state *state, int outputs)
{
    const td_model_shape *shape = &state->shape;
    const size_t linear = TD_CPU_BLOCK_FEATURES * ((size_t)TD_PACKED_DEPTH + state->capacity.rows);
    const size_t attention =
        (size_t)TD_PAGE_POSITIONS * TD_PACKED_DEPTH +
        TD_CPU_QUERIES * ((size_t)td_padded(shape->context) + 2 * (size_t)td_head_stride(shape));
    const size_t texts =
        shape->is_encoder ? td_padded(shape->context) * (2 * (size_t)td_head_stride(shape) + 1) : 0;
    const size_t sampling = outputs > 0 ? 2 * (size_t)td_padded(shape->vocabulary) : 0;

    return TD_MAX(TD_MAX(linear, state->arrays.has_layers ? attention + texts : 0),
                  TD_MAX(sampling, (size_t)td_padded(shape->pooled_width)));
}

static int deepest_product(const td_model_shape *shape, const td_step_arrays *needs)
{
    const int inner = TD_MAX(td_attended_width(shape), td_padded(shape->hidden_width));

    return TD_MAX(td_padded(shape->width), needs->has_layers ? inner : 0);
}

size_t td_cpu_lay_out(td_cpu_state *state, char *block, int outputs)
{
    const td_model_shape *shape = &state->shape;
    const size_t column = state->capacity.rows * sizeof(float);
    const td_step_arrays *needs = &state->arrays;
    const size_t head_rows = needs->has_logits ? TD_MIN(outputs, TD_CPU_HEAD_ROWS) : 0;
    layout memory = {block, 0};

    state->scratch_floats = !needs->has_layers && outputs == 0 ? 0 : scratch_floats(state, outputs);
    state->slots = take(&memory, state->capacity.slots, td_slot_bytes(shape));
    state->residual = take(&memory, td_padded(shape->width), column);
    state->normed = take(&memory, td_padded(shape->width), column);
    state->branch = take(&memory, td_padded(shape->width), needs->has_branch ? column : 0);
    state->raw = take(&memory, td_raw_width(shape), needs->has_raw ? column : 0);
    state->query = take(&memory, td_query_width(shape), needs->has_layers ? column : 0);
    state->attended = take(&memory, td_attended_width(shape), needs->has_layers ? column : 0);
    state->hidden = take(&memory, td_padded(shape->hidden_width), needs->has_layers ? column : 0);
    state->rounded = take(&memory, deepest_product(shape, needs), column);
    state->pooled = take(&memory, outputs, td_padded(shape->pooled_width) * sizeof(float));
    state->logits = take(&memory, head_rows, td_padded(shape->vocabulary) * sizeof(float));
    state->logit_sums = take(&memory, head_rows, td_cpu_head_blocks(shape) * sizeof(td_logit_sums));
    state->member_tops =
        take(&memory, head_rows * td_team_size(state->team), TD_TOP_STRIDE * sizeof(td_candidate));
    state->scratch =
        take(&memory, td_team_size(state->team), state->scratch_floats * sizeof(float));
    state->results.chosen = take(&memory, outputs, sizeof(td_candidate));
    state->results.top = take(&memory, outputs, TD_TOP_STRIDE * sizeof(td_candidate));
    state->results.stats = take(&memory, outputs, sizeof(td_spread));
    state->results.vectors = take(&memory, outputs, shape->vector_width * sizeof(float));
    return memory.used;
}

static void clear_padding(float *rows, int count, int width)
{
    const size_t stride = (size_t)td_padded(width);

    for (int row = 0; row < count && (size_t)width < stride; row++) {
        memset(rows + row * stride + width, 0, (stride - width) * sizeof(float));
    }
}

void td_cpu_clear_padding(const td_cpu_state *state)
{
    const td_model_shape *shape = &state->shape;

    clear_padding(state->residual, state->capacity.rows, shape->width);
    clear_padding(state->normed, state->capacity.rows, shape->width);
    if (state->arrays.has_layers) {
        clear_padding(state->attended, state->capacity.rows, shape->heads * shape->head_size);
        clear_padding(state->hidden, state->capacity.rows, shape->hidden_width);
    }
}
