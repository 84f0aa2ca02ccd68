// Decimal digits from one multiplication in f64, which has precision to spare for an f32.
#include "server/http/numbers.h"

#include <math.h>
#include <stdio.h>

enum {
    FLOAT_ROOM = 24, // for the longest, and for a comma
    BATCH = 128,     // of floats, or of groups of three bytes, between two appends
    LEAST_EXPONENT = -8,
};

static const double powers_of_ten[] = {1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1e0,
                                       1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,
                                       1e10, 1e11, 1e12, 1e13, 1e14, 1e15, 1e16};

static double power_of_ten(int exponent)
{
    return powers_of_ten[exponent - LEAST_EXPONENT];
}

// The floor of log10. The binary exponent gives that or one more, as 1233 / 4096 is log10(2).
static int decimal_exponent(float magnitude)
{
    uint32_t bits;

    memcpy(&bits, &magnitude, sizeof bits);
    const int estimate = ((int)(bits >> 23) - 126) * 1233 >> 12;
    return estimate - (magnitude < power_of_ten(estimate));
}

static void put_pair(char *at, uint32_t pair)
{
    static const char pairs[] = "00010203040506070809101112131415161718192021222324"
                                "25262728293031323334353637383940414243444546474849"
                                "50515253545556575859606162636465666768697071727374"
                                "75767778798081828384858687888990919293949596979899";

    memcpy(at, &pairs[2 * (size_t)pair], 2);
}

static void put_nine_digits(char *at, uint32_t digits)
{
    const uint32_t high = digits / 10000 % 10000;
    const uint32_t low = digits % 10000;

    at[0] = (char)('0' + digits / 100000000);
    put_pair(at + 1, high / 100);
    put_pair(at + 3, high % 100);
    put_pair(at + 5, low / 100);
    put_pair(at + 7, low % 100);
}

// Returns the end of what it wrote.
static char *put_float(char *at, float value)
{
    const float magnitude = fabsf(value);

    if (!(magnitude > 1e-8f && magnitude < 1e8f)) {
        return at + snprintf(at, FLOAT_ROOM, value == 0 ? "%.1f" : "%.8e", value);
    }
    const int exponent = decimal_exponent(magnitude);
    const uint32_t digits = (uint32_t)(magnitude * power_of_ten(8 - exponent) + 0.5);

    *at = '-';
    at += value < 0;
    if (exponent < 0) {
        memcpy(at, "0.0000000", sizeof "0.0000000");
        at -= exponent;
        put_nine_digits(at + 1, digits);
    } else {
        put_nine_digits(at + 1, digits);
        memmove(at, at + 1, (size_t)exponent + 1);
        at[exponent + 1] = '.';
    }
    at += 10;
    while (at[-1] == '0' && at[-2] != '.') {
        at--;
    }
    return at;
}

void td_write_float(td_buffer *out, float value)
{
    char text[FLOAT_ROOM];

    td_buffer_append(out, text, (size_t)(put_float(text, value) - text));
}

void td_write_floats(td_buffer *out, const float *values, size_t count)
{
    char text[BATCH * FLOAT_ROOM];

    td_write(out, "[");
    for (size_t start = 0; start < count; start += BATCH) {
        const size_t end = TD_MIN(start + BATCH, count);
        char *at = text;

        for (size_t i = start; i < end; i++) {
            at = put_float(at, values[i]);
            *at++ = ',';
        }
        td_buffer_append(out, text, (size_t)(at - text) - (end == count));
    }
    td_write(out, "]");
}

void td_write_count(td_buffer *out, size_t count)
{
    char text[20];
    char *at = text + sizeof text;

    do {
        *--at = (char)('0' + count % 10);
        count /= 10;
    } while (count > 0);
    td_buffer_append(out, at, (size_t)(text + sizeof text - at));
}

static void put_group(char *at, const uint8_t *bytes)
{
    static const char alphabet[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
    const uint32_t bits = (uint32_t)(bytes[0] << 16 | bytes[1] << 8 | bytes[2]);

    at[0] = alphabet[bits >> 18];
    at[1] = alphabet[bits >> 12 & 63];
    at[2] = alphabet[bits >> 6 & 63];
    at[3] = alphabet[bits & 63];
}

void td_write_base64(td_buffer *out, const void *data, size_t size)
{
    const uint8_t *bytes = data;
    char text[BATCH * 4];

    td_write(out, "\"");
    while (size >= 3) {
        const size_t groups = TD_MIN(size / 3, BATCH);

        for (size_t i = 0; i < groups; i++, bytes += 3, size -= 3) {
            put_group(&text[4 * i], bytes);
        }
        td_buffer_append(out, text, 4 * groups);
    }
    if (size > 0) {
        put_group(text, (uint8_t[3]){bytes[0], size > 1 ? bytes[1] : 0});
        td_buffer_append(out, text, size + 1);
        td_buffer_append(out, "==", 3 - size);
    }
    td_write(out, "\"");
}
