// A device's thread: takes tasks in, keeps steps in flight, and hands their outputs to the tasks.
#include "engine/pool/worker.h"

#include "engine/decode/constraint.h"
#include "engine/decode/steering.h"
#include "engine/pool/outputs.h"
#include "engine/running_clock.h"
#include "proto/core/alloc.h"

static td_task *task_at(const td_link *link)
{
    return td_task_of(td_sequence_at(link));
}

static td_runner *runner_of(const td_batch *batch)
{
    return TD_CONTAINER_OF(batch->queue, td_instance, queue)->runner;
}

static td_slot slot_of(const td_task *task)
{
    return td_slot_at(task->instance->runner->slots, &task->model->shape, task->sequence.slot);
}

static void publish_gauges(td_worker *worker)
{
    const td_scheduler *scheduler = &worker->scheduler;
    const bool starved = scheduler->starved;

    worker->gauges.kv_memory_used = scheduler->admission.pool.held_bytes;
    worker->gauges.running = (uint64_t)scheduler->admission.running;
    worker->gauges.preemptions = scheduler->admission.preemptions;
    if (atomic_exchange(&worker->gauges.starved, starved) != starved) {
        worker->exchange->wake(worker->exchange->wake_context);
    }
}

// Gauges go first, so that a client which has its reply sees its memory returned. Once a task is
// reported as finished, its instance may be gone too.
static void report(td_worker *worker, const td_report *reports, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (reports[i].finished) {
            td_sequence_group *group = reports[i].task->sequence.group;

            worker->load--;
            worker->calls -= !group || --group->open == 0;
            td_list_remove(&reports[i].task->mask_link);
        }
    }
    publish_gauges(worker);
    if (count > 0) {
        td_exchange_report(worker->exchange, reports, count);
    }
}

// ---- Tasks come and go ----

static void schedule(td_worker *worker, td_task *task)
{
    td_admission_add(&worker->scheduler.admission, &task->instance->queue, &task->sequence);
    task->scheduled = true;
    td_mask_queue_add(&worker->masks, task);
}

static void unschedule(td_worker *worker, td_task *task)
{
    pthread_mutex_lock(&worker->kv_pool_lock);
    td_admission_remove(&worker->scheduler.admission, &task->sequence);
    pthread_mutex_unlock(&worker->kv_pool_lock);
    task->scheduled = false;
}

// Retires the task's sequence if it is done, and schedules the next. Returns true if there is none.
static bool advance(td_worker *worker, td_task *task)
{
    if (task->scheduled) {
        if (!td_sequence_is_done(&task->sequence)) {
            return false;
        }
        unschedule(worker, task);
    }
    if (!task->cancelled && task->error.status == TD_OK && task->kind->next_sequence(task)) {
        schedule(worker, task);
    }
    return !task->scheduled;
}

// Ends the tasks that have waited too long for others. Returns whether there were any.
static bool refuse_overdue(td_worker *worker)
{
    td_link overdue;

    td_list_init(&overdue);
    td_queue_timeout_review(&worker->timeout, &worker->scheduler.admission, &overdue,
                            td_running_microseconds());

    const bool any = !td_list_is_empty(&overdue);
    TD_LIST_EACH (link, &overdue) {
        td_task *task = task_at(link);

        task->scheduled = false;
        td_error_set(&task->error, TD_BUSY,
                     "the call waited for KV memory while %s started none for %s ms (kv_wait_ms). "
                     "Try again, or raise --kv-memory, --max-batch or --kv-wait-ms",
                     worker->device->name, td_count_text((int64_t)worker->timeout.wait_ms).text);
        report(worker, &(td_report){task, true}, 1);
    }
    return any;
}

// When refuse_overdue must next run, by the clock that a thread can wait on.
static int64_t next_review(const td_worker *worker)
{
    return worker->timeout.review_at == TD_FOREVER
               ? TD_FOREVER
               : td_microseconds() + worker->timeout.review_at - td_running_microseconds();
}

// Takes a task that is new, or whose flags have changed.
static void look_at(td_worker *worker, td_task *task)
{
    task->sequence.paused = td_whole_task(task)->paused;
    td_queue_timeout_start(&worker->timeout, task, td_running_microseconds());
    if (task->scheduled && task->cancelled) {
        td_sequence_stop(&task->sequence);
    }
    if (advance(worker, task)) {
        report(worker, &(td_report){task, true}, 1);
    }
}

// ---- Masks ----

// A sequence that has no slot yet gets its mask along with one.
static void deliver_mask(void *context, td_task *task)
{
    td_worker *worker = context;

    if (task->error.status != TD_OK) {
        td_sequence_stop(&task->sequence);
        if (advance(worker, task)) {
            report(worker, &(td_report){task, true}, 1);
        }
    } else if (task->sequence.slot >= 0) {
        td_constraint_publish(task, slot_of(task).masks, false);
    }
}

// ---- Drafts ----

