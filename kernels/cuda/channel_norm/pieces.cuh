// How a batch norm or a group norm shares its sets out among threads.
//
// A team of lanes takes a piece: a chunk of one plane or, in a batch norm of short planes, a whole
// plane in each of a band of images. A thread's number is, from its low bits up, its lane in the
// team, its set among those that the block has abreast, and its piece. A set whose pieces fill more
// than one block is in parts.
#ifndef TD_CUDA_CHANNEL_NORM_PIECES_CUH
#define TD_CUDA_CHANNEL_NORM_PIECES_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/common/launch.cuh"
#include "kernels/ops/shapes/channel_norm.h"

constexpr int MOST_NORM_THREADS = 512;
constexpr int SHORTEST_PACKED_PLANE = 16; // shorter ones are read an element at a time

// A thread's share of a piece: aligned packets, of which the first and last may stick out.
struct norm_piece {
    int64_t set;
    int64_t set_start;
    int64_t channel;
    int64_t number; // among a group norm's [planes, chunks], or -1 if there is no such piece
    unsigned part;
    bool leads_part;

    int64_t first;
    int64_t stride;
    int steps;
    int head; // the elements of the first packet that come before the piece
    int tail; // those of the last packet that do not come after it

    __device__ int64_t offset_of(int step) const
    {
        return first + step * stride;
    }

    // A bit for each of a packet's elements that is in the piece.
    template <int N>
    __device__ unsigned present(int step) const
    {
        const int from = N > 1 && step == 0 ? head : 0;
        const int to = N > 1 && step == steps - 1 ? tail : N;

        return (1u << to) - (1u << from);
    }
};

struct norm_layout {
    bool has_groups = false;
    int64_t channels = 0;
    int64_t plane = 0;
    int64_t sets = 0;
    int64_t planes = 0;  // in a set
    long_divisor groups; // in an image
    long_divisor chunks; // in a plane
    divisor parts;
    int steps = 0; // the most for a thread
    bool in_bands = false;
    int lanes_log = 0;
    int abreast_log = 0;
    int threads = 0;

    unsigned blocks() const
    {
        return unsigned(TD_DIVIDE_UP(sets, 1 << abreast_log) * parts.value);
    }

    // The bits in which the numbers of the threads that share a set differ.
    __device__ unsigned set_bits() const
    {
        return (blockDim.x - 1) & ~(((1u << abreast_log) - 1) << lanes_log);
    }

    __device__ unsigned place_in_set() const
    {
        return (threadIdx.x >> (lanes_log + abreast_log) << lanes_log) +
               (threadIdx.x & ((1 << lanes_log) - 1));
    }

    // A thread with no piece has no steps, and a set and a channel that exist.
    template <int N>
    __device__ norm_piece piece_of(unsigned block) const
    {
        const int lane = threadIdx.x & ((1 << lanes_log) - 1);
        const int64_t set = (int64_t(block / parts) << abreast_log) +
                            (threadIdx.x >> lanes_log & ((1 << abreast_log) - 1));
        const uint64_t index =
            (uint64_t(block % parts) * blockDim.x + threadIdx.x) >> (lanes_log + abreast_log);
        const int64_t chunk = index % chunks;
        const int64_t row = index / chunks * (in_bands ? steps : 1);
        const bool exists = set < sets && row < planes;
        norm_piece own;

        own.set = min(set, sets - 1);
        own.part = block % parts;
        own.leads_part = set < sets && place_in_set() == 0;
        own.set_start = own.set * (has_groups ? planes : 1) * plane;
        own.channel = has_groups ? int64_t(uint64_t(own.set) % groups) * planes + (exists ? row : 0)
                                 : own.set;
        own.number = exists ? int64_t(own.set * planes * chunks.value + index) : -1;

        const int64_t start = own.set_start + row * (has_groups ? 1 : channels) * plane;
        if (N == 1 && in_bands) {
            own.first = start + lane;
            own.stride = channels * plane;
            own.steps = exists && lane < plane ? int(min(planes - row, int64_t(steps))) : 0;
            return own;
        }

        const int stride = N << lanes_log;
        own.first = (start & -int64_t(N)) + chunk * steps * stride + lane * N;
        own.stride = stride;

        const int64_t left = start + plane - own.first;
        own.steps =
            exists && left > 0 ? int(min(((left - 1) / N >> lanes_log) + 1, int64_t(steps))) : 0;
        own.head = int(max(start - own.first, int64_t(0)));
        own.tail = int(min(left - (own.steps - 1) * stride, int64_t(N)));
        return own;
    }
};

