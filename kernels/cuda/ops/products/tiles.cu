// Our own kernel for products that are small, thin or many, in one launch with their epilogue.
//
// A block takes a tile, and each warp a piece of it. Where tiles are few, several warps share the
// depth of a piece, and several blocks of a cluster that of a tile.
#include "kernels/cuda/ops/products/batch.cuh"
#include "kernels/cuda/ops/products/piece.cuh"
#include "kernels/cuda/ops/products/tiling.h"
#include "kernels/cuda/step/sink.cuh"

namespace
{

constexpr int STAGES = TD_TILE_STAGES;

// A window may be read this many bytes past its end.
constexpr int SLACK = 128;

struct tile_job {
    batched a, b, out, bias;
    int64_t out_stride;
    int64_t bias_row_stride;
    int64_t bias_column_stride;
    window_form a_form, b_form;
    divisor column_tiles, row_tiles;
    batch_axes axes;
    int rows, depth, columns;
    int tile_rows, tile_columns; // at most
    int row_bits, column_bits;   // of a warp's number, which name its piece
    int lane_bits;               // of a thread's number, which name the column that it stores
    int parts;
    int split_depth;
    int chunk;
    int stages; // one, if it holds the whole depth
    int a_bytes, stage_bytes;
    unsigned early_tiles; // that may start while the previous kernel runs
    bool has_wide_out, accumulates, activates;
    td_activation activation;
};

// What a block has of the result.
struct tile {
    uint3 index; // in the batch
    int row, column;
    int rows, columns;

    __device__ explicit tile(const tile_job &job)
    {
        const unsigned strip = blockIdx.x / job.column_tiles;

        index = job.axes.index_of(strip / job.row_tiles);
        row = strip % job.row_tiles * job.tile_rows;
        column = blockIdx.x % job.column_tiles * job.tile_columns;
        rows = min(job.rows - row, job.tile_rows);
        columns = min(job.columns - column, job.tile_columns);
    }
};

// The warps' sums in shared memory, [parts, rows, pitch], on their way out.
struct tile_sums {
    const tile_job &job;
    const tile &own;
    float *sums;
    int pitch;
    int column = threadIdx.x & (1 << job.lane_bits) - 1;
    int first_row = column < own.columns ? threadIdx.x >> job.lane_bits : own.rows;
    int row_step = blockDim.x >> job.lane_bits;

    __device__ float of_parts(int row) const
    {
        const float *at = &sums[row * pitch + column];
        const int step = own.rows * pitch;
        float sum = 0;

#pragma unroll 1
        for (int part = 0; part < job.parts; part += 2, at += 2 * step) {
            sum += at[0] + at[step];
        }
        return sum;
    }

    float added = 0; // the bias, if all rows have the same

    template <typename Out>
    __device__ const Out *own_bias() const
    {
        return (const Out *)job.bias.at(own.index) +
               (own.column + column) * job.bias_column_stride + own.row * job.bias_row_stride;
    }

    template <typename T>
    __device__ void load_bias()
    {
        if (job.bias.data && column < own.columns) {
            added = job.has_wide_out ? *own_bias<float>() : float(*own_bias<T>());
        }
    }

    // Of every `turns` rows that the thread could take, it takes one.
    template <typename Out, typename Sum>
    __device__ void store(int turn, int turns, Sum sum_of) const
    {
        const int first = first_row + turn * row_step;
        const int step = turns * row_step;
        const Out *bias = own_bias<Out>();
        Out *out =
            (Out *)job.out.at(own.index) + (own.row + first) * job.out_stride + own.column + column;

        if (!job.activates && !job.accumulates && job.bias_row_stride == 0) {
#pragma unroll 4
            for (int row = first; row < own.rows; row += step, out += step * job.out_stride) {
                *out = Out(sum_of(row) + added);
            }
            return;
        }
#pragma unroll 1
        for (int row = first; row < own.rows; row += step, out += step * job.out_stride) {
            const float value = sum_of(row) +
                                (job.bias.data ? float(bias[row * job.bias_row_stride]) : 0) +
                                (job.accumulates ? float(*out) : 0);

            *out = Out(job.activates ? activate(value, job.activation) : value);
        }
    }

