// Coroutines that share one team with each other, and with their owner.
#include <stdatomic.h>

#include "kernels/cpu/coroutine.h"
#include "kernels/cpu/team.h"
#include "tests/unit/suite.h"

#define MEMBERS 3
#define ITEMS 5000
#define LOOPS 20

static td_team *team;

typedef struct {
    int visits[ITEMS];
    atomic_int inside; // items that have begun and not ended
} tally;

static void start(void)
{
    ck_assert_int_eq(td_team_start(&team, MEMBERS, &(td_error){0}), TD_OK);
}

static void stop(void)
{
    td_team_stop(team);
}

static void count_visit(const void *context, int item, int member)
{
    (void)member;
    ((tally *)context)->visits[item] += td_keep_going();
}

static void count_in_loops(void *context)
{
    for (int i = 0; i < LOOPS; i++) {
        td_team_run(team, ITEMS, count_visit, context);
    }
}

static void assert_visits(const tally *counted, int expected)
{
    int wrong = 0;

    for (int i = 0; i < ITEMS; i++) {
        wrong += counted->visits[i] != expected;
    }
    ck_assert_int_eq(wrong, 0);
}

static td_coroutine *make(void (*work)(void *context), tally *counted)
{
    td_coroutine *made;

    ck_assert_int_eq(td_coroutine_new(&made, work, counted, &(td_error){0}), TD_OK);
    return made;
}

static bool run_briefly(td_coroutine *coroutine)
{
    td_coroutine_resume(coroutine);
    return td_coroutine_wait(coroutine, 20) || td_coroutine_pause(coroutine);
}

START_TEST(every_item_runs_once_however_loops_interleave)
{
    static tally first, second, own;
    td_coroutine *coroutines[] = {make(count_in_loops, &first), make(count_in_loops, &second)};
    bool ended[] = {false, false};
    int rounds = 0;

    for (; !ended[0] || !ended[1]; rounds++) {
        for (int i = 0; i < 2; i++) {
            ended[i] = ended[i] || run_briefly(coroutines[i]);
        }
        td_team_run(team, ITEMS, count_visit, &own);
    }
    td_coroutine_free(coroutines[0]);
    td_coroutine_free(coroutines[1]);
    assert_visits(&first, LOOPS);
    assert_visits(&second, LOOPS);
    assert_visits(&own, rounds);
}
END_TEST

static void stay_until_cancelled(const void *context, int item, int member)
{
    tally *counted = (tally *)context;

    (void)member;
    counted->visits[item]++;
    counted->inside++;
    while (td_keep_going()) {
    }
    counted->inside--;
}

static void occupy_the_team(void *context)
{
    td_team_run(team, ITEMS, stay_until_cancelled, context);
}

START_TEST(endless_items_hold_up_no_other_loop_and_end_when_cancelled)
{
    static tally endless, own;
    td_coroutine *coroutine = make(occupy_the_team, &endless);
    int begun = 0;

    while (endless.inside < MEMBERS) {
        ck_assert(!run_briefly(coroutine));
    }
    td_team_run(team, ITEMS, count_visit, &own);
    assert_visits(&own, 1);

    td_coroutine_free(coroutine);
    for (int i = 0; i < ITEMS; i++) {
        begun += endless.visits[i];
    }
    ck_assert_int_eq(begun, MEMBERS);
    ck_assert_int_eq(endless.inside, 0);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("coroutine");
    TCase *cases = tcase_create("coroutine");

    tcase_set_timeout(cases, 60);
    tcase_add_checked_fixture(cases, start, stop);
    tcase_add_test(cases, every_item_runs_once_however_loops_interleave);
    tcase_add_test(cases, endless_items_hold_up_no_other_loop_and_end_when_cancelled);
    suite_add_tcase(suite, cases);
    return suite;
}
