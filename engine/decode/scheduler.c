// Decides what each step runs: decodes first, then prefill chunks, within one token budget.
//
// A sequence is admitted with the pages for its known tokens, and takes more as it grows. When none
// is left, the newest sequence is preempted: it keeps its slot, gives its pages back, and is run
// again up to where it was before any newer one starts. So the oldest always advances.
#include "engine/decode/scheduler.h"

#include "proto/core/alloc.h"

void td_scheduler_init(td_scheduler *scheduler)
{
    *scheduler = (td_scheduler){.shares_prefixes = true, .releases = 1, .allowance = TD_UNPACED};
    td_kv_pool_init(&scheduler->pool);
    td_list_init(&scheduler->active);
    td_list_init(&scheduler->line);
    td_list_init(&scheduler->admitted);
}

td_status td_model_queue_open(td_model_queue *queue, td_scheduler *scheduler, td_capacity capacity,
                              int context, uint64_t page_bytes, td_error *error)
{
    const int pages_per_slot = td_pages_for(context);

    *queue = (td_model_queue){
        .capacity = capacity,
        .pages_per_slot = pages_per_slot,
        .page_tables = td_alloc_raw((size_t)capacity.slots * pages_per_slot, sizeof(int32_t)),
        .free_slots = TD_NEW(int32_t, capacity.slots),
    };
    td_list_init(&queue->waiting);
    td_list_init(&queue->in_active);
    td_list_init(&queue->in_line);
    TD_TRY(td_kv_view_open(&queue->view, &scheduler->pool, page_bytes, capacity.pages, error));
    if (!queue->page_tables || !queue->free_slots) {
        return td_fail_memory(error);
    }
    for (int slot = capacity.slots - 1; slot >= 0; slot--) {
        queue->free_slots[queue->free_slot_count++] = slot;
    }
    return TD_OK;
}

void td_model_queue_close(td_model_queue *queue)
{
    td_kv_view_close(&queue->view);
    td_free(queue->page_tables);
    td_free(queue->free_slots);
}

// ---- Pages ----

static bool wants_to_run(const td_sequence *sequence)
{
    return !sequence->paused && sequence->planned < sequence->end;
}

static bool has_room(const td_sequence *sequence)
{
    return sequence->planned < sequence->table.count * TD_PAGE_POSITIONS;
}

// A position that yields an output is always run, so a hit leaves no result out. The search takes
// as long as the prefix, so one that has failed is not repeated until pages come back.
static bool give_pages(td_scheduler *scheduler, td_sequence *sequence)
{
    if (sequence->refused_at == scheduler->releases ||
        !td_page_table_fill(&sequence->table, TD_MIN(sequence->known, sequence->end),
                            sequence->first_output)) {
        sequence->refused_at = scheduler->releases;
        return false;
    }
    sequence->cached = sequence->table.shared * TD_PAGE_POSITIONS;
    sequence->planned = sequence->confirmed = sequence->cached;
    scheduler->running++;
    return true;
}

// Steps run in order, and within one each layer writes its cache before it reads any. So a page can
// be used as soon as it is planned, once its tokens are known.
static void share_pages(const td_scheduler *scheduler, td_sequence *sequence)
{
    const int ready = TD_MAX(TD_MIN(sequence->planned, sequence->known), sequence->confirmed);

    if (scheduler->shares_prefixes) {
        td_page_table_share(&sequence->table, TD_MIN(ready, sequence->cacheable));
    }
}

static void take_pages_back(td_scheduler *scheduler, td_sequence *sequence)
{
    if (sequence->table.count > 0) {
        share_pages(scheduler, sequence);
        td_page_table_clear(&sequence->table);
        scheduler->releases++;
        scheduler->running--;
    }
}

static void preempt(td_scheduler *scheduler, td_sequence *sequence)
{
    take_pages_back(scheduler, sequence);
    if (!td_sequence_is_done(sequence)) {
        sequence->known = TD_MAX(sequence->known, sequence->planned + 1);
        sequence->first_output = TD_MAX(sequence->first_output, sequence->planned);
        sequence->was_preempted = true;
        scheduler->preemptions++;
    }
}

// Preempts newer sequences until there is a page for this one. One that has runs in flight is only
// held back, since their outputs are among the tokens that it must run again.
static bool grow(td_scheduler *scheduler, td_sequence *sequence)
{
    for (td_link *link = scheduler->admitted.previous; !td_page_table_grow(&sequence->table);
         link = link->previous) {
        td_sequence *newest = td_sequence_at(link);

        if (newest == sequence) {
            return false;
        }
        if (newest->in_flight > 0) {
            scheduler->giving_way = newest;
            return false;
        }
        if (newest->table.count > 0) {
            preempt(scheduler, newest);
        }
    }
    return true;
}

