// The ops of a step on a GPU. Every call only queues work on a stream, so it can be captured.
#ifndef TD_CUDA_STEP_H
#define TD_CUDA_STEP_H

#include "kernels/cuda/common/lane.h"

#ifdef __cplusplus
extern "C" {
#endif

// The head runs over this many output rows at a time, which bounds the logits held.
#define TD_CUDA_HEAD_ROWS 256

// The features of one tile of a wide product.
#define TD_CUDA_WIDE_FEATURES 256

// A norm's gain and bias must fit in shared memory.
#define TD_CUDA_MAX_WIDTH 8192

// A loaded model's memory on the device. Rows of activations are padded, and start as zeros.
// Untyped ones are in the model's dtype.
typedef struct {
    td_model_shape shape;
    td_capacity capacity;
    void *slots;
    void *cache;
    td_step_entry *entries;   // [rows]; the embed op fills it
    float *residual;          // [rows, width]
    void *normed;             // [rows, width]
    void *query;              // [rows, width]
    void *attended;           // [rows, width]
    void *hidden;             // [rows, hidden width]
    float *product;           // [rows, the most features of any linear op]
    float *logits;            // [TD_CUDA_HEAD_ROWS, vocabulary]
    float *adjusted;          // like logits
    td_candidate *tile_bests; // [TD_CUDA_HEAD_ROWS, tiles of the vocabulary]
    int32_t *given_tokens;    // [rows]: the token after each, or -1 if it is not known
    float *given_logits;      // [rows]
    float *partial_scores;    // [tiles of the vocabulary, rows, 2]
} td_cuda_memory;

typedef struct {
    const td_cuda_lane *lane;
    td_cuda_memory memory;
    td_weight *weights;
    void **narrow_biases; // by weight: a copy in the model's dtype, for cuBLASLt's epilogue
    bool deterministic;   // only kernels that give a row the same bits in every step may run
} td_cuda_state;

// The sizes may exceed the real ones, if idle entries make up the difference. The arrays are in
// pinned host memory.
typedef struct {
    td_step_size size;
    td_step_entry *entries;
    td_step_results results;

    // Besides the outputs, find the log-probability of the given token after every row.
    bool scores_rows;
    float *row_logprobs;
} td_cuda_step;

bool td_cuda_can_score_rows(const td_cuda_state *state, int rows);

// The leading bytes of a slot, to be copied from the host.
typedef struct {
    int32_t slot;
    int32_t start; // of the bytes to copy
    int32_t end;
} td_cuda_admission;

// Both arrays are in pinned host memory.
void td_cuda_copy_slots(const td_cuda_state *state, const void *host_slots,
                        const td_cuda_admission *admissions, int count);

td_status td_cuda_run_step_op(const td_cuda_state *state, const td_step_op *op,
                              const td_cuda_step *step, td_error *error);

#ifdef __cplusplus
}
#endif

#endif
