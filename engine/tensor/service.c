// Passes each client's tasks to its lane, and brings finished jobs back.
#include "engine/tensor/service.h"

#include "kernels/cpu/spin.h"
#include "proto/core/alloc.h"

typedef struct {
    td_named named; // the bytes of its id
    td_session *session;
    td_link regions;
    size_t open_jobs;
    bool has_ended;
} client_record;

static td_tensor_worker *worker_of(const td_session *session)
{
    return TD_CONTAINER_OF(session->device, td_tensor_worker, device);
}

static void post(td_tensor_task *task)
{
    td_tensor_worker *worker = worker_of(task->session);

    td_mpsc_push(&worker->arrivals, &task->link);
    td_wakeup_signal(&worker->wakeup);
}

// ---- Clients ----

static client_record *find_client(const td_tensor_service *service, uint64_t id)
{
    return td_names_find(&service->clients, (td_text){(const char *)&id, sizeof id});
}

// A new client goes to the device that has the fewest. Returns NULL if memory is short.
static client_record *find_or_add_client(td_tensor_service *service, uint64_t id)
{
    client_record *client = find_client(service, id);
    td_tensor_worker *worker = service->workers;

    if (client) {
        return client;
    }
    td_session *session = TD_NEW(td_session, 1);
    const td_text name = {(const char *)&id, sizeof id};

    client = session ? td_names_add(&service->clients, name, sizeof *client) : NULL;
    if (!client) {
        td_free(session);
        return NULL;
    }
    for (size_t i = 1; i < service->worker_count; i++) {
        if (service->workers[i].client_count < worker->client_count) {
            worker = &service->workers[i];
        }
    }
    worker->client_count++;
    session->device = &worker->device;
    session->end.session = session;
    session->end.kind = TD_TASK_END;
    client->session = session;
    td_list_init(&client->regions);
    return client;
}

// The session is the lane's to free from here on.
static void end_session(void *item, void *context)
{
    client_record *client = item;

    (void)context;
    TD_LIST_EACH (link, &client->regions) {
        td_tensor_unshare(TD_CONTAINER_OF(link, td_region, link));
    }
    worker_of(client->session)->client_count--;
    post(&client->session->end);
}

static void remove_if_done(td_tensor_service *service, client_record *client)
{
    if (client->has_ended && client->open_jobs == 0) {
        end_session(client, NULL);
        td_names_remove(&service->clients, client);
    }
}

void td_tensor_end_client(td_tensor_service *service, uint64_t client)
{
    client_record *record = find_client(service, client);

    if (record) {
        record->has_ended = true;
        remove_if_done(service, record);
    }
}

void td_tensor_end_all_clients(td_tensor_service *service)
{
    td_names_clear(&service->clients, end_session, NULL);
}

bool td_tensor_refuse(td_tensor_service *service, uint64_t client, td_name_kind kind, td_texts keep,
                      const td_error *error)
{
    if (keep.count == 0) {
        return true;
    }
    const client_record *record = find_or_add_client(service, client);
    td_tensor_task *refusal =
        record ? td_session_new_refusal(record->session, kind, keep, error) : NULL;

    if (refusal) {
        post(refusal);
    }
    return refusal != NULL;
}

td_status td_tensor_share(td_tensor_service *service, uint64_t client, td_region **region,
                          void *mapping, size_t size, td_error *error)
{
    client_record *record = find_or_add_client(service, client);

    *region = record ? td_region_new(record->session, mapping, size) : NULL;
    if (!*region) {
        return td_fail_memory(error);
    }
    td_list_append(&record->regions, &(*region)->link);
    return TD_OK;
}

void td_tensor_unshare(td_region *region)
{
    td_list_remove(&region->link);
    post(&region->note);
}

// ---- Jobs ----

td_status td_tensor_submit(td_tensor_service *service, td_job *job, td_error *error)
{
    client_record *client = find_or_add_client(service, job->client);

    job->tensor_task = client ? td_tensor_task_new(client->session, job) : NULL;
    if (!job->tensor_task) {
        return td_fail_memory(error);
    }
    client->open_jobs++;
    service->open_jobs++;
    post(job->tensor_task);
    return TD_OK;
}

bool td_tensor_cancel(td_tensor_task *task)
{
    td_tensor_worker *worker = worker_of(task->session);

    if (!td_tensor_task_cancel(task)) {
        return false;
    }
    task->session->has_cancellations = true;
    worker->has_cancellations = true;
    td_wakeup_signal(&worker->wakeup);
    return true;
}

bool td_tensor_uses_spans(const td_tensor_task *task)
{
    return task->span_timeslice > worker_of(task->session)->gauges.timeslices_completed;
}

void td_tensor_pause(td_tensor_task *task, bool paused)
{
    task->paused = paused;
    td_wakeup_signal(&worker_of(task->session)->wakeup);
}

td_job *td_tensor_next(td_tensor_service *service)
{
    if (td_list_is_empty(&service->collected)) {
        td_mpsc_drain(&service->news.finished, &service->collected);
    }
    if (td_list_is_empty(&service->collected)) {
        return NULL;
    }
    td_tensor_task *task = TD_CONTAINER_OF(service->collected.next, td_tensor_task, link);
    td_job *job = task->job;
    client_record *client = find_client(service, job->client);

    td_list_remove(&task->link);
    job->finished = true;
    if (task->fate == TD_TASK_CANCELLED) {
        (void)td_fail_cancelled(&job->error);
    } else if (task->error.status != TD_OK) {
        job->error = task->error;
    } else {
        job->result.outputs = task->outputs;
        job->result.output_count = task->output_count;
        job->result.lengths = task->lengths;
        job->result.count = task->length_count;
    }
    if (atomic_fetch_sub(&task->session->uncollected_bytes, task->result_bytes) >
        TD_MAX_UNCOLLECTED_BYTES) {
        td_wakeup_signal(&worker_of(task->session)->wakeup);
    }
    service->open_jobs--;
    client->open_jobs--;
    remove_if_done(service, client);
    return job;
}

bool td_tensor_await(td_tensor_service *service, int microseconds)
{
    td_tensor_news *news = &service->news;

    if (service->open_jobs == 0 || !td_list_is_empty(&service->collected)) {
        return service->open_jobs > 0;
    }
    const int64_t deadline = td_microseconds() + microseconds;

    news->watched = true;
    for (unsigned round = 0; !td_mpsc_has_items(&news->finished) && td_microseconds() < deadline;
         round++) {
        td_spin(round, TD_SPINS_PER_YIELD);
    }
    news->watched = false;
    return td_mpsc_has_items(&news->finished);
}
