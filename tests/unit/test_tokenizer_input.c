// A model's input: pairs, token types and truncation. The results are those of transformers.
#include "engine/text/tokenizer.h"
#include "proto/core/alloc.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

#define TOKEN(name, type) "{'SpecialToken': {'id': '" name "', 'type_id': " #type "}}"
#define TEXT(name, type) "{'Sequence': {'id': '" name "', 'type_id': " #type "}}"
#define TEMPLATE(pair)                                                                             \
    "{'type': 'TemplateProcessing', 'single': [" TEXT(                                             \
        "A", 0) "], 'pair': [" pair "],"                                                           \
                " 'special_tokens': {'C': {'ids': [1]}, 'S': {'ids': [2, 2]}}}"

#define BERT "{'tokenizer_class': 'BertTokenizer'}"
#define LEFT "{'tokenizer_class': 'BertTokenizer', 'truncation_side': 'left'}"
#define PLAIN "{'tokenizer_class': 'TokenizersBackend'}"
#define TYPED "{'tokenizer_class': 'TokenizersBackend', 'model_input_names': ['token_type_ids']}"
#define ROBERTA "{'type': 'RobertaProcessing', 'cls': ['', 1], 'sep': ['', 2]}"
#define ONE_TEXT SIZE_MAX

// The first text has the ids from 10 on, and the second from 20. A bar shows where the type
// changes.
static const struct {
    const char *config;
    const char *template;
    size_t first;
    size_t second;
    size_t most;
    const char *expected;
    size_t cut_count;
} cases[] = {
    {BERT, "null", 2, ONE_TEXT, SIZE_MAX, "1 10 11 2 |", 0},
    {BERT, "null", 5, ONE_TEXT, 5, "1 10 11 12 2 |", 2},
    {LEFT, "null", 5, ONE_TEXT, 5, "1 12 13 14 2 |", 2},
    {BERT, "null", 2, 1, 6, "1 10 11 2 |20 2 ", 0},
    {BERT, "null", 0, 0, 3, "1 2 |2 ", 0},
    {BERT, "null", 1, 9, 8, "1 10 2 |20 21 22 23 2 ", 5},
    {BERT, "null", 9, 1, 8, "1 10 11 12 13 2 |20 2 ", 5},
    {BERT, "null", 7, 6, 8, "1 10 11 12 2 |20 21 2 ", 8},
    {BERT, "null", 6, 6, 8, "1 10 11 2 |20 21 22 2 ", 7},
    {LEFT, "null", 3, 3, 5, "1 12 2 |22 2 ", 4},
    {"{'tokenizer_class': 'DistilBertTokenizer'}", "null", 1, 1, 9, "1 10 2 20 2 |", 0},
    {TYPED, ROBERTA, 1, 1, 9, "1 10 2 2 20 2 |", 0},
    {TYPED, "null", 1, 1, 9, "10 |20 ", 0},
    {PLAIN, "null", 1, 1, 9, "10 20 |", 0},
    {TYPED, TEMPLATE(TEXT("A", 0) "," TOKEN("S", 0) "," TOKEN("C", 1) "," TEXT("B", 1)), 1, 1, 9,
     "10 2 2 |1 20 ", 0},
};

static const char *const unsupported_pairs[] = {
    TEMPLATE(TEXT("B", 0) "," TEXT("A", 0)),
    TEMPLATE(TEXT("A", 0) "," TEXT("B", 1) "," TOKEN("C", 2)),
    TEMPLATE(TEXT("A", 0) "," TEXT("B", 1) "," TEXT("B", 1)),
    TEMPLATE(TEXT("A", 0)),
};

static const int32_t first_ids[] = {10, 11, 12, 13, 14, 15, 16, 17, 18};
static const int32_t second_ids[] = {20, 21, 22, 23, 24, 25, 26, 27, 28};
static td_error error;

