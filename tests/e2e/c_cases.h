// What the C programs that test libtensord share.
#ifndef TD_TESTS_C_CASES_H
#define TD_TESTS_C_CASES_H

#include <check.h>
#include <stdio.h>
#include <string.h>

#include <tensord.h>

#define OK(call) ck_assert_msg((call) == TENSORD_OK, "%s", error.message)
#define FAILS(call, expected)                                                                      \
    do {                                                                                           \
        ck_assert_int_eq(call, expected);                                                          \
        ck_assert_int_eq(error.status, expected);                                                  \
    } while (0)

// For a client with a short timeout: waits again for as long as a busy machine needs.
#define PATIENTLY(call, expected)                                                                  \
    do {                                                                                           \
        tensord_status outcome;                                                                    \
        while ((outcome = (call)) == TENSORD_TIMED_OUT) {                                          \
        }                                                                                          \
        ck_assert_msg(outcome == (expected), "%s", error.message);                                 \
    } while (0)

static tensord_client *client;
static tensord_call *call;
static const tensord_result *result;
static tensord_error error;

static inline void connect_with_timeout(int64_t timeout_ms)
{
    tensord_connect_options options = TENSORD_CONNECT_DEFAULTS;

    options.timeout_ms = timeout_ms;
    PATIENTLY(tensord_connect(&client, &options, &error), TENSORD_OK);
}

// Has the test do something to the peer, and waits for that.
static inline void order(const char *action)
{
    printf("order %s\n", action);
    fflush(stdout);
    ck_assert_int_eq(getchar(), '\n');
}

static inline void disconnect(void)
{
    tensord_close(client);
    client = NULL;
    call = NULL;
    result = NULL;
}

// Runs the case that argv[1] names, and returns the status to exit with.
static inline int run_named_case(const TTest *const *cases, size_t count, int argc, char **argv)
{
    Suite *suite = suite_create("libtensord");
    TCase *chosen = tcase_create("client");

    for (size_t i = 0; i < count; i++) {
        if (argc == 2 && strcmp(cases[i]->name, argv[1]) == 0) {
            tcase_add_test(chosen, cases[i]);
        }
    }
    tcase_add_checked_fixture(chosen, NULL, disconnect);
    suite_add_tcase(suite, chosen);

    SRunner *runner = srunner_create(suite);
    srunner_set_fork_status(runner, CK_NOFORK);
    srunner_run_all(runner, CK_NORMAL);
    const bool passed = srunner_ntests_run(runner) == 1 && srunner_ntests_failed(runner) == 0;
    srunner_free(runner);
    return !passed;
}

#endif
