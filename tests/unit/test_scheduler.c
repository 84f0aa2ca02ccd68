// The scheduler, driven by hand.
#include "engine/decode/packing.h"
#include "engine/job.h"
#include "tests/unit/scheduling.h"

enum {
    PAGE = TD_PAGE_POSITIONS,
    SLOTS = 6,
    PAGES = 20,
    ROWS = 100,
    CONTEXT = 256,
    TEXTS = 8
};

static td_scheduler scheduler;
static td_model_queue queue;
static batch_storage storage[2];

// Texts are alike up to position 40, and in pairs up to 100. Replies continue them.
static int32_t texts[TEXTS][CONTEXT];

static void set_up(void)
{
    td_scheduler_init(&scheduler);
    open_queue(&queue, &scheduler, (td_capacity){SLOTS, PAGES, ROWS}, CONTEXT, 1);
    for (int text = 0; text < TEXTS; text++) {
        for (int i = 0; i < CONTEXT; i++) {
            texts[text][i] = i + (i < 40 ? 0 : i < 100 ? text / 2 : text);
        }
    }
}

// The sequences that a test leaves are gone with its stack, so only the pool's books are closed.
static void tear_down(void)
{
    td_model_queue_close(&queue);
}

static void add_to(td_model_queue *model, td_sequence *sequence, uint64_t client, int prompt,
                   int reply)
{
    *sequence = reply_to(texts[client % TEXTS], prompt, reply);
    sequence->client = client;
    td_admission_add(&scheduler.admission, model, sequence);
}

static void add(td_sequence *sequence, uint64_t client, int prompt, int reply)
{
    add_to(&queue, sequence, client, prompt, reply);
}

static const td_batch *step(void)
{
    td_batch *batch = batch_in(storage);

    td_scheduler_plan(&scheduler, batch);
    td_scheduler_commit(&scheduler, batch, 0);
    return batch;
}

static void end(td_sequence *sequence)
{
    td_sequence_stop(sequence);
    td_admission_remove(&scheduler.admission, sequence);
}

// ---- Steps and turns ----

START_TEST(decodes_go_first_and_prefill_fills_the_budget)
{
    td_sequence talking;
    td_sequence reading;

    add(&talking, 1, 2, 10);
    step();
    add(&reading, 2, 150, 1);

    const td_batch *batch = step();
    ck_assert_ptr_eq(batch->runs[0].sequence, &talking);
    ck_assert_mem_eq(&batch->step.size, (&(td_step_size){ROWS, 1, 2, 1}), sizeof(td_step_size));
    ck_assert_mem_eq(&batch->step.entries[1].tile, (&(td_tile){65, 35}), sizeof(td_tile));

    batch = step();
    ck_assert_int_eq(batch->runs[1].position, 99);
    ck_assert_int_eq(batch->step.entries[1].output, 51);
    ck_assert(td_sequence_is_done(&reading));
}
END_TEST

START_TEST(a_position_whose_mask_was_late_is_planned_again)
{
    td_batch *late = batch_in(&storage[0]);
    td_batch *stale = batch_in(&storage[1]);
    td_sequence masked;
    td_sequence plain;

    add(&masked, 0, 10, 3);
    add(&plain, 1, 10, 9);
    step();
    td_scheduler_plan(&scheduler, late);
    td_scheduler_plan(&scheduler, stale);
    td_scheduler_commit(&scheduler, late, 0);
    td_sequence_rewind(&masked, 11, 10);

    td_scheduler_plan(&scheduler, late);
    ck_assert(late->runs[0].sequence == &masked && late->runs[0].position == 10);
    td_scheduler_commit(&scheduler, stale, 0);
    td_sequence_rewind(&masked, 12, 11);
    ck_assert_int_eq(masked.confirmed, 10);
    td_scheduler_commit(&scheduler, late, 0);
    ck_assert_int_eq(masked.confirmed, 11);

    masked.awaits_mask = true;
    ck_assert(step()->run_count == 1 && storage[0].runs[0].sequence == &plain);
    masked.awaits_mask = false;
    ck_assert_int_eq(step()->runs[0].position, 11);
    ck_assert(td_sequence_is_done(&masked));
}
END_TEST

