// The scheduler, driven by hand and by a seeded simulation with two steps in flight.
#include "engine/decode/scheduler.h"
#include "kernels/step/sampling.h"
#include "tests/unit/suite.h"

enum {
    SLOTS = 6,
    PAGES = 20,
    ROWS = 100,
    CONTEXT = 256,
    SEQUENCES = 300,
    TEXTS = 8
};

typedef struct {
    td_run runs[SLOTS];
    td_step_entry entries[ROWS];
    td_batch batch;
} storage;

static td_scheduler scheduler;
static storage batches[2];

static void set_up(void)
{
    td_error error;

    ck_assert(!td_scheduler_init(&scheduler, (td_capacity){SLOTS, PAGES, ROWS}, CONTEXT, &error));
    for (size_t i = 0; i < TD_COUNT(batches); i++) {
        batches[i].batch = (td_batch){.runs = batches[i].runs, .step.entries = batches[i].entries};
    }
}

static void tear_down(void)
{
    td_scheduler_destroy(&scheduler);
}

// Texts are alike up to position 40, and in pairs up to 100.
static int32_t texts[TEXTS][CONTEXT];

static void add(td_sequence *sequence, uint64_t client, int prompt, int reply)
{
    int32_t *text = texts[client % TEXTS];

    for (int i = 0; i < CONTEXT; i++) {
        text[i] = i + (int)(i < 40 ? 0 : i < 100 ? client % TEXTS / 2 : client % TEXTS);
    }
    *sequence = (td_sequence){.tokens = text,
                              .client = client,
                              .known = prompt,
                              .first_output = prompt - 1,
                              .end = prompt + reply - 1};
    td_scheduler_add(&scheduler, sequence);
}

static const td_batch *step(void)
{
    td_scheduler_plan(&scheduler, &batches[0].batch);
    td_scheduler_commit(&batches[0].batch);
    return &batches[0].batch;
}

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

START_TEST(a_flood_delays_another_client_by_one_admission)
{
    td_sequence flood[5];
    td_sequence other;

    scheduler.shares_prefixes = false;
    for (size_t i = 0; i < TD_COUNT(flood); i++) {
        add(&flood[i], 1, ROWS, 1);
    }
    step();
    add(&other, 2, ROWS, 1);
    ck_assert_ptr_eq(step()->runs[0].sequence, &flood[1]);
    ck_assert_ptr_eq(step()->runs[0].sequence, &other);
}
END_TEST

START_TEST(small_calls_do_not_overtake_one_that_waits_for_pages)
{
    td_sequence sequences[4];

    for (int i = 0; i < 3; i++) {
        add(&sequences[i], (uint64_t)i, 1, CONTEXT - 1);
    }
    add(&sequences[3], 3, 1, 1);
    ck_assert_int_eq(step()->run_count, 2);
    ck_assert(!scheduler.starved);

    sequences[0].paused = true;
    ck_assert_int_eq(step()->run_count, 1);
    ck_assert(scheduler.starved);

    td_sequence_stop(&sequences[0]);
    td_scheduler_remove(&scheduler, &sequences[0]);
    ck_assert_int_eq(step()->run_count, 3);
}
END_TEST

START_TEST(a_prefix_is_run_once_and_only_whole_equal_pages_count)
{
    td_sequence first;
    td_sequence same;
    td_sequence other;

    add(&first, 0, 2 * TD_PAGE_POSITIONS + 1, 1);
    add(&same, TEXTS, 2 * TD_PAGE_POSITIONS + 1, 1);
    add(&other, 2, 2 * TD_PAGE_POSITIONS + 1, 1);

    const td_batch *batch = step();
    ck_assert_int_eq(batch->run_count, 3);
    ck_assert_int_eq(batch->runs[1].count, 1);
    ck_assert_int_eq(batch->runs[2].position, TD_PAGE_POSITIONS);
    ck_assert_int_eq(scheduler.pages.unheld_count, PAGES - 3 - 1 - 2);
}
END_TEST

// Runs the one text in a scope, and returns how much of it the cache had.
static int cached_in(uint64_t identity, const char *salt, size_t salt_size)
{
    td_sequence sequence;

    add(&sequence, 0, 2 * TD_PAGE_POSITIONS + 1, 1);
    sequence.scope = (td_prefix_scope){identity, {salt, salt_size}};
    step();
    td_scheduler_remove(&scheduler, &sequence);
    return sequence.cached;
}

