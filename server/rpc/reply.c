// Sends chunks and responses. A large tensor is sent from where it lies, and any other large result
// is packed on libuv's thread pool.
#include "server/rpc/reply.h"

#include "proto/core/alloc.h"
#include "server/net/send.h"
#include "server/rpc/results.h"

enum {
    LARGE_RESULT = 64 << 10, // of bytes to pack one value at a time
    LARGE_COPY = 512 << 10,  // of tensors' bytes
};

typedef struct {
    uv_work_t work;
    td_call *call; // stays open until the response is queued
    td_buffer message;
} packing;

static td_connection *connection_of(const td_call *call)
{
    return TD_CONTAINER_OF(call->caller, td_connection, caller);
}

void td_reply_with_error(td_connection *connection, uint64_t id, const td_error *error)
{
    connection->set->calls->errors[error->status]++;
    td_pack_failure(td_connection_output(connection), &id, error);
    td_connection_commit(connection);
}

static void send_chunk(td_call *call)
{
    td_connection *connection = connection_of(call);
    const td_job *job = &call->spec.job;
    td_reply_cursor ahead = call->sent_reply;
    td_reply_part part;

    if (job->result.count > call->sent_tokens || td_next_reply_part(&part, &ahead, &job->result)) {
        td_pack_chunk(td_connection_output(connection), call->spec.id, job, call->sent_tokens,
                      &call->sent_reply);
        call->sent_tokens = job->result.count;
        td_connection_commit(connection);
    }
}

static void pack_response(td_buffer *out, const td_call *call, const td_block_sender *sender)
{
    td_pack_response(out, call->spec.id);
    td_pack_result(out, &call->spec.job, call->spec.spans, sender);
}

static td_status check_size(const td_call *call, size_t size, td_error *error)
{
    const uint64_t limit = call->set->limits->max_send_memory;

    if (size > limit) {
        return td_fail(error, TD_TOO_LARGE,
                       "the result has at least %s; the limit is %s (max_send_memory)",
                       td_bytes_text(size).text, td_bytes_text(limit).text);
    }
    return TD_OK;
}

static void pack_off_the_loop(uv_work_t *work)
{
    packing *task = TD_CONTAINER_OF(work, packing, work);

    pack_response(&task->message, task->call, NULL);
}

static td_status push_packed(packing *task, td_error *error)
{
    TD_TRY(check_size(task->call, task->message.size, error));
    if (task->message.failed || !td_connection_push(connection_of(task->call), &task->message)) {
        return td_fail_memory(error);
    }
    return TD_OK;
}

static void on_packed(uv_work_t *work, int status)
{
    packing *task = TD_CONTAINER_OF(work, packing, work);
    td_call *call = task->call;
    td_error error;

    (void)status;
    if (call->caller && push_packed(task, &error) != TD_OK) {
        td_reply_with_error(connection_of(call), call->spec.id, &error);
    }
    td_buffer_free(&task->message);
    td_free(task);
    td_call_end(call);
}

static td_status start_packing(td_call *call, td_error *error)
{
    packing *task = TD_NEW(packing, 1);
    if (!task) {
        return td_fail_memory(error);
    }
    task->call = call;
    uv_queue_work(call->set->loop, &task->work, pack_off_the_loop, on_packed);
    return TD_OK;
}

static void free_block(void *block)
{
    td_result_block_free(block);
}

static void send_block(void *connection, td_output *output)
{
    td_connection_lend(connection,
                       (td_loan){{output->data, output->size}, free_block, output->block});
    output->block = NULL;
}

// If it does not fail, it ends the call, now or later.
static td_status send_result(td_call *call, td_error *error)
{
    td_connection *connection = connection_of(call);
    const td_job *job = &call->spec.job;
    const size_t size = td_result_min_size(job, call->spec.spans);
    const bool is_copied = td_is_tensor_job(job) || job->kind == TD_JOB_EMBED;

    TD_TRY(check_size(call, size, error));
    if (size - td_result_block_bytes(job) >= (is_copied ? LARGE_COPY : LARGE_RESULT)) {
        return start_packing(call, error);
    }
    pack_response(td_connection_output(connection), call,
                  &(td_block_sender){send_block, connection});
    td_connection_commit(connection);
    td_call_end(call);
    return TD_OK;
}

static void respond(td_call *call)
{
    td_error *error = &call->spec.job.error;

    if (error->status != TD_OK || send_result(call, error) != TD_OK) {
        td_reply_with_error(connection_of(call), call->spec.id, error);
        td_call_end(call);
    }
}

void td_reply_to_call(td_call *call)
{
    const td_job *job = &call->spec.job;
    const bool has_failed = job->finished && job->error.status != TD_OK;

    if ((job->kind == TD_JOB_GENERATE || job->kind == TD_JOB_CHAT) && job->generate.stream &&
        !has_failed) {
        send_chunk(call);
    }
    if (call->is_overdue) {
        td_reply_with_error(connection_of(call), call->spec.id, &job->error);
    } else if (job->finished && call->caller) {
        respond(call);
    } else if (job->finished) { // sending the chunk closed the connection
        td_call_end(call);
    }
}
