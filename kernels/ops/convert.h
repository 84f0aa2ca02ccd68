// How one element becomes another type, on either back end.
//
// A float rounds once, to nearest even. An integer that does not fit wraps. A real becomes an
// integer by truncating to i64, where it saturates and NaN is 0, and then wrapping. Any value but 0
// is true.
#ifndef TD_OPS_CONVERT_H
#define TD_OPS_CONVERT_H

#include <math.h>

#include "kernels/ops/shapes/rules.h"

TD_SHARED int64_t td_truncate(double value)
{
    if (fabs(value) < 0x1p63) {
        return (int64_t)value;
    }
    return value > 0 ? INT64_MAX : value < 0 ? INT64_MIN : 0;
}

// These two round to the neighbour whose last bit is odd, after which a second rounding, to 16
// bits, gives what a single one would have.
TD_SHARED float td_real_to_odd(double value)
{
    float result = (float)value;
    uint32_t word;

    memcpy(&word, &result, sizeof word);
    word = (word - (fabs((double)result) > fabs(value))) | ((double)result != value);
    memcpy(&result, &word, sizeof word);
    return result;
}

TD_SHARED float td_integer_to_odd(int64_t value)
{
    const bool fits = value > -((int64_t)1 << 53) && value < (int64_t)1 << 53;

    return td_real_to_odd((double)(fits || value % 2048 == 0 ? value : (value & ~2047) | 2048));
}

#endif
