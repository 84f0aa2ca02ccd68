// <tgmath.h>, with the vector forms of functions that glibc declares only under -ffast-math.
#ifndef TD_CPU_OPS_VECTOR_MATH_H
#define TD_CPU_OPS_VECTOR_MATH_H

#include <math.h>

#if defined(__x86_64__) && !defined(__clang__) && __GLIBC__ == 2 && __GLIBC_MINOR__ >= 35
#define TD_HAS_VECTOR_FORM(name, operands)                                                         \
    __attribute__((simd("notinbranch"))) float name##f(operands(float));                           \
    __attribute__((simd("notinbranch"))) double name(operands(double))
#define TD_ONE(type) type
#define TD_TWO(type) type, type
TD_HAS_VECTOR_FORM(exp, TD_ONE);
TD_HAS_VECTOR_FORM(log, TD_ONE);
TD_HAS_VECTOR_FORM(expm1, TD_ONE);
TD_HAS_VECTOR_FORM(log1p, TD_ONE);
TD_HAS_VECTOR_FORM(log2, TD_ONE);
TD_HAS_VECTOR_FORM(sin, TD_ONE);
TD_HAS_VECTOR_FORM(cos, TD_ONE);
TD_HAS_VECTOR_FORM(tanh, TD_ONE);
TD_HAS_VECTOR_FORM(erf, TD_ONE);
TD_HAS_VECTOR_FORM(pow, TD_TWO);
TD_HAS_VECTOR_FORM(atan2, TD_TWO);
#endif

#include <tgmath.h>

// A function's scalar form may differ from its vector form in the last bit. Runs are padded to
// this many elements, so that a result does not depend on its place.
#define TD_WIDEST_VECTOR 16

#endif
