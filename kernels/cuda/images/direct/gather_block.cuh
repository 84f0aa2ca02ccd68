// The kernels of a gathered product: one for its tiles, and one that adds the parts of split sums.
#ifndef TD_CUDA_IMAGES_DIRECT_GATHER_BLOCK_CUH
#define TD_CUDA_IMAGES_DIRECT_GATHER_BLOCK_CUH

#include "kernels/cuda/images/direct/gather_job.cuh"
#include "kernels/cuda/images/direct/gather_tile.cuh"

namespace gather
{

// A block's x counts tiles of rows, then phases, then tiles of columns. Its y is its part of the
// sums, and its z its group.
struct product_job {
    geometry shape;
    matrix dense;
    matrix image;
    matrix result;
    int rows;
    divisor row_tiles;
    divisor phases;
    int span; // of a part, in whole steps
    td_dtype dtype;
    planar_epilogue epilogue;
    float *parts; // each is [groups, rows, phases, columns]. NULL if there is only one
    int columns;  // the most that a phase has
};

__device__ inline void store_result(const product_job &job, int offset, float value)
{
    if (job.dtype == TD_F32) {
        static_cast<float *>(job.result.data)[offset] = value;
    } else if (job.dtype == TD_F16) {
        static_cast<half *>(job.result.data)[offset] = half(value);
    } else {
        static_cast<nv_bfloat16 *>(job.result.data)[offset] = nv_bfloat16(value);
    }
}

template <typename Bits, int TILE, bool OVER_PLACES>
struct block {
    static constexpr int ROWS = TILES[TILE].rows;
    static constexpr int COLUMNS = TILES[TILE].columns;
    static constexpr int DEPTH = TILES[TILE].depth;
    static constexpr int WARP_ROWS = TILES[TILE].warp_rows;
    static constexpr int LAYERS = TILES[TILE].layers();
    static constexpr int SUMS_PITCH = TILES[TILE].sums_pitch(sizeof(Bits) == 4);
    static constexpr int DENSE_SHARE = ROWS * DEPTH / THREADS;
    static constexpr int IMAGE_SHARE = COLUMNS * DEPTH / THREADS;

    struct operands {
        panel<Bits, ROWS, DEPTH> dense;
        panel<Bits, COLUMNS, DEPTH> image;
    };

    struct memory {
        union {
            operands staged;
            float sums[LAYERS][ROWS][SUMS_PITCH];
        };
        alignas(16) reach columns[COLUMNS];
        alignas(16) reach steps[2][DEPTH];
        int dense_offsets[2][DEPTH];
        float bias[ROWS];
    };

    const product_job &job;
    memory &shared;
    const unsigned tile = blockIdx.x / job.row_tiles;
    const int first_row = blockIdx.x % job.row_tiles * ROWS;
    const int rows = job.rows - first_row; // from its first to the last of any tile
    const int phase = tile % job.phases;
    const unsigned column = tile / job.phases * COLUMNS + threadIdx.x % COLUMNS;
    const indexer index = {job.shape, unsigned(phase)};
    const entry own = OVER_PLACES ? index.term(column) : index.place(column);
    uint32_t of_dense[DENSE_SHARE];
    uint32_t of_image[IMAGE_SHARE];

    // Neighbouring threads read neighbouring places of the image. A thread's share is in one column
    // if those are the columns, and else at one depth, like its share of the dense matrix.
    const int depth = threadIdx.x % DEPTH;
    const int line = threadIdx.x / DEPTH;
    const int first_of_share = (OVER_PLACES ? line : threadIdx.x / COLUMNS) * IMAGE_SHARE;

    __device__ void note_step(int slot, unsigned first) const
    {
        const entry made = OVER_PLACES ? index.place(first + depth) : index.term(first + depth);

        shared.steps[slot][depth] = made.in_image;
        shared.dense_offsets[slot][depth] = made.offset;
    }

