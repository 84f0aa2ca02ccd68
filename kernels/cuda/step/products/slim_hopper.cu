// A linear op on Hopper, for rows too many to stream and too few for a wide product.
//
// A block takes one tile, through a ring of stages that is full of weights before the previous
// kernel ends. What then counts is how little of x each multiprocessor must read. So the blocks of
// a cluster may each take a slice of the depth, and add their sums in one another's shared memory,
// in a fixed order. An ORDERED kernel keeps to that of depth_split.cuh.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/relayed_norm.cuh"
#include "kernels/cuda/step/products/slim_ring.cuh"
#include "kernels/cuda/step/sink.cuh"

// Only the Hopper target uses most of this.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

using namespace slim;

template <typename T, int FEATURES, bool QUANTIZED, bool ORDERED>
__global__ __launch_bounds__(
    threads_of(FEATURES, QUANTIZED),
    resident_blocks(
        FEATURES, QUANTIZED,
        ORDERED)) void slim_linear([[maybe_unused]] const __grid_constant__ CUtensorMap x,
                                   [[maybe_unused]] const __grid_constant__ CUtensorMap matrix,
                                   [[maybe_unused]] const __grid_constant__ layout plan,
                                   [[maybe_unused]] const sink_target target,
                                   [[maybe_unused]] const relayed_norm norm)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    constexpr int THREADS = threads_of(FEATURES, QUANTIZED);
    constexpr int MULTIPLYING_WARPS = multiplying_warps(FEATURES, QUANTIZED);
    static_assert(MAX_SLICES == 4, "a row's owner is found by three comparisons");
    constexpr int STRIDE = sum_stride(FEATURES);
    constexpr int FOURS = FEATURES / 4;
    constexpr int ROWS_AT_ONCE = THREADS / FOURS;
    extern __shared__ char unaligned[];
    __shared__ barrier filled[MAX_STAGES];
    __shared__ barrier drained[MAX_STAGES];
    __shared__ barrier gathered;
    __shared__ ptrdiff_t first_keys[ROWS];
    __shared__ float scales[ROWS];

    const lane_place lane;
    const int warp = warp_number();
    const int slices = gridDim.z;
    const ring<T, FEATURES, QUANTIZED, ORDERED> ring = {
        slice<ORDERED>(plan),
        x,
        matrix,
        plan,
        ORDERED ? worked_out_shared(filled) : filled,
        QUANTIZED || ORDERED ? worked_out_shared(drained) : drained,
        align_for_boxes(unaligned)};
    const int first_row = blockIdx.y * ROWS;
    const int rows = min(plan.rows - first_row, ROWS);

    // Each slice gets the sums of some rows from all, as [parts, share, STRIDE].
    const int share = TD_DIVIDE_UP(plan.box_rows, slices);
    const int first_own = blockIdx.z * share;
    const int own_rows = max(min(rows - first_own, share), 0);
    float *parts = (float *)(ring.memory + plan.sums_offset);

    release_next_kernel();
    if (threadIdx.x < plan.stages) {
        filled[threadIdx.x].init(1);
        drained[threadIdx.x].init(MULTIPLYING_WARPS);
    }
    if (threadIdx.x == 0) {
        gathered.init(1);
        gathered.expect(plan.parts * own_rows * FEATURES * sizeof(float));
    }
    barrier::publish();
    __syncthreads();

    // Outside a cluster, its wait would be for the whole block, and the feeder comes to that late.
    if (slices > 1) {
        open_to_cluster();
    }
    if (threadIdx.x == THREADS - WARP) {
        ring.feed();
    }
    __syncwarp();

    // A thread takes four features of some rows to the sink.
    const int column = threadIdx.x % FOURS * 4;
    const int feature = blockIdx.x * FEATURES + column;
    const bool sinks = feature < plan.features && threadIdx.x < ROWS_AT_ONCE * FOURS;
    const feature_sink<T, float4> sink(target, sinks ? feature : 0);
    const float4 gains =
        norm.gain && sinks ? __ldg((const float4 *)(norm.gain + feature)) : float4{};

    // Each of the next threads looks after a row.
    const unsigned tended = threadIdx.x - MULTIPLYING_WARPS * WARP;
    if (tended < rows) {
        first_keys[tended] = target.first_key(first_row + tended);
    }
    if (slices > 1) {
        wait_for_cluster();
    }
    wait_for_previous_kernel();

    const auto send = [&](int part, auto &given) {
        ring.for_each_pair(given, [&](int row, int own, float first, float second) {
            const int owner = (row >= share) + (row >= 2 * share) + (row >= 3 * share);

            if (row < rows) {
                gathered.send(owner, parts + ((part - owner) * share + row) * STRIDE + own,
                              make_float2(first, second));
            }
        });
    };

    // A product that begins the next norm needs the new residual, whose load hides behind x's.
    float sums[ring.FRAGMENTS][4];
    if (warp < MULTIPLYING_WARPS && ORDERED) {
        clear(sums);
        ring.multiply_by_shares([&](int index, auto &of_share) {
            if (blockIdx.z == 0) {
                add_share(sums, of_share);
            } else {
                send(1 + index - plan.slice_shares, of_share);
            }
        });
    } else if (warp < MULTIPLYING_WARPS) {
        if (norm.gain && blockIdx.z == 0) {
            ring.for_each_pair(sums, [&](int row, int own, float &first, float &second) {
                const float2 pair =
                    __ldcg((const float2 *)((const float *)target.rows +
                                            (first_row + min(row, rows - 1)) * target.stride +
                                            min(blockIdx.x * FEATURES + own, plan.features - 2)));

                first = pair.x;
                second = pair.y;
            });
        } else {
            ring.for_each_pair(sums,
                               [](int, int, float &first, float &second) { first = second = 0; });
        }
        ring.multiply(sums);
    } else if (tended < rows) {
        scales[tended] = norm.parts > 0 ? norm.scale_of(first_row + tended) : 1;
    }
    if (slices == 1) {
        __syncthreads(); // the parts take the ring's place
    }
    if (warp < MULTIPLYING_WARPS && slices == 1) {
        ring.for_each_pair(sums, [&](int row, int own, float first, float second) {
            if (row < rows) {
                store_as(parts + row * STRIDE + own, make_float2(first, second));
            }
        });
    } else if (warp < MULTIPLYING_WARPS && (!ORDERED || blockIdx.z == 0)) {
        send(blockIdx.z, sums);
    }
    __syncthreads();
    if (slices > 1) {
        gathered.wait(0);
    }

    constexpr int TURNS = TD_DIVIDE_UP(ROWS, ROWS_AT_ONCE);
    const int first = threadIdx.x / FOURS;
    const int count = sinks ? TD_DIVIDE_UP(own_rows - first, ROWS_AT_ONCE) : 0;

    const auto sum_of = [&](int own) {
        float4 sum = {};

#pragma unroll
        for (int part = 0; part < MAX_SLICES; part++) {
            if (part < plan.parts) {
                sum = sum + *(const float4 *)&parts[(part * share + own) * STRIDE + column];
            }
        }
#pragma unroll 1
        for (int part = MAX_SLICES; ORDERED && part < plan.parts; part++) {
            sum = sum + *(const float4 *)&parts[(part * share + own) * STRIDE + column];
        }
        return sum;
    };

    if (!norm.gain) {
        sink.template put_rows<TD_MIN(TURNS, 8), TURNS>(target, count, [&](int turn) {
            const int row = first_own + turn * ROWS_AT_ONCE + first;
            const float scale = scales[row];

            return row_product<float4>{
                first_row + row, first_keys[row],
                each(sum_of(row - first_own), [&](float x) { return x * scale; })};
        });
        return;
    }

    // A thread's squares take the place of the sums that it has read.
