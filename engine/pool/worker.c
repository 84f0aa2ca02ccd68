// A device's thread: takes tasks in, keeps steps in flight, and hands their outputs to the tasks.
#include "engine/pool/worker.h"

#include "engine/running_clock.h"

static td_task *task_of(td_sequence *sequence)
{
    return TD_CONTAINER_OF(sequence, td_task, sequence);
}

static td_task *task_at(const td_link *link)
{
    return task_of(TD_CONTAINER_OF(link, td_sequence, link));
}

static td_instance *instance_at(const td_link *link)
{
    return TD_CONTAINER_OF(link, td_instance, in_active);
}

static void publish_gauges(td_worker *worker)
{
    uint64_t used = 0;
    uint64_t running = 0;
    bool starved = false;

    TD_LIST_EACH (link, &worker->active) {
        const td_instance *instance = instance_at(link);
        const td_scheduler *scheduler = &instance->scheduler;

        used += (scheduler->capacity.pages - scheduler->pages.unheld_count) *
                td_model_page_bytes(instance->resident.model);
        running += scheduler->capacity.slots - scheduler->free_slot_count;
        starved |= scheduler->starved;
    }
    worker->gauges.kv_memory_used = used;
    worker->gauges.running = running;
    if (atomic_exchange(&worker->gauges.starved, starved) != starved) {
        worker->exchange->wake(worker->exchange->wake_context);
    }
}

// Gauges go first, so that a client which has its reply sees its memory returned. Once a task is
// reported as finished, its instance may be gone too.
static void report(td_worker *worker, const td_report *reports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        worker->load -= reports[i].finished;
    }
    publish_gauges(worker);
    if (count > 0) {
        td_exchange_report(worker->exchange, reports, count);
    }
}

static void stop(td_task *task)
{
    task->stopped = true;
    td_sequence_stop(&task->sequence);
}

static void schedule(td_worker *worker, td_task *task)
{
    if (td_list_is_empty(&task->instance->in_active)) {
        td_list_append(&worker->active, &task->instance->in_active);
    }
    td_scheduler_add(&task->instance->scheduler, &task->sequence);
    task->scheduled = true;
    task->stopped = false;
}

static void unschedule(td_task *task)
{
    td_scheduler *scheduler = &task->instance->scheduler;

    td_scheduler_remove(scheduler, &task->sequence);
    task->scheduled = false;
    if (td_list_is_empty(&scheduler->running) && td_list_is_empty(&scheduler->waiting)) {
        scheduler->starved = false;
        td_list_remove(&task->instance->in_active);
    }
}

// Retires the task's sequence if it is done, and schedules the next. Returns true if there is none.
static bool advance(td_worker *worker, td_task *task)
{
    if (task->scheduled) {
        if (!td_sequence_is_done(&task->sequence)) {
            return false;
        }
        unschedule(task);
    }
    if (!task->cancelled && task->kind->next_sequence(task)) {
        schedule(worker, task);
    }
    return !task->scheduled;
}

// When a task that has not started will have waited too long, unless a sequence is admitted first.
// A paused one waits for its own client, and not for memory.
static int64_t due_at(const td_worker *worker, const td_task *task)
{
    if (worker->kv_wait_ms == 0 || task->started || task->sequence.paused) {
        return TD_FOREVER;
    }
    return TD_MAX(task->waits_since, worker->admitted_at) + (int64_t)worker->kv_wait_ms * 1000;
}

// Whether a call of the task's own client is running.
static bool waits_for_its_client(const td_worker *worker, const td_task *task)
{
    TD_LIST_EACH (active, &worker->active) {
        TD_LIST_EACH (link, &instance_at(active)->scheduler.running) {
            if (task_at(link)->job->client == task->job->client) {
                return true;
            }
        }
    }
    return false;
}

