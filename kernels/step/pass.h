// A pass runs a part of a model over whole sequences of one length, for `transformer_block` and
// `forward`. It runs as ordinary steps, but on the lane for tensors and in an op's workspace, so it
// needs neither the scheduler nor the KV pool.
#ifndef TD_KERNELS_STEP_PASS_H
#define TD_KERNELS_STEP_PASS_H

#include "kernels/step/batch.h"
#include "proto/core/status.h"
#include "proto/core/tensor.h"

#ifdef __cplusplus
extern "C" {
#endif

// A part is a layer, or this, or else the model's number of layers: its final norm and its head.
#define TD_EMBEDDING_PART (-1)

typedef struct {
    const td_model_view *model;
    int part;
    td_tensor x;      // [sequences, length, width] in any float; for the embedding, ids in i32
    td_tensor y;      // [sequences, length, width]: the residual stream, or its final norm
    td_tensor logits; // f32 [1, count, vocabulary], of the last rows. Only a head's; or absent
} td_pass;

// One step of a pass: some whole sequences, or some positions of one. Sequence i of the step has
// slot i, and the pages from i * td_pages_for(length) on.
typedef struct {
    int64_t first_row; // in x and y
    int64_t first_logits;
    int length;
    int first_position;
    int positions; // of each sequence
    td_step_size size;
} td_pass_step;

// What a back end must have room for, if a step is to have at most `most_rows`.
td_model_shape td_pass_shape(const td_pass *pass);
td_capacity td_pass_capacity(const td_pass *pass, int most_rows);

// Moves on from a step that is zeroed at first. Returns false if there are no more.
bool td_pass_advance(td_pass_step *step, const td_pass *pass, td_capacity capacity);

// The model's ops that are in the pass's part.
const td_step_op *td_pass_ops(const td_pass *pass, size_t *count);

// The error of any call whose results in a model of this dtype are not finite.
td_status td_fail_overflow(td_error *error, td_dtype dtype);

// Gives entry `index` of a step, and writes what the slot needs for that row. `ids` may be NULL.
TD_SHARED td_step_entry td_pass_enter(const td_pass_step *step, int index, void *slots,
                                      const td_model_shape *shape, const int32_t *ids)
{
    const int sequence = index / step->positions;
    const int position = step->first_position + index % step->positions;
    const int tiles = TD_DIVIDE_UP(step->positions, TD_TILE_ROWS);
    const int in_sequence = index % tiles * TD_TILE_ROWS;
    const td_slot slot = td_slot_at(slots, shape, sequence);
    const td_step_entry entry = {
        {sequence, position, sequence * td_pages_for(step->length) * TD_PAGE_POSITIONS + position},
        false,
        index < step->size.outputs ? step->size.rows - step->size.outputs + index : -1,
        {index / tiles * step->positions + in_sequence,
         index < step->size.prefill_tiles ? TD_MIN(step->positions - in_sequence, TD_TILE_ROWS)
                                          : 0},
        false,
    };

    td_record_page(slots, shape, entry.row);
    if (ids) {
        slot.sampling->known = 0;
        slot.tokens[position] = ids[step->first_row + index];
    }
    return entry;
}

#ifdef __cplusplus
}
#endif

#endif
