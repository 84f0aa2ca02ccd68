// The jobs that compute nothing: put, get, free, restore and sync.
#include "engine/tensor/session.h"

static td_status check_range(const td_tensor *tensor, td_text name, uint64_t offset, uint64_t size,
                             td_error *error)
{
    const uint64_t bytes = td_tensor_bytes(tensor);

    if (offset > bytes || size > bytes - offset) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%llu bytes at offset %llu do not fit in '%.*s', which has %llu",
                       (unsigned long long)size, (unsigned long long)offset, TD_NAME_TEXT(name),
                       (unsigned long long)bytes);
    }
    return TD_OK;
}

// It writes in place, so once it has begun it cannot be cancelled.
static td_status prepare_range(td_session *session, const td_put *put, td_error *error)
{
    td_tensor tensor;

    TD_TRY(td_session_read(session, &tensor, put->name, error));
    TD_TRY(check_range(&tensor, put->name, put->offset, put->bytes.size, error));
    if (!td_tensor_task_settle(session->work.task)) {
        return td_fail_cancelled(error);
    }
    td_operand *operand = td_work_add(&session->work, &tensor);

    operand->uploads = true;
    operand->transfer = (td_transfer){(char *)tensor.data + put->offset, .host = put->bytes};
    return TD_OK;
}

static td_status prepare_put(td_session *session, const td_job *job, td_error *error)
{
    td_work *work = &session->work;
    const td_put *put = &job->put;

    if (put->failure) {
        *error = *put->failure;
        return error->status;
    }
    TD_TRY(td_check_name(put->name, error));
    TD_TRY(td_work_reserve(work, 1, error));
    if (put->dtype == TD_DTYPE_NONE) {
        return prepare_range(session, put, error);
    }
    if (put->bytes.data) {
        const td_input input = {TD_INPUT_INLINE, .dtype = put->dtype, .shape = put->shape,
                                .bytes = put->bytes};

        TD_TRY(td_work_add_input(session, &input, error));
        work->first_output = 0;
    } else {
        TD_TRY(td_check_shape(put->dtype, &put->shape, error));
        td_work_add(work, &(td_tensor){.dtype = put->dtype, .shape = put->shape})->zeroed = true;
    }
    return td_session_claim(session, &work->operands[0].keep, put->name, error);
}

static td_status prepare_get(td_session *session, const td_job *job, td_error *error)
{
    const td_get *get = &job->get;
    td_tensor tensor;

    TD_TRY(td_work_reserve(&session->work, 1, error));
    TD_TRY(td_session_read(session, &tensor, get->name, error));
    TD_TRY(check_range(&tensor, get->name, get->offset, get->has_length ? get->length : 0, error));

    td_operand *operand = td_work_add(&session->work, &tensor);
    const size_t size = get->has_length ? get->length : td_tensor_bytes(&tensor) - get->offset;

    operand->transfer.device = (char *)tensor.data + get->offset;
    return td_operand_return(operand, size, get->into, error);
}

static td_status prepare_free(td_session *session, const td_job *job, td_error *error)
{
    (void)session;
    for (size_t i = 0; i < job->names.count; i++) {
        TD_TRY(td_check_name(job->names.items[i], error));
    }
    return TD_OK;
}

static void for_each_name(td_session *session, td_texts names,
                          void (*change)(td_session *, td_kept *))
{
    for (size_t i = 0; i < names.count; i++) {
        td_kept *kept = td_names_find(&session->kept, names.items[i]);

        if (kept) {
            change(session, kept);
        }
    }
}

static td_status commit_free(td_session *session, const td_job *job, td_error *error)
{
    (void)error;
    for_each_name(session, job->names, td_session_forget);
    return TD_OK;
}

static td_status commit_restore(td_session *session, const td_job *job, td_error *error)
{
    (void)error;
    for_each_name(session, job->names, td_session_restore);
    return TD_OK;
}

static td_status prepare_sync(td_session *session, const td_job *job, td_error *error)
{
    (void)job;
    (void)error;
    session->work.observes = true;
    session->work.waits = true;
    return TD_OK;
}

const td_job_steps td_put_steps = {.prepare = prepare_put};
const td_job_steps td_get_steps = {.prepare = prepare_get};
const td_job_steps td_free_steps = {.prepare = prepare_free, .commit = commit_free};
const td_job_steps td_restore_steps = {.prepare = prepare_free, .commit = commit_restore};
const td_job_steps td_sync_steps = {.prepare = prepare_sync};
