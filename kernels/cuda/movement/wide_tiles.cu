// Transposes matrices whose sides are both long, in tiles that move 16 bytes at a time.
#include "kernels/cuda/movement/tiles.cuh"
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/lookahead.cuh"

namespace
{

constexpr int TILE_THREADS = 256;
constexpr int AHEAD_BYTES = 1536 << 10; // between a block and the tile that it asks L2 for
constexpr int SECTOR = 32;              // bytes. L2 is slow to take a part of one

// A tile's rows arrive as the aligned packets that cover them, so each may begin anywhere in its
// first packet. The skew puts rows that are N apart, which neighbouring lanes read, in other banks.
template <typename T, int Rows, int Columns>
struct tile {
    using element = T;
    static constexpr int N = 16 / sizeof(T);
    static constexpr int ROWS = Rows;
    static constexpr int COLUMNS = Columns;
    static constexpr int PACKETS = Columns / N; // in a row, and one more if it is not aligned

    packet<T> packets[Rows * (PACKETS + 1) + Rows / N];

    __device__ static constexpr unsigned start_of(unsigned row)
    {
        return row * (PACKETS + 1) + row / N;
    }

    __device__ T *row(int index)
    {
        return packets[start_of(index)].values;
    }
};

template <typename T>
struct tile_place {
    const T *in;
    T *out;
    int64_t in_stride;
    int64_t out_stride;
    int rows;
    int columns;

