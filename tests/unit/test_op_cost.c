// Estimates of ops on an A100: the largest documented calls pass the default limit, and calls that
// take a slow path for minutes do not.
#include "kernels/ops/cost.h"
#include "tests/unit/suite.h"

#define LIMIT 5.0
#define HUGE_COUNT (((int64_t)1 << 31) + 4099)
#define M (1 << 20)

// clang-format off
#define T(type, ...) {.dtype = TD_##type, .shape = {sizeof((int64_t[]){__VA_ARGS__}) / 8, {__VA_ARGS__}}}
#define A(name, value) {{#name, sizeof #name - 1}, TD_GIVEN_INTEGER, .integer = (value)}
// clang-format on

typedef struct {
    td_op_id op;
    td_tensor inputs[3];
    td_given_attribute attributes[2];
} example;

static double seconds_of(const example *given, int double_ratio)
{
    const td_device_speed speed = td_gpu_speed(108, double_ratio);
    const td_op *op = td_op_at(given->op);
    const size_t count = !!given->attributes[0].name.data + !!given->attributes[1].name.data;
    td_op_call call = {given->op, given->inputs, .input_count = op->input_count};
    td_error error = {0};

    ck_assert_msg(!td_op_read_attributes(&call.attributes, op, given->attributes, count, &error) &&
                      !td_op_check(&call, &error),
                  "%s", error.message);
    return td_op_seconds(&call, &speed);
}

START_TEST(large_calls_are_within_the_limit)
{
    const example examples[] = {
        {TD_OP_cholesky, .inputs = {T(F32, 32768, 32768)}},
        {TD_OP_cholesky, .inputs = {T(F64, 32768, 32768)}},
        {TD_OP_gemm, .inputs = {T(BF16, 65536, 65536), T(BF16, 65536, 65536)}},
        {TD_OP_gemm, .inputs = {T(F32, 16384, 16384), T(F32, 16384, 16384)}},
        {TD_OP_gemm, .inputs = {T(BF16, 131073, 16384), T(BF16, 16384)}},
        {TD_OP_gemm, .inputs = {T(I32, 4096, 4096), T(I32, 4096, 4096)}},
        {TD_OP_attention, .inputs = {T(BF16, 1, 32, 65536, 128), T(BF16, 1, 32, 65536, 128),
                                     T(BF16, 1, 32, 65536, 128)}},
        {TD_OP_conv, .inputs = {T(BF16, 8, 1024, 64, 64), T(BF16, 512, 1024, 3, 3)}},
        {TD_OP_conv, {T(F32, 64, 256, 128, 128), T(F32, 256, 1, 7, 7)}, {A(groups, 256)}},
        {TD_OP_sort, .inputs = {T(U8, HUGE_COUNT / 1031 + 4099, 1031)}},
        {TD_OP_add, .inputs = {T(U8, HUGE_COUNT), T(U8, HUGE_COUNT)}},
        {TD_OP_argmax, .inputs = {T(U8, HUGE_COUNT)}},
        {TD_OP_softmax, .inputs = {T(BF16, HUGE_COUNT)}},
        {TD_OP_transpose, .inputs = {T(U8, HUGE_COUNT / 2928, 48, 61)}},
        {TD_OP_gemm, .inputs = {T(I32, 0, M), T(I32, M, M)}},
    };

    for (size_t i = 0; i < TD_COUNT(examples); i++) {
        ck_assert_msg(seconds_of(&examples[i], 2) < LIMIT, "example %zu", i);
    }
}
END_TEST

START_TEST(slow_paths_are_past_it)
{
    const example examples[] = {
        {TD_OP_gemm, .inputs = {T(I32, 16384, 16384), T(I32, 16384, 16384)}},
        {TD_OP_gemm, .inputs = {T(I32, 1 << 30), T(I32, 1 << 30)}},
        {TD_OP_gemm, .inputs = {T(F32, 2048, 1, 2048, 1, 1), T(F32, 2048, 1, 1, 1)}},
        {TD_OP_attention,
         .inputs = {T(BF16, 1, 1, M, 4), T(BF16, 1, 1, M, 4), T(BF16, 1, 1, M, 4)}},
        {TD_OP_conv, .inputs = {T(F64, 1, 1, 2 * M), T(F64, 1, 1, M)}},
        {TD_OP_avg_pool, {T(F32, 1, 1, 2 * M)}, {A(kernel_size, M), A(stride, 1)}},
        {TD_OP_avg_pool, {T(F64, 1, 1, 256 * M)}, {A(kernel_size, 256 * M)}},
        {TD_OP_sort, .inputs = {T(F64, 3 * HUGE_COUNT)}},
        {TD_OP_cholesky_solve, .inputs = {T(F64, 65536, 65536), T(F64, 65536, 65536)}},
    };

    for (size_t i = 0; i < TD_COUNT(examples); i++) {
        ck_assert_msg(seconds_of(&examples[i], 2) > LIMIT, "example %zu", i);
    }
}
END_TEST

START_TEST(f64_counts_for_more_on_a_card_that_is_slow_at_it)
{
    const example product = {TD_OP_gemm, .inputs = {T(F64, 16384, 16384), T(F64, 16384, 16384)}};

    ck_assert(seconds_of(&product, 2) < LIMIT);
    ck_assert(seconds_of(&product, 64) > LIMIT);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("op cost");
    TCase *cases = tcase_create("op cost");

    tcase_add_test(cases, large_calls_are_within_the_limit);
    tcase_add_test(cases, slow_paths_are_past_it);
    tcase_add_test(cases, f64_counts_for_more_on_a_card_that_is_slow_at_it);
    suite_add_tcase(suite, cases);
    return suite;
}