    template <typename Out>
    __device__ void finish() const
    {
        // A thread reads only the sums that it has added up, until the cluster meets.
#pragma unroll 1
        for (int row = first_row; job.parts > 1 && row < own.rows; row += row_step) {
            sums[row * pitch + column] = of_parts(row);
        }
        if (gridDim.y == 1) {
            store<Out>(0, 1, [&](int row) { return sums[row * pitch + column]; });
            return;
        }
#if __CUDA_ARCH__ >= 900
        asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
        store<Out>(blockIdx.y, gridDim.y, [&](int row) {
            float values[TD_TILE_SPLITS] = {};
            float sum = 0;

#pragma unroll
            for (int split = 0; split < TD_TILE_SPLITS; split++) {
                if (split < gridDim.y) {
                    asm volatile("ld.shared::cluster.f32 %0, [%1];"
                                 : "=f"(values[split])
                                 : "r"(address_in(split, &sums[row * pitch + column])));
                }
            }
#pragma unroll
            for (float value : values) {
                sum += value;
            }
            return sum;
        });
        asm volatile("barrier.cluster.arrive.relaxed; barrier.cluster.wait;" ::: "memory");
#endif
    }
};

template <typename T, bool TRANSPOSED>
__global__
__launch_bounds__(TD_TILE_WARPS *WARP,
                  sizeof(T) == 2 ? 3 : 2) void multiply_tiles(const __grid_constant__ tile_job job)
{
    constexpr int SIZE = sizeof(T);
    extern __shared__ __align__(16) char shared[];
    const tile own(job);
    const int first = blockIdx.y * job.split_depth;
    const int depth = min(max(job.depth - first, 0), job.split_depth);
    const char *a = job.a.at(own.index) + own.row * job.a_form.stride + first * SIZE;
    const char *b = job.b.at(own.index) + (TRANSPOSED ? own.column : first) * job.b_form.stride +
                    (TRANSPOSED ? first : own.column) * SIZE;
    const auto window_of_a = [&](int stage, int start, int count) {
        return window{job.a_form, a + start * SIZE, shared + stage * job.stage_bytes,
                      own.rows,   own.rows,         count * SIZE};
    };
    const auto window_of_b = [&](int stage, int start, int count) {
        char *to = shared + stage * job.stage_bytes + job.a_bytes;

        return TRANSPOSED ? window{job.b_form,  b + start * SIZE, to,
                                   own.columns, own.columns,      count * SIZE}
                          : window{job.b_form, b + start * job.b_form.stride, to,
                                   count,      TD_ROUND_UP(count, 16),        own.columns * SIZE};
    };

    const int warp = warp_number();
    const int row = (warp >> job.column_bits & (1 << job.row_bits) - 1) * PIECE_SIDE;
    const int column = (warp & (1 << job.column_bits) - 1) * PIECE_SIDE;
    const piece_place place = {row,
                               column,
                               own.rows - row,
                               own.columns - column,
                               warp >> job.row_bits + job.column_bits,
                               job.parts};
    const bool has_piece = place.rows > 0 && place.columns > 0 && place.part < job.parts;
    piece<T, TRANSPOSED> sums;
    tile_sums result = {job, own, (float *)shared, job.tile_columns + 8};

    if (blockIdx.x < job.early_tiles && depth > 0) {
        window_of_b(0, 0, min(depth, STAGES * job.chunk)).prefetch_rows();
        window_of_a(0, 0, min(depth, STAGES * job.chunk)).prefetch_rows();
    }
#pragma unroll 1
    for (int start = -job.stages * job.chunk, stage = 0; start < depth;
         start += job.chunk, stage = stage == job.stages - 1 ? 0 : stage + 1) {
        const int later = start + job.stages * job.chunk;

        if (start >= 0) {
            const int count = min(depth - start, job.chunk);
            const window left = window_of_a(stage, start, count);
            const window right = window_of_b(stage, start, count);

            if (job.stages == 1) {
                wait_for_copies();
            } else {
                wait_for_copies<STAGES - 1>();
            }
            left.align();
            right.align();
            __syncthreads();
            if (has_piece) {
                sums.add(place, left, right, count);
            }
            __syncthreads();
        }
        if (later < depth) {
            window_of_b(stage, later, min(depth - later, job.chunk)).start_copies();
            window_of_a(stage, later, min(depth - later, job.chunk)).start_copies();
        }
        commit_copies();
        if (later == 0) {
            take_turn();
            result.load_bias<T>();
        }
    }

    if (has_piece) {
        sums.store(result.sums + (place.part * own.rows + row) * result.pitch + column,
                   result.pitch, place.rows);
    }
    __syncthreads();
    if (SIZE == 2 && !job.has_wide_out) {
        result.finish<T>();
    } else {
        result.finish<float>();
    }
}

int bits_for(int count)
{
    int bits = 0;

    while (1 << bits < count) {
        bits++;
    }
    return bits;
}

window_form form_of(const td_matrix &matrix, int rank, int64_t stride, int width, int threads)
{
    const int size = (int)td_dtype_size(matrix.dtype);
    uint64_t bits = (uintptr_t)matrix.data | stride * size;

    for (int axis = 0; axis < rank; axis++) {
        bits |= matrix.steps[axis] * size;
    }
    return {stride * size, width * size, bits % 16 == 0, threads};
}

} // namespace

