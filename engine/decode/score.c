// The score job. A text longer than the context is run in overlapping windows, each of which
// scores only the tokens that no earlier one does. The task's parts run several at once.
#include "engine/chat/inputs.h"
#include "engine/decode/prompt.h"
#include "proto/core/alloc.h"

// ---- The input ----

static size_t input_size(const td_job *job)
{
    return job->conversation.messages.data
               ? TD_NEVER_QUICK
               : td_prompt_size(&job->score.prompt) + td_prompt_size(&job->score.context);
}

// If so, what the template puts before a text goes before all of it, and is not part of the result.
static bool has_lead(const td_score *call)
{
    return call->bos || td_prompt_size(&call->context) > 0;
}

static bool begins_with(td_tokens tokens, td_tokens prefix)
{
    return tokens.count >= prefix.count &&
           memcmp(tokens.ids, prefix.ids, prefix.count * sizeof(int32_t)) == 0;
}

typedef struct {
    bool has_start_token;
    td_tokens prefix; // the template's
} opening;

// What goes before `first`, the first tokens that the call gave. Nothing comes twice.
static opening opening_for(const td_task *task, td_tokens first)
{
    const td_score *call = &task->job->score;
    const td_tokenizer *tokenizer = task->model->tokenizer;
    const td_tokens own = tokenizer ? td_tokenizer_prefix(tokenizer) : (td_tokens){0};
    const bool has_text = call->prompt.form == TD_PROMPT_TEXT ||
                          (call->context.form == TD_PROMPT_TEXT && call->context.text.size > 0);

    if (own.count == 0 || !has_lead(call)) {
        return (opening){.has_start_token = call->bos};
    }
    const bool is_given = begins_with(first, own);
    const bool is_added = !is_given && has_text && call->add_special_tokens;
    const bool is_start_token =
        own.ids[0] == task->model->start_token || own.ids[0] == td_tokenizer_start_token(tokenizer);

    return (opening){
        .has_start_token = call->bos && !(is_start_token && (is_given || is_added)),
        .prefix = {own.ids, is_added ? own.count : 0},
    };
}

static td_status join_input(td_task *task, const td_encoding *given_context, td_error *error)
{
    const td_tokens context = {given_context->ids, given_context->count};
    const td_tokens prompt = {task->tokens, task->result.count};
    const opening first = opening_for(task, context.count > 0 ? context : prompt);
    const td_tokens start = {&task->model->start_token, first.has_start_token};
    const td_tokens parts[] = {start, first.prefix, context, prompt};
    const size_t count = start.count + first.prefix.count + context.count + prompt.count;

    TD_TRY(td_check_ids(first.prefix, "the tokenizer's template", task->model->shape.vocabulary,
                        task->model, error));
    TD_TRY(td_task_charge(task, count * sizeof *task->input, error));
    task->input = td_alloc_raw(count, sizeof *task->input);
    if (!task->input) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < TD_COUNT(parts); i++) {
        if (parts[i].count > 0) {
            memcpy(task->input + task->input_count, parts[i].ids, parts[i].count * sizeof(int32_t));
            task->input_count += parts[i].count;
        }
    }
    return TD_OK;
}

static td_status read_input(td_task *task, td_error *error)
{
    const td_score *call = &task->job->score;
    const td_encode_options options = {
        .special = call->special,
        .prefix = call->add_special_tokens && !has_lead(call),
        .suffix = call->add_special_tokens,
        .offsets = true,
    };
    td_encoding prompt;
    td_encoding context;

    TD_TRY(td_prompt_encode(&prompt, task, &call->prompt, "prompt", options, error));
    task->result.tokens = task->tokens = prompt.ids;
    task->result.offsets = task->offsets = prompt.offsets;
    task->result.count = prompt.count;

    TD_TRY(td_prompt_encode(&context, task, &call->context, "context",
                            (td_encode_options){.special = call->special}, error));
    const td_status status = join_input(task, &context, error);
    td_prompt_free(&context, task);
    return status;
}

// With top_logprobs, a byte of text can ask for hundreds.
static td_status reserve_result(td_task *task, td_error *error)
{
    const td_score *call = &task->job->score;
    const size_t count = task->result.count;
    const size_t top_count = (size_t)TD_MIN(call->top_logprobs, task->model->shape.vocabulary);
    const size_t each = sizeof *task->logprobs + top_count * sizeof *task->top +
                        (call->stats ? sizeof *task->stats : 0);

    TD_TRY(td_task_charge(task, count * each, error));
    TD_TRY(td_task_reserve_logprobs(task, count, top_count, error));
    if (call->stats) {
        task->result.stats = task->stats = td_alloc_raw(count, sizeof(td_token_stats));
    }
    return call->stats && !task->stats ? td_fail_memory(error) : TD_OK;
}

