// Gathers the members of a joint run, and runs passes.
#include "engine/tensor/forward/passes.h"

#include "engine/decode/prompt.h"
#include "proto/core/alloc.h"

// More rows are no faster on any device.
#define MOST_ROWS 8192
#define MOST_PROMPTS 1024

// The search for members reads no further into the queue, and tokenizes no more bytes for each row
// that is left.
#define MOST_TASKS 1024
#define BYTES_FOR_A_ROW 8

_Static_assert(MOST_ROWS * sizeof(int32_t) + (MOST_PROMPTS + 1) * sizeof(td_pass_start) <
                   TD_TIMESLICE_MIN_ROOM / 2,
               "the uploads must fit in any timeslice");

// As if the rows were cut into prompts of the longest's length.
double td_prompt_seconds(const td_session *session, const td_model_view *model,
                         const td_prompt_rows *prompts)
{
    return td_forward_seconds(model, prompts->longest, &session->device->lane->speed) *
           prompts->rows / prompts->longest;
}

td_status td_run_forward_pass(td_session *session, const td_pass *pass, double seconds,
                              td_error *error)
{
    td_op_call call = {
        .op = TD_OP_transformer_block,
        .inputs = &pass->x,
        .input_count = 1,
        .outputs = {pass->y},
        .pass = pass,
        .seconds = seconds / (pass->model->shape->layers + 2),
    };

    return td_run_call(session, &call, &(td_scratch){0}, error);
}

// ---- Gathering ----

// Returns whether the prompts were added. A joint run is never long work.
static bool add_member(td_session *session, const td_prompt_rows *prompts)
{
    td_joint_run *joint = &session->joint;
    const double seconds = joint->seconds + td_prompt_seconds(session, joint->model, prompts);
    td_error ignored;

    if (joint->prompts.rows + prompts->rows > MOST_ROWS ||
        joint->prompts.count + prompts->count > MOST_PROMPTS ||
        seconds > session->device->lane->backend->long_seconds) {
        return false;
    }
    joint->seconds = seconds;
    return td_append_prompt_rows(&joint->prompts, prompts, &ignored) == TD_OK;
}

static size_t input_size(const td_forward *forward)
{
    size_t size = td_prompt_size(&forward->prompt);

    for (size_t i = 0; i < forward->prompts.count; i++) {
        size += 1 + td_prompt_size(&forward->prompts.items[i]);
    }
    return size;
}

// A job that is not valid fails in its own turn.
static bool add_job(td_session *session, const td_job *job, const td_model *model)
{
    const td_joint_run *joint = &session->joint;
    const size_t room = (size_t)(MOST_ROWS - joint->prompts.rows) * BYTES_FOR_A_ROW;
    const td_resident *resident;
    td_prompt_rows prompts = {0};
    td_error ignored;

    const bool is_added =
        job->snapshot == session->device->snapshot &&
        td_find_resident(&resident, session->device, job->model, &ignored) == TD_OK &&
        &resident->view == joint->model &&
        td_joint_depth_for(job, model->shape.layers) >= joint->depth &&
        input_size(&job->forward) <= room &&
        td_read_prompt_rows(&prompts, &job->forward, model, &ignored) == TD_OK &&
        add_member(session, &prompts);
    td_prompt_rows_free(&prompts);
    return is_added;
}

// A forward job reads no kept tensor, so the jobs between two of them do not matter.
static void add_later_jobs(td_session *session, const td_model *model)
{
    const td_link *link = session->work.task->link.next;

    for (int seen = 0; link != &session->queue && seen < MOST_TASKS; link = link->next, seen++) {
        const td_tensor_task *task = TD_CONTAINER_OF(link, td_tensor_task, link);

        if (task->kind == TD_TASK_JOB && task->job->kind == TD_JOB_FORWARD &&
            task->fate != TD_TASK_CANCELLED && !add_job(session, task->job, model)) {
            return;
        }
    }
}

void td_join_forward_jobs(td_session *session, const td_model *model)
{
    const td_work *work = &session->work;
    const int depth = td_joint_depth_for(work->task->job, model->shape.layers);
    td_joint_run *joint = &session->joint;

    if (work->seconds <= session->device->lane->backend->long_seconds &&
        td_joint_find(joint, work->call.model, &work->prompts, depth)) {
        return;
    }
    td_joint_drop(joint, &session->account);
    if (depth < 1 || session->device->deterministic || work->task->link.next == &session->queue) {
        return;
    }
    *joint = (td_joint_run){work->call.model, .depth = depth};
    joint->prompts.starts = TD_NEW(td_pass_start, MOST_PROMPTS + 1);
    if (joint->prompts.starts && add_member(session, &work->prompts)) {
        add_later_jobs(session, model);
    }
    if (joint->prompts.count <= work->prompts.count) {
        td_joint_drop(joint, &session->account);
    }
}

// ---- Running ----

static td_tensor rows_from(const td_joint_run *joint, int first, int rows)
{
    const int64_t width = joint->model->shape->width;

    return (td_tensor){.dtype = TD_F32,
                       .shape = {2, {rows, width}},
                       .data = (float *)joint->block.data + first * width};
}

td_tensor td_joint_rows(const td_joint_run *joint, int rows)
{
    return rows_from(joint, joint->prompts.starts[joint->next].row, rows);
}

static td_status upload(td_session *session, void *to, void *from, size_t size, td_error *error)
{
    return td_timeslice_upload(session->work.timeslice, &(td_transfer){to, .host = {from, size}},
                               error);
}

static td_status run_next_part(td_session *session, td_error *error)
{
    td_joint_run *joint = &session->joint;
    const td_prompt_rows *prompts = &joint->prompts;
    const size_t state_bytes = (size_t)prompts->rows * joint->model->shape->width * sizeof(float);
    const size_t id_bytes = prompts->rows * sizeof(int32_t);
    const size_t start_bytes = (prompts->count + 1) * sizeof(td_pass_start);
    const bool embeds = joint->made == 0;

    if (embeds) {
        TD_TRY(td_session_allocate(session, &joint->block, state_bytes + id_bytes + start_bytes,
                                   false, error));
    }

    char *ids = (char *)joint->block.data + state_bytes;
    td_pass_start *starts = (td_pass_start *)(ids + id_bytes);
    if (embeds) {
        TD_TRY(upload(session, ids, prompts->ids, id_bytes, error));
        TD_TRY(upload(session, starts, prompts->starts, start_bytes, error));
    }

    const td_tensor state = rows_from(joint, 0, prompts->rows);
    const td_pass pass = {
        .model = joint->model,
        .part = embeds ? TD_EMBEDDING_PART : joint->made - 1,
        .sequences = {prompts->count, prompts->longest, prompts->starts, starts},
        .x = embeds ? (td_tensor){.dtype = TD_I32, .shape = {1, {prompts->rows}}, .data = ids}
                    : state,
        .y = state,
        .skips_check = true, // or one job would fail for another's input
    };
    joint->made++;
    return td_run_forward_pass(session, &pass, joint->seconds, error);
}

void td_advance_joint_run(td_session *session)
{
    td_error ignored;

    session->joint.is_running = true;
    const td_status status = run_next_part(session, &ignored);
    session->joint.is_running = false;
    if (status != TD_OK) {
        td_joint_drop(&session->joint, &session->account);
    }
}
