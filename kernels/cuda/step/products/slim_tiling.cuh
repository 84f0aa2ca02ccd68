// How slim_hopper.cu deals a product to its blocks, and what each has in shared memory.
#ifndef TD_CUDA_SLIM_TILING_CUH
#define TD_CUDA_SLIM_TILING_CUH

#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/step/products/codes.cuh"
#include "kernels/cuda/step/products/share_walk.cuh"
#include "kernels/cuda/step/state.h"

namespace slim
{

using namespace hopper;

constexpr int ROWS = 64;
constexpr int MAX_SLICES = 4;
constexpr int MAX_STAGES = 24;
constexpr int LINE_BYTES = DEPTH * sizeof(half);

// The features of a block that there is a kernel for. An ordered one holds two sets of sums.
using plain_widths = std::integer_sequence<int, 24, 48, 72, 96, 128, 144, 192, 256>;
using quantized_widths = std::integer_sequence<int, 64, 128, 192, 256>;
using ordered_widths = std::integer_sequence<int, 24, 48, 72, 96, 128>;
using ordered_quantized_widths = std::integer_sequence<int, 64, 128, 192>;

// Bytes of a block's shared memory. With the first, two blocks fit a multiprocessor, so the next
// kernel can fill its ring. A cluster needs more, for its sums. A block that has much to read gains
// more from a long ring than the next one would from an early start.
constexpr int RING = 110 << 10;
constexpr int CLUSTERED_RING = 125 << 10;
constexpr int LONG_RING = 210 << 10;
constexpr int MUCH_TO_READ = 600 << 10;

// With more than ROWS rows, cuBLASLt's taller tiles are faster where a block would read more than
// this; or than the second, where the library needs another kernel for the sink.
constexpr int SHORT = 420 << 10;
constexpr int SHORT_SCATTERED = 560 << 10;

// A cluster takes as long to meet as a block does to load the first, and exchanging a byte of sums
// as long as loading so many.
constexpr int MEETING_BYTES = 16 << 10;
constexpr int EXCHANGE_COST = 7;
constexpr int ORDERED_EXCHANGE_COST = 4; // most parts are sent while the ring is still turning

__host__ __device__ constexpr int multiplying_warps(int features, bool quantized)
{
    return quantized ? features / TD_TILE_FEATURES : 4;
}

// Four more warps feed the ring and look after the rows. All take the sums to the sink.
__host__ __device__ constexpr int threads_of(int features, bool quantized)
{
    return (multiplying_warps(features, quantized) + 4) * WARP;
}

// That a multiprocessor has registers for.
__host__ __device__ constexpr int resident_blocks(int features, bool quantized, bool ordered)
{
    if (ordered) {
        return features <= 24 ? 3 : features <= (quantized ? 64 : 96) ? 2 : 1;
    }
    return features <= 96 && !quantized ? 3 : features <= (quantized ? 64 : 144) ? 2 : 1;
}

// The floats between rows of sums. It keeps their stores free of bank conflicts.
__host__ __device__ constexpr int sum_stride(int features)
{
    return features | 8;
}

struct layout {
    int rows;
    int features;
    int boxes;    // along the depth
    int box_rows; // of x. The tensor cores read ROWS, and the sums of the others are dropped
    td_weight_format format;
    int tile_bytes; // in a box of the matrix, for each 16 features
    int stage_bytes;
    int stages;
    int sums_offset; // in shared memory
    int parts;       // of each sum, as parts_of says

