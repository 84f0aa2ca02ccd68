// Reading options from flags, variables and the config file.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "server/config/option_reader.h"
#include "tests/unit/suite.h"

static td_options options;
static td_error error;

static void set_up(void)
{
    clearenv();
}

static void tear_down(void)
{
    td_options_free(&options);
}

static td_status read_flags(char *const *argv)
{
    int argc = 0;

    while (argv[argc]) {
        argc++;
    }
    return td_options_read(&options, argc, argv, &error);
}

#define READ(...) read_flags((char *const[]){"tensord", __VA_ARGS__, NULL})

// Returns the path of a file that lasts as long as the test's process.
static char *file_with(const char *text)
{
    static char path[32];
    const int descriptor = memfd_create("config", 0);

    ck_assert_int_eq(write(descriptor, text, strlen(text)), (ssize_t)strlen(text));
    snprintf(path, sizeof path, "/proc/self/fd/%d", descriptor);
    return path;
}

START_TEST(defaults_leave_the_choices_to_the_engine)
{
    ck_assert_int_eq(READ(NULL), TD_OK);
    ck_assert_uint_eq(options.model_count, 0);
    ck_assert_uint_eq(options.address_count, 1);
    ck_assert_str_eq(options.device, "auto");
    ck_assert_int_eq(options.dtype, TD_DTYPE_NONE);
    ck_assert_uint_eq(options.kv_memory + options.threads + options.max_batch + options.step_tokens,
                      0);
    ck_assert_uint_gt(options.limits.max_send_memory, 1 << 20);
}
END_TEST

START_TEST(a_flag_overrides_its_variable_which_overrides_its_key)
{
    char *path = file_with("threads = 1\nmax_batch = 1\nstep-tokens = 1\ndtype = f16\nmodel = a\n");

    setenv("TENSORD_CONFIG", path, 1);
    setenv("TENSORD_THREADS", "2", 1);
    setenv("TENSORD_MAX_BATCH", "2", 1);
    setenv("TENSORD_DTYPE", "", 1);
    setenv("TENSORD_MODEL", "b, c", 1);
    ck_assert_int_eq(READ("--threads", "9", "--threads=3"), TD_OK);
    ck_assert_uint_eq(options.threads, 3);
    ck_assert_uint_eq(options.max_batch, 2);
    ck_assert_uint_eq(options.step_tokens, 1);
    ck_assert_int_eq(options.dtype, TD_F16);
    ck_assert_uint_eq(options.model_count, 2);
    ck_assert_str_eq(options.models[0].source, "b");
    ck_assert_str_eq(options.models[1].source, "c");
}
END_TEST

START_TEST(a_model_is_named_before_any_slash)
{
    ck_assert_int_eq(READ("--model=small=owner/gpt2", "--model", "runs/lr=0.1"), TD_OK);
    ck_assert_str_eq(options.models[0].name, "small");
    ck_assert_str_eq(options.models[0].source, "owner/gpt2");
    ck_assert_ptr_null(options.models[1].name);
    ck_assert_str_eq(options.models[1].source, "runs/lr=0.1");
}
END_TEST

static const struct {
    char *text;
    uint64_t bytes;
} sizes[] = {
    {"4096", 4096},         {"2k", 2048},       {"512M", 512 << 20}, {"512 MB", 512 << 20},
    {"1.5GiB", 3ull << 29}, {"1T", 1ull << 40}, {"auto", 0},
};

START_TEST(sizes_take_units)
{
    ck_assert_int_eq(READ("--kv-memory", sizes[_i].text), TD_OK);
    ck_assert_uint_eq(options.kv_memory, sizes[_i].bytes);
}
END_TEST

