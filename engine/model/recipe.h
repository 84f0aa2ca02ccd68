// How each weight is made from what a checkpoint stores. The host follows every recipe, piece by
// piece, so a back end only says where a piece goes.
//
// A piece passes through these stages: read, widen to f32, transpose, narrow. A change of values,
// such as adding one or quantizing, is one more stage. Joining or interleaving tensors changes only
// which pieces there are and where each lands.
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

typedef struct {
    td_weight_kind kind;
    int rows;
    int columns;
    bool transposed; // the checkpoint holds it as [columns, rows]

    char *name;                     // by which clients read it
    const td_stored_tensor *tensor; // NULL once the model is loaded
} td_recipe;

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
    int top;
    int left;
    int rows;
    int columns;
} td_piece;

// Where a piece goes in the weight that a back end holds, and the bytes from row to row there.
void *td_piece_place(const td_piece *piece, const td_weight *weight);
size_t td_piece_pitch(const td_piece *piece, const td_weight *weight);

// Writes the piece's rows `pitch` bytes apart. `scratch` is the reader's.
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
