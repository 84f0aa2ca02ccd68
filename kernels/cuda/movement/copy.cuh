// The two kernels of every op that only moves elements. Each fills the output in order, and asks a
// map where each part of it comes from.
//
// A map counts in units of up to 16 bytes, with an Index of 32 or 64 bits. Its `locate(i)` gives
// the source_run of the output's unit i. One that reads indices has USES_INDICES, and three more
// parts: `warm()` may ask L2 for its inputs before the wait, `open(first, span)` gives what locates
// those units after it, and that has `report(i)` for a unit with no source.
#ifndef TD_CUDA_MOVEMENT_COPY_CUH
#define TD_CUDA_MOVEMENT_COPY_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/common/moves.cuh"
#include "kernels/cuda/ops/elements.cuh"
#include "kernels/cuda/ops/lookahead.cuh"
#include "kernels/cuda/ops/shifted_packet.cuh"

template <typename Index>
using divisor_for = std::conditional_t<sizeof(Index) == 4, divisor, long_divisor>;

// Units that are neighbours in the output and in a tensor.
template <typename Index>
struct source_run {
    const void *tensor; // NULL gives zeros
    std::make_signed_t<Index> first;
    Index length;
};

// Its sizes are in units.
struct copy_extent {
    void *out;
    size_t unit_size;
    int64_t count;
    int64_t largest_input;
    int64_t run;              // the usual length of one
    bool is_searched = false; // so a source costs as much to find as several units do to move

    bool is_long() const
    {
        return TD_MAX(count, largest_input) > INT32_MAX;
    }
};

// The most elements of `size` bytes that can move as one unit. `measures` is the bitwise or of all
// lengths, starts and strides.
inline int64_t elements_in_unit(int64_t measures, size_t size)
{
    measures |= 16 / size;
    return measures & -measures;
}

// The most units that a block takes, if they are not in long runs.
constexpr int MOST_BLOCK_UNITS = 8 * OP_THREADS;

namespace copying
{

constexpr int PACKETS = 2;          // for each thread that copies runs
constexpr int SHORTEST_RUN = 64;    // bytes. With less, too many packets would have two sources
constexpr int FEW_THREADS = 1024;   // on each multiprocessor. So few take one unit each
constexpr int MANY_UNITS = 2 << 20; // fewer are quicker moved one by one than pieced together

template <typename Map, typename Index>
__device__ inline decltype(auto) open(const Map &map, Index first, Index span)
{
    if constexpr (Map::USES_INDICES) {
        map.warm();
        take_turn();
        return map.open(first, span);
    } else {
        return (map);
    }
}

template <typename Unit, int Depth, typename Map>
__global__ void __launch_bounds__(OP_THREADS, Map::USES_INDICES ? 5 : 6)
    copy_units(Unit *out, unsigned count, bool asks_early, const __grid_constant__ Map map)
{
    const unsigned first = blockIdx.x * (Depth * OP_THREADS);
    const unsigned own = first + threadIdx.x;
    const auto &finder = open(map, first, min(count - first, unsigned(Depth * OP_THREADS)));
    const Unit *sources[Depth];
    bool has_source[Depth];
    Unit units[Depth] = {};

#pragma unroll
    for (int u = 0; u < Depth; u++) {
        const auto run = finder.locate(min(own + u * OP_THREADS, count - 1));

        sources[u] = static_cast<const Unit *>(run.tensor) + run.first;
        has_source[u] = !Map::USES_INDICES || run.tensor;
        __builtin_assume(__isGlobal(sources[u]));
    }
    if constexpr (!Map::USES_INDICES) {
        if (asks_early) {
#pragma unroll
            for (int u = 0; u < Depth; u++) {
                prefetch(sources[u]);
            }
        }
        take_turn();
    }
#pragma unroll
    for (int u = 0; u < Depth; u++) {
        if (has_source[u]) {
            units[u] = *sources[u];
        }
    }
#pragma unroll
    for (int u = 0; u < Depth; u++) {
        if (own + u * OP_THREADS < count) {
            (out + own)[u * OP_THREADS] = units[u];
        }
    }
    if constexpr (Map::USES_INDICES) {
        unsigned lost = 0;

#pragma unroll
        for (int u = 0; u < Depth; u++) {
            lost = has_source[u] ? lost : u + 1;
        }
        if (lost) {
            finder.report(min(own + (lost - 1) * OP_THREADS, count - 1));
        }
    }
}

// The bytes from `begin` to `end` of a packet of the output. They are at the same places from
// `origin`, which need not be aligned.
struct packet_part {
    uintptr_t origin;
    int begin;
    int end;
    bool has_source;
    uint4 low = {};
    uint4 high = {};

    packet_part() = default;

    template <typename Index>
    __device__ packet_part(source_run<Index> run, int unit_log, int begin)
        : origin(uintptr_t(run.tensor) + (uint64_t(int64_t(run.first)) << unit_log) - begin),
          begin(begin), end(min(begin + (int(min(run.length, Index(16))) << unit_log), 16)),
          has_source(run.tensor)
    {
    }

    // Only the aligned packets that hold one of its bytes.
    __device__ void fetch()
    {
        const int skew = origin % 16;
        const auto *packets = reinterpret_cast<const uint4 *>(origin - skew);

        if (has_source && skew + begin < 16) {
            low = load_once(packets);
        }
        if (has_source && skew + end > 16) {
            high = load_once(packets + 1);
        }
    }