static size_t tokens_before_result(const td_task *task)
{
    const bool *is_scored = task->score.is_scored;

    return is_scored
               ? (size_t)((const bool *)memchr(is_scored, true, task->input_count) - is_scored)
               : task->input_count - task->result.count;
}

// ---- Windows ----

// Windows move on by the stride, but each keeps a token before the first that it scores. Those that
// would hold only the context are left out.
static void plan_windows(td_task *task)
{
    const size_t window = (size_t)task->model->shape.context;
    const size_t stride =
        task->job->score.stride > 0 ? (size_t)task->job->score.stride : window / 2;
    const size_t first = TD_MAX(tokens_before_result(task), 1);

    if (first >= task->input_count) {
        return;
    }

    const size_t skipped = first < window ? 0 : (first - window) / stride + 1;
    const size_t begin = TD_MIN(skipped * stride, first - 1);
    const size_t beyond = task->input_count - TD_MIN(begin + window, task->input_count);

    task->score.first_begin = begin;
    task->score.first_scored = first;
    task->score.stride = TD_MIN(stride, window - 1);
    task->independent_sequences = 1 + TD_DIVIDE_UP(beyond, task->score.stride);
    task->longest_sequence = (int)TD_MIN(task->input_count, window) - 1;
}

static td_status prepare(td_task *task, td_error *error)
{
    const td_score *call = &task->job->score;
    const td_model *model = task->model;
    const size_t window = (size_t)model->shape.context;

    if (call->bos && model->start_token < 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "bos is set, but %s has no start token",
                       model->name);
    }
    if (window < 2) {
        return td_fail(error, TD_UNSUPPORTED, "%s holds one token, and so cannot score",
                       model->name);
    }
    if ((size_t)call->stride > window) {
        return td_fail(error, TD_INVALID_ARGUMENT, "stride is %s; the window of %s is %s",
                       td_count_text(call->stride).text, model->name,
                       td_count_text((int64_t)window).text);
    }
    TD_TRY(task->job->conversation.messages.data ? td_read_scored_conversation(task, error)
                                                 : read_input(task, error));
    TD_TRY(reserve_result(task, error));
    task->result.unscored = tokens_before_result(task) == 0 && task->result.count > 0;
    plan_windows(task);
    return TD_OK;
}

static bool is_in_result(const td_task *whole, size_t position)
{
    return whole->score.is_scored ? whole->score.is_scored[position]
                                  : position >= whole->input_count - whole->result.count;
}

// Moves past the context, and past the windows that other parts have taken.
static void skip_to(td_task *task, size_t position)
{
    const td_task *whole = td_whole_task(task);

    for (; task->score.next < position; task->score.next++) {
        task->score.index += is_in_result(whole, task->score.next);
    }
}

static bool next_sequence(td_task *task)
{
    td_task *whole = td_whole_task(task);
    const size_t number = whole->score.windows_taken++;

    if (number >= whole->independent_sequences) {
        return false;
    }

    const size_t window = (size_t)task->model->shape.context;
    const size_t begin = whole->score.first_begin + number * whole->score.stride;

    skip_to(task, number == 0 ? whole->score.first_scored : begin + window - whole->score.stride);
    task->sequence.scores = true;
    task->sequence.tokens = whole->input + begin;
    task->sequence.known = (int)TD_MIN(whole->input_count - begin, window);
    task->sequence.first_output = (int)(task->score.next - 1 - begin);
    task->sequence.end = task->sequence.known - 1;
    task->sequence.cacheable = task->sequence.first_output + 1;
    return true;
}

static void fill_slot(const td_task *task, td_slot slot)
{
    *slot.sampling = (td_sampling){
        .known = task->sequence.known,
        .top_count = (int32_t)task->result.top_count,
        .stats = task->job->score.stats != 0,
        .logprobs = true,
    };
}

static bool accept(td_task *task, const td_step_results *results, size_t output)
{
    td_task *whole = td_whole_task(task);

    if (!is_in_result(whole, task->score.next++)) {
        return true;
    }

    const size_t index = task->score.index++;
    td_task_set_logprobs(whole, index, results, output);
    if (whole->stats) {
        const td_spread spread = results->stats[output];

        whole->stats[index] = (td_token_stats){spread.rank, spread.entropy, spread.variance};
    }
    return true;
}

static void release(td_task *task)
{
    td_free(task->score.is_scored);
}

const td_task_kind td_score_kind = {
    .input_size = input_size,
    .prepare = prepare,
    .next_sequence = next_sequence,
    .fill_slot = fill_slot,
    .accept = accept,
    .release = release,
};
