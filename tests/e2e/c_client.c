// A user's program of libtensord. test_c_client.py runs each case against the peer that it needs.
#include <math.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "c_cases.h"

static void ping(void)
{
    tensord_call *pinged;
    const tensord_result *pong;

    OK(tensord_submit(&pinged, client, "ping", NULL, 0, &error));
    PATIENTLY(tensord_wait(&pong, pinged, &error), TENSORD_OK);
    ck_assert_uint_eq(tensord_value_count(pong->value), 4);
    ck_assert_mem_eq(tensord_value_data(pong->value), "pong", 4);
    tensord_release(pinged);
}

// ---- Against the daemon ----

START_TEST(text_round_trips)
{
    static const char text[] = "caf\xC3\xA9\0 au lait";
    const tensord_result *tokens;

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_tokenize(&call, client, text, sizeof text - 1, NULL, &error));
    OK(tensord_wait(&tokens, call, &error));
    ck_assert_uint_eq(tokens->offsets[tokens->token_count - 1].end, sizeof text - 2);

    OK(tensord_detokenize(&call, client, tokens->tokens, tokens->token_count, NULL, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_uint_eq(result->text_size, sizeof text - 1);
    ck_assert_mem_eq(result->text, text, sizeof text);

    OK(tensord_detokenize(&call, client, NULL, 0, NULL, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_str_eq(result->text, "");
}
END_TEST

START_TEST(chunks_join_to_the_result)
{
    tensord_generate_options options = TENSORD_GENERATE_DEFAULTS;
    const tensord_result *chunk;
    size_t tokens = 0;
    size_t bytes = 0;

    options.stream = options.ignore_eos = options.has_seed = true;
    options.seed = 12345;
    options.top_logprobs = 3;
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_generate(&call, client, tensord_text("The"), &options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_uint_eq(result->token_count, 128);
    ck_assert_uint_eq(result->seed, 12345);
    ck_assert_str_eq(result->finish_reason, "length");

    while (tensord_next(&chunk, call, &error) == TENSORD_OK && chunk) {
        const size_t count = chunk->token_count;
        ck_assert_mem_eq(chunk->text, result->text + bytes, chunk->text_size);
        ck_assert_mem_eq(chunk->tokens, result->tokens + tokens, count * sizeof(int32_t));
        ck_assert_mem_eq(chunk->top_logprobs, result->top_logprobs + 3 * tokens,
                         3 * count * sizeof(tensord_token_value));
        tokens += count;
        bytes += chunk->text_size;
    }
    ck_assert_uint_eq(tokens, result->token_count);
    ck_assert_uint_eq(bytes, result->text_size);
}
END_TEST

START_TEST(scores_add_up)
{
    static const int32_t ids[] = {5, 6, 7};
    tensord_score_options options = TENSORD_SCORE_DEFAULTS;
    const tensord_result *continued;

    options.top_logprobs = 2;
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_score(&call, client, tensord_tokens(ids, 3), &options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert(isnan(result->logprobs[0]) && !result->offsets);
    ck_assert_uint_eq(result->count, 2);
    ck_assert_double_eq_tol(result->total, result->logprobs[1] + result->logprobs[2], 1e-5);
    ck_assert_double_eq_tol(log(result->perplexity), -result->total / 2, 1e-9);
    ck_assert_uint_eq(result->top_count, 2);
    ck_assert_int_eq(result->top_logprobs[0].id, -1);
    ck_assert_float_ge(result->top_logprobs[2].value, result->logprobs[1]);

    options.context = tensord_tokens(ids, 1);
    OK(tensord_score(&call, client, tensord_tokens(ids + 1, 2), &options, &error));
    OK(tensord_wait(&continued, call, &error));
    ck_assert_double_eq_tol(continued->total, result->total, 1e-3);
}
END_TEST

START_TEST(a_score_names_its_model)
{
    const tensord_result *info;

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_submit(&call, client, "info", NULL, 0, &error));
    OK(tensord_wait(&info, call, &error));
    const tensord_value *model = tensord_value_at(tensord_value_find(info->value, "models"), 0);
    const tensord_value *wanted = tensord_value_find(model, "fingerprint");

    OK(tensord_score(&call, client, tensord_text("The cat"), NULL, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_uint_gt(tensord_value_count(wanted), 0);
    ck_assert_uint_eq(strlen(result->fingerprint), tensord_value_count(wanted));
    ck_assert_mem_eq(result->fingerprint, tensord_value_data(wanted), tensord_value_count(wanted));
}
END_TEST

START_TEST(values_can_be_walked)
{
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_submit(&call, client, "info", NULL, 0, &error));
    OK(tensord_wait(&result, call, &error));

    const tensord_value *models = tensord_value_find(result->value, "models");
    const tensord_value *model = tensord_value_at(models, 0);
    ck_assert_int_eq(tensord_value_kind(models), TENSORD_LIST);
    ck_assert_int_eq(tensord_value_integer(tensord_value_find(model, "layers")), 2);
    ck_assert_double_eq(tensord_value_real(tensord_value_find(model, "layers")), 2);
    ck_assert_mem_eq(tensord_value_data(tensord_value_key(model, 0)), "name", 4);
    ck_assert_ptr_null(tensord_value_find(tensord_value_at(models, 1), "layers"));
    ck_assert_ptr_null(tensord_value_key(models, 0));
}
END_TEST

START_TEST(a_bad_call_fails_alone)
{
    tensord_generate_options options = TENSORD_GENERATE_DEFAULTS;

    options.top_p = 2;
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_generate(&call, client, tensord_text("The"), &options, &error));
    FAILS(tensord_next(&result, call, &error), TENSORD_INVALID_ARGUMENT);
    ck_assert_str_eq(error.code, "invalid_argument");
    ck_assert_ptr_nonnull(strstr(error.message, "top_p"));
    ck_assert_int_eq(tensord_wait(NULL, call, NULL), TENSORD_INVALID_ARGUMENT);

    FAILS(tensord_submit(&call, client, "ping", "\x81\xA1", 2, &error), TENSORD_INVALID_ARGUMENT);
    ck_assert_ptr_null(call);
    ping();
}
END_TEST

START_TEST(options_of_other_versions)
{
    struct {
        tensord_generate_options known;
        int64_t added;
    } newer = {TENSORD_GENERATE_DEFAULTS, 0};
    tensord_generate_options older = TENSORD_GENERATE_DEFAULTS;
    const tensord_prompt prompt = tensord_text("The");

    OK(tensord_connect(&client, NULL, &error));
    older.size = offsetof(tensord_generate_options, top_logprobs);
    older.top_logprobs = -1; // beyond its end, so never read
    OK(tensord_generate(&call, client, prompt, &older, &error));
    OK(tensord_wait(NULL, call, &error));

    newer.known.size = sizeof newer;
    OK(tensord_generate(&call, client, prompt, &newer.known, &error));
    newer.added = 1;
    FAILS(tensord_generate(&call, client, prompt, &newer.known, &error), TENSORD_UNSUPPORTED);
    older.size = 0;
    FAILS(tensord_generate(&call, client, prompt, &older, &error), TENSORD_INVALID_ARGUMENT);
}
END_TEST

// ---- Against scripted peers ----

START_TEST(a_deep_pipeline_does_not_deadlock)
{
    static tensord_call *calls[1000];
    static char text[16000];

    OK(tensord_connect(&client, NULL, &error));
    for (int round = 0; round < 2; round++) {
        for (int i = 0; i < 1000; i++) {
            snprintf(text, sizeof text, "%d", i);
            OK(tensord_tokenize(&calls[i], client, text, sizeof text, NULL, &error));
        }
        for (int i = 999; i >= 0; i--) {
            OK(tensord_wait(&result, calls[i], &error));
            ck_assert_uint_eq(result->text_size, sizeof text);
            ck_assert_int_eq(strtol(result->text, NULL, 10), i);
            tensord_release(calls[i]);
        }
    }
}
END_TEST

START_TEST(every_model_call_takes_a_salt)
{
    tensord_generate_options generate = TENSORD_GENERATE_DEFAULTS;
    tensord_score_options score = TENSORD_SCORE_DEFAULTS;
    tensord_text_options text = TENSORD_TEXT_DEFAULTS;
    tensord_forward_options forward = TENSORD_FORWARD_DEFAULTS;

    generate.cache_salt = score.cache_salt = text.cache_salt = forward.cache_salt = "ann";
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_generate(&call, client, tensord_text("a"), &generate, &error));
    OK(tensord_score(&call, client, tensord_text("a"), &score, &error));
    OK(tensord_tokenize(&call, client, "a", 1, &text, &error));
    OK(tensord_detokenize(&call, client, NULL, 0, &text, &error));
    OK(tensord_forward(&call, client, tensord_text("a"), &forward, &error));
    OK(tensord_wait(NULL, call, &error));
}
END_TEST

static void *interrupt(void *unused)
{
    tensord_interrupt(client);
    return unused;
}

START_TEST(waits_and_calls_can_be_ended)
{
    tensord_generate_options options = TENSORD_GENERATE_DEFAULTS;
    pthread_t thread;

    options.stream = true;
    connect_with_timeout(20);
    OK(tensord_generate(&call, client, tensord_text("The"), &options, &error));
    PATIENTLY(tensord_next(&result, call, &error), TENSORD_OK);
    FAILS(tensord_next(&result, call, &error), TENSORD_TIMED_OUT);

    ck_assert_int_eq(pthread_create(&thread, NULL, interrupt, NULL), 0);
    PATIENTLY(tensord_wait(&result, call, &error), TENSORD_INTERRUPTED);
    pthread_join(thread, NULL);
    tensord_cancel(call);
    PATIENTLY(tensord_wait(&result, call, &error), TENSORD_CANCELLED);
    tensord_release(call);

    // The id of a call that is released while open must not pass to the ping.
    OK(tensord_generate(&call, client, tensord_text("The"), &options, &error));
    tensord_release(call);
    ping();
}
END_TEST

START_TEST(news_is_tolerated)
{
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_submit(&call, client, "ping", NULL, 0, &error));
    FAILS(tensord_wait(&result, call, &error), TENSORD_UNKNOWN);
    ck_assert_str_eq(error.code, "new_code");
    ck_assert_str_eq(error.message, "why");
}
END_TEST

// The peer ends the connection while a large request is being written, which must raise no SIGPIPE.
START_TEST(the_end_fails_every_call)
{
    static char text[8 << 20];
    const char *reason = getenv("EXPECTED_REASON");
    tensord_connect_options options = TENSORD_CONNECT_DEFAULTS;
    tensord_call *large;

    options.reconnect_timeout_ms = 0;
    OK(tensord_connect(&client, &options, &error));
    OK(tensord_submit(&call, client, "ping", NULL, 0, &error));
    OK(tensord_tokenize(&large, client, text, sizeof text, NULL, &error));
    const tensord_status status = tensord_wait(&result, large, &error);
    ck_assert_msg(status && reason && strstr(error.message, reason), "%s", error.message);
    FAILS(tensord_wait(&result, call, &error), status);
    FAILS(tensord_submit(&call, client, "ping", NULL, 0, &error), status);
    tensord_release(large);
}
END_TEST

START_TEST(stats_come_when_asked_for)
{
    tensord_score_options options = TENSORD_SCORE_DEFAULTS;

    options.stats = TENSORD_STAT_RANK | TENSORD_STAT_VARIANCE;
    options.top_logprobs = 1;
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_score(&call, client, tensord_text("The cat sat"), &options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert(!result->entropy && result->token_count > 2);
    ck_assert(result->rank[0] == 0 && isnan(result->variance[0]));
    const tensord_value *ranks = tensord_value_find(result->value, "rank");
    for (size_t i = 1; i < result->token_count; i++) {
        ck_assert_int_eq(result->rank[i], tensord_value_integer(tensord_value_at(ranks, i)));
        ck_assert((result->rank[i] == 1) == (result->top_logprobs[i].id == result->tokens[i]));
        ck_assert(result->variance[i] > 0);
    }

    const tensord_result *packed;
    tensord_call *other;
    const size_t count = result->token_count;

    options.packed = true;
    OK(tensord_score(&other, client, tensord_text("The cat sat"), &options, &error));
    OK(tensord_wait(&packed, other, &error));
    ck_assert(!packed->entropy && packed->token_count == count && packed->top_count == 1);
    ck_assert_mem_eq(packed->tokens, result->tokens, count * sizeof *result->tokens);
    ck_assert_mem_eq(packed->offsets, result->offsets, count * sizeof *result->offsets);
    ck_assert_mem_eq(packed->logprobs, result->logprobs, count * sizeof *result->logprobs);
    ck_assert_mem_eq(packed->rank, result->rank, count * sizeof *result->rank);
    ck_assert_mem_eq(packed->variance, result->variance, count * sizeof *result->variance);
    ck_assert_mem_eq(packed->top_logprobs, result->top_logprobs,
                     count * sizeof *result->top_logprobs);
    tensord_release(other);

    options.stats = 8;
    FAILS(tensord_score(&call, client, tensord_text("a"), &options, &error), TENSORD_UNSUPPORTED);
    options.size = offsetof(tensord_score_options, stats); // a program from before there were any
    OK(tensord_score(&call, client, tensord_text("The cat"), &options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert(!result->rank && !result->entropy && !result->variance);
}
END_TEST

int main(int argc, char **argv)
{
    const TTest *const cases[] = {
        text_round_trips,
        chunks_join_to_the_result,
        scores_add_up,
        stats_come_when_asked_for,
        a_score_names_its_model,
        every_model_call_takes_a_salt,
        values_can_be_walked,
        a_bad_call_fails_alone,
        options_of_other_versions,
        a_deep_pipeline_does_not_deadlock,
        waits_and_calls_can_be_ended,
        news_is_tolerated,
        the_end_fails_every_call,
    };
    return run_named_case(cases, sizeof cases / sizeof(const TTest *), argc, argv);
}
