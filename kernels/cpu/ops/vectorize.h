// Plain loops that the compiler vectorizes, once for each of vector.h's instruction sets.
#ifndef TD_CPU_OPS_VECTORIZE_H
#define TD_CPU_OPS_VECTORIZE_H

#include "kernels/cpu/lane.h"

// Before a loop whose turns do not depend on each other.
#define TD_SIMD _Pragma("omp simd")

// For the body of TD_VECTORIZE, and for whatever it calls that holds a loop.
#define TD_INLINE __attribute__((always_inline)) static inline

// Calls `function` with an element's size as its last argument, and as a constant.
#define TD_WITH_SIZE(size, function, ...)                                                          \
    ((size) == 1   ? function(__VA_ARGS__, 1)                                                      \
     : (size) == 2 ? function(__VA_ARGS__, 2)                                                      \
     : (size) == 4 ? function(__VA_ARGS__, 4)                                                      \
                   : function(__VA_ARGS__, 8))

// Defines name(lane, argument), which runs body(argument) with the lane's instructions.
#ifdef __x86_64__
#define TD_VECTORIZE(name, body, type)                                                             \
    __attribute__((target("avx512f,avx512bw"))) static void name##_avx512(type argument)           \
    {                                                                                              \
        body(argument);                                                                            \
    }                                                                                              \
    __attribute__((target("avx2"))) static void name##_avx2(type argument)                         \
    {                                                                                              \
        body(argument);                                                                            \
    }                                                                                              \
    static void name(const td_cpu_lane *lane, type argument)                                       \
    {                                                                                              \
        if (lane->vector == td_vector_sets[0]) {                                                   \
            name##_avx512(argument);                                                               \
        } else if (lane->vector == td_vector_sets[1]) {                                            \
            name##_avx2(argument);                                                                 \
        } else {                                                                                   \
            body(argument);                                                                        \
        }                                                                                          \
    }
#else
#define TD_VECTORIZE(name, body, type)                                                             \
    static void name(const td_cpu_lane *lane, type argument)                                       \
    {                                                                                              \
        (void)lane;                                                                                \
        body(argument);                                                                            \
    }
#endif

#endif
