// The inner loops for any processor.
#include "kernels/cpu/vector.h"

#define TARGET
#define LANES 4
#define BLOCK_ROWS 3
#define TILE_ROWS 4
#define QUANTIZED_ROWS 2

typedef float vec __attribute__((vector_size(4 * LANES)));
typedef int32_t ints __attribute__((vector_size(sizeof(vec))));
typedef uint32_t words __attribute__((vector_size(4 * LANES)));
typedef uint16_t half_words __attribute__((vector_size(2 * LANES)));

static bool is_supported(void)
{
    return true;
}

static inline vec multiply_add(vec a, vec b, vec c)
{
    return a * b + c;
}

static inline ints add_pair_products(ints a, ints b, ints sum)
{
    return sum + ((ints)((words)a << 16) >> 16) * ((ints)((words)b << 16) >> 16) +
           (a >> 16) * (b >> 16);
}

static inline words load_halves(const void *in)
{
    half_words halves;

    memcpy(&halves, in, sizeof halves);
    return __builtin_convertvector(halves, words);
}

// Moved into place, the bits are a float 2^112 times too small, subnormal or not.
static inline vec load_f16(const void *in)
{
    const words halves = load_halves(in);
    const words magnitude = (words)((vec)((halves & 0x7FFF) << 13) * 0x1p112f);
    const words not_finite = (words)((halves & 0x7C00) == 0x7C00);

    return (vec)((halves & 0x8000) << 16 | magnitude | (not_finite & 0x7F800000));
}

static inline vec load_bf16(const void *in)
{
    return (vec)(load_halves(in) << 16);
}

static inline void store_f16(uint16_t *out, vec value)
{
    for (int lane = 0; lane < LANES; lane++) {
        out[lane] = td_float_to_f16(value[lane]);
    }
}

static inline float sum_lanes(vec value)
{
    return (value[0] + value[2]) + (value[1] + value[3]);
}

static inline void transpose(vec rows[LANES])
{
    const vec a = rows[0];
    const vec b = rows[1];
    const vec c = rows[2];
    const vec d = rows[3];

#pragma GCC unroll 4
    for (int i = 0; i < LANES; i++) {
        rows[i] = (vec){a[i], b[i], c[i], d[i]};
    }
}

#include "kernels/cpu/vector/loops.h"

const td_vector_kernels td_portable_kernels = VECTOR_KERNELS("portable");
