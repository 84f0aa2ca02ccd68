// A block's share of a gathered product: its tile's size, and how a warp multiplies its part.
#ifndef TD_CUDA_IMAGES_DIRECT_GATHER_TILE_CUH
#define TD_CUDA_IMAGES_DIRECT_GATHER_TILE_CUH

#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/ops/elements.cuh"

namespace gather
{

constexpr int THREADS = 256;
constexpr int WARP_COLUMNS = 32;

// Warps that are left over once the tile is covered share each step's depth.
struct tile_shape {
    int rows;
    int columns;
    int depth;
    int warp_rows;
    int at_once_in_16_bits; // blocks on a multiprocessor, or 0 where others are as fast
    int at_once_in_f32;

    constexpr __host__ __device__ int at_once(bool is_f32) const
    {
        return is_f32 ? at_once_in_f32 : at_once_in_16_bits;
    }

    constexpr bool serves(bool is_f32) const
    {
        return at_once(is_f32) > 0;
    }

    constexpr __host__ __device__ int layers() const
    {
        return THREADS / WARP / (rows / warp_rows * (columns / WARP_COLUMNS));
    }

    // In shared memory a row of sums is padded, so that a warp's stores meet in no bank.
    constexpr __host__ __device__ int sums_pitch(bool is_f32) const
    {
        return columns + (is_f32 ? 1 : 8);
    }
};

constexpr tile_shape TILES[] = {
    {16, 32, 128, 16, 3, 2}, {16, 128, 32, 16, 3, 2}, {32, 32, 128, 32, 2, 2},
    {32, 128, 32, 32, 3, 2}, {32, 256, 16, 32, 0, 2}, {64, 64, 64, 32, 2, 0},
    {64, 128, 32, 32, 0, 2}, {64, 256, 16, 64, 2, 0}, {128, 128, 32, 64, 2, 0},
};

// Within each 16, this swaps the two digits in base 4. It is linear in numbers that share no bit.
constexpr __device__ int shuffled(int row)
{
    return row / 16 * 16 + row % 4 * 4 + row / 4 % 4;
}

// Stores neighbouring words of shared memory, which are aligned to their size or to 16 bytes.
template <int N>
__device__ inline void store_words(void *shared, const uint32_t (&words)[N])
{
    const uint32_t address = shared_address(shared);

    if constexpr (N == 2) {
        asm volatile("st.shared.v2.b32 [%0], {%1, %2};" ::"r"(address), "r"(words[0]),
                     "r"(words[1]));
    } else {
#pragma unroll
        for (int i = 0; i < N; i += 4) {
            asm volatile("st.shared.v4.b32 [%0], {%1, %2, %3, %4};" ::"r"(address + 4 * i),
                         "r"(words[i]), "r"(words[i + 1]), "r"(words[i + 2]), "r"(words[i + 3]));
        }
    }
}

// One step's part of an operand in shared memory: LINES rows or columns. A thread puts N elements
// there, which lie along a line or across lines. Rows are put in shuffled order.
template <typename Bits, int LINES, int DEPTH>
struct panel;

// A warp's ROWS x WARP_COLUMNS sums.
template <typename Bits, int ROWS>
struct warp_tile;

struct warp_place {
    int row;
    int column;
    int depth;
};

// ---- In 16 bits ----

template <int LINES, int DEPTH>
struct alignas(16) panel<uint16_t, LINES, DEPTH> {
    uint16_t at[LINES][DEPTH + 8];

    template <int N>
    __device__ void put_along(int line, int depth, const uint32_t (&elements)[N])
    {
        uint32_t pairs[N / 2];

#pragma unroll
        for (int i = 0; i < N / 2; i++) {
            pairs[i] = __byte_perm(elements[2 * i], elements[2 * i + 1], 0x5410);
        }
        store_words(&at[line][depth], pairs);
    }

    template <bool OF_ROWS, int N>
    __device__ void put_across(int line, int depth, const uint32_t (&elements)[N])
    {
#pragma unroll
        for (int i = 0; i < N; i++) {
            at[OF_ROWS ? shuffled(line) + shuffled(i) : line + i][depth] = uint16_t(elements[i]);
        }
    }
};

template <int ROWS>
struct warp_tile<uint16_t, ROWS> {
    float sums[ROWS / 16][WARP_COLUMNS / 8][4] = {};