START_TEST(a_prefix_is_shared_only_within_one_identity_and_salt)
{
    char longest[TD_MAX_SALT_BYTES] = {0};

    for (int cached = 0; cached <= 2 * TD_PAGE_POSITIONS; cached += 2 * TD_PAGE_POSITIONS) {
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
    ck_assert_int_eq(cached_in(1, "", 0), 2 * TD_PAGE_POSITIONS);
}
END_TEST

typedef struct {
    td_sequence sequence;
    int ran;
    int outputs;
    bool open;
    bool stopped;
} simulated;

static int below(uint64_t *state, int bound)
{
    return (int)(td_mix(++*state) % (uint64_t)bound);
}

// What a device would hold: in each cell, a hash of the tokens up to its position.
static uint64_t cells[PAGES * TD_PAGE_POSITIONS];

// Every page has as many holders as page tables name it.
static void audit(const simulated *all)
{
    int holders[PAGES] = {0};
    int unheld = 0;
    bool sound = true;

    for (const simulated *each = all; each < all + SEQUENCES; each++) {
        const int32_t *pages = each->open && each->sequence.slot >= 0
                                   ? td_scheduler_pages(&scheduler, &each->sequence)
                                   : NULL;

        for (int i = 0; pages && i < scheduler.pages_per_slot && pages[i] != TD_NO_PAGE; i++) {
            holders[pages[i]]++;
        }
    }
    for (int i = 0; i < PAGES; i++) {
        const td_page *page = &scheduler.pages.pages[i];

        sound &= page->holders == holders[i] && (holders[i] <= 1 || page->shared);
        sound &= td_list_is_empty(&page->unheld) == (holders[i] > 0);
        sound &= !page->shared || td_pages_find(&scheduler.pages, (td_prefix_scope){0},
                                                page->previous, page->tokens) == i;
        unheld += holders[i] == 0;
    }
    ck_assert(sound && unheld == scheduler.pages.unheld_count);
}

// Runs a batch: each sequence must find its own history in its pages, and no other's.
static void land(const td_batch *batch)
{
    const td_step_entry *entry = batch->step.entries;
    bool sound = batch->step.size.rows <= ROWS;

    td_scheduler_commit(batch);
    for (const td_run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        const td_sequence *sequence = run->sequence;
        const int32_t *pages = td_scheduler_pages(&scheduler, sequence);
        simulated *each = TD_CONTAINER_OF(sequence, simulated, sequence);
        uint64_t history = 0;

        sound &= each->open && sequence->cached + each->ran == run->position;
        sound &= run->count == 1 || run->position + run->count <= sequence->known;
        for (int i = 0; i < run->position + run->count; i++) {
            history =
                td_mix(history + 1 +
                       (i < sequence->known ? (uint64_t)sequence->tokens[i] : (uintptr_t)each));
            if (i >= run->position) {
                sound &= entry->row.position == i;
                cells[entry++->row.cell] = history;
            }
            sound &=
                cells[pages[i / TD_PAGE_POSITIONS] * TD_PAGE_POSITIONS + i % TD_PAGE_POSITIONS] ==
                history;
        }
        each->ran += run->count;
        each->outputs += run->outputs;
    }
    ck_assert(sound);
}

static int retire(simulated *all)
{
    int count = 0;

    for (simulated *each = all; each < all + SEQUENCES; each++) {
        if (each->open && td_sequence_is_done(&each->sequence)) {
            ck_assert(each->stopped ||
                      each->outputs == each->sequence.end - each->sequence.first_output);
            td_scheduler_remove(&scheduler, &each->sequence);
            each->open = false;
            count++;
        }
    }
    return count;
}

START_TEST(every_sequence_ends_once_and_no_page_is_lost)
{
    static simulated all[SEQUENCES];
    uint64_t random = (uint64_t)_i << 32;
    int added = 0;
    int ended = 0;

    memset(all, 0, sizeof all);
    for (int turn = 0; ended < SEQUENCES; turn++) {
        ck_assert_int_lt(turn, 50000);
        if (added < SEQUENCES && below(&random, 4) == 0) {
            all[added].open = true;
            add(&all[added++].sequence, (uint64_t)below(&random, TEXTS), 1 + below(&random, 200),
                1 + below(&random, 56));
        }

        simulated *victim = &all[below(&random, SEQUENCES)];
        victim->sequence.paused = below(&random, 8) == 0;
        if (victim->open && below(&random, 20) == 0) {
            victim->stopped = true;
            td_sequence_stop(&victim->sequence);
        }
        td_scheduler_plan(&scheduler, &batches[turn % 2].batch);
        audit(all);
        land(&batches[(turn + 1) % 2].batch);
        ended += retire(all);
    }
    ck_assert_int_eq(scheduler.pages.unheld_count, PAGES);

    int hits = 0;
    for (int i = 0; i < SEQUENCES; i++) {
        hits += all[i].sequence.cached > 0;
    }
    ck_assert_int_gt(hits, SEQUENCES / 4);
    ck_assert_int_eq(scheduler.free_slot_count, SLOTS);
    ck_assert(td_list_is_empty(&scheduler.waiting));
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("scheduler");
    TCase *cases = tcase_create("scheduler");

    tcase_add_checked_fixture(cases, set_up, tear_down);
    tcase_set_timeout(cases, 60);
    tcase_add_test(cases, decodes_go_first_and_prefill_fills_the_budget);
    tcase_add_test(cases, a_flood_delays_another_client_by_one_admission);
    tcase_add_test(cases, small_calls_do_not_overtake_one_that_waits_for_pages);
    tcase_add_test(cases, a_prefix_is_run_once_and_only_whole_equal_pages_count);
    tcase_add_test(cases, a_prefix_is_shared_only_within_one_identity_and_salt);
    tcase_add_loop_test(cases, every_sequence_ends_once_and_no_page_is_lost, 0, 20);
    suite_add_tcase(suite, cases);
    return suite;
}
