// Brings a checkpoint's weights into the type and the layout that the CPU's kernels read.
#include "engine/backend/cpu/weights.h"

#include <sys/mman.h>

#include "kernels/cpu/vector.h"
#include "proto/core/alloc.h"

typedef struct {
    const td_model_shape *shape;
    const td_stored_weight *stored;
    const td_weight *weight;
} conversion;

// Converts TD_PADDING rows of a weight, a square at a time so that a transpose stays in cache.
static void convert_rows(const void *context, int block, int member)
{
    const conversion *job = context;
    const td_stored_weight *stored = job->stored;
    const td_vector_kernels *vector = td_best_vector_kernels();
    const td_dtype from = stored->tensor->dtype;
    const td_dtype to = td_weight_dtype(stored, job->shape);
    const char *in = stored->tensor->data;
    const size_t top = (size_t)block * TD_PADDING;
    const size_t rows = TD_MIN(stored->rows - top, TD_PADDING);
    const bool transposed = stored->form == TD_STORED_TRANSPOSED;

    (void)member;
    for (size_t left = 0; left < (size_t)stored->columns; left += TD_PADDING) {
        const size_t columns = TD_MIN(stored->columns - left, TD_PADDING);
        float square[TD_PADDING][TD_PADDING];
        float line[TD_PADDING];

        for (size_t j = 0; transposed && j < columns; j++) {
            vector->widen(square[j], in + ((left + j) * stored->rows + top) * td_dtype_size(from),
                          from, rows);
        }
        for (size_t i = 0; i < rows; i++) {
            const size_t out = (top + i) * job->weight->columns + left;

            if (transposed) {
                for (size_t j = 0; j < columns; j++) {
                    line[j] = square[j][i];
                }
            } else {
                vector->widen(line, in + ((top + i) * stored->columns + left) * td_dtype_size(from),
                              from, columns);
            }
            vector->narrow((char *)job->weight->data + out * td_dtype_size(to), line, to, columns);
        }
    }
}

// While the device serves, its team belongs to the steps.
static td_status convert_weights(td_cpu_weights *weights, const td_model *model, td_team *team,
                                 const atomic_bool *cancelled, td_error *error)
{
    for (size_t i = 0; i < model->weight_count; i++) {
        const conversion job = {&model->shape, &model->weights[i], &weights->items[i]};
        const int blocks = TD_DIVIDE_UP(model->weights[i].rows, TD_PADDING);

        if (!cancelled) {
            td_team_run(team, blocks, convert_rows, &job);
            continue;
        }
        for (int block = 0; block < blocks; block++) {
            TD_TRY(td_check_cancelled(cancelled, error));
            convert_rows(&job, block, 0);
        }
    }
    return TD_OK;
}

// The block is mapped rather than allocated, so that it can have huge pages.
static td_status map_block(td_cpu_weights *weights, const td_model *model, td_error *error)
{
    const size_t size = td_model_weight_bytes(model);
    char *next = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    if (next == MAP_FAILED) {
        return td_fail(error, TD_OUT_OF_MEMORY, "cannot reserve %s for the weights",
                       td_bytes_text(size).text);
    }
    madvise(next, size, MADV_HUGEPAGE);
    weights->block = next;
    weights->block_size = size;
    for (size_t i = 0; i < model->weight_count; i++) {
        weights->items[i] = td_weight_layout(&model->weights[i]);
        weights->items[i].data = next;
        next += td_weight_bytes(&model->weights[i], &model->shape);
    }
    return TD_OK;
}

td_status td_cpu_weights_load(td_cpu_weights *weights, const td_model *model, td_team *team,
                              const atomic_bool *cancelled, td_error *error)
{
    weights->items = TD_NEW(td_weight, model->weight_count);
    if (!weights->items) {
        return td_fail_memory(error);
    }
    TD_TRY(map_block(weights, model, error));
    return convert_weights(weights, model, team, cancelled, error);
}

void td_cpu_weights_free(td_cpu_weights *weights)
{
    if (weights->block) {
        munmap(weights->block, weights->block_size);
    }
    td_free(weights->items);
}
