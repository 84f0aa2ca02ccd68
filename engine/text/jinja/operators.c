// Python's arithmetic, within 64 bits.
#include "engine/text/jinja/operators.h"

#include <math.h>

#include "engine/text/jinja/format.h"
#include "engine/text/jinja/strings.h"
#include "engine/text/jinja/write.h"

const char *const jinja_operator_symbols[] = {
    "+", "-", "~", "*", "/", "//", "%", "**", "==", "!=", "<", "<=", ">", ">=", "in", "not in",
};

static bool power_overflows(int64_t base, int64_t exponent, int64_t *result)
{
    for (*result = 1; exponent > 0; exponent /= 2) {
        if ((exponent % 2 && __builtin_mul_overflow(*result, base, result)) ||
            (exponent > 1 && __builtin_mul_overflow(base, base, &base))) {
            return true;
        }
    }
    return false;
}

// Division rounds down, so a remainder has the sign of the divisor.
static bool integers_overflow(jinja_operator operation, int64_t a, int64_t b, int64_t *result)
{
    switch (operation) {
    case JINJA_ADD:
        return __builtin_add_overflow(a, b, result);
    case JINJA_SUBTRACT:
        return __builtin_sub_overflow(a, b, result);
    case JINJA_MULTIPLY:
        return __builtin_mul_overflow(a, b, result);
    case JINJA_POWER:
        return power_overflows(a, b, result);
    default:
        if (b == -1) {
            return __builtin_sub_overflow(0, operation == JINJA_REMAINDER ? 0 : a, result);
        }
        const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
        *result = operation == JINJA_REMAINDER ? a % b + rounded_up * b : a / b - rounded_up;
        return false;
    }
}

static double of_floats(jinja_run *run, jinja_operator operation, double a, double b)
{
    double result;

    switch (operation) {
    case JINJA_ADD:
        return a + b;
    case JINJA_SUBTRACT:
        return a - b;
    case JINJA_MULTIPLY:
        return a * b;
    case JINJA_DIVIDE:
        return a / b;
    case JINJA_POWER:
        result = pow(a, b);
        if (!isfinite(result) && isfinite(a) && isfinite(b)) {
            jinja_fail(run, "%g ** %g is no real number that a float can hold", a, b);
        }
        return result;
    default:
        jinja_spend(run, 16);
        result = fmod(a, b);
        result = result == 0 ? copysign(0, b) : (result < 0) != (b < 0) ? result + b : result;
        return operation == JINJA_REMAINDER ? result : copysign(round((a - result) / b), a / b);
    }
}

static jinja_value of_numbers(jinja_run *run, jinja_operator operation, jinja_value a,
                              jinja_value b)
{
    const bool divides = operation >= JINJA_DIVIDE && operation <= JINJA_REMAINDER;
    int64_t result;

    if (divides && !jinja_is_true(b)) {
        jinja_fail(run, "division by zero");
    }
    if (!jinja_is_whole(a) || !jinja_is_whole(b) || operation == JINJA_DIVIDE ||
        (operation == JINJA_POWER && b.integer < 0)) {
        return jinja_float(of_floats(run, operation, jinja_real_of(a), jinja_real_of(b)));
    }
    if (integers_overflow(operation, a.integer, b.integer, &result)) {
        jinja_refuse(run, "an integer of more than 64 bits");
    }
    return jinja_integer(result);
}

jinja_value jinja_negate(jinja_run *run, jinja_value number)
{
    if (number.kind == JINJA_FLOAT) {
        return jinja_float(-number.real);
    }
    return jinja_operate(run, JINJA_SUBTRACT, jinja_integer(0), number);
}

static bool is_sequence(jinja_value value)
{
    return value.kind == JINJA_STRING || value.kind == JINJA_LIST || value.kind == JINJA_TUPLE;
}

static jinja_value add_sequences(jinja_run *run, jinja_value a, jinja_value b)
{
    if (a.kind != JINJA_STRING) {
        memcpy(jinja_extend(run, &a, b.count), b.items, b.count * sizeof b);
        return a;
    }
    if (!a.is_markup && !b.is_markup) {
        return jinja_concatenate(run, a, b);
    }
    jinja_value markup = jinja_concatenate(run, jinja_escape(run, a), jinja_escape(run, b));
    markup.is_markup = true;
    return markup;
}

static jinja_value repeat(jinja_run *run, jinja_value sequence, int64_t times)
{
    jinja_value repeated = sequence;

    repeated.count = 0;
    for (int64_t i = 0; i < times && sequence.count > 0; i++) {
        repeated = add_sequences(run, repeated, sequence);
    }
    return repeated;
}

static bool contains(jinja_run *run, jinja_value whole, jinja_value part)
{
    if (whole.kind == JINJA_STRING) {
        return jinja_search(run, whole, jinja_need_string(run, part), false) >= 0;
    }
    if (whole.kind == JINJA_DICT) {
        return jinja_find(run, whole, part) != NULL;
    }
    const jinja_value list = jinja_items(run, whole);
    for (size_t i = 0; i < list.count; i++) {
        if (jinja_equal(run, list.items[i], part)) {
            return true;
        }
    }
    return false;
}

static bool compare(jinja_run *run, jinja_operator operation, jinja_value a, jinja_value b)
{
    switch (operation) {
    case JINJA_LESS:
        return jinja_less(run, a, b);
    case JINJA_GREATER:
        return jinja_less(run, b, a);
    case JINJA_LESS_OR_EQUAL:
        return jinja_less(run, a, b) || jinja_equal(run, a, b);
    case JINJA_GREATER_OR_EQUAL:
        return jinja_less(run, b, a) || jinja_equal(run, a, b);
    case JINJA_IN:
    case JINJA_NOT_IN:
        return contains(run, b, a) == (operation == JINJA_IN);
    default:
        return jinja_equal(run, a, b) == (operation == JINJA_EQUAL);
    }
}

jinja_value jinja_operate(jinja_run *run, jinja_operator operation, jinja_value a, jinja_value b)
{
    if (operation >= JINJA_EQUAL) {
        return jinja_boolean(compare(run, operation, a, b));
    }
    if (operation == JINJA_JOIN) {
        return jinja_concatenate(run, jinja_printed(run, a), jinja_printed(run, b));
    }
    if (jinja_is_number(a) && jinja_is_number(b)) {
        return of_numbers(run, operation, a, b);
    }
    if (operation == JINJA_ADD && is_sequence(a) && a.kind == b.kind) {
        return add_sequences(run, a, b);
    }
    if (operation == JINJA_MULTIPLY && is_sequence(a) && jinja_is_whole(b)) {
        return repeat(run, a, b.integer);
    }
    if (operation == JINJA_MULTIPLY && is_sequence(b) && jinja_is_whole(a)) {
        return repeat(run, b, a.integer);
    }
    if (operation == JINJA_REMAINDER && a.kind == JINJA_STRING) {
        return jinja_format_percent(run, a, b);
    }
    if (a.kind == JINJA_UNDEFINED || b.kind == JINJA_UNDEFINED) {
        jinja_wrong_kind(run, a.kind == JINJA_UNDEFINED ? a : b, "an operand");
    }
    jinja_fail(run, "'%s' does not work on %s and %s", jinja_operator_symbols[operation],
               jinja_kind_name(a), jinja_kind_name(b));
}
