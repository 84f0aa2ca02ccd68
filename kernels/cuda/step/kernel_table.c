// A kernel is chosen by the properties of an op and by its number of rows, never by a model's name.
#include "kernels/cuda/step/kernel_table.h"

#include <limits.h>

#include "kernels/cuda/common/gemm.h"
#include "kernels/cuda/step/launchers.h"

// Up to here a product is bound by latency and by reading the weights. With more rows, each block
// would spend too long on reading all of x.
#define STREAMED_ROWS 32

// Where a slim product can run, it is the faster one beyond these: for plain weights, for codes,
// and where each streaming block can keep all of x.
#define STREAMED_ROWS_BESIDE_SLIM 3
#define QUANTIZED_ROWS_BESIDE_SLIM 5
#define HELD_ROWS_BESIDE_SLIM 8
#define REGISTER_ROWS_BESIDE_SLIM 32

// Beyond this, f32 products are bound by their arithmetic, which cuBLASLt does faster.
#define FLOAT_ROWS 24

// A product of more rows than this wastes less than half of a wide product's tiles.
#define WIDE_ROWS 128

// Sums for each multiprocessor: half of a wide product's tile. On a deterministic device, where no
// library can stand in, half as many will do.
#define WIDE_AREA (64 * TD_CUDA_WIDE_FEATURES)

// A longer context is worth splitting between blocks.
#define SINGLES_CONTEXT 512

// Flash attention gives a head one block, however long its context. With so few rows, as in a step
// that checks a draft, it is faster to split the context for each of them.
#define SPLIT_ROWS 16

// ---- Conditions ----

static bool is_narrow(td_cuda_call call)
{
    return call.state->memory.shape.dtype != TD_F32;
}

static bool is_deterministic(td_cuda_call call)
{
    return call.state->deterministic;
}

static bool is_quantized(td_cuda_call call)
{
    return td_cuda_matrix(call).format != TD_PLAIN;
}

static bool is_encoder(td_cuda_call call)
{
    return call.state->memory.shape.is_encoder;
}

static bool uses_hopper(const td_cuda_state *state)
{
    return state->lane->wide_products && state->memory.shape.dtype != TD_F32;
}

// Our products take four features at a time to the sink, and those must be of one head.
static bool sinks_in_fours(td_cuda_call call)
{
    return call.op->sink != TD_TO_QKV || call.state->memory.shape.head_size % 4 == 0;
}

static bool accepts_floats(td_cuda_call call)
{
    return !is_narrow(call) && (is_deterministic(call) || call.rows <= FLOAT_ROWS);
}

static bool accepts_registers(td_cuda_call call)
{
    return is_narrow(call) && sinks_in_fours(call) && call.state->holds_weights &&
           call.rows <=
               (uses_hopper(call.state) ? REGISTER_ROWS_BESIDE_SLIM : TD_CUDA_REGISTER_ROWS);
}

// A wide product's tiles are large, so it needs enough of them to occupy most of the device.
static bool fills_wide_tiles(td_cuda_call call)
{
    const int64_t area = (int64_t)call.rows * td_cuda_matrix(call).rows;

    return call.rows > WIDE_ROWS &&
           area >= (int64_t)call.state->lane->multiprocessors *
                       (is_deterministic(call) ? WIDE_AREA / 2 : WIDE_AREA);
}

// Up to TD_CUDA_SLIM_ROWS, it is faster to read codes than to widen them first.
static bool accepts_ordered_wide(td_cuda_call call)
{
    return uses_hopper(call.state) && is_deterministic(call) && fills_wide_tiles(call) &&
           (!is_quantized(call) || call.rows > TD_CUDA_SLIM_ROWS);
}

static bool accepts_slim(td_cuda_call call)
{
    if (is_deterministic(call)) {
        return uses_hopper(call.state) && sinks_in_fours(call) && !accepts_ordered_wide(call);
    }
    return uses_hopper(call.state) && sinks_in_fours(call) && call.rows <= TD_CUDA_SLIM_ROWS &&
           (call.op->kind == TD_STEP_LINEAR || is_quantized(call)) && td_cuda_slim_fits(call) &&
           (is_quantized(call) || td_cuda_slim_is_short(call));
}

// A quantized head is too large to widen whole.
static int most_streamed_rows(td_cuda_call call)
{
    if (accepts_slim(call)) {
        return td_cuda_streamed_holds_x(call) ? HELD_ROWS_BESIDE_SLIM
               : is_quantized(call)           ? QUANTIZED_ROWS_BESIDE_SLIM
                                              : STREAMED_ROWS_BESIDE_SLIM;
    }
    if (is_quantized(call) && call.op->kind == TD_STEP_HEAD) {
        return INT_MAX;
    }
    return is_deterministic(call) || is_quantized(call) ? 2 * STREAMED_ROWS : STREAMED_ROWS;
}

