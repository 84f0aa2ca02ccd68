// The scheduler beside a simulated device, on which three models share a pool that is too small.
//
// The device keeps what a real one does: the pool's memory, and a page table and tokens for each
// slot. A cell holds a hash of the model, the user and the tokens up to its position, and the next
// token follows from that. So a row that reads a wrong cell is caught, and so is a wrong reply.
#include "kernels/step/sampling.h"
#include "tests/unit/scheduling.h"

enum {
    PAGE = TD_PAGE_POSITIONS,
    MODELS = 3,
    SLOTS = 6,
    ROWS = 100,
    CONTEXT = 256,
    POOL = 61, // in units, of which a page of each model takes page_units
    CALLS = 300,
    MOST_TURNS = 100000,

    // Once a call is the oldest, it ends within so many turns, whatever else comes.
    MOST_TURNS_AS_OLDEST = 4000
};

static const int page_units[MODELS] = {2, 3, 7};

typedef struct {
    td_sequence sequence;
    int model;
    int prompt;
    int32_t tokens[CONTEXT];
    int next_output; // the position that must yield it
    int last_output; // after which the call stops, as at an end token
    bool generates;
    bool open;
    bool cancelled;
} call;

typedef struct {
    int32_t pages[CONTEXT / PAGE];
    int32_t tokens[CONTEXT + 1];
    int given;
} device_slot;

typedef struct {
    batch_storage storage;
    int32_t outputs[ROWS];
    bool is_out;
} step_in_flight;

static struct {
    td_scheduler scheduler;
    td_model_queue queues[MODELS];
    call calls[CALLS];
    int added;
    int ended;
    int hits;
    uint64_t random;

    uint64_t memory[POOL][PAGE];
    device_slot slots[MODELS][SLOTS];
    step_in_flight steps[2];
} world;

static int below(int bound)
{
    return (int)(td_mix(++world.random) % (uint64_t)bound);
}

static call *call_of(const td_sequence *sequence)
{
    return TD_CONTAINER_OF(sequence, call, sequence);
}

static uint64_t first_history(const call *each)
{
    return td_mix(each->sequence.scope.identity * MODELS + (uint64_t)each->model + 1);
}

static uint64_t history_after(uint64_t history, int32_t token)
{
    return td_mix(history + (uint64_t)token);
}

static int32_t token_after(uint64_t history)
{
    return (int32_t)(history % 1000);
}

// ---- The device ----

// Writes a run's cells, reads all those before them, and returns its outputs.
static int32_t *run_on_device(int32_t *outputs, const td_run *run, const td_step_entry *entries)
{
    const td_sequence *sequence = run->sequence;
    const call *each = call_of(sequence);
    const int units = page_units[each->model];
    device_slot *slot = &world.slots[each->model][entries->row.slot];
    uint64_t history = first_history(each);
    bool sound = true;

    if (run->position == sequence->cached) {
        memset(slot->pages, -1, sizeof slot->pages);
        memcpy(slot->pages, sequence->table.pages, sequence->cached / PAGE * sizeof(int32_t));
        memcpy(slot->tokens, sequence->tokens, sequence->known * sizeof(int32_t));
        slot->given = sequence->known;
        world.hits += sequence->cached > 0;
    }
    for (int i = 0; i < run->position + run->count; i++) {
        history = history_after(history, slot->tokens[i]);
        if (i >= run->position) {
            const td_row row = entries[i - run->position].row;

            sound &= row.position == i && row.cell % PAGE == i % PAGE;
            slot->pages[i / PAGE] = i % PAGE == 0 ? row.cell / PAGE : slot->pages[i / PAGE];
            for (int unit = 0; unit < units; unit++) {
                world.memory[row.cell / PAGE * units + unit][i % PAGE] = history;
            }
        }
        for (int unit = 0; unit < units; unit++) {
            sound &= world.memory[slot->pages[i / PAGE] * units + unit][i % PAGE] == history;
        }
        if (i >= run->position + run->count - run->outputs) {
            slot->tokens[i + 1] = i + 1 < slot->given ? slot->tokens[i + 1] : token_after(history);
            *outputs++ = slot->tokens[i + 1];
        }
    }
    if (!sound) {
        ck_abort_msg("call %d read a cell that is not its own", (int)(each - world.calls));
    }
    return outputs;
}