static const struct {
    char *flag;
    const char *cause;
} bad_flags[] = {
    {"--thread=2", "unknown flag --thread;"},
    {"-", "unknown flag -;"},
    {"--", "unknown flag --;"},
    {"gpt2", "write --model gpt2"},
    {"--model", "--model: needs a value"},
    {"--model=name=", "is not [NAME=]SOURCE"},
    {"--listen=7000", "--listen: '7000' is not an address"},
    {"--dtype=f64", "auto|f32|f16|bf16"},
    {"--threads=-1", "from 0 to 1024"},
    {"--threads=1.5", "not a whole number"},
    {"--max-nesting=33", "to 32"},
    {"--max-values=99999999999999999999999", "not a whole number"},
    {"--kv-memory=1,5G", "not a size"},
    {"--kv-memory=-1", "not a size"},
    {"--kv-memory=nan", "not a size"},
    {"--kv-memory=0.9", "not a size"},
    {"--kv-memory=50%", "not a size"},
    {"--kv-memory=2Gx", "not a size"},
    {"--max-message-size=10", "from 1 KiB"},
};

START_TEST(a_bad_flag_is_refused_with_its_cause)
{
    ck_assert_int_eq(READ(bad_flags[_i].flag), TD_INVALID_ARGUMENT);
    ck_assert_msg(strstr(error.message, bad_flags[_i].cause), "%s", error.message);
}
END_TEST

static const char *const alike_files[] = {
    "model = a #1\nthreads = 2\n",
    "model=a\nthreads=2",
    "\xEF\xBB\xBFmodel = a\r\nthreads = 2\r\n",
    "model\u00A0=\u00A0a\u00A0\nthreads = 2",
    "model = a\rthreads = 2\r",
    "# A comment\n\n\tmodel\t=\ta  \n  # Another\nthreads = 2\n\n",
    "model = \"a\" # quoted\nthreads = '2'\n",
};

START_TEST(a_config_file_may_be_written_in_several_ways)
{
    ck_assert_int_eq(READ("--config", file_with(alike_files[_i])), TD_OK);
    ck_assert_str_eq(options.models[0].source, "a");
    ck_assert_uint_eq(options.threads, 2);
}
END_TEST

START_TEST(a_value_may_hold_a_hash)
{
    ck_assert_int_eq(READ("--config", file_with("model = run#1\nmodel = \"run #2\"")), TD_OK);
    ck_assert_str_eq(options.models[0].source, "run#1");
    ck_assert_str_eq(options.models[1].source, "run #2");
}
END_TEST

static const struct {
    const char *text;
    const char *cause;
} bad_files[] = {
    {"\r\n\r\nthreads 2", "line 3: expected key = value"},
    {"thread = 2", "line 1: unknown key 'thread'"},
    {"threads = 2\nthreads = 3", "line 2: threads is set twice"},
    {"threads = two", "line 1: threads: 'two' is not"},
    {"threads = # none", "needs a value"},
    {"model = \"a", "quote is not closed"},
    {"model = \"a\", \"b\"", "a line of its own"},
    {"config = other", "cannot name another"},
    {"model = caf\xE9", "not UTF-8"},
};

START_TEST(a_bad_config_file_is_refused_with_its_line)
{
    ck_assert_int_eq(READ("--config", file_with(bad_files[_i].text)), TD_INVALID_ARGUMENT);
    ck_assert_msg(strstr(error.message, bad_files[_i].cause), "%s", error.message);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("options");
    TCase *cases = tcase_create("options");

    tcase_add_checked_fixture(cases, set_up, tear_down);
    tcase_add_test(cases, defaults_leave_the_choices_to_the_engine);
    tcase_add_test(cases, a_flag_overrides_its_variable_which_overrides_its_key);
    tcase_add_test(cases, a_model_is_named_before_any_slash);
    tcase_add_loop_test(cases, sizes_take_units, 0, TD_COUNT(sizes));
    tcase_add_loop_test(cases, a_bad_flag_is_refused_with_its_cause, 0, TD_COUNT(bad_flags));
    tcase_add_loop_test(cases, a_config_file_may_be_written_in_several_ways, 0,
                        TD_COUNT(alike_files));
    tcase_add_test(cases, a_value_may_hold_a_hash);
    tcase_add_loop_test(cases, a_bad_config_file_is_refused_with_its_line, 0, TD_COUNT(bad_files));
    suite_add_tcase(suite, cases);
    return suite;
}
