// Reads a conversation, renders it, and tokenizes the text.
#include "engine/chat/prompt.h"

#include <stdlib.h>

#include "engine/decode/prompt.h"
#include "engine/text/chat/adapt.h"

static td_status charge(td_chat_prompt *prompt, td_task *task, uint64_t bytes, td_error *error)
{
    if (td_task_charge(task, bytes, error) != TD_OK) {
        return td_error_prefix(error, "messages");
    }
    prompt->charged += bytes;
    return TD_OK;
}

static int compare_spans(const void *key, const void *item)
{
    const td_jinja_span *a = key;
    const td_jinja_span *b = item;

    return a->end <= b->start ? -1 : a->start >= b->end;
}

// A special token that a caller has spelled, even in part, could open a turn of its own.
static bool touches_callers_text(const void *context, size_t start, size_t end)
{
    const td_jinja_spans *spans = context;

    return spans->count > 0 && bsearch(&(td_jinja_span){start, end}, spans->items, spans->count,
                                       sizeof *spans->items, compare_spans);
}

// The template writes any start token itself, so the tokenizer adds none.
static td_status encode(td_chat_prompt *prompt, td_task *task, td_error *error)
{
    const td_jinja_output *rendered = &prompt->rendered;
    const td_prompt text = {TD_PROMPT_TEXT, .text = {rendered->text, rendered->size}};
    const td_encode_options options = {
        .special = true,
        .is_plain = touches_callers_text,
        .context = &rendered->from_data,
        .offsets = true,
    };
    td_encoding encoding;

    TD_TRY(td_prompt_encode(&encoding, task, &text, "messages", options, error));
    prompt->encoding = encoding;
    return TD_OK;
}

td_status td_chat_prompt_make(td_chat_prompt *prompt, td_task *task, td_error *error)
{
    const td_conversation *given = &task->job->conversation;
    td_chat_request *request = &prompt->request;

    TD_TRY(charge(prompt, task, td_chat_request_memory_bound(given), error));
    TD_TRY(td_chat_request_read(request, given, error));
    request->adds_generation_prompt &= task->job->kind != TD_JOB_SCORE;

    prompt->template = td_model_chat_template(task->model->chat, request->tools != NULL);
    TD_TRY(td_chat_render(&prompt->rendered, request, prompt->template, error));
    TD_TRY(charge(prompt, task, prompt->rendered.size, error));
    return encode(prompt, task, error);
}

void td_chat_prompt_free(td_chat_prompt *prompt, td_task *task)
{
    td_prompt_free(&prompt->encoding, task);
    td_jinja_output_free(&prompt->rendered);
    td_chat_request_free(&prompt->request);
    td_task_refund(task, prompt->charged);
}
