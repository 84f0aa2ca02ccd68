// Opens, tidies and closes a session.
#include "engine/tensor/lifecycle.h"

#include "engine/tensor/graph/jobs.h"
#include "engine/tensor/graph/plan.h"

void td_session_open(td_session *session, td_tensor_device *device)
{
    const uint64_t salt = td_device_random(device);

    session->is_open = true;
    td_list_init(&session->in_all);
    td_list_init(&session->in_line);
    td_list_init(&session->queue);
    td_list_init(&session->plans);
    session->drop_a_plan = td_session_drop_a_plan;
    td_account_open(&session->account, &device->memory);
    session->kept.salt = salt;
    session->weights.salt = salt;
    session->graphs.salt = salt;
    device->info.clients++;
}

void td_session_close(td_session *session)
{
    td_tensor_device *device = session->device;

    td_session_forget_graphs(session);
    td_session_forget_tensors(session);
    td_session_forget_weights(session);
    td_work_destroy(&session->work);
    td_joint_drop(&session->joint, &session->account);
    td_account_close(&session->account);
    if (session->fault) {
        device->lane->backend->release(device->lane, session->fault, sizeof(td_fault));
        device->memory.changed = true;
    }
    device->info.clients--;
}

void td_session_take_snapshot(td_session *session, const td_model_snapshot *snapshot)
{
    session->device->snapshot = snapshot;
    if (session->unloads != snapshot->unloads) {
        session->unloads = snapshot->unloads;
        td_joint_drop(&session->joint, &session->account);
        td_session_forget_weights(session);
        while (td_session_drop_a_plan(session)) {
        }
    }
}

void td_session_mark_failed(td_session *session, const td_tensor_task *task)
{
    for (size_t i = 0; i < task->keep.count; i++) {
        const td_text name = task->keep.items[i];

        if (name.data && task->keep_kind == TD_GRAPH_NAMES) {
            td_session_fail_graph(session, name, &task->error);
        } else if (name.data) {
            td_session_fail_tensor(session, name, &task->error);
        }
    }
}

void td_session_tidy(td_session *session)
{
    if (!session->used_weights && td_list_is_empty(&session->queue)) {
        td_session_forget_weights(session);
        td_work_destroy(&session->work);
        td_joint_drop(&session->joint, &session->account);
    }
    session->used_weights = false;
}
