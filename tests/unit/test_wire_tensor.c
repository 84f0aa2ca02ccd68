// Tensors on the wire: what is packed reads back. The refusals are tested end to end.
#include "proto/wire/message.h"
#include "proto/wire/tensor.h"
#include "tests/unit/suite.h"

static td_buffer packed;
static msgpack_zone *zone;
static td_error error;

static void set_up(void)
{
    zone = msgpack_zone_new(MSGPACK_ZONE_CHUNK_SIZE);
}

static void tear_down(void)
{
    td_buffer_free(&packed);
    msgpack_zone_free(zone);
}

static td_status read_back(td_wire_tensor *tensor, td_key_rule rule)
{
    msgpack_object value;

    ck_assert_int_eq(msgpack_unpack(packed.data, packed.size, NULL, zone, &value),
                     MSGPACK_UNPACK_SUCCESS);
    return td_wire_tensor_read(tensor, &value, rule, &error);
}

START_TEST(the_bytes_are_those_of_the_protocol)
{
    static const char expected[] = "\x83\xA5"
                                   "dtype\xA2u8\xA5shape\x92\x01\x02\xA4"
                                   "data\xC4\x02hi";
    const td_wire_tensor tensor = {
        TD_U8, {2, {1, 2}}, .data = {TD_PAYLOAD_INLINE, 2, .bytes = "hi"}};

    td_pack_tensor(&packed, &tensor);
    ck_assert_uint_eq(packed.size, sizeof expected - 1);
    ck_assert_mem_eq(packed.data, expected, packed.size);

    td_buffer_truncate(&packed, 0);
    td_pack_tensor_head(&packed, &tensor);
    ck_assert_uint_eq(packed.size, sizeof expected - 3);
    ck_assert_mem_eq(packed.data, expected, packed.size);
}
END_TEST

START_TEST(inline_data_of_each_dtype_is_read_in_place)
{
    static const char bytes[48] = "six elements of any type";
    const td_dtype dtype = (td_dtype)_i;
    const size_t size = 6 * td_dtype_size(dtype);
    const td_wire_tensor sent = {
        dtype, {2, {3, 2}}, .data = {TD_PAYLOAD_INLINE, size, .bytes = bytes}};
    td_wire_tensor read;

    td_pack_tensor(&packed, &sent);
    ck_assert_int_eq(read_back(&read, TD_REFUSE_UNKNOWN), TD_OK);
    ck_assert_int_eq(read.dtype, dtype);
    ck_assert(td_same_shape(&read.shape, &sent.shape));
    ck_assert_ptr_eq(read.data.bytes, packed.data + packed.size - size);
    ck_assert_int_eq(td_wire_tensor_check_data(&read, &error), TD_OK);

    read.data.size--;
    ck_assert_int_eq(td_wire_tensor_check_data(&read, &error), TD_INVALID_ARGUMENT);
}
END_TEST

START_TEST(a_span_may_be_larger_than_any_message)
{
    const td_payload span = {TD_PAYLOAD_SHARED, 1ull << 40, .region = {"r", 1},
                             .offset = 1ull << 33};
    td_wire_tensor read;

    td_pack_tensor(&packed, &(td_wire_tensor){TD_F32, {1, {1ll << 38}}, .data = span});
    ck_assert_int_eq(read_back(&read, TD_REFUSE_UNKNOWN), TD_OK);
    ck_assert_int_eq(read.data.form, TD_PAYLOAD_SHARED);
    ck_assert(td_text_equals(read.data.region, "r"));
    ck_assert_uint_eq(read.data.offset, span.offset);
    ck_assert_int_eq(td_wire_tensor_check_data(&read, &error), TD_OK);
}
END_TEST

START_TEST(inline_data_that_bin_cannot_hold_fails_the_buffer)
{
    td_pack_payload_head(&packed, &(td_payload){TD_PAYLOAD_INLINE, .size = 1ull << 32});
    ck_assert(packed.failed);
}
END_TEST

START_TEST(absent_data_differs_from_empty_data)
{
    td_wire_tensor read;

    td_pack_tensor(&packed, &(td_wire_tensor){TD_F32, .shape = {1, {0}}});
    ck_assert_int_eq(read_back(&read, TD_REFUSE_UNKNOWN), TD_OK);
    ck_assert_int_eq(td_wire_tensor_check_data(&read, &error), TD_INVALID_ARGUMENT);

    td_buffer_truncate(&packed, 0);
    td_pack_tensor(&packed,
                   &(td_wire_tensor){TD_F32, {1, {0}}, .data = {.form = TD_PAYLOAD_INLINE}});
    ck_assert_int_eq(read_back(&read, TD_REFUSE_UNKNOWN), TD_OK);
    ck_assert_int_eq(td_wire_tensor_check_data(&read, &error), TD_OK);
}
END_TEST

START_TEST(a_client_skips_the_keys_that_the_daemon_refuses)
{
    td_record fields = td_pack_record(&packed);
    td_wire_tensor read;

    td_pack_string(td_pack_key(&fields, "device"), "cpu");
    td_pack_shape(td_pack_key(&fields, "shape"), &(td_shape){0});
    td_pack_string(td_pack_key(&fields, "dtype"), "bool");
    ck_assert_int_eq(read_back(&read, TD_REFUSE_UNKNOWN), TD_INVALID_ARGUMENT);
    ck_assert_int_eq(read_back(&read, TD_SKIP_UNKNOWN), TD_OK);
    ck_assert_int_eq(read.dtype, TD_BOOL);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("wire_tensor");
    TCase *cases = tcase_create("wire_tensor");

    tcase_add_checked_fixture(cases, set_up, tear_down);
    tcase_add_test(cases, the_bytes_are_those_of_the_protocol);
    tcase_add_loop_test(cases, inline_data_of_each_dtype_is_read_in_place, TD_F64, TD_BOOL + 1);
    tcase_add_test(cases, a_span_may_be_larger_than_any_message);
    tcase_add_test(cases, inline_data_that_bin_cannot_hold_fails_the_buffer);
    tcase_add_test(cases, absent_data_differs_from_empty_data);
    tcase_add_test(cases, a_client_skips_the_keys_that_the_daemon_refuses);
    suite_add_tcase(suite, cases);
    return suite;
}
