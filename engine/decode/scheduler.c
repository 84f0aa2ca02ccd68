// Decides what each step runs: decodes first, then prefill chunks, within one token budget.
#include "engine/decode/scheduler.h"

#include "engine/decode/packing.h"

void td_scheduler_init(td_scheduler *scheduler)
{
    *scheduler = (td_scheduler){.allowance = TD_UNPACED};
    td_admission_init(&scheduler->admission);
}

static void widen(td_layer_range *range, int layer)
{
    range->first = range->end > 0 ? TD_MIN(range->first, layer) : layer;
    range->end = TD_MAX(range->end, layer + 1);
}

// Describes a run's rows, tiles and outputs to the device.
static void extend_step(td_step *step, const td_run *run, const int32_t *pages)
{
    td_step_size *size = &step->size;

    // A decode row's cache is read early, so it must not follow a prefix that this step may be
    // writing.
    const bool follows_hit = run->position > 0 && run->position == run->sequence->cached;
    const bool decodes = run->count == 1 && size->decode_rows == size->rows && !follows_hit;

    if (run->sequence->scope.steering.size > 0) {
        widen(&step->steered, run->sequence->scope.steered_layer);
    }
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

static bool can_decode(const td_scheduler *scheduler, const td_sequence *sequence)
{
    return td_admission_can_run(&scheduler->admission, sequence) &&
           sequence->planned >= sequence->known &&
           (sequence->drafts == 0 || sequence->in_flight == 0);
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

    *run = (td_run){sequence, position, count, TD_MAX(outputs, 0),
                    position >= sequence->known ? count - 1 : 0};
    extend_step(&batch->step, run, sequence->table.pages);
    sequence->planned += count;
    sequence->in_flight++;
    td_share_pages(&scheduler->admission, sequence);
}

// A stream sets the pace of a device. Beside scoring, so does any reply.
static bool is_awaited(const td_scheduler *scheduler, const td_sequence *sequence)
{
    return sequence->streams || (!sequence->scores && scheduler->admission.scoring > 0);
}

static bool can_prefill(const td_scheduler *scheduler, const td_model_queue *queue,
                        const td_sequence *sequence)
{
    return sequence->queue == queue && sequence->planned < sequence->known &&
           td_admission_can_run(&scheduler->admission, sequence);
}

static bool has_prefill(const td_scheduler *scheduler, const td_model_queue *queue, uint64_t client)
{
    TD_LIST_EACH (link, &scheduler->admission.admitted) {
        if (td_sequence_at(link)->client == client &&
            can_prefill(scheduler, queue, td_sequence_at(link))) {
            return true;
        }
    }
    return false;
}

// Where bulk work takes many steps, the prompts of awaited replies go before it. One that waits may
// come only if it is its client's next: it may be counting on an earlier one's prefix.
static void add_awaited_prefill(td_scheduler *scheduler, td_batch *batch, int rows)
{
    td_model_queue *queue = batch->queue;
    const uint64_t next_turn = queue->turn + 1;
    bool has_bulk = false;

    TD_LIST_EACH (link, &scheduler->admission.admitted) {
        td_sequence *sequence = td_sequence_at(link);

        if (can_prefill(scheduler, queue, sequence) && is_awaited(scheduler, sequence)) {
            add_run(scheduler, batch, sequence, sequence->known - sequence->planned, rows);
        } else {
            has_bulk |= can_prefill(scheduler, queue, sequence);
        }
    }
    for (td_sequence *sequence = td_next_waiting(queue, queue->waiting.next);
         has_bulk && sequence && sequence->turn <= next_turn && batch->step.size.rows < rows;
         sequence = td_next_waiting(queue, sequence->link.next)) {
        if (is_awaited(scheduler, sequence) && !has_prefill(scheduler, queue, sequence->client)) {
            if (td_admit(&scheduler->admission, sequence)) {
                add_run(scheduler, batch, sequence, sequence->known - sequence->planned, rows);
            }
            return;
        }
    }
}

// A sequence is admitted only into a step that has room for it, so turns decide the order of
// prefill too.
static void add_prefill(td_scheduler *scheduler, td_batch *batch, int rows)
{
    td_model_queue *queue = batch->queue;

    queue->replies_first = scheduler->paces && !queue->replies_first;
    if (queue->replies_first) {
        add_awaited_prefill(scheduler, batch, rows);
    }
    TD_LIST_EACH (link, &scheduler->admission.admitted) {
        td_sequence *sequence = td_sequence_at(link);

        if (can_prefill(scheduler, queue, sequence)) {
            add_run(scheduler, batch, sequence, sequence->known - sequence->planned, rows);
        }
    }
    if (batch->step.size.rows == rows) {
        td_leave_line(queue);
    }
    for (const td_link *link = queue->waiting.next; batch->step.size.rows < rows;) {
        td_sequence *sequence = td_next_waiting(queue, link);

        link = sequence ? sequence->link.next : NULL;
        if (!sequence || !td_admit(&scheduler->admission, sequence)) {
            break;
        }
        add_run(scheduler, batch, sequence, sequence->known - sequence->planned, rows);
    }
}

// Whether an awaited reply can take a token: in this model or, with no queue, in any.
static bool has_stream(const td_scheduler *scheduler, const td_model_queue *queue)
{
    TD_LIST_EACH (link, &scheduler->admission.admitted) {
        const td_sequence *sequence = td_sequence_at(link);

        if (is_awaited(scheduler, sequence) && (!queue || sequence->queue == queue) &&
            can_decode(scheduler, sequence)) {
            return true;
        }
    }
    return false;
}

// Runs of one row come first, as only those are decode rows. Drafts take the rows that no reply
// needs, and end with their page, so that a guess never preempts anyone.
static void add_decodes(td_scheduler *scheduler, td_batch *batch, int rows)
{
    int drafting = 0;

    TD_LIST_EACH (link, &scheduler->admission.admitted) {
        td_sequence *sequence = td_sequence_at(link);

        if (sequence->queue != batch->queue || !can_decode(scheduler, sequence)) {
            continue;
        }
        if (sequence->drafts > 0 && batch->step.size.rows + drafting < rows) {
            drafting++;
        } else {
            add_run(scheduler, batch, sequence, 1, rows - drafting);
        }
    }
    for (const td_link *link = scheduler->admission.admitted.next; drafting > 0;
         link = link->next) {
        td_sequence *sequence = td_sequence_at(link);
        const int room = TD_PAGE_POSITIONS - sequence->planned % TD_PAGE_POSITIONS;

        if (sequence->queue == batch->queue && sequence->drafts > 0 &&
            can_decode(scheduler, sequence)) {
            add_run(scheduler, batch, sequence, TD_MIN(1 + sequence->drafts, room),
                    rows - --drafting);
        }
    }
}

static bool plan_step(td_scheduler *scheduler, td_batch *batch, td_model_queue *queue)
{
    const bool streams = scheduler->paces && has_stream(scheduler, queue);
    const int rows = queue->capacity.rows;
    td_round *round = &scheduler->so_far;

    batch->queue = queue;
    batch->step.packed = queue->packing.entries;
    if (scheduler->allowance == TD_STREAMS_ALONE && !streams) {
        return false;
    }
    add_decodes(scheduler, batch, rows);

    const int decodes = batch->step.size.rows;
    if (batch->step.packed) {
        td_pack_step(&scheduler->admission, batch, scheduler->allowance);
    } else if (scheduler->allowance != TD_STREAMS_ALONE) {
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
    TD_LIST_EACH (link, &scheduler->admission.active) {
        td_model_queue *queue = td_active_queue_at(link);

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
    batch->step.steered = (td_layer_range){0};
    td_admission_provide_pages(&scheduler->admission);
    if (!continue_round(scheduler, batch)) {
        const bool anyone_streams = scheduler->paces && has_stream(scheduler, NULL);

        scheduler->allowance =
            td_pacer_next_round(&scheduler->pacer, &scheduler->so_far, anyone_streams);
        scheduler->so_far = (td_round){0};
        scheduler->round++;
        continue_round(scheduler, batch);
    }
    scheduler->starved = td_admission_is_starved(&scheduler->admission);
    return batch->run_count > 0;
}

void td_scheduler_commit(td_scheduler *scheduler, const td_batch *batch, int64_t microseconds)
{
    for (const td_run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        run->sequence->in_flight--;
        if (!run->sequence->stopped && run->sequence->confirmed == run->position) {
            run->sequence->confirmed += run->count;
        }
    }
    scheduler->so_far.microseconds += microseconds;
}
