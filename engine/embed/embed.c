// The embed job: a vector for each text.
#include <math.h>
#include <stdio.h>

#include "engine/embed/inputs.h"
#include "proto/core/alloc.h"

static size_t input_size(const td_job *job)
{
    size_t size = 0;

    for (size_t i = 0; i < job->embed.inputs.count; i++) {
        size += td_prompt_size(&job->embed.inputs.items[i]) + TD_INPUT_OVERHEAD;
    }
    return size;
}

// ---- The prompt ----

static td_status fail_unknown_prompt(const td_model *model, td_text name, td_error *error)
{
    char known[256] = "";
    size_t used = 0;
    const char *key;
    json_t *unused;

    json_object_foreach (model->embedder.prompts, key, unused) {
        if (used < sizeof known) {
            used += (size_t)snprintf(known + used, sizeof known - used, "%s'%s'",
                                     used > 0 ? ", " : "", key);
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "prompt_name is '%.*s', but %s has %s%s",
                   (int)TD_MIN(name.size, 128), name.data, model->name,
                   used > 0 ? "only " : "no prompts", known);
}

static bool is_named(td_text name, const char *candidate)
{
    return name.size == strlen(candidate) && memcmp(name.data, candidate, name.size) == 0;
}

// As in sentence-transformers, every model has these two prompts, which may be empty.
static td_status find_prompt(td_text *prompt, const td_task *task, td_error *error)
{
    const td_embedder *embedder = &task->model->embedder;
    const td_text name = task->job->embed.prompt_name;
    const json_t *found =
        name.data ? json_object_getn(embedder->prompts, name.data, name.size) : NULL;

    *prompt = name.data ? (td_text){json_string_value(found), json_string_length(found)}
                        : embedder->default_prompt;
    return found || !name.data || is_named(name, "query") || is_named(name, "document")
               ? TD_OK
               : fail_unknown_prompt(task->model, name, error);
}

// The leading rows that the pooling leaves out: the template's, and those of the prompt alone.
static td_status measure_prompt(td_task *part, td_text prompt, td_error *error)
{
    td_encoding encoding;

    if (prompt.size == 0 || !part->model->embedder.skips_prompt) {
        return TD_OK;
    }
    TD_TRY(td_inputs_encode(&encoding, part, (td_text){0}, prompt, "the prompt", error));
    part->inputs.unpooled =
        (int)(td_tokenizer_prefix(part->model->tokenizer).count + encoding.count);
    td_prompt_free(&encoding, part);
    return TD_OK;
}

// ---- A part ----

static td_status add_text(td_task *part, td_text prompt, td_text text, const char *name,
                          td_error *error)
{
    const td_model *model = part->model;
    td_encoding encoding;
    td_model_input input;

    TD_TRY(part->job->embed.truncate
               ? td_inputs_encode_start(&encoding, part, prompt, text, (size_t)model->shape.context,
                                        name, error)
               : td_inputs_encode(&encoding, part, prompt, text, name, error));

    td_status status =
        td_tokenizer_input(&input, model->tokenizer, (td_tokens){encoding.ids, encoding.count},
                           NULL, (size_t)model->shape.context, error);
    if (status == TD_OK) {
        status = td_inputs_add(part, &input, part->job->embed.truncate, name, error);
    }
    td_prompt_free(&encoding, part);
    return status;
}

static bool has_at(td_tokens ids, size_t start, td_tokens wanted)
{
    return wanted.count == 0 ||
           memcmp(ids.ids + start, wanted.ids, wanted.count * sizeof(int32_t)) == 0;
}

// Whether the ids have what the tokenizer puts around a text. If so, `input` has them with any cut
// made inside of that.
static bool read_framed(td_model_input *input, const td_model *model, td_tokens ids)
{
    const size_t most = (size_t)model->shape.context;
    td_error ignored;

    if (!model->tokenizer ||
        td_tokenizer_input(input, model->tokenizer, (td_tokens){0}, NULL, most, &ignored)) {
        return false;
    }

    const td_tokens prefix = input->parts[0];
    const td_tokens suffix = input->parts[2];
    return ids.count >= input->count && has_at(ids, 0, prefix) &&
           has_at(ids, ids.count - suffix.count, suffix) &&
           td_tokenizer_input(input, model->tokenizer,
                              (td_tokens){ids.ids + prefix.count, ids.count - input->count}, NULL,
                              most, &ignored) == TD_OK;
}

static td_status add_ids(td_task *part, td_tokens ids, const char *name, td_error *error)
{
    const td_model *model = part->model;
    const td_embed *call = &part->job->embed;
    const size_t count = TD_MIN(ids.count, (size_t)model->shape.context);
    td_model_input input;

    if (call->prompt_name.data) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "prompt_name is set, but %s is token ids, which run as they are", name);
    }
    if (read_framed(&input, model, ids)) {
        return td_inputs_add(part, &input, call->truncate, name, error);
    }
    if (call->needs_framed_ids && model->tokenizer) {
        return td_fail(
            error, TD_INVALID_ARGUMENT,
            "%s lacks the tokens that the tokenizer of %s puts around a text, so its ids "
            "seem to be another tokenizer's. Send text; in LangChain, set "
            "check_embedding_ctx_length=False",
            name, model->name);
    }
    input = (td_model_input){{{ids.ids, count}}, count, count, ids.count - count};
    return td_inputs_add(part, &input, call->truncate, name, error);
}

