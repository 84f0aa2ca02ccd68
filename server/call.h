// Open calls: jobs in the engine, with their owners and deadlines. It knows nothing of sockets or
// of how a result is sent. All on the loop's thread.
#ifndef TD_SERVER_CALL_H
#define TD_SERVER_CALL_H

#include <uv.h>

#include "engine/engine.h"
#include "proto/core/list.h"
#include "proto/wire/tensor.h"
#include "server/config/options.h"
#include "server/message_buffer.h"
#include "server/method_counts.h"
#include "server/timeout.h"

typedef struct {
    uv_loop_t *loop;
    td_engine *engine;
    const td_limits *limits;
    td_link all;
    size_t count;
    uint64_t memory;
    uint64_t last_caller;
    bool tensor_activity; // set when a tensor call starts or ends

    uint64_t ended;
    td_method_counts counts;
    uint64_t errors[TD_STATUS_COUNT]; // that clients were sent. Whoever sends one counts it
} td_calls;

typedef struct td_call td_call;

// A call has streamed more, is overdue, or its job has finished. After that last, the handler
// must see to it that td_call_end is called.
typedef void td_call_handler(td_call *call);

// Whoever makes calls, such as a connection. The engine knows only its id, which is never reused.
typedef struct {
    uint64_t id;
    uint64_t identity; // of its user; see identity.h
    td_call_handler *report;
    td_link calls;
    size_t count;
    td_call **buckets;   // its calls by id, chained; no fewer than the calls
    size_t bucket_count; // a power of two, or 0
    bool paused;
} td_caller;

// What a call starts from. The job points into `message` and `arena`.
typedef struct {
    uint64_t id;
    td_job job;
    double timeout_ms;       // 0 is none
    uint64_t waited_ms;      // of that, before the call was started
    const td_payload *spans; // NULL, or for each output the span that its bytes go to, if any
    td_message_buffer message;
    td_arena arena;

    // Called, unless it is NULL, once the job has no more use for what it points to.
    void (*then)(void *context);
    void *context;
} td_call_spec;

struct td_call {
    td_call_spec spec;
    td_calls *set;
    td_caller *caller; // NULL once it has left
    td_link in_set;
    td_link in_caller;
    td_call *next_in_bucket;
    int64_t started_at; // by td_running_microseconds
    td_timeout *deadline;
    td_status stopped; // why, if td_call_stop ended it
    bool is_overdue;   // its job's error is to be sent now, and the job will end unreported

    // How much of the result the handler has streamed.
    size_t sent_tokens;
    size_t sent_text;
    td_reply_cursor sent_reply; // of a chat, in place of sent_text
};

static inline bool td_is_tensor_job(const td_job *job)
{
    return job->kind >= TD_JOB_PUT;
}

void td_calls_init(td_calls *calls, uv_loop_t *loop, const td_limits *limits);

// Reports the calls that the engine has news of, about once each, so that a device that is faster
// than the loop cannot keep it from the sockets. Returns true if there may be more.
bool td_calls_collect(td_calls *calls);

void td_calls_stop_all(td_calls *calls, td_status reason);

// Calls `then` when the engine has done all the tensor work that it now has for that caller; at
// once, if memory is short. Until then it is an open call that belongs to nobody.
void td_calls_afterwards(td_calls *calls, uint64_t caller, void (*then)(void *context),
                         void *context);

void td_caller_init(td_caller *caller, td_calls *calls, td_call_handler *report);
void td_caller_pause(td_caller *caller, bool paused);
td_call *td_caller_find(td_caller *caller, uint64_t id);

// Cancels the caller's calls. None is reported again, so the caller may be freed.
void td_caller_leave(td_caller *caller);

// On success the call takes the spec's message and arena, and leaves them empty.
td_status td_call_start(td_calls *calls, td_caller *caller, td_call_spec *spec, td_error *error);

// Makes the call fail soon with `reason`. False if its outcome was already settled.
bool td_call_stop(td_call *call, td_status reason);

// Frees a call whose job has finished, and lets go of any model that is still in its result.
void td_call_end(td_call *call);

#endif
