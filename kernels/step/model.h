// What a model is to a back end: a shape, weights, and a list of fused ops that every step runs.
#ifndef TD_KERNELS_STEP_MODEL_H
#define TD_KERNELS_STEP_MODEL_H

#include "proto/core/base.h"
#include "proto/core/dtype.h"

#ifdef __CUDACC__
#define TD_SHARED static inline __host__ __device__
#else
#define TD_SHARED static inline
#endif

// Every weight and activation is padded with zeros to a multiple of this, so no kernel has a tail.
#define TD_PADDING 64

TD_SHARED int td_padded(int size)
{
    return TD_ROUND_UP(size, TD_PADDING);
}

typedef struct {
    td_dtype dtype; // of matrices and the KV cache
    int layers;
    int width;
    int hidden_width;
    int heads;     // of queries
    int kv_heads;  // of keys and values. Each serves heads / kv_heads consecutive query heads
    int head_size; // heads * head_size need not be the width
    int context;
    int vocabulary;
    int sampled_vocabulary; // ids from here on are never sampled
    int max_biases;         // that one sequence can have

    // A model that pools has no head. It gives a vector for each text, which is a classifier's
    // scores if that is what it is.
    int vector_width; // 0 in a model that has a head
    int pooled_width; // the most that a vector has on its way through the dense ops

    // An encoder's steps hold whole texts, packed one after another. It has no slots and no cache.
    bool is_encoder;
} td_model_shape;

// How a matrix is held. A name gives the bits of a code and the size of a group, which
// kernels/step/quantized.h explains.
typedef enum {
    TD_PLAIN, // row after row, in the model's dtype
    TD_INT4_32,
    TD_INT4_32_OFFSET,
    TD_INT8_64,
    TD_INT8_32,
    TD_INT8_16_OFFSET,
} td_weight_format;

// A weight in a device's memory. A matrix is [outputs, inputs]. Anything else is plain f32.
typedef struct {
    void *data;
    int rows;    // padded in a matrix
    int columns; // padded
    td_weight_format format;
} td_weight;

// ---- Ops ----
//
// They pass rows to one another through these arrays. The residual stream and the branch are f32.
//
//   residual  [rows, width]
//   branch    [rows, width]: a sublayer's output, if it is normed before it joins the residual
//   raw       [rows, (heads + 2 * kv_heads) * head_size]: queries, keys and values, in that order
//   query     [rows, heads, head stride]
//   attended  [rows, heads * head_size]
//   hidden    [rows, hidden_width]
//   pooled    [outputs, pooled_width], in f32

typedef enum {
    TD_STEP_EMBED,      // residual = matrix[token] * scale + positions[position] + types[type]
    TD_STEP_LINEAR,     // sink <- matrix * source + bias
    TD_STEP_ATTENTION,  // attended = attention over the layer's cache, or over an encoder's text
    TD_STEP_ADD_BRANCH, // residual += norm(branch)
    TD_STEP_HEAD,       // logits = matrix * norm(residual), then a token, for each output row
    TD_STEP_POOL,       // `width` columns of pooled = a pooling of each output's rows
    TD_STEP_DENSE,      // pooled = activation(matrix * pooled + bias), where the matrix is f32
} td_step_op_kind;

typedef enum {
    TD_FROM_RESIDUAL, // through the op's norm, which is TD_NO_NORM in an encoder
    TD_FROM_ATTENDED,
    TD_FROM_HIDDEN,
} td_source;

typedef enum {
    TD_TO_QKV,      // the query, and the layer's cache
    TD_TO_RAW,      // for an encoder's attention, or one that rotates or norms its heads
    TD_TO_HIDDEN,   // through the op's activation
    TD_TO_RESIDUAL, // added to it
    TD_TO_BRANCH,
    TD_TO_LOGITS,
} td_sink;

typedef enum {
    TD_GELU_TANH,
    TD_GELU,
    TD_RELU,
    TD_SILU,
} td_activation;

typedef enum {
    TD_NO_NORM,
    TD_LAYER_NORM, // (x - mean) / sqrt(variance + epsilon) * gain + bias
    TD_RMS_NORM,   // x / sqrt(mean of squares + epsilon) * gain
} td_step_norm_kind;

// Here and below, weights are named by their index in the model's list.
typedef struct {
    td_step_norm_kind kind;
    int gain;
    int bias;
    float epsilon;
} td_step_norm;

// Columns i and i + pairs of a query or a key turn by the angle position * frequencies[i]. Those
// from 2 * pairs on stay as they are. Every rule that scales a context is in the table.
typedef struct {
    int pairs; // 0 is no rotation
    int frequencies;
    float scale; // of the columns that turn
} td_rotary;

