// Parameter tables: what each type writes to its field. The refusals are tested end to end.
#include <math.h>
#include <string.h>

#include "proto/wire/message.h"
#include "server/params/signature.h"
#include "tests/unit/suite.h"

typedef struct {
    bool flag;
    int64_t count;
    double share;
    td_seed seed;
    td_truncate side;
    td_texts words;
    td_prompt prompt;
    td_token_values bias;
} sample;

// The sample is not first, so that a table's offset matters.
typedef struct {
    td_text name;
    sample inner;
} holder;

static const char *const sides[] = {"none", "left", NULL};

static const td_param sample_params[] = {
    TD_PARAM_BOOL(sample, flag, .fallback = true),
    TD_PARAM_INT(sample, count, .min = -5, .max = 5, .fallback = 3),
    TD_PARAM_REAL(sample, share, .min = 0, .above_min = true, .max = TD_NO_MAX, .fallback = 0.5),
    TD_PARAM_SEED(sample, seed, .help = ""),
    TD_PARAM_CHOICE(sample, side, .choices = sides),
    TD_PARAM_TEXTS(sample, words, .max = 8),
    TD_PARAM_PROMPT(sample, prompt, .help = ""),
    TD_PARAM_TOKEN_VALUES(sample, bias, .help = ""),
};

static const td_param holder_params[] = {
    TD_PARAM_TEXT(holder, name, .required = true),
};

static const td_signature signature = {{
    {holder_params, TD_COUNT(holder_params), 0},
    {sample_params, TD_COUNT(sample_params), offsetof(holder, inner)},
}};

static td_buffer packed;
static td_record arguments;
static msgpack_zone *zone;
static td_arena arena;
static holder target;
static td_error error;

static void set_up(void)
{
    zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    target = (holder){0};
    td_pack_request(&packed, 1, "sample");
    arguments = td_pack_record(&packed);
}

static void tear_down(void)
{
    td_arena_free(&arena);
    td_buffer_free(&packed);
    msgpack_zone_free(zone);
}

static td_buffer *argument(const char *name)
{
    return td_pack_key(&arguments, name);
}

static td_status read_arguments(void)
{
    td_message message;

    TD_TRY(td_message_read(&message, zone, packed.data, packed.size, &error));
    return td_params_read(&target, &(td_reading){.arena = &arena}, &signature,
                          message.params.via.array.ptr, &error);
}

START_TEST(absent_and_nil_arguments_take_their_defaults)
{
    td_pack_string(argument("name"), "");
    td_pack_nil(argument("count"));
    td_pack_nil(argument("seed"));

    ck_assert_int_eq(read_arguments(), TD_OK);
    ck_assert_ptr_nonnull(target.name.data);
    ck_assert(target.inner.flag);
    ck_assert_int_eq(target.inner.count, 3);
    ck_assert_double_eq(target.inner.share, 0.5);
    ck_assert(!target.inner.seed.given);
    ck_assert_int_eq(target.inner.prompt.form, TD_PROMPT_NONE);
}
END_TEST

START_TEST(scalars_reach_their_fields)
{
    td_pack_text(argument("name"), (td_text){"a\0b", 3});
    td_pack_bool(argument("flag"), false);
    td_pack_int(argument("count"), -5);
    td_pack_int(argument("share"), 2);
    td_pack_uint(argument("seed"), UINT64_MAX);
    td_pack_string(argument("side"), "left");

    ck_assert_int_eq(read_arguments(), TD_OK);
    ck_assert_uint_eq(target.name.size, 3);
    ck_assert_mem_eq(target.name.data, "a\0b", 3);
    ck_assert(!target.inner.flag);
    ck_assert_int_eq(target.inner.count, -5);
    ck_assert_double_eq(target.inner.share, 2);
    ck_assert(target.inner.seed.given);
    ck_assert_uint_eq(target.inner.seed.value, UINT64_MAX);
    ck_assert_int_eq(target.inner.side, TD_TRUNCATE_LEFT);
}
END_TEST

START_TEST(lists_outlive_the_zone)
{
    td_pack_string(argument("name"), "");
    td_pack_string(argument("words"), "alone");
    td_pack_array(argument("prompt"), 2);
    td_pack_int(&packed, 0);
    td_pack_int(&packed, INT32_MAX);
    td_pack_array(argument("bias"), 1);
    td_pack_array(&packed, 2);
    td_pack_int(&packed, 7);
    td_pack_double(&packed, -INFINITY);

    ck_assert_int_eq(read_arguments(), TD_OK);
    msgpack_zone_free(zone);
    zone = NULL;
    ck_assert_uint_eq(target.inner.words.count, 1);
    ck_assert(td_text_equals(target.inner.words.items[0], "alone"));
    ck_assert_int_eq(target.inner.prompt.form, TD_PROMPT_TOKENS);
    ck_assert_uint_eq(target.inner.prompt.tokens.count, 2);
    ck_assert_int_eq(target.inner.prompt.tokens.ids[1], INT32_MAX);
    ck_assert_uint_eq(target.inner.bias.count, 1);
    ck_assert_int_eq(target.inner.bias.items[0].id, 7);
    ck_assert(target.inner.bias.items[0].value == -INFINITY);
}
END_TEST

START_TEST(nil_does_not_satisfy_a_required_parameter)
{
    td_pack_nil(argument("name"));

    ck_assert_int_eq(read_arguments(), TD_INVALID_ARGUMENT);
    ck_assert_str_eq(error.message, "name is required");
}
END_TEST

START_TEST(a_key_may_not_repeat)
{
    td_pack_nil(argument("count"));
    td_pack_int(argument("count"), 1);

    ck_assert_int_eq(read_arguments(), TD_INVALID_ARGUMENT);
    ck_assert_str_eq(error.message, "count is given twice");
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("params");
    TCase *cases = tcase_create("params");

    tcase_add_checked_fixture(cases, set_up, tear_down);
    tcase_add_test(cases, absent_and_nil_arguments_take_their_defaults);
    tcase_add_test(cases, scalars_reach_their_fields);
    tcase_add_test(cases, lists_outlive_the_zone);
    tcase_add_test(cases, nil_does_not_satisfy_a_required_parameter);
    tcase_add_test(cases, a_key_may_not_repeat);
    suite_add_tcase(suite, cases);
    return suite;
}
