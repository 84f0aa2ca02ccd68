// A bound becomes a string of digits. A number is within it if it follows those digits for a while,
// and then leaves them on the right side.
#include "engine/text/grammar/schema/json_numbers.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/text/grammar/regex.h"

// After the point, unless a bound has more.
#define FRACTION_DIGITS 20

// Above 0, where that is an exclusive bound.
#define SMALLEST 1e-20

// Where a side has no bound, it is that of 64-bit integers.
#define WIDEST 0x1p63L

// From here on, each double is an integer.
#define WHOLE_DOUBLES 0x1p53L

// Enough for the largest double before the point, and for the smallest after it.
#define WHOLE_PLACES (DBL_MAX_10_EXP + 2)
#define PLACES (WHOLE_PLACES + 345)

// The digits of a magnitude, with zeros all around. The point follows the first WHOLE_PLACES.
typedef struct {
    char digits[PLACES];
    int start; // of its whole part, which has at least one digit
    int end;   // after its last digit that is not zero, or else after the whole part
} decimal;

bool td_interval_has(td_interval interval, long double value)
{
    return (value > interval.low.value ||
            (value == interval.low.value && !interval.low.is_exclusive)) &&
           (value < interval.high.value ||
            (value == interval.high.value && !interval.high.is_exclusive));
}

// The digits after the first, in the shortest text that reads back as this double.
static int shortest_precision(double value)
{
    char text[32];
    int precision = 0;

    do {
        snprintf(text, sizeof text, "%.*e", precision, value);
    } while (strtod(text, NULL) != value && ++precision < DBL_DECIMAL_DIG);
    return precision;
}

static int exponent_of(double value)
{
    char text[32];

    snprintf(text, sizeof text, "%.*e", shortest_precision(value), value);
    return (int)strtol(strchr(text, 'e') + 1, NULL, 10);
}

// The digits after the point of that text, once it has no exponent.
static int shortest_places(double value)
{
    return TD_MAX(shortest_precision(value) - exponent_of(value), 0);
}

void td_write_json_number(td_buffer *out, const json_t *number)
{
    const double real = json_real_value(number);

    if (json_is_integer(number)) {
        td_write_format(out, "%" JSON_INTEGER_FORMAT, json_integer_value(number));
    } else if (fabs(real) < WHOLE_DOUBLES && exponent_of(real) > -FRACTION_DIGITS) {
        td_write_format(out, "%.*f", TD_MAX(shortest_places(real), 1), real);
    } else {
        td_write_format(out, "%.*e", shortest_precision(real), real);
    }
}

// An integer is exact. Any other magnitude is a double, and gets its shortest digits: whatever
// lies within those is read as a double that is within the bound.
static void to_decimal(decimal *out, long double magnitude)
{
    const int places = magnitude == floorl(magnitude) ? 0 : shortest_places((double)magnitude);
    char text[PLACES + 2];
    const int size = snprintf(text, sizeof text, "%.*Lf", places, fabsl(magnitude));
    const int whole = places > 0 ? size - places - 1 : size;

    memset(out->digits, '0', sizeof out->digits);
    out->start = WHOLE_PLACES - whole;
    out->end = WHOLE_PLACES + places;
    memcpy(out->digits + out->start, text, (size_t)whole);
    memcpy(out->digits + WHOLE_PLACES, text + size - places, (size_t)places);
}

typedef struct {
    td_expr_builder *builder;
    decimal low;
    decimal high;
    int end; // of the places that a number may fill
} magnitudes;

static td_expr digit_range(const magnitudes *self, int first, int last)
{
    return td_expr_byte_range(self->builder, (unsigned)first, (unsigned)last);
}

// Any digits from this place on.
static td_expr free_digits(const magnitudes *self, int place)
{
    td_expr_builder *builder = self->builder;
    const td_expr digit = digit_range(self, '0', '9');

    if (place > WHOLE_PLACES) {
        return td_expr_repeat(builder, digit, 0, (uint32_t)(self->end - place));
    }

    const uint32_t whole = (uint32_t)(WHOLE_PLACES - place);
    const td_expr fraction =
        td_expr_repeat(builder, digit, 1, (uint32_t)(self->end - WHOLE_PLACES));
    const td_expr rest = td_expr_either(builder, TD_EMPTY, td_expr_string(builder, ".", fraction));
    return td_expr_then(builder, td_expr_repeat(builder, digit, whole, whole), rest);
}

