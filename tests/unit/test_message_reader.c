// Long payloads are read into place, in memory that grows with them and is used again.
#include <string.h>

#include "server/net/message_reader.h"
#include "tests/unit/suite.h"

enum {
    MB = 1 << 20,
    HEADER = 6,
};

static const td_frame_limits roomy = {{1 << 30, "bytes"}, {16, "nesting"}, {100, "values"}};

static uv_loop_t loop;
static td_spares spares;
static td_message_reader reader;

static void set_up(void)
{
    uv_loop_init(&loop);
    td_spares_init(&spares, &loop, 16 * MB);
    reader = (td_message_reader){.spares = &spares};
}

static void tear_down(void)
{
    td_message_buffer_free(&reader.message);
    uv_close((uv_handle_t *)&spares.timer, NULL);
    uv_run(&loop, UV_RUN_DEFAULT);
    td_spares_destroy(&spares);
    uv_loop_close(&loop);
}

static bool fill(const void *data, size_t size)
{
    td_text input = {data, size};
    td_error error;
    bool whole;

    ck_assert_int_eq(td_message_reader_fill(&whole, &reader, &input, &roomy, &error), TD_OK);
    ck_assert_uint_eq(input.size, 0);
    return whole;
}

static void begin_payload(uint32_t size)
{
    fill((const uint8_t[HEADER]){0x91, 0xC6, size >> 24, size >> 16, size >> 8, size}, HEADER);
}

// Feeds a message as a connection does. Returns how many of its bytes had to be copied.
static size_t receive(uint32_t size)
{
    static char elsewhere[20000];
    size_t copied = 0;

    begin_payload(size);
    for (size_t done = 0; done < size;) {
        const struct iovec room = td_message_reader_room(&reader);
        char *place = room.iov_len > 0 ? room.iov_base : elsewhere;
        const size_t count =
            room.iov_len > 0 ? room.iov_len : TD_MIN(size - done, sizeof elsewhere);

        ck_assert_uint_le(count, TD_MIN(size - done, MB));
        for (size_t i = 0; i < count; i++) {
            place[i] = (char)(done++ % 251);
        }
        copied += place == elsewhere ? count : 0;
        ck_assert_int_eq(fill(place, count), done == size);
        ck_assert(reader.message.borrowed > 0 || reader.message.capacity <= 4 * (HEADER + done));
    }
    size_t matching = 0;
    while (matching < size && reader.message.data[HEADER + matching] == (char)(matching % 251)) {
        matching++;
    }
    ck_assert_uint_eq(matching, size);
    return copied;
}

START_TEST(only_the_ends_of_a_long_payload_are_copied)
{
    ck_assert_uint_lt(receive(9 * MB + 5), 80000);
}
END_TEST

START_TEST(a_declared_length_makes_no_room)
{
    begin_payload(1000 * MB);
    ck_assert_uint_eq(td_message_reader_room(&reader).iov_len, 0);
    ck_assert_uint_lt(reader.message.capacity, 100);
}
END_TEST

START_TEST(a_mapping_serves_the_next_message_of_its_size_and_then_goes)
{
    receive(6 * MB);
    const char *mapping = reader.message.data;
    td_message_buffer_free(&reader.message);
    ck_assert_uint_eq(spares.memory, 6 * MB + HEADER);

    receive(MB / 2);
    ck_assert_ptr_ne(reader.message.data, mapping);
    td_message_buffer_free(&reader.message);
    receive(5 * MB);
    ck_assert_ptr_eq(reader.message.data, mapping);
    td_message_buffer_free(&reader.message);

    uv_run(&loop, UV_RUN_DEFAULT);
    ck_assert_uint_eq(spares.count, 0);
    ck_assert_uint_eq(spares.memory, 0);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("reader");
    TCase *cases = tcase_create("reader");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, set_up, tear_down);
    tcase_add_test(cases, only_the_ends_of_a_long_payload_are_copied);
    tcase_add_test(cases, a_declared_length_makes_no_room);
    tcase_add_test(cases, a_mapping_serves_the_next_message_of_its_size_and_then_goes);
    suite_add_tcase(suite, cases);
    return suite;
}