    __device__ void fetch(int slot)
    {
        const reach fixed = OVER_PLACES ? shared.steps[slot][depth] : own.in_image;
        const reach *others = (OVER_PLACES ? shared.columns : shared.steps[slot]) + first_of_share;
        const Bits *image = pinned(static_cast<const Bits *>(job.image.data) +
                                   int(blockIdx.z * job.image.group_pitch + fixed.offset));

#pragma unroll
        for (int i = 0; i < IMAGE_SHARE; i += 2) {
            const int4 two = *reinterpret_cast<const int4 *>(others + i);

            of_image[i] = two.y & fixed.bits ? 0 : image[two.x];
            of_image[i + 1] = two.w & fixed.bits ? 0 : image[two.z];
        }

        const int offset = shared.dense_offsets[slot][depth];
        const int row = shuffled(line * DENSE_SHARE);
        const int present = offset < 0 ? 0 : rows - row;
        const Bits *dense = pinned(static_cast<const Bits *>(job.dense.data) +
                                   int(blockIdx.z * job.dense.group_pitch + offset +
                                       unsigned(first_row + row) * job.dense.row_pitch));
#pragma unroll
        for (int i = 0; i < DENSE_SHARE; i++) {
            of_dense[i] =
                shuffled(i) < present ? dense[int64_t(shuffled(i)) * job.dense.row_pitch] : 0;
        }
    }

    __device__ void stage() const
    {
        if constexpr (OVER_PLACES) {
            shared.staged.image.template put_across<false>(first_of_share, depth, of_image);
        } else {
            shared.staged.image.put_along(threadIdx.x % COLUMNS, first_of_share, of_image);
        }
        shared.staged.dense.template put_across<true>(line * DENSE_SHARE, depth, of_dense);
    }

    // Leaves each layer's sums in shared memory.
    __device__ void multiply()
    {
        const int warp = threadIdx.x / WARP;
        const int layer = warp / (THREADS / WARP / LAYERS);
        const warp_place place = {warp / (COLUMNS / WARP_COLUMNS) % (ROWS / WARP_ROWS) * WARP_ROWS,
                                  warp % (COLUMNS / WARP_COLUMNS) * WARP_COLUMNS,
                                  layer * (DEPTH / LAYERS)};
        const unsigned first = blockIdx.y * job.span;
        const unsigned end = min(first + job.span, OVER_PLACES ? index.places : index.terms);
        warp_tile<Bits, WARP_ROWS> sums;

        if (OVER_PLACES && threadIdx.x < COLUMNS) {
            shared.columns[threadIdx.x] = own.in_image;
        }
        if (line < 2) {
            note_step(line, first + line * DEPTH);
        }
        __syncthreads();
        take_turn();

        const bool has_row = int(threadIdx.x) < min(rows, ROWS);
        const uint32_t bias =
            has_row ? job.epilogue.bias_bits(blockIdx.z * job.rows + first_row + threadIdx.x) : 0;
        fetch(0);
        for (unsigned at = first, slot = 0; at < end; at += DEPTH, slot ^= 1) {
            stage();
            __syncthreads();
            if (at + DEPTH < end) {
                fetch(slot ^ 1);
            }
            if (line == 0 && at + 2 * DEPTH < end) {
                note_step(slot, at + 2 * DEPTH);
            }
            if (place.row < rows) {
                sums.template add<DEPTH / LAYERS>(shared.staged.dense, shared.staged.image, place,
                                                  rows - place.row, job.dtype);
            }
            __syncthreads();
        }
        sums.store(&shared.sums[layer][place.row][place.column], SUMS_PITCH);
        if (threadIdx.x < ROWS) {
            shared.bias[threadIdx.x] = job.epilogue.bias_from(bias);
        }
        __syncthreads();
    }

