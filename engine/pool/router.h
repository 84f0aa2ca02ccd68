// Takes each task to the threads that prepare it, and then to a device.
#ifndef TD_POOL_ROUTER_H
#define TD_POOL_ROUTER_H

#include "engine/pool/text_threads.h"
#include "engine/pool/worker.h"

typedef struct {
    td_exchange *exchange;
    td_worker *workers;
    size_t worker_count;
    td_text_threads text;
} td_router;

// Destroy it before the workers stop, even if it has not started.
void td_router_init(td_router *router, td_exchange *exchange);
td_status td_router_start(td_router *router, td_worker *workers, size_t count, td_error *error);
void td_router_destroy(td_router *router);

// A task that is quick to prepare is prepared here, and may be refused unless it was split. A text
// thread prepares any other. If it needs a device, it then goes to the least loaded one, as does
// each part that runs in its place.
td_status td_router_submit(td_router *router, td_task *task, td_error *error);

// Makes the task end soon, wherever it is.
void td_router_cancel(td_router *router, td_task *task);
void td_router_pause(td_router *router, td_task *task, bool paused);

#endif
