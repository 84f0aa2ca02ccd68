// The generate job: its prompt, its sampling settings, and its reply.
#include "engine/decode/generate.h"

#include <sys/random.h>

#include "engine/decode/biases.h"
#include "engine/decode/constraint.h"
#include "engine/decode/prompt.h"
#include "engine/decode/stops.h"
#include "kernels/step/sampling.h"
#include "proto/core/alloc.h"

// A reply is charged for this much text a token before it starts, and for any more as it comes.
#define USUAL_PIECE_BYTES 16

static float clamp(double value, double low, double high)
{
    return (float)fmin(fmax(value, low), high);
}

// A constraint may take long to compile, however short it is.
static size_t input_size(const td_job *job)
{
    return td_prompt_size(&job->generate.prompt) + job->generate.logit_bias.count +
           (td_call_is_constrained(&job->generate) ? TD_MAX_RULE_BYTES : 0);
}

// A reply ends with the context.
static size_t longest_reply(const td_task *task)
{
    const int64_t room = task->model->shape.context - (int64_t)task->input_count;

    return (size_t)TD_MIN(task->job->generate.max_tokens, room);
}

td_status td_generate_keep_input(td_task *task, const td_encoding *prompt, size_t kept,
                                 td_error *error)
{
    task->input_count = TD_MAX(kept, 1);
    TD_TRY(td_task_charge(task, task->input_count * sizeof(int32_t), error));
    task->input = td_alloc_raw(task->input_count + longest_reply(task), sizeof(int32_t));
    if (!task->input) {
        return td_fail_memory(error);
    }
    task->input[0] = task->model->start_token;
    memcpy(task->input, prompt->ids + prompt->count - kept, kept * sizeof(int32_t));

    // Truncating spares what the template put before the text.
    memcpy(task->input, prompt->ids,
           TD_MIN(prompt->prefix_count, task->input_count - 1) * sizeof(int32_t));
    return TD_OK;
}

static td_status read_prompt(td_task *task, td_error *error)
{
    const td_generate *call = &task->job->generate;
    const td_model *model = task->model;
    const int64_t context = model->shape.context;
    const td_encode_options options = {
        .special = call->special,
        .prefix = call->add_special_tokens,
        .suffix = call->add_special_tokens,
        .offsets = call->scores_prompt,
    };
    td_encoding prompt;

    TD_TRY(td_prompt_encode(&prompt, task, &call->prompt, "prompt", options, error));
    int64_t kept = (int64_t)prompt.count;
    if (call->truncate == TD_TRUNCATE_LEFT && call->max_tokens < context) {
        kept = TD_MIN(kept, context - call->max_tokens);
    }
    const td_status status =
        td_generate_keep_input(task, &prompt, (size_t)TD_MIN(kept, context), error);
    if (call->scores_prompt) {
        task->generate.prompt = (td_result){prompt.count, task->input, .offsets = prompt.offsets};
        task->offsets = prompt.offsets;
        prompt.offsets = NULL;
    }
    td_prompt_free(&prompt, task);
    TD_TRY(status);

    if (task->input[0] < 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "prompt is empty, and %s has no start token",
                       model->name);
    }
    if (call->truncate == TD_TRUNCATE_LEFT && call->max_tokens >= context) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "max_tokens %s leaves no room for a truncated prompt; %s holds %s",
                       td_count_text(call->max_tokens).text, model->name,
                       td_count_text(context).text);
    }
    if (kept > context) {
        return td_fail(error, TD_TOO_LARGE,
                       "prompt has %s tokens; %s holds %s. Shorten it, or set truncate to 'left'",
                       td_count_text(kept).text, model->name, td_count_text(context).text);
    }
    return TD_OK;
}

static td_status choose_seed(uint64_t *seed, td_seed asked, td_error *error)
{
    if (asked.given) {
        *seed = asked.value;
        return TD_OK;
    }
    if (getrandom(seed, sizeof *seed, 0) != sizeof *seed) {
        return td_fail(error, TD_INTERNAL, "the system gave no random seed");
    }
    *seed >>= 11; // so that a client which holds numbers as doubles can send it back
    return TD_OK;
}

