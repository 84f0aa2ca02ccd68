// Sorts short lines by merging, several to a block.
#include "kernels/cuda/order/entries.cuh"

namespace order
{
namespace
{

// The entries of a thread. An odd number keeps neighbouring threads in different banks.
constexpr int RUN = 9;

template <typename Entry>
__device__ inline void sort_run(Entry (&run)[RUN])
{
#pragma unroll
    for (int round = 0; round < RUN; round++) {
#pragma unroll
        for (int i = round % 2; i + 1 < RUN; i += 2) {
            const Entry a = run[i];
            const Entry b = run[i + 1];

            run[i] = a < b ? a : b;
            run[i + 1] = a < b ? b : a;
        }
    }
}

// Of the merge of line[begin, middle) and line[middle, end), takes a run after `skipped` entries.
template <typename Entry>
__device__ inline void merge_run(Entry (&run)[RUN], const Entry *line, int begin, int middle,
                                 int end, int skipped)
{
    constexpr Entry NONE = ~Entry(0);
    const int sum = begin + middle + skipped; // of the two positions
    int left = max(begin, sum - end);

    for (int most = min(begin + skipped, middle); left < most;) {
        const int guess = (left + most) / 2;

        if (line[guess] < line[sum - 1 - guess]) {
            left = guess + 1;
        } else {
            most = guess;
        }
    }

    int right = sum - left;
    Entry a = left < middle ? line[left] : NONE;
    Entry b = right < end ? line[right] : NONE;

#pragma unroll
    for (int i = 0; i < RUN; i++) {
        const bool is_right = b < a;

        run[i] = is_right ? b : a;
        if (i + 1 < RUN) {
            const int next = (is_right ? right : left) + 1;
            const Entry entry = next < (is_right ? end : middle) ? line[next] : NONE;

            left += !is_right;
            right += is_right;
            a = is_right ? a : entry;
            b = is_right ? entry : b;
        }
    }
}

__host__ __device__ int merging_pitch(int team)
{
    return team * RUN | 1;
}

// A team of threads has a line. Each sorts a run, and then the runs are merged in pairs.
template <typename Bits>
__global__ void __launch_bounds__(OP_THREADS)
    merge_lines(lines in, results out, walk path, walk out_path, divisor team)
{
    using entries = entries_of<Bits>;
    using Entry = typename entries::type;
    const int size = int(in.size);
    const int pitch = merging_pitch(team.value);
    const int own_line = threadIdx.x / team;
    const int member = threadIdx.x - own_line * team.value;
    const bool has_line = own_line < path.lines;
    const int padded = team.value * RUN;
    Entry *line = staged<Entry>() + own_line * pitch;
    Entry run[RUN];

    take_turn();
    entries::stage(in, path, pitch);
#pragma unroll
    for (int i = 0; i < RUN; i++) {
        run[i] = has_line && member * RUN + i < size ? line[member * RUN + i] : entries::NONE;
    }
    sort_run(run);
    for (int runs = 1;; runs *= 2) {
        if (has_line) {
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                line[member * RUN + i] = run[i];
            }
        }
        __syncthreads();
        if (runs >= team.value) {
            break;
        }
        if (has_line) {
            const int begin = (member & -(2 * runs)) * RUN;

            merge_run(run, line, begin, min(begin + runs * RUN, padded),
                      min(begin + 2 * runs * RUN, padded), member * RUN - begin);
        }
        __syncthreads();
    }

    for (int number = threadIdx.x; number < out_path.values; number += blockDim.x) {
        const spot at = out_path[number];
        const int64_t to = path.first_line() + at.line;
        const Entry *sorted = staged<Entry>() + at.line * pitch;

        if (to >= in.count) {
            continue;
        }
        if (out.medians.data) {
            out.write_median<Bits>(in, to, entries::key(sorted[(size - 1) / 2]),
                                   entries::key(sorted[size / 2]), entries::key(sorted[size - 1]));
        } else {
            entries::write(in, out, to, at.place, sorted[at.place]);
        }
    }
}

} // namespace

void sort_by_merging(const td_cuda_lane *lane, const lines &in, const results &out)
{
    const int team = int(TD_DIVIDE_UP(in.size, RUN));
    const int64_t bytes = merging_pitch(team) * entry_bytes(in);
    const int taken = lines_per_block(lane, in, team);
    const launch_shape shape = {unsigned(TD_DIVIDE_UP(in.count, taken)),
                                TD_DIVIDE_UP(taken * team, WARP) * WARP, size_t(taken * bytes)};

    with_bits(in.rule.dtype, [&](auto bits) {
        launch(lane, merge_lines<decltype(bits)>, shape, in, out, walk(in, taken), walk(out, taken),
               divisor(team));
    });
}

} // namespace order
