// A whole linear op for a few rows and a small matrix: norm, product on tensor cores, bias and
// sink.
//
// A block takes some features of some rows, and each warp a share of the depth. The weights are in
// registers before the previous kernel ends, so after it only the activations remain to be read.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/warp_product.cuh"
#include "kernels/cuda/step/sink.cuh"

namespace
{

// A larger matrix leaves too few registers for the next kernel's, and is faster streamed.
constexpr size_t MAX_HELD_WEIGHTS = 7 << 19;

struct linear_arguments {
    const void *matrix;
    const void *x;
    int rows;
    int depth;
    row_norm norm;
    sink_target sink;
};

// The lightest kernels keep to half the registers, which leaves room for the next one to load.
constexpr int blocks_to_fit(int features, int rows, int chunks, norming norm)
{
    return rows == 8 && features == 8 && chunks <= DEEP && norm == norming::NONE ? 2 : 1;
}

// The warps' sums are added eight at a time, with zeros for warps that do not exist.
constexpr int PARTS_AT_ONCE = HELD_SHARES / 2;

__host__ __device__ constexpr int parts_of(int warps)
{
    return TD_ROUND_UP(warps, PARTS_AT_ONCE);
}

template <typename Value>
__device__ inline Value add_parts(Value sum, const float *first, int stride)
{
#pragma unroll
    for (int part = 0; part < PARTS_AT_ONCE; part++) {
        sum = sum + *(const Value *)(first + part * stride);
    }
    return sum;
}

// What a thread takes to the sink at a time: some features of a row.
template <typename Value>
struct alignas(16) delivery {
    void *out;
    int action;
    Value bias;
};

template <typename T, int FEATURES, int ROWS, int CHUNKS, norming NORM, bool TRADES = false>
__global__ __launch_bounds__(HELD_SHARES *WARP,
                             blocks_to_fit(FEATURES, ROWS, CHUNKS,
                                           NORM)) void linear(const linear_arguments call)
{
    using Value = std::conditional_t<ROWS == 8, float2, float4>;
    using value_sink = feature_sink<T, Value>;
    constexpr int ROW_VALUES = FEATURES / value_sink::COUNT;
    constexpr int STRIDE = sum_stride(FEATURES);
    constexpr int PART = ROWS * STRIDE;
    static_assert(WARP % ROW_VALUES == 0);
    constexpr bool DEFERS = NORM == norming::DEFERRED;
    extern __shared__ float4 shared[];
    __shared__ feature_totals totals[DEFERS ? FEATURES : 1];

    const int warp = warp_number();
    const int warps = blockDim.x / WARP;
    const int depth = call.depth;
    const int first_column = warp * CHUNKS * CHUNK;
    const int first_row = blockIdx.y * ROWS;
    const int rows = min(call.rows - first_row, ROWS);
    const int values = rows * ROW_VALUES;
    const int first_feature = blockIdx.x * FEATURES;
    delivery<Value> *deliveries = (delivery<Value> *)shared; // [ROWS, ROW_VALUES]
    float *partial_sums =
        (float *)(deliveries + ROWS * ROW_VALUES); // [parts_of(warps), ROWS, STRIDE]
    float4 *staged = (float4 *)(partial_sums + parts_of(warps) * PART);
    warp_product<T, FEATURES, ROWS, CHUNKS, NORM, TRADES> product(depth,
                                                                  partial_sums + warp * PART);

    release_next_kernel();
    product.load((const T *)call.matrix + (size_t)first_feature * depth, first_column);

    // A thread's deliveries are all of the same features. What they read arrives with the weights.
    const int rows_at_once = blockDim.x / ROW_VALUES;
    const int own_row = threadIdx.x / ROW_VALUES;
    const value_sink sink(call.sink, first_feature + threadIdx.x % ROW_VALUES * value_sink::COUNT);
    const int own_cell = call.sink.cell_of(first_row + min(own_row, rows - 1));
#pragma unroll 1
    for (float4 *absent = (float4 *)(partial_sums + warps * PART) + threadIdx.x; absent < staged;
         absent += blockDim.x) {
        *absent = {};
    }
    if constexpr (NORM != norming::NONE) {
        call.norm.stage(staged);
    }
    if constexpr (DEFERS) {
        feature_totals *parts = (feature_totals *)partial_sums; // [warps, FEATURES]

        product.fold(parts + warp * FEATURES, staged, first_column);
        __syncthreads();
        if (threadIdx.x < FEATURES) {
            float2 sum = {};

#pragma unroll 4
            for (int i = 0; i < warps; i++) {
                sum = sum + *(const float2 *)&parts[i * FEATURES + threadIdx.x];
            }
            totals[threadIdx.x] = {sum.x, sum.y};
        }
        __syncthreads();
    }
#pragma unroll 1
    for (int row = own_row; row < rows; row += rows_at_once) {
        const int cell = row == own_row ? own_cell : call.sink.cell_of(first_row + row);
        const auto place = sink.place_of(call.sink, first_row + row, call.sink.first_key_of(cell));

        deliveries[row * ROW_VALUES + threadIdx.x % ROW_VALUES] = {place.out, place.action,
                                                                   sink.bias};
    }
    if constexpr (NORM == norming::REPEATED) {
        const int stride = shared_row_stride(depth);
        T *normed = (T *)((char *)staged + call.norm.staged_bytes());

        product.trade_weights();
        wait_for_previous_kernel();
        for (int row = warp; row < rows; row += warps) {
            call.norm.apply(normed + row * stride, first_row + row, staged);
        }
        product.aim(normed, stride, rows, first_column);
        __syncthreads();
    } else {
        product.aim((const T *)call.x + (size_t)first_row * depth, depth, rows, first_column);
        wait_for_previous_kernel();
    }

    const bool copies = NORM == norming::NONE && call.sink.copy;
    const auto residual_of = [&](int i) {
        return copies && i < values ? *(const Value *)in_global(deliveries[i].out) : Value{};
    };
    Value before = residual_of(threadIdx.x);

    product.multiply(depth - first_column);
    __syncthreads();
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < values; before = residual_of(i += blockDim.x)) {
        const delivery<Value> own = deliveries[i];
        const float *row_parts = partial_sums + i / ROW_VALUES * STRIDE;
        const int feature = i % ROW_VALUES * value_sink::COUNT;
        Value sum = add_parts(Value{}, row_parts + feature, PART);
        float2 row_sums = DEFERS ? add_parts(float2{}, row_parts + FEATURES, PART) : float2{};

        if (warps > PARTS_AT_ONCE) {
            row_parts += PARTS_AT_ONCE * PART;
            sum = add_parts(sum, row_parts + feature, PART);
            row_sums = DEFERS ? add_parts(row_sums, row_parts + FEATURES, PART) : float2{};
        }
        if constexpr (DEFERS) {
            sum = deferred_norm(call.norm, row_sums).apply(sum, totals + feature);
        }
        if (copies) {
            value_sink::store_and_copy(call.sink, in_global((float *)own.out),
                                       before + (sum + own.bias));
        } else {
            value_sink::deliver(call.sink, {in_global(own.out), own.action}, sum + own.bias);
        }
    }
}

