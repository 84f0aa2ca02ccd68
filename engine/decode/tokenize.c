// The two kinds of job that only convert between text and ids.
#include "engine/chat/inputs.h"
#include "engine/decode/prompt.h"
#include "proto/core/alloc.h"

static size_t tokenize_size(const td_job *job)
{
    return job->conversation.messages.data ? TD_NEVER_QUICK : job->tokenize.text.size;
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

    if (task->job->conversation.messages.data) {
        return td_tokenize_conversation(task, error);
    }
    TD_TRY(td_prompt_encode_text(&encoding, task, call->text, "text", options, error));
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
