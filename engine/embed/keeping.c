// Joins an embed job with the put of its vectors, on the owner's thread.
#include "engine/embed/keeping.h"

#include "engine/decode/task.h"
#include "engine/tensor/service.h"
#include "proto/core/alloc.h"

td_status td_keeping_new(td_job *embed, td_error *error)
{
    const td_result *result = &embed->task->result;
    td_keeping *keeping = embed->keeping = TD_NEW(td_keeping, 1);

    if (!keeping) {
        return td_fail_memory(error);
    }
    keeping->embed = embed;
    keeping->put = (td_job){
        .kind = TD_JOB_PUT,
        .client = embed->client,
        .paused = true,
        .put.name = embed->embed.keep,
        .put.dtype = TD_F32,
        .put.shape = {2, {(int64_t)result->count, (int64_t)result->width}},
        .put.bytes = {embed->task->vectors, result->count * result->width * sizeof(float), NULL},
        .keeping = keeping,
    };
    return TD_OK;
}

void td_keeping_free(td_keeping *keeping)
{
    if (keeping->put.tensor_task) {
        td_tensor_task_free(keeping->put.tensor_task);
    }
    td_free(keeping);
}

// The put finishes first only if its device has failed.
td_job *td_keeping_advance(td_job *job)
{
    td_keeping *keeping = job->keeping;
    td_job *embed = keeping->embed;
    td_job *put = &keeping->put;

    if (job == embed && !put->finished) {
        put->put.failure = embed->error.status == TD_OK ? NULL : &embed->error;
        td_tensor_pause(put->tensor_task, false);
    }
    keeping->has_vectors |= job == embed;
    embed->finished = keeping->has_vectors && put->finished;
    if (embed->finished && embed->error.status == TD_OK) {
        embed->error = put->error;
    }
    return embed->finished ? embed : NULL;
}
