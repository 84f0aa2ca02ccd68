// Causal attention over the paged cache, and the way of queries, keys and values into their places.
#include "kernels/cpu/step/attention.h"

#include "kernels/cpu/step/norm.h"
#include "kernels/step/pass.h"
#include "kernels/step/sampling.h"

void td_cpu_store_heads(const td_cpu_call *call, int row, int first, const float *values, int count)
{
    const td_cpu_state *state = call->state;
    const td_model_shape *shape = &state->shape;
    const int end = TD_MIN(first + count, (shape->heads + 2 * shape->kv_heads) * shape->head_size);
    const size_t stride = (size_t)td_head_stride(shape);

    for (int feature = first; feature < end;) {
        const int head = feature / shape->head_size;
        const int column = feature % shape->head_size;
        const int run = TD_MIN(shape->head_size - column, end - feature);
        const td_dtype dtype = head < shape->heads ? TD_F32 : shape->dtype;
        const size_t element = td_dtype_size(dtype);
        char *out = (char *)(state->query + ((size_t)row * shape->heads + head) * stride);

        if (head >= shape->heads) {
            out = td_cpu_key(state, call->op->layer, call->step->entries[row].row.cell, 0) +
                  td_cached_offset(shape, head - shape->heads) * element;
        }
        state->vector->narrow(out + column * element, values + feature - first, dtype, (size_t)run);
        if (column + run == shape->head_size) {
            memset(out + shape->head_size * element, 0, (stride - shape->head_size) * element);
        }
        feature += run;
    }
}

static void rotate(float *head, const float *cosines, const float *sines, int pairs)
{
#pragma omp simd
    for (int i = 0; i < pairs; i++) {
        const float low = head[i];
        const float high = head[pairs + i];

        head[i] = low * cosines[i] - high * sines[i];
        head[pairs + i] = high * cosines[i] + low * sines[i];
    }
}

static void finish_heads(const void *context, int row, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    const td_model_shape *shape = &state->shape;
    const td_rotary *rotary = &call->op->rotary;
    const float position = (float)call->step->entries[row].row.position;
    float *raw = state->raw + (size_t)row * td_raw_width(shape);
    float *cosines = td_cpu_scratch(state, member);
    float *sines = cosines + rotary->pairs;

    for (int i = 0; i < rotary->pairs; i++) {
        const float angle = position * ((const float *)state->weights[rotary->frequencies].data)[i];

        cosines[i] = cosf(angle) * rotary->scale;
        sines[i] = sinf(angle) * rotary->scale;
    }
    for (int i = 0; i < shape->heads + shape->kv_heads; i++) {
        const td_step_norm *norm = i < shape->heads ? &call->op->query_norm : &call->op->key_norm;
        float *head = raw + (size_t)i * shape->head_size;

        if (norm->kind != TD_NO_NORM) {
            td_cpu_normalize(head, head, shape->head_size, norm, state->weights);
        }
        rotate(head, cosines, sines, rotary->pairs);
    }
    td_cpu_store_heads(call, row, 0, raw, td_raw_width(shape));
}

// Queries that share a KV head: one head of a tile's rows, or some heads of one decode row.
typedef struct {
    td_tile tile;
    int head; // the first
    int count;
    bool by_heads;
} query_set;

static int row_of(const query_set *set, int query)
{
    return set->by_heads ? 0 : query;
}

static int head_of(const query_set *set, int query)
{
    return set->head + (set->by_heads ? query : 0);
}

// The scores that a query sees, and the sum of their exponentials.
typedef struct {
    int from;
    int to;
    float sum;
} seen_scores;

// `page` is all the queries over the positions from `start` on. Each mixes only those that it sees,
// and neighbours that see the same ones go together.
static void mix_page(const td_cpu_state *state, const td_mixture *page, const seen_scores *seen,
                     int start)
{
    const int end = start + TD_PAGE_POSITIONS;

    for (int first = 0, next = 0; first < page->rows; first = next) {
        const int from = TD_MAX(seen[first].from, start);
        const int to = TD_MIN(seen[first].to, end);
        td_mixture part = *page;

        while (next < page->rows && TD_MAX(seen[next].from, start) == from &&
               TD_MIN(seen[next].to, end) == to) {
            next++;
        }
        if (from < to) {
            part.out += first * page->out_stride;
            part.shares += first * page->share_stride + from;
            part.values = (const char *)page->values +
                          (size_t)(from - start) * page->size * td_dtype_size(page->dtype);
            part.rows = next - first;
            part.count = to - from;
            state->vector->mix(&part);
        }
    }
}

// `exponentials` and `out` both start at the position that `seen` counts from.
static void store_weights(float *out, const float *exponentials, seen_scores seen)
{
#pragma omp simd
    for (int i = seen.from; i < seen.to; i++) {
        out[i] = exponentials[i] / seen.sum;
    }
}

// Pages lie far apart, so the hardware cannot foresee the next.
static void prefetch(const char *start, size_t bytes)
{
    for (size_t line = 0; line < bytes; line += 64) {
        __builtin_prefetch(start + line);
    }
}

