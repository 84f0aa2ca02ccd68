// A user's program of tensord_forward. test_forward_clients.py runs each case on the tiny model.
#include <math.h>

#include "c_cases.h"

enum {
    TIME = 3,
    WIDTH = 128,
    VOCABULARY = 601
};

static const int32_t ids[TIME + 1] = {5, 17, 300, 42};

static double logprob_of(const float *logits, int32_t id)
{
    double sum = 0;

    for (int i = 0; i < VOCABULARY; i++) {
        sum += exp((double)logits[i]);
    }
    return logits[id] - log(sum);
}

START_TEST(results_are_returned_or_kept)
{
    tensord_forward_options options = TENSORD_FORWARD_DEFAULTS;
    const tensord_result *plain;
    const tensord_result *score;
    float kept[TIME * WIDTH];
    tensord_tensor got;

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_forward(&call, client, tensord_tokens(ids, TIME), NULL, &error));
    OK(tensord_wait(&plain, call, &error));
    ck_assert_uint_eq(plain->hidden_state_count, 1);
    ck_assert_ptr_null(plain->logits);

    options.layers = (const int64_t[]){0, 2};
    options.layer_count = 2;
    options.logits = "last";
    options.keep = (const char *const[]){NULL, "last", NULL};
    options.keep_count = 3;
    OK(tensord_forward(&call, client, tensord_tokens(ids, TIME), &options, &error));
    OK(tensord_get(&got, client, "last", kept, sizeof kept, &error));
    ck_assert_mem_eq(kept, plain->hidden_states[0].data, sizeof kept);

    OK(tensord_wait(&result, call, &error));
    ck_assert_uint_eq(result->hidden_state_count, 2);
    ck_assert_ptr_nonnull(result->hidden_states[0].data);
    ck_assert_ptr_null(result->hidden_states[1].data);
    ck_assert_uint_eq(tensord_tensor_bytes(result->logits), VOCABULARY * sizeof(float));

    OK(tensord_score(&call, client, tensord_tokens(ids, TIME + 1), NULL, &error));
    OK(tensord_wait(&score, call, &error));
    ck_assert_double_eq_tol(logprob_of(result->logits->data, ids[TIME]), score->logprobs[TIME],
                            1e-4);
}
END_TEST

START_TEST(several_prompts_are_steered_as_a_score_and_a_reply_are)
{
    const float vector[WIDTH] = {9, -9, 4};
    const tensord_steering steering = {vector, WIDTH, 1};
    const tensord_prompt prompts[] = {tensord_text("a"), tensord_tokens(ids, TIME)};
    tensord_forward_options options = TENSORD_FORWARD_DEFAULTS;
    tensord_score_options scoring = TENSORD_SCORE_DEFAULTS;
    tensord_generate_options sampling = TENSORD_GENERATE_DEFAULTS;
    const tensord_result *other;

    options.steering = scoring.steering = sampling.steering = &steering;
    options.logits = "last";
    options.attentions = (const int64_t[]){-1};
    options.attention_count = 1;
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_forward_many(&call, client, prompts, 2, &options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_uint_eq(result->length_count, 2);
    ck_assert_int_eq(result->lengths[1], TIME);
    ck_assert_uint_eq(result->attention_count, 1);
    ck_assert_float_eq_tol(*(const float *)result->attentions[0].data, 1, 1e-6);

    const float *logits = (const float *)result->logits->data + VOCABULARY;
    OK(tensord_score(&call, client, tensord_tokens(ids, TIME + 1), &scoring, &error));
    OK(tensord_wait(&other, call, &error));
    ck_assert_double_eq_tol(logprob_of(logits, ids[TIME]), other->logprobs[TIME], 1e-4);

    sampling.max_tokens = 1;
    sampling.logprobs = true;
    OK(tensord_generate(&call, client, prompts[1], &sampling, &error));
    OK(tensord_wait(&other, call, &error));
    ck_assert_double_eq_tol(logprob_of(logits, other->tokens[0]), other->logprobs[0], 1e-4);

    OK(tensord_score(&call, client, tensord_tokens(ids, TIME + 1), NULL, &error));
    OK(tensord_wait(&other, call, &error));
    ck_assert_double_gt(fabs(logprob_of(logits, ids[TIME]) - other->logprobs[TIME]), 0.01);
}
END_TEST

START_TEST(a_failure_reaches_sync)
{
    tensord_forward_options options = TENSORD_FORWARD_DEFAULTS;

    options.model = "huge";
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_forward(NULL, client, tensord_text("Some text"), &options, &error));
    FAILS(tensord_sync(client, &error), TENSORD_NOT_FOUND);
}
END_TEST

int main(int argc, char **argv)
{
    const TTest *const cases[] = {results_are_returned_or_kept,
                                  several_prompts_are_steered_as_a_score_and_a_reply_are,
                                  a_failure_reaches_sync};

    return run_named_case(cases, sizeof cases / sizeof(const TTest *), argc, argv);
}
