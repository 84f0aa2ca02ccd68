// The JSON writers of numbers, against printf and against RFC 4648's examples.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "server/http/numbers.h"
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

static void check_round_trip(float value)
{
    td_write_float(&out, value);
    const char *text = take();

    if ((float)strtod(text, NULL) != value || !strchr(text, '.')) {
        ck_abort_msg("%a was written as %s", value, text);
    }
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

START_TEST(a_list_has_no_needless_digits)
{
    td_write_floats(&out, (const float[]){0, 1, -0.5f, 100, 0.1f, -0x1p-20f, 0x1p-40f}, 7);
    ck_assert_str_eq(take(), "[0.0,1.0,-0.5,100.0,0.100000001,-0.000000953674316,9.09494702e-13]");
    td_write_floats(&out, NULL, 0);
    ck_assert_str_eq(take(), "[]");
    td_write_count(&out, 0);
    td_write_count(&out, UINT64_MAX);
    ck_assert_str_eq(take(), "018446744073709551615");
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
    tcase_add_test(cases, a_list_has_no_needless_digits);
    tcase_add_loop_test(cases, base64_is_padded, 0, 5);
    suite_add_tcase(suite, cases);
    return suite;
}
