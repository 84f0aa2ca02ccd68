// Queries and bulk work take turns at steps, and so do the clients within each.
#include "engine/decode/packing.h"

#include "proto/core/alloc.h"

td_status td_packing_open(td_model_queue *queue, int rows, int32_t padding_token, td_error *error)
{
    queue->packing = (td_packing){
        .entries = TD_NEW(td_packed_entry, queue->capacity.rows),
        .rows = rows,
        .padding_token = padding_token,
    };
    return queue->packing.entries ? TD_OK : td_fail_memory(error);
}

// Tiles and outputs are fewer than rows, so the entries that they go into are already written.
static void add_text(const td_packing *packing, td_step_size *size, const td_packed_text *text)
{
    td_packed_entry *entries = packing->entries;
    const int32_t padding = packing->padding_token;
    const td_tile rows = {size->rows, text->count};
    int32_t position = padding;

    for (int i = 0; i < text->count; i++) {
        entries[rows.row + i] = (td_packed_entry){
            .token = text->ids[i],
            .position = text->ids[i] == padding ? padding : ++position,
            .type = i >= text->second_type_start,
            .output = -1,
            .text = rows,
        };
    }
    for (int i = 0; i < text->count; i += TD_TILE_ROWS) {
        entries[size->prefill_tiles++].tile =
            (td_tile){rows.row + i, TD_MIN(text->count - i, TD_TILE_ROWS)};
    }
    entries[size->outputs++].output = rows.row + text->first_pooled;
    size->rows += text->count;
}

static bool has_room(const td_batch *batch, const td_packed_text *text, int rows)
{
    const td_step_size *size = &batch->step.size;

    return size->rows == 0 || (size->rows + text->count <= rows &&
                               size->outputs < td_most_vectors(batch->queue->capacity));
}

// Returns whether the step has room for another sequence.
static bool add_sequence(td_admission *admission, td_batch *batch, td_sequence *sequence, int rows)
{
    const int first = sequence->planned;

    while (sequence->planned < sequence->end &&
           has_room(batch, &sequence->texts[sequence->planned], rows)) {
        add_text(&batch->queue->packing, &batch->step.size, &sequence->texts[sequence->planned++]);
    }

    const int count = sequence->planned - first;
    if (count > 0) {
        batch->runs[batch->run_count++] = (td_run){sequence, first, count, count, .drafts = 0};
        sequence->in_flight++;
        admission->running += first == 0;
    }
    return sequence->planned == sequence->end && batch->run_count < batch->queue->capacity.slots;
}

// The client's sequences keep their order, behind all others.
static void send_to_the_back(td_model_queue *queue, uint64_t client)
{
    td_link moved;

    td_list_init(&moved);
    TD_LIST_EACH (link, &queue->waiting) {
        if (td_sequence_at(link)->client == client) {
            td_list_remove(link);
            td_list_append(&moved, link);
        }
    }
    TD_LIST_EACH (link, &moved) {
        td_list_remove(link);
        td_list_append(&queue->waiting, link);
    }
}

static void fill(td_admission *admission, td_batch *batch, bool with_bulk, int rows)
{
    td_model_queue *queue = batch->queue;

    queue->packing.bulk_first = !with_bulk;
    for (td_sequence *sequence = td_next_waiting(queue, queue->waiting.next); sequence;
         sequence = td_next_waiting(queue, sequence->link.next)) {
        if (sequence->scores == with_bulk && !add_sequence(admission, batch, sequence, rows)) {
            break;
        }
    }
    if (batch->run_count > 0) {
        send_to_the_back(queue, batch->runs[0].sequence->client);
    }
}

// A query that shared a step with bulk work would wait for all of that step.
void td_pack_step(td_admission *admission, td_batch *batch, int allowance)
{
    const td_packing *packing = &batch->queue->packing;
    const bool bulk_first = packing->bulk_first;
    const int rows = TD_MIN(packing->rows, allowance);

    fill(admission, batch, bulk_first, rows);
    if (batch->run_count == 0) {
        fill(admission, batch, !bulk_first, rows);
    }
}
