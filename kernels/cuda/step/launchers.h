// The kernels of a step. Each launcher only queues work, and leaves a failure for cudaGetLastError.
//
// A step's kernel releases the next one at once, so several are resident together. Before it waits,
// it may read only what this step does not write: weights, slots and earlier steps' cache. The
// step's entries count too, since its first kernel releases nothing until they are in place.
#ifndef TD_CUDA_STEP_LAUNCHERS_H
#define TD_CUDA_STEP_LAUNCHERS_H

#include "kernels/cuda/step/state.h"
#include "kernels/step/pass.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- rows.cu ----

void td_cuda_embed(td_cuda_call call);
void td_cuda_add_branch(td_cuda_call call);

// Adds to each row of the residual the vector that its slot has for this layer, if any.
void td_cuda_steer(td_cuda_call call, int layer);

// out = the op's norm of the residual's rows, or of those of `outputs`.
void td_cuda_norm(td_cuda_call call, void *out, td_dtype dtype, const td_step_entry *outputs);

// Adds the op's bias to `product`, and passes it to the op's sink.
void td_cuda_sink(td_cuda_call call);

// ---- encoder_rows.cu ----

void td_cuda_embed_packed(td_cuda_call call);

// normed = the op's post-norm of normed + raw.
void td_cuda_add_and_norm(td_cuda_call call);

// ---- pooling.cu ----

void td_cuda_pool(td_cuda_call call);
void td_cuda_dense(td_cuda_call call);

// ---- transfer.cu ----

// Some bytes of a slot, to be copied from the host.
typedef struct {
    int32_t slot;
    int32_t start;
    int32_t end;
} td_cuda_admission;

// Both arrays are in pinned host memory.
void td_cuda_copy_slots(const td_cuda_state *state, const void *host_slots,
                        const td_cuda_admission *admissions, int count);

// The first kernel of a pass's step: its entries, and its rows of x as the residual or the tokens.
// If the step enters normed, they are at most this wide.
#define TD_CUDA_ENTERED_WIDTH 1024
void td_cuda_enter_pass(td_cuda_call call, const td_pass *pass, const td_pass_step *part);

// Copies the call's padded rows into a tensor of any float, from its row `first` on.
void td_cuda_copy_rows(td_cuda_call call, const td_tensor *out, int64_t first, const float *in);

// ---- Products of 16-bit rows. Each adds the bias, and takes its results to the op's sink ----

// With the weights in registers, for a state that holds its weights.
#define TD_CUDA_REGISTER_ROWS 64
#define TD_CUDA_NORMED_ROWS 8 // with more, a kernel of its own costs less than a repeated norm
void td_cuda_register_product(td_cuda_call call);
bool td_cuda_fits_registers(td_weight matrix);
bool td_cuda_registers_can_norm(td_cuda_call call);
bool td_cuda_registers_can_defer(td_cuda_call call);

// The part of L1 that is shared memory in a step that streams over a long context. Attention needs
// the rest for its loads in flight.
#define TD_CUDA_LONG_CONTEXT 1024
#define TD_CUDA_LONG_CONTEXT_PERCENT 85

// For a matrix of any size. As a head, it also leaves the best logits of so many parts.
void td_cuda_streamed_product(td_cuda_call call);
int td_cuda_streamed_bests(td_cuda_call call);
bool td_cuda_streamed_fits(td_cuda_call call);
bool td_cuda_streamed_holds_x(td_cuda_call call); // if not, each tile reads it again
bool td_cuda_streamed_can_norm(td_cuda_call call);

// The head of a state that holds its weights, with its norm.
void td_cuda_head(td_cuda_call call);
bool td_cuda_head_fits(td_cuda_call call);

// The rest need a lane with wide products. This is for some tens or hundreds of rows.
void td_cuda_slim_product(td_cuda_call call);
bool td_cuda_slim_fits(td_cuda_call call);
bool td_cuda_slim_is_short(td_cuda_call call); // if not, the library has a faster product
bool td_cuda_slim_can_relay(td_cuda_call call);

// For many rows, into the cache, the hidden state or the logits. With logits it also leaves the
// best of each tile, and an output that is greedy gets only those.
void td_cuda_wide_product(td_cuda_call call);
int td_cuda_wide_bests(td_cuda_call call);
bool td_cuda_wide_fits(td_cuda_call call);

// For many rows on a deterministic device, and for any sink.
void td_cuda_ordered_wide_product(td_cuda_call call);

// ---- scoring/, for a lane with wide products. The call's rows are the step's scored outputs ----

// From their norms: the given tokens' log-probabilities, and any stats.
void td_cuda_score(td_cuda_call call);

// After that, the candidates of those that ask for any.
void td_cuda_find_top(td_cuda_call call);

// ---- products/widen.cu ----

// Gives a quantized matrix as a plain one, which lasts until the next is widened. A kernel may read
// that only after its wait.
td_weight td_cuda_widen(const td_cuda_state *state, td_weight matrix);

// Quantizes a piece of a matrix, which has no padding, into tiles that lie `pitch` bytes apart.
void td_cuda_quantize(const td_cuda_lane *lane, void *out, size_t pitch, td_weight_format format,
                      td_weight plain, td_dtype dtype);
bool td_cuda_can_quantize(td_weight_format format);

// ---- Other products ----

// A whole op on f32 rows. It is fast for a few, and gives a row the same bits among any number.
void td_cuda_float_product(td_cuda_call call);
bool td_cuda_floats_can_norm(td_cuda_call call);

// out[rows, features] = the op's 16-bit operand times its matrix, with the bits that the products
// of few rows give.
void td_cuda_ordered_product(td_cuda_call call, float *out);

// ---- Attention ----

// Norms and rotates the heads in `raw`, and stores them: those of all rows, or of the prefill's.
void td_cuda_finish_heads(td_cuda_call call, bool of_decode_rows);

// On tensor cores, for 16-bit heads. The first takes the decode rows, whose heads it finishes
// itself, and with `every_row` the others too.
void td_cuda_attend_decode(td_cuda_call call, bool every_row);
void td_cuda_attend_prefill(td_cuda_call call);
bool td_cuda_prefill_fits(td_cuda_call call);

// In the place of the first on a deterministic device, with the bits that the second gives there.
void td_cuda_attend_ordered_rows(td_cuda_call call, bool every_row);

// In the place of td_cuda_attend_decode, for the simplest heads.
void td_cuda_attend_singles(td_cuda_call call);
bool td_cuda_singles_fit(td_cuda_call call);

// Rounds up the longest context of a step, to one of the few that decoding tells apart.
int td_cuda_context_bucket(const td_cuda_state *state, int positions);

// An encoder's, for 16-bit heads.
void td_cuda_attend_packed(td_cuda_call call);
bool td_cuda_packed_fits(td_cuda_call call);

// Every row of a decoder or an encoder, for any dtype and head size.
void td_cuda_attend_plain(td_cuda_call call);

// For a pass, from the queries and the keys that the call's attention op has left.
void td_cuda_attention_weights(td_cuda_call call, float *weights);

// ---- Sampling ----

// The head has left the best logit of each of so many parts of the vocabulary, perhaps none.
void td_cuda_sample(td_cuda_call call, int bests);

#ifdef __cplusplus
}
#endif

#endif
