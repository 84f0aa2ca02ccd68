// JSON numbers and digests.
#include "clients/cli/json_text.h"

#include <math.h>
#include <openssl/sha.h>
#include <stdio.h>
#include <string.h>

#define SIGNIFICANT 9 // digits

static const uint64_t powers_of_ten[] = {
    1,
    10,
    100,
    1000,
    10000,
    100000,
    1000000,
    10000000,
    100000000,
    1000000000,
    10000000000,
    100000000000,
    1000000000000,
    10000000000000,
    100000000000000,
    1000000000000000,
    10000000000000000,
    100000000000000000,
    1000000000000000000,
    10000000000000000000U,
};

#define TEN_PAIRS(tens)                                                                            \
    tens "0" tens "1" tens "2" tens "3" tens "4" tens "5" tens "6" tens "7" tens "8" tens "9"

// Writes exactly `count` digits, two at a time.
static inline char *put_digits(char *at, uint64_t number, size_t count)
{
    static const char pairs[] = TEN_PAIRS("0") TEN_PAIRS("1") TEN_PAIRS("2") TEN_PAIRS("3")
        TEN_PAIRS("4") TEN_PAIRS("5") TEN_PAIRS("6") TEN_PAIRS("7") TEN_PAIRS("8") TEN_PAIRS("9");
    size_t left = count;

    for (; left >= 2; left -= 2, number /= 100) {
        memcpy(at + left - 2, pairs + 2 * (number % 100), 2);
    }
    if (left > 0) {
        *at = (char)('0' + number);
    }
    return at + count;
}

static size_t digits_in(uint64_t number)
{
    size_t count = 1;

    while (count < TD_COUNT(powers_of_ten) && number >= powers_of_ten[count]) {
        count++;
    }
    return count;
}

char *td_json_put_count(char *at, uint64_t count)
{
    return put_digits(at, count, digits_in(count));
}

static char *without_last_zeros(char *end)
{
    while (end[-1] == '0' && end[-2] != '.') {
        end--;
    }
    return end;
}

// Nearly all values of a vector lie here. Their sizes are random, so this takes no branch on one.
static char *put_fraction(char *at, double value)
{
    const double size = fabs(value);
    const size_t zeros = (size_t)(size < 1e-1) + (size < 1e-2) + (size < 1e-3) + (size < 1e-4);
    const uint32_t digits =
        (uint32_t)(size * (double)(int64_t)powers_of_ten[SIGNIFICANT + zeros] + 0.5);

    if (digits >= powers_of_ten[SIGNIFICANT]) {
        return NULL;
    }
    *at = '-';
    at = (char *)memcpy(at + (value < 0), "0.0000", sizeof "0.0000") + strlen("0.") + zeros;
    at = put_digits(at, digits / 100000000, 1);
    at = put_digits(at, digits / 10000 % 10000, 4);
    return without_last_zeros(put_digits(at, digits % 10000, 4));
}

char *td_json_put_real(char *at, double value)
{
    const double size = fabs(value);
    char *end = size >= 1e-5 && size < 1 ? put_fraction(at, value) : NULL;

    if (end) {
        return end;
    }
    if (!isfinite(value) || size == 0) {
        return stpcpy(at, size == 0 ? "0.0" : "null");
    }
    if (size < 1e-9 || size >= 1e15) { // printf is slow, and these are rare
        return at + snprintf(at, TD_JSON_NUMBER_SIZE, "%.8e", value);
    }

    const int64_t whole = (int64_t)size;
    size_t decimals = SIGNIFICANT - TD_MIN(digits_in(whole), SIGNIFICANT - 1);
    while (whole == 0 && size * (double)powers_of_ten[decimals] < 1e8) {
        decimals++;
    }
    const int64_t scale = (int64_t)powers_of_ten[decimals];
    const int64_t fraction = llrint((size - (double)whole) * (double)scale);
    const bool carries = fraction == scale;

    *at = '-';
    at = td_json_put_count(at + (value < 0), whole + carries);
    *at++ = '.';
    return without_last_zeros(put_digits(at, carries ? 0 : fraction, decimals));
}

void td_json_count(td_buffer *out, uint64_t count)
{
    char text[TD_JSON_NUMBER_SIZE];

    td_buffer_append(out, text, (size_t)(td_json_put_count(text, count) - text));
}

void td_json_real(td_buffer *out, double value)
{
    char text[TD_JSON_NUMBER_SIZE];

    td_buffer_append(out, text, (size_t)(td_json_put_real(text, value) - text));
}

void td_json_digest(td_buffer *out, td_text bytes, size_t digits)
{
    unsigned char digest[SHA256_DIGEST_LENGTH] = {0};
    char text[TD_DIGEST_DIGITS + 1];

    out->failed |= !SHA256((const unsigned char *)bytes.data, bytes.size, digest);
    for (size_t i = 0; i < sizeof digest; i++) {
        snprintf(text + 2 * i, 3, "%02x", digest[i]);
    }
    td_write_minimal_string(out, (td_text){text, digits});
}
