// The outbox keeps bytes in order, however little a socket takes at a time.
#include <sys/socket.h>
#include <unistd.h>

#include "server/net/outbox.h"
#include "tests/unit/suite.h"

static char byte_at(size_t position)
{
    return (char)(position % 251);
}

static void append_next(td_buffer *buffer, size_t *position, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        td_buffer_append(buffer, &(char){byte_at((*position)++)}, 1);
    }
}

static void write_and_read(td_outbox *outbox, const int *sockets, size_t *position)
{
    char input[3000];

    ck_assert_int_ge(td_outbox_write(outbox, sockets[0]), 0);
    const ssize_t size = read(sockets[1], input, sizeof input);
    ssize_t matching = 0;
    while (matching < size && input[matching] == byte_at((*position)++)) {
        matching++;
    }
    ck_assert_int_eq(matching, size);
}

START_TEST(packed_and_pushed_messages_arrive_in_order)
{
    td_outbox outbox;
    int sockets[2];
    size_t packed = 0;
    size_t received = 0;

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    setsockopt(sockets[0], SOL_SOCKET, SO_SNDBUF, &(int){4096}, sizeof(int));
    td_outbox_init(&outbox);
    for (size_t i = 1; i <= 200; i++) {
        td_buffer pushed = {0};
        const bool pushes = i > 100 && i % 3 == 0;
        append_next(pushes ? &pushed : &outbox.tail, &packed, i * 7919 % 9000 + 1);
        ck_assert(pushes ? td_outbox_push(&outbox, &pushed) : td_outbox_commit(&outbox));
        write_and_read(&outbox, sockets, &received);
    }
    ck_assert_uint_gt(outbox.unsent, 64 << 10);
    while (received < packed) {
        write_and_read(&outbox, sockets, &received);
    }
    ck_assert_uint_eq(outbox.unsent, 0);
    ck_assert(td_list_is_empty(&outbox.blocks));
    td_outbox_free(&outbox);
    close(sockets[0]);
    close(sockets[1]);
}
END_TEST

static void count_return(void *count)
{
    ++*(int *)count;
}

START_TEST(a_loan_is_sent_in_its_place_and_given_back_once)
{
    td_outbox outbox;
    td_buffer lent = {0};
    int sockets[2];
    size_t packed = 0;
    size_t received = 0;
    int returns = 0;

    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets), 0);
    td_outbox_init(&outbox);
    append_next(&outbox.tail, &packed, 10);
    append_next(&lent, &packed, 3 << 20);
    const td_loan loan = {{lent.data, lent.size}, count_return, &returns};
    ck_assert(td_outbox_lend(&outbox, loan));
    append_next(&outbox.tail, &packed, 10);
    ck_assert(td_outbox_commit(&outbox));
    while (received < packed) {
        ck_assert_int_eq(returns, outbox.unsent <= 10);
        write_and_read(&outbox, sockets, &received);
    }
    ck_assert_int_eq(returns, 1);

    ck_assert(td_outbox_lend(&outbox, loan));
    td_outbox_free(&outbox);
    ck_assert_int_eq(returns, 2);
    td_buffer_free(&lent);
    close(sockets[0]);
    close(sockets[1]);
}
END_TEST

START_TEST(a_message_that_ran_out_of_memory_is_dropped_whole)
{
    td_outbox outbox;

    td_outbox_init(&outbox);
    td_pack_string(&outbox.tail, "kept");
    ck_assert(td_outbox_commit(&outbox));
    td_pack_response(&outbox.tail, 1);
    ck_assert(!td_buffer_reserve(&outbox.tail, (size_t)PTRDIFF_MAX));
    ck_assert(!td_outbox_commit(&outbox));
    td_pack_nil(&outbox.tail);
    ck_assert(td_outbox_commit(&outbox));

    ck_assert_uint_eq(outbox.unsent, 6);
    ck_assert_mem_eq(outbox.tail.data, "\xA4kept\xC0", 6);
    td_outbox_free(&outbox);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("outbox");
    TCase *cases = tcase_create("outbox");

    tcase_add_test(cases, packed_and_pushed_messages_arrive_in_order);
    tcase_add_test(cases, a_loan_is_sent_in_its_place_and_given_back_once);
    tcase_add_test(cases, a_message_that_ran_out_of_memory_is_dropped_whole);
    suite_add_tcase(suite, cases);
    return suite;
}
