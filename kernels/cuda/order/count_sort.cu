// Sorts by counting, for each entry, those that are below it. That is quadratic work, but no step
// waits for another, and a whole GPU can share one line.
#include "kernels/cuda/order/entries.cuh"

namespace order
{
namespace
{

// 2^helper_bits threads count for an entry, and a block ranks `share` entries of its lines.
template <typename Bits>
__global__ void __launch_bounds__(1024)
    count_ranks(lines in, results out, walk path, int helper_bits, int share)
{
    using entries = entries_of<Bits>;
    const int size = int(in.size);
    const int pitch = size | 1;
    const int helpers = 1 << helper_bits;
    const int helper = threadIdx.x & (helpers - 1);
    const int end = min(int(blockIdx.y + 1) * share, path.values);

    take_turn();
    entries::stage(in, path, pitch);
    for (int first = blockIdx.y * share; first < end; first += blockDim.x >> helper_bits) {
        const int number = first + (threadIdx.x >> helper_bits);
        const spot at = path[min(number, end - 1)];
        const int64_t line = path.first_line() + at.line;
        const auto *others = staged<typename entries::type>() + at.line * pitch;
        const auto entry = others[at.place];
        int rank = 0;

#pragma unroll 8
        for (int i = helper; i < size; i += helpers) {
            rank += others[i] < entry;
        }
        for (int bit = 1; bit < helpers; bit *= 2) {
            rank += __shfl_xor_sync(ALL_LANES, rank, bit);
        }
        if (helper == 0 && number < end && line < in.count && rank < out.size) {
            entries::write(in, out, line, rank, entry);
        }
    }
}

} // namespace

void sort_by_counting(const td_cuda_lane *lane, const lines &in, const results &out)
{
    const int64_t values = in.count * in.size;
    const int64_t filling = lane->multiprocessors * 1024;

    // Every block stages the whole line, so a long one is better shared by fewer, larger blocks.
    const int threads = in.size > 2048 ? 1024 : in.size > 1024 ? 512 : OP_THREADS;
    int helper_bits = 0;

    while (1 << helper_bits < WARP && values << (helper_bits + 1) <= filling &&
           in.size >> helper_bits > 16) {
        helper_bits++;
    }

    const int share = (values > 4 * filling ? 4 * threads : threads) >> helper_bits;
    const walk path(in, int(TD_MAX(share / in.size, 1)));
    const dim3 blocks(unsigned(TD_DIVIDE_UP(in.count, path.lines)),
                      TD_DIVIDE_UP(path.values, share));
    const size_t bytes = path.lines * (in.size | 1) * entry_bytes(in);

    with_bits(in.rule.dtype, [&](auto bits) {
        launch(lane, count_ranks<decltype(bits)>, {blocks, threads, bytes}, in, out, path,
               helper_bits, share);
    });
}

} // namespace order
