// A member of the team takes one head of one tile. It first gathers that head's keys and values,
// which lie a whole row of `raw` apart.
#include "kernels/cpu/step/text_attention.h"

#include "kernels/cpu/step/linear.h"
#include "kernels/step/sampling.h"

// Columns past the head's size are zeros, and so are the rows up to `padded_count`.
static void gather(float *out, const td_cpu_state *state, td_tile rows, int column,
                   int padded_count)
{
    const size_t size = (size_t)state->shape.head_size;
    const size_t stride = (size_t)td_head_stride(&state->shape);
    const size_t raw_width = (size_t)td_raw_width(&state->shape);
    const float *raw = state->raw + rows.row * raw_width + column;
    const size_t first_zero = size == stride ? (size_t)rows.count : 0;

    memset(out + first_zero * stride, 0, (padded_count - first_zero) * stride * sizeof(float));
    for (size_t i = 0; i < (size_t)rows.count; i++) {
#pragma omp simd
        for (size_t j = 0; j < size; j++) {
            out[i * stride + j] = raw[i * raw_width + j];
        }
    }
}

// Gives the biases of all the distances in a tile, from that of its last query to its first key.
// They are divided by the scale, which comes later.
static void list_biases(float *out, const td_cpu_call *call, td_tile tile, td_tile text, int head)
{
    const td_distance_bias *bias = &call->op->distance_bias;
    const td_weight *weights = call->state->weights;
    const int least = text.row - (tile.row + tile.count - 1);

    for (int i = 0; i < text.count + tile.count - 1; i++) {
        out[i] = td_bias_at(weights[bias->buckets].data, weights[bias->biases].data, bias->reach,
                            call->state->shape.heads, head, least + i) /
                 call->op->scale;
    }
}

static void attend(const void *context, int item, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    const td_model_shape *shape = &state->shape;
    const int head = item % shape->heads;
    const td_tile tile = call->step->packed[item / shape->heads].tile;
    const td_tile text = call->step->packed[tile.row].text;
    const int column = head * shape->head_size;
    const size_t size = (size_t)td_head_stride(shape);
    const size_t span = (size_t)TD_ROUND_UP(text.count, TD_PAGE_POSITIONS);
    float *scratch = td_cpu_scratch(state, member);
    float *keys = scratch + (size_t)TD_PAGE_POSITIONS * TD_PACKED_DEPTH; // [span, size]
    float *values = keys + span * size;                                  // [span, size]
    float *queries = values + span * size;       // [tile, size], and then what they attend to
    float *scores = queries + tile.count * size; // [tile, span]
    float *biases = scores + tile.count * span;  // [tile + span]
    float sums[TD_TILE_ROWS];

    gather(queries, state, tile, column, tile.count);
    gather(keys, state, text, shape->width + column, (int)span);
    gather(values, state, text, 2 * shape->width + column, text.count);
    for (size_t first = 0; first < span; first += TD_PAGE_POSITIONS) {
        const td_product product = {
            .out = scores + first,
            .out_stride = span,
            .x = queries,
            .weights = keys + first * size,
            .dtype = TD_F32,
            .rows = tile.count,
            .features = TD_PAGE_POSITIONS,
            .depth = (int)size,
        };

        td_cpu_multiply(state, &product, product.rows, scratch);
    }

    const bool is_biased = call->op->distance_bias.reach > 0;
    if (is_biased) {
        list_biases(biases, call, tile, text, head);
    }
    for (int i = 0; i < tile.count; i++) {
        float *own = scores + i * span;

        if (is_biased) {
            td_cpu_add(own, biases + tile.count - 1 - i, text.count);
        }
        sums[i] = state->vector->exponentiate(own, own, state->vector->maximum(own, text.count),
                                              call->op->scale * TD_LOG2_E, text.count);
    }

    memset(queries, 0, tile.count * size * sizeof(float));
    state->vector->mix(&(td_mixture){queries, size, scores, span, values, TD_F32, tile.count,
                                     text.count, (int)size});
    for (int i = 0; i < tile.count; i++) {
        float *out = state->attended + (size_t)(tile.row + i) * td_attended_width(shape) + column;
        const float scale = 1 / sums[i];

#pragma omp simd
        for (int j = 0; j < shape->head_size; j++) {
            out[j] = queries[i * size + j] * scale;
        }
    }
}

void td_cpu_text_attention(const td_cpu_call *call)
{
    td_team_run(call->state->team, call->step->size.prefill_tiles * call->state->shape.heads,
                attend, call);
}