#pragma unroll 4
    for (int turn = 0; turn < count; turn++) {
        const int own = turn * ROWS_AT_ONCE + first;
        const size_t at = (size_t)(first_row + first_own + own) * target.stride + feature;

        parts[own * STRIDE + column] =
            norm.begin((float *)target.rows, at, sum_of(own) + sink.bias, gains);
    }
    __syncthreads();

    const int own = threadIdx.x / 4;
    const int columns = min(plan.features - blockIdx.x * FEATURES, FEATURES);
    float squares = 0;
#pragma unroll
    for (int i = 0; i < FEATURES; i += 16) {
        const int at = i + 4 * lane.part;

        squares += own < own_rows && at < columns ? parts[own * STRIDE + at] : 0;
    }
    squares = warp_sum(squares, 1, 4);
    if (own < own_rows && lane.part == 0) {
        norm.squares[(first_row + first_own + own) * TD_CUDA_RELAYED_PARTS + blockIdx.x] = squares;
    }
#endif
}

// A row of this map is a tile, in words of 64 bits.
CUtensorMap map_of_codes(td_weight matrix, int features)
{
    const cuuint64_t bytes = td_tile_bytes(matrix.format, matrix.columns);

    return make_map<2>(matrix.data,
                       {bytes / sizeof(uint64_t), (cuuint64_t)matrix.rows / TD_TILE_FEATURES},
                       {bytes},
                       {cuuint32_t(td_tile_bytes(matrix.format, DEPTH) / sizeof(uint64_t)),
                        (cuuint32_t)features / TD_TILE_FEATURES},
                       CU_TENSOR_MAP_DATA_TYPE_UINT64);
}

int blocks_in_a_row(td_cuda_call call)
{
    return blocks_of(call, choose_tiling(call)).x;
}

} // namespace

bool td_cuda_slim_fits(td_cuda_call call)
{
    return choose_tiling(call).features > 0;
}

bool td_cuda_slim_is_short(td_cuda_call call)
{
    const bool is_scattered = call.op->sink == TD_TO_HIDDEN || call.op->sink == TD_TO_QKV;

    return call.rows <= ROWS ||
           bytes_of(call, choose_tiling(call)) <= (is_scattered ? SHORT_SCATTERED : SHORT);
}

bool td_cuda_slim_can_relay(td_cuda_call call)
{
    return !call.state->deterministic && call.state->memory.shape.dtype == TD_BF16 &&
           call.op->sink == TD_TO_RESIDUAL && call.op[1].source == TD_FROM_RESIDUAL &&
           call.op[1].norm.kind == TD_RMS_NORM && blocks_in_a_row(call) <= TD_CUDA_RELAYED_PARTS;
}

void td_cuda_slim_product(td_cuda_call call)
{
    const td_weight matrix = td_cuda_matrix(call);
    const tiling tiles = choose_tiling(call);
    const layout plan = layout_of(call, tiles);
    const CUtensorMap x = map_of(td_cuda_operand(call), call.rows, matrix.columns, plan.box_rows);

    with_narrow_type(call.state->memory.shape.dtype, [&](auto type) {
        for_each_width(call, [&](auto width, auto quantized, auto ordered) {
            if (width == tiles.features) {
                launch(call.state->lane,
                       slim_linear<decltype(type), width(), quantized(), ordered()>,
                       {blocks_of(call, tiles), threads_of(width, quantized),
                        (size_t)shared_bytes_of(call, tiles, plan), dim3(1, 1, tiles.slices)},
                       x,
                       quantized ? map_of_codes(matrix, width)
                                 : map_of(matrix.data, matrix.rows, matrix.columns, width),
                       plan, sink_target(call), relayed_norm(call, blocks_in_a_row));
            }
        });
    });
}
