// Divides with a product and a shift, by a positive number that the host knows.
#ifndef TD_CUDA_DIVISOR_CUH
#define TD_CUDA_DIVISOR_CUH

#include "proto/core/base.h"

// For numbers below 2^31.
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

// For numbers below 2^63, in about four times the instructions.
struct long_divisor {
    uint64_t value;
    uint64_t reciprocal;
    unsigned shift = 0;

    long_divisor(uint64_t by = 1) : value(by)
    {
        while (uint64_t(1) << shift < value) {
            shift++;
        }
        reciprocal = uint64_t(TD_DIVIDE_UP(__uint128_t(1) << (63 + shift), value));
    }

    friend __device__ uint64_t operator/(uint64_t number, const long_divisor &by)
    {
        return __umul64hi(2 * number, by.reciprocal) >> by.shift;
    }

    friend __device__ uint64_t operator%(uint64_t number, const long_divisor &by)
    {
        return number - number / by * by.value;
    }
};

#endif
