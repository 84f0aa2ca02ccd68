// A user's program whose daemon goes away. test_c_reconnect.py gives each case its peer.
#include "c_cases.h"

#define LOST(call)                                                                                 \
    do {                                                                                           \
        FAILS(call, TENSORD_UNAVAILABLE);                                                          \
        says("kept tensors, graphs and regions were lost");                                        \
    } while (0)

static void says(const char *text)
{
    ck_assert_msg(strstr(error.message, text), "%s", error.message);
}

static void connect_with(int64_t reconnect_timeout_ms, int64_t retries)
{
    tensord_connect_options options = TENSORD_CONNECT_DEFAULTS;

    options.reconnect_timeout_ms = reconnect_timeout_ms;
    options.retries = retries;
    OK(tensord_connect(&client, &options, &error));
}

static tensord_status ask(const char *method)
{
    const tensord_status status = tensord_submit(&call, client, method, NULL, 0, &error);
    return status ? status : tensord_wait(&result, call, &error);
}

static void start_stream(void)
{
    tensord_generate_options options = TENSORD_GENERATE_DEFAULTS;

    options.stream = options.ignore_eos = options.logprobs = true;
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_generate(&call, client, tensord_text("The"), &options, &error));
}

// ---- Real daemons ----

START_TEST(a_call_waits_for_the_next_daemon)
{
    connect_with_timeout(20);
    order("kill");
    tensord_cork(client); // so that only the waits can time out
    OK(tensord_score(&call, client, tensord_text("The cat sat"), NULL, &error));
    FAILS(tensord_wait(&result, call, &error), TENSORD_TIMED_OUT);
    order("start");
    PATIENTLY(tensord_wait(&result, call, &error), TENSORD_OK);
    ck_assert_uint_gt(result->count, 0);
    ck_assert(!tensord_tensors_lost(client));

    order("restart"); // a call that is never repeated must not go to the dead one
    OK(tensord_unload(&call, client, "tiny", &error));
    PATIENTLY(tensord_wait(NULL, call, &error), TENSORD_OK);
}
END_TEST

START_TEST(it_gives_up_in_time_and_recovers_later)
{
    connect_with(100, 5);
    order("kill");
    for (int i = 0; i < 2; i++) {
        FAILS(ask("ping"), TENSORD_UNAVAILABLE);
        says("no daemon took over within 100 ms");
    }
    order("start");
    while (ask("ping") != TENSORD_OK) { // a busy machine may take longer than that to answer
        says("did not answer");
    }
}
END_TEST

START_TEST(tensors_are_lost_until_that_is_accepted)
{
    enum {
        COUNT = 1 << 16
    }; // too large for a message, so it goes through a region
    static float values[COUNT];
    const tensord_tensor plain = {TENSORD_F32, 1, {COUNT}, values};
    tensord_tensor fetched;
    float *shared;

    values[COUNT - 1] = 7;
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_share((void **)&shared, client, sizeof values, &error));
    OK(tensord_put(NULL, client, "x", &plain, &error));
    OK(tensord_get(&fetched, client, "x", shared, sizeof values, &error));

    order("restart");
    LOST(tensord_get(&fetched, client, "x", NULL, 0, &error));
    OK(ask("ping"));
    ck_assert(tensord_tensors_lost(client));
    LOST(tensord_put(NULL, client, "y", &plain, &error));
    LOST(tensord_graph_free(NULL, client, "graph", &error));
    LOST(tensord_sync(client, &error));

    tensord_accept_loss(client);
    ck_assert(!tensord_tensors_lost(client));
    FAILS(tensord_get(&fetched, client, "x", NULL, 0, &error), TENSORD_NOT_FOUND);
    values[COUNT - 1] = 0;
    OK(tensord_put(NULL, client, "x", &(tensord_tensor){TENSORD_F32, 1, {COUNT}, shared}, &error));
    OK(tensord_get(&fetched, client, "x", values, sizeof values, &error));
    ck_assert_float_eq(values[COUNT - 1], 7);
    OK(tensord_sync(client, &error));

    OK(ask("info"));
    const tensord_value *stats = tensord_value_find(result->value, "stats");
    ck_assert_int_gt(tensord_value_integer(tensord_value_find(stats, "shared_memory")), 0);
}
END_TEST

START_TEST(the_token_is_read_and_shown_again)
{
    tensord_connect_options options = TENSORD_CONNECT_DEFAULTS;

    OK(tensord_connect(&client, NULL, &error));
    order("change_token");
    OK(ask("ping"));
    disconnect();

    options.token = "changed once";
    OK(tensord_connect(&client, &options, &error));
    order("change_token");
    FAILS(ask("ping"), TENSORD_UNAUTHENTICATED);
}
END_TEST

// ---- Connections that are cut ----

START_TEST(a_stream_gives_each_token_once)
{
    const tensord_result *chunk;
    size_t tokens = 0;
    size_t bytes = 0;

    start_stream();
    OK(tensord_wait(&result, call, &error));
    while (tensord_next(&chunk, call, &error) == TENSORD_OK && chunk) {
        const tensord_value *logprobs = tensord_value_find(chunk->value, "logprobs");
        ck_assert_uint_le(tokens + chunk->token_count, result->token_count);
        ck_assert_mem_eq(chunk->text, result->text + bytes, chunk->text_size);
        ck_assert_mem_eq(chunk->tokens, result->tokens + tokens,
                         chunk->token_count * sizeof(int32_t));
        ck_assert_uint_eq(tensord_value_count(logprobs), chunk->token_count);
        tokens += chunk->token_count;
        bytes += chunk->text_size;
    }
    ck_assert_uint_eq(tokens, result->token_count);
    ck_assert_uint_eq(bytes, result->text_size);
}
END_TEST