    __device__ int shift_of(int row) const
    {
        return (uint32_t(uintptr_t(in)) / sizeof(T) + row * uint32_t(in_stride)) % (16 / sizeof(T));
    }
};

template <typename Tile, typename T>
__device__ inline void fetch_tile(Tile &tile, const tile_place<T> &place)
{
    // The rows that a thread fetches are a multiple of N apart, and so are aligned alike.
    constexpr int APART = TILE_THREADS / Tile::PACKETS;
    const int row = threadIdx.x / Tile::PACKETS;
    const int offset = threadIdx.x % Tile::PACKETS * Tile::N;
    const int column = offset - place.shift_of(row);
    const int rows_left = column < place.columns ? place.rows - row : 0;
    const T *source = place.in + row * place.in_stride + column;
    const int overhang = Tile::COLUMNS - place.shift_of(threadIdx.x);
    uint4 *target = reinterpret_cast<uint4 *>(tile.row(row) + offset);
    uint4 bits[Tile::ROWS / APART] = {};

#pragma unroll
    for (int i = 0; i < Tile::ROWS; i += APART, source += APART * place.in_stride) {
        if (i < rows_left) {
            bits[i / APART] = load_once(source);
        }
    }
    if (threadIdx.x < place.rows && overhang < place.columns) {
        *reinterpret_cast<uint4 *>(tile.row(threadIdx.x) + Tile::COLUMNS) =
            load_once(place.in + threadIdx.x * place.in_stride + overhang);
    }
#pragma unroll
    for (int i = 0; i < Tile::ROWS; i += APART) {
        target[Tile::start_of(i)] = bits[i / APART];
    }
    __syncthreads();
}

template <typename Tile, typename T>
__device__ inline void store_packets(Tile &tile, const tile_place<T> &place)
{
    constexpr int N = Tile::N;
    constexpr int DOWN = Tile::ROWS / N;
    constexpr int APART = TILE_THREADS / DOWN;
    const int row = threadIdx.x % DOWN * N;
    const int column = threadIdx.x / DOWN;
    const int columns_left = row < place.rows ? place.columns - column : 0;
    const T *source = tile.row(row) + column;
    T *target = place.out + column * place.out_stride + row;

#pragma unroll
    for (int j = 0; j < Tile::COLUMNS; j += APART, target += APART * place.out_stride) {
        T values[N];
        uint4 bits;

#pragma unroll
        for (int i = 0; i < N; i++) {
            values[i] = source[Tile::start_of(i) * N + place.shift_of(i) + j];
        }
        memcpy(&bits, values, sizeof bits);
        if (j < columns_left) {
            store_bits(target, bits);
        }
    }
}

// Where the output's rows are not aligned, tiles overlap by a sector. Each column of a tile then
// begins at a sector's edge of its own.
template <typename Tile, typename T>
__device__ inline void store_staggered(Tile &tile, const tile_place<T> &place, bool is_top,
                                       int overlap)
{
    constexpr int N = Tile::N;
    constexpr int DOWN = Tile::ROWS / N;

#pragma unroll 2
    for (int column = threadIdx.x / DOWN; column < place.columns; column += TILE_THREADS / DOWN) {
        T *target = place.out + column * place.out_stride;
        const int edge = overlap - int(uint32_t(uintptr_t(target)) / sizeof(T) & (overlap - 1));
        const int row = edge - overlap + threadIdx.x % DOWN * N;
        T values[N];
        uint4 bits;

        if (row < edge && !is_top) {
            continue;
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            const int source = max(row + i, 0);

            values[i] = tile.row(source)[place.shift_of(source) + column];
        }
        if (row >= 0 && row + N <= place.rows) {
            memcpy(&bits, values, sizeof bits);
            store_bits(target + row, bits);
            continue;
        }
#pragma unroll
        for (int i = 0; i < N; i++) {
            if (unsigned(row + i) < unsigned(place.rows)) {
                target[row + i] = values[i];
            }
        }
    }
}

template <typename Tile, typename T = typename Tile::element>
__device__ inline void prefetch_tile(const T *in, const td_matrices &view, unsigned number,
                                     unsigned down, int step)
{
    constexpr int PIECE = 64 / sizeof(T);
    constexpr int PIECES = Tile::COLUMNS / PIECE;

    for (int i = threadIdx.x; i < Tile::ROWS * PIECES; i += TILE_THREADS) {
        const int64_t row = int64_t(number % down) * step + i / PIECES;
        const int64_t column = int64_t(number / down) * Tile::COLUMNS + i % PIECES * PIECE;

        if (row < view.rows && column < view.columns) {
            prefetch(in + row * view.in_stride + column);
        }
    }
}

// Tiles are numbered along the output's rows, so that those at work together write long stretches.
template <typename Tile, typename T = typename Tile::element>
__global__ void __launch_bounds__(TILE_THREADS)
    turn_tiles(T *out, const T *in, const __grid_constant__ td_matrices view, unsigned down,
               unsigned across, int overlap, bool asks_early)
{
    const int step = Tile::ROWS - overlap;
    constexpr int AHEAD = AHEAD_BYTES / (Tile::ROWS * Tile::COLUMNS * sizeof(T));
    __shared__ Tile tile;

    const unsigned matrix = view.batch.rank > 0 ? blockIdx.x / (down * across) : 0;
    const unsigned number = blockIdx.x - matrix * down * across;
    const int64_t row = int64_t(number % down) * step;
    const int64_t column = int64_t(number / down) * Tile::COLUMNS;
    const td_offsets corner =
        matrix > 0 ? td_permuted_offsets(&view.batch, 0, matrix) : td_offsets{};
    const tile_place<T> place = {
        in + corner.in + row * view.in_stride + column,
        out + corner.out + column * view.out_stride + row,
        view.in_stride,
        view.out_stride,
        int(min(view.rows - row, int64_t(Tile::ROWS))),
        int(min(view.columns - column, int64_t(Tile::COLUMNS))),
    };

    if (asks_early) {
        prefetch_tile<Tile>(in + corner.in, view, number, down, step);
    }
    prefetch_tile<Tile>(in + corner.in, view, number + AHEAD, down, step);
    take_turn();
    fetch_tile(tile, place);
    if (overlap) {
        store_staggered(tile, place, row == 0, overlap);
    } else {
        store_packets(tile, place);
    }
}

template <typename Tile, typename T>
void launch_tiles(const td_op_call *call, const td_matrices &view)
{
    // If the rows are whole packets, so is every stride of the output.
    const int overlap = view.rows % Tile::N == 0 ? 0 : SECTOR / sizeof(T);
    const unsigned down = unsigned(TD_DIVIDE_UP(view.rows - (overlap > 0), Tile::ROWS - overlap));
    const unsigned across = unsigned(TD_DIVIDE_UP(view.columns, Tile::COLUMNS));

    launch(call->cuda, turn_tiles<Tile>, {unsigned(view.count * down * across), TILE_THREADS},
           static_cast<T *>(call->outputs[0].data), static_cast<const T *>(call->inputs[0].data),
           view, down, across, overlap, pays_to_ask_early(td_tensor_bytes(&call->inputs[0]) * 2));
}

} // namespace

void transpose_wide_tiles(const td_op_call *call, const td_matrices &view)
{
    with_size(td_dtype_size(call->inputs[0].dtype), [&](auto type) {
        using T = decltype(type);

        if constexpr (sizeof(T) == 2) {
            // Tiles that overlap need more rows.
            if (view.rows % 8 == 0) {
                launch_tiles<tile<T, 64, 128>, T>(call, view);
            } else {
                launch_tiles<tile<T, 128, 64>, T>(call, view);
            }
        } else if constexpr (sizeof(T) <= 8) {
            constexpr int SIDE = TD_MIN(256 / sizeof(T), 128);

            launch_tiles<tile<T, SIDE, SIDE>, T>(call, view);
        }
    });
}
