// What a session asks of its device: models, random numbers and memory.
#include "engine/tensor/session.h"

#include "engine/text/hash.h"
#include "proto/core/alloc.h"

// The refusals of one session may always take the first, whatever others have left of the budget.
#define ASSURED_NOTE_BYTES ((uint64_t)64 << 10)
#define MAX_NOTE_BYTES ((uint64_t)64 << 20)

// SplitMix64.
uint64_t td_device_random(td_tensor_device *device)
{
    uint64_t bits = device->random += TD_HASH_FACTOR;

    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
    return bits ^ bits >> 31;
}

td_status td_find_resident(const td_resident **found, const td_tensor_device *device, td_text name,
                           td_error *error)
{
    td_served *served;

    TD_TRY(td_snapshot_find(&served, device->snapshot, name, TD_TASK_SCORE, error));
    *found = &served->instances[device->index]->resident;
    return TD_OK;
}

// Drops one thing that the session can make again. Returns whether there was one.
static bool give_way(td_session *session)
{
    return td_joint_drop(&session->joint, &session->account) || session->drop_a_plan(session) ||
           td_session_drop_a_weight(session);
}

// Others give way only if the block could then be had: not when the session's own share is full.
td_status td_session_allocate(td_session *session, td_block *block, uint64_t bytes, bool zeroed,
                              td_error *error)
{
    td_memory *memory = &session->device->memory;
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
    while (!td_budget_take(session->device->metadata, bytes)) {
        if (!session->drop_a_plan(session)) {
            return false;
        }
    }
    return true;
}

td_status td_session_charge(td_session *session, uint64_t bytes, td_error *error)
{
    td_tensor_device *device = session->device;
    const td_link *accounts = &device->memory.accounts;
    const bool could_fit = bytes <= device->metadata->limit;
    bool taken = could_fit && take_from_plans(session, bytes);

    for (td_link *link = accounts->next; could_fit && !taken && link != accounts;
         link = link->next) {
        taken = take_from_plans(TD_CONTAINER_OF(link, td_session, account.link), bytes);
    }
    if (!taken) {
        return td_fail(error, TD_OUT_OF_MEMORY,
                       "the call needs another %s, and the names and graphs of all connections "
                       "hold %s; the limit is %s (max_metadata_memory)",
                       td_bytes_text(bytes).text, td_bytes_text(device->metadata->used).text,
                       td_bytes_text(device->metadata->limit).text);
    }
    device->info.metadata_memory += bytes;
    return TD_OK;
}

void td_session_refund(td_session *session, uint64_t bytes)
{
    session->device->metadata->used -= bytes;
    session->device->info.metadata_memory -= bytes;
}

char *td_session_new_message(td_session *session, const td_error *error)
{
    const size_t bytes = strlen(error->message) + TD_BLOCK_OVERHEAD;

    if (!td_budget_take(session->device->metadata, bytes)) {
        return NULL;
    }
    char *message = td_format("%s", error->message);

    session->device->info.metadata_memory += bytes;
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
    td_budget *budget = session->device->metadata;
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
    refusal->session->device->metadata->used -= refusal->note_size;
    td_tensor_task_free(refusal);
}
