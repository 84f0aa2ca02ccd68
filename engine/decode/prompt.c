// Prompts, and the two kinds of job that only convert between text and ids.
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
static td_status encode_text(td_encoding *encoding, td_task *task, td_text text, const char *name,
                             td_encode_options options, td_error *error)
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
        TD_TRY(encode_text(encoding, task, prompt->text, name, options, error));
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

static size_t tokenize_size(const td_job *job)
{
    return job->tokenize.text.size;
}

static td_status tokenize(td_task *task, td_error *error)
{
    const td_tokenize *call = &task->job->tokenize;
    const td_encode_options options = {
        .special = call->special,
        .prefix = call->add_special_tokens,
        .suffix = call->add_special_tokens,
        .offsets = true,
    };
    td_encoding encoding;

    TD_TRY(encode_text(&encoding, task, call->text, "text", options, error));
    task->result.tokens = task->tokens = encoding.ids;
    task->result.offsets = task->offsets = encoding.offsets;
    task->result.count = encoding.count;
    return TD_OK;
}

static size_t detokenize_size(const td_job *job)
{
    return job->detokenize.tokens.count;
}

static td_status detokenize(td_task *task, td_error *error)
{
    const td_model *model = task->model;
    const td_tokens tokens = task->job->detokenize.tokens;
    size_t room = 0;

    TD_TRY(td_require_text(model, error));
    const int limit = TD_MAX(model->shape.vocabulary, td_tokenizer_size(model->tokenizer));
    TD_TRY(td_check_ids(tokens, "tokens", limit, model, error));

    const td_decoding *decoding = td_tokenizer_decoding(model->tokenizer);
    for (size_t i = 0; i < tokens.count; i++) {
        room += td_stream_room(decoding, tokens.ids[i]);
    }
    TD_TRY(td_task_charge(task, room, error));
    task->text = td_alloc_raw(room, 1);
    if (!task->text) {
        return td_fail_memory(error);
    }

    td_text_stream stream = {.decoding = decoding, .text = task->text, .is_whole_text = true};
    for (size_t i = 0; i < tokens.count; i++) {
        td_stream_add(&stream, tokens.ids[i]);
    }
    td_stream_end(&stream);
    task->result.text = (td_text){stream.text, stream.released};
    return TD_OK;
}

const td_task_kind td_tokenize_kind = {.input_size = tokenize_size, .prepare = tokenize};
const td_task_kind td_detokenize_kind = {.input_size = detokenize_size, .prepare = detokenize};
