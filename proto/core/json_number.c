// A real's digits come from one multiplication in f64, which has precision to spare for nine, and
// are then looked up three at a time.
#include "proto/core/json_number.h"

#include <math.h>
#include <stdio.h>

#include "proto/core/dtype.h"

#define TEN(start)                                                                                 \
    start "0", start "1", start "2", start "3", start "4", start "5", start "6", start "7",        \
        start "8", start "9"
#define HUNDRED(start)                                                                             \
    TEN(start "0"), TEN(start "1"), TEN(start "2"), TEN(start "3"), TEN(start "4"),                \
        TEN(start "5"), TEN(start "6"), TEN(start "7"), TEN(start "8"), TEN(start "9")

// Each is copied as four bytes, of which what follows it overwrites the last.
static const char triples[1000][4] = {
    HUNDRED("0"), HUNDRED("1"), HUNDRED("2"), HUNDRED("3"), HUNDRED("4"),
    HUNDRED("5"), HUNDRED("6"), HUNDRED("7"), HUNDRED("8"), HUNDRED("9"),
};

static char *put_triple(char *at, uint64_t value)
{
    memcpy(at, triples[value], sizeof triples[value]);
    return at + 3;
}

char *td_put_count(char *at, uint64_t count)
{
    if (count >= 1000) {
        return put_triple(td_put_count(at, count / 1000), count % 1000);
    }

    const size_t zeros = (size_t)(count < 100) + (count < 10);

    memcpy(at, (const char *)triples + count * sizeof *triples + zeros, sizeof *triples);
    return at + 3 - zeros;
}

static double power_of_ten(int exponent)
{
    static const double powers[] = {1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1e0,
                                    1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                    1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16};

    return powers[exponent + 8];
}

// The floor of log10. The binary exponent gives that or one more, as 1233 / 4096 is log10(2).
static int decimal_exponent(double magnitude)
{
    uint64_t bits;

    memcpy(&bits, &magnitude, sizeof bits);
    const int estimate = ((int)(bits >> 52) - 1022) * 1233 >> 12;
    return estimate - (magnitude < power_of_ten(estimate));
}

static char *put_nine_digits(char *at, uint32_t digits)
{
    const uint32_t millions = digits / 1000000;
    const uint32_t thousands = digits / 1000;

    at = put_triple(at, millions);
    at = put_triple(at, thousands - 1000 * millions);
    return put_triple(at, digits - 1000 * thousands);
}

__attribute__((cold)) static char *put_rare_real(char *at, double value)
{
    if (value == 0 || !isfinite(value)) {
        return stpcpy(at, value == 0 ? "0.0" : "null");
    }
    return at + snprintf(at, TD_NUMBER_ROOM,
                         fabs(value) >= 1e7 && fabs(value) < 1e15 ? "%.1f" : "%.8e", value);
}

char *td_put_real(char *at, double value)
{
    const double magnitude = fabs(value);

    if (!(magnitude > 1e-8 && magnitude < 1e8)) {
        return put_rare_real(at, value);
    }

    const int exponent = decimal_exponent(magnitude);
    const uint32_t digits = (uint32_t)(magnitude * power_of_ten(8 - exponent) + 0.5);
    char *end;

    if (digits == 1000000000) {
        return put_rare_real(at, value);
    }
    *at = '-';
    at += value < 0;
    if (exponent < 0) {
        memcpy(at, "0.0000000", sizeof "0.0000000");
        end = put_nine_digits(at + 1 - exponent, digits);
    } else {
        end = put_nine_digits(at + 1, digits);
        for (int i = 0; i <= exponent; i++) {
            at[i] = at[i + 1];
            at[i + 1] = '.';
        }
    }
    end -= (end[-1] == '0') & (exponent < 7);
    while (end[-1] == '0' && end[-2] != '.') {
        end--;
    }
    return end;
}

void td_write_count(td_buffer *out, uint64_t count)
{
    if (td_buffer_reserve(out, TD_NUMBER_ROOM)) {
        td_buffer_end_at(out, td_put_count(td_buffer_end(out), count));
    }
}

