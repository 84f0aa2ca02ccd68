// A batch: a step, and which sequences its rows belong to.
#ifndef TD_DECODE_RUNS_H
#define TD_DECODE_RUNS_H

#include "engine/decode/admission.h"

// Consecutive positions of one sequence in a batch. The last `outputs` of them yield outputs.
typedef struct {
    td_sequence *sequence;
    int position; // if it is sequence->cached, the sequence is new to its pages
    int count;
    int outputs;
    int drafts; // all but its first position, if those are guesses; or else 0
} td_run;

// The caller provides as many runs and entries as any model has slots and rows.
typedef struct {
    td_model_queue *queue;
    td_run *runs;
    int run_count;
    td_step step;
} td_batch;

#endif