static bool launch(step_in_flight *step)
{
    td_batch *batch = batch_in(&step->storage);
    const td_step_entry *entries = batch->step.entries;
    int32_t *outputs = step->outputs;

    step->is_out = td_scheduler_plan(&world.scheduler, batch);
    for (const td_run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        outputs = run_on_device(outputs, run, entries);
        entries += run->count;
    }
    ck_assert(batch->step.size.rows <= ROWS && batch->step.size.outputs == outputs - step->outputs);
    return step->is_out;
}

// Every position yields its output once, and in order.
static void finish(step_in_flight *step)
{
    const td_batch *batch = &step->storage.batch;
    const int32_t *output = step->outputs;

    if (!step->is_out) {
        return;
    }
    td_scheduler_commit(&world.scheduler, batch, 10 + batch->step.size.rows * (1 + below(3)));
    for (const td_run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        call *each = call_of(run->sequence);

        for (int i = run->count - run->outputs; i < run->count; i++, output++) {
            if (each->sequence.stopped) {
                continue;
            }
            if (run->position + i != each->next_output) {
                ck_abort_msg("position %d came for %d", run->position + i, each->next_output);
            }
            each->tokens[++each->next_output] = *output;
            if (run->position + i == each->last_output) {
                td_sequence_stop(&each->sequence);
            }
        }
    }
    step->is_out = false;
}

// ---- The clients ----

// Half of the calls begin with what an earlier one of the model held or generated.
static void add_call(void)
{
    call *each = &world.calls[world.added];
    const call *earlier = &world.calls[below(world.added + 1)];
    const int prompt = 2 + below(below(2) ? 40 : 200);
    const bool follows = earlier != each && below(2);

    each->model = follows ? earlier->model : below(MODELS);
    for (int i = 0; i < CONTEXT; i++) {
        const bool is_copied = follows && i < prompt && i <= earlier->next_output;

        each->tokens[i] = is_copied ? earlier->tokens[i] : i < prompt ? below(1000) : -1;
    }
    each->prompt = prompt;
    each->generates = below(4) > 0;
    each->sequence = each->generates ? reply_to(each->tokens, prompt, CONTEXT - prompt)
                                     : score_of(each->tokens, 1 + below(prompt - 1), prompt);
    each->sequence.client = (uint64_t)below(8);
    each->sequence.scope.identity = below(4) == 0;
    each->sequence.streams = below(2);
    each->next_output = each->sequence.first_output;
    each->last_output = each->next_output + below(each->sequence.end - each->next_output);
    each->open = true;
    td_admission_add(&world.scheduler.admission, &world.queues[each->model], &each->sequence);
    world.added++;
}

static void check_reply(const call *each)
{
    uint64_t history = first_history(each);
    bool sound = each->cancelled || each->next_output == each->last_output + 1;

    for (int i = 0; i < each->next_output; i++) {
        history = history_after(history, each->tokens[i]);
        sound &=
            !each->generates || i + 1 < each->prompt || each->tokens[i + 1] == token_after(history);
    }
    ck_assert(sound);
}

static void retire_calls(void)
{
    for (call *each = world.calls; each < world.calls + world.added; each++) {
        if (each->open && td_sequence_is_done(&each->sequence)) {
            check_reply(each);
            td_admission_remove(&world.scheduler.admission, &each->sequence);
            each->open = false;
            world.ended++;
        }
    }
}

static void meddle(void)
{
    call *victim = &world.calls[world.added - 1 - below(TD_MIN(world.added, 40))];

    if (victim->open && below(10) == 0) {
        victim->sequence.paused = below(4) == 0;
    }
    if (victim->open && below(400) == 0) {
        victim->cancelled = true;
        td_sequence_stop(&victim->sequence);
    }
}

// ---- The books ----

static bool has_sequences(int model)
{
    return !td_list_is_empty(&world.queues[model].in_active);
}

static void open_model(int model)
{
    open_queue(&world.queues[model], &world.scheduler,
               (td_capacity){SLOTS, POOL / page_units[model], ROWS}, CONTEXT,
               (uint64_t)page_units[model]);
}

