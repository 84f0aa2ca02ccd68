// Hands the arrays of a chat's prompt over to a task. They are already charged to it.
#include "engine/chat/inputs.h"

#include "engine/chat/prompt.h"
#include "engine/text/chat/turns.h"
#include "proto/core/alloc.h"

td_status td_tokenize_conversation(td_task *task, td_error *error)
{
    td_chat_prompt prompt = {0};
    const td_status status = td_chat_prompt_make(&prompt, task, error);

    if (status == TD_OK) {
        task->result.tokens = task->tokens = prompt.encoding.ids;
        task->result.offsets = task->offsets = prompt.encoding.offsets;
        task->result.count = prompt.encoding.count;
        task->text = prompt.rendered.text;
        task->result.text = (td_text){task->text, prompt.rendered.size};
        prompt.encoding = (td_encoding){0};
        prompt.rendered.text = NULL;
        prompt.charged -= prompt.rendered.size;
    }
    td_chat_prompt_free(&prompt, task);
    return status;
}

static td_status keep_assistant_tokens(td_task *task, const td_chat_prompt *prompt, td_error *error)
{
    const td_encoding *all = &prompt->encoding;

    TD_TRY(td_task_charge(task, all->count * (2 * sizeof(int32_t) + sizeof(bool)), error));
    task->input = td_alloc_raw(all->count, sizeof(int32_t));
    task->result.tokens = task->tokens = td_alloc_raw(all->count, sizeof(int32_t));
    task->score.is_scored = TD_NEW(bool, all->count);
    if (!task->input || !task->tokens || !task->score.is_scored) {
        return td_fail_memory(error);
    }
    TD_TRY(td_mark_assistant_tokens(task->score.is_scored, all, &prompt->rendered,
                                    prompt->request.messages, prompt->template, error));
    for (size_t i = 0; i < all->count; i++) {
        task->input[i] = all->ids[i];
        if (task->score.is_scored[i]) {
            task->tokens[task->result.count++] = all->ids[i];
            task->input_count = i + 1;
        }
    }
    return task->result.count > 0 ? TD_OK
                                  : td_fail(error, TD_INVALID_ARGUMENT,
                                            "messages: the assistant's turns have no tokens");
}

td_status td_read_scored_conversation(td_task *task, td_error *error)
{
    td_chat_prompt prompt = {0};
    td_status status = td_chat_prompt_make(&prompt, task, error);

    if (status == TD_OK) {
        status = keep_assistant_tokens(task, &prompt, error);
    }
    td_chat_prompt_free(&prompt, task);
    return status;
}
