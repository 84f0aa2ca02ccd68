// One step: the rows that a model's ops run over, and the results that come of them.
#ifndef TD_KERNELS_STEP_BATCH_H
#define TD_KERNELS_STEP_BATCH_H

#include "kernels/step/slot.h"

#define TD_TILE_ROWS 64
#define TD_TOP_STRIDE 64

typedef struct {
    int slots; // sequences that run at once
    int pages;
    int rows; // of one step
} td_capacity;

// The most outputs of one step in a model that pools.
TD_SHARED int td_most_vectors(td_capacity capacity)
{
    return TD_MIN(TD_MAX(capacity.slots, capacity.rows / 4), capacity.rows);
}

// One token of one sequence. All three are -1 in a row that only pads a step.
typedef struct {
    int32_t slot;
    int32_t position;
    int32_t cell;
} td_row;

// Up to TD_TILE_ROWS consecutive rows of one sequence.
typedef struct {
    int32_t row;
    int32_t count;
} td_tile;

// A page is in its slot's table from the step that runs its first position.
TD_SHARED void td_record_page(void *slots, const td_model_shape *shape, td_row row)
{
    if (row.position % TD_PAGE_POSITIONS == 0) {
        td_slot_at(slots, shape, row.slot).pages[row.position / TD_PAGE_POSITIONS] =
            row.cell / TD_PAGE_POSITIONS;
    }
}

// A step has no more outputs or tiles than rows, so entry i carries the i-th of each, and a device
// fetches one small array.
typedef struct {
    td_row row;
    int32_t decodes; // whether the row is one of the step's decode rows
    int32_t output;  // the row that it belongs to, or -1
    td_tile tile;
    int32_t greedy; // for a GPU: whether the output needs nothing but the id of the best logit
} td_step_entry;

// The same for an encoder, whose step has no decode rows, and an output for each text. The token
// and the output are -1, and the counts 0, where an entry has none.
typedef struct {
    int32_t token;
    int32_t position; // its row in the table of positions
    int32_t type;
    int32_t output; // the first row that it pools
    td_tile tile;
    td_tile text; // all the rows of this row's text, and so of a tile or an output that starts here
} td_packed_entry;

typedef struct {
    int rows;
    int decode_rows;   // leading rows that are each their sequence's only one
    int prefill_tiles; // cover the other rows
    int outputs;
} td_step_size;

// The layers [first, end). The one after a model's last is its final norm and its head.
typedef struct {
    int first;
    int end;
} td_layer_range;

// The layer that a decoder's op begins, if that is in the range, or else -1.
static inline int td_layer_begun(td_layer_range range, const td_model_shape *shape,
                                 const td_step_op *op)
{
    const int layer = op->kind == TD_STEP_HEAD ? shape->layers : op->layer;

    if (layer < range.first || layer >= range.end || op->kind == TD_STEP_EMBED) {
        return -1;
    }
    return op[-1].kind == TD_STEP_EMBED || op[-1].layer != layer ? layer : -1;
}

typedef struct {
    td_step_size size;
    td_layer_range steered; // holds each layer that the slot of any row steers
    td_step_entry *entries;
    const td_packed_entry *packed; // an encoder's, in their place
} td_step;

// Of the model's distribution over the next token.
typedef struct {
    int32_t rank;   // of the token that came; 1 is the likeliest
    float entropy;  // in nats
    float variance; // of the log-probability
} td_spread;

// What a slot with a mask may get in place of a token. The sequence then goes on with token 0.
enum {
    TD_MASK_WAS_LATE = -1, // no mask was for this length
    TD_ALL_BANNED = -2,    // the biases ban every token that the mask allows
};

// Each has a row for every output, which holds what that output's slot asks for. If the logits were
// not all finite, the value of `chosen` is not finite either, and nothing else counts.
typedef struct {
    td_candidate *chosen; // the token, if it was sampled, and its log-probability, or else 0
    td_candidate *top;    // [outputs, TD_TOP_STRIDE], best first
    td_spread *stats;

    // All that a model which pools gives: [outputs, vector_width], with no padding. The host cuts
    // and normalizes each as it copies it out, since calls that share a step differ in that.
    float *vectors;
} td_step_results;

#endif
