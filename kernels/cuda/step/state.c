// Sizes the arrays of a GPU's steps.
#include "kernels/cuda/step/state.h"

#define HEAD_PART_ROWS (32 * TD_CUDA_WIDE_FEATURES)

static size_t most_features(const td_cuda_state *state)
{
    int most = 0;

    for (const td_step_op *op = state->ops; op < state->ops + state->op_count; op++) {
        most = op->kind == TD_STEP_LINEAR ? TD_MAX(most, state->weights[op->matrix].rows) : most;
    }
    return (size_t)most;
}

// In 16 bits a head has kernels that read it as it is, and only scoring widens it, a part at a
// time.
static size_t widened_elements(const td_cuda_state *state)
{
    size_t most = 0;

    for (const td_step_op *op = state->ops; op < state->ops + state->op_count; op++) {
        const td_weight matrix = state->weights[op->matrix];
        const bool in_parts = op->kind == TD_STEP_HEAD && state->memory.shape.dtype != TD_F32;
        const size_t rows = in_parts ? TD_MIN(matrix.rows, HEAD_PART_ROWS) : matrix.rows;

        if ((op->kind == TD_STEP_LINEAR || op->kind == TD_STEP_HEAD) && matrix.format != TD_PLAIN) {
            most = TD_MAX(most, rows * matrix.columns);
        }
    }
    return most;
}

static size_t pooled_floats(const td_cuda_state *state)
{
    const td_cuda_memory *memory = &state->memory;
    size_t count = 0;

    for (const td_step_op *op = state->ops; op < state->ops + state->op_count; op++) {
        count += op->kind == TD_STEP_DENSE;
    }
    return count * td_most_vectors(memory->capacity) * td_padded(memory->shape.pooled_width);
}

td_status td_cuda_allocate_activations(td_cuda_state *state, int rows, bool is_scheduled,
                                       td_cuda_allocator *allocate, void *context, td_error *error)
{
    td_cuda_memory *memory = &state->memory;
    const td_model_shape *shape = &memory->shape;
    const td_step_arrays needs = td_arrays_of(state->ops, state->op_count);
    const bool is_decoder = !shape->is_encoder;
    const bool decodes = is_scheduled && is_decoder;
    const bool samples = is_scheduled && needs.has_logits;
    const size_t widened = widened_elements(state);
    const size_t count = (size_t)rows;
    const size_t head_rows = TD_MIN(count, TD_CUDA_HEAD_ROWS);
    const size_t narrow = count * td_dtype_size(shape->dtype);
    const size_t wide = count * sizeof(float);
    const size_t wide_tiles = (size_t)td_cuda_vocabulary_tiles(shape);
    const size_t logits = head_rows * wide_tiles * TD_CUDA_WIDE_FEATURES * sizeof(float);
    const size_t most_parts = TD_MAX(wide_tiles, 2 * (size_t)state->lane->multiprocessors);
    const struct {
        void *array;
        bool is_needed;
        size_t bytes;
        bool zeroed; // no op writes its padding
    } arrays[] = {
        {&memory->slots, is_decoder, memory->capacity.slots * td_slot_bytes(shape), false},
        {&memory->entries, is_decoder, count * sizeof(td_step_entry), false},
        {&memory->packed, shape->is_encoder, count * sizeof(td_packed_entry), false},
        {&memory->strips, is_decoder, count * sizeof(td_cuda_strip), false},
        {&memory->residual, is_decoder, wide * td_padded(shape->width), false},
        {&memory->normed, true, narrow * td_padded(shape->width), false},
        {&memory->branch, needs.has_branch, wide * td_padded(shape->width), false},
        {&memory->raw, needs.has_raw, narrow * td_raw_width(shape), false},
        {&memory->query, needs.has_layers && is_decoder, narrow * td_query_width(shape), false},
        {&memory->attended, needs.has_layers, narrow * td_attended_width(shape),
         shape->heads * shape->head_size % TD_PADDING != 0},
        {&memory->hidden, needs.has_layers, narrow * td_padded(shape->hidden_width),
         shape->hidden_width % TD_PADDING != 0},
        {&memory->product, needs.has_layers, wide * most_features(state), false},
        {&memory->pooled, pooled_floats(state) > 0, pooled_floats(state) * sizeof(float), true},
        {&memory->widened, widened > 0, widened * td_dtype_size(shape->dtype), false},
        {&memory->squares, needs.has_layers,
         TD_CUDA_SLIM_ROWS * TD_CUDA_RELAYED_PARTS * sizeof(float), false},
        {&memory->logits, needs.has_logits, logits, false},
        {&memory->split_parts, decodes, TD_CUDA_SPLIT_BYTES, false},
        {&memory->split_counters, decodes, TD_CUDA_SPLIT_COUNTERS * sizeof(unsigned), true},
        {&memory->adjusted, samples, TD_MAX(logits, TD_CUDA_SCORING_WORDS * wide * wide_tiles),
         false},
        {&memory->bests, samples, head_rows * most_parts * sizeof(td_candidate), false},
        {&memory->scored, samples, count * sizeof(td_cuda_scored), false},
        {&memory->tile_weights, samples, 2 * wide * wide_tiles, false},
        {&memory->tile_counts, samples, (wide_tiles + 1) * sizeof(unsigned), true},
    };

    memory->widened_elements = widened;
    for (size_t i = 0; i < TD_COUNT(arrays); i++) {
        if (arrays[i].is_needed) {
            TD_TRY(allocate(context, arrays[i].array, arrays[i].bytes, arrays[i].zeroed, error));
        }
    }
    return TD_OK;
}