static td_sampling sampling_for(const td_task *task)
{
    const td_generate *call = &task->job->generate;
    const td_model_shape *shape = &task->model->shape;
    const bool greedy = call->temperature < 1 / TD_HUGE_SETTING;
    const double temperature = fmin(call->temperature, TD_HUGE_SETTING);

    return (td_sampling){
        .seed = task->result.seed,
        .known = (int32_t)task->input_count,
        .min_tokens = (int32_t)TD_MIN(call->min_tokens, shape->context),
        .scale = greedy ? 0 : (float)(TD_LOG2_E / temperature),
        .top_k = call->top_k < shape->sampled_vocabulary ? (int32_t)call->top_k : 0,
        .top_p = (float)call->top_p,
        .max_gap = call->min_p > 0 ? (float)(fabs(log(call->min_p)) * temperature) : FLT_MAX,
        .repetition_penalty = clamp(call->repetition_penalty, 1 / TD_HUGE_SETTING, TD_HUGE_SETTING),
        .frequency_penalty = clamp(call->frequency_penalty, -TD_HUGE_SETTING, TD_HUGE_SETTING),
        .presence_penalty = clamp(call->presence_penalty, -TD_HUGE_SETTING, TD_HUGE_SETTING),
        .top_count = (int32_t)TD_MIN(call->top_logprobs, shape->vocabulary),
        .logprobs = call->logprobs || call->top_logprobs > 0,
        .masked = task->constraint != NULL,
    };
}

static td_status reserve_logprobs(td_task *task, size_t max_tokens, td_error *error)
{
    td_result *prompt = &task->generate.prompt;
    td_result *reply = &task->result;
    const size_t top_count = (size_t)task->generate.sampling.top_count;
    const size_t count = prompt->count + max_tokens;

    TD_TRY(td_task_charge(task, count * (sizeof *task->logprobs + top_count * sizeof *task->top),
                          error));
    TD_TRY(td_task_reserve_logprobs(task, count, top_count, error));
    if (task->job->generate.scores_prompt) {
        prompt->logprobs = reply->logprobs;
        prompt->top = reply->top;
        prompt->top_count = top_count;
        prompt->unscored = task->generate.scored = prompt->count > 0;
        reply->logprobs += prompt->count;
        reply->top = top_count > 0 ? reply->top + prompt->count * top_count : NULL;
        reply->prompt = prompt;
    }
    return TD_OK;
}

// The text has room for the longest token at every position, but what is never written is not
// resident.
static td_status reserve_reply(td_task *task, size_t max_tokens, td_error *error)
{
    const size_t piece_bytes = TD_MIN(task->model->longest_piece, USUAL_PIECE_BYTES);

    TD_TRY(td_task_charge(task, max_tokens * (sizeof(int32_t) + piece_bytes), error));
    task->generate.charged_text = max_tokens * piece_bytes;
    task->text = td_alloc_raw(max_tokens, task->model->longest_piece);
    if (!task->text) {
        return td_fail_memory(error);
    }
    return task->generate.sampling.logprobs ? reserve_logprobs(task, max_tokens, error) : TD_OK;
}

static td_status charge_long_text(td_task *task)
{
    const size_t size = task->generate.stream.size;

    if (size > task->generate.charged_text) {
        TD_TRY(td_task_charge(task, size - task->generate.charged_text, &task->error));
        task->generate.charged_text = size;
    }
    return TD_OK;
}

// A chat may have set a rule of its own, which then includes the call's.
static td_status constrain(td_task *task, td_error *error)
{
    td_rule rule;
    bool is_given;

    TD_TRY(td_rule_of_call(&rule, &is_given, &task->job->generate, error));
    return is_given && !task->constraint ? td_constrain(task, &rule, error) : TD_OK;
}

// Whether the reply satisfies its constraint, and nothing could follow it.
static bool is_complete(const td_task *task)
{
    return task->constraint && task->constraint->matcher.must_end;
}