// It cannot keep to the order of a state that holds its weights.
static bool accepts_streamed(td_cuda_call call)
{
    return is_narrow(call) && sinks_in_fours(call) &&
           !(call.state->holds_weights && is_deterministic(call)) &&
           call.rows <= most_streamed_rows(call) && td_cuda_streamed_fits(call);
}

static bool accepts_wide(td_cuda_call call)
{
    return uses_hopper(call.state) && td_cuda_wide_fits(call) && fills_wide_tiles(call);
}

static bool accepts_head(td_cuda_call call)
{
    return is_narrow(call) && call.state->holds_weights && td_cuda_head_fits(call);
}

// The head of a state that holds its weights is one sum in every kernel.
static bool accepts_wide_head(td_cuda_call call)
{
    return uses_hopper(call.state) && call.rows > WIDE_ROWS &&
           (!is_deterministic(call) || call.state->holds_weights);
}

static bool accepts_tensor_cores(td_cuda_call call)
{
    return is_narrow(call) && call.state->memory.shape.head_size <= TD_CUDA_MAX_HEAD_SIZE;
}

static bool accepts_ordered_attention(td_cuda_call call)
{
    return accepts_tensor_cores(call) && is_deterministic(call);
}

static bool accepts_only_split(td_cuda_call call)
{
    return accepts_tensor_cores(call) && !td_cuda_prefill_fits(call);
}

static bool accepts_singles(td_cuda_call call)
{
    return is_narrow(call) && td_cuda_singles_fit(call);
}

static bool accepts_packed(td_cuda_call call)
{
    return is_encoder(call) && is_narrow(call) && td_cuda_packed_fits(call);
}

static bool always(td_cuda_call call)
{
    (void)call;
    return true;
}

bool td_cuda_can_score_rows(const td_cuda_state *state, int rows)
{
    return uses_hopper(state) && !state->deterministic && state->memory.shape.vector_width == 0 &&
           rows > TD_CUDA_REGISTER_ROWS;
}

// ---- Launches of several kernels ----

static void launch_ordered(td_cuda_call call)
{
    if (call.op->sink == TD_TO_LOGITS) {
        td_cuda_ordered_product(call, call.state->memory.logits);
    } else {
        td_cuda_ordered_product(call, call.state->memory.product);
        td_cuda_sink(call);
    }
}

static bool has_gelu_epilogue(const td_step_op *op)
{
    return op->sink == TD_TO_HIDDEN && op->activation == TD_GELU_TANH && !op->gated;
}

bool td_cuda_needs_narrow_bias(const td_step_op *op)
{
    return op->kind == TD_STEP_LINEAR && op->has_bias &&
           (td_cuda_sink_of(op) == TD_TO_RAW || has_gelu_epilogue(op));
}

// What cuBLASLt's epilogue cannot do goes through `product`.
static td_status launch_cublaslt(td_cuda_call call, td_error *error)
{
    const td_cuda_state *state = call.state;
    const td_cuda_memory *memory = &state->memory;
    const td_step_op *op = call.op;
    const td_sink sink = td_cuda_sink_of(op);
    td_gemm_call product = {
        .out = memory->product,
        .out_dtype = TD_F32,
        .x = td_cuda_operand(call),
        .matrix = td_cuda_matrix(call),
        .dtype = memory->shape.dtype,
        .rows = call.rows,
    };

    if (sink == TD_TO_RAW || (has_gelu_epilogue(op) && is_narrow(call))) {
        product.out = sink == TD_TO_RAW ? memory->raw : memory->hidden;
        product.out_dtype = product.dtype;
        product.bias = op->has_bias ? state->narrow_biases[op->bias] : NULL;
        product.gelu_tanh = sink == TD_TO_HIDDEN;
    } else if (sink != TD_TO_QKV && sink != TD_TO_HIDDEN) {
        product.out = sink == TD_TO_RESIDUAL ? memory->residual
                      : sink == TD_TO_BRANCH ? memory->branch
                                             : memory->logits;
        product.bias = op->has_bias ? state->weights[op->bias].data : NULL;
        product.accumulate = sink == TD_TO_RESIDUAL;
    }
    TD_TRY(td_gemm_run(state->lane->gemm, &product, state->lane->stream, error));
    if (product.out == memory->product) {
        td_cuda_sink(call);
    }
    return TD_OK;
}

static void launch_ordered_attention(td_cuda_call call)
{
    const bool has_tiles = call.step->size.prefill_tiles > 0;
    const bool takes_tiles = has_tiles && call.rows > SPLIT_ROWS && td_cuda_prefill_fits(call);

    if (takes_tiles && call.step->size.decode_rows > 0) {
        td_cuda_attend_ordered_rows(call, false);
    }
    if (has_tiles && td_reads_raw(call.op)) {
        td_cuda_finish_heads(call, false);
    }
    if (takes_tiles) {
        td_cuda_attend_prefill(call);
    } else {
        td_cuda_attend_ordered_rows(call, true);
    }
}

