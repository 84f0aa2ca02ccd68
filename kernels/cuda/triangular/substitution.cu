// A triangular solve as one kernel. A block takes a band of rows in a strip of columns. It
// subtracts what each earlier band gives them, as soon as that band is solved, and then solves its
// own.
#include <cuda/atomic>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/triangular/solve.cuh"
#include "kernels/cuda/triangular/staging.cuh"

namespace
{

constexpr int BAND = 2 * WARP;
constexpr int STRIP = 8;
constexpr int THREADS = STRIP * WARP;

// In a product, this many threads share a row, and take the strip's columns in groups of as many.
constexpr int PARTS = THREADS / BAND;

// A value is its own flag: it has come when its bits are no longer all ones, which is a NaN that
// nobody sends. So it takes one trip through memory, where a value and a flag would take three.
template <typename T>
struct slot {
    using word = std::conditional_t<sizeof(T) == 4, int32_t, int64_t>;
    using atomic = cuda::atomic_ref<word, cuda::thread_scope_device>;

    word bits;

    __device__ void send(T value)
    {
        word sent;

        value = isnan(value) ? T(NAN) : value;
        memcpy(&sent, &value, sizeof sent);
        atomic(bits).store(sent, cuda::memory_order_relaxed);
    }

    __device__ bool receive(T &value)
    {
        const word seen = atomic(bits).load(cuda::memory_order_relaxed);

        memcpy(&value, &seen, sizeof seen);
        return seen != -1;
    }
};

// It starts with every bit set.
struct exchange_header {
    unsigned long long last_ticket;
};

// One matrix of a batch.
template <typename T>
struct view {
    T *data;
    int64_t row_stride;
    int64_t column_stride;

    __device__ view(const td_matrix &matrix, const td_shape &batch, int64_t index)
        : data((T *)matrix.data + td_batch_offset(&matrix, &batch, index)),
          row_stride(matrix.row_stride), column_stride(matrix.column_stride)
    {
    }

    __device__ T &operator()(int64_t row, int64_t column) const
    {
        return data[row * row_stride + column * column_stride];
    }
};

template <typename T>
struct band_memory {
    T lower[BAND][BAND + 1];
    alignas(16) T earlier[2][BAND][STRIP]; // in turn
    T sums[STRIP][BAND];
};

template <typename T>
struct band_solver {
    band_memory<T> &shared;
    view<const T> triangle;
    slot<T> *slots; // of this warp's column
    int top;
    int rows;
    int columns;
    int warp;

    // A thread has every fourth entry of a row, which is compact whichever stride is 1.
    template <typename Visit>
    __device__ void for_own_entries(int first_column, Visit visit) const
    {
        const int row = threadIdx.x / PARTS;
        const T *entry = &triangle(top + row, first_column + threadIdx.x % PARTS);

#pragma unroll
        for (int i = 0; i < BAND / PARTS; i++, entry += PARTS * triangle.column_stride) {
            if (row < rows) {
                visit(i, i * PARTS + threadIdx.x % PARTS, entry);
            }
        }
    }

    __device__ void start_reading_triangle() const
    {
        const int row = threadIdx.x / PARTS;

        for_own_entries(top, [&](int, int column, const T *entry) {
            if (column <= row) {
                __pipeline_memcpy_async(&shared.lower[row][column], entry, sizeof(T));
            }
        });
    }

    __device__ void receive(T (&values)[BAND][STRIP], int first) const
    {
        const int lane = threadIdx.x % WARP;
        T upper;
        T lower;

        while (!(slots[first + lane].receive(upper) & slots[first + WARP + lane].receive(lower))) {
        }
        values[lane][warp] = upper;
        values[WARP + lane][warp] = lower;
    }

    // Leaves the product of the earlier columns and their solution in `shared.sums`.
    __device__ void sum_earlier_bands() const
    {
        T sums[STRIP] = {};

        for (int first = 0; first < top; first += BAND) {
            auto &values = shared.earlier[first / BAND % 2];
            T entries[BAND / PARTS] = {};

            for_own_entries(first, [&](int i, int, const T *entry) { entries[i] = *entry; });
            if (warp < columns) {
                receive(values, first);
            }
            __syncthreads();
#pragma unroll
            for (int group = 0; group < STRIP; group += PARTS) {
                if (group < columns) {
                    add_products(&sums[group], entries, values, group);
                }
            }
        }
#pragma unroll
        for (int c = 0; c < STRIP; c++) {
            for (int bit = 1; bit < PARTS; bit *= 2) {
                sums[c] += __shfl_xor_sync(ALL_LANES, sums[c], bit);
            }
            if (threadIdx.x % PARTS == c % PARTS) {
                shared.sums[c][threadIdx.x / PARTS] = sums[c];
            }
        }
    }

    __device__ static void add_products(T *sums, const T (&entries)[BAND / PARTS],
                                        const T (&values)[BAND][STRIP], int group)
    {
#pragma unroll
        for (int i = 0; i < BAND / PARTS; i++) {
            for_entries<PARTS>(&values[i * PARTS + threadIdx.x % PARTS][group], 0,
                               [&](int c, T value) { sums[c] = fma(entries[i], value, sums[c]); });
        }
    }