START_TEST(each_call_of_a_pipeline_gets_its_own_answer)
{
    tensord_call *calls[200];

    OK(tensord_connect(&client, NULL, &error));
    for (int32_t i = 0; i < 200; i++) {
        OK(tensord_score(&calls[i], client, tensord_tokens((int32_t[]){i, 1}, 2), NULL, &error));
    }
    for (int32_t i = 0; i < 200; i++) {
        OK(tensord_wait(&result, calls[i], &error));
        ck_assert_int_eq(result->tokens[0], i);
    }
}
END_TEST

START_TEST(a_transfer_fails_and_the_client_goes_on)
{
    static char bytes[8 << 20];
    tensord_tensor fetched;

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_put(NULL, client, "x", &(tensord_tensor){TENSORD_U8, 1, {sizeof bytes}, NULL},
                   &error));
    LOST(tensord_get(&fetched, client, "x", bytes, sizeof bytes, &error));
    OK(ask("ping"));
}
END_TEST

// ---- Scripted peers ----

START_TEST(a_repeat_may_be_chunked_differently)
{
    start_stream();
    OK(tensord_next(&result, call, &error));
    ck_assert(result->text_size == 0 && result->token_count == 1);
    OK(tensord_next(&result, call, &error));
    ck_assert_str_eq(result->text, "ab");
    ck_assert(result->token_count == 1 && result->tokens[0] == 2 && result->logprobs[0] == -2);
    OK(tensord_next(&result, call, &error));
    ck_assert_ptr_null(result);
}
END_TEST

START_TEST(a_stream_is_never_spliced)
{
    start_stream();
    OK(tensord_next(&result, call, &error));
    ck_assert_str_eq(result->text, "a");
    FAILS(tensord_next(&result, call, &error), TENSORD_UNAVAILABLE);
    says("did not repeat its start");
}
END_TEST

START_TEST(a_stream_has_one_model)
{
    start_stream();
    OK(tensord_next(&result, call, &error));
    ck_assert_str_eq(result->text, "a");
    FAILS(tensord_next(&result, call, &error), TENSORD_UNAVAILABLE);
    says("has another model");
}
END_TEST

START_TEST(retries_are_counted)
{
    connect_with(30000, 2);
    FAILS(ask("score"), TENSORD_UNAVAILABLE);
    says("closed the connection");
}
END_TEST

START_TEST(unload_is_not_repeated)
{
    OK(tensord_connect(&client, NULL, &error));
    FAILS(ask("unload"), TENSORD_UNAVAILABLE);
    OK(ask("ping"));
}
END_TEST

START_TEST(a_stopping_daemon_finishes_its_calls)
{
    tensord_call *slow;

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_submit(&slow, client, "generate", NULL, 0, &error));
    OK(ask("score"));
    ck_assert_mem_eq(tensord_value_data(result->value), "new", 3);
    OK(tensord_wait(&result, slow, &error));
    ck_assert_mem_eq(tensord_value_data(result->value), "old", 3);
}
END_TEST

START_TEST(a_wait_for_the_next_daemon_can_be_ended)
{
    connect_with_timeout(100);
    FAILS(ask("score"), TENSORD_TIMED_OUT);
    tensord_interrupt(client);
    PATIENTLY(tensord_wait(NULL, call, &error), TENSORD_INTERRUPTED);
    tensord_cancel(call);
    PATIENTLY(tensord_wait(NULL, call, &error), TENSORD_CANCELLED);
}
END_TEST

START_TEST(a_handshake_can_time_out)
{
    tensord_connect_options options = TENSORD_CONNECT_DEFAULTS;

    options.timeout_ms = 50;
    FAILS(tensord_connect(&client, &options, &error), TENSORD_TIMED_OUT);
}
END_TEST

START_TEST(the_next_certificate_is_verified_too)
{
    connect_with(500, 5);
    OK(ask("ping"));
    order("replace");
    FAILS(ask("score"), TENSORD_UNAVAILABLE);
    says("no daemon took over");
}
END_TEST

START_TEST(bad_settings_are_refused)
{
    tensord_connect_options options = TENSORD_CONNECT_DEFAULTS;

    options.retries = -1;
    FAILS(tensord_connect(&client, &options, &error), TENSORD_INVALID_ARGUMENT);
    says("0 or more");
}
END_TEST

int main(int argc, char **argv)
{
    const TTest *const cases[] = {
        a_call_waits_for_the_next_daemon,
        it_gives_up_in_time_and_recovers_later,
        tensors_are_lost_until_that_is_accepted,
        the_token_is_read_and_shown_again,
        a_stream_gives_each_token_once,
        each_call_of_a_pipeline_gets_its_own_answer,
        a_transfer_fails_and_the_client_goes_on,
        a_repeat_may_be_chunked_differently,
        a_stream_is_never_spliced,
        a_stream_has_one_model,
        retries_are_counted,
        unload_is_not_repeated,
        a_stopping_daemon_finishes_its_calls,
        a_wait_for_the_next_daemon_can_be_ended,
        a_handshake_can_time_out,
        the_next_certificate_is_verified_too,
        bad_settings_are_refused,
    };
    return run_named_case(cases, sizeof cases / sizeof(const TTest *), argc, argv);
}
