// The JSON writers of numbers, against printf and against RFC 4648's examples.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/core/json_number.h"
#include "server/http/base64.h"
#include "tests/unit/suite.h"

static td_buffer out;

static const char *take(void)
{
    td_buffer_append(&out, "", 1);
    td_buffer_truncate(&out, 0);
    return out.data;
}

static void release(void)
{
    td_buffer_free(&out);
}

static void check_text(const char *text, float value)
{
    if ((float)strtod(text, NULL) != value || !strchr(text, '.')) {
        ck_abort_msg("%a was written as %s", value, text);
    }
}

static void check_round_trip(float value)
{
    td_write_real(&out, value);
    check_text(take(), value);
    td_write_floats(&out, &value, 1);
    check_text(take() + 1, value);
}

START_TEST(a_float_reads_back_as_itself)
{
    for (uint32_t bits = 0; bits < 0x7F800000; bits += 20011) {
        float value;

        memcpy(&value, &bits, sizeof value);
        check_round_trip(value);
        check_round_trip(-value);
    }
    for (int exponent = -10; exponent <= 10; exponent++) {
        const float power = (float)pow(10, exponent);

        check_round_trip(nextafterf(power, 0));
        check_round_trip(power);
        check_round_trip(nextafterf(power, INFINITY));
    }
}
END_TEST

START_TEST(a_long_list_has_each_value_as_it_is_alone)
{
    float values[1000];
    td_buffer list = {0};

    for (size_t i = 0; i < TD_COUNT(values); i++) {
        values[i] = sinf((float)i) * powf(10, 1 - (float)(i % 9));
        td_write(&out, i == 0 ? "[" : ",");
        td_write_real(&out, values[i]);
    }
    td_write(&out, "]");
    td_write_floats(&list, values, TD_COUNT(values));
    td_buffer_append(&list, "", 1);
    ck_assert(strcmp(list.data, take()) == 0);
    td_buffer_free(&list);
}
END_TEST

START_TEST(a_list_has_no_needless_digits)
{
    td_write_floats(&out, (const float[]){0, 1, -0.5f, 100, 0.1f, -0x1p-20f, 0x1p-40f}, 7);
    ck_assert_str_eq(take(), "[0.0,1.0,-0.5,100.0,0.100000001,-0.000000953674316,9.09494702e-13]");
    td_write_floats(&out, NULL, 0);
    ck_assert_str_eq(take(), "[]");
}
END_TEST

START_TEST(a_double_is_rounded_to_nine_digits)
{
    static const struct {
        double value;
        const char *text;
    } cases[] = {
        {-1234.56789012, "-1234.56789"},
        {12345670, "12345670.0"},
        {9.9999999999, "1.00000000e+01"},
        {-123456789012.34, "-123456789012.3"},
        {1e300, "1.00000000e+300"},
        {NAN, "null"},
        {-INFINITY, "null"},
    };

    for (size_t i = 0; i < TD_COUNT(cases); i++) {
        td_write_real(&out, cases[i].value);
        ck_assert_str_eq(take(), cases[i].text);
    }
}
END_TEST

START_TEST(a_count_is_as_printf_has_it)
{
    for (uint64_t count = UINT64_MAX;; count = count > 1100 ? count / 3 * 2 : count - 1) {
        char expected[TD_NUMBER_ROOM];

        snprintf(expected, sizeof expected, "%llu", (unsigned long long)count);
        td_write_count(&out, count);
        ck_assert_str_eq(take(), expected);
        if (count == 0) {
            break;
        }
    }
}
END_TEST

START_TEST(base64_is_padded)
{
    static const char *const expected[] = {"\"\"", "\"Zg==\"", "\"Zm8=\"", "\"Zm9v\"",
                                           "\"Zm9vYg==\""};

    td_write_base64(&out, "foob", (size_t)_i);
    ck_assert_str_eq(take(), expected[_i]);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("numbers");
    TCase *cases = tcase_create("numbers");

    tcase_add_checked_fixture(cases, NULL, release);
    tcase_add_test(cases, a_float_reads_back_as_itself);
    tcase_add_test(cases, a_long_list_has_each_value_as_it_is_alone);
    tcase_add_test(cases, a_list_has_no_needless_digits);
    tcase_add_test(cases, a_double_is_rounded_to_nine_digits);
    tcase_add_test(cases, a_count_is_as_printf_has_it);
    tcase_add_loop_test(cases, base64_is_padded, 0, 5);
    suite_add_tcase(suite, cases);
    return suite;
}
