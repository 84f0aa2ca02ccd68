// How an encoder's steps are filled.
#include "engine/decode/packing.h"
#include "engine/decode/scheduler.h"
#include "tests/unit/suite.h"

#define STEP_ROWS 100
#define CONTEXT 200
#define SLOTS 4
#define PADDING 1
#define MOST_TEXTS 64

static td_scheduler scheduler;
static td_model_queue queue;
static td_run runs[SLOTS];
static td_batch batch = {.runs = runs};
static int32_t ids[CONTEXT];

typedef struct {
    td_sequence sequence;
    td_packed_text texts[MOST_TEXTS];
} call;

static void open_queue(void)
{
    td_error error;

    td_scheduler_init(&scheduler);
    ck_assert_int_eq(td_model_queue_open(&queue, &scheduler.admission,
                                         (td_capacity){SLOTS, 0, CONTEXT}, CONTEXT, 1, &error),
                     TD_OK);
    ck_assert_int_eq(td_packing_open(&queue, STEP_ROWS, PADDING, &error), TD_OK);
    for (int i = 0; i < CONTEXT; i++) {
        ids[i] = 10 + i;
    }
}

static void close_queue(void)
{
    td_model_queue_close(&queue);
}

static void add(call *added, uint64_t client, bool is_bulk, int count, int length)
{
    *added = (call){
        {client, .texts = added->texts, .known = count, .end = count, .scores = is_bulk}, {{0}}};
    for (int i = 0; i < count; i++) {
        added->texts[i] = (td_packed_text){ids, length, .second_type_start = length};
    }
    td_admission_add(&scheduler.admission, &queue, &added->sequence);
}

// Runs a step, which must begin with this call and have so many runs and texts.
static void expect_step(const call *first, int run_count, int texts)
{
    ck_assert(td_scheduler_plan(&scheduler, &batch));
    ck_assert_ptr_eq(runs[0].sequence, &first->sequence);
    ck_assert_int_eq(batch.run_count, run_count);
    ck_assert_int_eq(batch.step.size.outputs, texts);
    td_scheduler_commit(&scheduler, &batch, 1);
    for (int i = 0; i < run_count; i++) {
        if (td_sequence_is_done(runs[i].sequence)) {
            td_admission_remove(&scheduler.admission, runs[i].sequence);
        }
    }
}

START_TEST(entries_describe_each_text)
{
    call pair;

    add(&pair, 1, false, 2, 70);
    pair.texts[0] = (td_packed_text){(const int32_t[]){5, PADDING, 6}, 3, 2, .first_pooled = 1};
    expect_step(&pair, 1, 2);

    const td_packed_entry expected[] = {
        {5, 2, 0, .output = 1, .tile = {0, 3}, .text = {0, 3}},
        {PADDING, PADDING, 0, .output = 3, .tile = {3, 64}, .text = {0, 3}},
        {6, 3, 1, .output = -1, .tile = {67, 6}, .text = {0, 3}},
        {10, 2, 0, .output = -1, .text = {3, 70}},
    };
    ck_assert_mem_eq(batch.step.packed, expected, sizeof expected);
    ck_assert_int_eq(batch.step.size.rows, 73);
    ck_assert_int_eq(batch.step.size.prefill_tiles, 3);
    ck_assert_int_eq(scheduler.admission.running, 0);
    ck_assert(td_list_is_empty(&scheduler.admission.active));
}
END_TEST

START_TEST(a_step_has_limits_but_takes_any_one_text)
{
    call longest;
    call shortest;
    call many[SLOTS + 1];

    add(&longest, 1, true, 2, CONTEXT);
    expect_step(&longest, 1, 1);
    expect_step(&longest, 1, 1);

    add(&shortest, 1, true, MOST_TEXTS, 1);
    expect_step(&shortest, 1, td_most_vectors(queue.capacity));
    expect_step(&shortest, 1, MOST_TEXTS - td_most_vectors(queue.capacity));

    for (int i = 0; i <= SLOTS; i++) {
        add(&many[i], (uint64_t)i, false, 1, 5);
    }
    expect_step(&many[0], SLOTS, SLOTS);
    expect_step(&many[SLOTS], 1, 1);
}
END_TEST

START_TEST(queries_and_bulk_work_take_turns)
{
    call bulk;
    call queries[3];

    add(&bulk, 1, true, 20, 25);
    expect_step(&bulk, 1, 4);
    add(&queries[0], 1, false, 1, 5);
    add(&queries[1], 2, false, 1, 5);
    expect_step(&queries[1], 2, 2);
    add(&queries[2], 2, false, 1, 5);
    expect_step(&bulk, 1, 4);
    expect_step(&queries[2], 1, 1);
    expect_step(&bulk, 1, 4);
    expect_step(&bulk, 1, 4);
}
END_TEST

START_TEST(clients_take_turns_and_keep_their_own_order)
{
    call first;
    call second;
    call other;

    add(&first, 1, true, 6, 25);
    add(&second, 1, true, 2, 25);
    add(&other, 2, true, 9, 25);
    expect_step(&first, 1, 4);
    expect_step(&other, 1, 4);
    expect_step(&first, 2, 4);
    other.sequence.paused = true;
    ck_assert(!td_scheduler_plan(&scheduler, &batch));
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("packing");
    TCase *cases = tcase_create("steps");

    tcase_add_checked_fixture(cases, open_queue, close_queue);
    tcase_add_test(cases, entries_describe_each_text);
    tcase_add_test(cases, a_step_has_limits_but_takes_any_one_text);
    tcase_add_test(cases, queries_and_bulk_work_take_turns);
    tcase_add_test(cases, clients_take_turns_and_keep_their_own_order);
    suite_add_tcase(suite, cases);
    return suite;
}
