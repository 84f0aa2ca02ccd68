// A user's program of libtensord's tensor calls. test_c_tensors.py runs each case.
#include <stdlib.h>

#include "c_cases.h"

static const tensord_tensor matrix = {TENSORD_F32, 2, {2, 2}, (const float[]){1, 2, 3, 4}};
static const tensord_tensor triple = {TENSORD_F32, 1, {3}, (const float[]){1, 2, 3}};
static tensord_tensor got;

static void expect_floats(const char *name, const float *expected, size_t count)
{
    float values[8] = {0};

    OK(tensord_get(&got, client, name, values, sizeof values, &error));
    ck_assert_uint_eq(tensord_tensor_bytes(&got), count * sizeof *values);
    ck_assert(memcmp(values, expected, count * sizeof *values) == 0);
}

static int64_t counter(const char *name)
{
    OK(tensord_submit(&call, client, "info", NULL, 0, &error));
    OK(tensord_wait(&result, call, &error));
    const tensord_value *stats = tensord_value_find(result->value, "stats");
    const int64_t value = tensord_value_integer(tensord_value_find(stats, name));
    tensord_release(call);
    return value;
}

static void fill(uint8_t *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        bytes[i] = (uint8_t)(i * 2654435761u >> 13 ^ size);
    }
}

START_TEST(outputs_are_kept_or_returned)
{
    const tensord_operation topk = {
        "topk",
        TENSORD_INPUTS(tensord_inline(&matrix)),
        TENSORD_ATTRIBUTES({"k", tensord_integer(1)}),
        TENSORD_KEEP("values", NULL),
    };

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_op(&call, client, &topk, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_uint_eq(result->output_count, 2);
    ck_assert_ptr_null(result->outputs[0].data);
    ck_assert_str_eq(tensord_dtype_name(result->outputs[1].dtype), "i64");
    ck_assert_int_eq(result->outputs[1].shape[0], 2);
    ck_assert_uint_eq((uintptr_t)result->outputs[1].data % sizeof(int64_t), 0);
    ck_assert(memcmp(result->outputs[1].data, (int64_t[]){1, 1}, 2 * sizeof(int64_t)) == 0);
    expect_floats("values", (float[]){2, 4}, 2);

    OK(tensord_put(NULL, client, "zeros", &(tensord_tensor){TENSORD_F32, 1, {3}, NULL}, &error));
    expect_floats("zeros", (float[3]){0}, 3);
    OK(tensord_free(NULL, client, (const char *[]){"values"}, 1, &error));
    FAILS(tensord_get(&got, client, "values", NULL, 0, &error), TENSORD_NOT_FOUND);
}
END_TEST

START_TEST(a_failure_spreads_and_is_reported_once)
{
    const tensord_operation bad = {
        "add",
        TENSORD_INPUTS(tensord_string("x"), tensord_inline(&triple)),
        TENSORD_KEEP("x"),
    };
    const tensord_operation next = {"relu", TENSORD_INPUTS(tensord_string("x"))};

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_put(NULL, client, "x", &matrix, &error));
    OK(tensord_op(NULL, client, &bad, &error));
    OK(tensord_op(&call, client, &next, &error));
    FAILS(tensord_wait(&result, call, &error), TENSORD_INVALID_ARGUMENT);
    ck_assert_ptr_nonnull(strstr(error.message, "add"));
    tensord_release(call);
    FAILS(tensord_sync(client, &error), TENSORD_INVALID_ARGUMENT);
    OK(tensord_sync(client, &error));

    OK(tensord_restore(NULL, client, (const char *[]){"x"}, 1, &error));
    expect_floats("x", matrix.data, 4);
}
END_TEST

