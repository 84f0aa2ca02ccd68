// A whole linear op for a few rows: norm, product on tensor cores, bias and sink.
//
// A block takes some features of some rows, and each warp a share of the depth. The weights are in
// registers before the previous kernel ends, so after it only the activations remain to be read.
#include "kernels/cuda/step/sink.cuh"
#include "kernels/cuda/step/warp_product.cuh"

namespace
{

// With more rows than this, a kernel of its own costs less than a repeated norm.
constexpr int NORMED_ROWS = 8;

// That many normed rows of this width fit in the shared memory of any supported GPU.
constexpr int NORMED_WIDTH = 1664;

struct linear_arguments {
    const void *matrix;
    const void *x;
    int rows;
    int features;
    int depth;
    row_norm norm;
    sink_target sink;
};

// The lightest kernels keep to half the registers, which leaves room for the next one to load.
constexpr int blocks_to_fit(int features, int rows, int chunks, norming norm)
{
    return rows == 8 && (chunks == STREAMED ||
                         (features == 8 && chunks <= DEEP && norm == norming::NONE))
               ? 2
               : 1;
}

// Adds what each warp left, `stride` floats apart.
template <typename Value, int MAX_WARPS>
__device__ inline Value add_parts(const void *first, int stride)
{
    Value sum = {};

#pragma unroll
    for (int warp = 0; warp < MAX_WARPS; warp++) {
        const bool exists = warp < blockDim.x / WARP;

        sum = sum + (exists ? *(const Value *)((const float *)first + warp * stride) : Value{});
    }
    return sum;
}

template <typename T, int FEATURES, int ROWS, int CHUNKS, norming NORM>
__global__ __launch_bounds__(max_shares(CHUNKS) * WARP,
                             blocks_to_fit(FEATURES, ROWS, CHUNKS,
                                           NORM)) void linear(const linear_arguments call)
{
    using Value = std::conditional_t<ROWS == 8, float, float4>; // what a thread takes to the sink
    using value_sink = feature_sink<T, Value>;
    constexpr int ROW_VALUES = FEATURES / value_sink::COUNT;
    constexpr int STRIDE = sum_stride(FEATURES);
    constexpr int MAX_WARPS = max_shares(CHUNKS);
    constexpr bool DEFERS = NORM == norming::DEFERRED;
    extern __shared__ float4 shared[];
    __shared__ ptrdiff_t first_keys[ROWS];
    __shared__ feature_totals totals[DEFERS ? FEATURES : 1];

    const int warp = warp_number();
    const int warps = blockDim.x / WARP;
    const int own_feature = threadIdx.x % ROW_VALUES * value_sink::COUNT;
    const int rows_at_once = blockDim.x / ROW_VALUES;
    const int own_row = threadIdx.x < rows_at_once * ROW_VALUES ? threadIdx.x / ROW_VALUES : ROWS;
    const int depth = call.depth;
    const int first_column = warp * CHUNKS * CHUNK;
    const int first_row = blockIdx.y * ROWS;
    const int rows = min(call.rows - first_row, ROWS);
    int first_feature = blockIdx.x * FEATURES;
    const T *matrix = (const T *)call.matrix + (size_t)first_feature * depth;
    float *partial_sums = (float *)shared; // [warps, ROWS, STRIDE]
    float4 *staged = shared + warps * ROWS * STRIDE / 4;
    warp_product<T, FEATURES, ROWS, CHUNKS, NORM> product(depth,
                                                          partial_sums + warp * ROWS * STRIDE);

    release_next_kernel();
    product.load(matrix, first_column);
    value_sink next_sink(call.sink, first_feature + own_feature);
    if (threadIdx.x < rows) {
        first_keys[threadIdx.x] = call.sink.first_key(first_row + threadIdx.x);
    }
    if constexpr (NORM != norming::NONE) {
        call.norm.stage(staged);
    }
    if constexpr (DEFERS) {
        feature_totals *parts = (feature_totals *)partial_sums; // [warps, FEATURES]

        product.fold(parts + warp * FEATURES, staged, first_column);
        __syncthreads();
        if (threadIdx.x < FEATURES) {
            const float2 sum = add_parts<float2, MAX_WARPS>(parts + threadIdx.x, 2 * FEATURES);

            totals[threadIdx.x] = {sum.x, sum.y};
        }
        __syncthreads();
    }
    if constexpr (NORM == norming::REPEATED) {
        constexpr int HELD = CHUNKS == STREAMED ? WIDE_ROW : NARROW_ROW;
        const int stride = shared_row_stride(depth);
        T *normed = (T *)((char *)staged + call.norm.staged_bytes());

        wait_for_previous_kernel();
        for (int row = warp; row < rows; row += warps) {
            call.norm.template apply<HELD>(normed + row * stride, first_row + row, staged);
        }
        product.aim(normed, stride, rows, first_column);
        __syncthreads();
    } else {
        product.aim((const T *)call.x + (size_t)first_row * depth, depth, rows, first_column);
        wait_for_previous_kernel();
    }

    const bool copies = NORM == norming::NONE && CHUNKS != STREAMED && call.sink.copy;
    const Value own_residual =
        copies && own_row < rows ? next_sink.residual(call.sink, first_row + own_row) : Value{};

    for (bool has_more = true; has_more;) {
#pragma unroll 1
        for (int column = first_column;;) {
            product.multiply(column - first_column, depth - column);
            column += warps * CHUNKS * CHUNK;
            if (CHUNKS != STREAMED || column >= depth) {
                break;
            }
            product.load(matrix, column);
        }

        // The next tile's weights arrive while this one's sums are added.
        const value_sink sink = next_sink;
        first_feature += gridDim.x * FEATURES;
        has_more = CHUNKS == STREAMED && first_feature < call.features;
        if (has_more) {
            matrix += (size_t)gridDim.x * FEATURES * depth;
            product.load(matrix, first_column);
            next_sink = value_sink(call.sink, first_feature + own_feature);
        }
        if constexpr (CHUNKS == STREAMED) {
            product.end_tile();
        }
        __syncthreads();

        for (int row = own_row; row < rows; row += rows_at_once) {
            const float *parts = partial_sums + row * STRIDE;
            Value sum = add_parts<Value, MAX_WARPS>(parts + own_feature, ROWS * STRIDE);

            if constexpr (DEFERS) {
                const float2 sums = add_parts<float2, MAX_WARPS>(parts + FEATURES, ROWS * STRIDE);

                sum = deferred_norm(call.norm, sums).apply(sum, totals + own_feature);
            }
            if (copies) {
                sink.add_and_copy(
                    call.sink, first_row + row,
                    row == own_row ? own_residual : sink.residual(call.sink, first_row + row), sum);
            } else {
                sink.put(call.sink, first_row + row, first_keys[row], sum);
            }
        }
        if (has_more) {
            __syncthreads();
        }
    }
}

struct plan {
    int features; // of a block
    int rows;     // of a block
    int chunks;
    int warps;
    int blocks; // for the same rows
    norming norm;
};

plan plan_for(td_cuda_call call)
{
    const td_weight matrix = call.state->weights[call.op->matrix];
    const int rows = call.step->size.rows;
    const depth_split split(call);
    plan plan = {};

    plan.chunks = split.run;
    plan.warps = split.shares;
    plan.rows = rows <= 8 ? 8 : rows <= 32 ? 16 : 32;
    if (call.op->source == TD_FROM_RESIDUAL) {
        const bool repeats = rows <= NORMED_ROWS && matrix.columns <= NORMED_WIDTH &&
                             (split.run == SHALLOW || split.run == STREAMED);

        plan.norm = td_cuda_defers_norms(call) ? norming::DEFERRED
                    : repeats                  ? norming::REPEATED
                                               : norming::NONE;
    }

    // The narrowest blocks that each still get a multiprocessor of their own.
    const int widest = plan.chunks == SHALLOW ? 32 : 16;
    const int row_blocks = TD_DIVIDE_UP(rows, plan.rows);
    plan.features = plan.chunks == STREAMED ? widest : 8;
    while (plan.features < widest &&
           matrix.rows / plan.features * row_blocks > call.state->lane->multiprocessors) {
        plan.features *= 2;
    }
    plan.blocks = matrix.rows / plan.features;
    if (plan.chunks == STREAMED) {
        const int wave = TD_MAX(2 * call.state->lane->multiprocessors / row_blocks, 1);

        plan.blocks = TD_DIVIDE_UP(plan.blocks, TD_DIVIDE_UP(plan.blocks, wave));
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
    }
    if constexpr (CHUNKS == SHALLOW || CHUNKS == STREAMED) {
        if (plan.norm == norming::REPEATED) {
            return linear<T, FEATURES, NORMED_ROWS, CHUNKS, norming::REPEATED>;
        }
    }
    return kernel_by_rows<T, FEATURES, CHUNKS, norming::NONE>(plan);
}

template <typename T>
linear_kernel kernel_for(const plan &plan)
{
    if (plan.chunks == STREAMED) {
        return kernel_by_norm<T, 16, STREAMED>(plan);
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

bool td_cuda_linear_norms(td_cuda_call call)
{
    return plan_for(call).norm != norming::NONE;
}

// Every linear op of such a step is td_cuda_linear's, and those with a norm take one round.
bool td_cuda_defers_norms(td_cuda_call call)
{
    const td_model_shape &shape = call.state->memory.shape;
    const size_t features = td_padded(TD_MAX(3 * shape.width, shape.hidden_width));

    return !call.state->deterministic && shape.dtype != TD_F32 && shape.head_size % 4 == 0 &&
           call.step->size.rows <= TD_CUDA_FEW_ROWS &&
           features * td_padded(shape.width) <= MAX_HELD_WEIGHTS &&
           td_padded(shape.hidden_width) <= max_shares(DEEPEST) * DEEPEST * CHUNK;
}

bool td_cuda_linear_is_fast(td_cuda_call call)
{
    return call.step->size.rows <= (depth_split(call).run == STREAMED ? 4 : TD_CUDA_FEW_ROWS);
}

void td_cuda_linear(td_cuda_call call)
{
    const plan plan = plan_for(call);
    const td_weight matrix = call.state->weights[call.op->matrix];
    const int rows = call.step->size.rows;
    const linear_arguments arguments = {
        matrix.data,
        td_cuda_operand(call),
        rows,
        matrix.rows,
        matrix.columns,
        plan.norm != norming::NONE ? row_norm(call) : row_norm{},
        sink_target(call),
    };
    launch_shape shape = {dim3(plan.blocks, TD_DIVIDE_UP(rows, plan.rows)), plan.warps * WARP,
                          plan.warps * plan.rows * sum_stride(plan.features) * sizeof(float)};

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
