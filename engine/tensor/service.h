// The owner's side of tensor jobs: a lane on each device, and which client belongs to which.
// engine.h says what each function must do.
#ifndef TD_TENSOR_SERVICE_H
#define TD_TENSOR_SERVICE_H

#include "engine/pool/pool.h"
#include "engine/tensor/worker.h"

typedef struct {
    td_tensor_worker *workers; // in the order of the pool's
    size_t worker_count;
    td_tensor_news news;
    td_budget metadata;
    td_link collected;
    td_names clients;
    size_t open_jobs;
} td_tensor_service;

// ---- service_start.c ----

// The pool outlives the service. Stop it, zeroed, even if this fails or was never called.
td_status td_tensor_service_start(td_tensor_service *service, const td_pool *pool,
                                  const td_engine_config *config, td_error *error);
void td_tensor_service_stop(td_tensor_service *service);

// A job may finish once its work is queued. This waits until the devices have done the work of all
// that have finished. Any thread may call it.
void td_tensor_service_settle(const td_tensor_service *service);

td_tensor_info td_tensor_service_info(td_tensor_service *service, size_t device);
const td_error *td_tensor_service_failure(td_tensor_service *service);

// ---- service.c ----

td_status td_tensor_submit(td_tensor_service *service, td_job *job, td_error *error);
bool td_tensor_cancel(td_tensor_task *task);
bool td_tensor_uses_spans(const td_tensor_task *task);
void td_tensor_pause(td_tensor_task *task, bool paused);
td_job *td_tensor_next(td_tensor_service *service);
bool td_tensor_await(td_tensor_service *service, int microseconds);

bool td_tensor_refuse(td_tensor_service *service, uint64_t client, td_name_kind kind, td_texts keep,
                      const td_error *error);
td_status td_tensor_share(td_tensor_service *service, uint64_t client, td_region **region,
                          void *mapping, size_t size, td_error *error);
void td_tensor_unshare(td_region *region);
void td_tensor_end_client(td_tensor_service *service, uint64_t client);
void td_tensor_end_all_clients(td_tensor_service *service);

#endif
