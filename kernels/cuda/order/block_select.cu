// Selects from lines that fit shared memory, in one launch. A team of warps has a line.
#include "kernels/cuda/order/selection.cuh"
#include "kernels/cuda/order/staging.cuh"

namespace order
{
namespace
{

// A line has two histograms, so that one can be cleared while the other is read.
constexpr int LINE_BINS = 2 * BINS;

// An odd number of words keeps neighbouring lines in different banks.
__host__ __device__ int64_t pitch_of(int64_t size, size_t value_bytes)
{
    const int per_word = TD_MAX(4 / int(value_bytes), 1);

    return (TD_DIVIDE_UP(size, per_word) | 1) * per_word;
}

template <typename Bits>
__global__ void __launch_bounds__(1024)
    select_staged(lines in, results out, walk path, divisor line_warps, int stretch_size)
{
    using Key = key_type<Bits>;
    const int size = int(in.size);
    const int pitch = int(pitch_of(size, sizeof(Bits)));
    const int own_line = threadIdx.x / WARP / line_warps;
    const team warps = {int(line_warps.value), int(threadIdx.x / WARP % line_warps)};
    const int member = warps.warp * WARP + lane_number();
    const int64_t line = path.first_line() + own_line;
    const int begin = warps.warp * stretch_size;
    uint32_t *bins = staged<uint32_t>() + own_line * LINE_BINS;
    Bits *all_keys = reinterpret_cast<Bits *>(staged<uint32_t>() + path.lines * LINE_BINS);
    const stretch<Bits, true> keys = {all_keys + own_line * pitch + begin,
                                      min(size - begin, stretch_size)};
    const auto clear = [&](uint32_t *histogram) {
        for (int i = member; i < BINS / 4; i += warps.warps * WARP) {
            reinterpret_cast<uint4 *>(histogram)[i] = {};
        }
    };
    key_range<Key, uint32_t> range = {0, LAST_KEY<Bits>, uint32_t(size),
                                      uint32_t(wanted_of(in, out))};

    clear(bins);
    take_turn();
    stage<Bits>(in, path,
                [&](spot at, Key key) { all_keys[at.line * pitch + at.place] = Bits(key); });
    __syncthreads();

    // Wide integers are mostly small, and would agree in the digits of several rounds.
    if (sizeof(Bits) >= 4 && !in.rule.infinity) {
        Key least = LAST_KEY<Bits>;
        Key greatest = 0;

        keys.for_each([&](Key key, bool, int) {
            least = TD_MIN(least, key);
            greatest = TD_MAX(greatest, key);
        });
        range.low = warps.least(least);
        range.span = warps.greatest(greatest) - range.low;
    }
    for (int turn = 0; __syncthreads_or(!range.is_final()); turn ^= 1) {
        const bool is_open = !range.is_final();

        if (is_open) {
            count_in_bins(bins + turn * BINS, keys, range);
            clear(bins + (turn ^ 1) * BINS);
        }
        __syncthreads();
        if (is_open) {
            range.narrow(bins + turn * BINS);
        }
    }

    if (out.medians.data) {
        const middle_keys<Key> middle = middle_of(keys, range).over(warps);

        if (member == 0 && line < in.count) {
            middle.template write<Bits>(in, out, line, range);
        }
    } else {
        take_wanted(keys, range, warps, {}, [&](uint32_t rank, Key key, int offset) {
            if (line < in.count) {
                out.write<Bits>(in, line, rank, key, begin + offset);
            }
        });
    }
}

int64_t line_bytes(const lines &in)
{
    return LINE_BINS * sizeof(uint32_t) + pitch_of(in.size, in.value_bytes()) * in.value_bytes();
}

} // namespace

bool fits_block_selection(const td_cuda_lane *lane, const lines &in)
{
    return line_bytes(in) <= staging_bytes(lane);
}

void select_in_block(const td_cuda_lane *lane, const lines &in, const results &out)
{
    // With few lines, more threads shorten the wait. With many, they only repeat each other's work.
    const int64_t busy = in.count * in.size / (lane->multiprocessors * 1024);
    const int64_t per_thread = TD_MIN(TD_MAX(busy, 4), 32);
    const int warps = int(TD_MIN(TD_DIVIDE_UP(in.size, per_thread * WARP), WARP));
    const int stretch_size = int(TD_DIVIDE_UP(in.size, warps * 2 * WARP) * 2 * WARP);
    const int64_t bytes = line_bytes(in);
    const int taken = lines_per_block(lane, in, warps * WARP);
    const launch_shape shape = {unsigned(TD_DIVIDE_UP(in.count, taken)), taken * warps * WARP,
                                size_t(taken * bytes)};

    with_bits(in.rule.dtype, [&](auto bits) {
        launch(lane, select_staged<decltype(bits)>, shape, in, out, walk(in, taken), divisor(warps),
               stretch_size);
    });
}

} // namespace order