START_TEST(drafts_take_spare_rows_to_the_end_of_their_page)
{
    td_batch *first = batch_in(&storage[0]);
    td_batch *second = batch_in(&storage[1]);
    td_sequence near_the_end;
    td_sequence drafting;
    td_sequence plain;

    add(&near_the_end, 0, PAGE - 3, 50);
    add(&drafting, 1, 10, 50);
    add(&plain, 2, 10, 50);
    step();
    near_the_end.drafts = drafting.drafts = TD_MAX_DRAFTS;
    td_scheduler_plan(&scheduler, first);
    td_scheduler_plan(&scheduler, second);

    ck_assert(first->runs[0].sequence == &plain && first->step.size.decode_rows == 1);
    ck_assert(first->runs[1].drafts == 2 && first->runs[2].drafts == TD_MAX_DRAFTS);
    ck_assert_int_eq(first->step.size.outputs, first->step.size.rows);
    ck_assert(second->run_count == 1 && second->runs[0].sequence == &plain);
    td_scheduler_commit(&scheduler, first, 0);
    td_scheduler_commit(&scheduler, second, 0);
    td_sequence_rewind(&drafting, 18, 12);

    queue.capacity.rows = 5;
    step();
    ck_assert(first->run_count == 3 && first->runs[1].drafts == 2);
    ck_assert(first->runs[2].position == 12 && first->runs[2].count == 1);
}
END_TEST

START_TEST(a_flood_delays_another_client_by_one_admission)
{
    td_sequence flood[5];
    td_sequence other;

    scheduler.admission.shares_prefixes = false;
    for (size_t i = 0; i < TD_COUNT(flood); i++) {
        add(&flood[i], 1, ROWS, 1);
    }
    step();
    add(&other, 2, ROWS, 1);
    ck_assert_ptr_eq(step()->runs[0].sequence, &flood[1]);
    ck_assert_ptr_eq(step()->runs[0].sequence, &other);
}
END_TEST

// Two calls hold 7 pages each, and are paused. The third needs 7 of the 6 that are left.
static void leave_one_waiting(td_sequence sequences[3])
{
    scheduler.admission.shares_prefixes = false;
    for (int i = 0; i < 3; i++) {
        add(&sequences[i], (uint64_t)i, 200, 20);
    }
    for (int i = 0; i < 6; i++) {
        step();
    }
    ck_assert(scheduler.admission.running == 2 && !scheduler.starved);
    sequences[0].paused = sequences[1].paused = true;
}

START_TEST(small_calls_do_not_overtake_one_that_waits_for_pages)
{
    td_sequence sequences[4];

    leave_one_waiting(sequences);
    add(&sequences[3], 3, 1, 1);
    ck_assert_int_eq(step()->run_count, 0);
    ck_assert(scheduler.starved);

    end(&sequences[0]);
    ck_assert_ptr_eq(step()->runs[0].sequence, &sequences[2]);
    ck_assert(!scheduler.starved);
}
END_TEST

START_TEST(nor_do_the_calls_of_another_model)
{
    td_sequence sequences[4];
    td_model_queue other;

    leave_one_waiting(sequences);
    open_queue(&other, &scheduler, (td_capacity){SLOTS, PAGES, ROWS}, CONTEXT, 1);
    add_to(&other, &sequences[3], 3, 1, 1);
    ck_assert_int_eq(step()->run_count, 0);

    end(&sequences[2]);
    ck_assert_ptr_eq(step()->runs[0].sequence, &sequences[3]);
    end(&sequences[3]);
    td_model_queue_close(&other);
}
END_TEST

// ---- Growing and preemption ----

START_TEST(a_sequence_holds_only_the_pages_that_it_has_reached)
{
    td_sequence sequence;

    add(&sequence, 0, 1, CONTEXT - 1);
    for (int position = 0; position < CONTEXT - 1; position++) {
        step();
        ck_assert_uint_eq(scheduler.admission.pool.held_bytes, position / PAGE + 1);
    }
}
END_TEST

