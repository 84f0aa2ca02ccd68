// A stream beside a scoring job, on a device whose steps take the time that a formula gives.
#include <stdlib.h>

#include "kernels/step/sampling.h"
#include "tests/unit/scheduling.h"

enum {
    CONTEXT = 1024,
    TOKENS = 500
};

// Microseconds: to read the weights, and for each row.
typedef struct {
    int64_t fixed;
    int64_t per_row;
} cost;

typedef struct {
    cost streaming;
    cost scoring; // zeros for the same model
    int noise;    // one step in so many takes three times as long; 0 for none
} scenario;

static const scenario scenarios[] = {
    {{10000, 2000}, {0}, 0},            // like GPT-2 on two cores
    {{10000, 2000}, {0}, 10},           // on a busy machine
    {{4000, 100}, {0}, 0},              // on many cores
    {{2000, 10000}, {0}, 0},            // where arithmetic is all the cost
    {{10000, 2000}, {10000, 2000}, 0},  // another model of its size
    {{10000, 2000}, {18000, 1000}, 0},  // one whose smallest step only just fails to fit
    {{10000, 2000}, {130000, 25000}, 0} // a far larger one
};

static const int32_t tokens[CONTEXT];
static const int32_t other_tokens[CONTEXT] = {1};
static const scenario *costs;
static td_scheduler scheduler;
static td_model_queue queues[2];
static td_sequence scored;
static td_sequence reply;
static int64_t now;
static int64_t scoring_time; // the part of it that the reply alone would not have taken
static int64_t scored_rows;

static td_model_queue *scoring_queue(void)
{
    return &queues[costs->scoring.fixed > 0];
}

static void add_window(void)
{
    scored = score_of(tokens, 1, CONTEXT);
    td_admission_add(&scheduler.admission, scoring_queue(), &scored);
}

static void start(const scenario *chosen)
{
    costs = chosen;
    now = scoring_time = scored_rows = 0;
    td_scheduler_init(&scheduler);
    scheduler.paces = true;
    for (int i = 0; i < 2; i++) {
        open_queue(&queues[i], &scheduler, (td_capacity){4, 100, MOST_ROWS}, CONTEXT, 1);
    }
    add_window();
}

static void tear_down(void)
{
    td_model_queue_close(&queues[0]);
    td_model_queue_close(&queues[1]);
}

static int64_t gap_alone(void)
{
    return costs->streaming.fixed + costs->streaming.per_row;
}

// Returns the step's rows.
static int step(void)
{
    static batch_storage storage;
    td_batch *batch = batch_in(&storage);

    ck_assert(td_scheduler_plan(&scheduler, batch));

    const cost price = batch->queue == queues ? costs->streaming : costs->scoring;
    const bool is_disturbed = costs->noise > 0 && td_mix((uint64_t)now) % costs->noise == 0;
    const int64_t time =
        (price.fixed + price.per_row * batch->step.size.rows) * (1 + 2 * is_disturbed);
    const td_run *last = &batch->runs[batch->run_count - 1];

    td_scheduler_commit(&scheduler, batch, time);
    now += time;
    if (last->sequence == &scored) {
        scored_rows += last->count;
        scoring_time += time - (batch->run_count > 1 ? gap_alone() : 0);
    }
    if (td_sequence_is_done(&scored)) {
        td_admission_remove(&scheduler.admission, &scored);
        add_window();
    }
    return batch->step.size.rows;
}

// Runs up to the reply's first token.
static void start_reply(bool streams)
{
    reply = reply_to(tokens, 1, 1 + TOKENS);
    reply.client = 1;
    reply.streams = streams;
    td_admission_add(&scheduler.admission, queues, &reply);
    while (reply.planned == 0) {
        step();
    }
}

static int compare_gaps(const void *a, const void *b)
{
    return (*(const int64_t *)a > *(const int64_t *)b) -
           (*(const int64_t *)a < *(const int64_t *)b);
}

START_TEST(a_stream_keeps_its_pace_and_scoring_advances)
{
    int64_t gaps[TOKENS];

    start(&scenarios[_i]);
    start_reply(true);
    now = scoring_time = scored_rows = 0;
    for (int i = 0; i < TOKENS; i++) {
        const int64_t before = now;

        while (reply.planned == 1 + i) {
            step();
        }
        gaps[i] = now - before;
    }
    qsort(gaps, TOKENS, sizeof *gaps, compare_gaps);
    ck_assert_int_le(gaps[TOKENS / 2], 3 * gap_alone());
    ck_assert_int_le(now, 3 * gap_alone() * TOKENS);

    // Scoring has at least a third of the device's time, and all of it once the stream has ended.
    ck_assert_int_gt(scored_rows, 0);
    ck_assert_int_ge(3 * scoring_time, now);
    td_admission_remove(&scheduler.admission, &reply);
    step();

    const int rows = step(); // which may only end a window
    ck_assert(rows == MOST_ROWS || step() == MOST_ROWS);
}
END_TEST

START_TEST(a_reply_that_is_not_streamed_sets_the_pace_only_beside_scoring)
{
    td_sequence prompt = reply_to(other_tokens, CONTEXT - 1, 1);

    start(scenarios);
    start_reply(false);
    ck_assert_int_eq(step(), 1);

    td_sequence_stop(&scored);
    td_admission_remove(&scheduler.admission, &scored);
    scored.end = -1; // so that `step` adds no other window
    td_admission_add(&scheduler.admission, queues, &prompt);
    ck_assert_int_eq(step(), MOST_ROWS);
}
END_TEST

START_TEST(steps_are_full_unless_a_stream_can_take_a_token)
{
    start(scenarios);
    ck_assert_int_eq(step(), MOST_ROWS);
    start_reply(true);
    reply.paused = true;
    ck_assert_int_eq(step(), MOST_ROWS);
}
END_TEST

START_TEST(a_second_stream_does_not_wait_for_the_scoring_to_end)
{
    td_sequence next_window = score_of(tokens, 1, CONTEXT);
    td_sequence second = reply_to(other_tokens, 20, 10);

    start(scenarios);
    step();
    start_reply(true);
    second.client = 2;
    second.streams = true;
    td_admission_add(&scheduler.admission, queues, &next_window);
    td_admission_add(&scheduler.admission, queues, &second);

    // The two take turns at the rows that the first stream leaves.
    scored_rows = 0;
    while (second.planned < second.known) {
        step();
    }
    ck_assert(scored_rows > 0 && scored_rows <= 2 * second.known);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("pacing");
    TCase *cases = tcase_create("pacing");

    tcase_add_checked_fixture(cases, NULL, tear_down);
    tcase_set_timeout(cases, 60);
    tcase_add_loop_test(cases, a_stream_keeps_its_pace_and_scoring_advances, 0,
                        TD_COUNT(scenarios));
    tcase_add_test(cases, a_reply_that_is_not_streamed_sets_the_pace_only_beside_scoring);
    tcase_add_test(cases, steps_are_full_unless_a_stream_can_take_a_token);
    tcase_add_test(cases, a_second_stream_does_not_wait_for_the_scoring_to_end);
    suite_add_tcase(suite, cases);
    return suite;
}