// Gives each sequence that has a slot the page for its next position, oldest first.
static void provide_pages(td_scheduler *scheduler)
{
    scheduler->is_dry = false;
    scheduler->giving_way = NULL;
    TD_LIST_EACH (link, &scheduler->admitted) {
        td_sequence *sequence = td_sequence_at(link);

        if (!wants_to_run(sequence) || has_room(sequence)) {
            continue;
        }
        if (sequence->table.count > 0) {
            scheduler->is_dry |= scheduler->giving_way || !grow(scheduler, sequence);
        } else {
            scheduler->is_dry = scheduler->is_dry || !give_pages(scheduler, sequence);
        }
    }
}

// ---- Sequences come and go ----

// Each client has one sequence in each turn, so a flood from one delays another by one admission.
void td_scheduler_add(td_scheduler *scheduler, td_model_queue *queue, td_sequence *sequence)
{
    td_link *const head = &queue->waiting;
    td_link *place = head->previous;

    while (place != head && td_sequence_at(place)->client != sequence->client) {
        place = place->previous;
    }
    sequence->queue = queue;
    sequence->turn = TD_MAX(queue->turn, place == head ? 0 : td_sequence_at(place)->turn) + 1;
    sequence->slot = -1;
    sequence->table = (td_page_table){0};
    sequence->refused_at = 0;
    sequence->planned = sequence->in_flight = 0;
    sequence->stopped = sequence->was_preempted = false;

    do {
        place = place->next;
    } while (place != head && td_sequence_at(place)->turn <= sequence->turn);
    td_list_append(place, &sequence->link);
    if (td_list_is_empty(&queue->in_active)) {
        td_list_append(&scheduler->active, &queue->in_active);
    }
}

void td_scheduler_remove(td_scheduler *scheduler, td_sequence *sequence)
{
    td_model_queue *queue = sequence->queue;

    td_list_remove(&sequence->link);
    take_pages_back(scheduler, sequence);
    if (sequence->slot >= 0) {
        queue->free_slots[queue->free_slot_count++] = sequence->slot;
        sequence->slot = -1;
    }
    if (queue->free_slot_count == queue->capacity.slots && td_list_is_empty(&queue->waiting)) {
        td_list_remove(&queue->in_active);
        td_list_remove(&queue->in_line);
    }
}

void td_sequence_stop(td_sequence *sequence)
{
    sequence->end = sequence->planned;
    sequence->stopped = true;
}

bool td_sequence_is_done(const td_sequence *sequence)
{
    return sequence->planned == sequence->end && sequence->in_flight == 0;
}

// The first waiting sequence from `link` on that wants to run, or NULL.
static td_sequence *next_waiting(const td_model_queue *queue, const td_link *link)
{
    while (link != &queue->waiting && !wants_to_run(td_sequence_at(link))) {
        link = link->next;
    }
    return link == &queue->waiting ? NULL : td_sequence_at(link);
}

// A sequence that does not fit holds up those behind it, or it could wait for ever. So its model
// holds up the others too, and they take turns from then on.
static bool admit(td_scheduler *scheduler, td_sequence *sequence)
{
    td_model_queue *queue = sequence->queue;
    const int slot = queue->free_slots[queue->free_slot_count - 1];

    if (td_list_is_empty(&queue->in_line)) {
        td_list_append(&scheduler->line, &queue->in_line);
    }
    sequence->table = (td_page_table){
        .view = &queue->view,
        .pages = queue->page_tables + (size_t)slot * queue->pages_per_slot,
        .scope = sequence->scope,
        .tokens = sequence->tokens,
    };
    if (scheduler->is_dry || scheduler->line.next != &queue->in_line ||
        !give_pages(scheduler, sequence)) {
        return false;
    }
    td_list_remove(&queue->in_line);
    sequence->slot = slot;
    queue->free_slot_count--;
    queue->turn = TD_MAX(queue->turn, sequence->turn);
    td_list_remove(&sequence->link);
    td_list_append(&scheduler->admitted, &sequence->link);
    return true;
}

// The sequence that a model stood in line for may have been paused or removed since.
static void tidy_line(td_scheduler *scheduler)
{
    TD_LIST_EACH (link, &scheduler->line) {
        const td_model_queue *queue = TD_CONTAINER_OF(link, td_model_queue, in_line);

        if (!next_waiting(queue, queue->waiting.next)) {
            td_list_remove(link);
        }
    }
}

static bool is_starved(const td_scheduler *scheduler)
{
    const bool lacks_pages = scheduler->is_dry || !td_list_is_empty(&scheduler->line);
    const td_model_queue *checked = NULL;

    TD_LIST_EACH (link, &scheduler->admitted) {
        const td_sequence *sequence = td_sequence_at(link);
        const td_model_queue *queue = sequence->queue;

        if (!sequence->paused) {
            continue;
        }
        if ((lacks_pages && sequence->table.count > 0) ||
            (queue != checked && queue->free_slot_count == 0 &&
             next_waiting(queue, queue->waiting.next))) {
            return true;
        }
        checked = queue;
    }
    return false;
}

// ---- Steps ----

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

static bool can_run(const td_scheduler *scheduler, const td_sequence *sequence)
{
    return wants_to_run(sequence) && has_room(sequence) && sequence != scheduler->giving_way;
}