    template <typename T, int DEPTH, typename Rows, typename Columns>
    __device__ void add_as(const Rows &rows, const Columns &columns, warp_place own)
    {
        const int lane = threadIdx.x % WARP;
        const auto *of_rows = &rows.at[own.row + lane % 16];
        const auto *of_columns = &columns.at[own.column + lane / 16 * 8 + lane % 8];

#pragma unroll
        for (int k = 0; k < DEPTH; k += 16) {
            const int depth = own.depth + k;
            const uint4 b[] = {load_fragments(of_columns[0] + depth + lane / 8 % 2 * 8),
                               load_fragments(of_columns[16] + depth + lane / 8 % 2 * 8)};

#pragma unroll
            for (int i = 0; i < ROWS / 16; i++) {
                const uint4 a = load_fragments(of_rows[16 * i] + depth + lane / 16 * 8);

#pragma unroll
                for (int j = 0; j < 2; j++) {
                    multiply_tile<T>(sums[i][2 * j], a, b[j].x, b[j].y);
                    multiply_tile<T>(sums[i][2 * j + 1], a, b[j].z, b[j].w);
                }
            }
        }
    }

    template <int DEPTH, typename Rows, typename Columns>
    __device__ void add(const Rows &rows, const Columns &columns, warp_place own, int,
                        td_dtype dtype)
    {
        if (dtype == TD_F16) {
            add_as<half, DEPTH>(rows, columns, own);
        } else {
            add_as<nv_bfloat16, DEPTH>(rows, columns, own);
        }
    }

    __device__ void store(float *to, int pitch) const
    {
        const lane_place lane;

#pragma unroll
        for (int i = 0; i < ROWS / 8; i++) {
#pragma unroll
            for (int j = 0; j < WARP_COLUMNS / 8; j++) {
                const float *pair = &sums[i / 2][j][i % 2 * 2];

                *reinterpret_cast<float2 *>(to + (8 * i + lane.line) * pitch + 8 * j +
                                            2 * lane.part) = {pair[0], pair[1]};
            }
        }
    }
};

// ---- In true f32, without the tensor cores ----

// A load gives several lines at one depth. With several depths of a line, half of the products
// would find two of their registers in one bank.
template <int LINES, int DEPTH>
struct alignas(16) panel<uint32_t, LINES, DEPTH> {
    uint32_t at[DEPTH][LINES + 4];

    template <int N>
    __device__ void put_along(int line, int depth, const uint32_t (&elements)[N])
    {
#pragma unroll
        for (int i = 0; i < N; i++) {
            at[depth + i][line] = elements[i];
        }
    }

    template <bool OF_ROWS, int N>
    __device__ void put_across(int line, int depth, const uint32_t (&elements)[N])
    {
        store_words(&at[depth][line], elements);
    }

    __device__ packet<float> four(int line, int depth) const
    {
        return *reinterpret_cast<const packet<float> *>(&at[depth][line]);
    }
};

// A lane has every fourth row, and four neighbouring columns.
template <int ROWS>
struct warp_tile<uint32_t, ROWS> {
    static constexpr int BAND = ROWS > 32 ? 16 : 8; // rows, which are left out if they are absent

    float sums[ROWS / 4][4] = {};
    const int row = threadIdx.x / 2 % 4;
    const int column = 4 * (threadIdx.x % WARP / 8 * 2 + threadIdx.x % 2);

    template <int DEPTH, int USED = ROWS, typename Rows, typename Columns>
    __device__ void add(const Rows &rows, const Columns &columns, warp_place own, int present,
                        td_dtype dtype)
    {
        if constexpr (USED > BAND) {
            if (present <= USED - BAND) {
                return add<DEPTH, USED - BAND>(rows, columns, own, present, dtype);
            }
        }
#pragma unroll(ROWS > 32 ? 8 : 16)
        for (int k = 0; k < DEPTH; k++) {
            const packet<float> b = columns.four(own.column + column, own.depth + k);

#pragma unroll
            for (int first = 0; first < USED / 4; first += 4) {
                const packet<float> a = rows.four(own.row + 4 * (first + row), own.depth + k);

#pragma unroll
                for (int i = 0; i < 16 && first + i / 4 < USED / 4; i++) {
                    float &sum = sums[first + i / 4][i % 4];

                    sum = fmaf(a.values[i / 4], b.values[i % 4], sum);
                }
            }
        }
    }

    // Wider stores would tie each sum to the bank of the column that it multiplies.
    __device__ void store(volatile float *to, int pitch) const
    {
#pragma unroll
        for (int i = 0; i < ROWS; i++) {
            to[(i / 4 * 4 + row) * pitch + column + i % 4] = sums[i / 4][i % 4];
        }
    }
};

} // namespace gather

#endif
