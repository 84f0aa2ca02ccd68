// A device, the models that are loaded on it, and the thread that feeds it steps.
#ifndef TD_POOL_WORKER_H
#define TD_POOL_WORKER_H

#include "engine/backend/backend.h"
#include "engine/pool/exchange.h"
#include "engine/pool/latency.h"

// A model that is loaded on a device, as tensor ops see it.
typedef struct {
    const td_model *model;
    td_model_view view;
} td_resident;

// One model on one device. The worker knows it only while it has tasks, so any thread may load one,
// and unload one whose tasks have all finished. A U-Net has no runner and no scheduler.
typedef struct td_instance {
    td_resident resident;
    struct td_unet *unet; // the device's own copy, if it needs one
    td_runner *runner;
    td_scheduler scheduler;
    td_link in_active;
} td_instance;

typedef struct {
    td_instance *instance;
    td_batch batch;
} td_flight;

// The worker writes these, and any thread reads them.
typedef struct {
    _Atomic uint64_t kv_memory_used;
    _Atomic uint64_t running;
    _Atomic uint64_t steps;
    _Atomic uint64_t prompt_tokens;
    _Atomic uint64_t cached_tokens;
    _Atomic uint64_t generated_tokens;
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
    bool shares_prefixes;
    uint64_t kv_share; // the most KV memory that one model gets
    uint64_t kv_wait_ms;
    td_inbox inbox;
    pthread_t thread;
    bool started;

    // Of the models that are loaded.
    _Atomic uint64_t kv_memory;
    _Atomic uint64_t weight_memory;

    _Atomic uint64_t load; // tasks that were sent here and have not finished
    td_worker_gauges gauges;
    td_error failure;

    // The thread's own.
    td_flight flights[TD_MAX_STEPS_IN_FLIGHT]; // a ring
    int oldest_flight;
    int flight_count;
    td_link active;      // the instances that have tasks, in the order of their next steps
    int64_t admitted_at; // when a sequence last got its memory
    int64_t review_at;   // no task has waited too long before this
    td_report *reports;  // for one step
} td_worker;

// What the models that are about to be loaded need.
typedef struct {
    uint64_t weight_bytes;
    size_t kv_shares; // the most language models that there can ever be at once
} td_demand;

// Takes the device and starts the thread. Stop the worker even if this fails, once the models are
// all unloaded.
td_status td_worker_start(td_worker *worker, td_device *device, td_exchange *exchange,
                          td_demand demand, const td_engine_config *config, td_error *error);
void td_worker_stop(td_worker *worker);

// `cancelled` is as in td_backend. Unload the instance, if there is one, even if this fails.
td_status td_worker_load(td_worker *worker, td_instance **loaded, const td_model *model,
                         const atomic_bool *cancelled, td_error *error);
void td_worker_unload(td_worker *worker, td_instance *instance);

// The thread's body. It takes the worker.
void *td_worker_run(void *argument);

#endif