static bool can_decode(const td_scheduler *scheduler, const td_sequence *sequence)
{
    return can_run(scheduler, sequence) && sequence->planned >= sequence->known;
}

// Plans up to `wanted` more positions of a sequence, while the step has fewer than `rows`.
static void add_run(td_scheduler *scheduler, td_batch *batch, td_sequence *sequence, int wanted,
                    int rows)
{
    const int position = sequence->planned;
    const int count =
        TD_MIN(TD_MIN(wanted, sequence->end - position), rows - batch->step.size.rows);

    if (count <= 0) {
        return;
    }
    const int outputs = position + count - TD_MAX(position, sequence->first_output);
    td_run *run = &batch->runs[batch->run_count++];

    *run = (td_run){sequence, position, count, TD_MAX(outputs, 0)};
    extend_step(&batch->step, run, sequence->table.pages);
    sequence->planned += count;
    sequence->in_flight++;
    share_pages(scheduler, sequence);
}

// A sequence is admitted only into a step that has room for it, so turns decide the order of
// prefill too.
static void add_prefill(td_scheduler *scheduler, td_batch *batch, int rows)
{
    td_model_queue *queue = batch->queue;

    TD_LIST_EACH (link, &scheduler->admitted) {
        td_sequence *sequence = td_sequence_at(link);

        if (sequence->queue == queue && can_run(scheduler, sequence)) {
            add_run(scheduler, batch, sequence, sequence->known - sequence->planned, rows);
        }
    }
    if (batch->step.size.rows == rows) {
        td_list_remove(&queue->in_line);
    }
    for (const td_link *link = queue->waiting.next;
         batch->step.size.rows < rows && queue->free_slot_count > 0;) {
        td_sequence *sequence = next_waiting(queue, link);

        link = sequence ? sequence->link.next : NULL;
        if (!sequence || !admit(scheduler, sequence)) {
            break;
        }
        add_run(scheduler, batch, sequence, sequence->known - sequence->planned, rows);
    }
}

// With no queue, whether any model has one.
static bool has_stream(const td_scheduler *scheduler, const td_model_queue *queue)
{
    TD_LIST_EACH (link, &scheduler->admitted) {
        const td_sequence *sequence = td_sequence_at(link);

        if (sequence->streams && (!queue || sequence->queue == queue) &&
            can_decode(scheduler, sequence)) {
            return true;
        }
    }
    return false;
}

static bool plan_step(td_scheduler *scheduler, td_batch *batch, td_model_queue *queue)
{
    const bool streams = scheduler->paces && has_stream(scheduler, queue);
    const int rows = queue->capacity.rows;
    td_round *round = &scheduler->so_far;

    batch->queue = queue;
    if (scheduler->allowance == TD_STREAMS_ALONE && !streams) {
        return false;
    }
    TD_LIST_EACH (link, &scheduler->admitted) {
        td_sequence *sequence = td_sequence_at(link);

        if (sequence->queue == queue && can_decode(scheduler, sequence)) {
            add_run(scheduler, batch, sequence, 1, rows);
        }
    }

    const int decodes = batch->step.size.rows;
    if (scheduler->allowance != TD_STREAMS_ALONE) {
        add_prefill(scheduler, batch, decodes + TD_MIN(rows - decodes, scheduler->allowance));
    }
    round->has_streams |= streams;
    round->has_other_work |= batch->step.size.rows > (streams ? decodes : 0);
    round->prefill_rows = TD_MAX(round->prefill_rows, batch->step.size.rows - decodes);
    return batch->run_count > 0;
}

// Plans a step for the next model of this round that has work.
static bool continue_round(td_scheduler *scheduler, td_batch *batch)
{
    TD_LIST_EACH (link, &scheduler->active) {
        td_model_queue *queue = TD_CONTAINER_OF(link, td_model_queue, in_active);

        if (queue->round != scheduler->round) {
            queue->round = scheduler->round;
            if (plan_step(scheduler, batch, queue)) {
                return true;
            }
        }
    }
    return false;
}

bool td_scheduler_plan(td_scheduler *scheduler, td_batch *batch)
{
    batch->run_count = 0;
    batch->step.size = (td_step_size){0};
    provide_pages(scheduler);
    tidy_line(scheduler);
    if (!continue_round(scheduler, batch)) {
        const bool anyone_streams = scheduler->paces && has_stream(scheduler, NULL);

        scheduler->allowance =
            td_pacer_next_round(&scheduler->pacer, &scheduler->so_far, anyone_streams);
        scheduler->so_far = (td_round){0};
        scheduler->round++;
        continue_round(scheduler, batch);
    }
    scheduler->starved = is_starved(scheduler);
    return batch->run_count > 0;
}

void td_scheduler_commit(td_scheduler *scheduler, const td_batch *batch, int64_t microseconds)
{
    for (const td_run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        run->sequence->in_flight--;
        if (!run->sequence->stopped) {
            run->sequence->confirmed = run->position + run->count;
        }
    }
    scheduler->so_far.microseconds += microseconds;
}
