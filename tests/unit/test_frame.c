// The framing scanner, and the reader that feeds it.
#include <string.h>

#include "proto/wire/frame.h"
#include "proto/wire/message.h"
#include "proto/wire/pack.h"
#include "server/net/message_reader.h"
#include "tests/unit/suite.h"

#define BYTES(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

static const td_frame_limits roomy = {{1 << 30, "bytes"}, {16, "nesting"}, {1 << 20, "values"}};

// One value of every format. Payloads are 0xC1, which the scanner refuses if it reads it as a
// value.
static const td_text values[] = {
    BYTES("\x00"),
    BYTES("\x7F"),
    BYTES("\xE0"),
    BYTES("\xFF"),
    BYTES("\xC0"),
    BYTES("\xC2"),
    BYTES("\xC3"),
    BYTES("\x80"),
    BYTES("\x81\x01\x02"),
    BYTES("\x90"),
    BYTES("\x92\x91\x90\x01"),
    BYTES("\xA0"),
    BYTES("\xA2\xC1\xC1"),
    BYTES("\xC4\x01\xC1"),
    BYTES("\xC5\x00\x01\xC1"),
    BYTES("\xC6\x00\x00\x00\x01\xC1"),
    BYTES("\xC7\x01\xC1\xC1"),
    BYTES("\xC8\x00\x01\xC1\xC1"),
    BYTES("\xC9\x00\x00\x00\x01\xC1\xC1"),
    BYTES("\xCA\xC1\xC1\xC1\xC1"),
    BYTES("\xCB\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1"),
    BYTES("\xCC\xC1"),
    BYTES("\xCD\xC1\xC1"),
    BYTES("\xCE\xC1\xC1\xC1\xC1"),
    BYTES("\xCF\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1"),
    BYTES("\xD0\xC1"),
    BYTES("\xD1\xC1\xC1"),
    BYTES("\xD2\xC1\xC1\xC1\xC1"),
    BYTES("\xD3\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1"),
    BYTES("\xD4\xC1\xC1"),
    BYTES("\xD5\xC1\xC1\xC1"),
    BYTES("\xD6\xC1\xC1\xC1\xC1\xC1"),
    BYTES("\xD7\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1"),
    BYTES("\xD8\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1\xC1"),
    BYTES("\xD9\x01\xC1"),
    BYTES("\xDA\x00\x01\xC1"),
    BYTES("\xDB\x00\x00\x00\x01\xC1"),
    BYTES("\xDC\x00\x01\x01"),
    BYTES("\xDD\x00\x00\x00\x01\x01"),
    BYTES("\xDE\x00\x01\x01\x02"),
    BYTES("\xDF\x00\x00\x00\x01\x01\x02"),
};

// A message of `count` values from the table, from `first` on.
static td_buffer make_message(size_t first, size_t count)
{
    td_buffer message = {0};

    td_pack_array(&message, count);
    for (size_t i = first; i < first + count; i++) {
        td_buffer_append(&message, values[i].data, values[i].size);
    }
    return message;
}

START_TEST(each_format_ends_at_its_last_byte)
{
    td_buffer message = make_message((size_t)_i, 1);
    td_frame frame = {0};
    td_error error;

    for (size_t size = 0; size <= message.size; size++) {
        size_t length;
        ck_assert_int_eq(td_frame_scan(&length, &frame, &roomy, message.data, size, &error), TD_OK);
        ck_assert_uint_eq(length, size == message.size ? size : 0);
    }
    td_buffer_free(&message);
}
END_TEST

// Returns how many messages the input completed, each of which must equal `expected`.
static int feed(td_message_reader *reader, td_text input, const td_buffer *expected)
{
    int count = 0;

    while (input.size > 0) {
        td_error error;
        bool whole;
        ck_assert_int_eq(td_message_reader_fill(&whole, reader, &input, &roomy, &error), TD_OK);
        if (whole) {
            ck_assert_uint_eq(reader->message.size, expected->size);
            ck_assert_mem_eq(reader->message.data, expected->data, expected->size);
            td_message_buffer_free(&reader->message);
            count++;
        }
    }
    return count;
}

START_TEST(a_stream_split_at_any_byte_gives_the_same_messages)
{
    td_buffer message = make_message(0, TD_COUNT(values));
    td_buffer stream = {0};

    for (int i = 0; i < 3; i++) {
        td_buffer_append(&stream, message.data, message.size);
    }
    for (size_t split = 0; split <= stream.size; split++) {
        td_message_reader reader = {0};
        const int early = feed(&reader, (td_text){stream.data, split}, &message);
        const int late =
            feed(&reader, (td_text){stream.data + split, stream.size - split}, &message);
        ck_assert_int_eq(early, (int)(split / message.size));
        ck_assert_int_eq(early + late, 3);
    }
    td_buffer_free(&stream);
    td_buffer_free(&message);
}
END_TEST

