// The transformer block: the kernels that read its residual stream, between cuBLASLt's products.
#include "kernels/ops/block.h"

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/matrix.h"
#include "kernels/cuda/step/pass.h"

namespace
{

constexpr int THREADS = 128;
constexpr int HELD_RUNS = 256; // of a row

template <typename Real, typename In, typename Out>
struct residual_rows {
    Out out;
    In x;
    const Real *update;
    const Real *gain; // or null, for no norm
    const Real *shift;
    int64_t rows;
    int width;
    Real share; // 1 / width
    Real epsilon;
};

// Rows go either by runs of their own type, or by single elements of any.
template <int RUN, typename Real, typename T>
__device__ void load_run(Real (&values)[RUN], T *elements, int64_t index)
{
    load_values(values, elements + index);
}

template <int RUN, typename Real, typename T>
__device__ void store_run(T *elements, int64_t index, const Real (&values)[RUN])
{
    store_values(elements + index, values);
}

template <typename Real>
__device__ void load_run(Real (&values)[1], any_elements elements, int64_t index)
{
    values[0] = elements.load<Real>(index);
}

template <typename Real>
__device__ void store_run(any_elements elements, int64_t index, const Real (&values)[1])
{
    elements.store(index, values[0]);
}

// Over the LANES threads that share a row. `parts` has a place for each warp.
template <int LANES, typename Real>
__device__ Real sum_lanes(Real value, Real *parts)
{
#pragma unroll
    for (int bit = 1; bit < WARP; bit *= 2) {
        value += __shfl_xor_sync(ALL_LANES, value, bit);
    }
    if constexpr (LANES > WARP) {
        parts[threadIdx.x / WARP] = value;
        __syncthreads();
        value = 0;
#pragma unroll
        for (int warp = 0; warp < LANES / WARP; warp++) {
            value += parts[warp];
        }
    }
    return value;
}

// A row goes to a warp, or to the whole block. Its first runs stay in registers, and any others are
// read again at each pass.
template <int LANES, int RUN, typename Real, typename In, typename Out>
__global__ __launch_bounds__(THREADS) void read_residual(const residual_rows<Real, In, Out> call)
{
    constexpr int HELD = HELD_RUNS / LANES;
    constexpr int STEP = LANES * RUN;
    __shared__ Real parts[2][THREADS / WARP];
    const int64_t row = int64_t(blockIdx.x) * (THREADS / LANES) + threadIdx.x / LANES;
    const int64_t start = row * call.width;
    const int first = threadIdx.x % LANES * RUN;
    Real held[HELD][RUN];
    Real gains[HELD][RUN];
    Real shifts[HELD][RUN];

    // Columns past the end read the first again, so that no branch keeps the loads apart.
    const auto each_held = [&](auto function) {
#pragma unroll
        for (int run = 0; run < HELD; run++) {
            function(run, first + run * STEP < call.width ? first + run * STEP : 0);
        }
    };
    const auto load_sum = [&](Real(&values)[RUN], int column, bool adds) {
        Real update[RUN];

        load_run(values, call.x, start + column);
        if (adds) {
            load_run(update, call.update, start + column);
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                values[i] += update[i];
            }
        }
    };
    const auto load_norm = [&](int run, int column) {
        load_run(gains[run], call.gain, column);
        load_run(shifts[run], call.shift, column);
    };
    const auto each_run = [&](auto function) {
#pragma unroll
        for (int run = 0; run < HELD; run++) {
            if (first + run * STEP < call.width) {
                function(held[run], first + run * STEP);
            }
        }
#pragma unroll 1
        for (int column = first + HELD * STEP; column < call.width; column += STEP) {
            Real values[RUN];

            load_sum(values, column, call.update);
            function(values, column);
        }
    };
    const auto mean_of = [&](Real *room, auto term) {
        Real sum = 0;

        each_run([&](const Real(&values)[RUN], int) {
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                sum += term(values[i]);
            }
        });
        return sum_lanes<LANES>(sum, room) * call.share;
    };

    take_turn();
    if (row >= call.rows) {
        return;
    }
    if (LANES > WARP && call.gain) {
        each_held(load_norm);
    }
    if (call.update) {
        each_held([&](int run, int column) { load_sum(held[run], column, true); });
    } else {
        each_held([&](int run, int column) { load_sum(held[run], column, false); });
    }
    if (!call.gain) {
        each_run([&](const Real(&values)[RUN], int column) {
            store_run(call.out, start + column, values);
        });
        return;
    }

    const Real mean = mean_of(parts[0], [](Real x) { return x; });
    const Real variance = mean_of(parts[1], [&](Real x) { return (x - mean) * (x - mean); });
    const Real scale = rsqrt(variance + call.epsilon);
    const auto normalize = [&](Real(&values)[RUN], int run) {
#pragma unroll
        for (int i = 0; i < RUN; i++) {
            values[i] = (values[i] - mean) * scale * gains[run][i] + shifts[run][i];
        }
    };

    each_held([&](int run, int column) {
        if (LANES == WARP) {
            load_norm(run, column);
        }
        normalize(held[run], run);
    });
    each_run([&](Real(&values)[RUN], int column) {
        if (column >= HELD * STEP) {
            load_norm(0, column);
            normalize(values, 0);
        }
        store_run(call.out, start + column, values);
    });
}