void td_write_real(td_buffer *out, double value)
{
    if (td_buffer_reserve(out, TD_NUMBER_ROOM)) {
        td_buffer_end_at(out, td_put_real(td_buffer_end(out), value));
    }
}

// ---- Lists ----

#define BATCH 64
#define ZEROS 0x30303030 // "0000"

// Nearly all values of an embedding are from 0.00001 to 1 in size, and have their text made side by
// side, in vector registers: "0.", zeros, and nine digits.
typedef struct {
    uint32_t is_negative[BATCH];
    uint32_t zeros[BATCH];
    uint32_t first[BATCH];
    uint32_t middle[BATCH];
    uint32_t last[BATCH];
    uint32_t count[BATCH]; // of digits, without the zeros at the end; 0 if it is no such value
} fractions;

// A digit in each byte, with the first in the lowest. The products and shifts divide by 100 and 10.
__attribute__((always_inline)) static inline uint32_t four_digits(uint32_t value)
{
    const uint32_t hundreds = value * 5243 >> 19;
    const uint32_t pairs = hundreds | (value - 100 * hundreds) << 16;
    const uint32_t tens = pairs * 103 >> 10 & 0x000F000F;

    return tens | (pairs - 10 * tens) << 8;
}

__attribute__((always_inline)) static inline void make_fractions(fractions *out,
                                                                 const float *values, size_t count)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++) {
        const float size = fabsf(values[i]);
        const int32_t fits = (size >= 1e-5f) & (size < 1);
        const int32_t below[] = {size < 1e-1f, size < 1e-2f, size < 1e-3f, size < 1e-4f};
        const int32_t scale =
            1 + (-below[0] & 9) + (-below[1] & 90) + (-below[2] & 900) + (-below[3] & 9000);
        const float held = td_bits_float(td_float_bits(size) & (uint32_t)-fits);
        const uint32_t digits = (uint32_t)(int32_t)((double)held * scale * 1e9 + 0.5);
        const uint32_t high = digits / 10000;
        const uint32_t first = high / 10000;
        const int32_t last = (int32_t)four_digits(digits - 10000 * high);

        out->is_negative[i] = values[i] < 0;
        out->zeros[i] = (uint32_t)(below[0] + below[1] + below[2] + below[3]);
        out->first[i] = '0' + first;
        out->middle[i] = ZEROS + four_digits(high - 10000 * first);
        out->last[i] = ZEROS + (uint32_t)last;
        out->count[i] = (uint32_t)(-(last > 0) &
                                   (6 + (last >= 1 << 8) + (last >= 1 << 16) + (last >= 1 << 24)));
    }
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void make_fractions_avx2(fractions *out, const float *values,
                                                                size_t count)
{
    make_fractions(out, values, count);
}
#endif

static void make_fractions_fastest(fractions *out, const float *values, size_t count)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        make_fractions_avx2(out, values, count);
        return;
    }
#endif
    make_fractions(out, values, count);
}

// Each is followed by a comma.
static char *put_batch(char *at, const float *values, size_t count)
{
    fractions text;

    make_fractions_fastest(&text, values, count);
    for (size_t i = 0; i < count; i++) {
        if (text.count[i] == 0) {
            at = td_put_real(at, values[i]);
        } else {
            *at = '-';
            at += text.is_negative[i];
            memcpy(at, "0.00000", sizeof "0.00000");
            at += strlen("0.") + text.zeros[i];
            *at = (char)text.first[i];
            memcpy(at + 1, &text.middle[i], sizeof text.middle[i]);
            memcpy(at + 5, &text.last[i], sizeof text.last[i]);
            at += text.count[i];
        }
        *at++ = ',';
    }
    return at;
}

void td_write_floats(td_buffer *out, const float *values, size_t count)
{
    td_write(out, "[");
    if (count > 0 && td_buffer_reserve(out, count * TD_NUMBER_ROOM)) {
        char *at = td_buffer_end(out);

        for (size_t first = 0; first < count; first += BATCH) {
            at = put_batch(at, values + first, TD_MIN(count - first, BATCH));
        }
        td_buffer_end_at(out, at - 1);
    }
    td_write(out, "]");
}
