// The chat job: a generate job whose prompt is a conversation, and whose reply has parts.
#include <ctype.h>
#include <xxhash.h>

#include "engine/chat/prompt.h"
#include "engine/decode/constraint.h"
#include "engine/decode/generate.h"
#include "engine/decode/stops.h"
#include "engine/text/chat/rules.h"
#include "proto/core/alloc.h"

typedef struct td_chat_reply {
    td_reply_parser parser;
    json_t *tool_names;
    int32_t turn_end; // or -1
} td_chat_reply;

static size_t input_size(const td_job *job)
{
    (void)job;
    return TD_NEVER_QUICK;
}

// ---- Preparing ----

// Whether the template ended the prompt with this, but for white space.
static bool ends_with(const td_jinja_output *rendered, const char *marker)
{
    const td_jinja_spans *given = &rendered->from_data;
    const size_t own_start = given->count > 0 ? given->items[given->count - 1].end : 0;
    const size_t size = strlen(marker);
    size_t end = rendered->size;

    while (end > own_start && isspace((uint8_t)rendered->text[end - 1])) {
        end--;
    }
    return end - own_start >= size && memcmp(rendered->text + end - size, marker, size) == 0;
}

static td_reply_form form_of_reply(const td_chat_prompt *prompt)
{
    const td_chat_request *request = &prompt->request;
    const td_reasoning_format *reasoning = prompt->template->reasoning;
    const td_tool_format *tools = request->tools ? prompt->template->tool_format : NULL;
    const bool is_open = reasoning && ends_with(&prompt->rendered, reasoning->open);
    const bool may_reason = reasoning && !ends_with(&prompt->rendered, reasoning->close) &&
                            !json_is_false(json_object_get(request->variables, "enable_thinking"));

    // A model that was not trained with tools tends to repeat its call, or to make up the result.
    const bool makes_one_call =
        !request->has_parallel_calls || !prompt->template->describes_tools ||
        request->choice == TD_TOOLS_NAMED || (tools && tools->layout == TD_CALL_BARE);

    return (td_reply_form){
        .reasoning = is_open || may_reason ? reasoning : NULL,
        .is_reasoning_open = is_open,
        .tools = tools,
        .most_calls = makes_one_call ? 1 : TD_MAX_TOOL_CALLS,
    };
}

static td_status check_prompt(const td_chat_prompt *prompt, const td_model *model, td_error *error)
{
    const int64_t count = (int64_t)prompt->encoding.count;

    if (prompt->request.tools && !prompt->template->tool_format) {
        return td_fail(error, TD_UNSUPPORTED,
                       "tools cannot be used with %s: its chat template writes calls in a format "
                       "other than those of Qwen and Hermes, Llama 3 and Mistral",
                       model->name);
    }
    if (count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "messages: the chat template wrote nothing");
    }
    if (count >= model->shape.context) {
        return td_fail(error, TD_TOO_LARGE,
                       "messages have %s tokens; %s holds %s, with the reply. Shorten them, or "
                       "leave out the oldest",
                       td_count_text(count).text, model->name,
                       td_count_text(model->shape.context).text);
    }
    return TD_OK;
}

static td_status constrain(td_task *task, const td_chat_request *request, td_reply_form *form,
                           td_error *error)
{
    td_reply_rules rules = {0};
    td_rule answer;

    TD_TRY(td_rule_of_call(&answer, &form->is_constrained, &task->job->generate, error));
    if (!form->is_constrained && !td_binds_calls(request)) {
        return TD_OK;
    }

    td_status status =
        td_reply_rules_build(&rules, request, form, form->is_constrained ? &answer : NULL, error);
    if (status == TD_OK) {
        status = td_constrain(task, &rules.rule, error);
    }
    td_reply_rules_free(&rules);
    return status;
}

static td_status make_room_for_calls(td_task *task, const json_t *tools, td_error *error)
{
    td_chat_reply *reply = task->generate.chat;
    td_reply_parser *parser = &reply->parser;
    const size_t tokens = (size_t)task->longest_sequence + 1 - task->input_count;

    TD_TRY(td_task_charge(
        task, task->generate.charged_text + parser->form.most_calls * sizeof(td_tool_call), error));
    parser->answer_room = td_alloc_raw(tokens, task->model->longest_piece);
    parser->call_room = td_alloc_raw(parser->form.most_calls, sizeof(td_tool_call));
    parser->tool_names = reply->tool_names = json_object();
    if (!parser->answer_room || !parser->call_room || !reply->tool_names) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < json_array_size(tools); i++) {
        const td_text name = td_text_at(td_function_of(json_array_get(tools, i)), "name");

        if (json_object_set_new(reply->tool_names, name.data, json_true()) != 0) {
            return td_fail_memory(error);
        }
    }

    // A call that is sent again with its seed gets the same ids, and a later turn gets others.
    parser->id_seed = XXH3_64bits_withSeed(task->input, task->input_count * sizeof *task->input,
                                           task->result.seed);
    return TD_OK;
}

