// The prompts of a forward job as rows: one prompt's after another's, with no padding. The job's
// outputs are padded, so there are also indices that gather them from those rows.
#ifndef TD_TENSOR_FORWARD_PROMPTS_H
#define TD_TENSOR_FORWARD_PROMPTS_H

#include "engine/model/model.h"
#include "kernels/step/pass.h"

typedef struct {
    int count;
    int longest;
    int rows;
    int32_t *ids; // [rows]
    size_t id_capacity;
    td_pass_start *starts; // [count + 1]
    int32_t *padded_rows;  // [count, longest]: each position's row, or `rows` past a prompt's end
    int32_t *last_rows;    // [count]
} td_prompt_rows;

// Fills zeroed `prompts`, which are to be freed even if this fails.
td_status td_read_prompt_rows(td_prompt_rows *prompts, const td_forward *forward,
                              const td_model *model, td_error *error);

// Adds to the ids, and to the starts, which must have room.
td_status td_append_prompt_rows(td_prompt_rows *prompts, const td_prompt_rows *more,
                                td_error *error);

// Leaves them zeroed.
void td_prompt_rows_free(td_prompt_rows *prompts);

static inline int td_prompt_length(const td_prompt_rows *prompts, int index)
{
    return prompts->starts[index + 1].row - prompts->starts[index].row;
}

static inline bool td_prompts_differ_in_length(const td_prompt_rows *prompts)
{
    return prompts->rows < prompts->count * prompts->longest;
}

#endif