    // For an ordered kernel.
    depth_split split;
    share_sizes sizes;
    int slice_shares;
};

struct tiling {
    int features; // of a block; 0 if no tiling fits the device at once
    int slices;
};

template <bool QUANTIZED, bool ORDERED, int... WIDTHS, typename Function>
void for_each_of(std::integer_sequence<int, WIDTHS...>, Function function)
{
    (function(std::integral_constant<int, WIDTHS>{}, std::bool_constant<QUANTIZED>{},
              std::bool_constant<ORDERED>{}),
     ...);
}

// Calls `function(features, quantized, ordered)`, with constants, for each kernel of the call's
// kind.
template <typename Function>
void for_each_width(td_cuda_call call, Function function)
{
    const bool is_plain = td_cuda_matrix(call).format == TD_PLAIN;

    if (call.state->deterministic) {
        is_plain ? for_each_of<false, true>(ordered_widths{}, function)
                 : for_each_of<true, true>(ordered_quantized_widths{}, function);
    } else {
        is_plain ? for_each_of<false, false>(plain_widths{}, function)
                 : for_each_of<true, false>(quantized_widths{}, function);
    }
}

// On a deterministic device, a slice is whole shares of depth_split.cuh.
inline int slice_shares_of(td_cuda_call call, tiling tiles)
{
    return TD_DIVIDE_UP(depth_split(call).shares, tiles.slices);
}

// A sum is gathered from one part for each slice. Shares must be added from first to last, though,
// so only the first slice can add up its own, and each later share is a part.
inline int parts_of(td_cuda_call call, tiling tiles)
{
    return call.state->deterministic ? 1 + depth_split(call).shares - slice_shares_of(call, tiles)
                                     : tiles.slices;
}

// Of the longest slice.
inline int slice_boxes_of(td_cuda_call call, tiling tiles)
{
    return call.state->deterministic
               ? share_sizes(depth_split(call)).before(slice_shares_of(call, tiles))
               : TD_DIVIDE_UP(td_cuda_matrix(call).columns / DEPTH, tiles.slices);
}

inline int box_rows_of(td_cuda_call call)
{
    return TD_MIN(TD_ROUND_UP(call.rows, 8), ROWS);
}

inline int sums_bytes_of(td_cuda_call call, tiling tiles)
{
    return parts_of(call, tiles) * TD_DIVIDE_UP(box_rows_of(call), tiles.slices) *
           sum_stride(tiles.features) * sizeof(float);
}

inline dim3 blocks_of(td_cuda_call call, tiling tiles)
{
    return dim3(TD_DIVIDE_UP(td_cuda_matrix(call).rows, tiles.features),
                TD_DIVIDE_UP(call.rows, ROWS), tiles.slices);
}

inline int waves_of(td_cuda_call call, tiling tiles)
{
    const dim3 blocks = blocks_of(call, tiles);
    const int multiprocessors = call.state->lane->multiprocessors;

    // A cluster cannot span the device's groups of multiprocessors, so some may go unused.
    return TD_DIVIDE_UP(blocks.x * blocks.y * blocks.z,
                        tiles.slices > 2 ? multiprocessors * 10 / 11 : multiprocessors);
}

// That the tensor cores of one multiprocessor read.
inline int64_t bytes_of(td_cuda_call call, tiling tiles)
{
    return (int64_t)waves_of(call, tiles) * slice_boxes_of(call, tiles) *
           (box_rows_of(call) + tiles.features) * LINE_BYTES;
}

// Each slice must have a share, and the parts must leave room for the ring.
inline bool keeps_order(td_cuda_call call, tiling tiles)
{
    const depth_split split(call);
    const int shares = slice_shares_of(call, tiles);

    return tiles.slices == 1 || ((tiles.slices - 1) * shares < split.shares &&
                                 sums_bytes_of(call, tiles) <= CLUSTERED_RING / 2);
}

// All blocks must be resident at once, unless there is no better kernel.
inline bool is_possible(td_cuda_call call, tiling tiles)
{
    const int waves = waves_of(call, tiles);

    if (call.state->deterministic && !keeps_order(call, tiles)) {
        return false;
    }
    if (td_cuda_matrix(call).format != TD_PLAIN || call.state->deterministic) {
        return waves == 1 || tiles.slices == 1;
    }
    return waves == 1 || (waves == 2 && tiles.slices == 1 && call.rows <= ROWS &&
                          resident_blocks(tiles.features, false, false) >= 2);
}

// The one in which a multiprocessor moves the fewest bytes.
inline tiling choose_tiling(td_cuda_call call)
{
    const int boxes = td_cuda_matrix(call).columns / DEPTH;
    const int exchange_cost = call.state->deterministic ? ORDERED_EXCHANGE_COST : EXCHANGE_COST;
    tiling best = {};
    int64_t fewest = INT64_MAX;

    for (int slices = 1; slices <= TD_MIN(MAX_SLICES, boxes); slices++) {
        for_each_width(call, [&](int features, bool, bool) {
            const tiling tiles = {features, slices};
            const int64_t bytes =
                bytes_of(call, tiles) +
                (slices > 1 ? MEETING_BYTES + exchange_cost * sums_bytes_of(call, tiles) : 0);

            if (is_possible(call, tiles) && bytes < fewest) {
                best = tiles;
                fewest = bytes;
            }
        });
    }
    return best;
}

inline int budget_of(td_cuda_call call, tiling tiles)
{
    const bool is_quantized = td_cuda_matrix(call).format != TD_PLAIN;
    const bool is_alone =
        waves_of(call, tiles) == 1 && bytes_of(call, tiles) > MUCH_TO_READ && !is_quantized;
    const bool is_ordered = call.state->deterministic;

    if (is_alone || ((is_quantized || is_ordered) &&
                     resident_blocks(tiles.features, is_quantized, is_ordered) == 1)) {
        return LONG_RING;
    }
    return tiles.slices > 1 ? CLUSTERED_RING : RING;
}

// Other blocks send their sums while the ring is still in use. A block's own can replace it.
inline layout layout_of(td_cuda_call call, tiling tiles)
{
    const td_weight matrix = td_cuda_matrix(call);
    const int room = budget_of(call, tiles) - (tiles.slices > 1 ? sums_bytes_of(call, tiles) : 0);
    layout plan = {};

    plan.rows = call.rows;
    plan.features = matrix.rows;
    plan.boxes = matrix.columns / DEPTH;
    plan.box_rows = box_rows_of(call);
    plan.format = matrix.format;
    plan.tile_bytes = tile_bytes(matrix.format, DEPTH);
    plan.stage_bytes = TD_ROUND_UP(plan.box_rows * LINE_BYTES +
                                       tiles.features * plan.tile_bytes / TD_TILE_FEATURES,
                                   BOX_ALIGNMENT);
    plan.stages =
        TD_MIN(TD_MIN(TD_MAX(room / plan.stage_bytes, 2), MAX_STAGES), slice_boxes_of(call, tiles));
    plan.sums_offset = tiles.slices > 1 ? plan.stages * plan.stage_bytes : 0;
    plan.parts = parts_of(call, tiles);
    plan.split = depth_split(call);
    plan.sizes = share_sizes(plan.split);
    plan.slice_shares = slice_shares_of(call, tiles);
    return plan;
}

// The tensor cores read ROWS lines of x, even from the last stage.
inline int shared_bytes_of(td_cuda_call call, tiling tiles, const layout &plan)
{
    const int ring_bytes =
        (plan.stages - 1) * plan.stage_bytes + TD_MAX(plan.stage_bytes, ROWS * LINE_BYTES);

    return TD_MAX(ring_bytes, plan.sums_offset + sums_bytes_of(call, tiles)) + BOX_ALIGNMENT;
}

} // namespace slim

#endif