// What an encoder adds to the score of a key that lies some rows after its query, or before it.
typedef struct {
    int reach;   // greater distances count as this. 0 is no bias
    int buckets; // [2 * reach + 1]: for each distance from -reach on, its row of `biases`
    int biases;  // [buckets, heads]
} td_distance_bias;

// Of the residual stream's rows, from an output's own to the end of its text.
typedef enum {
    TD_FIRST_ROW,
    TD_LAST_ROW,
    TD_MAX_OF_ROWS,
    TD_MEAN_OF_ROWS,
    TD_ROOT_MEAN_OF_ROWS,     // the sum, over the square root of the count
    TD_WEIGHTED_MEAN_OF_ROWS, // row i of the text weighs i + 1
} td_text_pooling;

typedef enum {
    TD_DENSE_IDENTITY,
    TD_DENSE_TANH,
    TD_DENSE_RELU,
    TD_DENSE_GELU,
} td_dense_activation;

typedef struct {
    td_step_op_kind kind;
    int layer; // 0 in the embedding, and in all that follows the layers
    td_step_norm norm;

    // In an encoder, after the embedding and after each sum: residual = post_norm(residual).
    td_step_norm post_norm;
    int matrix;
    float scale; // of an embedding, or of attention scores

    // The embedding.
    bool has_positions;
    int positions;
    bool has_types;
    int types;

    // A linear op, and the head. The rows of a gated matrix alternate: hidden feature i is
    // activation(row 2i) * row 2i + 1.
    td_source source;
    td_sink sink;
    bool has_bias;
    int bias;
    td_activation activation;
    bool gated;

    // Attention. Each head of the query and the key is normed, by RMS, and then rotated.
    td_step_norm query_norm;
    td_step_norm key_norm;
    td_rotary rotary;
    int window; // the most positions that a query sees, its own included. 0 is all

    // An encoder's attention has none of those. It reads `raw`, has a KV head for each query head,
    // and shows each query every row of its text. Any other attention is causal.
    td_distance_bias distance_bias;

    // Pooling. A decoder has only TD_LAST_ROW, of the output's one row, through the op's norm.
    td_text_pooling pooling;
    int first_column;

    // A dense op, which also has a matrix and may have a bias.
    td_dense_activation dense_activation;
} td_step_op;

// Whether a decoder's attention op takes its heads from `raw`.
TD_SHARED bool td_reads_raw(const td_step_op *op)
{
    return op->rotary.pairs > 0 || op->query_norm.kind != TD_NO_NORM;
}

// The first position that a query sees.
TD_SHARED int td_window_start(int window, int position)
{
    return window > 0 ? TD_MAX(position + 1 - window, 0) : 0;
}

// `distance` is the key's row less the query's. The bias is added after the score is scaled.
TD_SHARED float td_bias_at(const float *buckets, const float *biases, int reach, int heads,
                           int head, int distance)
{
    const int bucket = (int)buckets[TD_MIN(TD_MAX(distance, -reach), reach) + reach];

    return biases[bucket * td_padded(heads) + head];
}

// These give the padded length of a row.
TD_SHARED int td_raw_width(const td_model_shape *shape)
{
    return td_padded((shape->heads + 2 * shape->kv_heads) * shape->head_size);
}

TD_SHARED int td_attended_width(const td_model_shape *shape)
{
    return td_padded(shape->heads * shape->head_size);
}

// Which arrays some ops use, besides the residual.
typedef struct {
    bool has_layers; // the query, attended and hidden
    bool has_raw;
    bool has_branch;
    bool has_logits;
} td_step_arrays;

static inline td_step_arrays td_arrays_of(const td_step_op *ops, size_t count)
{
    td_step_arrays arrays = {false, false, false, false};

    for (const td_step_op *op = ops; op < ops + count; op++) {
        arrays.has_layers |= op->kind == TD_STEP_LINEAR;
        arrays.has_raw |= op->sink == TD_TO_RAW;
        arrays.has_branch |= op->sink == TD_TO_BRANCH;
        arrays.has_logits |= op->sink == TD_TO_LOGITS;
    }
    return arrays;
}

// What a back end runs an op with, from some number of rows up to `last_row`. In the head, rows are
// outputs.
typedef struct {
    const char *kernel;
    bool norms_first; // a kernel of its own runs the op's norm
    int last_row;
} td_kernel_choice;

// A model on a device, as the tensor ops see it. A U-Net has only `unet`, which a language model
// lacks.
typedef struct {
    const td_model_shape *shape;
    const td_step_op *ops;
    size_t op_count;
    const td_weight *weights;
    const struct td_cuda_plan *plan; // on a GPU
    const struct td_unet *unet;
} td_model_view;

#endif