static td_status start_reply(td_task *task, const td_chat_prompt *prompt, td_error *error)
{
    td_chat_reply *reply = task->generate.chat = TD_NEW(td_chat_reply, 1);

    if (!reply) {
        return td_fail_memory(error);
    }
    td_reply_form *form = &reply->parser.form;

    *form = form_of_reply(prompt);
    reply->turn_end = prompt->template->turn_end;
    TD_TRY(check_prompt(prompt, task->model, error));
    TD_TRY(td_generate_keep_input(task, &prompt->encoding, prompt->encoding.count, error));
    TD_TRY(constrain(task, &prompt->request, form, error));
    TD_TRY(td_generate_start(task, error));

    // A reply is a text of its own, which SentencePiece's first space is no part of. But a
    // constraint has counted every byte.
    task->generate.stream.is_whole_text = !form->is_constrained;
    reply->parser.answer.data = reply->parser.text = task->text;
    return form->tools && task->longest_sequence > 0
               ? make_room_for_calls(task, prompt->request.tools, error)
               : TD_OK;
}

static td_status prepare(td_task *task, td_error *error)
{
    td_chat_prompt prompt = {0};
    td_status status = td_chat_prompt_make(&prompt, task, error);

    if (status == TD_OK) {
        status = start_reply(task, &prompt, error);
    }
    td_chat_prompt_free(&prompt, task);
    return status;
}

// ---- The reply ----

static void update_parts(td_task *task, bool is_final)
{
    td_reply_parser *parser = &task->generate.chat->parser;
    td_result *result = &task->result;
    const bool was_reasoning = parser->is_reasoning;

    td_reply_parse(parser, task->generate.stream.released, is_final);
    if (was_reasoning || parser->is_reasoning) {
        result->reasoning_tokens = result->count;
    }
    result->reasoning = parser->reasoning;
    result->text = parser->answer;
    result->tool_calls = parser->calls;
    if (parser->is_complete ||
        (parser->calls.count > 0 && result->finish_reason == TD_FINISH_EOS)) {
        result->finish_reason = TD_FINISH_TOOL_CALLS;
    }
}

static bool next_sequence(td_task *task)
{
    if (td_generate_kind.next_sequence(task)) {
        return true;
    }
    update_parts(task, true);
    return false;
}

static void fill_slot(const td_task *task, td_slot slot)
{
    td_generate_kind.fill_slot(task, slot);
}

static bool accept(td_task *task, const td_step_results *results, size_t output)
{
    const td_chat_reply *reply = task->generate.chat;
    const td_generate *call = &task->job->generate;
    const td_model *model = task->model;
    const int32_t id = results->chosen[output].id;
    td_result *result = &task->result;
    const bool goes_on = td_generate_kind.accept(task, results, output);

    // A marker that is a special token was skipped as one.
    if (goes_on && !td_is_in_reply_text(model, call, id) &&
        td_reply_is_marker(&reply->parser.form, td_tokenizer_piece(model->tokenizer, id)) &&
        td_stream_add(&task->generate.stream, id)) {
        result->finish_reason = TD_FINISH_STOP;
    }

    // The checkpoint's end tokens may lack it, as when the template is another model's.
    if (goes_on && id == reply->turn_end && !call->ignore_eos &&
        (int64_t)result->count > call->min_tokens) {
        result->finish_reason = TD_FINISH_EOS;
    }
    update_parts(task, false);
    return goes_on && result->finish_reason == TD_FINISH_LENGTH;
}

static void release(td_task *task)
{
    td_chat_reply *reply = task->generate.chat;

    if (reply) {
        td_free(reply->parser.answer_room);
        td_free(reply->parser.call_room);
        json_decref(reply->tool_names);
        td_free(reply);
    }
    td_generate_kind.release(task);
}

const td_task_kind td_chat_kind = {
    .input_size = input_size,
    .prepare = prepare,
    .next_sequence = next_sequence,
    .fill_slot = fill_slot,
    .accept = accept,
    .release = release,
};