    // It keeps the bytes before `begin`, and spoils those from `end` on.
    __device__ void merge_into(uint32_t (&packet)[4]) const
    {
        const uint4 words = shift_packets(low, high, origin);

#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t word = (&words.x)[i];
            const uint32_t kept = __funnelshift_lc(~0u, 0, max(begin - 4 * i, 0) * 8);

            packet[i] = begin ? (packet[i] & kept) | (word & ~kept) : word;
        }
    }
};

__device__ inline void store_bytes(void *out, const uint32_t (&packet)[4], int bytes)
{
    if (bytes == 16) {
        store_bits(out, make_uint4(packet[0], packet[1], packet[2], packet[3]));
        return;
    }
#pragma unroll
    for (int i = 0; i < 15; i++) {
        if (i < bytes) {
            static_cast<uint8_t *>(out)[i] = uint8_t(packet[i / 4] >> i % 4 * 8);
        }
    }
}

// Moves 16 bytes at a time however the runs are aligned. A packet may take from several.
template <typename Index, typename Map>
__global__ void __launch_bounds__(OP_THREADS)
    copy_runs(char *out, Index count, int unit_log, bool asks_early,
              const __grid_constant__ Map map)
{
    const int packet_log = 4 - unit_log;
    const Index span = Index(PACKETS * OP_THREADS) << packet_log;
    const Index first = blockIdx.x * span;
    const auto &finder = open(map, first, min(count - first, span));
    Index starts[PACKETS];
    packet_part parts[PACKETS];

#pragma unroll
    for (int p = 0; p < PACKETS; p++) {
        starts[p] = first + ((p * OP_THREADS + threadIdx.x) << packet_log);
        parts[p] = packet_part(finder.locate(min(starts[p], count - 1)), unit_log, 0);
    }
    if constexpr (!Map::USES_INDICES) {
#pragma unroll
        for (int p = 0; p < PACKETS && asks_early; p++) {
            prefetch(reinterpret_cast<const void *>(parts[p].origin));
        }
        take_turn();
    }
#pragma unroll
    for (int p = 0; p < PACKETS; p++) {
        parts[p].fetch();
    }
#pragma unroll
    for (int p = 0; p < PACKETS; p++) {
        if (starts[p] >= count) {
            return;
        }

        const int bytes = int(min(count - starts[p], Index(1) << packet_log)) << unit_log;
        packet_part &part = parts[p];
        uint32_t packet[4] = {};

        while (true) {
            part.merge_into(packet);
            if constexpr (Map::USES_INDICES) {
                if (!part.has_source) {
                    finder.report(starts[p] + (part.begin >> unit_log));
                }
            }
            if (part.end >= bytes) {
                break;
            }
            part =
                packet_part(finder.locate(starts[p] + (part.end >> unit_log)), unit_log, part.end);
            part.fetch();
        }
        store_bytes(out + (uint64_t(starts[p]) << unit_log), packet, bytes);
    }
}

} // namespace copying

// Which kernel makes a copy, and in how many blocks.
struct copy_plan : copy_extent {
    bool in_runs;
    int depth; // units for each thread
    unsigned blocks;

    static constexpr int deepest(size_t unit_size)
    {
        return TD_MIN(32 / unit_size, MOST_BLOCK_UNITS / OP_THREADS);
    }

    copy_plan(const td_cuda_lane *lane, const copy_extent &extent) : copy_extent(extent)
    {
        const bool is_few = count <= lane->multiprocessors * copying::FEW_THREADS;

        in_runs = is_long() || (count > copying::MANY_UNITS && unit_size <= (is_searched ? 8 : 2) &&
                                int64_t(run * unit_size) >= copying::SHORTEST_RUN);
        depth = in_runs ? copying::PACKETS * 16 / unit_size : is_few ? 1 : deepest(unit_size);
        blocks = unsigned(TD_DIVIDE_UP(count, depth * OP_THREADS));
    }
};

// The map is made from `source`.
template <template <typename> class Map, typename Source>
void launch_copy(const td_cuda_lane *lane, const copy_plan &plan, const Source &source)
{
    using namespace copying;

    const launch_shape shape = {plan.blocks, OP_THREADS};
    const bool asks_early =
        plan.run * plan.unit_size >= 16 && pays_to_ask_early(plan.count * plan.unit_size);
    const auto in_runs = [&](auto count) {
        using Index = decltype(count);

        launch(lane, copy_runs<Index, Map<Index>>, shape, static_cast<char *>(plan.out), count,
               __builtin_ctzl(plan.unit_size), asks_early, Map<Index>(source));
    };

    if (plan.in_runs) {
        return plan.is_long() ? in_runs(uint64_t(plan.count)) : in_runs(uint32_t(plan.count));
    }
    with_size(plan.unit_size, [&](auto unit) {
        using Unit = decltype(unit);
        using Short = Map<uint32_t>;
        constexpr int DEEPEST = copy_plan::deepest(sizeof(Unit));

        launch(
            lane, plan.depth == 1 ? copy_units<Unit, 1, Short> : copy_units<Unit, DEEPEST, Short>,
            shape, static_cast<Unit *>(plan.out), unsigned(plan.count), asks_early, Short(source));
    });
}

#endif
