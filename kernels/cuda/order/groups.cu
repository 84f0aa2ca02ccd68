// Groups of neighbouring values in a line: the greatest of each, and copies of chosen ones.
#include "kernels/cuda/order/lines.cuh"
#include "kernels/cuda/order/team.cuh"

namespace order
{
namespace
{

// Where a warp's stretch of a line is. Neighbouring warps read neighbouring memory.
struct stretches {
    bool is_along;
    long_divisor period;
    int64_t count;

    stretches(const lines &in, int64_t per_line)
        : is_along(in.is_dense()), period(is_along ? per_line : in.count),
          count(in.count * per_line)
    {
    }

    launch_shape shape() const
    {
        return {unsigned(TD_DIVIDE_UP(count, OP_THREADS / WARP)), OP_THREADS};
    }

    __device__ bool find(int64_t &line, int64_t &stretch) const
    {
        const uint64_t warp = thread_index() / WARP;
        const int64_t slow = warp / period;
        const int64_t fast = warp - slow * period.value;

        line = is_along ? slow : fast;
        stretch = is_along ? fast : slow;
        return warp < count;
    }
};

// NaN is the greatest. Where the hardware knows that, this is far shorter than making two keys.
template <typename Bits>
__device__ inline Bits greater_of(Bits a, Bits b, const key_rule &rule)
{
    if constexpr (sizeof(Bits) == 2) {
        return rule.dtype == TD_F16
                   ? __half_as_ushort(__hmax_nan(__ushort_as_half(a), __ushort_as_half(b)))
                   : __bfloat16_as_ushort(
                         __hmax_nan(__ushort_as_bfloat16(a), __ushort_as_bfloat16(b)));
    } else if constexpr (sizeof(Bits) == 4) {
        float real;

        asm("max.NaN.f32 %0, %1, %2;"
            : "=f"(real)
            : "f"(__uint_as_float(a)), "f"(__uint_as_float(b)));
        return rule.dtype == TD_F32 ? __float_as_uint(real) : Bits(max(int32_t(a), int32_t(b)));
    } else {
        return rule.upward_key_of(a) > rule.upward_key_of(b) ? a : b;
    }
}

constexpr int ROWS = (1 << MOST_GROUP_BITS) / WARP;

template <typename Bits, int GROUP_BITS>
__global__ void __launch_bounds__(OP_THREADS, sizeof(Bits) == 8 ? 4 : 6)
    find_maxima(lines in, stretches all, Bits *maxima)
{
    using Key = key_type<Bits>;
    constexpr int GROUP_ROWS = (1 << GROUP_BITS) / WARP;
    const int64_t groups = ((in.size - 1) >> GROUP_BITS) + 1;
    int64_t line;
    int64_t stretch;
    const bool has_work = all.find(line, stretch);

    take_turn();
    if (!has_work) {
        return;
    }

    const int64_t begin = stretch << MOST_GROUP_BITS;
    const Bits *start = in.start_of<Bits>(line) + begin * in.inner.value;
    const int last = int(TD_MIN(in.size - begin, ROWS * WARP)) - 1;
    Bits bits[ROWS];
    Key own = 0; // of the group that has this lane's number

    if (in.is_dense() && last == ROWS * WARP - 1) {
#pragma unroll
        for (int row = 0; row < ROWS; row++) {
            bits[row] = start[row * WARP + lane_number()];
        }
    } else {
        start += lane_number() * in.inner.value;
#pragma unroll
        for (int row = 0; row < ROWS; row++, start += WARP * in.inner.value) {
            bits[row] = row * WARP + lane_number() <= last ? *start : in.rule.least_value<Bits>();
        }
    }
#pragma unroll
    for (int group = 0; group < ROWS / GROUP_ROWS; group++) {
        Bits greatest = bits[group * GROUP_ROWS];

#pragma unroll
        for (int row = 1; row < GROUP_ROWS; row++) {
            greatest = greater_of(greatest, bits[group * GROUP_ROWS + row], in.rule);
        }

        const Key best = greatest_of_lanes(in.rule.upward_key_of(greatest));

        own = lane_number() == group ? best : own;
    }
    if (lane_number() <= last >> GROUP_BITS) {
        maxima[line * groups + (begin >> GROUP_BITS) + lane_number()] =
            in.rule.bits_of<Bits>(own ^ Key(in.rule.flip));
    }
}

constexpr int COPIED_ROWS = 4;

template <typename Bits>
__global__ void __launch_bounds__(OP_THREADS) copy_values(lines in, stretches all, lines out)
{
    int64_t line;
    int64_t stretch;
    const bool has_work = all.find(line, stretch);

    take_turn();
    if (!has_work) {
        return;
    }

    const int64_t first = stretch * COPIED_ROWS * WARP + lane_number();
    Bits *to = const_cast<Bits *>(out.start_of<Bits>(line));
    int64_t places[COPIED_ROWS];
    Bits bits[COPIED_ROWS];

#pragma unroll
    for (int row = 0; row < COPIED_ROWS; row++) {
        places[row] = out.origin_of(line, TD_MIN(first + row * WARP, out.size - 1));
    }
#pragma unroll
    for (int row = 0; row < COPIED_ROWS; row++) {
        bits[row] =
            places[row] < in.size ? in.at<Bits>(line, places[row]) : in.rule.least_value<Bits>();
    }
#pragma unroll
    for (int row = 0; row < COPIED_ROWS; row++) {
        if (first + row * WARP < out.size) {
            to[first + row * WARP] = bits[row];
        }
    }
}

} // namespace

void find_group_maxima(const td_cuda_lane *lane, const lines &in, int group_bits, void *maxima)
{
    const stretches all(in, TD_DIVIDE_UP(in.size, ROWS * WARP));

    with_bits(in.rule.dtype, [&](auto bits) {
        using Bits = decltype(bits);
        const auto kernel = group_bits == 5   ? find_maxima<Bits, 5>
                            : group_bits == 7 ? find_maxima<Bits, 7>
                                              : find_maxima<Bits, 9>;

        launch(lane, kernel, all.shape(), in, all, static_cast<Bits *>(maxima));
    });
}

void copy_groups(const td_cuda_lane *lane, const lines &in, const lines &out)
{
    const stretches all(in, TD_DIVIDE_UP(out.size, COPIED_ROWS * WARP));

    with_bits(in.rule.dtype, [&](auto bits) {
        launch(lane, copy_values<decltype(bits)>, all.shape(), in, all, out);
    });
}

} // namespace order