struct plan {
    int features; // of a block
    int rows;     // of a block
    int chunks;
    int warps;
    norming norm;
    bool trades;
};

plan plan_for(td_cuda_call call)
{
    const td_weight matrix = td_cuda_matrix(call);
    const int rows = call.rows;
    const depth_split split(call);
    plan plan = {};

    plan.chunks = split.run;
    plan.warps = split.shares;
    plan.trades = trades_columns(call);
    plan.rows = rows <= 8 ? 8 : rows <= 32 || plan.trades ? 16 : 32;
    plan.norm = !call.fuses_norm    ? norming::NONE
                : call.defers_norms ? norming::DEFERRED
                                    : norming::REPEATED;

    // A repeated norm takes a warp for each row. One with no share adds zeros.
    if (plan.trades && plan.norm == norming::REPEATED) {
        plan.warps = TD_MAX(plan.warps, TD_CUDA_NORMED_ROWS);
    }

    // The narrowest blocks that each still get a multiprocessor of their own.
    const int widest = plan.chunks < DEEP ? 32 : 16;
    const int row_blocks = TD_DIVIDE_UP(rows, plan.rows);
    plan.features = 8;
    while (plan.features < widest &&
           matrix.rows / plan.features * row_blocks > call.state->lane->multiprocessors) {
        plan.features *= 2;
    }
    return plan;
}

using linear_kernel = void (*)(linear_arguments);

template <typename T, int FEATURES, int CHUNKS, norming NORM>
linear_kernel kernel_by_rows(const plan &plan)
{
    return plan.rows == 8    ? linear<T, FEATURES, 8, CHUNKS, NORM>
           : plan.rows == 16 ? linear<T, FEATURES, 16, CHUNKS, NORM>
                             : linear<T, FEATURES, 32, CHUNKS, NORM>;
}

