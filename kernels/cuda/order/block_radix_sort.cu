// Sorts a line in a block's registers, digit by digit from the lowest up.
#include "kernels/cuda/order/entries.cuh"
#include "kernels/cuda/order/ranking.cuh"

namespace order
{
namespace
{

// The entries of a thread. A block then has as many counts as entries.
constexpr int ROWS = BINS / WARP;

// Of a warp's counts. The extra word moves each warp's to other banks.
constexpr int PITCH = BINS + 2;

// Replaces each count by the sum of those before it, in the order of digits and then of warps.
__device__ inline void lay_out(uint16_t *counts, const divisor &warps)
{
    const auto count = [&](int i) -> uint16_t & {
        const unsigned number = threadIdx.x * ROWS + i;

        return counts[number % warps * PITCH + number / warps];
    };
    uint32_t starts[ROWS];
    uint32_t all = 0;

#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        starts[i] = all;
        all += count(i);
    }

    const uint32_t start = whole_block().sum_of_earlier_threads(all);

#pragma unroll
    for (int i = 0; i < ROWS; i++) {
        count(i) = uint16_t(start + starts[i]);
    }
}

template <typename Bits>
__global__ void __launch_bounds__(1024) sort_line(lines in, results out, divisor warps)
{
    using entries = entries_of<Bits>;
    using Entry = typename entries::type;
    using Key = key_type<Bits>;
    const int size = int(in.size);
    const int first = threadIdx.x / WARP * ROWS * WARP + lane_number();
    const Bits *start = in.start_of<Bits>(blockIdx.x);
    Entry *sorted = staged<Entry>();
    uint16_t *counts = reinterpret_cast<uint16_t *>(sorted + blockDim.x * ROWS);
    uint16_t *warp_counts = counts + threadIdx.x / WARP * PITCH;
    Bits bits[ROWS];
    Entry own[ROWS];
    Key varying = 0;

    take_turn();

    const Key first_key = in.rule.key_of(start[0]);

#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        bits[row] = start[min(first + row * WARP, size - 1) * in.inner.value];
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        const int place = first + row * WARP;
        const Key key = in.rule.key_of(bits[row]);

        own[row] = place < size ? entries::make(key, place) : entries::NONE;
        varying |= key ^ first_key;
    }
    varying = sizeof(Bits) < 4 ? LAST_KEY<Bits> : whole_block().set_bits(varying);

    // A digit that is the same in all keys takes no pass.
#pragma unroll 1
    for (int shift = 0; shift < 8 * int(sizeof(Bits)); shift += DIGIT_BITS) {
        ticket tickets[ROWS];

        if (uint8_t(varying >> shift) == 0) {
            continue;
        }
#pragma unroll
        for (int i = 0; i < BINS / 2; i += WARP) {
            reinterpret_cast<uint32_t *>(warp_counts)[i + lane_number()] = 0;
        }
        __syncwarp();
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            tickets[row].draw(warp_counts, uint8_t(entries::key(own[row]) >> shift));
        }
        __syncthreads();
        lay_out(counts, warps);
        __syncthreads();
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            sorted[tickets[row].slot(warp_counts)] = own[row];
        }
        __syncthreads();
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            own[row] = sorted[first + row * WARP];
        }
    }
#pragma unroll
    for (int row = 0; row < ROWS; row++) {
        if (first + row * WARP < out.size) {
            entries::write(in, out, blockIdx.x, first + row * WARP, own[row]);
        }
    }
}

int64_t warps_for(const lines &in)
{
    return TD_DIVIDE_UP(in.size, ROWS * WARP);
}

int64_t bytes_for(const lines &in)
{
    return warps_for(in) * (ROWS * WARP * entry_bytes(in) + PITCH * sizeof(uint16_t));
}

} // namespace

bool fits_block_digits(const td_cuda_lane *lane, const lines &in)
{
    return warps_for(in) <= WARP && bytes_for(in) <= staging_bytes(lane);
}

void sort_by_digits_in_block(const td_cuda_lane *lane, const lines &in, const results &out)
{
    const int warps = int(warps_for(in));
    const launch_shape shape = {unsigned(in.count), warps * WARP, size_t(bytes_for(in))};

    with_bits(in.rule.dtype, [&](auto bits) {
        launch(lane, sort_line<decltype(bits)>, shape, in, out, divisor(warps));
    });
}

} // namespace order
