// A pass runs a part of a model over whole sequences, for `transformer_block` and `forward`. It
// runs as ordinary steps, but on the lane for tensors and in an op's workspace, so it needs neither
// the scheduler nor the KV pool.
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

// Where a sequence starts: what those before it add up to.
typedef struct {
    int32_t row;
    int32_t tile;
    int32_t page;
} td_pass_start;

typedef struct {
    int64_t count;
    int longest;

    // [count + 1], on the host and on the device. Both are NULL if all have one length.
    const td_pass_start *starts;
    const td_pass_start *device_starts;
} td_pass_sequences;

// The rows of x and y are those of one sequence after another, with no padding.
typedef struct td_pass {
    const td_model_view *model;
    int part;
    td_pass_sequences sequences;
    td_tensor x;      // [..., width] in any float; for the embedding, ids in i32
    td_tensor y;      // [..., width]: the residual stream, or its final norm
    td_tensor logits; // f32 [..., vocabulary], of every row. Only a head's; or absent

    // A layer's attention weights, [sequences, heads, longest, longest], or NULL. The pass writes
    // only those of the keys that each query sees.
    float *attention;

    // It need not look for values that are not finite. They stay so, and a later pass finds them.
    bool skips_check;
} td_pass;

// One step of a pass: some whole sequences, or some positions of one. Sequence i of the step has
// slot i.
typedef struct {
    int64_t first_row; // in x and y
    int64_t first_sequence;
    int sequences;
    int first_position;
    int positions;               // of each sequence, unless there are `starts`
    const td_pass_start *starts; // on the device, from the first sequence's on
    td_step_size size;
} td_pass_step;

// What a back end must have room for, if a step is to have at most `most_rows`.
td_model_shape td_pass_shape(const td_pass *pass);
td_capacity td_pass_capacity(const td_pass *pass, int most_rows);

// Moves on from a step that is zeroed at first. Returns false if there are no more.
bool td_pass_advance(td_pass_step *step, const td_pass *pass, td_capacity capacity);

// Where the step's logits go, and the attention weights of its first sequence. Either may be NULL.
float *td_pass_logits(const td_pass *pass, const td_pass_step *step);
float *td_pass_attention(const td_pass *pass, const td_pass_step *step);

// The model's ops that are in the pass's part.
const td_step_op *td_pass_ops(const td_pass *pass, size_t *count);

// The error of any call whose results in a model of this dtype are not finite.
td_status td_fail_overflow(td_error *error, td_dtype dtype);

// The start of the sequence after one that has this start and so many rows.
TD_SHARED td_pass_start td_pass_start_after(td_pass_start start, int rows)
{
    const td_pass_start next = {start.row + rows, start.tile + TD_DIVIDE_UP(rows, TD_TILE_ROWS),
                                start.page + td_pages_for(rows)};

    return next;
}

// Of a sequence within its step.
TD_SHARED td_pass_start td_pass_start_of(const td_pass_step *step, int sequence)
{
    const td_pass_start *starts = step->starts;
    td_pass_start start = {sequence * step->positions,
                           sequence * TD_DIVIDE_UP(step->positions, TD_TILE_ROWS),
                           sequence * td_pages_for(step->positions)};

    if (starts) {
        start.row = starts[sequence].row - starts->row;
        start.tile = starts[sequence].tile - starts->tile;
        start.page = starts[sequence].page - starts->page;
    }
    return start;
}

// The sequence that has this row of the step, or this tile.
TD_SHARED int td_pass_sequence_with(const td_pass_step *step, int index, bool is_tile)
{
    int low = 0;

    for (int high = step->sequences; high - low > 1;) {
        const int middle = (low + high) / 2;
        const td_pass_start start = td_pass_start_of(step, middle);

        if ((is_tile ? start.tile : start.row) <= index) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return low;
}

TD_SHARED td_tile td_pass_tile(const td_pass_step *step, int index)
{
    const int sequence = td_pass_sequence_with(step, index, true);
    const td_pass_start start = td_pass_start_of(step, sequence);
    const int row = start.row + (index - start.tile) * TD_TILE_ROWS;
    const int rows_left = td_pass_start_of(step, sequence + 1).row - row;
    const td_tile tile = {row, TD_MIN(TD_MAX(rows_left, 0), TD_TILE_ROWS)};

    return tile;
}

// Gives entry `index` of a step, and writes what the slot needs for that row. `ids` may be NULL.
TD_SHARED td_step_entry td_pass_enter(const td_pass_step *step, int index, void *slots,
                                      const td_model_shape *shape, const int32_t *ids)
{
    const int sequence = td_pass_sequence_with(step, index, false);
    const td_pass_start start = td_pass_start_of(step, sequence);
    const int position = step->first_position + index - start.row;
    const td_slot slot = td_slot_at(slots, shape, sequence);
    const td_step_entry entry = {
        {sequence, position, start.page * TD_PAGE_POSITIONS + position},
        false,
        index < step->size.outputs ? index : -1,
        td_pass_tile(step, index),
        false,
    };

    td_record_page(slots, shape, entry.row);
    if (ids) {
        slot.tokens[position] = ids[step->first_row + index];
    }
    return entry;
}

// Where the attention weights of a row's head start, from those of its step's first sequence.
TD_SHARED size_t td_attention_offset(const td_model_shape *shape, td_row row, int head)
{
    const size_t matrix = (size_t)row.slot * shape->heads + head;

    return (matrix * shape->context + row.position) * shape->context;
}

#ifdef __cplusplus
}
#endif

#endif
