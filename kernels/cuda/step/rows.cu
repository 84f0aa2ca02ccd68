// The kernels that pass once over each row: the embedding, and the norm and the sink that go around
// a product of cuBLASLt's.
#include "kernels/cuda/step/norm.cuh"
#include "kernels/cuda/step/sink.cuh"

namespace
{

constexpr int THREADS = 256;
constexpr int MANY_ROWS = 1024;
constexpr int FEW_NORM_ROWS = 4;
constexpr int MANY_NORM_ROWS = 8;
constexpr int SINK_ROWS = 4;

__global__ void copy_slots(uint4 *slots, const uint4 *host_slots, size_t stride,
                           const td_cuda_admission *admissions)
{
    const td_cuda_admission admission = admissions[blockIdx.x];
    const size_t start = admission.slot * stride;

    for (int i = admission.start / sizeof(uint4) + threadIdx.x; i * sizeof(uint4) < admission.end;
         i += THREADS) {
        slots[start + i] = host_slots[start + i];
    }
}

// A block fetches one entry from the host, and embeds its row.
template <typename T>
__global__ void embed(td_cuda_memory memory, const td_step_entry *host_entries, const T *tokens,
                      const float *positions, T *copy)
{
    constexpr int WORDS = sizeof(td_step_entry) / sizeof(int32_t);
    const int width = td_padded(memory.shape.width);
    __shared__ td_step_entry entry;

    if (threadIdx.x < WORDS) {
        constexpr unsigned LANES = (1u << WORDS) - 1;
        const int32_t word = ((const volatile int32_t *)&host_entries[blockIdx.x])[threadIdx.x];
        const td_row row = {__shfl_sync(LANES, word, 0), __shfl_sync(LANES, word, 1),
                            __shfl_sync(LANES, word, 2)};

        if (threadIdx.x == 0 && row.position % TD_PAGE_POSITIONS == 0) {
            td_slot_at(memory.slots, &memory.shape, row.slot)
                .pages[row.position / TD_PAGE_POSITIONS] = row.cell / TD_PAGE_POSITIONS;
        }
        ((int32_t *)&entry)[threadIdx.x] = word;
        ((int32_t *)&memory.entries[blockIdx.x])[threadIdx.x] = word;
        __threadfence();
    }
    __syncthreads();
    release_next_kernel();

    const td_row row = entry.row;
    const td_slot slot = td_slot_at(memory.slots, &memory.shape, max(row.slot, 0));
    const int token = row.slot < 0 ? 0 : slot.tokens[row.position];
    const T *word = tokens + (size_t)token * width;
    const float *place = positions + (size_t)max(row.position, 0) * width;

    for (int i = 4 * threadIdx.x; i < width; i += 4 * THREADS) {
        const float4 p = *(const float4 *)(place + i);
        const float4 sum = p + make_float4(word[i], word[i + 1], word[i + 2], word[i + 3]);
        const size_t at = (size_t)blockIdx.x * width + i;

        store_four(memory.residual + at, sum);
        if (copy) {
            store_four(copy + at, each(sum, [](float x) { return x * COPY_SCALE; }));
        }
    }
    if (threadIdx.x == THREADS - 1) {
        const bool given = row.slot >= 0 && row.position + 1 < slot.sampling->known;

        memory.given_tokens[blockIdx.x] = given ? slot.tokens[row.position + 1] : -1;
    }
}

// With `outputs`, row i of `out` comes from the row of the i-th output.
template <typename T, int HELD>
__global__ void norm_rows(T *out, row_norm norm, const td_step_entry *outputs, int count)
{
    extern __shared__ float4 staged[];
    const int index = (blockIdx.x * blockDim.x + threadIdx.x) / WARP;

    release_next_kernel();
    const int row = index >= count ? -1 : outputs ? read_early(&outputs[index].output) : index;
    norm.stage(staged);
    wait_for_previous_kernel();
    if (row >= 0) {
        norm.apply<HELD>(out + (size_t)index * norm.padded_width, row, staged);
    }
}

template <typename T>
__global__ void sink_rows(sink_target target, const float *product, int rows, int features)
{
    const int feature = blockIdx.y * blockDim.x + threadIdx.x;
    const int first = blockIdx.x * SINK_ROWS;
    float values[SINK_ROWS];
    ptrdiff_t first_keys[SINK_ROWS];

    release_next_kernel();
    const feature_sink<T> sink(target, feature);
    wait_for_previous_kernel();
#pragma unroll
    for (int i = 0; i < SINK_ROWS; i++) {
        const int row = min(first + i, rows - 1);

        values[i] = product[(size_t)row * features + feature];
        first_keys[i] = target.first_key(row);
    }
#pragma unroll
    for (int i = 0; i < SINK_ROWS; i++) {
        if (first + i < rows) {
            sink.put(target, first + i, first_keys[i], values[i]);
        }
    }
}

} // namespace

cudaError_t td_cuda_has_dependent_launch(bool *supported)
{
    cudaFuncAttributes attributes = {};
    const cudaError_t code = cudaFuncGetAttributes(&attributes, embed<half>);

    *supported = attributes.ptxVersion >= 90;
    return code;
}

void td_cuda_embed(td_cuda_call call)
{
    const td_cuda_state *state = call.state;

    // It is not launched early, so a step begins only when the one before has ended.
    with_type(state->memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        launch(call.state->lane, embed<T>, {dim3(call.step->size.rows), THREADS, 0, 1, false},
               state->memory, call.step->entries, (const T *)state->weights[call.op->matrix].data,
               (const float *)state->weights[call.op->positions].data,
               (T *)(td_cuda_defers_norms(call) ? state->memory.normed : nullptr));
    });
}

void td_cuda_copy_slots(const td_cuda_state *state, const void *host_slots,
                        const td_cuda_admission *admissions, int count)
{
    launch(state->lane, copy_slots, {dim3(count), THREADS, 0, 1, false},
           (uint4 *)state->memory.slots, (const uint4 *)host_slots,
           td_slot_bytes(&state->memory.shape) / sizeof(uint4), admissions);
}

static void launch_norm(td_cuda_call call, const td_step_entry *outputs, int count)
{
    const td_cuda_memory &memory = call.state->memory;
    const row_norm norm(call);
    const int rows = count <= MANY_ROWS ? FEW_NORM_ROWS : MANY_NORM_ROWS;
    const launch_shape shape = {dim3(TD_DIVIDE_UP(count, rows)), rows * WARP, norm.staged_bytes()};

    with_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);
        const auto kernel = norm.padded_width <= 4 * WARP * NARROW_ROW ? norm_rows<T, NARROW_ROW>
                                                                       : norm_rows<T, WIDE_ROW>;

        launch(call.state->lane, kernel, shape, (T *)memory.normed, norm, outputs, count);
    });
}

void td_cuda_norm(td_cuda_call call)
{
    launch_norm(call, nullptr, call.step->size.rows);
}

void td_cuda_norm_outputs(td_cuda_call call, td_span outputs)
{
    launch_norm(call, call.state->memory.entries + outputs.first, outputs.count);
}

void td_cuda_sink(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const int rows = call.step->size.rows;
    const int features = call.state->weights[call.op->matrix].rows;
    const int threads = features % THREADS == 0 ? THREADS : TD_PADDING;

    with_type(memory.shape.dtype, [&](auto type) {
        launch(call.state->lane, sink_rows<decltype(type)>,
               {dim3(TD_DIVIDE_UP(rows, SINK_ROWS), features / threads), threads},
               sink_target(call), memory.product, rows, features);
    });
}
