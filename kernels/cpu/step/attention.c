// Causal attention over the paged cache. An item is one head of one tile, or of one single row.
#include "kernels/cpu/step/step.h"
#include "kernels/step/sampling.h"

static void attend(const void *context, int item, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    const td_model_shape *shape = &state->shape;
    const td_step *step = call->step;
    const int head = item % shape->heads;
    const int unit = item / shape->heads;
    const td_tile tile = unit < step->size.decode_rows
                             ? (td_tile){unit, 1}
                             : step->entries[unit - step->size.decode_rows].tile;
    const td_row first = step->entries[tile.row].row;
    const int32_t *pages = td_slot_at(state->slots, shape, first.slot).pages;
    const int page_count = td_pages_for(first.position + tile.count);
    const size_t size = (size_t)td_head_stride(shape);
    const size_t span = (size_t)page_count * TD_PAGE_POSITIONS;
    const size_t values_offset = td_values_offset(shape) * td_dtype_size(shape->dtype);
    float *queries = td_cpu_scratch(state, member); // [rows, size]
    float *mixed = queries + tile.count * size;     // [rows, size]
    float *scores = mixed + tile.count * size;      // [rows, span]
    float sums[TD_TILE_ROWS];

    for (int row = 0; row < tile.count; row++) {
        memcpy(queries + row * size,
               state->query + ((size_t)(tile.row + row) * shape->heads + head) * size,
               size * sizeof(float));
    }

    // Pages are scored whole. What lies beyond a row's position is never read back.
    for (int page = 0; page < page_count; page++) {
        state->vector->multiply(&(td_product){
            .out = scores + (size_t)page * TD_PAGE_POSITIONS,
            .out_stride = span,
            .x = queries,
            .weights = td_cpu_key(state, call->op->layer, pages[page] * TD_PAGE_POSITIONS, head),
            .dtype = shape->dtype,
            .rows = tile.count,
            .features = TD_PAGE_POSITIONS,
            .depth = (int)size,
        });
    }
    for (int row = 0; row < tile.count; row++) {
        const size_t seen = (size_t)first.position + row + 1;
        float *own = scores + row * span;

        sums[row] = state->vector->exponentiate(own, own, state->vector->maximum(own, seen),
                                                call->op->scale * TD_LOG2_E, seen);
    }

    memset(mixed, 0, tile.count * size * sizeof(float));
    for (int page = 0; page < page_count; page++) {
        const int start = page * TD_PAGE_POSITIONS;
        const char *keys =
            td_cpu_key(state, call->op->layer, pages[page] * TD_PAGE_POSITIONS, head);

        for (int row = TD_MAX(start - first.position, 0); row < tile.count; row++) {
            const int count = TD_MIN(first.position + row + 1 - start, TD_PAGE_POSITIONS);

            state->vector->mix(mixed + row * size, scores + row * span + start,
                               keys + values_offset, shape->dtype, count, (int)size);
        }
    }
    for (int row = 0; row < tile.count; row++) {
        float *out = state->attended + (size_t)(tile.row + row) * td_padded(shape->width);

        for (int i = 0; i < shape->head_size; i++) {
            out[head * shape->head_size + i] = mixed[row * size + i] / sums[row];
        }
    }
}

void td_cpu_attention(const td_cpu_call *call)
{
    const td_step_size size = call->step->size;

    td_team_run(call->state->team,
                (size.decode_rows + size.prefill_tiles) * call->state->shape.heads, attend, call);
}