static td_status prepare_part(td_task *part, td_error *error)
{
    td_text prompt;

    TD_TRY(find_prompt(&prompt, part, error));
    TD_TRY(measure_prompt(part, prompt, error));
    while (part->inputs.next < part->inputs.end && !part->cancelled) {
        const td_prompt *input = &part->job->embed.inputs.items[part->inputs.next];
        const td_item_name name = td_name_item("inputs", part->inputs.next);

        TD_TRY(input->form == TD_PROMPT_TEXT ? add_text(part, prompt, input->text, name.text, error)
                                             : add_ids(part, input->tokens, name.text, error));
    }
    return TD_OK;
}

// ---- Vectors ----

// A vector of zeros stays one, as in PyTorch.
static float inverse_length(const float *vector, size_t width)
{
    double squares = 0;

#pragma omp simd reduction(+ : squares)
    for (size_t i = 0; i < width; i++) {
        squares += (double)vector[i] * vector[i];
    }
    return (float)(1 / fmax(sqrt(squares), 1e-12));
}

static bool accept(td_task *task, const td_step_results *results, size_t output)
{
    const td_task *whole = td_whole_task(task);
    const td_optional_bool asked = task->job->embed.normalize;
    const size_t width = whole->result.width;
    size_t index;
    const float *vector = td_inputs_take(&index, task, results, output);

    if (!vector) {
        return false;
    }

    const bool normalizes = asked.given ? asked.value : task->model->embedder.normalizes;
    const float scale = normalizes ? inverse_length(vector, width) : 1;
    float *out = whole->vectors + index * width;

#pragma omp simd
    for (size_t i = 0; i < width; i++) {
        out[i] = vector[i] * scale;
    }
    return true;
}

static const td_task_kind part_kind = {
    .prepare = prepare_part,
    .next_sequence = td_inputs_next_sequence,
    .fill_slot = td_inputs_fill_slot,
    .accept = accept,
};

// ---- The call ----

static td_status check_reply_size(const td_job *job, size_t width, td_error *error)
{
    const uint64_t bytes = job->embed.inputs.count * width * sizeof(float);

    if (job->max_result_bytes > 0 && bytes > job->max_result_bytes && !job->embed.keep.data) {
        return td_fail(error, TD_TOO_LARGE,
                       "inputs would give %s of vectors; the limit is %s (max_message_size). Send "
                       "fewer in each call",
                       td_bytes_text(bytes).text, td_bytes_text(job->max_result_bytes).text);
    }
    return TD_OK;
}

static td_status split(td_task *task, td_error *error)
{
    const td_embed *call = &task->job->embed;
    const td_model *model = task->model;
    const size_t width = (size_t)(call->dimensions > 0 ? call->dimensions : model->embedder.width);
    td_text prompt;

    if (call->dimensions > model->shape.vector_width) {
        return td_fail(error, TD_INVALID_ARGUMENT, "dimensions is %s; the vectors of %s have %s",
                       td_count_text(call->dimensions).text, model->name,
                       td_count_text(model->shape.vector_width).text);
    }
    TD_TRY(find_prompt(&prompt, task, error));
    TD_TRY(check_reply_size(task->job, width, error));
    TD_TRY(td_inputs_split(task, &part_kind, call->inputs.count, width, 0, error));
    task->result.count = call->inputs.count;
    task->result.width = width;
    task->result.vectors = task->vectors;
    return TD_OK;
}

const td_task_kind td_embed_kind = {
    .input_size = input_size,
    .split = split,
    .prepare = td_inputs_join,
    .next_sequence = td_inputs_next_sequence,
    .accept = accept,
};
