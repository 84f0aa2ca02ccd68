// Decides what each step runs: decodes first, then prefill chunks, within one token budget.
//
// A sequence reserves every page that it can need when it is admitted, so none is ever preempted.
#include "engine/decode/scheduler.h"

#include "proto/core/alloc.h"

static td_sequence *sequence_of(const td_link *link)
{
    return TD_CONTAINER_OF(link, td_sequence, link);
}

static int32_t *page_table(const td_scheduler *scheduler, int slot)
{
    return scheduler->page_tables + (size_t)slot * scheduler->pages_per_slot;
}

td_status td_scheduler_init(td_scheduler *scheduler, td_capacity capacity, int context,
                            td_error *error)
{
    const int pages_per_slot = td_pages_for(context);

    *scheduler = (td_scheduler){
        .capacity = capacity,
        .pages_per_slot = pages_per_slot,
        .page_tables = TD_NEW(int32_t, (size_t)capacity.slots * pages_per_slot),
        .shares_prefixes = true,
        .free_slots = TD_NEW(int32_t, capacity.slots),
    };
    td_list_init(&scheduler->waiting);
    td_list_init(&scheduler->running);
    if (!scheduler->page_tables || !scheduler->free_slots) {
        return td_fail_memory(error);
    }
    for (int slot = capacity.slots - 1; slot >= 0; slot--) {
        scheduler->free_slots[scheduler->free_slot_count++] = slot;
    }
    return td_pages_init(&scheduler->pages, capacity.pages, error);
}

void td_scheduler_destroy(td_scheduler *scheduler)
{
    td_free(scheduler->page_tables);
    td_pages_destroy(&scheduler->pages);
    td_free(scheduler->free_slots);
}

// Each client has one sequence in each turn, so a flood from one delays another by one admission.
void td_scheduler_add(td_scheduler *scheduler, td_sequence *sequence)
{
    td_link *const head = &scheduler->waiting;
    td_link *place = head->previous;

    while (place != head && sequence_of(place)->client != sequence->client) {
        place = place->previous;
    }
    sequence->turn = TD_MAX(scheduler->turn, place == head ? 0 : sequence_of(place)->turn) + 1;
    sequence->slot = -1;
    sequence->planned = 0;
    sequence->in_flight = 0;

    do {
        place = place->next;
    } while (place != head && sequence_of(place)->turn <= sequence->turn);
    td_list_append(place, &sequence->link);
}

static void release_pages(td_scheduler *scheduler, const int32_t *pages, int count)
{
    for (int i = count - 1; i >= 0; i--) {
        if (pages[i] != TD_NO_PAGE) {
            td_pages_release(&scheduler->pages, pages[i]);
        }
    }
}

// Holds the cached pages that the sequence begins with, and returns how many. A position that
// yields an output is always run, so a hit leaves no result out.
static int hold_prefix(td_scheduler *scheduler, int32_t *pages, const td_sequence *sequence)
{
    int count = 0;

    for (; count < sequence->first_output / TD_PAGE_POSITIONS; count++) {
        pages[count] = td_pages_find(&scheduler->pages, sequence->scope,
                                     count > 0 ? pages[count - 1] : TD_NO_PAGE,
                                     sequence->tokens + (size_t)count * TD_PAGE_POSITIONS);
        if (pages[count] == TD_NO_PAGE) {
            break;
        }
        td_pages_hold(&scheduler->pages, pages[count]);
    }
    return count;
}

// Shares the pages of prompt or context that a run fills. Steps run in order, and within one each
// layer writes its cache before it reads any, so a page can be used as soon as it is planned.
static void share_prefix(td_scheduler *scheduler, const td_run *run)
{
    const td_sequence *sequence = run->sequence;
    const int32_t *pages = page_table(scheduler, sequence->slot);
    const int shared = sequence->shares_all ? sequence->known : sequence->first_output + 1;
    const int end = TD_MIN(run->position + run->count, shared);

    for (int i = run->position / TD_PAGE_POSITIONS; i < end / TD_PAGE_POSITIONS; i++) {
        td_pages_share(&scheduler->pages, pages[i], sequence->scope,
                       i > 0 ? pages[i - 1] : TD_NO_PAGE,
                       sequence->tokens + (size_t)i * TD_PAGE_POSITIONS);
    }
}

static bool admit(td_scheduler *scheduler, td_sequence *sequence)
{
    if (scheduler->free_slot_count == 0) {
        return false;
    }

    int32_t *pages = page_table(scheduler, scheduler->free_slots[scheduler->free_slot_count - 1]);
    const int found = hold_prefix(scheduler, pages, sequence);
    const int needed = td_pages_for(sequence->end);

    if (scheduler->pages.unheld_count < needed - found) {
        release_pages(scheduler, pages, found);
        return false;
    }
    for (int i = found; i < scheduler->pages_per_slot; i++) {
        pages[i] = i < needed ? td_pages_take(&scheduler->pages) : TD_NO_PAGE;
    }
    sequence->slot = scheduler->free_slots[--scheduler->free_slot_count];
    sequence->planned = sequence->cached = found * TD_PAGE_POSITIONS;
    scheduler->turn = TD_MAX(scheduler->turn, sequence->turn);
    td_list_remove(&sequence->link);
    td_list_append(&scheduler->running, &sequence->link);
    return true;
}

