// The rerank job: a classifier scores the query together with each document.
#include <math.h>

#include "engine/embed/inputs.h"
#include "proto/core/alloc.h"

static size_t input_size(const td_job *job)
{
    const td_rerank *call = &job->rerank;
    size_t size = 0;

    for (size_t i = 0; i < call->documents.count; i++) {
        size += call->query.size + call->documents.items[i].size + TD_INPUT_OVERHEAD;
    }
    return size;
}

// ---- A part ----

static td_status add_pair(td_task *part, td_tokens query, td_error *error)
{
    const td_model *model = part->model;
    const td_rerank *call = &part->job->rerank;
    const td_item_name name = td_name_item("documents", part->inputs.next);
    const td_text text = call->documents.items[part->inputs.next];
    td_encoding document;
    td_model_input input;

    // Where a pair is cut depends on which of its texts is the longer.
    const size_t wanted = TD_MAX((size_t)model->shape.context, query.count);
    TD_TRY(
        call->truncate
            ? td_inputs_encode_start(&document, part, (td_text){0}, text, wanted, name.text, error)
            : td_inputs_encode(&document, part, (td_text){0}, text, name.text, error));

    td_status status = td_tokenizer_input(&input, model->tokenizer, query,
                                          &(td_tokens){document.ids, document.count},
                                          (size_t)model->shape.context, error);
    if (status == TD_OK) {
        status = td_inputs_add(part, &input, call->truncate, name.text, error);
    }
    td_prompt_free(&document, part);
    return status;
}

static td_status prepare_part(td_task *part, td_error *error)
{
    td_status status = TD_OK;
    td_encoding query;

    TD_TRY(td_inputs_encode(&query, part, part->model->embedder.default_prompt,
                            part->job->rerank.query, "query", error));
    while (status == TD_OK && part->inputs.next < part->inputs.end && !part->cancelled) {
        status = add_pair(part, (td_tokens){query.ids, query.count}, error);
    }
    td_prompt_free(&query, part);
    return status;
}

static const td_task_kind part_kind = {.prepare = prepare_part};

// ---- The call ----

static td_status split(td_task *task, td_error *error)
{
    const td_rerank *call = &task->job->rerank;
    const size_t count = call->documents.count;

    TD_TRY(td_task_charge(task, count * sizeof *task->top, error));
    task->result.ranking = task->top = td_alloc_raw(count, sizeof *task->top);
    if (!task->top) {
        return td_fail_memory(error);
    }
    task->result.count = call->top_n > 0 ? TD_MIN((size_t)call->top_n, count) : count;
    return td_inputs_split(task, &part_kind, count, 0, call->query.size, error);
}

static bool accept(td_task *task, const td_step_results *results, size_t output)
{
    size_t index;
    const float *logit = td_inputs_take(&index, task, results, output);

    if (logit) {
        task->top[index] = (td_token_value){(int32_t)index, *logit};
    }
    return logit != NULL;
}

static int best_first(const void *left, const void *right)
{
    const td_token_value *a = left;
    const td_token_value *b = right;

    return a->value != b->value ? (a->value < b->value) - (a->value > b->value) : a->id - b->id;
}

// The order is that of the logits, as a sigmoid rounds high ones to the same score.
static bool next_sequence(td_task *task)
{
    const bool is_raw = task->job->rerank.raw_scores || task->model->embedder.has_raw_scores;

    if (td_inputs_next_sequence(task)) {
        return true;
    }
    qsort(task->top, task->inputs.end, sizeof *task->top, best_first);
    for (size_t i = 0; !is_raw && i < task->result.count; i++) {
        task->top[i].value = (float)(1 / (1 + exp(-(double)task->top[i].value)));
    }
    return false;
}

const td_task_kind td_rerank_kind = {
    .input_size = input_size,
    .split = split,
    .prepare = td_inputs_join,
    .next_sequence = next_sequence,
    .accept = accept,
};
