// Takes each call from its start to its one end.
#include "server/call.h"

#include <math.h>

#include "proto/core/alloc.h"
#include "server/deferred_free.h"

#define LONGEST_TIMEOUT_MS 0x1p53
#define GRACE_MS 10 // for a tensor job to end, after its deadline

void td_calls_init(td_calls *calls, uv_loop_t *loop, const td_limits *limits)
{
    *calls = (td_calls){.loop = loop, .limits = limits};
    td_list_init(&calls->all);
}

// The engine says "cancelled" whatever the reason was.
static void explain_stop(td_call *call)
{
    td_error *error = &call->spec.job.error;

    switch (call->stopped) {
    case TD_DEADLINE_EXCEEDED:
        td_error_set(error, call->stopped, "the call did not finish within %.10g ms (timeout_ms)",
                     call->spec.timeout_ms);
        break;
    case TD_SHUTTING_DOWN:
        td_error_set(
            error, call->stopped,
            "the daemon is stopping, and waits no longer for this call (drain_timeout_ms)");
        break;
    case TD_DEVICE_ERROR:
        *error = *td_engine_failure(call->set->engine);
        break;
    default:
        td_error_set(error, call->stopped, "the call was cancelled");
    }
}

bool td_calls_collect(td_calls *calls)
{
    for (size_t turns = calls->count + 1; turns > 0; turns--) {
        td_job *job = td_engine_next(calls->engine);
        if (!job) {
            return false;
        }
        td_call *call = TD_CONTAINER_OF(job, td_call, spec.job);

        if (job->finished && call->stopped != TD_OK) {
            explain_stop(call);
        } else if (job->finished && job->error.status == TD_OK) {
            td_count_job(&calls->counts, job, td_running_microseconds() - call->started_at);
        }
        if (call->caller) {
            call->caller->report(call);
        } else if (job->finished) {
            td_call_end(call);
        }
    }
    return true;
}

void td_calls_stop_all(td_calls *calls, td_status reason)
{
    TD_LIST_EACH (link, &calls->all) {
        td_call_stop(TD_CONTAINER_OF(link, td_call, in_set), reason);
    }
}

void td_caller_init(td_caller *caller, td_calls *calls, td_call_handler *report)
{
    *caller = (td_caller){.id = ++calls->last_caller, .report = report};
    td_list_init(&caller->calls);
}

void td_caller_pause(td_caller *caller, bool paused)
{
    caller->paused = paused;
    TD_LIST_EACH (link, &caller->calls) {
        td_call *call = TD_CONTAINER_OF(link, td_call, in_caller);
        if (!call->spec.job.finished) {
            td_engine_pause(call->set->engine, &call->spec.job, paused);
        }
    }
}

// Where the call with that id is linked, or else the end of its chain.
static td_call **place_of(const td_caller *caller, uint64_t id)
{
    const uint64_t mixed = id * 0x9E3779B97F4A7C15u >> 32; // 2^64 over the golden ratio
    td_call **place = &caller->buckets[mixed & (caller->bucket_count - 1)];

    while (*place && (*place)->spec.id != id) {
        place = &(*place)->next_in_bucket;
    }
    return place;
}

static bool make_room_for_a_call(td_caller *caller)
{
    if (caller->count < caller->bucket_count) {
        return true;
    }
    const size_t count = TD_MAX(2 * caller->bucket_count, 8);
    td_call **buckets = TD_NEW(td_call *, count);
    if (!buckets) {
        return false;
    }
    td_free(caller->buckets);
    caller->buckets = buckets;
    caller->bucket_count = count;
    TD_LIST_EACH (link, &caller->calls) {
        td_call *call = TD_CONTAINER_OF(link, td_call, in_caller);
        call->next_in_bucket = NULL;
        *place_of(caller, call->spec.id) = call;
    }
    return true;
}

td_call *td_caller_find(td_caller *caller, uint64_t id)
{
    return caller->count > 0 ? *place_of(caller, id) : NULL;
}

static void detach(td_call *call)
{
    if (call->caller) {
        *place_of(call->caller, call->spec.id) = call->next_in_bucket;
        td_list_remove(&call->in_caller);
        call->caller->count--;
        call->caller = NULL;
    }
}

void td_caller_leave(td_caller *caller)
{
    TD_LIST_EACH (link, &caller->calls) {
        td_call *call = TD_CONTAINER_OF(link, td_call, in_caller);
        td_call_stop(call, TD_CANCELLED);
        detach(call);
    }
    td_free(caller->buckets);
}

static uint64_t memory_of(const td_call_spec *spec)
{
    return sizeof(td_call) + spec->message.size + spec->arena.size;
}

static td_status admit(const td_calls *calls, td_caller *caller, const td_call_spec *spec,
                       td_error *error)
{
    const td_limits *limits = calls->limits;
    const uint64_t memory = memory_of(spec);

    if (td_caller_find(caller, spec->id)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "id %llu belongs to a call that is still open",
                       (unsigned long long)spec->id);
    }
    if (caller->count >= limits->max_open_calls) {
        return td_fail(
            error, TD_BUSY,
            "this connection has %s open calls, the limit (max_open_calls); wait for one",
            td_count_text((int64_t)caller->count).text);
    }
    if (calls->memory + memory > limits->max_call_memory) {
        return td_fail(
            error, memory > limits->max_call_memory ? TD_TOO_LARGE : TD_BUSY,
            "the call needs %s and open calls hold %s; the limit is %s (max_call_memory)",
            td_bytes_text(memory).text, td_bytes_text(calls->memory).text,
            td_bytes_text(limits->max_call_memory).text);
    }
    return TD_OK;
}

