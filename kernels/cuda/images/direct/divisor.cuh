// Divides numbers below 2^31 with a product and a shift.
#ifndef TD_CUDA_IMAGES_DIRECT_DIVISOR_CUH
#define TD_CUDA_IMAGES_DIRECT_DIVISOR_CUH

#include "proto/core/base.h"

struct divisor {
    unsigned value;
    unsigned shift = 31;
    unsigned reciprocal;

    divisor(unsigned by = 1) : value(by)
    {
        while (uint64_t(1) << (shift - 31) < value) {
            shift++;
        }
        reciprocal = unsigned(TD_DIVIDE_UP(uint64_t(1) << shift, value));
    }

    friend __device__ unsigned operator/(unsigned number, const divisor &by)
    {
        return unsigned(uint64_t(number) * by.reciprocal >> by.shift);
    }

    friend __device__ unsigned operator%(unsigned number, const divisor &by)
    {
        return number - number / by * by.value;
    }
};

#endif
