// Finds a job among the members of a joint run.
#include "engine/tensor/forward/joint.h"

#include "engine/tensor/forward/indices.h"

// A job keeps a pass of its own before any output: the head, or the layer before a hidden state.
int td_joint_depth_for(const td_job *job, int layers)
{
    const td_forward *forward = &job->forward;
    const int64_t state = td_lowest_index(forward->layers, layers + 1);
    int64_t depth = td_lowest_index(forward->attentions, layers);

    if (forward->layers.count + forward->attentions.count == 0 &&
        forward->logits == TD_LOGITS_NONE) {
        return 0;
    }
    if (state < layers) {
        depth = TD_MIN(depth, TD_MAX(state, 1) - 1);
    }
    if (job->steering.vector) {
        depth = TD_MIN(depth, td_from_front(job->steering.layer, layers + 1));
    }
    return (int)TD_MAX(depth, 0);
}

static bool has_prompts_at(const td_prompt_rows *all, int first, const td_prompt_rows *prompts)
{
    for (int i = 0; i < prompts->count; i++) {
        if (td_prompt_length(all, first + i) != td_prompt_length(prompts, i)) {
            return false;
        }
    }
    return memcmp(all->ids + all->starts[first].row, prompts->ids,
                  prompts->rows * sizeof(int32_t)) == 0;
}

bool td_joint_find(td_joint_run *joint, const td_model_view *model, const td_prompt_rows *prompts,
                   int depth)
{
    if (joint->model != model || joint->depth > depth) {
        return false;
    }
    for (int first = joint->next; first + prompts->count <= joint->prompts.count; first++) {
        if (has_prompts_at(&joint->prompts, first, prompts)) {
            joint->next = first;
            return true;
        }
    }
    return false;
}

bool td_joint_drop(td_joint_run *joint, td_account *account)
{
    if (!joint->model || joint->is_running) {
        return false;
    }
    td_block_free(&joint->block, account);
    td_prompt_rows_free(&joint->prompts);
    *joint = (td_joint_run){0};
    return true;
}