// Every page has as many holders as tables name it, and is available if no held page overlaps it.
static void audit(void)
{
    int holders[MODELS][POOL] = {0};
    int held_by[POOL] = {0}; // the number of models
    uint64_t held_units = 0;
    bool sound = true;

    for (const call *each = world.calls; each < world.calls + world.added; each++) {
        for (int i = 0; each->open && i < each->sequence.table.count; i++) {
            const int page = each->sequence.table.pages[i];
            const int units = page_units[each->model];

            for (int unit = 0; holders[each->model][page] == 0 && unit < units; unit++) {
                sound &= held_by[page * units + unit]++ == 0;
                held_units++;
            }
            holders[each->model][page]++;
        }
    }
    for (int model = 0; model < MODELS; model++) {
        const td_kv_view *view = &world.queues[model].view;
        int available = 0;

        for (int page = 0; page < view->count; page++) {
            bool is_free = true;

            for (int unit = 0; unit < page_units[model]; unit++) {
                is_free &= held_by[page * page_units[model] + unit] == 0;
            }
            sound &= view->pages[page].holders == holders[model][page];
            sound &= holders[model][page] <= 1 || view->pages[page].prefix;
            available += is_free;
        }
        sound &= view->available == available;
    }
    ck_assert(sound && held_units == world.scheduler.admission.pool.held_bytes);
}

// With nothing to run, every open call is paused, or the scheduler says that it waits for such.
static void check_idle(void)
{
    bool waits = false;

    for (call *each = world.calls; each < world.calls + world.added; each++) {
        waits |= each->open && !each->sequence.paused && !td_sequence_is_done(&each->sequence);
    }
    ck_assert(!waits || world.scheduler.starved);
    for (call *each = world.calls; each < world.calls + world.added; each++) {
        each->sequence.paused = false;
    }
}

// Even seeds have two steps in flight, as a GPU does. Odd ones have one, and pace it.
START_TEST(no_call_starves_and_none_is_lost)
{
    const bool paces = _i % 2;
    int oldest = 0;
    int oldest_since = 0;

    memset(&world, 0, sizeof world);
    world.random = (uint64_t)_i << 32;
    td_scheduler_init(&world.scheduler);
    world.scheduler.paces = paces;
    for (int model = 0; model < MODELS; model++) {
        open_model(model);
    }
    for (int turn = 0; world.ended < CALLS; turn++) {
        step_in_flight *step = &world.steps[turn % 2];
        step_in_flight *before = &world.steps[(turn + 1) % 2];
        const int model = below(MODELS);

        while (world.added < CALLS && world.added - world.ended < 4 + _i) {
            add_call();
        }
        if (!has_sequences(model) && below(20) == 0) {
            td_model_queue_close(&world.queues[model]);
            open_model(model);
        }
        if (!launch(step) && !before->is_out) {
            check_idle();
        }
        audit();
        finish(paces ? step : before);
        meddle();
        retire_calls();

        for (; oldest < world.added && !world.calls[oldest].open; oldest++) {
            oldest_since = turn;
        }
        world.calls[TD_MIN(oldest, CALLS - 1)].sequence.paused = false;
        ck_assert(turn < MOST_TURNS && turn - oldest_since < MOST_TURNS_AS_OLDEST);
    }

    ck_assert_int_gt(world.scheduler.admission.preemptions, CALLS / 20);
    ck_assert_int_gt(world.hits, CALLS / 20);
    ck_assert(world.scheduler.admission.pool.held_bytes == 0 &&
              world.scheduler.admission.running == 0);
    for (int model = 0; model < MODELS; model++) {
        ck_assert(!has_sequences(model) && world.queues[model].free_slot_count == SLOTS);
        td_model_queue_close(&world.queues[model]);
    }
}
END_TEST

Suite *td_test_suite(void)
{
    Suite *suite = suite_create("scheduler simulation");
    TCase *cases = tcase_create("scheduler simulation");

    tcase_set_timeout(cases, 120);
    tcase_add_loop_test(cases, no_call_starves_and_none_is_lost, 0, 20);
    suite_add_tcase(suite, cases);
    return suite;
}