// The reply's last token is sampled, but never run.
static void draft(td_worker *worker, td_task *task)
{
    const td_backend *backend = worker->device->backend;
    const int length = (int)(task->input_count + task->result.count);
    const td_draft_load load = {backend->draft_costs, worker->scheduler.admission.running,
                                backend->steps_in_flight > 1};

    task->sequence.drafts =
        td_draft(&task->drafter, task->input, length, task->sequence.end - length, load);
}

static void send_drafts(const td_worker *worker, const td_run *run)
{
    const td_task *task = td_task_of(run->sequence);
    const int first = run->position + 1;
    const int from = TD_MAX(first - TD_TOKEN_GROUP, 0);
    const int end = run->position + run->count;

    memcpy(slot_of(task).tokens + from, task->input + from, (end - from) * sizeof(int32_t));
    if (worker->device->backend->amend) {
        worker->device->backend->amend(task->instance->runner, run->sequence->slot, first, end);
    }
}

// ---- Steps ----

// Tells the device of a sequence that is new to its pages.
static td_status fill_slot(td_worker *worker, td_sequence *sequence)
{
    td_task *task = td_task_of(sequence);
    td_runner *runner = task->instance->runner;
    const td_slot slot = slot_of(task);

    memcpy(slot.pages, sequence->table.pages, td_pages_for(sequence->cached) * sizeof(int32_t));
    memcpy(slot.tokens, sequence->tokens, sequence->known * sizeof(int32_t));
    task->kind->fill_slot(task, slot);
    td_steer_slot(slot, task);
    if (task->constraint) {
        td_constraint_publish(task, slot.masks, true);
    }
    td_whole_task(task)->started = true;
    if (!sequence->was_preempted) {
        task->result.cached_tokens += (size_t)sequence->cached;
        worker->gauges.cached_tokens += sequence->cached;
    }
    return worker->device->backend->admit(runner, sequence->slot, sequence->known,
                                          &worker->failure);
}

static td_status launch(td_worker *worker, td_step_in_flight *step)
{
    const td_batch *batch = &step->batch;
    uint64_t prompt_tokens = 0;

    for (const td_run *run = batch->runs; run < batch->runs + batch->run_count; run++) {
        if (!batch->step.packed && run->position == run->sequence->cached) {
            TD_TRY(fill_slot(worker, run->sequence));
        }
        if (run->drafts > 0) {
            send_drafts(worker, run);
        }
        prompt_tokens += run->position < run->sequence->known ? run->count : 0;
    }
    prompt_tokens = batch->step.packed ? (uint64_t)batch->step.size.rows : prompt_tokens;
    step->launched_at = td_running_microseconds();
    step->has_prefill = prompt_tokens > 0;
    worker->timeout.prefills += step->has_prefill;
    worker->gauges.prompt_tokens += prompt_tokens;
    return worker->device->backend->launch(runner_of(batch), &batch->step, &worker->failure);
}

// NULL if there is nothing to run.
static td_step_in_flight *plan(td_worker *worker)
{
    td_step_in_flight *step =
        &worker->steps[(worker->oldest_step + worker->step_count) % TD_MAX_STEPS_IN_FLIGHT];

    pthread_mutex_lock(&worker->kv_pool_lock);
    const bool is_planned = td_scheduler_plan(&worker->scheduler, &step->batch);
    pthread_mutex_unlock(&worker->kv_pool_lock);
    worker->step_count += is_planned;
    return is_planned ? step : NULL;
}

// Counts the tokens that a run has added to a reply, and prepares what follows them.
static void continue_reply(td_worker *worker, const td_run *run, int count, int64_t now)
{
    td_worker_gauges *gauges = &worker->gauges;
    td_task *task = td_task_of(run->sequence);

    for (size_t index = task->result.count - (size_t)count; index < task->result.count; index++) {
        td_latency_add(index == 0 ? &gauges->first_token : &gauges->token_gap,
                       now - task->token_at);
        task->token_at = now;
    }
    if (run->drafts > 0) {
        gauges->drafted_tokens += (uint64_t)run->drafts;
        gauges->accepted_drafts += (uint64_t)count - 1;
    }
    if (!run->sequence->stopped) {
        td_mask_queue_add(&worker->masks, task);
        if (worker->speculates) {
            draft(worker, task);
        }
    }
}