void td_scheduler_remove(td_scheduler *scheduler, td_sequence *sequence)
{
    td_list_remove(&sequence->link);
    if (sequence->slot < 0) {
        return;
    }
    release_pages(scheduler, page_table(scheduler, sequence->slot), scheduler->pages_per_slot);
    scheduler->free_slots[scheduler->free_slot_count++] = sequence->slot;
    sequence->slot = -1;
}

const int32_t *td_scheduler_pages(const td_scheduler *scheduler, const td_sequence *sequence)
{
    return page_table(scheduler, sequence->slot);
}

// Describes a run's rows, tiles and outputs to the device.
static void extend_step(td_step *step, const td_run *run, const int32_t *pages)
{
    td_step_size *size = &step->size;

    // A decode row's cache is read early, so it must not follow a prefix that this step may be
    // writing.
    const bool follows_hit = run->position > 0 && run->position == run->sequence->cached;
    const bool decodes = run->count == 1 && size->decode_rows == size->rows && !follows_hit;

    size->decode_rows += decodes;
    for (int i = 0; i < run->count; i++) {
        const int row = size->rows++;
        const int position = run->position + i;

        step->entries[row] = (td_step_entry){
            .row.slot = run->sequence->slot,
            .row.position = position,
            .row.cell = pages[position / TD_PAGE_POSITIONS] * TD_PAGE_POSITIONS +
                        position % TD_PAGE_POSITIONS,
            .decodes = decodes,
            .output = -1,
        };
        if (!decodes && i % TD_TILE_ROWS == 0) {
            step->entries[size->prefill_tiles++].tile =
                (td_tile){row, TD_MIN(run->count - i, TD_TILE_ROWS)};
        }
        if (i >= run->count - run->outputs) {
            step->entries[size->outputs++].output = row;
        }
    }
}

static int budget(const td_scheduler *scheduler, const td_batch *batch)
{
    return scheduler->capacity.rows - batch->step.size.rows;
}

// Plans up to `wanted` more positions of a sequence.
static void add_run(td_scheduler *scheduler, td_batch *batch, td_sequence *sequence, int wanted)
{
    const int position = sequence->planned;
    const int count = TD_MIN(TD_MIN(wanted, sequence->end - position), budget(scheduler, batch));

    if (count <= 0 || sequence->paused) {
        return;
    }
    const int outputs = position + count - TD_MAX(position, sequence->first_output);
    td_run *run = &batch->runs[batch->run_count++];

    *run = (td_run){sequence, position, count, TD_MAX(outputs, 0)};
    extend_step(&batch->step, run, page_table(scheduler, sequence->slot));
    if (scheduler->shares_prefixes) {
        share_prefix(scheduler, run);
    }
    sequence->planned += count;
    sequence->in_flight++;
}

bool td_scheduler_plan(td_scheduler *scheduler, td_batch *batch)
{
    bool some_paused = false;

    batch->run_count = 0;
    batch->step.size = (td_step_size){0};
    scheduler->starved = false;

    TD_LIST_EACH (link, &scheduler->running) {
        td_sequence *sequence = sequence_of(link);

        some_paused |= sequence->paused;
        add_run(scheduler, batch, sequence, sequence->planned >= sequence->known);
    }
    TD_LIST_EACH (link, &scheduler->running) {
        td_sequence *sequence = sequence_of(link);

        add_run(scheduler, batch, sequence, sequence->known - sequence->planned);
    }

    // A sequence is admitted only into a step that has room for it, so turns decide the order of
    // prefill too. One that does not fit holds up those behind it, or it could wait for ever.
    TD_LIST_EACH (link, &scheduler->waiting) {
        td_sequence *sequence = sequence_of(link);

        if (budget(scheduler, batch) == 0) {
            break;
        }
        if (sequence->paused || td_sequence_is_done(sequence)) {
            continue;
        }
        if (!admit(scheduler, sequence)) {
            scheduler->starved = some_paused;
            break;
        }
        add_run(scheduler, batch, sequence, sequence->known - sequence->planned);
    }
    return batch->run_count > 0;
}

void td_scheduler_commit(const td_batch *batch)
{
    for (int i = 0; i < batch->run_count; i++) {
        batch->runs[i].sequence->in_flight--;
    }
}

void td_sequence_stop(td_sequence *sequence)
{
    sequence->end = sequence->planned;
}

bool td_sequence_is_done(const td_sequence *sequence)
{
    return sequence->planned == sequence->end && sequence->in_flight == 0;
}
