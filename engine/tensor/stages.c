// Takes a job through its stages.
#include "engine/tensor/stages.h"

#include "engine/tensor/lifecycle.h"

static const td_job_steps *steps_of(const td_tensor_task *task)
{
    static const td_job_steps *const steps[] = {
        [TD_JOB_PUT] = &td_put_steps,
        [TD_JOB_GET] = &td_get_steps,
        [TD_JOB_FREE] = &td_free_steps,
        [TD_JOB_RESTORE] = &td_restore_steps,
        [TD_JOB_OP] = &td_op_steps,
        [TD_JOB_SYNC] = &td_sync_steps,
        [TD_JOB_GRAPH_DEFINE] = &td_graph_define_steps,
        [TD_JOB_GRAPH_RUN] = &td_graph_run_steps,
        [TD_JOB_GRAPH_FREE] = &td_graph_free_steps,
        [TD_JOB_FORWARD] = &td_forward_steps,
    };

    return steps[task->job->kind];
}

static void enter(td_work *work, td_stage stage)
{
    work->stage = stage;
    work->cursor = 0;
}

static bool is_long(const td_session *session)
{
    return session->work.seconds > session->device->lane->backend->long_seconds;
}

bool td_work_starts_long_run(const td_session *session)
{
    return session->work.stage == TD_STAGE_RUN && session->work.cursor == 0 && is_long(session);
}

static void run_to_the_end(void *context)
{
    td_session *session = context;
    td_work *work = &session->work;

    do {
        work->more = false;
        work->outcome.status = steps_of(work->task)->run(session, &work->outcome);
    } while (work->outcome.status == TD_OK && work->more && td_keep_going());
}

static void end_coroutine(td_work *work)
{
    if (work->coroutine) {
        td_coroutine_free(work->coroutine);
        work->coroutine = NULL;
    }
}

static td_status run_coroutine(td_session *session, td_error *error)
{
    td_work *work = &session->work;

    if (!work->coroutine) {
        TD_TRY(td_coroutine_new(&work->coroutine, run_to_the_end, session, error));
    }
    if (!td_timeslice_run_coroutine(work->timeslice, work->coroutine)) {
        return TD_OK;
    }
    end_coroutine(work);
    if (work->outcome.status != TD_OK) {
        *error = work->outcome;
        return error->status;
    }
    enter(work, TD_STAGE_DOWNLOAD);
    return TD_OK;
}

static td_status run(td_session *session, td_error *error)
{
    td_work *work = &session->work;
    const td_job_steps *steps = steps_of(work->task);

    if (session->device->lane->backend->is_host && is_long(session)) {
        return run_coroutine(session, error);
    }
    work->more = false;
    TD_TRY(steps->run ? steps->run(session, error) : TD_OK);
    if (!work->more) {
        enter(work, TD_STAGE_DOWNLOAD);
    }
    return TD_OK;
}

static td_status prepare(td_session *session, td_error *error)
{
    td_work *work = &session->work;
    bool direct;

    TD_TRY(steps_of(work->task)->prepare(session, work->task->job, error));
    work->may_be_direct &= !is_long(session);
    if (td_work_place(session, &direct, error) != TD_OK) {
        return work->subject ? td_error_prefix(error, "%s", work->subject) : error->status;
    }
    if (direct) {
        return run(session, error); // in this timeslice, whose staging memory holds the operands
    }
    enter(work, TD_STAGE_UPLOAD);
    return TD_OK;
}

// Moves one piece, or goes on to the next stage.
static td_status transfer(td_work *work, td_error *error)
{
    const bool up = work->stage == TD_STAGE_UPLOAD;

    for (; work->cursor < work->operand_count; work->cursor++) {
        td_operand *operand = &work->operands[work->cursor];
        td_transfer *bytes = &operand->transfer;

        if ((up ? operand->uploads : operand->returned) && bytes->moved < bytes->host.size) {
            TD_TRY(td_work_use_host_bytes(work, &bytes->host, error));

            const td_status status = up ? td_timeslice_upload(work->timeslice, bytes, error)
                                        : td_timeslice_download(work->timeslice, bytes, error);

            work->waits |= bytes->holds_host;
            return status;
        }
    }
    enter(work, up ? TD_STAGE_RUN : TD_STAGE_VERIFY);
    return TD_OK;
}

// While the job waits for the flag, no later one of its client runs. So a result never fails for
// an error that came after it, and no name binds to the outcome of a bad index.
static td_status fetch_fault(td_session *session, td_error *error)
{
    td_work *work = &session->work;

    if (!work->observes || !session->may_have_fault) {
        enter(work, TD_STAGE_COMMIT);
        return TD_OK;
    }
    td_transfer flag = {(char *)session->fault, .host = {&session->seen_fault, sizeof(td_fault)}};
    TD_TRY(td_timeslice_download(work->timeslice, &flag, error));
    enter(work, TD_STAGE_AWAIT);
    return TD_OK;
}

