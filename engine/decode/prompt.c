// Tokenizes and checks prompts, and charges their memory to the task.
#include "engine/decode/prompt.h"

#include "proto/core/alloc.h"

size_t td_prompt_size(const td_prompt *prompt)
{
    return prompt->form == TD_PROMPT_TEXT     ? prompt->text.size
           : prompt->form == TD_PROMPT_TOKENS ? prompt->tokens.count
                                              : 0;
}

td_status td_check_ids(td_tokens tokens, const char *name, int limit, const td_model *model,
                       td_error *error)
{
    for (size_t i = 0; i < tokens.count; i++) {
        if (tokens.ids[i] < 0 || tokens.ids[i] >= limit) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s has token id %d at index %zu; the vocabulary of %s is 0 to %d", name,
                           tokens.ids[i], i, model->name, limit - 1);
        }
    }
    return TD_OK;
}

td_status td_require_text(const td_model *model, td_error *error)
{
    if (!model->tokenizer) {
        return td_fail(error, TD_UNSUPPORTED, "%s takes only token ids: %s", model->name,
                       model->text_refusal.message);
    }
    return TD_OK;
}

static uint64_t bytes_of(const td_encoding *encoding)
{
    return encoding->count * (sizeof *encoding->ids + (encoding->offsets ? sizeof(td_offset) : 0));
}

// The most that it can take is charged first, and what the encoding does not keep is refunded.
td_status td_prompt_encode_text(td_encoding *encoding, td_task *task, td_text text,
                                const char *name, td_encode_options options, td_error *error)
{
    TD_TRY(td_require_text(task->model, error));

    const td_tokenizer *tokenizer = task->model->tokenizer;
    const uint64_t bound = td_tokenizer_memory_bound(tokenizer, text.size, options.offsets);

    options.cancelled = &task->cancelled;
    if (td_task_charge(task, bound, error) != TD_OK) {
        return td_error_prefix(error, "%s", name);
    }
    if (td_tokenizer_encode(encoding, tokenizer, text, options, error) != TD_OK) {
        td_task_refund(task, bound);
        return td_error_prefix(error, "%s", name);
    }
    td_task_refund(task, bound - bytes_of(encoding));
    return TD_OK;
}

void td_prompt_free(td_encoding *encoding, td_task *task)
{
    td_task_refund(task, bytes_of(encoding));
    td_free(encoding->ids);
    td_free(encoding->offsets);
}

td_status td_prompt_encode(td_encoding *encoding, td_task *task, const td_prompt *prompt,
                           const char *name, td_encode_options options, td_error *error)
{
    const size_t size = td_prompt_size(prompt);

    // An empty text needs no tokenizer.
    if (prompt->form == TD_PROMPT_TEXT && (size > 0 || task->model->tokenizer)) {
        TD_TRY(td_prompt_encode_text(encoding, task, prompt->text, name, options, error));
    } else {
        TD_TRY(td_task_charge(task, size * sizeof(int32_t), error));
        *encoding = (td_encoding){.ids = td_alloc_raw(size, sizeof(int32_t)), .count = size};
        if (!encoding->ids) {
            return td_fail_memory(error);
        }
        if (size > 0) {
            memcpy(encoding->ids, prompt->tokens.ids, size * sizeof(int32_t));
        }
    }

    // Text is checked too, as a tokenizer may have tokens that the model lacks.
    const td_status status = td_check_ids((td_tokens){encoding->ids, encoding->count}, name,
                                          task->model->shape.vocabulary, task->model, error);
    if (status != TD_OK) {
        td_prompt_free(encoding, task);
    }
    return status;
}
