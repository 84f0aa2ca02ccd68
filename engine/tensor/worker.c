// A lane's thread: takes tasks in, gives each client its timeslices, and reports what has finished.
#include "engine/tensor/worker.h"

#include "engine/tensor/lifecycle.h"
#include "engine/tensor/stages.h"
#include "kernels/cpu/spin.h"
#include "proto/core/alloc.h"

// Enough to keep the device busy, and few enough that another client's work soon gets its place.
#define MAX_IN_FLIGHT_OF_ONE 3

// A client whose short work completed this recently is taken to have more.
#define ACTIVE_MICROSECONDS 5000

// A client that waits for each reply is back within the first. Waking a thread takes longer than
// most ops, so it also spins for the device, and naps only when that is slow.
#define IDLE_SPIN_MICROSECONDS 200
#define BUSY_SPIN_MICROSECONDS 20000
#define NAP_MICROSECONDS 200

// Unused memory is back with the device after this many rounds of tidying.
#define TIDY_MICROSECONDS 250000
#define TIDY_ROUNDS 4

static td_tensor_task *task_at(td_link *link)
{
    return TD_CONTAINER_OF(link, td_tensor_task, link);
}

// ---- Reports ----

static void publish_gauges(td_tensor_worker *worker)
{
    td_tensor_device *device = &worker->device;

    if (device->memory.changed) {
        device->memory.changed = false;
        device->info.memory_reserved = device->lane->backend->reserved(device->lane);
    }
    device->info.memory_used = device->memory.used;
#define PUBLISH(name)                                                                              \
    atomic_store_explicit(&worker->gauges.name, device->info.name, memory_order_relaxed)
    PUBLISH(memory_used);
    PUBLISH(memory_reserved);
    PUBLISH(pinned_memory);
    PUBLISH(metadata_memory);
    PUBLISH(tensors);
    PUBLISH(graphs);
    PUBLISH(clients);
    PUBLISH(ops);
    PUBLISH(graph_captures);
}

// Gauges go first, so that a client which has its reply sees its memory returned.
static void report(td_tensor_worker *worker)
{
    td_tensor_news *news = worker->news;

    publish_gauges(worker);
    if (td_list_is_empty(&worker->finished)) {
        return;
    }
    TD_LIST_EACH (link, &worker->finished) {
        td_mpsc_push(&news->finished, link);
    }
    td_list_init(&worker->finished);
    if (!news->watched) {
        news->wake(news->wake_context);
    }
}

static void fail_device(td_tensor_worker *worker, const td_error *error)
{
    if (!worker->gauges.failed) {
        worker->failure = *error;
        td_error_prefix(&worker->failure, "%s", worker->device_name);
        worker->gauges.failed = true;
        worker->news->wake(worker->news->wake_context);
    }
}

static void publish_progress(td_tensor_worker *worker, int64_t time)
{
    atomic_store_explicit(&worker->gauges.busy_since, time, memory_order_relaxed);
}

// ---- Queues ----

static bool take_arrivals(td_tensor_worker *worker)
{
    td_link arrivals;

    td_list_init(&arrivals);
    td_mpsc_drain(&worker->arrivals, &arrivals);

    const bool any = !td_list_is_empty(&arrivals);
    TD_LIST_EACH (link, &arrivals) {
        td_session *session = task_at(link)->session;

        if (!session->is_open) {
            td_session_open(session, &worker->device);
            td_list_append(&worker->sessions, &session->in_all);
        }
        if (td_list_is_empty(&session->in_line)) {
            td_list_append(&worker->line, &session->in_line);
        }
        td_list_remove(link);
        td_list_append(&session->queue, link);
    }
    return any;
}

// A cancelled job need not wait for those before it. A refusal marks its names in its place.
static void remove_cancelled(td_tensor_worker *worker, td_session *session)
{
    TD_LIST_EACH (link, &session->queue) {
        td_tensor_task *task = task_at(link);

        if (task->kind != TD_TASK_JOB || task->fate != TD_TASK_CANCELLED ||
            task == session->work.task) {
            continue;
        }
        (void)td_fail_cancelled(&task->error);
        if (task->keep.count > 0) {
            td_tensor_task *refusal =
                td_session_new_refusal(session, task->keep_kind, task->keep, &task->error);

            if (!refusal) {
                continue;
            }
            td_list_append(link, &refusal->link);
        }
        td_list_remove(link);
        td_list_append(&worker->finished, link);
    }
    if (td_list_is_empty(&session->queue)) {
        td_list_remove(&session->in_line);
    }
}

static bool can_go_on(const td_tensor_worker *worker, const td_session *session)
{
    if (td_list_is_empty(&session->queue)) {
        return false;
    }
    const td_tensor_task *task = task_at(session->queue.next);

    if (task->kind != TD_TASK_JOB) {
        return task->kind == TD_TASK_REFUSAL || session->timeslices_in_flight == 0;
    }
    if (session->work.stage == TD_STAGE_AWAIT || worker->gauges.failed) {
        return session->timeslices_in_flight == 0;
    }
    if (task->fate == TD_TASK_CANCELLED) {
        return true;
    }
    if (task == session->work.task) {
        return session->timeslices_in_flight == 0 || !td_work_starts_long_run(session);
    }
    return !task->paused && session->uncollected_bytes <= TD_MAX_UNCOLLECTED_BYTES;
}

