// A device, the models that are loaded on it, and the thread that feeds it steps.
#ifndef TD_POOL_WORKER_H
#define TD_POOL_WORKER_H

#include "engine/backend/backend.h"
#include "engine/pool/exchange.h"
#include "engine/pool/latency.h"
#include "engine/pool/mask_queue.h"
#include "engine/pool/queue_timeout.h"

// A model that is loaded on a device, as tensor ops see it.
typedef struct {
    const td_model *model;
    td_model_view view;
} td_resident;

// One model on one device. Any thread may load one, and unload one whose tasks have all finished.
// A U-Net has no runner and no queue.
typedef struct td_instance {
    td_resident resident;
    struct td_unet *unet; // the device's own copy, if it needs one
    td_runner *runner;
    td_model_queue queue;
} td_instance;

typedef struct {
    td_batch batch;
    int64_t launched_at;
    bool has_prefill;
} td_step_in_flight;

// The worker writes these, and any thread reads them.
typedef struct {
    _Atomic uint64_t kv_memory_used;
    _Atomic uint64_t running;
    _Atomic uint64_t steps;
    _Atomic uint64_t prompt_tokens;
    _Atomic uint64_t cached_tokens;
    _Atomic uint64_t generated_tokens;
    _Atomic uint64_t drafted_tokens;
    _Atomic uint64_t accepted_drafts;
    _Atomic uint64_t preemptions;
    td_latency_gauge first_token;
    td_latency_gauge token_gap;
    _Atomic int64_t busy_since; // its last progress; 0 while it has nothing to do
    atomic_bool starved;
    atomic_bool failed; // once it is set, `failure` may be read
} td_worker_gauges;

typedef struct {
    // Fixed once the worker has started.
    td_device *device;
    td_exchange *exchange;
    td_capacity capacity; // no model has more slots or rows
    bool fixed_rows;      // the operator chose them
    bool speculates;
    td_inbox inbox;
    pthread_t thread;
    bool started;

    // Of the models that are loaded.
    _Atomic uint64_t kv_memory;
    _Atomic uint64_t weight_memory;
    size_t cache_users;

    // The scheduler is the thread's own, but for its pool: a load or an unload changes that too.
    td_scheduler scheduler;
    pthread_mutex_t kv_pool_lock;

    _Atomic uint64_t load;  // tasks that were sent here and have not finished
    _Atomic uint64_t calls; // the same, with all the parts of a task as one
    td_worker_gauges gauges;
    td_error failure;

    // The thread's own.
    td_step_in_flight steps[TD_MAX_STEPS_IN_FLIGHT]; // a ring
    int oldest_step;
    int step_count;
    td_queue_timeout timeout;
    td_mask_queue masks;
    td_report *reports; // for one step
} td_worker;

// Takes the device and starts the thread. Stop the worker even if this fails, once the models are
// all unloaded.
td_status td_worker_start(td_worker *worker, td_device *device, td_exchange *exchange,
                          const td_engine_config *config, td_error *error);
void td_worker_stop(td_worker *worker);

#endif
