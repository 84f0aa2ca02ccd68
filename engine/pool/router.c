// Prepares tasks and their parts, and chooses a device for each.
#include "engine/pool/router.h"

#include "engine/decode/steering.h"
#include "engine/pool/model_snapshot.h"

// An input of this size is tokenized in less time than it takes to wake another thread.
#define QUICK_INPUT 2048

static void route(td_router *router, td_task *task)
{
    size_t best = 0;

    for (size_t i = 1; i < router->worker_count; i++) {
        best = router->workers[i].load < router->workers[best].load ? i : best;
    }
    task->instance = task->served->instances[best];
    router->workers[best].load++;
    td_exchange_send(router->exchange, &router->workers[best].inbox, task);
}

// The task may be freed as soon as its last part is on its way.
static void route_parts(td_router *router, td_task *task)
{
    td_task *const end = task->parts + task->part_count;

    task->open_parts = task->part_count;
    for (td_task *part = task->parts; part < end; part++) {
        route(router, part);
    }
}

// On success the task is no longer the caller's.
static td_status prepare_and_route(td_router *router, td_task *task, td_error *error)
{
    TD_TRY(td_steer_task(task, error));
    TD_TRY(task->kind->prepare(task, error));
    if (task->longest_sequence == 0) {
        td_exchange_finish(router->exchange, task);
    } else if (task->runs_in_parts) {
        route_parts(router, task);
    } else {
        route(router, task);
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

static void set_paused(td_router *router, td_task *task, bool paused)
{
    if (atomic_exchange(&task->paused, paused) != paused) {
        td_exchange_remind(router->exchange, task);
    }
}

void td_router_pause(td_router *router, td_task *task, bool paused)
{
    set_paused(router, task, paused);
    for (size_t i = 0; i < task->part_count; i++) {
        set_paused(router, &task->parts[i], paused);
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
