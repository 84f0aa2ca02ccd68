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
} td_model_shape;

// A weight in a device's memory. A matrix is [outputs, inputs] in the model's dtype. Anything
// else is f32.
typedef struct {
    void *data;
    int rows;    // padded in a matrix
    int columns; // padded
} td_weight;

typedef enum {
    TD_STEP_EMBED,     // residual = matrix[token] + positions[position]
    TD_STEP_LINEAR,    // sink <- matrix * source + bias
    TD_STEP_ATTENTION, // attended = causal attention of the query over the layer's cache
    TD_STEP_HEAD,      // logits = matrix * norm(residual), then a token, for each output row
} td_step_op_kind;

typedef enum {
    TD_FROM_RESIDUAL, // through the op's norm
    TD_FROM_ATTENDED,
    TD_FROM_HIDDEN,
} td_source;

typedef enum {
    TD_TO_QKV,      // the query, and the layer's cache
    TD_TO_HIDDEN,   // through the op's activation
    TD_TO_RESIDUAL, // added to it
} td_sink;

typedef enum {
    TD_GELU_TANH,
    TD_GELU,
    TD_RELU,
    TD_SILU,
} td_activation;

// Weights are named by their index in the model's list.
typedef struct {
    td_step_op_kind kind;
    td_source source;
    td_sink sink;
    td_activation activation;
    int layer;
    int matrix;
    int bias;
    int positions;
    struct {
        int gain;
        int bias;
        float epsilon;
    } norm;
    float scale; // of attention scores
} td_step_op;

#endif