void td_cuda_multiply_tiles(const td_cuda_lane *lane, const td_matmul *product, td_tiling tiling)
{
    const td_matmul &all = *product;
    const int rank = all.batch.rank;
    const bool transposed = td_is_transposed(&all.b);
    const int tile_rows = tiling.row_pieces * PIECE_SIDE;
    const int tile_columns = tiling.column_pieces * PIECE_SIDE;
    const int rows = (int)TD_MIN(all.rows, tile_rows);
    const int columns = (int)TD_MIN(all.columns, tile_columns);
    const int threads = tiling.warps * WARP;
    const int split_depth = (int)TD_ROUND_UP(TD_DIVIDE_UP(all.depth, tiling.splits), 16);
    const window_form a_form = form_of(all.a, rank, all.a.row_stride, tiling.chunk, threads);
    const window_form b_form =
        transposed ? form_of(all.b, rank, all.b.column_stride, tiling.chunk, threads)
                   : form_of(all.b, rank, all.b.row_stride, TD_ROUND_UP(columns, 16), threads);
    const tile_job job = {
        .a = {all.a, rank},
        .b = {all.b, rank},
        .out = {all.out, rank},
        .bias = {all.bias, rank},
        .out_stride = all.out.row_stride,
        .bias_row_stride = all.bias.row_stride,
        .bias_column_stride = all.bias.column_stride,
        .a_form = a_form,
        .b_form = b_form,
        .column_tiles = unsigned(TD_DIVIDE_UP(all.columns, tile_columns)),
        .row_tiles = unsigned(TD_DIVIDE_UP(all.rows, tile_rows)),
        .axes = batch_axes(all.batch),
        .rows = (int)all.rows,
        .depth = (int)all.depth,
        .columns = (int)all.columns,
        .tile_rows = tile_rows,
        .tile_columns = tile_columns,
        .row_bits = bits_for(tiling.row_pieces),
        .column_bits = bits_for(tiling.column_pieces),
        .lane_bits = bits_for(columns),
        .parts = tiling.parts,
        .split_depth = split_depth,
        .chunk = tiling.chunk,
        .stages = split_depth > tiling.chunk ? STAGES : 1,
        .a_bytes = rows * a_form.pitch,
        .stage_bytes = rows * a_form.pitch + (transposed ? columns : tiling.chunk) * b_form.pitch,
        .early_tiles = 3u * lane->multiprocessors,
        .has_wide_out = all.out.dtype == TD_F32,
        .accumulates = all.accumulates,
        .activates = all.activates,
        .activation = all.activation,
    };
    const int stages = TD_MIN(TD_DIVIDE_UP(split_depth, tiling.chunk), STAGES);
    const launch_shape shape = {
        dim3(td_batch_count(&all.batch) * job.row_tiles.value * job.column_tiles.value,
             tiling.splits),
        threads,
        TD_MAX(size_t(stages * job.stage_bytes + SLACK),
               tiling.parts * rows * (tile_columns + 8) * sizeof(float)),
        dim3(1, tiling.splits)};

    with_type(all.dtype, [&](auto type) {
        using T = decltype(type);

        launch(lane, transposed ? multiply_tiles<T, true> : multiply_tiles<T, false>, shape, job);
    });
}
