// Sizes the arrays of a GPU's steps.
#include "kernels/cuda/step/state.h"

static size_t most_features(const td_cuda_state *state)
{
    int most = 0;

    for (const td_step_op *op = state->ops; op < state->ops + state->op_count; op++) {
        most = op->kind == TD_STEP_LINEAR ? TD_MAX(most, state->weights[op->matrix].rows) : most;
    }
    return (size_t)most;
}

td_status td_cuda_allocate_activations(td_cuda_state *state, int rows, bool samples,
                                       td_cuda_allocator *allocate, void *context, td_error *error)
{
    td_cuda_memory *memory = &state->memory;
    const td_model_shape *shape = &memory->shape;
    const td_step_arrays needs = td_arrays_of(state->ops, state->op_count);
    const size_t count = (size_t)rows;
    const size_t head_rows = TD_MIN(count, TD_CUDA_HEAD_ROWS);
    const size_t narrow = count * td_dtype_size(shape->dtype);
    const size_t wide = count * sizeof(float);
    const size_t vocabulary = (size_t)td_padded(shape->vocabulary);
    const size_t wide_tiles = TD_DIVIDE_UP(vocabulary, TD_CUDA_WIDE_FEATURES);
    const size_t most_parts = TD_MAX(wide_tiles, 2 * (size_t)state->lane->multiprocessors);
    const struct {
        void *array;
        bool is_needed;
        size_t bytes;
        bool zeroed; // no op writes its padding
    } arrays[] = {
        {&memory->slots, true, memory->capacity.slots * td_slot_bytes(shape), false},
        {&memory->entries, true, count * sizeof(td_step_entry), false},
        {&memory->given_tokens, true, count * sizeof(int32_t), false},
        {&memory->residual, true, wide * td_padded(shape->width), false},
        {&memory->normed, true, narrow * td_padded(shape->width), false},
        {&memory->branch, needs.has_branch, wide * td_padded(shape->width), false},
        {&memory->raw, needs.has_raw, narrow * td_raw_width(shape), false},
        {&memory->query, needs.has_layers, narrow * td_query_width(shape), false},
        {&memory->attended, needs.has_layers, narrow * td_attended_width(shape),
         shape->heads * shape->head_size % TD_PADDING != 0},
        {&memory->hidden, needs.has_layers, narrow * td_padded(shape->hidden_width),
         shape->hidden_width % TD_PADDING != 0},
        {&memory->product, needs.has_layers, wide * most_features(state), false},
        {&memory->logits, needs.has_logits, head_rows * vocabulary * sizeof(float), false},
        {&memory->split_parts, samples, TD_CUDA_SPLIT_BYTES, false},
        {&memory->split_counters, samples, TD_CUDA_SPLIT_COUNTERS * sizeof(unsigned), true},
        {&memory->adjusted, samples, head_rows * vocabulary * sizeof(float), false},
        {&memory->bests, samples, head_rows * most_parts * sizeof(td_candidate), false},
        {&memory->given_logits, samples, wide, false},
        {&memory->partial_scores, samples, 2 * wide * wide_tiles, false},
    };

    for (size_t i = 0; i < TD_COUNT(arrays); i++) {
        if (arrays[i].is_needed) {
            TD_TRY(allocate(context, arrays[i].array, arrays[i].bytes, arrays[i].zeroed, error));
        }
    }
    return TD_OK;
}
