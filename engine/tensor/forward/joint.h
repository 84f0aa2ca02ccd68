// A joint run takes the prompts of several forward jobs in a session's queue through a model's
// first layers together. Each job then runs in its turn, and starts from its rows of that hidden
// state.
//
// It holds no job, and knows its members only by their ids. So it may be dropped between any two
// passes, and a job that does not find its rows there runs alone.
#ifndef TD_TENSOR_FORWARD_JOINT_H
#define TD_TENSOR_FORWARD_JOINT_H

#include "engine/tensor/forward/prompts.h"
#include "engine/tensor/memory/blocks.h"

// Zeroed, it has no members.
typedef struct {
    const td_model_view *model;
    td_prompt_rows prompts;
    int next;  // the first prompt whose rows have not been taken or passed over
    int depth; // the hidden state that it makes
    int made;  // how many hidden states, from the embedding on
    double seconds;
    td_block block; // the state, the ids and the starts
    bool is_running;
} td_joint_run;

// The deepest hidden state that the job can take from a joint run, or less than 1 if that is of no
// use.
int td_joint_depth_for(const td_job *job, int layers);

// Moves `next` on to a member with these prompts, and returns whether there is one.
bool td_joint_find(td_joint_run *joint, const td_model_view *model, const td_prompt_rows *prompts,
                   int depth);

// Does nothing while one of its passes runs. Returns whether it dropped anything.
bool td_joint_drop(td_joint_run *joint, td_account *account);

#endif
