// What a lane holds for one client: its queue, its names and its graphs. All on the lane's thread,
// unless a comment says otherwise.
#ifndef TD_TENSOR_SESSION_H
#define TD_TENSOR_SESSION_H

#include "engine/pool/model_snapshot.h"
#include "engine/tensor/forward/joint.h"
#include "engine/tensor/memory/budget.h"
#include "engine/tensor/memory/results.h"
#include "engine/tensor/name_table.h"
#include "engine/tensor/work.h"

// What the sessions of one lane share.
typedef struct {
    td_lane *lane;
    td_memory memory;
    td_budget *metadata;
    td_results results;
    size_t index;                      // its place in the pool
    const td_model_snapshot *snapshot; // of the job that is running
    uint64_t random;                   // the state behind seeds and salts
    bool deterministic;                // so no job's results may depend on another's
    td_tensor_info info;
} td_tensor_device;

uint64_t td_device_random(td_tensor_device *device);
td_status td_find_resident(const td_resident **found, const td_tensor_device *device, td_text name,
                           td_error *error);

// A name of a tensor. While it is failed, `tensor` is what `restore` brings back.
struct td_kept {
    td_named named;
    td_tensor tensor; // with no data if there is no value
    td_block block;   // none for a weight that is used where it lies
    td_status failure;
    char *message;
    bool claimed;          // by the running job, which will bind it or mark it
    uint64_t read_by;      // of a weight: the last job that read it, as `jobs_ended` was then
    uint64_t awaits_check; // the look at the fault flag that decides if its value is good, or 0
};

struct td_session {
    // The owner makes the session, zeroed but for these two.
    td_tensor_device *device;
    td_tensor_task end;

    // Both threads change these.
    _Atomic uint64_t uncollected_bytes; // of results
    _Atomic uint64_t note_bytes;        // of refusals in the queue
    atomic_bool has_cancellations;

    bool is_open;
    td_link in_all;
    td_link in_line; // while its queue has tasks
    td_link queue;
    int timeslices_in_flight;
    int64_t yields_until; // to short work, after long work of its own; or 0
    td_work work;         // on the first task of the queue
    td_joint_run joint;
    uint64_t jobs_ended;

    td_account account;
    td_names kept;
    td_names weights; // of td_kept
    bool used_weights;
    uint64_t unloads; // of the snapshot that its weights and plans were made under
    td_names graphs;
    size_t graph_nodes;
    size_t failed_graphs;
    td_link plans; // least recently used first
    size_t plan_count;
    size_t plan_nodes;
    bool (*drop_a_plan)(td_session *session); // an idle one, when memory is short

    td_fault *fault;     // on the device
    td_fault seen_fault; // its copy
    bool may_have_fault;
    uint64_t fault_checks; // how often the flag has been looked at
};

// When memory is short, it first drops the joint runs, the plans and the copies of weights that no
// running job needs: the session's own, and then those of others.
td_status td_session_allocate(td_session *session, td_block *block, uint64_t bytes, bool zeroed,
                              td_error *error);

// Counts host memory towards max_metadata_memory. When that is short, it first drops idle plans.
td_status td_session_charge(td_session *session, uint64_t bytes, td_error *error);
void td_session_refund(td_session *session, uint64_t bytes);

// A copy of an error's message that is counted so, or NULL if there is no room for one.
char *td_session_new_message(td_session *session, const td_error *error);
void td_session_free_message(td_session *session, char *message);

// So is a refusal while it waits in the queue. Either thread may make one. NULL if there is no
// room.
td_tensor_task *td_session_new_refusal(td_session *session, td_name_kind kind, td_texts keep,
                                       const td_error *error);
void td_session_free_refusal(td_tensor_task *refusal);

// ---- Names (kept.c) ----

// Whether a client may choose this name, for a tensor, a graph or a graph's value.
td_status td_check_name(td_text name, td_error *error);
bool td_is_weight_name(td_text name);

// The value of a kept tensor or a weight. A failed name repeats its error.
td_status td_session_read(td_session *session, td_tensor *tensor, td_text name, td_error *error);

// Makes the name if it is new, so that binding it cannot fail.
td_status td_session_claim(td_session *session, td_kept **claimed, td_text name, td_error *error);
void td_session_bind(td_session *session, td_kept *kept, const td_tensor *tensor, td_block *block);
void td_session_fail_tensor(td_session *session, td_text name, const td_error *error);

// After a late error: marks the names that await this check, and drops their values.
void td_session_fail_unchecked(td_session *session, const td_error *error);

void td_session_restore(td_session *session, td_kept *kept);
void td_session_forget(td_session *session, td_kept *kept);
void td_session_forget_tensors(td_session *session);

// ---- Weights (weights.c) ----

td_status td_session_read_weight(td_session *session, td_tensor *tensor, td_text name,
                                 td_error *error);

// Drops the copy that has gone unread the longest, unless the running job reads it. Returns whether
// it did.
bool td_session_drop_a_weight(td_session *session);
void td_session_forget_weights(td_session *session);

#endif
