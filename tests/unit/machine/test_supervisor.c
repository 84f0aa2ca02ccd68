// What systemd is told of a reload. tests/e2e/test_supervisor.py has the rest of its protocols.
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>

#include "server/supervisor.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suite.h"

static int systemd;

static void listen_as_systemd(void)
{
    struct sockaddr_un place = {.sun_family = AF_UNIX};
    socklen_t size = sizeof place.sun_family; // so the kernel picks an abstract name

    systemd = socket(AF_UNIX, SOCK_DGRAM, 0);
    ck_assert_int_eq(bind(systemd, (struct sockaddr *)&place, size), 0);
    size = sizeof place;
    ck_assert_int_eq(getsockname(systemd, (struct sockaddr *)&place, &size), 0);
    place.sun_path[0] = '@';
    setenv("NOTIFY_SOCKET", place.sun_path, 1);
}

// Empty if none has come.
static const char *next_message(void)
{
    static char message[256];
    const ssize_t size = recv(systemd, message, sizeof message - 1, MSG_DONTWAIT);

    message[TD_MAX(size, 0)] = '\0';
    return message;
}

static uint64_t monotonic_us(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * 1000000 + (uint64_t)now.tv_nsec / 1000;
}

START_TEST(a_reload_says_when_it_began)
{
    static const char start[] = "RELOADING=1\nMONOTONIC_USEC=";
    td_supervisor supervisor = {.serving = true};
    const uint64_t before = monotonic_us();

    td_supervisor_reloading(&supervisor);

    const char *message = next_message();
    ck_assert_mem_eq(message, start, strlen(start));

    const uint64_t began = strtoull(message + strlen(start), NULL, 10);
    ck_assert(before <= began && began <= monotonic_us());
}

START_TEST(a_failed_reload_is_ready_again_and_its_message_stays_text)
{
    td_supervisor supervisor = {.serving = true};

    td_supervisor_reloaded(&supervisor, "no 100%s\nSTOPPING=1");
    ck_assert_str_eq(next_message(),
                     "READY=1\nSTATUS=Serving, but the last reload failed: no 100%s");
}

START_TEST(a_daemon_that_is_stopping_is_never_ready_again)
{
    td_supervisor supervisor = {.serving = true};

    td_supervisor_stopping(&supervisor);
    ck_assert_ptr_nonnull(strstr(next_message(), "STOPPING=1"));
    td_supervisor_reloading(&supervisor);
    td_supervisor_reloaded(&supervisor, NULL);
    ck_assert_str_eq(next_message(), "");
}

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("supervisor");
    TCase *tests = tcase_create("supervisor");

    tcase_set_timeout(tests, 120);
    tcase_add_checked_fixture(tests, listen_as_systemd, NULL);
    tcase_add_test(tests, a_reload_says_when_it_began);
    tcase_add_test(tests, a_failed_reload_is_ready_again_and_its_message_stays_text);
    tcase_add_test(tests, a_daemon_that_is_stopping_is_never_ready_again);
    suite_add_tcase(suite, tests);
    return suite;
}