static void attend(const td_cpu_call *call, const query_set *set, float *scratch)
{
    const td_cpu_state *state = call->state;
    const td_model_shape *shape = &state->shape;
    const td_step_op *op = call->op;
    const td_row first = call->step->entries[set->tile.row].row;
    const int kv_head = set->head / (shape->heads / shape->kv_heads);
    const int first_page = td_window_start(op->window, first.position) / TD_PAGE_POSITIONS;
    const int origin = first_page * TD_PAGE_POSITIONS; // the position of a row's first score
    const int32_t *pages = td_slot_at(state->slots, shape, first.slot).pages + first_page;
    const int page_count = td_pages_for(first.position + set->tile.count) - first_page;
    const size_t size = (size_t)td_head_stride(shape);
    const size_t span = (size_t)page_count * TD_PAGE_POSITIONS;
    const size_t key_bytes = td_values_offset(shape) * td_dtype_size(shape->dtype); // in a page
    const char *keys = td_cpu_key(state, op->layer, 0, kv_head);                    // in page 0
    const char *values = keys + key_bytes;
    const size_t page_bytes = td_page_elements(shape) * td_dtype_size(shape->dtype);
    float *queries = scratch + (size_t)TD_PAGE_POSITIONS * TD_PACKED_DEPTH; // [queries, size]
    float *mixed = queries + set->count * size;                             // [queries, size]
    float *scores = mixed + set->count * size;                              // [queries, span]
    seen_scores seen[TD_CPU_QUERIES];

    for (int i = 0; i < set->count; i++) {
        const size_t row = (size_t)set->tile.row + row_of(set, i);

        memcpy(queries + i * size, state->query + (row * shape->heads + head_of(set, i)) * size,
               size * sizeof(float));
    }

    // Pages are scored whole. What a query does not see is never read back.
    for (int page = 0; page < page_count; page++) {
        const td_product product = {
            .out = scores + (size_t)page * TD_PAGE_POSITIONS,
            .out_stride = span,
            .x = queries,
            .weights = keys + pages[page] * page_bytes,
            .dtype = shape->dtype,
            .rows = set->count,
            .features = TD_PAGE_POSITIONS,
            .depth = (int)size,
        };

        prefetch(page + 1 < page_count ? keys + pages[page + 1] * page_bytes
                                       : values + pages[0] * page_bytes,
                 key_bytes);
        td_cpu_multiply(state, &product, product.rows, scratch);
    }
    for (int i = 0; i < set->count; i++) {
        const int position = first.position + row_of(set, i);

        seen[i].from = td_window_start(op->window, position) - origin;
        seen[i].to = position + 1 - origin;

        float *own = scores + i * span + seen[i].from;
        const size_t count = (size_t)(seen[i].to - seen[i].from);
        seen[i].sum = state->vector->exponentiate(own, own, state->vector->maximum(own, count),
                                                  op->scale * TD_LOG2_E, count);
        if (state->attention) {
            const td_row row = {.slot = first.slot, .position = position};

            store_weights(state->attention + td_attention_offset(shape, row, head_of(set, i)) +
                              origin,
                          scores + i * span, seen[i]);
        }
    }

    memset(mixed, 0, set->count * size * sizeof(float));
    for (int page = 0; page < page_count; page++) {
        const td_mixture mixture = {
            .out = mixed,
            .out_stride = size,
            .shares = scores,
            .share_stride = span,
            .values = values + pages[page] * page_bytes,
            .dtype = shape->dtype,
            .rows = set->count,
            .size = (int)size,
        };

        if (page + 1 < page_count) {
            prefetch(values + pages[page + 1] * page_bytes, key_bytes);
        }
        mix_page(state, &mixture, seen, page * TD_PAGE_POSITIONS);
    }
    for (int i = 0; i < set->count; i++) {
        const size_t row = (size_t)set->tile.row + row_of(set, i);
        const float sum = seen[i].sum;
        float *out = state->attended + row * td_attended_width(shape) +
                     (size_t)head_of(set, i) * shape->head_size;

#pragma omp simd
        for (int column = 0; column < shape->head_size; column++) {
            out[column] = mixed[i * size + column] / sum;
        }
    }
}

// The heads of a decode row that go together, so that their KV head is read once.
static int heads_together(const td_model_shape *shape)
{
    const int group = shape->heads / shape->kv_heads;

    return group <= TD_CPU_QUERIES ? group : 1;
}

// The items of decode rows come first.
static void attend_item(const void *context, int item, int member)
{
    const td_cpu_call *call = context;
    const int heads = call->state->shape.heads;
    const int together = heads_together(&call->state->shape);
    const int tile_item = item - call->step->size.decode_rows * (heads / together);
    query_set set = {{item * together / heads, 1}, item * together % heads, together, true};

    if (tile_item >= 0) {
        const td_tile tile = call->step->entries[tile_item / heads].tile;

        set = (query_set){tile, tile_item % heads, tile.count, false};
    }
    attend(call, &set, td_cpu_scratch(call->state, member));
}

void td_cpu_attention(const td_cpu_call *call)
{
    const td_model_shape *shape = &call->state->shape;
    const td_step_size size = call->step->size;

    if (td_reads_raw(call->op)) {
        td_team_run(call->state->team, size.rows, finish_heads, call);
    }
    td_team_run(call->state->team,
                size.decode_rows * (shape->heads / heads_together(shape)) +
                    size.prefill_tiles * shape->heads,
                attend_item, call);
}