    // A thread finishes four neighbouring rows of its column at a time.
    __device__ void finish() const
    {
        constexpr int AT_ONCE = 4;

#pragma unroll 1
        for (int row = threadIdx.x / COLUMNS * AT_ONCE; row < min(rows, ROWS) && own.offset >= 0;
             row += THREADS / COLUMNS * AT_ONCE) {
            float values[AT_ONCE];

#pragma unroll
            for (int i = 0; i < AT_ONCE; i++) {
                values[i] = blockIdx.y == 0 ? shared.bias[row + i] : 0;
#pragma unroll
                for (int layer = 0; layer < LAYERS; layer++) {
                    values[i] += shared.sums[layer][row + i][threadIdx.x % COLUMNS];
                }
            }
            if (job.parts) {
                const unsigned line = (blockIdx.y * gridDim.z + blockIdx.z) * job.rows + first_row;

                store_rows(job.parts + ((line + row) * job.phases.value + phase) * job.columns +
                               column,
                           job.phases.value * job.columns, values, rows - row);
                continue;
            }
            job.epilogue.activate_all(values);

            const int offset = blockIdx.z * job.result.group_pitch +
                               (first_row + row) * job.result.row_pitch + own.offset;
            const auto store_as = [&](auto type) {
                store_rows(static_cast<decltype(type) *>(job.result.data) + offset,
                           job.result.row_pitch, values, rows - row);
            };
            if constexpr (sizeof(Bits) == 4) {
                store_as(float{});
            } else if (job.dtype == TD_F16) {
                store_as(half{});
            } else {
                store_as(nv_bfloat16{});
            }
        }
    }

    template <typename T, int N>
    static __device__ void store_rows(T *to, int pitch, const float (&values)[N], int present)
    {
#pragma unroll
        for (int i = 0; i < N; i++) {
            if (i < present) {
                to[int64_t(i) * pitch] = T(values[i]);
            }
        }
    }
};

template <typename Bits, int TILE, bool OVER_PLACES>
__global__ void __launch_bounds__(THREADS, TILES[TILE].at_once(sizeof(Bits) == 4))
    convolve_gathered(const __grid_constant__ product_job job)
{
    using own_block = block<Bits, TILE, OVER_PLACES>;
    extern __shared__ __align__(16) char memory[];
    own_block self = {job, *reinterpret_cast<typename own_block::memory *>(memory)};

    self.multiply();
    self.finish();
}

// ---- Adding the parts ----

struct parts_job {
    unsigned count;
    unsigned size; // of one
    divisor columns;
    divisor rows;
    bool over_places;
};

// So many threads share each sum.
static __global__ void __launch_bounds__(THREADS)
    add_parts(const __grid_constant__ product_job job, parts_job parts, int sharers)
{
    __shared__ float shares[THREADS];
    const int width = THREADS / sharers;
    const int sharer = threadIdx.x / width;
    const unsigned at = blockIdx.x * width + threadIdx.x % width;
    const unsigned line = at / parts.columns / job.phases;
    const indexer index = {job.shape, at / parts.columns % job.phases};
    const unsigned column = at % parts.columns;
    const int offset = (parts.over_places ? index.term(column) : index.place(column)).offset;
    const bool exists = at < parts.size && offset >= 0;
    float sum[] = {0};

    take_turn();
#pragma unroll 1
    for (unsigned first = sharer; first < parts.count && exists; first += 8 * sharers) {
        float loaded[8];

#pragma unroll
        for (int i = 0; i < 8; i++) {
            const unsigned part = first + i * sharers;

            loaded[i] = part < parts.count ? job.parts[part * parts.size + at] : 0;
        }
#pragma unroll
        for (int i = 0; i < 8; i++) {
            sum[0] += loaded[i];
        }
    }
    shares[threadIdx.x] = sum[0];
    __syncthreads();
    if (exists && sharer == 0) {
        for (int other = 1; other < sharers; other++) {
            sum[0] += shares[threadIdx.x + other * width];
        }
        job.epilogue.activate_all(sum);
        store_result(job,
                     line / parts.rows * job.result.group_pitch +
                         line % parts.rows * job.result.row_pitch + offset,
                     sum[0]);
    }
}

} // namespace gather

#endif
