// Parsing addresses, and the default one.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/wire/address.h"
#include "tests/unit/suite.h"

static const struct {
    const char *text;
    const char *place;
    int port; // -1 for a path
} good[] = {
    {"unix:/run/a.sock", "/run/a.sock", -1},
    {"unix:with space:and colon", "with space:and colon", -1},
    {"tcp:localhost:0", "localhost", 0},
    {"tcp:127.0.0.1:65535", "127.0.0.1", 65535},
    {"tcp:[::1]:7000", "::1", 7000},
    {"tcp:[fe80::1%eth0]:7000", "fe80::1%eth0", 7000},
};

START_TEST(an_address_parses_and_prints_back)
{
    td_address address;
    td_error error;

    ck_assert_int_eq(td_address_parse(&address, good[_i].text, &error), TD_OK);
    if (good[_i].port < 0) {
        ck_assert_int_eq(address.kind, TD_ADDRESS_UNIX);
        ck_assert_str_eq(address.path, good[_i].place);
    } else {
        ck_assert_int_eq(address.kind, TD_ADDRESS_TCP);
        ck_assert_str_eq(address.host, good[_i].place);
        ck_assert_int_eq(address.port, good[_i].port);
    }
    const td_address_string printed = td_address_text(&address);
    ck_assert_str_eq(printed.text, good[_i].text);
    ck_assert(!address.is_tls);
}
END_TEST

static const struct {
    const char *text;
    const char *cause;
} bad[] = {
    {"", "not an address"},
    {"/run/a.sock", "unix:PATH"},
    {"localhost:80", "tcp:HOST:PORT"},
    {"unix:", "no path"},
    {"tcp:", "a port"},
    {"tcp:7000", "a port"},
    {"tcp:host:", "a port"},
    {"tcp:host:65536", "a port"},
    {"tcp:host:-1", "a port"},
    {"tcp:host:80x", "a port"},
    {"tcp:host:99999999999999999999999", "a port"},
    {"tcp:[::1]", "a port"},
    {"tcp::80", "no valid host"},
    {"tcp:[]:80", "no valid host"},
    {"tcp://host:80", "no valid host"},
    {"tcp:::1:80", "brackets"},
    {"tls:host:443", "put a proxy"},
};

START_TEST(a_bad_address_is_refused_with_its_cause)
{
    td_address address;
    td_error error;

    ck_assert_int_eq(td_address_parse(&address, bad[_i].text, &error), TD_INVALID_ARGUMENT);
    ck_assert_msg(strstr(error.message, bad[_i].cause), "%s", error.message);
}
END_TEST

START_TEST(a_path_is_never_cut_short)
{
    td_address address;
    td_error error;
    char text[sizeof "unix:" + sizeof address.path] = "unix:";

    memset(text + strlen(text), 'a', sizeof address.path - 1);
    ck_assert_int_eq(td_address_parse(&address, text, &error), TD_OK);
    ck_assert_uint_eq(strlen(address.path), sizeof address.path - 1);

    text[strlen(text)] = 'a';
    ck_assert_int_eq(td_address_parse(&address, text, &error), TD_INVALID_ARGUMENT);
    ck_assert_ptr_nonnull(strstr(error.message, "at most 107 bytes"));
}
END_TEST

START_TEST(the_default_is_in_the_runtime_folder_or_a_private_one)
{
    td_address address;
    td_error error;
    char expected[64];

    setenv("XDG_RUNTIME_DIR", "/run/user/7", 1);
    ck_assert_int_eq(td_address_default(&address, &error), TD_OK);
    ck_assert_str_eq(address.path, "/run/user/7/tensord.sock");
    ck_assert(!td_address_is_in_private_folder(&address));

    setenv("XDG_RUNTIME_DIR", "", 1);
    snprintf(expected, sizeof expected, "/tmp/tensord-%u/tensord.sock", (unsigned)getuid());
    ck_assert_int_eq(td_address_default(&address, &error), TD_OK);
    ck_assert_str_eq(address.path, expected);
    ck_assert(td_address_is_in_private_folder(&address));
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("address");
    TCase *cases = tcase_create("address");

    tcase_add_loop_test(cases, an_address_parses_and_prints_back, 0, TD_COUNT(good));
    tcase_add_loop_test(cases, a_bad_address_is_refused_with_its_cause, 0, TD_COUNT(bad));
    tcase_add_test(cases, a_path_is_never_cut_short);
    tcase_add_test(cases, the_default_is_in_the_runtime_folder_or_a_private_one);
    suite_add_tcase(suite, cases);
    return suite;
}