// It takes the text, in which single quotes stand for double ones.
static void write_json(const char *path, char *text)
{
    for (char *quote = text; (quote = strchr(quote, '\''));) {
        *quote = '"';
    }
    scratch_write(path, text);
    td_free(text);
}

static td_tokenizer *load(const char *config, const char *template)
{
    td_tokenizer *tokenizer;

    write_json("tokenizer_config.json", td_format("%s", config));
    write_json("tokenizer.json",
               td_format("{'post_processor': %s, 'model': {'type': 'WordPiece', 'unk_token': "
                         "'[UNK]', 'continuing_subword_prefix': '##', 'vocab': {'[UNK]': 0, "
                         "'[CLS]': 1, '[SEP]': 2}}}",
                         template));
    ck_assert_msg(td_tokenizer_load(&tokenizer, ".", NULL, &error) == TD_OK, "%s", error.message);
    return tokenizer;
}

START_TEST(joins_and_cuts)
{
    td_tokenizer *tokenizer = load(cases[_i].config, cases[_i].template);
    const td_tokens second = {second_ids, cases[_i].second};
    td_model_input input;
    int32_t ids[16];
    char got[128] = "";

    ck_assert_int_eq(td_tokenizer_input(&input, tokenizer, (td_tokens){first_ids, cases[_i].first},
                                        second.count == ONE_TEXT ? NULL : &second, cases[_i].most,
                                        &error),
                     TD_OK);
    td_model_input_write(ids, &input);
    for (size_t i = 0; i < input.count; i++) {
        snprintf(got + strlen(got), sizeof got - strlen(got), "%d %s", ids[i],
                 i + 1 == input.second_type_start ? "|" : "");
    }
    ck_assert_str_eq(got, cases[_i].expected);
    ck_assert_uint_eq(input.cut_count, cases[_i].cut_count);
    td_tokenizer_free(tokenizer);
}

START_TEST(refuses_only_the_pair_of_an_odd_template)
{
    td_tokenizer *tokenizer = load(TYPED, unsupported_pairs[_i]);
    const td_tokens text = {first_ids, 1};
    td_model_input input;

    ck_assert_int_eq(td_tokenizer_input(&input, tokenizer, text, NULL, 9, &error), TD_OK);
    expect_failure(td_tokenizer_input(&input, tokenizer, text, &text, 9, &error), &error,
                   TD_UNSUPPORTED, "template for a pair");
    td_tokenizer_free(tokenizer);
}

START_TEST(needs_room_for_the_template)
{
    td_tokenizer *tokenizer = load(BERT, "null");
    const td_tokens text = {first_ids, 1};
    td_model_input input;

    expect_failure(td_tokenizer_input(&input, tokenizer, text, &text, 2, &error), &error,
                   TD_INVALID_ARGUMENT, "adds 3 tokens");
    td_tokenizer_free(tokenizer);
}

START_TEST(reads_the_longest_input)
{
    static const char *const configs[] = {"{'model_max_length': 512}", "{}",
                                          "{'model_max_length': 1000000000000000019884624838656}"};
    td_tokenizer *tokenizer = load(configs[_i], "null");

    ck_assert_uint_eq(td_tokenizer_max_length(tokenizer), _i == 0 ? 512 : SIZE_MAX);
    td_tokenizer_free(tokenizer);
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("tokenizer input");
    TCase *tests = tcase_create("tokenizer input");

    tcase_add_checked_fixture(tests, scratch_enter, scratch_leave);
    tcase_add_loop_test(tests, joins_and_cuts, 0, TD_COUNT(cases));
    tcase_add_loop_test(tests, refuses_only_the_pair_of_an_odd_template, 0,
                        TD_COUNT(unsupported_pairs));
    tcase_add_test(tests, needs_room_for_the_template);
    tcase_add_loop_test(tests, reads_the_longest_input, 0, 3);
    suite_add_tcase(suite, tests);
    return suite;
}