// Ends the tasks that have waited too long for others. Returns whether there were any.
static bool refuse_overdue(td_worker *worker)
{
    const int64_t now = td_running_microseconds();
    td_link overdue;

    if (now < worker->review_at && !td_list_is_empty(&worker->active)) {
        return false;
    }
    td_list_init(&overdue);
    worker->review_at = TD_FOREVER;
    TD_LIST_EACH (active, &worker->active) {
        TD_LIST_EACH (link, &instance_at(active)->scheduler.waiting) {
            td_task *task = task_at(link);

            if (due_at(worker, task) <= now && waits_for_its_client(worker, task)) {
                task->waits_since = now;
            }
            const int64_t due = due_at(worker, task);
            if (due > now) {
                worker->review_at = TD_MIN(worker->review_at, due);
            } else {
                unschedule(task);
                td_list_append(&overdue, link);
            }
        }
    }

    const bool any = !td_list_is_empty(&overdue);
    TD_LIST_EACH (link, &overdue) {
        td_task *task = task_at(link);

        td_error_set(&task->error, TD_BUSY,
                     "the call waited for KV memory while %s started none for %s ms (kv_wait_ms). "
                     "Try again, or raise --kv-memory, --max-batch or --kv-wait-ms",
                     worker->device->name, td_count_text((int64_t)worker->kv_wait_ms).text);
        report(worker, &(td_report){task, true}, 1);
    }
    return any;
}

// When refuse_overdue must next run, by the clock that a thread can wait on.
static int64_t next_review(const td_worker *worker)
{
    return worker->review_at == TD_FOREVER
               ? TD_FOREVER
               : td_microseconds() + worker->review_at - td_running_microseconds();
}

// Takes a task that is new, or whose flags have changed.
static void look_at(td_worker *worker, td_task *task)
{
    task->sequence.paused = task->paused;
    task->waits_since = td_running_microseconds();
    worker->review_at = TD_MIN(worker->review_at, due_at(worker, task));
    if (task->scheduled && task->cancelled) {
        stop(task);
    }
    if (advance(worker, task)) {
        report(worker, &(td_report){task, true}, 1);
    }
}

static td_status admit(td_worker *worker, td_instance *instance, td_sequence *sequence)
{
    td_task *task = task_of(sequence);
    const td_slot slot = td_slot_at(instance->runner->slots, &task->model->shape, sequence->slot);

    memcpy(slot.pages, td_scheduler_pages(&instance->scheduler, sequence),
           td_pages_for(sequence->end) * sizeof(int32_t));
    memcpy(slot.tokens, sequence->tokens, sequence->known * sizeof(int32_t));
    task->kind->fill_slot(task, slot);
    task->started = true;
    worker->admitted_at = td_running_microseconds();
    worker->gauges.cached_tokens += sequence->cached;
    return worker->device->backend->admit(instance->runner, sequence->slot, &worker->failure);
}

static td_status launch(td_worker *worker, const td_flight *flight)
{
    const td_batch *batch = &flight->batch;
    uint64_t prompt_tokens = 0;

    for (int i = 0; i < batch->run_count; i++) {
        const td_run *run = &batch->runs[i];

        if (run->position == run->sequence->cached) {
            TD_TRY(admit(worker, flight->instance, run->sequence));
        }
        prompt_tokens += run->position < run->sequence->known ? run->count : 0;
    }
    worker->gauges.prompt_tokens += prompt_tokens;
    return worker->device->backend->launch(flight->instance->runner, &batch->step,
                                           &worker->failure);
}

// Plans a step for the next model that has work, or returns NULL.
static td_flight *plan(td_worker *worker)
{
    td_flight *flight =
        &worker->flights[(worker->oldest_flight + worker->flight_count) % TD_MAX_STEPS_IN_FLIGHT];

    TD_LIST_EACH (link, &worker->active) {
        flight->instance = instance_at(link);
        if (td_scheduler_plan(&flight->instance->scheduler, &flight->batch)) {
            td_list_remove(link);
            td_list_append(&worker->active, link);
            worker->flight_count++;
            return flight;
        }
    }
    return NULL;
}