static void launch_split_attention(td_cuda_call call)
{
    if (td_reads_raw(call.op) && call.step->size.prefill_tiles > 0) {
        td_cuda_finish_heads(call, false);
    }
    td_cuda_attend_decode(call, true);
}

static void launch_tensor_core_attention(td_cuda_call call)
{
    const bool is_short = call.step->longest <= SINGLES_CONTEXT && td_cuda_singles_fit(call);

    if (call.step->size.prefill_tiles > 0 && call.rows <= SPLIT_ROWS) {
        launch_split_attention(call);
        return;
    }
    if (call.step->size.decode_rows > 0 && is_short) {
        td_cuda_attend_singles(call);
    } else if (call.step->size.decode_rows > 0) {
        td_cuda_attend_decode(call, false);
    }
    if (call.step->size.prefill_tiles > 0) {
        if (td_reads_raw(call.op)) {
            td_cuda_finish_heads(call, false);
        }
        td_cuda_attend_prefill(call);
    }
}

static void launch_plain_attention(td_cuda_call call)
{
    if (td_reads_raw(call.op)) {
        td_cuda_finish_heads(call, true);
    }
    td_cuda_attend_plain(call);
}

// ---- The tables. The first row that accepts an op runs it ----

static const td_cuda_kernel linear_kernels[] = {
    {"floats", accepts_floats, td_cuda_float_product, .can_norm = td_cuda_floats_can_norm,
     .widens = true},
    {"registers", accepts_registers, td_cuda_register_product,
     .can_norm = td_cuda_registers_can_norm, .can_defer = td_cuda_registers_can_defer},
    {"streamed", accepts_streamed, td_cuda_streamed_product, .can_norm = td_cuda_streamed_can_norm,
     .wants_shared_memory = true},
    {"slim", accepts_slim, td_cuda_slim_product, .can_relay = td_cuda_slim_can_relay},
    {"ordered wide", accepts_ordered_wide, td_cuda_ordered_wide_product, .widens = true},
    {"ordered", is_deterministic, launch_ordered, .widens = true},
    {"wide", accepts_wide, td_cuda_wide_product, .widens = true},
    {"cublaslt", .launch_library = launch_cublaslt, .widens = true},
};

static const td_cuda_kernel head_kernels[] = {
    {"floats", accepts_floats, td_cuda_float_product, .can_norm = td_cuda_floats_can_norm,
     .widens = true},
    {"head", accepts_head, td_cuda_head, .can_norm = always},
    {"streamed", accepts_streamed, td_cuda_streamed_product, .can_norm = td_cuda_streamed_can_norm,
     .bests = td_cuda_streamed_bests},
    {"slim", accepts_slim, .launch = td_cuda_slim_product},
    {"wide", accepts_wide_head, td_cuda_wide_product, .bests = td_cuda_wide_bests},
    {"ordered wide", accepts_ordered_wide, td_cuda_ordered_wide_product, .widens = true},
    {"ordered", is_deterministic, launch_ordered, .widens = true},
    {"cublaslt", .launch_library = launch_cublaslt, .widens = true},
};

static const td_cuda_kernel attention_kernels[] = {
    {"packed", accepts_packed, .launch = td_cuda_attend_packed},
    {"plain", is_encoder, .launch = td_cuda_attend_plain},
    {"ordered", accepts_ordered_attention, .launch = launch_ordered_attention},
    {"split", accepts_only_split, launch_split_attention, .can_defer = always},
    {"singles, split, flash", accepts_singles, launch_tensor_core_attention, .can_defer = always},
    {"split, flash", accepts_tensor_cores, launch_tensor_core_attention, .can_defer = always},
    {"plain", .launch = launch_plain_attention, .can_defer = always},
};

static const td_cuda_kernel embed_kernels[] = {
    {"packed rows", is_encoder, .launch = td_cuda_embed_packed},
    {"rows", .launch = td_cuda_embed, .can_defer = always},
};

static const td_cuda_kernel branch_kernels[] = {
    {"rows", .launch = td_cuda_add_branch},
};

static const td_cuda_kernel pool_kernels[] = {
    {"rows", .launch = td_cuda_pool, .can_defer = always},
};

static const td_cuda_kernel dense_kernels[] = {
    {"plain", .launch = td_cuda_dense, .can_defer = always},
};

const td_cuda_kernel *td_cuda_choose_kernel(td_cuda_call call)
{
    static const td_cuda_kernel *const tables[] = {
        [TD_STEP_EMBED] = embed_kernels,         [TD_STEP_LINEAR] = linear_kernels,
        [TD_STEP_ATTENTION] = attention_kernels, [TD_STEP_ADD_BRANCH] = branch_kernels,
        [TD_STEP_HEAD] = head_kernels,           [TD_STEP_POOL] = pool_kernels,
        [TD_STEP_DENSE] = dense_kernels,
    };
    const td_cuda_kernel *kernel = tables[call.op->kind];

    while (kernel->accepts && !kernel->accepts(call)) {
        kernel++;
    }
    return kernel;
}
