// How an embed job keeps its vectors on the device.
//
// A put is submitted with it, and waits paused until the vectors are there. So the name is set, or
// marked as failed, in order with the client's other tensor jobs. The job ends when both have.
#ifndef TD_EMBED_KEEPING_H
#define TD_EMBED_KEEPING_H

#include "engine/job.h"

typedef struct td_keeping {
    td_job *embed;
    td_job put;
    bool has_vectors; // or the embedding has failed
} td_keeping;

// Sets the `keeping` of a job whose task is split. The caller submits its put.
td_status td_keeping_new(td_job *embed, td_error *error);
void td_keeping_free(td_keeping *keeping);

// Takes either job when it has finished. Returns the embed job if that is now over, or else NULL.
td_job *td_keeping_advance(td_job *job);

#endif
