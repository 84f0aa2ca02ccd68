// The start and the end of a session, and what it asks of its workshop.
#include "engine/tensor/session.h"

#include "engine/tensor/plan.h"
#include "engine/text/hash.h"
#include "proto/core/alloc.h"

// The refusals of one session may always take the first, whatever others have left of the budget.
#define ASSURED_NOTE_BYTES ((uint64_t)64 << 10)
#define MAX_NOTE_BYTES ((uint64_t)64 << 20)

// SplitMix64.
uint64_t td_workshop_random(td_workshop *workshop)
{
    uint64_t bits = workshop->random += TD_HASH_FACTOR;

    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

td_status td_find_resident(const td_resident **found, const td_workshop *workshop, td_text name,
                           td_error *error)
{
    td_served *served;

    TD_TRY(td_snapshot_find(&served, workshop->snapshot, name, error));
    *found = &served->instances[workshop->device]->resident;
    return TD_OK;
}

void td_session_open(td_session *session, td_workshop *workshop)
{
    const uint64_t salt = td_workshop_random(workshop);

    session->is_open = true;
    td_list_init(&session->in_all);
    td_list_init(&session->in_line);
    td_list_init(&session->queue);
    td_list_init(&session->plans);
    td_account_open(&session->account, &workshop->memory);
    session->kept.salt = salt;
    session->weights.salt = salt;
    session->graphs.salt = salt;
    workshop->info.clients++;
}

void td_session_close(td_session *session)
{
    td_workshop *workshop = session->workshop;

    td_session_forget_graphs(session);
    td_session_forget_tensors(session);
    td_session_forget_weights(session);
    td_work_destroy(&session->work);
    td_account_close(&session->account);
    if (session->fault) {
        workshop->lane->backend->release(workshop->lane, session->fault, sizeof(td_fault));
        workshop->memory.changed = true;
    }
    workshop->info.clients--;
}

void td_session_take_snapshot(td_session *session, const td_model_snapshot *snapshot)
{
    session->workshop->snapshot = snapshot;
    if (session->unloads != snapshot->unloads) {
        session->unloads = snapshot->unloads;
        td_session_forget_weights(session);
        while (td_session_drop_a_plan(session)) {
        }
    }
}

void td_session_mark_failed(td_session *session, const td_tensor_task *task)
{
    for (size_t i = 0; i < task->keep.count; i++) {
        const td_text name = task->keep.items[i];

        if (name.data && task->keep_kind == TD_GRAPH_NAMES) {
            td_session_fail_graph(session, name, &task->error);
        } else if (name.data) {
            td_session_fail_tensor(session, name, &task->error);
        }
    }
}

void td_session_tidy(td_session *session)
{
    if (!session->used_weights && td_list_is_empty(&session->queue)) {
        td_session_forget_weights(session);
        td_work_destroy(&session->work);
    }
    session->used_weights = false;
}

// Drops one thing that the session can make again. Returns whether there was one.
static bool give_way(td_session *session)
{
    return td_session_drop_a_plan(session) || td_session_drop_a_weight(session);
}

// Others give way only if the block could then be had: not when the session's own share is full.
td_status td_session_allocate(td_session *session, td_block *block, uint64_t bytes, bool zeroed,
                              td_error *error)
{
    td_memory *memory = &session->workshop->memory;
    td_status status;

    do {
        status = td_block_allocate(block, &session->account, bytes, zeroed, error);
    } while (status == TD_OUT_OF_MEMORY && bytes <= memory->limits.client_memory &&
             give_way(session));
    if (status != TD_OUT_OF_MEMORY ||
        session->account.used + td_block_size(bytes) > memory->limits.client_memory) {
        return status;
    }
    TD_LIST_EACH (link, &memory->accounts) {
        while (give_way(TD_CONTAINER_OF(link, td_session, account.link))) {
            status = td_block_allocate(block, &session->account, bytes, zeroed, error);
            if (status != TD_OUT_OF_MEMORY) {
                return status;
            }
        }
    }
    return status;
}

// ---- Metadata ----

static bool take_from_plans(td_session *session, uint64_t bytes)
{
    while (!td_budget_take(session->workshop->metadata, bytes)) {
        if (!td_session_drop_a_plan(session)) {
            return false;
        }
    }
    return true;
}

td_status td_session_charge(td_session *session, uint64_t bytes, td_error *error)
{
    td_workshop *workshop = session->workshop;
    const td_link *accounts = &workshop->memory.accounts;
    const bool could_fit = bytes <= workshop->metadata->limit;
    bool taken = could_fit && take_from_plans(session, bytes);

    for (td_link *link = accounts->next; could_fit && !taken && link != accounts;
         link = link->next) {
        taken = take_from_plans(TD_CONTAINER_OF(link, td_session, account.link), bytes);
    }
    if (!taken) {
        return td_fail(error, TD_OUT_OF_MEMORY,
                       "the call needs another %s, and the names and graphs of all connections "
                       "hold %s; the limit is %s (max_metadata_memory)",
                       td_bytes_text(bytes).text, td_bytes_text(workshop->metadata->used).text,
                       td_bytes_text(workshop->metadata->limit).text);
    }
    workshop->info.metadata_memory += bytes;
    return TD_OK;
}

void td_session_refund(td_session *session, uint64_t bytes)
{
    session->workshop->metadata->used -= bytes;
    session->workshop->info.metadata_memory -= bytes;
}

char *td_session_new_message(td_session *session, const td_error *error)
{
    const size_t bytes = strlen(error->message) + TD_BLOCK_OVERHEAD;

    if (!td_budget_take(session->workshop->metadata, bytes)) {
        return NULL;
    }
    char *message = td_format("%s", error->message);

    session->workshop->info.metadata_memory += bytes;
    if (!message) {
        td_session_refund(session, bytes);
    }
    return message;
}

void td_session_free_message(td_session *session, char *message)
{
    if (message) {
        td_session_refund(session, strlen(message) + TD_BLOCK_OVERHEAD);
        td_free(message);
    }
}

td_tensor_task *td_session_new_refusal(td_session *session, td_name_kind kind, td_texts keep,
                                       const td_error *error)
{
    td_budget *budget = session->workshop->metadata;
    const uint64_t most = budget->used < budget->limit ? MAX_NOTE_BYTES : ASSURED_NOTE_BYTES;
    td_tensor_task *refusal =
        session->note_bytes > most ? NULL : td_refusal_new(session, kind, keep, error);

    if (refusal) {
        session->note_bytes += refusal->note_size;
        budget->used += refusal->note_size;
    }
    return refusal;
}

void td_session_free_refusal(td_tensor_task *refusal)
{
    refusal->session->note_bytes -= refusal->note_size;
    refusal->session->workshop->metadata->used -= refusal->note_size;
    td_tensor_task_free(refusal);
}