// The least power of two that is at least `count`, as its exponent, and at most that of `most`.
inline int covering_log(int64_t count, int most)
{
    int log = 0;

    while (1 << log < count && 1 << log < most) {
        log++;
    }
    return log;
}

// A packet has `n` elements. If the norm `has_sums`, it pays to keep a set in one block.
inline norm_layout lay_out_norm(const td_cuda_lane *lane, const td_channel_norm &norm, int n,
                                bool has_sums)
{
    constexpr int USUAL_THREADS = 256;
    constexpr int MOST_STEPS = 16;
    constexpr int QUICK_STEPS = 8; // these take less time than one more launch
    constexpr int MOST_WHOLE_STEPS = 32;
    norm_layout layout;

    layout.has_groups = norm.groups > 0;
    layout.channels = norm.channels;
    layout.plane = norm.plane;
    layout.sets = norm.groups ? norm.batch * norm.groups : norm.channels;
    layout.planes = norm.groups ? norm.channels / norm.groups : norm.batch;
    layout.groups = TD_MAX(norm.groups, 1);
    layout.in_bands = !norm.groups && norm.plane < SHORTEST_PACKED_PLANE;

    // An empty set is laid out as one packet, so that its statistics are still written.
    const int64_t planes = norm.plane > 0 ? TD_MAX(layout.planes, 1) : 1;
    const int64_t packets =
        TD_MAX(norm.plane % n ? (norm.plane + 2 * n - 2) / n : norm.plane / n, 1);
    const int64_t filling = TD_DIVIDE_UP(layout.sets * planes * packets,
                                         lane->multiprocessors * (has_sums ? 512 : 1024));

    // Cuts a set for so many steps at most, and returns the number of its pieces.
    const auto cut = [&](int64_t steps) -> int64_t {
        if (layout.in_bands) {
            layout.lanes_log = covering_log(packets, WARP);
            layout.steps = int(steps);
            return TD_DIVIDE_UP(planes, steps);
        }
        layout.lanes_log =
            covering_log(TD_MAX(TD_DIVIDE_UP(packets, steps), TD_MIN(packets, 4)), WARP);
        layout.chunks = TD_DIVIDE_UP(packets, steps << layout.lanes_log);
        layout.steps = int(TD_DIVIDE_UP(packets, layout.chunks.value << layout.lanes_log));
        return planes * layout.chunks.value;
    };

    // A set stays whole if that takes few steps, or no more than a full device takes anyway.
    const int64_t steps =
        TD_MIN(TD_MAX(filling, 1), layout.in_bands ? MOST_WHOLE_STEPS : MOST_STEPS);
    const int64_t most_whole =
        has_sums ? TD_MIN(TD_MAX(2 * filling, QUICK_STEPS), MOST_WHOLE_STEPS) : 0;
    const int side_by_side =
        layout.in_bands
            ? covering_log(TD_MIN(layout.sets, WARP >> covering_log(packets, WARP)), WARP)
            : 0;
    int64_t pieces = 0;
    int64_t tried = steps;

    for (; tried <= most_whole; tried++) {
        pieces = cut(tried);
        if (pieces << (layout.lanes_log + side_by_side) <= MOST_NORM_THREADS) {
            break;
        }
    }

    const bool is_whole = tried <= most_whole;
    pieces = is_whole ? pieces : cut(steps);

    const int across_log = layout.lanes_log + side_by_side;
    const int down_log =
        covering_log(pieces, (is_whole ? MOST_NORM_THREADS : USUAL_THREADS) >> across_log);

    // Many small sets share blocks, which take time to start.
    const int fewest_log =
        covering_log(layout.sets > 4 * lane->multiprocessors ? 4 * WARP : WARP, USUAL_THREADS);
    layout.abreast_log = TD_MAX(side_by_side, fewest_log - layout.lanes_log - down_log);
    layout.threads = 1 << (layout.lanes_log + layout.abreast_log + down_log);
    layout.parts = unsigned(TD_DIVIDE_UP(pieces, 1 << down_log));
    return layout;
}

#endif