// Four sequences of five pages fill the pool, and the next step of each needs a sixth.
static void fill_the_pool(td_sequence sequences[4])
{
    scheduler.admission.shares_prefixes = false;
    for (int i = 0; i < 4; i++) {
        add(&sequences[i], (uint64_t)i, 1, CONTEXT - 1);
    }
    while (sequences[0].planned < 5 * PAGE - 1) {
        step();
    }
}

START_TEST(the_newest_gives_way_and_goes_on_from_where_it_was)
{
    td_sequence sequences[5];

    fill_the_pool(sequences);
    step();
    add(&sequences[4], 4, 1, 1);
    ck_assert_int_eq(step()->run_count, 3);
    ck_assert(scheduler.admission.preemptions == 1 && sequences[3].table.count == 0);

    end(&sequences[0]);
    int outputs = 0;
    while (sequences[3].table.count == 0 || sequences[3].planned <= 5 * PAGE) {
        const td_run *run = &step()->runs[2];

        ck_assert_ptr_eq(run->sequence, &sequences[3]);
        outputs += run->outputs;
    }
    ck_assert(outputs == 1 && sequences[3].planned == 5 * PAGE + 1);
}
END_TEST

START_TEST(a_sequence_is_preempted_only_once_its_steps_have_ended)
{
    td_sequence sequences[4];
    td_batch *in_flight = batch_in(&storage[1]);

    fill_the_pool(sequences);
    ck_assert(td_scheduler_plan(&scheduler, in_flight));
    ck_assert(!td_scheduler_plan(&scheduler, batch_in(storage)));
    ck_assert_uint_eq(scheduler.admission.preemptions, 0);

    td_scheduler_commit(&scheduler, in_flight, 0);
    ck_assert_int_eq(step()->run_count, 3);
}
END_TEST

// ---- The prefix cache ----

START_TEST(a_prefix_is_run_once_and_only_whole_equal_pages_count)
{
    td_sequence first;
    td_sequence same;
    td_sequence other;

    add(&first, 0, 2 * PAGE + 1, 1);
    add(&same, TEXTS, 2 * PAGE + 1, 1);
    add(&other, 2, 2 * PAGE + 1, 1);

    const td_batch *batch = step();
    ck_assert_int_eq(batch->run_count, 3);
    ck_assert_int_eq(batch->runs[1].count, 1);
    ck_assert_int_eq(batch->runs[2].position, PAGE);
    ck_assert_uint_eq(scheduler.admission.pool.held_bytes, 3 + 1 + 2);
}
END_TEST

// Runs the first text to its end, and returns how much of it the cache had.
static int cached_of(td_prefix_scope scope, int prompt, int reply)
{
    td_sequence sequence;

    add(&sequence, 0, prompt, reply);
    sequence.scope = scope;
    while (!td_sequence_is_done(&sequence)) {
        step();
    }
    td_admission_remove(&scheduler.admission, &sequence);
    return sequence.cached;
}

START_TEST(a_reply_is_cached_even_after_a_page_that_was_run_twice)
{
    ck_assert_int_eq(cached_of((td_prefix_scope){0}, PAGE, 1), 0);
    ck_assert_int_eq(cached_of((td_prefix_scope){0}, PAGE, 2 * PAGE + 1), 0);
    ck_assert_int_eq(cached_of((td_prefix_scope){0}, 5 * PAGE, 1), 3 * PAGE);
}
END_TEST

static int cached_in(uint64_t identity, const char *salt, size_t salt_size)
{
    return cached_of((td_prefix_scope){.identity = identity, .salt = {salt, salt_size}},
                     2 * PAGE + 1, 1);
}

