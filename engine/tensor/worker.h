// The thread of a device's second lane. Clients take turns on it, each in the order of its queue.
#ifndef TD_TENSOR_WORKER_H
#define TD_TENSOR_WORKER_H

#include "engine/tensor/session.h"

// A client's jobs wait while this many bytes of its results have not reached the owner.
#define TD_MAX_UNCOLLECTED_BYTES ((uint64_t)32 << 20)

// For the lane's thread and the owner, while each spins for the other.
#define TD_SPINS_PER_YIELD 64

// Where every lane posts the tasks that have finished.
typedef struct {
    td_mpsc_queue finished;
    atomic_bool watched; // the owner is spinning, and needs no wake-up
    void (*wake)(void *context);
    void *wake_context;
} td_tensor_news;

// The worker writes these, and any thread reads them.
typedef struct {
    _Atomic uint64_t memory_used;
    _Atomic uint64_t memory_reserved;
    _Atomic uint64_t pinned_memory;
    _Atomic uint64_t metadata_memory;
    _Atomic uint64_t tensors;
    _Atomic uint64_t graphs;
    _Atomic uint64_t clients;
    _Atomic uint64_t ops;
    _Atomic uint64_t graph_captures;
    _Atomic uint64_t timeslices_queued;
    _Atomic uint64_t timeslices_completed;
    _Atomic int64_t busy_since; // its last progress; 0 while it has nothing to do
    atomic_bool failed;         // once it is set, `failure` may be read
} td_tensor_gauges;

typedef struct {
    // The owner's.
    size_t client_count;
    pthread_t thread;
    bool started;

    // The owner posts or sets one of these, and then signals.
    td_mpsc_queue arrivals;
    atomic_bool has_cancellations;
    atomic_bool closing;
    td_wakeup wakeup;

    td_tensor_gauges gauges;
    td_error failure;

    // The thread's own, but for what is fixed once it has started.
    const char *device_name;
    td_tensor_news *news;
    td_tensor_device device;
    td_link sessions;
    td_link line; // of the sessions that have tasks
    td_link finished;
    td_timeslice timeslices[TD_LANE_MARKS]; // a ring of those in flight
    int oldest_timeslice;
    int timeslice_count;
    int64_t short_work_at; // when a timeslice of short work last completed
    bool has_held_back;    // a session, in this round, for the sake of short work
} td_tensor_worker;

// The thread's body. It takes the worker, and returns once that is closing and has no sessions.
void *td_tensor_worker_run(void *argument);

#endif