template <typename T, int FEATURES, int CHUNKS>
linear_kernel kernel_by_norm(const plan &plan)
{
    if constexpr (CHUNKS == SHALLOW) {
        if (plan.norm == norming::DEFERRED) {
            return kernel_by_rows<T, FEATURES, CHUNKS, norming::DEFERRED>(plan);
        }
        if (plan.norm == norming::REPEATED) {
            return linear<T, FEATURES, TD_CUDA_NORMED_ROWS, CHUNKS, norming::REPEATED>;
        }
    }
    return kernel_by_rows<T, FEATURES, CHUNKS, norming::NONE>(plan);
}

template <typename T, int FEATURES, int CHUNKS>
linear_kernel trading_kernel(const plan &plan)
{
    if constexpr (CHUNKS == TRADED_SHALLOW) {
        if (plan.norm == norming::REPEATED) {
            return linear<T, FEATURES, TD_CUDA_NORMED_ROWS, CHUNKS, norming::REPEATED, true>;
        }
    }
    return plan.rows == 8 ? linear<T, FEATURES, 8, CHUNKS, norming::NONE, true>
                          : linear<T, FEATURES, 16, CHUNKS, norming::NONE, true>;
}

template <typename T>
linear_kernel kernel_for(const plan &plan)
{
    if (plan.trades && plan.chunks == DEEPEST) {
        return plan.features == 8 ? trading_kernel<T, 8, DEEPEST>(plan)
                                  : trading_kernel<T, 16, DEEPEST>(plan);
    }
    if (plan.trades && plan.chunks == DEEP) {
        return plan.features == 8 ? trading_kernel<T, 8, DEEP>(plan)
                                  : trading_kernel<T, 16, DEEP>(plan);
    }
    if (plan.trades) {
        return plan.features == 8    ? trading_kernel<T, 8, TRADED_SHALLOW>(plan)
               : plan.features == 16 ? trading_kernel<T, 16, TRADED_SHALLOW>(plan)
                                     : trading_kernel<T, 32, TRADED_SHALLOW>(plan);
    }
    if (plan.chunks == DEEPEST) {
        return plan.features == 8 ? kernel_by_norm<T, 8, DEEPEST>(plan)
                                  : kernel_by_norm<T, 16, DEEPEST>(plan);
    }
    if (plan.chunks == DEEP) {
        return plan.features == 8 ? kernel_by_norm<T, 8, DEEP>(plan)
                                  : kernel_by_norm<T, 16, DEEP>(plan);
    }
    return plan.features == 8    ? kernel_by_norm<T, 8, SHALLOW>(plan)
           : plan.features == 16 ? kernel_by_norm<T, 16, SHALLOW>(plan)
                                 : kernel_by_norm<T, 32, SHALLOW>(plan);
}

} // namespace

bool td_cuda_fits_registers(td_weight matrix)
{
    return (size_t)matrix.rows * matrix.columns <= MAX_HELD_WEIGHTS &&
           matrix.columns <= HELD_SHARES * DEEPEST * CHUNK;
}

bool td_cuda_registers_can_norm(td_cuda_call call)
{
    return depth_split(call).run < DEEP && (call.defers_norms || call.rows <= TD_CUDA_NORMED_ROWS);
}

bool td_cuda_registers_can_defer(td_cuda_call call)
{
    return call.op->source != TD_FROM_RESIDUAL || depth_split(call).run == SHALLOW;
}

void td_cuda_register_product(td_cuda_call call)
{
    const plan plan = plan_for(call);
    const td_weight matrix = td_cuda_matrix(call);
    const int rows = call.rows;
    const linear_arguments arguments = {
        matrix.data,
        td_cuda_operand(call),
        rows,
        matrix.columns,
        plan.norm != norming::NONE ? row_norm(call) : row_norm{},
        sink_target(call),
    };
    launch_shape shape = {
        dim3(matrix.rows / plan.features, TD_DIVIDE_UP(rows, plan.rows)), plan.warps * WARP,
        parts_of(plan.warps) * plan.rows * sum_stride(plan.features) * sizeof(float)};

    shape.shared_bytes +=
        plan.rows * plan.features / (plan.rows == 8 ? 2 : 4) * sizeof(delivery<float4>);
    if (plan.norm == norming::REPEATED) {
        shape.shared_bytes +=
            arguments.norm.staged_bytes() + rows * shared_row_stride(matrix.columns) * sizeof(half);
    } else if (plan.norm == norming::DEFERRED) {
        shape.shared_bytes += arguments.norm.staged_bytes();
    }
    with_narrow_type(call.state->memory.shape.dtype, [&](auto type) {
        launch(call.state->lane, kernel_for<decltype(type)>(plan), shape, arguments);
    });
}