td_status td_generate_start(td_task *task, td_error *error)
{
    const td_generate *call = &task->job->generate;

    TD_TRY(td_check_stops(task->model, call, error));
    TD_TRY(constrain(task, error));
    TD_TRY(choose_seed(&task->result.seed, call->seed, error));
    task->generate.sampling = sampling_for(task);
    TD_TRY(td_read_biases(task, error));

    const size_t max_tokens = is_complete(task) ? 0 : longest_reply(task);

    TD_TRY(reserve_reply(task, max_tokens, error));
    task->generate.stream = (td_text_stream){
        .decoding = task->model->tokenizer ? td_tokenizer_decoding(task->model->tokenizer) : NULL,
        .text = task->text,
        .stops = call->stop,
        .keeps_stop = call->include_stop_str_in_output,
    };
    task->sequence.streams = call->stream;
    task->result.tokens = task->input + task->input_count;
    task->result.text.data = task->text;
    task->result.prompt_tokens = task->input_count;
    task->result.finish_reason = is_complete(task) ? TD_FINISH_EOS : TD_FINISH_LENGTH;

    // The last token is sampled, but never run.
    task->longest_sequence =
        max_tokens > 0 || call->scores_prompt ? (int)(task->input_count + max_tokens - 1) : 0;
    task->sequence.cacheable = max_tokens > 0 ? task->longest_sequence : 0;
    task->sequence.scores = call->scores_prompt && max_tokens <= 1;
    return TD_OK;
}

static td_status prepare(td_task *task, td_error *error)
{
    TD_TRY(read_prompt(task, error));
    return td_generate_start(task, error);
}

static bool next_sequence(td_task *task)
{
    if (task->sequence.tokens) {
        if (td_stream_end(&task->generate.stream)) {
            task->result.finish_reason = TD_FINISH_STOP;
        }
        task->result.text.size = task->generate.stream.released;
        return false;
    }
    task->sequence.tokens = task->input;
    task->sequence.known = (int)task->input_count;
    task->sequence.first_output = task->result.prompt ? 0 : task->sequence.known - 1;
    task->sequence.end = task->longest_sequence;
    return true;
}

static void fill_slot(const td_task *task, td_slot slot)
{
    *slot.sampling = task->generate.sampling;
    memcpy(slot.biases, task->generate.biases, slot.sampling->bias_count * sizeof(td_candidate));
}

static bool accept(td_task *task, const td_step_results *results, size_t output)
{
    const td_candidate chosen = results->chosen[output];
    const td_generate *call = &task->job->generate;
    const td_model *model = task->model;
    td_result *result = &task->result;

    if (task->generate.scored < task->generate.prompt.count) {
        td_task_set_logprobs(task, task->generate.scored++, results, output);
        return true;
    }
    if (chosen.id == TD_ALL_BANNED) {
        td_error_set(&task->error, TD_INVALID_ARGUMENT,
                     "%s: no token can follow the first %s of the reply. logit_bias or min_tokens "
                     "bans those that it allows, or %s has none that fits",
                     task->constraint->name, td_count_text((int64_t)result->count).text,
                     model->name);
        return false;
    }
    if (task->logprobs) {
        td_task_set_logprobs(task, task->generate.scored + result->count, results, output);
    }
    task->input[task->input_count + result->count++] = chosen.id;

    result->finish_reason = td_finish_at(model, call, chosen.id);
    task->generate.stream.ignores_stops = (int64_t)result->count <= call->min_tokens;
    if (td_is_in_reply_text(model, call, chosen.id)) {
        if (td_stream_add(&task->generate.stream, chosen.id)) {
            result->finish_reason = TD_FINISH_STOP;
        }
        result->text.size = task->generate.stream.released;
    }
    if (task->constraint && result->finish_reason == TD_FINISH_LENGTH) {
        if (td_constraint_accept(task, chosen.id) != TD_OK) {
            return false;
        }
        result->finish_reason = is_complete(task) ? TD_FINISH_EOS : TD_FINISH_LENGTH;
    }
    return charge_long_text(task) == TD_OK && result->finish_reason == TD_FINISH_LENGTH;
}

static void release(td_task *task)
{
    td_free(task->generate.biases);
}

const td_task_kind td_generate_kind = {
    .input_size = input_size,
    .prepare = prepare,
    .next_sequence = next_sequence,
    .fill_slot = fill_slot,
    .accept = accept,
    .release = release,
};
