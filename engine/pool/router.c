// Prepares tasks and their parts, and chooses a device for each.
#include "engine/pool/router.h"

#include "engine/decode/steering.h"
#include "engine/pool/model_snapshot.h"

// An input of this size is tokenized in less time than it takes to wake another thread.
#define QUICK_INPUT 2048

static size_t least_loaded(const td_router *router)
{
    size_t best = 0;

    for (size_t i = 1; i < router->worker_count; i++) {
        best = router->workers[i].load < router->workers[best].load ? i : best;
    }
    return best;
}

static void route(td_router *router, td_task *task, size_t device)
{
    td_worker *worker = &router->workers[device];
    td_sequence_group *group = task->sequence.group;

    task->instance = task->served->instances[device];
    worker->load++;
    worker->calls += !group || group->open++ == 0;
    td_exchange_send(router->exchange, &worker->inbox, task);
}

// The task may be freed as soon as its last part is on its way. A cancel that came before it had
// parts has reached none of them.
static void route_parts(td_router *router, td_task *task)
{
    td_task *const end = task->parts + task->part_count;
    td_sequence_group *groups[TD_MAX_DEVICES] = {0};

    task->open_parts = task->part_count;
    for (td_task *part = task->parts; part < end; part++) {
        const size_t device = least_loaded(router);

        if (task->cancelled) {
            part->cancelled = true;
        }
        part->sequence.group = groups[device] = groups[device] ? groups[device] : &part->group;
        route(router, part, device);
    }
}

// So many of the task's sequences fill all the steps that the devices have in flight. The two more
// are those that the first and the last step cut.
static size_t sequences_to_fill_devices(const td_router *router, const td_task *task)
{
    size_t count = 0;

    for (size_t i = 0; i < router->worker_count; i++) {
        const td_capacity capacity = task->served->instances[i]->queue.capacity;
        const int rows = capacity.rows * router->workers[i].device->backend->steps_in_flight;

        count += (size_t)TD_MIN(rows / task->longest_sequence + 2, capacity.slots);
    }
    return count;
}

static td_status share_out(const td_router *router, td_task *task, td_error *error)
{
    const size_t wanted = sequences_to_fill_devices(router, task);
    const size_t count = TD_MIN(task->independent_sequences, wanted);

    task->runs_in_parts = true;
    TD_TRY(td_task_charge(task, count * sizeof *task, error));
    return td_task_add_parts(task, task->kind, count, error);
}

// On success the task is no longer the caller's.
static td_status prepare_and_route(td_router *router, td_task *task, td_error *error)
{
    TD_TRY(td_steer_task(task, error));
    TD_TRY(task->kind->prepare(task, error));
    if (task->independent_sequences > 1) {
        TD_TRY(share_out(router, task, error));
    }
    if (task->longest_sequence == 0) {
        td_exchange_finish(router->exchange, task);
    } else if (task->runs_in_parts) {
        route_parts(router, task);
    } else {
        route(router, task, least_loaded(router));
    }
    return TD_OK;
}

static bool is_wanted(const td_task *task)
{
    return !task->cancelled && task->error.status == TD_OK;
}

// The thread that ends the last part goes on with the whole.
static void prepare(void *context, td_task *task)
{
    td_router *router = context;

    if (task->whole) {
        if (is_wanted(task)) {
            (void)task->kind->prepare(task, &task->error);
        }
        task = td_task_end_part(task);
    }
    if (task && (!is_wanted(task) || prepare_and_route(router, task, &task->error) != TD_OK)) {
        td_exchange_finish(router->exchange, task);
    }
}

td_status td_router_submit(td_router *router, td_task *task, td_error *error)
{
    const bool is_quick = task->kind->input_size(task->job) <= QUICK_INPUT;

    if (!task->kind->split) {
        return is_quick ? prepare_and_route(router, task, error)
                        : td_text_threads_send(&router->text, task, error);
    }
    if (task->part_count == 0) {
        prepare(router, task);
    }
    for (td_task *part = task->parts; part < task->parts + task->part_count; part++) {
        if (is_quick || td_text_threads_send(&router->text, part, &part->error) != TD_OK) {
            prepare(router, part);
        }
    }
    return TD_OK;
}

static void cancel(td_router *router, td_task *task)
{
    task->cancelled = true;
    if (td_text_threads_withdraw(&router->text, task)) {
        prepare(router, task);
    } else {
        td_exchange_remind(router->exchange, task);
    }
}

void td_router_cancel(td_router *router, td_task *task)
{
    cancel(router, task);
    for (size_t i = 0; i < task->part_count; i++) {
        cancel(router, &task->parts[i]);
    }
}

void td_router_pause(td_router *router, td_task *task, bool paused)
{
    if (atomic_exchange(&task->paused, paused) == paused) {
        return;
    }
    td_exchange_remind(router->exchange, task);
    for (size_t i = 0; i < task->part_count; i++) {
        td_exchange_remind(router->exchange, &task->parts[i]);
    }
}

void td_router_init(td_router *router, td_exchange *exchange)
{
    router->exchange = exchange;
    td_text_threads_init(&router->text, prepare, router);
}

td_status td_router_start(td_router *router, td_worker *workers, size_t count, td_error *error)
{
    router->workers = workers;
    router->worker_count = count;
    return td_text_threads_start(&router->text, error);
}

void td_router_destroy(td_router *router)
{
    td_text_threads_destroy(&router->text);
}
