// The passes that go before and after a product of cuBLASLt's.
#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/matrix.h"
#include "kernels/cuda/step/sink.cuh"

namespace
{

// A warp finishes a piece of a row, of this many values for each lane.
constexpr int HELD = 8;
constexpr int PIECE = HELD * WARP;

__device__ any_elements elements_of(const td_matrix &matrix)
{
    any_elements elements;

    elements.data = matrix.data;
    elements.dtype = matrix.dtype;
    return elements;
}

// A lane's places in a piece: every 32nd column from `column` on, of which `count` exist.
struct piece_place {
    int64_t index; // in the batch
    int64_t row;
    int64_t column;
    int count;

    // Calls `function(i, element)` for each of them.
    template <typename Function>
    __device__ void visit(const td_matrix &matrix, const td_shape &batch, Function function) const
    {
        const int64_t first = td_batch_offset(&matrix, &batch, index) + row * matrix.row_stride +
                              column * matrix.column_stride;

        elements_of(matrix).visit([&](auto *elements) {
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                if (i < count) {
                    function(i, elements[first + i * WARP * matrix.column_stride]);
                }
            }
        });
    }
};

template <typename Value>
__device__ __noinline__ Value dot(const td_matmul &product, int64_t index, int64_t row,
                                  int64_t column)
{
    const td_matrix &a = product.a;
    const td_matrix &b = product.b;
    const int64_t in_a = td_batch_offset(&a, &product.batch, index) + row * a.row_stride;
    const int64_t in_b = td_batch_offset(&b, &product.batch, index) + column * b.column_stride;
    Value sum = 0;

#pragma unroll 1
    for (int64_t k = 0; k < product.depth; k++) {
        sum += elements_of(a).load<Value>(in_a + k * a.column_stride) *
               elements_of(b).load<Value>(in_b + k * b.row_stride);
    }
    return sum;
}

template <typename Value>
__global__ void finish_product(const __grid_constant__ td_matmul product,
                               const __grid_constant__ td_matrix sums, int64_t pieces)
{
    const int64_t row_pieces = TD_DIVIDE_UP(product.columns, PIECE);

    take_turn();
    for (int64_t piece = thread_index() / WARP; piece < pieces; piece += thread_count() / WARP) {
        const int64_t row = piece / row_pieces;
        const int64_t column = piece % row_pieces * PIECE + threadIdx.x % WARP;
        const piece_place place = {row / product.rows, row % product.rows, column,
                                   (int)TD_MIN(TD_DIVIDE_UP(product.columns - column, WARP), HELD)};
        Value values[HELD] = {};
        const auto add = [&](int i, auto element) { values[i] += convert<Value>(element); };

        if (sums.dtype != TD_DTYPE_NONE) {
            place.visit(sums, product.batch,
                        [&](int i, auto element) { values[i] = convert<Value>(element); });
        } else {
#pragma unroll
            for (int i = 0; i < HELD; i++) {
                if (i < place.count) {
                    values[i] = dot<Value>(product, place.index, place.row, column + i * WARP);
                }
            }
        }
        if (product.bias.dtype != TD_DTYPE_NONE) {
            place.visit(product.bias, product.batch, add);
        }
        if (product.accumulates) {
            place.visit(product.out, product.batch, add);
        }
#pragma unroll
        for (int i = 0; i < HELD && product.activates; i++) {
            if constexpr (std::is_same_v<Value, float>) {
                values[i] = activate(values[i], product.activation);
            } else if constexpr (std::is_same_v<Value, double>) {
                values[i] = td_activate_f64(values[i], product.activation);
            }
        }
        place.visit(product.out, product.batch, [&](int i, auto &element) {
            element = convert<std::remove_reference_t<decltype(element)>>(values[i]);
        });
    }
}

// Sixteen bytes from any even address, by aligned words.
__device__ uint4 load_unaligned(const uint16_t *address)
{
    const int shift = (uintptr_t)address % 4 * 8;
    const uint32_t *words = (const uint32_t *)(address - shift / 16);
    const uint32_t last = shift ? address[7] : 0;

    return make_uint4(
        __funnelshift_r(words[0], words[1], shift), __funnelshift_r(words[1], words[2], shift),
        __funnelshift_r(words[2], words[3], shift), __funnelshift_r(words[3], last, shift));
}

// Columns count pairs of bytes here. A thread writes 16 aligned bytes, wherever the rows begin.
__global__ void reframe(td_frame out, td_frame in, int64_t total)
{
    uint16_t *to = (uint16_t *)out.data;
    const uint16_t *from = (const uint16_t *)in.data;

    take_turn();
    for (int64_t at = 8 * thread_index(); at < total; at += 8 * thread_count()) {
        int64_t matrix = at / out.columns / out.rows;
        int64_t row = at / out.columns - matrix * out.rows;
        int64_t column = at % out.columns;
        const auto source = [&] { return from + (matrix * in.rows + row) * in.stride + column; };

        if (row < in.rows && column + 8 <= min(in.columns, out.columns)) {
            *(uint4 *)(to + at) = load_unaligned(source());
            continue;
        }
        for (int i = 0; i < 8 && at + i < total; i++) {
            to[at + i] = row < in.rows && column < in.columns ? *source() : 0;
            column = column + 1 == out.columns ? 0 : column + 1;
            row = column != 0 ? row : row + 1 == out.rows ? 0 : row + 1;
            matrix += column == 0 && row == 0;
        }
    }
}

} // namespace

void td_cuda_finish_product(const td_cuda_lane *lane, const td_matmul *product, td_matrix sums)
{
    const int64_t pieces =
        td_batch_count(&product->batch) * product->rows * TD_DIVIDE_UP(product->columns, PIECE);

    with_compute_type(product->dtype, [&](auto type) {
        launch(lane, finish_product<decltype(type)>,
               {blocks_for(pieces, OP_THREADS / WARP), OP_THREADS}, *product, sums, pieces);
    });
}

void td_cuda_reframe(const td_cuda_lane *lane, td_frame out, td_frame in, int64_t count,
                     td_dtype dtype)
{
    const int64_t pairs = td_dtype_size(dtype) / 2;

    out.columns *= pairs;
    in.columns *= pairs;
    in.stride *= pairs;

    const int64_t total = count * out.rows * out.columns;
    launch(lane, reframe, {blocks_for(total, 8 * OP_THREADS), OP_THREADS}, out, in, total);
}