START_TEST(a_prefix_is_shared_only_within_one_identity_and_salt)
{
    char longest[TD_MAX_SALT_BYTES] = {0};

    for (int cached = 0; cached <= 2 * PAGE; cached += 2 * PAGE) {
        ck_assert_int_eq(cached_in(1, NULL, 0), cached);
        ck_assert_int_eq(cached_in(1 + (1ULL << 32), NULL, 0), cached);
        ck_assert_int_eq(cached_in(1, "a", 1), cached);
        ck_assert_int_eq(cached_in(1, "a\0", 2), cached);
        ck_assert_int_eq(cached_in(2, "a", 1), cached);
        for (char last = 0; last < 2; last++) {
            longest[sizeof longest - 1] = last;
            ck_assert_int_eq(cached_in(1, longest, sizeof longest), cached);
        }
    }
    ck_assert_int_eq(cached_in(1, "", 0), 2 * PAGE);
}
END_TEST

START_TEST(another_model_takes_blank_memory_before_it_evicts_a_prefix)
{
    td_model_queue larger;
    td_sequence sequence;

    cached_in(0, NULL, 0);
    open_queue(&larger, &scheduler, (td_capacity){SLOTS, PAGES / 3, ROWS}, CONTEXT, 3);
    for (int pages = PAGES / 3 - 1; pages <= PAGES / 3; pages++) {
        add_to(&larger, &sequence, 0, pages * PAGE, 1);
        sequence.cacheable = 0;
        step();
        end(&sequence);
        ck_assert_int_eq(cached_in(0, NULL, 0), pages < PAGES / 3 ? 2 * PAGE : 0);
    }
    td_model_queue_close(&larger);
}
END_TEST

// The worker fills no slots for a packed step, so a new sequence would run as its slot's last one.
START_TEST(a_step_is_not_packed_after_an_encoder_that_had_nothing_to_add)
{
    const td_packed_text text = {texts[0], 5, .second_type_start = 5};
    td_sequence query = {.texts = &text, .known = 1, .end = 1};
    td_model_queue encoder;
    td_sequence reply;
    td_error error;

    open_queue(&encoder, &scheduler, (td_capacity){SLOTS, 0, ROWS}, CONTEXT, 1);
    ck_assert(!td_packing_open(&encoder, ROWS, -1, &error));
    td_admission_add(&scheduler.admission, &encoder, &query);
    ck_assert(td_scheduler_plan(&scheduler, batch_in(&storage[0])));
    ck_assert_ptr_nonnull(storage[0].batch.step.packed);
    ck_assert(!td_scheduler_plan(&scheduler, batch_in(&storage[1])));

    add(&reply, 1, 10, 5);
    scheduler.round++;
    ck_assert(td_scheduler_plan(&scheduler, batch_in(&storage[1])));
    ck_assert_ptr_eq(storage[1].batch.queue, &queue);
    ck_assert_ptr_null(storage[1].batch.step.packed);
    td_model_queue_close(&encoder);
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("scheduler");
    TCase *cases = tcase_create("scheduler");

    tcase_add_checked_fixture(cases, set_up, tear_down);
    tcase_set_timeout(cases, 60);
    tcase_add_test(cases, decodes_go_first_and_prefill_fills_the_budget);
    tcase_add_test(cases, a_position_whose_mask_was_late_is_planned_again);
    tcase_add_test(cases, drafts_take_spare_rows_to_the_end_of_their_page);
    tcase_add_test(cases, a_flood_delays_another_client_by_one_admission);
    tcase_add_test(cases, small_calls_do_not_overtake_one_that_waits_for_pages);
    tcase_add_test(cases, nor_do_the_calls_of_another_model);
    tcase_add_test(cases, a_sequence_holds_only_the_pages_that_it_has_reached);
    tcase_add_test(cases, the_newest_gives_way_and_goes_on_from_where_it_was);
    tcase_add_test(cases, a_sequence_is_preempted_only_once_its_steps_have_ended);
    tcase_add_test(cases, a_prefix_is_run_once_and_only_whole_equal_pages_count);
    tcase_add_test(cases, a_reply_is_cached_even_after_a_page_that_was_run_twice);
    tcase_add_test(cases, a_prefix_is_shared_only_within_one_identity_and_salt);
    tcase_add_test(cases, another_model_takes_blank_memory_before_it_evicts_a_prefix);
    tcase_add_test(cases, a_step_is_not_packed_after_an_encoder_that_had_nothing_to_add);
    suite_add_tcase(suite, cases);
    return suite;
}