// Waits for the oldest step.
static td_status finish_step(td_worker *worker)
{
    const td_step_in_flight *step = &worker->steps[worker->oldest_step];
    td_step_results results;
    size_t report_count = 0;
    size_t output = 0;
    uint64_t generated = 0;

    TD_TRY(worker->device->backend->finish(runner_of(&step->batch), &results, &worker->failure));
    worker->oldest_step = (worker->oldest_step + 1) % TD_MAX_STEPS_IN_FLIGHT;
    worker->step_count--;
    if (step->has_prefill) {
        worker->timeout.prefills--;
        worker->timeout.prefilled_at = td_running_microseconds();
    }
    td_scheduler_commit(&worker->scheduler, &step->batch,
                        td_running_microseconds() - step->launched_at);

    td_mask_queue_note_step(&worker->masks, step->launched_at, td_running_microseconds());

    const int64_t now = td_microseconds();
    for (int i = 0; i < step->batch.run_count; i++) {
        const td_run *run = &step->batch.runs[i];
        td_task *task = td_task_of(run->sequence);
        const size_t before = task->result.count;

        td_take_outputs(run, &results, output);
        output += (size_t)run->outputs;
        if (run->position + run->count >= run->sequence->known &&
            task->model->shape.vector_width == 0 && task->result.count > before) {
            continue_reply(worker, run, (int)(task->result.count - before), now);
            generated += task->result.count - before;
        }

        const bool finished = advance(worker, task);
        if (finished || (task->result.count > before && run->sequence->streams)) {
            worker->reports[report_count++] = (td_report){task, finished};
        }
    }
    worker->gauges.steps++;
    worker->gauges.generated_tokens += generated;
    report(worker, worker->reports, report_count);
    return TD_OK;
}

// ---- The thread ----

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
        td_mask_queue_work(&worker->masks,
                           (td_mask_round){worker->step_count > 0, worker, deliver_mask});

        td_step_in_flight *step = plan(worker);
        publish_gauges(worker);
        if (step) {
            TD_TRY(launch(worker, step));
        }

        // A task that is refused may have held up others.
        idle = !refuse_overdue(worker) && worker->step_count == 0 &&
               td_mask_queue_is_empty(&worker->masks);
        if (worker->step_count > 0 &&
            (!step || worker->step_count == worker->device->backend->steps_in_flight)) {
            TD_TRY(finish_step(worker));
        }
    }
}

static void fail(td_worker *worker, td_task *task)
{
    if (task->scheduled) {
        unschedule(worker, task);
    }
    task->error = worker->failure;
    report(worker, &(td_report){task, true}, 1);
}

static void *run_thread(void *argument)
{
    td_worker *worker = argument;

    pthread_setname_np(pthread_self(), "device");
    if (serve(worker) == TD_OK) {
        return NULL;
    }
    td_error_prefix(&worker->failure, "%s", worker->device->name);
    worker->gauges.failed = true;
    while (!td_list_is_empty(&worker->scheduler.admission.active)) {
        const td_link *admitted = &worker->scheduler.admission.admitted;
        const td_link *waiting =
            &td_active_queue_at(worker->scheduler.admission.active.next)->waiting;

        fail(worker, task_at(td_list_is_empty(admitted) ? waiting->next : admitted->next));
    }
    for (td_task *task;
         (task = td_exchange_receive(worker->exchange, &worker->inbox, TD_FOREVER));) {
        fail(worker, task);
    }
    return NULL;
}

static bool allocate(td_worker *worker)
{
    worker->reports = TD_NEW(td_report, worker->capacity.slots);

    bool complete = worker->reports;
    for (int i = 0; i < TD_MAX_STEPS_IN_FLIGHT; i++) {
        td_batch *batch = &worker->steps[i].batch;

        batch->runs = TD_NEW(td_run, worker->capacity.slots);
        batch->step.entries = TD_NEW(td_step_entry, worker->capacity.rows);
        complete = complete && batch->runs && batch->step.entries;
    }
    return complete;
}

td_status td_worker_start(td_worker *worker, td_device *device, td_exchange *exchange,
                          const td_engine_config *config, td_error *error)
{
    worker->device = device;
    worker->exchange = exchange;
    worker->capacity = (td_capacity){
        .slots = config->max_batch ? config->max_batch : device->backend->default_slots,
        .rows = config->step_tokens ? config->step_tokens : device->backend->default_rows,
    };
    worker->fixed_rows = config->step_tokens > 0;
    worker->speculates = config->speculates;
    worker->timeout.wait_ms = config->kv_wait_ms;
    worker->timeout.review_at = TD_FOREVER;
    td_mask_queue_init(&worker->masks);
    td_scheduler_init(&worker->scheduler);
    worker->scheduler.admission.shares_prefixes = !config->no_prefix_cache;
    worker->scheduler.paces = device->backend->paces_steps;
    pthread_mutex_init(&worker->kv_pool_lock, NULL);
    td_inbox_init(&worker->inbox, true);
    if (!allocate(worker)) {
        return td_fail_memory(error);
    }
    worker->started = pthread_create(&worker->thread, NULL, run_thread, worker) == 0;
    if (!worker->started) {
        return td_fail(error, TD_OUT_OF_MEMORY, "cannot start a thread for %s", device->name);
    }
    return TD_OK;
}

void td_worker_stop(td_worker *worker)
{
    if (worker->started) {
        td_inbox_close(worker->exchange, &worker->inbox);
        pthread_join(worker->thread, NULL);
    }
    for (int i = 0; i < TD_MAX_STEPS_IN_FLIGHT; i++) {
        td_free(worker->steps[i].batch.runs);
        td_free(worker->steps[i].batch.step.entries);
    }
    td_free(worker->reports);
    td_inbox_destroy(&worker->inbox);
    pthread_mutex_destroy(&worker->kv_pool_lock);
    worker->device->backend->close(worker->device);
}
