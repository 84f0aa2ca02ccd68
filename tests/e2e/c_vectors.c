// A user's program of tensord_embed and tensord_rerank. test_vector_clients.py runs each case on a
// daemon with a tiny embedder and a tiny reranker.
#include <math.h>
#include <string.h>

#include "c_cases.h"

enum {
    COUNT = 3,
    WIDTH = 64,
    LONG_SIZE = 4000
};

static tensord_prompt long_text(void)
{
    static char text[LONG_SIZE + 1];

    for (int i = 0; i < LONG_SIZE; i++) {
        text[i] = i % 2 ? ' ' : 'a';
    }
    return tensord_text(text);
}

static double length_of(const float *vector, int width)
{
    double sum = 0;

    for (int i = 0; i < width; i++) {
        sum += (double)vector[i] * vector[i];
    }
    return sqrt(sum);
}

START_TEST(texts_and_ids_become_vectors)
{
    tensord_embed_options options = TENSORD_EMBED_DEFAULTS;
    const tensord_result *ids;

    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_tokenize(&call, client, "the cat", strlen("the cat"), NULL, &error));
    OK(tensord_wait(&ids, call, &error));

    const tensord_prompt inputs[COUNT] = {tensord_text("the cat"), long_text(),
                                          tensord_tokens(ids->tokens, ids->token_count)};
    OK(tensord_embed(&call, client, inputs, COUNT, NULL, &error));
    FAILS(tensord_wait(&result, call, &error), TENSORD_TOO_LARGE);

    options.truncate = options.has_normalize = options.normalize = true;
    options.dimensions = 8;
    OK(tensord_embed(&call, client, inputs, COUNT, &options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_int_eq(result->embeddings->shape[0], COUNT);
    ck_assert_int_eq(result->embeddings->shape[1], 8);
    ck_assert_uint_eq(result->truncated_count, 1);
    ck_assert_uint_eq(result->truncated[0], 1);
    ck_assert_uint_gt(result->prompt_tokens, 2 * ids->token_count);

    const float *vectors = result->embeddings->data;
    ck_assert_double_eq_tol(length_of(vectors, 8), 1, 1e-5);
    for (int i = 0; i < 8; i++) {
        ck_assert_float_eq_tol(vectors[i], vectors[2 * 8 + i], 1e-4);
    }
}
END_TEST

START_TEST(kept_vectors_feed_an_op)
{
    const tensord_prompt inputs[COUNT] = {tensord_text("a cat"), tensord_text("the sea"), {0}};
    const tensord_operation search = {
        "gemm",
        TENSORD_INPUTS(tensord_string("v"), tensord_string("v")),
        TENSORD_ATTRIBUTES({"trans_b", tensord_boolean(true)}),
    };
    tensord_embed_options options = TENSORD_EMBED_DEFAULTS;
    const tensord_result *plain;

    OK(tensord_connect(&client, NULL, &error));
    FAILS(tensord_embed(NULL, client, inputs, COUNT, NULL, &error), TENSORD_INVALID_ARGUMENT);
    OK(tensord_embed(&call, client, inputs, COUNT, NULL, &error));
    OK(tensord_wait(&plain, call, &error));

    options.keep = "v";
    OK(tensord_embed(NULL, client, inputs, COUNT, &options, &error));
    OK(tensord_op(&call, client, &search, &error));
    OK(tensord_wait(&result, call, &error));
    for (size_t i = 0; i < COUNT; i++) {
        const double length = length_of((const float *)plain->embeddings->data + i * WIDTH, WIDTH);
        const float *products = result->outputs[0].data;

        ck_assert_double_eq_tol(products[i * COUNT + i] / (length * length), 1, 1e-3);
    }
}
END_TEST

START_TEST(documents_come_back_best_first)
{
    const tensord_prompt documents[COUNT] = {tensord_text("a cat"), tensord_text("the sea"),
                                             long_text()};
    tensord_rerank_options options = TENSORD_RERANK_DEFAULTS;
    const tensord_result *all;

    options.truncate = true;
    OK(tensord_connect(&client, NULL, &error));
    OK(tensord_rerank(&call, client, tensord_text("cats"), documents, COUNT, &options, &error));
    OK(tensord_wait(&all, call, &error));
    ck_assert_uint_eq(all->ranking_count, COUNT);
    ck_assert_uint_eq(all->truncated[0], 2);
    ck_assert_float_ge(all->ranking[0].score, all->ranking[1].score);

    options.top_n = 1;
    options.raw_scores = true;
    OK(tensord_rerank(&call, client, tensord_text("cats"), documents, COUNT, &options, &error));
    OK(tensord_wait(&result, call, &error));
    ck_assert_uint_eq(result->ranking_count, 1);
    ck_assert_uint_eq(result->ranking[0].index, all->ranking[0].index);
    ck_assert_double_eq_tol(1 / (1 + exp(-(double)result->ranking[0].score)), all->ranking[0].score,
                            1e-4);
}
END_TEST

int main(int argc, char **argv)
{
    const TTest *const cases[] = {texts_and_ids_become_vectors, kept_vectors_feed_an_op,
                                  documents_come_back_best_first};

    return run_named_case(cases, sizeof cases / sizeof(const TTest *), argc, argv);
}