template <int LANES, int RUN, typename Real, typename In, typename Out>
void launch_read(const td_cuda_lane *lane, const td_residual_read &read, Out out, In x)
{
    const td_block_module *norm = read.norm;
    const residual_rows<Real, In, Out> rows = {
        .out = out,
        .x = x,
        .update = (const Real *)read.update.data,
        .gain = norm ? (const Real *)norm->weight.data : nullptr,
        .shift = norm ? (const Real *)norm->bias.data : nullptr,
        .rows = td_count_between(&read.x.shape, 0, 2),
        .width = (int)td_last_dim(&read.x),
        .share = Real(1) / td_last_dim(&read.x),
        .epsilon = Real(read.epsilon),
    };

    launch(lane, read_residual<LANES, RUN, Real, In, Out>,
           {dim3(TD_DIVIDE_UP(rows.rows, THREADS / LANES)), THREADS}, rows);
}

// A block finishes one row sooner, and warps get through many rows faster.
bool goes_by_warps(const td_cuda_lane *lane, const td_tensor &x)
{
    return td_count_between(&x.shape, 0, 2) >= 16 * lane->multiprocessors &&
           td_last_dim(&x) <= 4 * HELD_RUNS;
}

td_status launch_any_read(td_op_call *call, const td_residual_read *read, td_error *)
{
    const any_elements out = read->out;
    const any_elements x = read->x;

    if (read->dtype == TD_F64) {
        launch_read<THREADS, 1, double>(call->cuda, *read, out, x);
    } else if (td_last_dim(&read->x) % 4 != 0) {
        launch_read<THREADS, 1, float>(call->cuda, *read, out, x);
    } else {
        with_type(out.dtype, [&](auto to) {
            with_type(x.dtype, [&](auto from) {
                const auto typed_out = (decltype(to) *)out.data;
                const auto typed_x = (const decltype(from) *)x.data;

                if (goes_by_warps(call->cuda, read->x)) {
                    launch_read<WARP, 4, float>(call->cuda, *read, typed_out, typed_x);
                } else {
                    launch_read<THREADS, 4, float>(call->cuda, *read, typed_out, typed_x);
                }
            });
        });
    }
    return TD_OK;
}

// Vectors that are needed in another dtype. One launch converts them all, a row of blocks each.
struct conversions {
    int count = 0;
    int64_t longest = 0;
    struct {
        any_elements out;
        any_elements in;
        int64_t length;
    } vectors[8];

    td_status add(td_op_call *call, td_tensor *vector, td_dtype dtype, td_error *error)
    {
        if (!td_is_present(vector) || vector->dtype == dtype) {
            return TD_OK;
        }

        const td_tensor given = *vector;
        vector->dtype = dtype;
        TD_TRY(call->workspace(call, &vector->data, td_tensor_bytes(vector), error));
        vectors[count++] = {*vector, given, td_last_dim(vector)};
        longest = TD_MAX(longest, td_last_dim(vector));
        return TD_OK;
    }
};

__global__ void convert_vectors(const __grid_constant__ conversions all)
{
    const auto &vector = all.vectors[blockIdx.y];

    take_turn();
    for (int64_t i = thread_index(); i < vector.length; i += thread_count()) {
        vector.out.store(i, vector.in.load<double>(i));
    }
}

// cuBLASLt adds only a bias of its result's type.
td_status fit_vectors(td_op_call *call, td_block *block, td_error *error)
{
    const td_dtype real = td_compute_dtype(block->dtype);
    conversions all = {};

    for (td_tensor *vector :
         {&block->first_norm.weight, &block->first_norm.bias, &block->second_norm.weight,
          &block->second_norm.bias, &block->projection.bias, &block->down.bias}) {
        TD_TRY(all.add(call, vector, real, error));
    }
    TD_TRY(all.add(call, &block->qkv.bias, block->dtype, error));
    TD_TRY(all.add(call, &block->up.bias, block->dtype, error));
    if (all.count > 0) {
        launch(call->cuda, convert_vectors, {dim3(blocks_for(all.longest), all.count), OP_THREADS},
               all);
    }
    return TD_OK;
}

} // namespace

td_status td_block_on_cuda(td_op_call *call, td_error *error)
{
    static const td_block_kernels kernels = {launch_any_read, td_cuda_multiply, td_cuda_attend};
    td_pass pass;

    if (td_pass_of(&pass, call)) {
        return td_cuda_run_pass(call, &pass, error);
    }

    td_block block = td_block_of(call);
    TD_TRY(fit_vectors(call, &block, error));
    return td_block_run(call, &block, &kernels, error);
}