START_TEST(bad_tensors_are_refused_at_once)
{
    const tensord_tensor bad[] = {
        {.rank = 1},
        {.dtype = TENSORD_F32, .rank = 9},
        {.dtype = TENSORD_F32, .rank = 1, .shape = {-1}},
    };
    float values[3];

    OK(tensord_connect(&client, NULL, &error));
    for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) {
        const tensord_operation op = {"relu", TENSORD_INPUTS(tensord_inline(&bad[i]))};
        FAILS(tensord_put(&call, client, "x", &bad[i], &error), TENSORD_INVALID_ARGUMENT);
        FAILS(tensord_op(&call, client, &op, &error), TENSORD_INVALID_ARGUMENT);
        ck_assert_ptr_null(call);
    }

    void *shared;
    OK(tensord_share(&shared, client, sizeof values, &error));
    OK(tensord_put(NULL, client, "x", &matrix, &error));
    FAILS(tensord_get(&got, client, "x", values, sizeof values, &error), TENSORD_TOO_LARGE);
    FAILS(tensord_get(&got, client, "x", shared, sizeof values, &error), TENSORD_TOO_LARGE);
    ck_assert_uint_eq(tensord_tensor_bytes(&got), 4 * sizeof(float));
    ck_assert_ptr_null(got.data);
}
END_TEST

static void round_trip(uint8_t *source, uint8_t *target, size_t size)
{
    const tensord_tensor tensor = {TENSORD_U8, 1, {(int64_t)size}, source};
    const tensord_operation join = {
        "concat",
        TENSORD_INPUTS(tensord_inline(&tensor), tensord_string("x")),
        TENSORD_KEEP("y"),
    };

    fill(source, size);
    memset(target, 0xEE, 2 * size + 1);
    OK(tensord_put(NULL, client, "x", &tensor, &error));
    OK(tensord_op(NULL, client, &join, &error));
    OK(tensord_get(&got, client, "y", target, 2 * size + 1, &error));
    ck_assert_int_eq(got.shape[0], 2 * size);
    ck_assert(memcmp(target, source, size) == 0 && memcmp(target + size, source, size) == 0);
    ck_assert_uint_eq(target[2 * size], 0xEE);
}

START_TEST(tensors_of_any_size_move)
{
    const size_t sizes[] = {0, 1, 600, 5000, 65536, 65537, 4 << 20, (4 << 20) + 1, (21 << 20) + 3};
    const size_t most = strtoul(getenv("MOST_BYTES") ?: "0", NULL, 10);
    uint8_t *heap = malloc(3 * most + 1);
    void *shared;

    ck_assert(heap && most > 0);
    OK(tensord_connect(&client, NULL, &error));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes && sizes[i] <= most; i++) {
        round_trip(heap, heap + most, sizes[i]);
    }
    ck_assert_int_eq(counter("shared_memory") > 0, getenv("SHARES") != NULL);

    tensord_cork(client);
    OK(tensord_share(&shared, client, 3 * most + 2, &error));
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes && sizes[i] <= most; i++) {
        round_trip((uint8_t *)shared + 1, (uint8_t *)shared + 1 + most, sizes[i]);
    }
    tensord_unshare(client, shared);
    OK(tensord_sync(client, &error));
    FAILS(tensord_get(&got, client, "~input0", NULL, 0, &error), TENSORD_NOT_FOUND);
    free(heap);
}
END_TEST

START_TEST(a_pipeline_stays_within_the_limits)
{
    const tensord_operation add = {
        "add",
        TENSORD_INPUTS(tensord_string("x"), tensord_integer(1)),
        TENSORD_KEEP("x"),
    };

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_put(NULL, client, "x", &triple, &error));
    for (int i = 0; i < 10000; i++) {
        if (i == 5000) {
            tensord_cork(client);
        }
        OK(tensord_op(NULL, client, &add, &error));
    }
    OK(tensord_uncork(client, &error));
    expect_floats("x", (float[]){10001, 10002, 10003}, 3);
    OK(tensord_sync(client, &error));
}
END_TEST

