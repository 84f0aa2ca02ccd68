// The memory of a task.
#include "engine/decode/task.h"

#include "engine/clock.h"
#include "proto/core/alloc.h"

_Static_assert(TD_MAX_TOP_LOGPROBS <= TD_TOP_STRIDE, "a step must hold every candidate asked for");

static void start(td_task *task, td_job *job, const td_task_kind *kind, td_result_budget *budget)
{
    task->job = job;
    task->budget = budget;
    task->kind = kind;
    task->paused = job->paused;
    task->token_at = td_microseconds();
    task->sequence.client = job->client;
    task->sequence.scope = (td_prefix_scope){.identity = job->identity, .salt = job->cache_salt};
    td_list_init(&task->text_link);
    td_list_init(&task->inbox_link);
    td_list_init(&task->news_link);
    td_list_init(&task->mask_link);
}

td_task *td_task_new(td_job *job, td_result_budget *budget)
{
    static const td_task_kind *const kinds[TD_JOB_PUT] = {
        [TD_JOB_TOKENIZE] = &td_tokenize_kind, [TD_JOB_DETOKENIZE] = &td_detokenize_kind,
        [TD_JOB_GENERATE] = &td_generate_kind, [TD_JOB_CHAT] = &td_chat_kind,
        [TD_JOB_SCORE] = &td_score_kind,       [TD_JOB_EMBED] = &td_embed_kind,
        [TD_JOB_RERANK] = &td_rerank_kind,
    };
    td_task *task = TD_NEW(td_task, 1);

    if (task) {
        start(task, job, kinds[job->kind], budget);
    }
    return task;
}

static void release(td_task *task)
{
    if (task->kind && task->kind->release) {
        task->kind->release(task);
    }
    if (task->constraint) {
        td_matcher_free(&task->constraint->matcher);
        td_free(task->constraint);
    }
    td_free(task->load);
    td_free(task->models);
    td_free(task->input);
    td_free(task->tokens);
    td_free(task->offsets);
    td_free(task->text);
    td_free(task->logprobs);
    td_free(task->top);
    td_free(task->stats);
    td_free(task->vectors);
    td_free(task->truncated);
    td_free(task->texts);
    if (task->charged > 0) {
        task->budget->used -= task->charged;
    }
}

void td_task_free(td_task *task)
{
    for (size_t i = 0; i < task->part_count; i++) {
        release(&task->parts[i]);
    }
    release(task);
    td_free(task->parts);
    td_free(task);
}

td_status td_task_add_parts(td_task *task, const td_task_kind *kind, size_t count, td_error *error)
{
    task->parts = TD_NEW(td_task, count);
    if (!task->parts) {
        return td_fail_memory(error);
    }
    for (td_task *part = task->parts; part < task->parts + count; part++) {
        start(part, task->job, kind, task->budget);
        part->whole = task;
        part->served = task->served;
        part->model = task->model;
        part->sequence.scope = task->sequence.scope;
        part->result.top_count = task->result.top_count;
    }
    task->open_parts = count;
    task->part_count = count;
    return TD_OK;
}

td_task *td_task_end_part(td_task *part)
{
    td_task *whole = part->whole;
    td_task *const end = whole->parts + whole->part_count;

    for (td_task *other = whole->runs_in_parts ? whole->parts : part + 1;
         part->error.status != TD_OK && other < end; other++) {
        other->cancelled = true;
    }
    if (--whole->open_parts > 0) {
        return NULL;
    }
    for (part = whole->parts; part < end && whole->error.status == TD_OK; part++) {
        if (part->error.status != TD_OK) {
            whole->error = part->error;
        }
    }
    return whole;
}

td_status td_task_charge(td_task *task, uint64_t bytes, td_error *error)
{
    td_result_budget *budget = task->budget;
    uint64_t used = budget->used;

    do {
        if (budget->limit > 0 && used + bytes > budget->limit) {
            const uint64_t needed = task->charged + bytes;

            return td_fail(error, needed > budget->limit ? TD_TOO_LARGE : TD_BUSY,
                           "the call's tokens and result need %s, and other calls hold %s; the "
                           "limit is %s (max_result_memory)",
                           td_bytes_text(needed).text, td_bytes_text(used - task->charged).text,
                           td_bytes_text(budget->limit).text);
        }
    } while (!atomic_compare_exchange_weak(&budget->used, &used, used + bytes));
    task->charged += bytes;
    return TD_OK;
}

void td_task_refund(td_task *task, uint64_t bytes)
{
    task->budget->used -= bytes;
    task->charged -= bytes;
}

td_status td_task_reserve_logprobs(td_task *task, size_t count, size_t top_count, td_error *error)
{
    task->logprobs = td_alloc_raw(count, sizeof(float));
    task->top = top_count > 0 ? td_alloc_raw(count, top_count * sizeof(td_token_value)) : NULL;
    if (!task->logprobs || (top_count > 0 && !task->top)) {
        return td_fail_memory(error);
    }
    task->result.logprobs = task->logprobs;
    task->result.top = task->top;
    task->result.top_count = top_count;
    return TD_OK;
}

void td_task_set_logprobs(td_task *task, size_t index, const td_step_results *results,
                          size_t output)
{
    const size_t top_count = task->result.top_count;
    const td_candidate *top = results->top + output * TD_TOP_STRIDE;

    task->logprobs[index] = results->chosen[output].value;
    for (size_t i = 0; i < top_count; i++) {
        task->top[index * top_count + i] = (td_token_value){top[i].id, top[i].value};
    }
}
