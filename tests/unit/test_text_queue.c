// The order in which tasks get the text threads.
#include "engine/pool/text_queue.h"
#include "tests/unit/suite.h"

enum {
    THREADS = 4,
    TASKS = 64
};

static td_text_queue queue;
static td_job jobs[TASKS];
static td_task tasks[TASKS];
static int added;

static void set_up(void)
{
    td_text_queue_init(&queue, THREADS);
    added = 0;
}

static void tear_down(void)
{
    for (int i = 0; i < added; i++) {
        td_text_queue_withdraw(&queue, &tasks[i]);
    }
    ck_assert(td_list_is_empty(&queue.users));
}

static void add(uint64_t identity, uint64_t client, int count)
{
    td_error error;

    for (; count > 0; count--, added++) {
        jobs[added] = (td_job){.identity = identity, .client = client};
        tasks[added].job = &jobs[added];
        ck_assert(!td_text_queue_add(&queue, &tasks[added], &error));
    }
}

// Returns the task's client, or 0 if none may have a thread.
static uint64_t take(td_text_client **client)
{
    const td_task *task = td_text_queue_take(&queue, client);

    return task ? task->job->client : 0;
}

START_TEST(threads_are_left_for_other_clients_and_users)
{
    td_text_client *running[THREADS + 1];

    add(1, 10, 8);
    ck_assert_uint_eq(take(&running[0]), 10);
    ck_assert_uint_eq(take(&running[1]), 10);
    ck_assert_uint_eq(take(&running[2]), 0);

    add(1, 11, 8);
    add(1, 12, 8);
    ck_assert_uint_eq(take(&running[2]), 11);
    ck_assert_uint_eq(take(&running[3]), 0);

    add(2, 20, 1);
    ck_assert_uint_eq(take(&running[3]), 20);
    for (int i = 0; i < THREADS; i++) {
        td_text_queue_done(running[i]);
    }
}
END_TEST

START_TEST(users_take_turns_and_so_do_their_clients)
{
    static const uint64_t order[] = {10, 20, 11, 20, 12, 20, 10, 11, 12, 0};

    add(1, 10, 2);
    add(1, 11, 2);
    add(1, 12, 2);
    add(2, 20, 3);
    for (size_t i = 0; i < TD_COUNT(order); i++) {
        td_text_client *client;

        ck_assert_uint_eq(take(&client), order[i]);
        if (order[i] != 0) {
            td_text_queue_done(client);
        }
    }
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("text queue");
    TCase *cases = tcase_create("text queue");

    tcase_add_checked_fixture(cases, set_up, tear_down);
    tcase_add_test(cases, threads_are_left_for_other_clients_and_users);
    tcase_add_test(cases, users_take_turns_and_so_do_their_clients);
    suite_add_tcase(suite, cases);
    return suite;
}
