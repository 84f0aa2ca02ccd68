// The memory and the fate of a tensor task.
#include "engine/tensor/task.h"

#include "proto/core/alloc.h"

static td_texts names_to_keep(const td_job *job)
{
    switch (job->kind) {
    case TD_JOB_PUT:
        return (td_texts){&job->put.name, 1};
    case TD_JOB_OP:
        return job->op.to.keep;
    case TD_JOB_GRAPH_DEFINE:
        return (td_texts){&job->graph_define.name, 1};
    case TD_JOB_GRAPH_RUN:
        return job->graph_run.to.keep;
    case TD_JOB_FORWARD:
        return job->forward.to.keep;
    default:
        return (td_texts){0};
    }
}

td_tensor_task *td_tensor_task_new(td_session *session, td_job *job)
{
    td_tensor_task *task = TD_NEW(td_tensor_task, 1);

    if (task) {
        task->session = session;
        task->job = job;
        task->keep = names_to_keep(job);
        task->keep_kind = job->kind == TD_JOB_GRAPH_DEFINE ? TD_GRAPH_NAMES : TD_TENSOR_NAMES;
        atomic_init(&task->paused, job->paused);
    }
    return task;
}

static bool could_be_kept(td_text name)
{
    return name.data && name.size <= TD_MAX_NAME_BYTES;
}

td_tensor_task *td_refusal_new(td_session *session, td_name_kind kind, td_texts keep,
                               const td_error *error)
{
    size_t size = sizeof(td_tensor_task);
    size_t count = 0;

    for (size_t i = 0; i < keep.count; i++) {
        count += could_be_kept(keep.items[i]);
        size += could_be_kept(keep.items[i]) ? sizeof(td_text) + keep.items[i].size : 0;
    }
    td_tensor_task *task = td_alloc(1, size);
    if (!task) {
        return NULL;
    }
    td_text *name = (td_text *)(task + 1);
    char *bytes = (char *)(name + count);

    task->session = session;
    task->kind = TD_TASK_REFUSAL;
    task->keep = (td_texts){name, count};
    task->keep_kind = kind;
    task->note_size = size;
    task->error = *error;
    for (size_t i = 0; i < keep.count; i++) {
        if (could_be_kept(keep.items[i])) {
            *name++ = (td_text){bytes, keep.items[i].size};
            bytes = mempcpy(bytes, keep.items[i].data, keep.items[i].size);
        }
    }
    return task;
}

void td_tensor_task_free(td_tensor_task *task)
{
    for (size_t i = 0; i < task->output_count; i++) {
        td_result_block_free(task->outputs[i].block);
    }
    td_free(task->small_results);
    td_free(task->outputs);
    td_free(task->lengths);
    td_free(task);
}

static bool decide(td_tensor_task *task, td_task_fate fate)
{
    td_task_fate before = TD_TASK_OPEN;

    return atomic_compare_exchange_strong(&task->fate, &before, fate) || before == fate;
}

bool td_tensor_task_cancel(td_tensor_task *task)
{
    return decide(task, TD_TASK_CANCELLED);
}

bool td_tensor_task_settle(td_tensor_task *task)
{
    return decide(task, TD_TASK_SETTLED);
}
