// The start and the end of a session, and what it asks of its workshop.
#include "engine/tensor/session.h"

#include "engine/tensor/plan.h"
#include "engine/text/hash.h"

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
    workshop->info.tensors -= session->kept.count;
    td_session_forget_all(session, &session->kept);
    td_session_forget_all(session, &session->weights);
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
        td_session_forget_all(session, &session->weights);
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
        td_session_forget_all(session, &session->weights);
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
static bool others_give_way(td_session *session, uint64_t bytes)
{
    td_memory *memory = &session->workshop->memory;
    const uint64_t share = TD_MIN(memory->limits.client_memory, memory->limits.memory);

    if (session->account.used + td_block_size(bytes) > share) {
        return false;
    }
    TD_LIST_EACH (link, &memory->accounts) {
        td_session *other = TD_CONTAINER_OF(link, td_session, account.link);

        if (other != session && give_way(other)) {
            return true;
        }
    }
    return false;
}

td_status td_session_allocate(td_session *session, td_block *block, uint64_t bytes, bool zeroed,
                              td_error *error)
{
    const bool could_fit = bytes <= session->workshop->memory.limits.client_memory;
    td_status status;

    do {
        status = td_block_allocate(block, &session->account, bytes, zeroed, error);
    } while (status == TD_OUT_OF_MEMORY && could_fit &&
             (give_way(session) || others_give_way(session, bytes)));
    return status;
}
