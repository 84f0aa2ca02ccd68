// The keys of kernels/ops/order.h, for kernels that are compiled once for each size of element.
// `Bits` is the unsigned type of that size.
#ifndef TD_CUDA_ORDER_KEYS_CUH
#define TD_CUDA_ORDER_KEYS_CUH

#include "kernels/cuda/ops/elements.cuh"
#include "kernels/ops/order.h"

namespace order
{

// Keys are taken apart into digits of this size, and a histogram has a bin for each digit.
constexpr int DIGIT_BITS = 8;
constexpr int BINS = 1 << DIGIT_BITS;

template <typename Bits>
using key_type = std::conditional_t<sizeof(Bits) == 8, uint64_t, uint32_t>;

template <typename Bits>
constexpr key_type<Bits> LAST_KEY = Bits(~Bits(0));

template <typename Bits>
constexpr key_type<Bits> SIGN = key_type<Bits>(1) << (8 * sizeof(Bits) - 1);

// The value with the least key comes first, so topk's keys are flipped.
struct key_rule {
    td_dtype dtype;
    uint64_t infinity;
    uint64_t flip;

    // The greatest magnitude that is a number, and the greatest bits that need no negating. No
    // integer is above either, so one short formula serves both kinds.
    uint64_t last_number;
    uint64_t last_positive;

    key_rule() = default;

    key_rule(td_op_id op, td_dtype type)
        : dtype(type), infinity(td_infinity_bits(type)), flip(td_key_flip(op, type)),
          last_number(infinity ? infinity : td_greatest_key(type)),
          last_positive(td_greatest_key(type) >> (infinity ? 1 : 0))
    {
    }

    template <typename Bits>
    __device__ key_type<Bits> upward_key_of(Bits bits) const
    {
        using Key = key_type<Bits>;

        if constexpr (sizeof(Bits) == 1) {
            return dtype == TD_BOOL ? bits != 0 : bits;
        } else {
            const Key key =
                bits > Key(last_positive) ? LAST_KEY<Bits> - bits + 1 : bits ^ SIGN<Bits>;

            return (bits & (SIGN<Bits> - 1)) > Key(last_number) ? LAST_KEY<Bits> : key;
        }
    }

    template <typename Bits>
    __device__ key_type<Bits> key_of(Bits bits) const
    {
        return upward_key_of(bits) ^ key_type<Bits>(flip);
    }

    // A value that has this key.
    template <typename Bits>
    __device__ Bits bits_of(key_type<Bits> key) const
    {
        key ^= key_type<Bits>(flip);
        if constexpr (sizeof(Bits) == 1) {
            return Bits(key);
        } else {
            return Bits(infinity && key < SIGN<Bits> ? 0 - key : key ^ SIGN<Bits>);
        }
    }

    // Whether other values have it too, as zeros, NaNs and true bools do.
    template <typename Bits>
    __device__ bool is_shared(key_type<Bits> key) const
    {
        key ^= key_type<Bits>(flip);
        if constexpr (sizeof(Bits) == 1) {
            return dtype == TD_BOOL && key;
        } else {
            return infinity && (key == SIGN<Bits> || key == LAST_KEY<Bits>);
        }
    }

    template <typename Bits>
    __device__ double real_of(key_type<Bits> key) const
    {
        const Bits bits = bits_of<Bits>(key);

        if constexpr (sizeof(Bits) == 8) {
            return infinity ? __longlong_as_double(bits) : double(int64_t(bits));
        } else if constexpr (sizeof(Bits) == 4) {
            return infinity ? double(__uint_as_float(bits)) : double(int32_t(bits));
        } else if constexpr (sizeof(Bits) == 2) {
            return dtype == TD_F16 ? float(__ushort_as_half(bits))
                                   : float(__ushort_as_bfloat16(bits));
        } else {
            return bits;
        }
    }

    template <typename Bits>
    __device__ Bits least_value() const
    {
        return sizeof(Bits) == 1 ? 0 : Bits(SIGN<Bits> | infinity);
    }
};

template <typename Function>
void with_bits(td_dtype dtype, Function function)
{
    with_size(td_key_bits(dtype) / 8, [&](auto bits) {
        if constexpr (std::is_integral_v<decltype(bits)>) {
            function(bits);
        }
    });
}

} // namespace order

#endif