static const td_frame_limits tight = {{12, "bytes"}, {3, "nesting"}, {6, "values"}};

static const struct {
    td_text bytes;
    td_status status;
    const char *cause;
} verdicts[] = {
    {BYTES("\x91\xAAten bytes."), TD_OK, NULL},
    {BYTES("\x91\xAB"), TD_TOO_LARGE, "(bytes)"},
    {BYTES("\x91\xC6\xFF\xFF\xFF\xFF"), TD_TOO_LARGE, "4,294,967,301 bytes"},
    {BYTES("\x91\x91\x90"), TD_OK, NULL},
    {BYTES("\x91\x91\x91\x80"), TD_TOO_LARGE, "(nesting)"},
    {BYTES("\x92\x91\x01\x91\x01"), TD_OK, NULL},
    {BYTES("\x95\x01\x02\x03\x04\x05"), TD_OK, NULL},
    {BYTES("\x96"), TD_TOO_LARGE, "(values)"},
    {BYTES("\x92\x82"), TD_TOO_LARGE, "(values)"},
    {BYTES("\x91\xDF\xFF\xFF\xFF\xFF"), TD_TOO_LARGE, "8,589,934,592 values"},
    {BYTES("\x92\x01\xC1"), TD_INVALID_ARGUMENT, "byte 2"},
    {BYTES("GET /"), TD_INVALID_ARGUMENT, "0x47"},
};

START_TEST(limits_are_exact_and_judged_from_headers)
{
    const td_text bytes = verdicts[_i].bytes;
    td_frame frame = {0};
    td_error error;
    size_t length;

    ck_assert_int_eq(td_frame_scan(&length, &frame, &tight, bytes.data, bytes.size, &error),
                     verdicts[_i].status);
    if (verdicts[_i].cause) {
        ck_assert_msg(strstr(error.message, verdicts[_i].cause), "%s", error.message);
    } else {
        ck_assert_uint_eq(length, bytes.size);
    }
}
END_TEST

START_TEST(the_deepest_message_that_is_framed_can_be_unpacked)
{
    const td_frame_limits unlimited = {{1 << 20, "bytes"}, {1000, "nesting"}, {1000, "values"}};
    msgpack_zone *zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
    td_buffer bytes = {0};
    td_message message;
    td_error error;
    size_t length;

    td_pack_request(&bytes, 1, "ping"); // two levels
    for (int depth = 2; depth < TD_FRAME_MAX_NESTING; depth++) {
        td_pack_array(&bytes, 1);
    }
    td_pack_nil(&bytes);
    ck_assert_int_eq(
        td_frame_scan(&length, &(td_frame){0}, &unlimited, bytes.data, bytes.size, &error), TD_OK);
    ck_assert_int_eq(td_message_read(&message, zone, bytes.data, length, &error), TD_OK);

    td_buffer_truncate(&bytes, bytes.size - 1);
    td_pack_array(&bytes, 1);
    ck_assert_int_eq(
        td_frame_scan(&length, &(td_frame){0}, &unlimited, bytes.data, bytes.size, &error),
        TD_TOO_LARGE);
    td_buffer_free(&bytes);
    msgpack_zone_free(zone);
}
END_TEST

START_TEST(an_id_is_known_once_its_last_byte_is)
{
    static const uint64_t ids[] = {0, 127, 128, 65535, 65536, UINT64_MAX};
    static const size_t ends[] = {3, 3, 4, 5, 7, 11};

    for (size_t i = 0; i < TD_COUNT(ids); i++) {
        td_buffer bytes = {0};
        uint64_t id;
        td_pack_request(&bytes, ids[i], "ping");
        ck_assert(!td_message_peek_id(&id, bytes.data, ends[i] - 1));
        ck_assert(td_message_peek_id(&id, bytes.data, ends[i]));
        ck_assert_uint_eq(id, ids[i]);
        td_buffer_free(&bytes);
    }
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("frame");
    TCase *cases = tcase_create("frame");

    tcase_add_loop_test(cases, each_format_ends_at_its_last_byte, 0, TD_COUNT(values));
    tcase_add_test(cases, a_stream_split_at_any_byte_gives_the_same_messages);
    tcase_add_loop_test(cases, limits_are_exact_and_judged_from_headers, 0, TD_COUNT(verdicts));
    tcase_add_test(cases, the_deepest_message_that_is_framed_can_be_unpacked);
    tcase_add_test(cases, an_id_is_known_once_its_last_byte_is);
    suite_add_tcase(suite, cases);
    return suite;
}
