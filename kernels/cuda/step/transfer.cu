// The kernels that only move data to a step or from it: new slots, and the rows of a pass.
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/norm.cuh"

namespace
{

constexpr int THREADS = 256;
constexpr int BLOCK_FOURS = 4 * THREADS; // of a block that copies rows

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

template <typename T>
struct alignas(TD_MIN(4 * sizeof(T), 16)) four {
    T values[4];
};

// Columns past the width are zeros.
template <typename T>
__device__ float4 read_four(const T *row, int column, int width)
{
    four<T> given = {};

    if (width % 4 == 0 && column < width) {
        given = *(const four<T> *)(row + column);
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (width % 4 != 0 && column + i < width) {
            given.values[i] = row[column + i];
        }
    }
    return make_float4(float(given.values[0]), float(given.values[1]), float(given.values[2]),
                       float(given.values[3]));
}

template <typename T>
__device__ void write_four(T *row, int column, int width, float4 values)
{
    const four<T> narrowed = {T(values.x), T(values.y), T(values.z), T(values.w)};

    if (width % 4 == 0 && column < width) {
        *(four<T> *)(row + column) = narrowed;
    }
#pragma unroll
    for (int i = 0; i < 4; i++) {
        if (width % 4 != 0 && column + i < width) {
            row[column + i] = narrowed.values[i];
        }
    }
}

// Calls `visit(row, column)` for this thread's fours of some padded rows.
template <typename Visit>
__device__ void for_own_fours(int rows, int width, Visit visit)
{
    const unsigned fours = td_padded(width) / 4;

#pragma unroll
    for (int turn = 0; turn < BLOCK_FOURS; turn += THREADS) {
        const unsigned index = blockIdx.x * BLOCK_FOURS + turn + threadIdx.x;

        if (index < rows * fours) {
            visit(size_t(index / fours), int(index % fours * 4));
        }
    }
}

// It does not release the next kernel before the entries are in place.
__device__ void write_entries(const td_cuda_memory &memory, const td_pass_step &part,
                              const int32_t *ids)
{
    const int row = blockIdx.x * THREADS + threadIdx.x;

    wait_for_previous_kernel();
    if (blockIdx.x * THREADS < part.size.rows) {
        if (row < part.size.rows) {
            memory.entries[row] = td_pass_enter(&part, row, memory.slots, &memory.shape, ids);
        }
        __threadfence();
        __syncthreads();
    }
    release_next_kernel();
}

template <typename In, typename T>
__global__ void enter_pass(td_cuda_memory memory, td_pass_step part, const int32_t *ids,
                           const In *__restrict__ x, float *__restrict__ residual,
                           T *__restrict__ copy)
{
    const int width = memory.shape.width;

    write_entries(memory, part, ids);
    for_own_fours(x ? part.size.rows : 0, width, [&](size_t own, int column) {
        store_residual(residual, copy, own * td_padded(width) + column,
                       read_four(x + (part.first_row + own) * width, column, width));
    });
}

// The same, where the first op's norm would be a kernel of its own. A warp takes a row.
template <typename In, typename T>
__global__ __launch_bounds__(THREADS) void enter_and_norm(td_cuda_memory memory, td_pass_step part,
                                                          const In *__restrict__ x,
                                                          float *__restrict__ residual,
                                                          row_norm norm)
{
    const size_t row = (blockIdx.x * THREADS + threadIdx.x) / WARP;
    const int width = memory.shape.width;

    write_entries(memory, part, nullptr);
    if (row < part.size.rows) {
        norm_by_sweeps<TD_CUDA_ENTERED_WIDTH / WARP_SWEEP>(
            (T *)memory.normed + row * norm.padded_width, norm, [&](int column) {
                const float4 values = read_four(x + (part.first_row + row) * width, column, width);

                if (residual) {
                    store_as(residual + row * norm.padded_width + column, values);
                }
                return values;
            });
    }
}

template <typename Out>
__global__ void copy_rows(Out *__restrict__ out, const float *__restrict__ in, int rows, int width,
                          td_fault *fault, td_dtype model_dtype)
{
    float zero = 0; // or NaN

    take_turn();
    for_own_fours(rows, width, [&](size_t row, int column) {
        const float4 v = __ldcg((const float4 *)(in + row * td_padded(width) + column));

        zero = fmaf(v.x, 0, fmaf(v.y, 0, fmaf(v.z, 0, fmaf(v.w, 0, zero))));
        write_four(out + row * width, column, width, v);
    });
    if (fault && zero != 0) {
        raise_fault(fault, TD_OP_transformer_block, model_dtype, 0);
    }
}

int blocks_for_rows(int rows, int width)
{
    return TD_DIVIDE_UP((size_t)rows * td_padded(width) / 4, BLOCK_FOURS);
}

} // namespace

void td_cuda_copy_slots(const td_cuda_state *state, const void *host_slots,
                        const td_cuda_admission *admissions, int count)
{
    launch(state->lane, copy_slots, {dim3(count), THREADS, 0, 1, false},
           (uint4 *)state->memory.slots, (const uint4 *)host_slots,
           td_slot_bytes(&state->memory.shape) / sizeof(uint4), admissions);
}

void td_cuda_enter_pass(td_cuda_call call, const td_pass *pass, const td_pass_step *part)
{
    const td_cuda_memory &memory = call.state->memory;
    const bool embeds = pass->part == TD_EMBEDDING_PART;
    const bool moves_rows =
        !embeds && memory.residual != (float *)pass->x.data + part->first_row * memory.shape.width;
    const dim3 blocks = TD_MAX(moves_rows ? blocks_for_rows(call.rows, memory.shape.width) : 1,
                               TD_DIVIDE_UP(call.rows, THREADS));

    with_float_type(embeds ? TD_F32 : pass->x.dtype, [&](auto in) {
        with_narrow_type(memory.shape.dtype, [&](auto type) {
            using In = decltype(in);
            using T = decltype(type);

            if (call.step->enters_normed) {
                launch(call.state->lane, enter_and_norm<In, T>,
                       {dim3(TD_DIVIDE_UP(call.rows, THREADS / WARP)), THREADS}, memory, *part,
                       (const In *)pass->x.data, moves_rows ? memory.residual : nullptr,
                       row_norm(call));
                return;
            }
            launch(call.state->lane, enter_pass<In, T>, {blocks, THREADS}, memory, *part,
                   (const int32_t *)(embeds ? pass->x.data : nullptr),
                   (const In *)(moves_rows ? pass->x.data : nullptr), memory.residual,
                   (T *)(call.defers_norms ? memory.normed : nullptr));
        });
    });
}

void td_cuda_copy_rows(td_cuda_call call, const td_tensor *out, int64_t first, const float *in)
{
    const int width = (int)out->shape.dims[out->shape.rank - 1];

    with_float_type(out->dtype, [&](auto type) {
        using Out = decltype(type);

        launch(call.state->lane, copy_rows<Out>, {dim3(blocks_for_rows(call.rows, width)), THREADS},
               (Out *)out->data + first * width, in, call.rows, width, call.step->fault,
               call.state->memory.shape.dtype);
    });
}