START_TEST(graphs_run)
{
    const tensord_operation nodes[] = {
        {"full",
         TENSORD_ATTRIBUTES({"shape", tensord_integers((int64_t[]){2, 2}, 2)},
                            {"dtype", tensord_string("f32")}, {"value", tensord_graph_input("c")}),
         TENSORD_KEEP("filled")},
        {"gemm", TENSORD_INPUTS(tensord_string("x"), tensord_string("filled")),
         TENSORD_ATTRIBUTES({"trans_a", tensord_boolean(true)}), TENSORD_KEEP("y")},
    };
    const tensord_graph graph = {"g", (const char *[]){"x", "c"}, 2, nodes,
                                 2,   (const char *[]){"y"},      1};

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_graph_define(NULL, client, &graph, &error));
    for (int c = 1; c <= 3; c++) {
        const tensord_operation run = {
            "g", TENSORD_INPUTS(tensord_inline(&matrix), tensord_real(c)), TENSORD_KEEP("y")};
        OK(tensord_graph_run(NULL, client, &run, &error));
        expect_floats("y", (float[]){4.0f * c, 4.0f * c, 6.0f * c, 6.0f * c}, 4);
    }
    OK(tensord_graph_free(NULL, client, "g", &error));
    OK(tensord_graph_run(&call, client, &(tensord_operation){.name = "g"}, &error));
    FAILS(tensord_wait(&result, call, &error), TENSORD_NOT_FOUND);
}
END_TEST

// The peer stalls when it is told to: once before it reads a range, and once in the middle of
// sending one. The library must let go of the caller's memory, and keep its place in the stream.
START_TEST(a_transfer_can_time_out)
{
    const size_t size = 16 << 20;
    tensord_connect_options options = TENSORD_CONNECT_DEFAULTS;
    uint8_t *bytes = calloc(size, 1);

    options.timeout_ms = 100;
    options.socket_only = true;
    OK(tensord_connect(&client, &options, &error));
    PATIENTLY(tensord_sync(client, &error), TENSORD_OK);

    order("clear");
    FAILS(tensord_put(NULL, client, "x", &(tensord_tensor){TENSORD_U8, 1, {size}, bytes}, &error),
          TENSORD_TIMED_OUT);
    free(bytes);
    order("set");
    PATIENTLY(tensord_sync(client, &error), TENSORD_OK);

    bytes = calloc(size, 1);
    for (bool had_begun = false; !had_begun;) { // on a busy machine it may time out before that
        order("clear");
        FAILS(tensord_get(&got, client, "x", bytes, size, &error), TENSORD_TIMED_OUT);
        had_begun = bytes[0] == 1;
        memset(bytes, 0, size);
        order("set");
        PATIENTLY(tensord_sync(client, &error), TENSORD_OK);
        ck_assert_ptr_null(memchr(bytes, 1, size));
    }
    free(bytes);
}
END_TEST

static tensord_status get_embedding(void)
{
    static float values[601 * 128];
    tensord_tensor embedding;

    OK(tensord_connect(&client, NULL, &error));
    return tensord_get(&embedding, client, "model:wte.weight", values, sizeof values, &error);
}

START_TEST(a_weight_is_read_from_one_model)
{
    OK(get_embedding());
}
END_TEST

START_TEST(a_weight_is_not_read_from_two_models)
{
    FAILS(get_embedding(), TENSORD_NOT_FOUND);
    ck_assert_ptr_nonnull(strstr(error.message, "was replaced"));
}
END_TEST

int main(int argc, char **argv)
{
    const TTest *const cases[] = {
        outputs_are_kept_or_returned,
        a_failure_spreads_and_is_reported_once,
        bad_tensors_are_refused_at_once,
        tensors_of_any_size_move,
        a_pipeline_stays_within_the_limits,
        graphs_run,
        a_transfer_can_time_out,
        a_weight_is_read_from_one_model,
        a_weight_is_not_read_from_two_models,
    };
    return run_named_case(cases, sizeof cases / sizeof(const TTest *), argc, argv);
}