// The digits from this place on, of a number that has so far followed the bounds that are given.
static td_expr bound_digits(const magnitudes *self, int place, const decimal *low,
                            const decimal *high)
{
    td_expr_builder *builder = self->builder;

    low = low && place < low->end ? low : NULL;
    if (place == self->end || (!low && !high)) {
        return free_digits(self, place);
    }

    const int least = low ? low->digits[place] : '0';
    const int most = high ? high->digits[place] : '9';
    const size_t start = builder->listed_count;
    if (low) {
        const td_expr rest = bound_digits(self, place + 1, low, least == most ? high : NULL);

        td_expr_list(builder, td_expr_then(builder, digit_range(self, least, least), rest));
    }
    if (high && !(low && least == most)) {
        const td_expr rest = bound_digits(self, place + 1, NULL, high);

        td_expr_list(builder, td_expr_then(builder, digit_range(self, most, most), rest));
    }

    const td_expr between = digit_range(self, least + (low != NULL), most - (high != NULL));
    td_expr_list(builder, td_expr_then(builder, between, free_digits(self, place + 1)));

    const td_expr more = td_expr_string(builder, place == WHOLE_PLACES ? "." : "",
                                        td_expr_join_alternatives(builder, start));
    return td_expr_either(builder, place >= WHOLE_PLACES && !low ? TD_EMPTY : TD_NEVER, more);
}

// The numbers with no sign from `low` to `high`. Those with more whole digits than the lower bound
// begin at a power of ten.
static td_expr spell_magnitudes(td_expr_builder *builder, long double low, long double high,
                                int fraction_digits)
{
    magnitudes self = {.builder = builder};

    if (low > high) {
        return TD_NEVER;
    }
    to_decimal(&self.low, low);
    to_decimal(&self.high, high);
    self.end = TD_MAX(WHOLE_PLACES + fraction_digits, TD_MAX(self.low.end, self.high.end));

    const size_t start = builder->listed_count;
    for (int place = self.low.start; place >= self.high.start; place--) {
        const decimal *ceiling = place == self.high.start ? &self.high : NULL;

        td_expr_list(builder, bound_digits(&self, place, &self.low, ceiling));
        memset(self.low.digits, '0', sizeof self.low.digits);
        self.low.digits[place - 1] = '1';
        self.low.end = place;
    }
    return td_expr_join_alternatives(builder, start);
}

// Both bounds are inclusive. Only a number that may have a fraction can be a negative zero.
static td_expr spell_signed(td_expr_builder *builder, long double low, long double high,
                            int fraction_digits)
{
    const long double from = isinf(low) ? fmaxl(fminl(-WIDEST, 2 * high), -DBL_MAX) : low;
    const long double to = isinf(high) ? fminl(fmaxl(WIDEST - 1, 2 * low), DBL_MAX) : high;
    const long double nearest = fmaxl(-to, fraction_digits > 0 ? 0 : 1);
    const td_expr negative =
        from < 0 ? spell_magnitudes(builder, nearest, -from, fraction_digits) : TD_NEVER;

    return td_expr_either(builder, spell_magnitudes(builder, fmaxl(from, 0), to, fraction_digits),
                          td_expr_string(builder, "-", negative));
}

static td_bound mirror(td_bound bound)
{
    return (td_bound){-bound.value, bound.is_exclusive};
}

static long double least_integer(td_bound low)
{
    const long double least = ceill(low.value);

    return low.is_exclusive && least == low.value ? ceill(nextafterl(least, INFINITY)) : least;
}

td_expr td_json_integers(td_expr_builder *builder, td_interval interval)
{
    return spell_signed(builder, least_integer(interval.low), -least_integer(mirror(interval.high)),
                        0);
}

// `other` is the bound at the far end.
static long double least_double(td_bound low, long double other)
{
    const double least = (double)low.value;

    if (low.is_exclusive && least == 0 && other > 0) {
        return fmin(SMALLEST, fmax((double)other / 1024, DBL_TRUE_MIN));
    }
    if (least < low.value || (low.is_exclusive && least == low.value)) {
        return least == DBL_MAX ? 2.0L * least : nextafter(least, INFINITY);
    }
    return least;
}

// Only a number that has no bounds may have an exponent.
td_expr td_json_numbers(td_expr_builder *builder, td_interval interval)
{
    static const char scientific[] = "-?[0-9](\\.[0-9]{1,20})?[eE][-+]?([0-9]{1,2}|[0-2][0-9]{2})";
    const long double low = least_double(interval.low, interval.high.value);
    const long double high = -least_double(mirror(interval.high), -interval.low.value);
    const td_expr plain = spell_signed(builder, low, high, FRACTION_DIGITS);

    if (!isinf(low) || !isinf(high)) {
        return plain;
    }
    return td_expr_either(builder, plain,
                          td_compile_regex(builder, (td_text){scientific, sizeof scientific - 1}));
}
