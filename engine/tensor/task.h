// What waits in a client's queue on a lane: a job, or a note from the owner that has no reply.
//
// The owner makes it and posts it to the lane's thread, which posts a job's task back at its end.
#ifndef TD_TENSOR_TASK_H
#define TD_TENSOR_TASK_H

#include <stdatomic.h>

#include "engine/job.h"
#include "proto/core/list.h"

typedef struct td_session td_session;

typedef enum {
    TD_TASK_OPEN,
    TD_TASK_CANCELLED,
    TD_TASK_SETTLED, // it has changed what the client can see, and cannot be cancelled
} td_task_fate;

typedef struct td_tensor_task {
    td_link link;
    td_session *session;
    enum {
        TD_TASK_JOB,
        TD_TASK_REFUSAL, // marks `keep` as failed with `error`
        TD_TASK_UNSHARE, // is part of a td_region
        TD_TASK_END,     // is part of the session
    } kind;
    td_job *job; // which only the owner writes
    td_texts keep;
    td_name_kind keep_kind;
    size_t note_size; // of a refusal, with its names

    _Atomic td_task_fate fate;
    atomic_bool paused;
    _Atomic uint64_t
        span_timeslice; // the number of the last timeslice that uses its spans of shared memory

    // The result.
    td_output *outputs;
    size_t output_count;
    char *small_results; // the bytes of all outputs that have no block
    int32_t *lengths;    // of forward's prompts
    size_t length_count;
    uint64_t result_bytes;
    td_error error;
} td_tensor_task;

// Each returns NULL if memory is short. A refusal has its own copy of the names.
td_tensor_task *td_tensor_task_new(td_session *session, td_job *job);
td_tensor_task *td_refusal_new(td_session *session, td_name_kind kind, td_texts keep,
                               const td_error *error);
void td_tensor_task_free(td_tensor_task *task);

// Whichever of the two comes first wins, and the other returns false.
bool td_tensor_task_cancel(td_tensor_task *task);
bool td_tensor_task_settle(td_tensor_task *task);

#define td_fail_cancelled(error) td_fail(error, TD_CANCELLED, "the call was cancelled")

#endif
