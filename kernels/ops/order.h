// The order of values, as unsigned keys that both back ends sort and compare.
//
// -0 equals 0, and every NaN equals every other and lies above infinity.
#ifndef TD_OPS_ORDER_H
#define TD_OPS_ORDER_H

#include "kernels/ops/shapes/rules.h"

TD_SHARED int td_key_bits(td_dtype dtype)
{
    switch (dtype) {
    case TD_F64:
    case TD_I64:
        return 64;
    case TD_F32:
    case TD_I32:
        return 32;
    case TD_F16:
    case TD_BF16:
        return 16;
    default:
        return 8;
    }
}

TD_SHARED uint64_t td_greatest_key(td_dtype dtype)
{
    return UINT64_MAX >> (64 - td_key_bits(dtype));
}

// 0 for a dtype that has no infinity.
TD_SHARED uint64_t td_infinity_bits(td_dtype dtype)
{
    switch (dtype) {
    case TD_F64:
        return (uint64_t)0x7FF << 52;
    case TD_F32:
        return 0x7F800000;
    case TD_F16:
        return 0x7C00;
    case TD_BF16:
        return 0x7F80;
    default:
        return 0;
    }
}

TD_SHARED uint64_t td_float_key(uint64_t bits, uint64_t sign, uint64_t infinity)
{
    const uint64_t magnitude = bits & (sign - 1);

    if (magnitude > infinity) {
        return sign | (sign - 1);
    }
    return bits & sign ? sign - magnitude : sign + magnitude;
}

TD_SHARED uint64_t td_key_at(const void *data, td_dtype dtype, int64_t index)
{
    const uint64_t one = 1;

    switch (dtype) {
    case TD_F64:
        return td_float_key(((const uint64_t *)data)[index], one << 63, td_infinity_bits(dtype));
    case TD_F32:
        return td_float_key(((const uint32_t *)data)[index], one << 31, td_infinity_bits(dtype));
    case TD_F16:
    case TD_BF16:
        return td_float_key(((const uint16_t *)data)[index], one << 15, td_infinity_bits(dtype));
    case TD_I64:
        return ((const uint64_t *)data)[index] ^ one << 63;
    case TD_I32:
        return ((const uint32_t *)data)[index] ^ one << 31;
    case TD_U8:
        return ((const uint8_t *)data)[index];
    default:
        return ((const uint8_t *)data)[index] != 0;
    }
}

// topk sorts downwards, and so still keeps equal values in their first order.
TD_SHARED uint64_t td_key_flip(td_op_id op, td_dtype dtype)
{
    return op == TD_OP_topk ? td_greatest_key(dtype) : 0;
}

// Of a sorted line: its two middle values, which may be one, and its last.
TD_SHARED double td_median_of(double low, double high, double last)
{
    const double sum = low + high;

    if (last != last) {
        return last;
    }
    return sum - sum == 0 ? sum / 2 : low / 2 + high / 2;
}

#endif
