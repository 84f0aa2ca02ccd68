// Passes between a quantized matrix and a plain one: quantizing at load, and widening for the
// products that read only plain ones.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/codes.cuh"

namespace
{

constexpr int LINE = 64; // columns of a row that eight threads take
constexpr int LINES = 8; // of each row of a block's tile
constexpr int THREADS = TD_TILE_FEATURES * LINE / 8;

// With `as_fragments`, the values have the bits that fragment_widener gives them.
template <td_weight_format FORMAT, typename T>
__device__ inline void store_widened(T *out, eight_codes codes, bool as_fragments)
{
    float values[8];

    widen_eight<FORMAT>(values, codes);
    if constexpr (std::is_same_v<T, float>) {
        memcpy(out, values, sizeof values);
    } else if (td_code_bits(FORMAT) == 4 && as_fragments) {
        const auto pair = [&](int index) {
            return widen_nibbles<T, FORMAT>(codes.words[0], index, codes.scale, codes.offset);
        };

        store_bits(out, {pair(0), pair(1), pair(2), pair(3)});
    } else {
        store_bits(out, pack_eight<T>(values));
    }
}

template <typename T>
__global__ __launch_bounds__(THREADS) void widen(T *out, td_weight matrix, bool as_fragments)
{
    const int feature = threadIdx.x / 8;

    take_turn();
    out += ((size_t)blockIdx.y * TD_TILE_FEATURES + feature) * matrix.columns;
    with_format(matrix.format, [&](auto format) {
        const char *tile =
            (const char *)matrix.data + blockIdx.y * td_tile_bytes(format.value, matrix.columns);
        const int first = blockIdx.x * LINES * LINE + threadIdx.x % 8 * 8;
        eight_codes codes[LINES];

#pragma unroll
        for (int i = 0; i < LINES; i++) {
            codes[i] =
                load_eight<format.value>(tile, feature, min(first + i * LINE, matrix.columns - 8));
        }
#pragma unroll
        for (int i = 0; i < LINES; i++) {
            if (first + i * LINE >= matrix.columns) {
                break;
            }
            store_widened<format.value>(out + first + i * LINE, codes[i], as_fragments);
        }
    });
}

// A thread takes one group of one row.
template <typename T, td_weight_format FORMAT>
__global__ __launch_bounds__(THREADS) void quantize(char *out, size_t pitch, const T *plain,
                                                    int rows, int columns)
{
    const int feature = threadIdx.x % TD_TILE_FEATURES;
    const int row = blockIdx.y * TD_TILE_FEATURES + feature;
    const int first =
        (blockIdx.x * THREADS + threadIdx.x) / TD_TILE_FEATURES * td_group_size(FORMAT);
    float values[TD_LARGEST_GROUP];

    if (row >= rows || first >= columns) {
        return;
    }
#pragma unroll
    for (int i = 0; i < td_group_size(FORMAT); i++) {
        values[i] = first + i < columns ? float(plain[(size_t)row * columns + first + i]) : 0;
    }
    td_quantize_group(FORMAT, out + blockIdx.y * pitch + td_tile_bytes(FORMAT, first), feature,
                      values);
}

} // namespace

td_weight td_cuda_widen(const td_cuda_state *state, td_weight matrix)
{
    const dim3 blocks(TD_DIVIDE_UP(matrix.columns, LINES * LINE), matrix.rows / TD_TILE_FEATURES);

    with_type(state->memory.shape.dtype, [&](auto type) {
        using T = decltype(type);

        launch(state->lane, widen<T>, {blocks, THREADS}, (T *)state->memory.widened, matrix,
               state->deterministic);
    });
    return {state->memory.widened, matrix.rows, matrix.columns, TD_PLAIN};
}

bool td_cuda_can_quantize(td_weight_format format)
{
    return format == TD_INT4_32 || format == TD_INT8_64;
}

void td_cuda_quantize(const td_cuda_lane *lane, void *out, size_t pitch, td_weight_format format,
                      td_weight plain, td_dtype dtype)
{
    const int groups = TD_DIVIDE_UP(plain.columns, td_group_size(format));
    const dim3 blocks(TD_DIVIDE_UP(groups * TD_TILE_FEATURES, THREADS),
                      TD_DIVIDE_UP(plain.rows, TD_TILE_FEATURES));

    with_type(dtype, [&](auto type) {
        using T = decltype(type);

        launch(lane, format == TD_INT4_32 ? quantize<T, TD_INT4_32> : quantize<T, TD_INT8_64>,
               {blocks, THREADS, 0, 1, false}, (char *)out, pitch, (const T *)plain.data,
               plain.rows, plain.columns);
    });
}
