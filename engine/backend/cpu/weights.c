// Gives a model's weights one block of memory, and has their recipes fill it.
#include "engine/backend/cpu/weights.h"

#include <sys/mman.h>

#include "proto/core/alloc.h"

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
        next += td_weight_bytes(&model->weights[i], model->shape.dtype);
    }
    return TD_OK;
}

td_status td_cpu_weights_load(td_cpu_weights *weights, const td_model *model, td_team *team,
                              const atomic_bool *cancelled, td_error *error)
{
    // While the device serves, its cores belong to the steps.
    const td_readers readers = {cancelled ? 1 : td_team_size(team), cancelled};

    weights->items = TD_NEW(td_weight, model->weight_count);
    if (!weights->items) {
        return td_fail_memory(error);
    }
    TD_TRY(map_block(weights, model, error));
    return td_make_weights(weights->items, model->weights, model->weight_count, model->shape.dtype,
                           readers, error);
}

void td_cpu_weights_free(td_cpu_weights *weights)
{
    if (weights->block) {
        munmap(weights->block, weights->block_size);
    }
    td_free(weights->items);
}