// What is queued on a GPU cannot be taken back or overtaken, so it is kept short.
static bool has_room(const td_tensor_worker *worker)
{
    double seconds = 0;

    for (int i = 0; i < worker->timeslice_count; i++) {
        seconds += worker->timeslices[(worker->oldest_timeslice + i) % TD_LANE_MARKS].seconds;
    }
    return worker->timeslice_count < TD_LANE_MARKS &&
           seconds < worker->device.lane->backend->long_seconds;
}

// After a long timeslice on a GPU, clients with short work may have the lane for as long as that
// took.
static bool holds_back(td_tensor_worker *worker, const td_session *session)
{
    if (session->work.stage != TD_STAGE_RUN || session->yields_until == 0) {
        return false;
    }
    const int64_t now = td_microseconds();
    const bool holds =
        now < session->yields_until && now - worker->short_work_at < ACTIVE_MICROSECONDS;

    worker->has_held_back |= holds;
    return holds;
}

static void note_completion(td_tensor_worker *worker, const td_timeslice *timeslice)
{
    const td_lane_backend *backend = worker->device.lane->backend;
    const int64_t now = td_microseconds();

    if (!backend->is_host && timeslice->seconds >= backend->long_seconds) {
        timeslice->session->yields_until = now + (now - timeslice->began);
    } else if (now >= timeslice->session->yields_until) {
        timeslice->session->yields_until = 0;
        worker->short_work_at = now;
    }
}

// ---- Timeslices ----

// Returns whether the job has left the queue.
static bool work_on_job(td_tensor_worker *worker, td_timeslice *timeslice, td_tensor_task *task)
{
    td_lane *lane = worker->device.lane;
    bool waits = false;
    td_error error;

    if (worker->gauges.failed) {
        task->error = worker->failure;
        td_work_abandon(task->session, task);
    } else if (!td_work_advance(task->session, task, timeslice, &waits)) {
        return false;
    } else if (task->error.status == TD_DEVICE_ERROR && lane->backend->check &&
               lane->backend->check(lane, &error) != TD_OK) {
        fail_device(worker, &error);
    }
    task->session->uncollected_bytes += task->result_bytes;
    td_list_remove(&task->link);
    td_list_append(waits ? &timeslice->tasks : &worker->finished, &task->link);
    return true;
}

// Returns whether the timeslice may go on to the next task.
static bool work_on_first(td_tensor_worker *worker, td_timeslice *timeslice)
{
    td_session *session = timeslice->session;
    td_tensor_task *task = task_at(session->queue.next);

    if (task->kind == TD_TASK_JOB) {
        return work_on_job(worker, timeslice, task);
    }
    if (task->kind == TD_TASK_REFUSAL) {
        td_session_mark_failed(session, task);
        td_list_remove(&task->link);
        td_session_free_refusal(task);
        return true;
    }
    return false;
}

static void run_timeslice(td_tensor_worker *worker, td_session *session)
{
    td_lane *lane = worker->device.lane;
    td_timeslice *timeslice =
        &worker->timeslices[(worker->oldest_timeslice + worker->timeslice_count) % TD_LANE_MARKS];
    td_error error;

    td_timeslice_begin(timeslice, session, worker->gauges.timeslices_queued + 1,
                       worker->line.next != worker->line.previous);
    while (work_on_first(worker, timeslice) && can_go_on(worker, session) &&
           !td_timeslice_is_over(timeslice)) {
    }
    if (timeslice->cost == 0 && td_list_is_empty(&timeslice->tasks)) {
        return;
    }
    worker->timeslice_count++;
    worker->gauges.timeslices_queued++;
    session->timeslices_in_flight++;
    if (lane->backend->mark && lane->backend->mark(lane, timeslice->mark, &error) != TD_OK) {
        fail_device(worker, &error);
    }
}

// The device has finished with the session, so its regions and then the session itself can go.
static void take_apart(td_tensor_worker *worker, td_session *session, td_tensor_task *note)
{
    td_tensor_device *device = &worker->device;

    td_list_remove(&note->link);
    if (note->kind == TD_TASK_END) {
        td_list_remove(&session->in_line);
        td_list_remove(&session->in_all);
        td_session_close(session);
        td_free(session);
    } else if (!td_region_dismantle(TD_CONTAINER_OF(note, td_region, note), device->lane,
                                    &device->info.pinned_memory)) {
        td_list_append(session->queue.next, &note->link);
    } else if (td_list_is_empty(&session->queue)) {
        td_list_remove(&session->in_line);
    }
}