// A cancelled job leaves the error for the next one.
static td_status report_fault(td_session *session, td_error *error)
{
    td_lane *lane = session->device->lane;

    session->work.waits = false; // every timeslice has completed
    if (session->seen_fault.raised && !td_tensor_task_settle(session->work.task)) {
        return td_fail_cancelled(error);
    }
    if (session->seen_fault.raised) {
        (void)td_op_report_fault(&session->seen_fault, error);
        td_session_fail_unchecked(session, error);
    }
    session->fault_checks++;
    session->may_have_fault = false;
    session->work.unchecked = false;
    if (session->seen_fault.raised) {
        TD_TRY(lane->backend->zero(lane, session->fault, sizeof(td_fault), error));
        return error->status;
    }
    enter(&session->work, TD_STAGE_COMMIT);
    return TD_OK;
}

static td_status commit(td_session *session, td_error *error)
{
    td_work *work = &session->work;
    const td_job_steps *steps = steps_of(work->task);
    bool changes = steps->commit != NULL;

    for (size_t i = work->first_output; i < work->operand_count; i++) {
        changes |= work->operands[i].keep != NULL;
    }
    if (changes && !td_tensor_task_settle(work->task)) {
        return td_fail_cancelled(error);
    }
    TD_TRY(steps->commit ? steps->commit(session, work->task->job, error) : TD_OK);
    for (size_t i = work->first_output; i < work->operand_count; i++) {
        td_operand *operand = &work->operands[i];

        if (operand->keep) {
            td_session_bind(session, operand->keep, &operand->tensor, &operand->block);
        }
    }
    enter(work, TD_STAGE_DONE);
    return TD_OK;
}

static td_status step(td_session *session, td_error *error)
{
    if (session->work.task->fate == TD_TASK_CANCELLED) {
        return td_fail_cancelled(error);
    }
    switch (session->work.stage) {
    case TD_STAGE_PREPARE:
        return prepare(session, error);
    case TD_STAGE_UPLOAD:
    case TD_STAGE_DOWNLOAD:
        return transfer(&session->work, error);
    case TD_STAGE_RUN:
        return run(session, error);
    case TD_STAGE_VERIFY:
        return fetch_fault(session, error);
    case TD_STAGE_AWAIT:
        return report_fault(session, error);
    default:
        return commit(session, error);
    }
}

// Freed in reverse, the same blocks go to the same operands next time, which a recording needs.
static void reset(td_session *session)
{
    td_work *work = &session->work;

    while (work->operand_count > 0) {
        td_block_free(&work->operands[--work->operand_count].block, &session->account);
    }
    enter(work, TD_STAGE_PREPARE);
    session->jobs_ended++;
    work->task = NULL;
    work->observes = false;
    work->waits = false;
    work->may_be_direct = false;
    work->unchecked = false;
    work->subject = NULL;
    work->seconds = 0;
    work->first_output = 0;
    work->graph = NULL;
    work->plan = NULL;
    td_prompt_rows_free(&work->prompts);
}

void td_work_abandon(td_session *session, td_tensor_task *task)
{
    end_coroutine(&session->work);
    if (steps_of(task)->abandon) {
        steps_of(task)->abandon(session);
    }
    td_session_mark_failed(session, task);
    reset(session);
}

// Whether the next step can add to the timeslice. One that cannot is not worth waiting for another.
static bool has_more_to_queue(const td_session *session)
{
    const td_work *work = &session->work;

    if (work->stage == TD_STAGE_RUN) {
        return steps_of(work->task)->run != NULL;
    }
    if (work->stage == TD_STAGE_VERIFY) {
        return work->observes && session->may_have_fault;
    }
    for (size_t i = work->cursor; work->stage < TD_STAGE_VERIFY && i < work->operand_count; i++) {
        const td_transfer *bytes = &work->operands[i].transfer;

        if (bytes->moved < bytes->host.size) {
            return true;
        }
    }
    return false;
}

bool td_work_advance(td_session *session, td_tensor_task *task, td_timeslice *timeslice,
                     bool *waits)
{
    td_work *work = &session->work;
    td_error error;

    td_session_take_snapshot(session, task->job->snapshot);
    work->task = task;
    work->timeslice = timeslice;
    while (step(session, &error) == TD_OK) {
        if (work->stage == TD_STAGE_DONE) {
            *waits = work->waits;
            reset(session);
            return true;
        }
        if (work->stage == TD_STAGE_AWAIT || td_work_starts_long_run(session) ||
            (has_more_to_queue(session) && td_timeslice_is_over(timeslice))) {
            return false;
        }
    }
    *waits = work->waits;
    task->error = error;
    td_work_abandon(session, task);
    return true;
}
