// Selection by digits. A range of keys holds the last value that is wanted. Each round counts the
// range's keys in bins, and narrows it to one bin, until all of its values are wanted or all are
// equal. The wanted values are then those below the range, and the first few within it.
#ifndef TD_CUDA_ORDER_SELECTION_CUH
#define TD_CUDA_ORDER_SELECTION_CUH

#include "kernels/cuda/order/lines.cuh"
#include "kernels/cuda/order/team.cuh"

namespace order
{

template <typename Key, typename Count>
struct key_range {
    Key low;
    Key span; // the highest key, less the lowest
    Count held;
    Count wanted; // of those

    __device__ bool is_final() const
    {
        return span == 0 || wanted == held;
    }

    __device__ bool holds(Key key) const
    {
        return Key(key - low) <= span;
    }

    // A bin is 2^this keys wide.
    __device__ int bin_bits() const
    {
        return max(64 - __clzll(span) - DIGIT_BITS, 0);
    }

    // A whole warp calls this.
    __device__ void narrow(const Count *bins)
    {
        constexpr int OWN = BINS / WARP;
        const auto counts = reinterpret_cast<const packet<Count, OWN> *>(bins)[lane_number()];
        Count sum = 0;

#pragma unroll
        for (int i = 0; i < OWN; i++) {
            sum += counts.values[i];
        }

        Count through = running_sum(sum);
        const int owner = __ffs(__ballot_sync(ALL_LANES, through >= wanted)) - 1;
        Count before = 0;
        int bin = 0;

#pragma unroll
        for (int i = OWN - 1; i >= 0; i--) {
            if (through >= wanted) {
                bin = i;
                held = counts.values[i];
                before = through - held;
            }
            through -= counts.values[i];
        }

        const int bits = bin_bits();
        const Key skipped = Key(owner * OWN + __shfl_sync(ALL_LANES, bin, owner)) << bits;

        low += skipped;
        span = TD_MIN(span - skipped, (Key(1) << bits) - 1);
        held = __shfl_sync(ALL_LANES, held, owner);
        wanted -= __shfl_sync(ALL_LANES, before, owner);
    }
};

// For a median, the values up to the lower middle one are wanted.
__device__ inline int64_t wanted_of(const lines &in, const results &out)
{
    return out.medians.data ? (in.size + 1) / 2 : out.size;
}

// The stretch of a dense line that a warp reads, LOADS values a lane at a time. It may be empty.
// A line in shared memory has been turned into keys already, and one in global memory has not.
template <typename Bits, bool IS_STAGED>
struct stretch {
    using Key = key_type<Bits>;
    static constexpr int LOADS = IS_STAGED ? 2 : 8;

    const Bits *start;
    int size;
    key_rule rule;

    // All lanes call visit(key, is_there, offset) together.
    template <typename Visit>
    __device__ void for_each(Visit visit) const
    {
        for (int first = 0; first < size; first += LOADS * WARP) {
            Bits bits[LOADS];

#pragma unroll
            for (int i = 0; i < LOADS; i++) {
                bits[i] = start[min(first + i * WARP + lane_number(), size - 1)];
            }
#pragma unroll
            for (int i = 0; i < LOADS; i++) {
                const int offset = first + i * WARP + lane_number();

                visit(IS_STAGED ? Key(bits[i]) : rule.key_of(bits[i]), offset < size, offset);
            }
        }
    }
};

template <typename Stretch, typename Range>
__device__ inline void count_in_bins(uint32_t *bins, const Stretch &keys, const Range &range)
{
    const int bits = range.bin_bits();

    keys.for_each([&](auto key, bool is_there, int) {
        if (is_there && range.holds(key)) {
            atomicAdd(&bins[(key - range.low) >> bits], 1);
        }
    });
}

// ---- The first values ----

template <typename Count>
struct tally {
    Count below;
    Count within;
};

// Of this lane's keys.
template <typename Stretch, typename Key, typename Count>
__device__ inline tally<uint32_t> tally_of(const Stretch &keys, const key_range<Key, Count> &range)
{
    tally<uint32_t> own = {};

    keys.for_each([&](Key key, bool is_there, int) {
        own.below += is_there && key < range.low;
        own.within += is_there && range.holds(key);
    });
    return own;
}

// Calls take(rank, key, offset) for each wanted value. `seen` counts what lies before the team's
// stretches.
template <typename Stretch, typename Key, typename Count, typename Take>
__device__ inline void take_wanted(const Stretch &keys, const key_range<Key, Count> &range,
                                   const team &warps, tally<Count> seen, Take take)
{
    const tally<uint32_t> own = tally_of(keys, range);
    const uint32_t all_below = sum_of_lanes(own.below);
    const uint32_t all_within = sum_of_lanes(own.within);

    seen.below += warps.sum_of_earlier_warps(all_below);
    seen.within += warps.sum_of_earlier_warps(all_within);
    if (all_below == 0 && (all_within == 0 || seen.within >= range.wanted)) {
        return;
    }
    keys.for_each([&](Key key, bool is_there, int offset) {
        const bool is_below = is_there && key < range.low;
        const bool is_within = is_there && range.holds(key);
        const unsigned below = __ballot_sync(ALL_LANES, is_below);
        const unsigned within = __ballot_sync(ALL_LANES, is_within);

        if (below | within) {
            const Count turn = seen.within + earlier_among(within);

            if (is_below || (is_within && turn < range.wanted)) {
                take(seen.below + earlier_among(below) + TD_MIN(turn, range.wanted), key, offset);
            }
            seen.below += __popc(below);
            seen.within += __popc(within);
        }
    });
}

// ---- The median ----

// The keys on both sides of a range's upper end, and the last of all.
template <typename Key>
struct middle_keys {
    Key low = 0;
    Key high = ~Key(0);
    Key last = 0;

    __device__ void add(const middle_keys &other)
    {
        low = TD_MAX(low, other.low);
        high = TD_MIN(high, other.high);
        last = TD_MAX(last, other.last);
    }

    __device__ middle_keys over(const team &warps) const
    {
        return {warps.greatest(low), warps.least(high), warps.greatest(last)};
    }

    template <typename Bits, typename Range>
    __device__ void write(const lines &in, const results &out, int64_t line,
                          const Range &range) const
    {
        const bool differ = in.size % 2 == 0 && range.wanted == range.held;

        out.write_median<Bits>(in, line, low, differ ? high : low, last);
    }
};

template <typename Stretch, typename Key, typename Count>
__device__ inline middle_keys<Key> middle_of(const Stretch &keys,
                                             const key_range<Key, Count> &range)
{
    middle_keys<Key> own;

    // A lane that is past the end has the last key again, which changes nothing.
    keys.for_each([&](Key key, bool, int) {
        const bool is_above = key > range.low + range.span;

        own.add({is_above ? 0 : key, is_above ? key : ~Key(0), key});
    });
    return own;
}

} // namespace order

#endif