// Serves the first session in line that can go on, and sends it to the back.
static bool serve_next(td_tensor_worker *worker)
{
    worker->has_held_back = false;
    if (!has_room(worker)) {
        return false;
    }
    TD_LIST_EACH (link, &worker->line) {
        td_session *session = TD_CONTAINER_OF(link, td_session, in_line);
        td_tensor_task *first = task_at(session->queue.next);

        if (session->timeslices_in_flight == MAX_IN_FLIGHT_OF_ONE || !can_go_on(worker, session) ||
            holds_back(worker, session)) {
            continue;
        }
        td_list_remove(link);
        td_list_append(&worker->line, link);
        if (first->kind == TD_TASK_UNSHARE || first->kind == TD_TASK_END) {
            take_apart(worker, session, first);
            return true;
        }
        run_timeslice(worker, session);
        if (td_list_is_empty(&session->queue)) {
            td_list_remove(link);
        }
        return true;
    }
    return false;
}

static bool complete_oldest(td_tensor_worker *worker)
{
    td_lane *lane = worker->device.lane;
    td_timeslice *timeslice = &worker->timeslices[worker->oldest_timeslice];
    bool reached = true;
    td_error error;

    if (worker->timeslice_count == 0) {
        return false;
    }
    if (lane->backend->poll &&
        lane->backend->poll(lane, timeslice->mark, &reached, &error) != TD_OK) {
        fail_device(worker, &error);
    } else if (!reached) {
        return false;
    }
    if (!worker->gauges.failed) {
        td_timeslice_copy_out(timeslice);
    }
    TD_LIST_EACH (link, &timeslice->tasks) {
        if (worker->gauges.failed) {
            task_at(link)->error = worker->failure;
        }
        td_list_remove(link);
        td_list_append(&worker->finished, link);
    }
    note_completion(worker, timeslice);
    timeslice->session->timeslices_in_flight--;
    worker->oldest_timeslice = (worker->oldest_timeslice + 1) % TD_LANE_MARKS;
    worker->timeslice_count--;
    worker->gauges.timeslices_completed++;
    return true;
}

// ---- The loop ----

// Returns whether there was anything to do.
static bool do_a_round(td_tensor_worker *worker)
{
    const bool signalled = td_wakeup_consume(&worker->wakeup);
    const bool cancellations = signalled && atomic_exchange(&worker->has_cancellations, false);
    bool busy = take_arrivals(worker) || signalled;

    if (cancellations) {
        TD_LIST_EACH (link, &worker->line) {
            td_session *session = TD_CONTAINER_OF(link, td_session, in_line);

            if (atomic_exchange(&session->has_cancellations, false)) {
                remove_cancelled(worker, session);
            }
        }
    }
    busy |= serve_next(worker);
    busy |= complete_oldest(worker);
    if (busy) {
        report(worker);
    }
    return busy;
}

static void tidy(td_tensor_worker *worker)
{
    TD_LIST_EACH (link, &worker->sessions) {
        td_session_tidy(TD_CONTAINER_OF(link, td_session, in_all));
    }
    td_memory_tidy(&worker->device.memory, worker->timeslice_count == 0);
    td_results_tidy(&worker->device.results, false);
    publish_gauges(worker);
}

void *td_tensor_worker_run(void *argument)
{
    td_tensor_worker *worker = argument;
    int64_t busy_at = 0;
    int64_t tidy_at = 0;
    int tidy_rounds = 0; // that are still due

    pthread_setname_np(pthread_self(), "tensors");
    worker->device.lane->backend->enter(worker->device.lane);
    publish_progress(worker, td_microseconds()); // the first round may already have work
    for (unsigned round = 0;; round++) {
        const bool closing = worker->closing;
        const uint64_t completed = worker->gauges.timeslices_completed;
        const bool busy = do_a_round(worker);
        const int64_t now = td_microseconds();
        const bool in_flight = worker->timeslice_count > 0;

        if (closing && td_list_is_empty(&worker->sessions)) {
            return NULL;
        }

        // Taking tasks in is no progress while the device holds a timeslice.
        if (!in_flight || worker->gauges.timeslices_completed != completed) {
            publish_progress(worker, now);
        }
        if (tidy_rounds > 0 && now >= tidy_at) {
            tidy(worker);
            tidy_rounds--;
            tidy_at = now + TIDY_MICROSECONDS;
        }
        if (busy) {
            busy_at = now;
            tidy_at = tidy_rounds > 0 ? tidy_at : now + TIDY_MICROSECONDS;
            tidy_rounds = TIDY_ROUNDS;
        } else if (now - busy_at < (in_flight ? BUSY_SPIN_MICROSECONDS : IDLE_SPIN_MICROSECONDS)) {
            td_spin(round, TD_SPINS_PER_YIELD);
        } else if (in_flight || worker->has_held_back) {
            td_wakeup_wait(&worker->wakeup, now + NAP_MICROSECONDS);
        } else {
            publish_progress(worker, 0);
            td_wakeup_wait(&worker->wakeup, tidy_rounds > 0 ? tidy_at : TD_FOREVER);
            publish_progress(worker, td_microseconds());
        }
    }
}
