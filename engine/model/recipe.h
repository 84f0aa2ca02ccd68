// How each weight is made from what a checkpoint stores. The host follows every recipe, piece by
// piece, so a back end only says where a piece goes.
//
// A piece is a rectangle of the weight, made from runs of stored rows. Rows that already have the
// right type are only copied. Any others are widened to f32, changed, and narrowed or quantized.
// Rows that are quantized already are repacked, unless they are to have fewer bits.
#ifndef TD_MODEL_RECIPE_H
#define TD_MODEL_RECIPE_H

#include "engine/model/checkpoint/shards.h"
#include "engine/model/parallel.h"
#include "kernels/step/batch.h"

typedef enum {
    TD_WEIGHT_VECTOR, // [columns], in f32
    TD_WEIGHT_TABLE,  // [rows, columns], in f32
    TD_WEIGHT_MATRIX, // [outputs, inputs], in the model's dtype
} td_weight_kind;

// How the outputs of a weight's parts are ordered. Outputs are rows, or the elements of a vector.
typedef enum {
    TD_JOINED,      // one part after another
    TD_INTERLEAVED, // one of each part in turn
    TD_BY_HEAD, // of one part, stored as [heads, 3, head size], and held as [3, heads, head size]
} td_arrangement;

#define TD_MAX_PARTS 3

// A stored tensor, as part of a weight.
typedef struct {
    char *name; // by which clients read it
    int outputs;
    const td_stored_tensor *tensor; // NULL once the model is loaded
} td_part;

typedef struct {
    td_weight_kind kind;
    int rows;
    int columns;
    bool transposed; // the checkpoint holds it as [columns, rows]. Only with one part
    bool adds_one;   // to every element
    td_arrangement arrangement;
    int head_size; // for TD_BY_HEAD
    td_weight_format format;
    bool keeps_codes; // its parts are quantized already, and the format holds them as they are

    td_part parts[TD_MAX_PARTS];
    int part_count;
    float *values; // of a vector that is computed, and has no parts
} td_recipe;

static inline int td_recipe_outputs(const td_recipe *recipe)
{
    return recipe->kind == TD_WEIGHT_VECTOR ? recipe->columns : recipe->rows;
}

// As the checkpoint has it.
td_shape td_part_shape(const td_recipe *recipe, const td_part *part);

// The weight's output that is a part's first.
int td_part_start(const td_recipe *recipe, int part);

// How a back end holds the weight, in a model of `dtype`. The layout has no data yet.
td_weight td_weight_layout(const td_recipe *recipe);
td_dtype td_weight_dtype(const td_recipe *recipe, td_dtype dtype);
size_t td_weight_bytes(const td_recipe *recipe, td_dtype dtype);

#define TD_MAX_PIECE_BYTES TD_READER_BYTES

// A rectangle of a weight. The pieces of a weight cover all of it but its padding.
typedef struct {
    const td_recipe *recipe;
    size_t weight; // the recipe's index
    td_dtype dtype;
    td_weight_format format;
    int top;
    int left;
    int rows;
    int columns;
} td_piece;

// A piece is made as lines of bytes. A line is a row, or in a quantized matrix a tile.
int td_piece_lines(const td_piece *piece);
size_t td_piece_line_bytes(const td_piece *piece);

// Where a piece goes in the weight that a back end holds, and the bytes from line to line there.
void *td_piece_place(const td_piece *piece, const td_weight *weight);
size_t td_piece_pitch(const td_piece *piece, const td_weight *weight);

// Writes the piece's lines `pitch` bytes apart. `scratch` is the reader's.
td_status td_piece_make(const td_piece *piece, void *out, size_t pitch, void *scratch,
                        td_error *error);

// Calls `work` for every piece of these weights, as td_parallel_read does for items.
typedef td_status td_piece_work(void *context, const td_piece *piece, int reader, void *scratch,
                                td_error *error);
td_status td_for_each_piece(const td_recipe *recipes, size_t count, td_dtype dtype,
                            td_readers readers, td_piece_work *work, void *context,
                            td_error *error);

// Makes the weights in host memory. Each of `weights` has its layout, and zeroed data.
td_status td_make_weights(td_weight *weights, const td_recipe *recipes, size_t count,
                          td_dtype dtype, td_readers readers, td_error *error);

#endif