static td_status submit(td_call *call, td_error *error)
{
    if (call->spec.timeout_ms > 0) {
        call->deadline = TD_NEW(td_timeout, 1);
        if (!call->deadline) {
            return td_fail_memory(error);
        }
    }
    call->spec.job.client = call->caller->id;
    call->spec.job.identity = call->caller->identity;
    call->spec.job.paused = call->caller->paused;
    return td_engine_submit(call->set->engine, &call->spec.job, error);
}

// A job may be stuck behind a kernel, which nothing interrupts. Its call is then answered without
// it.
static void on_overdue(uv_timer_t *timer)
{
    td_call *call = timer->data;

    if (!call->caller || call->spec.job.finished) {
        uv_timer_stop(timer);
    } else if (!td_job_uses_spans(&call->spec.job)) {
        explain_stop(call);
        call->is_overdue = true;
        call->caller->report(call);
        detach(call);
    }
}

static void on_deadline(uv_timer_t *timer)
{
    td_call *call = timer->data;

    td_call_stop(call, TD_DEADLINE_EXCEEDED);
    if (call->stopped != TD_OK && td_is_tensor_job(&call->spec.job)) {
        uv_timer_start(timer, on_overdue, GRACE_MS, GRACE_MS);
    }
}

static void start_deadline(td_call *call)
{
    // The clock counts whole milliseconds, so one more keeps the deadline from being early.
    const uint64_t wait = (uint64_t)ceil(TD_MIN(call->spec.timeout_ms, LONGEST_TIMEOUT_MS)) + 1;

    uv_timer_init(call->set->loop, &call->deadline->timer);
    call->deadline->timer.data = call;
    td_timeout_start(call->deadline, on_deadline, td_now_ms() - call->spec.waited_ms + wait);
}

static void enlist(td_call *call)
{
    td_calls *calls = call->set;

    td_list_append(&calls->all, &call->in_set);
    calls->count++;
    calls->tensor_activity |= td_is_tensor_job(&call->spec.job);
    calls->memory += memory_of(&call->spec);
}

// Freeing no names is a job that only waits for its turn.
void td_calls_afterwards(td_calls *calls, uint64_t caller, void (*then)(void *context),
                         void *context)
{
    td_call *call = TD_NEW(td_call, 1);
    td_error ignored;

    if (call) {
        *call = (td_call){
            .spec = {.job = {.kind = TD_JOB_FREE, .client = caller},
                     .then = then,
                     .context = context},
            .set = calls,
        };
    }
    if (call && td_engine_submit(calls->engine, &call->spec.job, &ignored) == TD_OK) {
        enlist(call);
    } else {
        td_free(call);
        then(context);
    }
}

td_status td_call_start(td_calls *calls, td_caller *caller, td_call_spec *spec, td_error *error)
{
    TD_TRY(admit(calls, caller, spec, error));

    td_call *call = make_room_for_a_call(caller) ? TD_NEW(td_call, 1) : NULL;
    if (!call) {
        return td_fail_memory(error);
    }
    *call = (td_call){
        .spec = *spec, .set = calls, .caller = caller, .started_at = td_running_microseconds()};
    const td_status status = submit(call, error);
    if (status != TD_OK) {
        td_free(call->deadline);
        td_free(call);
        return status;
    }
    spec->message = (td_message_buffer){0};
    spec->arena = (td_arena){0};

    enlist(call);
    td_list_append(&caller->calls, &call->in_caller);
    caller->count++;
    *place_of(caller, spec->id) = call;

    if (call->deadline) {
        start_deadline(call);
    }
    return TD_OK;
}

bool td_call_stop(td_call *call, td_status reason)
{
    if (call->spec.job.finished || call->stopped != TD_OK ||
        !td_engine_cancel(call->set->engine, &call->spec.job)) {
        return false;
    }
    call->stopped = reason;
    return true;
}

static void free_timeout(uv_handle_t *handle)
{
    td_free(TD_CONTAINER_OF(handle, td_timeout, timer));
}

void td_call_end(td_call *call)
{
    detach(call);
    td_list_remove(&call->in_set);
    call->set->count--;
    call->set->ended++;
    call->set->tensor_activity |= td_is_tensor_job(&call->spec.job);
    call->set->memory -= memory_of(&call->spec);

    if (call->deadline) {
        uv_close((uv_handle_t *)&call->deadline->timer, free_timeout);
    }
    if (call->spec.then) {
        call->spec.then(call->spec.context);
    }
    if (call->spec.job.result.model) {
        td_engine_let_go(call->set->engine, call->spec.job.result.model);
    }
    td_job_release(&call->spec.job);
    td_message_buffer_free(&call->spec.message);
    td_arena_free_later(call->set->loop, &call->spec.arena);
    td_free(call);
}