static void time_token(td_worker_gauges *gauges, td_task *task, int64_t now)
{
    td_latency_add(task->result.count == 0 ? &gauges->first_token : &gauges->token_gap,
                   now - task->token_at);
    task->token_at = now;
}

// Waits for the oldest step.
static td_status land(td_worker *worker)
{
    const td_flight *flight = &worker->flights[worker->oldest_flight];
    td_step_results results;
    size_t report_count = 0;
    size_t output = 0;
    uint64_t generated = 0;

    TD_TRY(worker->device->backend->finish(flight->instance->runner, &results, &worker->failure));
    worker->oldest_flight = (worker->oldest_flight + 1) % TD_MAX_STEPS_IN_FLIGHT;
    worker->flight_count--;
    td_scheduler_commit(&flight->batch);

    const int64_t now = td_microseconds();
    for (int i = 0; i < flight->batch.run_count; i++) {
        const td_run *run = &flight->batch.runs[i];
        td_task *task = task_of(run->sequence);
        const bool wanted = run->outputs > 0 && !task->stopped;

        if (wanted && run->position + run->count >= run->sequence->known) {
            time_token(&worker->gauges, task, now);
            generated++;
        }
        for (int j = 0; j < run->outputs; j++, output++) {
            if (!task->stopped && !task->kind->accept(task, &results, output)) {
                stop(task);
            }
        }
        const bool finished = advance(worker, task);
        if (finished || (wanted && task->streams)) {
            worker->reports[report_count++] = (td_report){task, finished};
        }
    }
    worker->gauges.steps++;
    worker->gauges.generated_tokens += generated;
    report(worker, worker->reports, report_count);
    return TD_OK;
}

// Returns when the inbox is closed, or the device fails.
static td_status serve(td_worker *worker)
{
    for (bool idle = true;;) {
        const int64_t deadline = idle ? next_review(worker) : 0;

        if (idle) {
            worker->gauges.busy_since = 0;
        }
        td_task *task = td_exchange_receive(worker->exchange, &worker->inbox, deadline);
        if (!task && deadline == TD_FOREVER) {
            return TD_OK;
        }
        worker->gauges.busy_since = td_microseconds();
        for (; task; task = td_exchange_receive(worker->exchange, &worker->inbox, 0)) {
            look_at(worker, task);
        }

        const td_flight *flight = plan(worker);
        publish_gauges(worker);
        if (flight) {
            TD_TRY(launch(worker, flight));
        }

        // A task that is refused may have held up others.
        idle = !refuse_overdue(worker) && worker->flight_count == 0;
        if (worker->flight_count > 0 &&
            (!flight || worker->flight_count == worker->device->backend->steps_in_flight)) {
            TD_TRY(land(worker));
        }
    }
}

static void fail(td_worker *worker, td_task *task)
{
    if (task->scheduled) {
        unschedule(task);
    }
    task->error = worker->failure;
    report(worker, &(td_report){task, true}, 1);
}

void *td_worker_run(void *argument)
{
    td_worker *worker = argument;

    pthread_setname_np(pthread_self(), "device");
    if (serve(worker) == TD_OK) {
        return NULL;
    }
    td_error_prefix(&worker->failure, "%s", worker->device->name);
    worker->gauges.failed = true;
    while (!td_list_is_empty(&worker->active)) {
        const td_scheduler *scheduler = &instance_at(worker->active.next)->scheduler;
        const bool runs = !td_list_is_empty(&scheduler->running);

        fail(worker, task_at(runs ? scheduler->running.next : scheduler->waiting.next));
    }
    for (td_task *task;
         (task = td_exchange_receive(worker->exchange, &worker->inbox, TD_FOREVER));) {
        fail(worker, task);
    }
    return NULL;
}