    // A warp solves a column, of which a lane has two rows.
    __device__ void substitute(T (&x)[2], const T (&inverses)[2]) const
    {
        const int lane = threadIdx.x % WARP;

#pragma unroll
        for (int half = 0; half < 2; half++) {
            if (half * WARP < rows) {
#pragma unroll
                for (int j = 0; j < WARP; j++) {
                    const T solved = __shfl_sync(ALL_LANES, x[half] * inverses[half], j);
                    const T updated =
                        fma(-shared.lower[half * WARP + lane][half * WARP + j], solved, x[half]);

                    x[half] = lane > j ? updated : x[half];
                    if (half == 0) {
                        x[1] = fma(-shared.lower[WARP + lane][j], solved, x[1]);
                    }
                }
                x[half] *= inverses[half];
            }
        }
    }
};

// Blocks take bands in the order that they start, so none waits for one that is not running.
__device__ int64_t take_ticket(exchange_header *exchange)
{
    __shared__ int64_t ticket;

    if (threadIdx.x == 0) {
        ticket = atomicAdd(&exchange->last_ticket, 1) + 1;
    }
    __syncthreads();
    return ticket;
}

// `strips` counts those of the whole batch. Systems of one band have no exchange.
template <typename T>
__global__
__launch_bounds__(THREADS) void solve_band(const __grid_constant__ td_triangular_system system,
                                           exchange_header *exchange, int64_t strips,
                                           int64_t first_block)
{
    __shared__ band_memory<T> shared;

    take_turn();

    const int64_t ticket = exchange ? take_ticket(exchange) : first_block + blockIdx.x;
    const int64_t strips_each = TD_DIVIDE_UP(system.columns, STRIP);
    const int64_t index = ticket % strips / strips_each;
    const int64_t first_column = ticket % strips % strips_each * STRIP;
    const int warp = warp_number();
    const int64_t column = first_column + warp;
    const int top = ticket / strips * BAND;
    const band_solver<T> band = {
        shared,
        {system.triangle, system.batch, index},
        (slot<T> *)(exchange + 1) + (index * system.columns + column) * system.n,
        top,
        (int)TD_MIN(system.n - top, BAND),
        (int)TD_MIN(system.columns - first_column, STRIP),
        warp,
    };
    const view<const T> b(system.b, system.batch, index);
    const view<T> out(system.out, system.batch, index);
    T inverses[2] = {};
    T x[2] = {};

    const auto for_own_rows = [&](auto visit) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = half * WARP + threadIdx.x % WARP;

            if (row < band.rows && warp < band.columns) {
                visit(half, row);
            }
        }
    };
    band.start_reading_triangle();
    for_own_rows([&](int half, int row) {
        x[half] = b(top + row, column);
        inverses[half] = 1 / band.triangle(top + row, top + row);
    });
    band.sum_earlier_bands();
    finish_reading();
    __syncthreads();
    if (warp < band.columns) {
        for_own_rows([&](int half, int row) { x[half] -= shared.sums[warp][row]; });
        band.substitute(x, inverses);
        for_own_rows([&](int half, int row) {
            if (top + BAND < system.n) {
                band.slots[top + row].send(x[half]);
            }
            out(top + row, column) = x[half];
        });
    }
}

__global__ void reset_exchange(int32_t *words, int64_t count)
{
    const int64_t index = (int64_t)blockIdx.x * THREADS + threadIdx.x;

    take_turn();
    if (index < count) {
        words[index] = -1;
    }
}

td_matrix upside_down(td_matrix matrix, int64_t rows)
{
    matrix = td_matrix_at(matrix, (rows - 1) * matrix.row_stride);
    matrix.row_stride = -matrix.row_stride;
    return matrix;
}

// An upper triangle is a lower one, read backwards.
td_triangular_system as_lower(triangular_system system)
{
    if (system.upper) {
        const td_matrix flipped = upside_down(system.triangle, system.n);

        system.triangle = td_transposed(upside_down(td_transposed(flipped), system.n));
        system.b = upside_down(system.b, system.n);
        system.out = upside_down(system.out, system.n);
    }
    return system;
}

} // namespace

size_t exchange_bytes(const triangular_system &system)
{
    const int64_t slots =
        system.n > BAND ? td_batch_count(&system.batch) * system.columns * system.n : 0;

    return sizeof(exchange_header) + slots * td_dtype_size(system.out.dtype);
}

void solve_directly(const td_cuda_lane *lane, const triangular_system &system, void *exchange)
{
    const auto kernel = system.out.dtype == TD_F64 ? solve_band<double> : solve_band<float>;
    const int64_t strips = td_batch_count(&system.batch) * TD_DIVIDE_UP(system.columns, STRIP);
    const int64_t blocks = strips * TD_DIVIDE_UP(system.n, BAND);
    const int64_t words = exchange_bytes(system) / sizeof(int32_t);

    if (system.n > BAND) {
        launch(lane, reset_exchange, {dim3(TD_DIVIDE_UP(words, THREADS)), THREADS},
               (int32_t *)exchange, words);
    }
    for (int64_t first = 0; first < blocks; first += INT32_MAX) {
        launch(lane, kernel, {dim3(TD_MIN(blocks - first, INT32_MAX)), THREADS}, as_lower(system),
               system.n > BAND ? (exchange_header *)exchange : nullptr, strips, first);
    }
}
