// What a model step is: a list of fused ops, the rows that they run over, and where their data
// lies. Both back ends execute these same descriptions.
#ifndef TD_KERNELS_STEP_H
#define TD_KERNELS_STEP_H

#include "proto/core/base.h"
#include "proto/core/dtype.h"

#ifdef __CUDACC__
#define TD_SHARED static inline __host__ __device__
#else
#define TD_SHARED static inline
#endif

// ---- The model ----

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
    int heads;
    int head_size;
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

// ---- The KV cache: [layer, page, head, key or value, position, head stride] ----

#define TD_PAGE_POSITIONS 32

typedef struct {
    int slots; // sequences that run at once
    int pages;
    int rows; // of one step
} td_capacity;

TD_SHARED int td_head_stride(const td_model_shape *shape)
{
    return TD_ROUND_UP(shape->head_size, 16);
}

TD_SHARED int td_pages_for(int positions)
{
    return TD_DIVIDE_UP(positions, TD_PAGE_POSITIONS);
}

// Elements from one head's keys to its values.
TD_SHARED int td_values_offset(const td_model_shape *shape)
{
    return TD_PAGE_POSITIONS * td_head_stride(shape);
}

// Elements from the start of a layer to a head's key. A cell is page * TD_PAGE_POSITIONS + the
// position within the page.
TD_SHARED size_t td_key_offset(const td_model_shape *shape, int cell, int head)
{
    const size_t block = (size_t)(cell / TD_PAGE_POSITIONS) * shape->heads + head;

    return (block * 2 * TD_PAGE_POSITIONS + cell % TD_PAGE_POSITIONS) * td_head_stride(shape);
}

// Elements that one page takes in one layer.
TD_SHARED size_t td_page_elements(const td_model_shape *shape)
{
    return td_key_offset(shape, TD_PAGE_POSITIONS, 0);
}

// ---- Slots: what a device knows about each running sequence ----

typedef struct {
    int32_t id;
    float value;
} td_candidate;

typedef struct {
    uint64_t seed;
    int32_t known; // tokens that were given; later ones are sampled
    float scale;   // log2(e) / temperature; 0 is greedy
    int32_t top_k; // 0 is off
    float top_p;
    float max_gap; // how far below the best logit min_p lets a token lie
    float repetition_penalty;
    float frequency_penalty;
    float presence_penalty;
    int32_t bias_count; // no id appears twice
    int32_t top_count;  // best candidates to report
    bool stats;
    bool logprobs; // set whenever top_count or stats is
} td_sampling;

// The parts of a slot lie one after another, so that one copy takes it to a device.
typedef struct {
    td_sampling *sampling;
    int32_t *pages;
    int32_t *tokens; // [context]; the device adds each token that it samples
    td_candidate *biases;
} td_slot;

TD_SHARED size_t td_slot_bytes(const td_model_shape *shape)
{
    const size_t words = (size_t)td_pages_for(shape->context) + shape->context;

    return TD_ROUND_UP(sizeof(td_sampling) + words * 4 + shape->max_biases * sizeof(td_candidate),
                       128);
}

TD_SHARED td_slot td_slot_at(void *slots, const td_model_shape *shape, int index)
{
    td_slot slot;

    slot.sampling = (td_sampling *)((char *)slots + index * td_slot_bytes(shape));
    slot.pages = (int32_t *)(slot.sampling + 1);
    slot.tokens = slot.pages + td_pages_for(shape->context);
    slot.biases = (td_candidate *)(slot.tokens + shape->context);
    return slot;
}

// ---- One step ----

#define TD_TILE_ROWS 64
#define TD_TOP_STRIDE 64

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

// A step has no more outputs or tiles than rows, so entry i carries the i-th of each, and a device
// fetches one small array.
typedef struct {
    td_row row;
    int32_t single; // whether the row is one of the step's singles
    int32_t output; // the row that it belongs to, or -1
    td_tile tile;
    int32_t greedy; // for a GPU: whether the output needs nothing but the id of the best logit
} td_step_entry;

typedef struct {
    int rows;
    int singles; // leading rows that are each their sequence's only one; tiles cover the rest
    int tiles;
    int outputs;
} td_step_size;

typedef struct {
    td_step_size size;
    td_step_entry *entries;
} td_step;

// Of the model's distribution over the next token.
typedef struct {
    int32_t rank;   // of the token that came; 1 is the likeliest
    float entropy;  // in nats
    float variance; // of the log-probability
} td_spread;

// Each has a row for every output, which holds what that output's slot asks for.
typedef struct {
    td_candidate *chosen; // the token, if it was sampled, and its log-probability
    td_candidate *top;    // [outputs, TD_TOP_STRIDE], best first
    td_spread *stats;
} td_step_results;

#endif
