// Runs the calls of a request that generates text, and says which choice to write next.
#include "server/http/routes/generation/generation.h"

#include <stdio.h>
#include <sys/random.h>
#include <time.h>

#include "server/http/calls.h"

enum {
    // This many calls fill a device's batch. It bounds the loop's time to start them.
    MOST_RUNNING = 256,
};

// ---- Calls ----

static bool scores_prompts(const td_generation *self)
{
    return self->echo && self->spec.job.generate.logprobs;
}

static td_call_spec spec_for(const td_generation *self, size_t index)
{
    const size_t place = index % self->calls_for_a_prompt;
    td_generation_prompt *prompt = &self->prompts[index / self->calls_for_a_prompt];
    const td_generate *generate = &self->spec.job.generate;
    td_call_spec spec = self->spec;

    spec.id = index;
    spec.job.shared_device = scores_prompts(self) && place <= 1 ? &prompt->device : NULL;
    if (scores_prompts(self) && place == 0) {
        spec.job.kind = TD_JOB_SCORE;
        spec.job.score = (td_score){
            .prompt = prompt->prompt,
            .special = generate->special,
            .add_special_tokens = generate->add_special_tokens,
            .top_logprobs = generate->top_logprobs,
            .is_continued = generate->max_tokens > 0,
        };
    } else {
        spec.job.generate.prompt = prompt->prompt;
        spec.job.generate.seed.value += place - scores_prompts(self);
    }
    return spec;
}

static size_t call_count(const td_generation *self)
{
    return self->prompt_count * self->calls_for_a_prompt;
}

td_status td_generation_allocate(td_http_request *request, size_t prompt_count, td_error *error)
{
    td_generation *self = request->state;
    const uint64_t limit = request->server->options->limits.max_open_calls;

    self->prompt_count = prompt_count;
    self->choice_count = prompt_count * (size_t)self->n;
    self->calls_for_a_prompt = (size_t)self->n + scores_prompts(self);
    if (call_count(self) > limit) {
        return td_fail(error, TD_TOO_LARGE,
                       "the request takes %s calls; the limit is %s (max_open_calls). Split it",
                       td_count_text((int64_t)call_count(self)).text,
                       td_count_text((int64_t)limit).text);
    }
    self->prompts = td_arena_alloc(&request->arena, self->prompt_count, sizeof *self->prompts);
    self->choices = td_arena_alloc(&request->arena, self->choice_count, sizeof *self->choices);
    return self->prompts && self->choices ? TD_OK : td_fail_memory(error);
}

static td_status name_prompt(const td_generation *self, size_t index, td_error *error)
{
    return self->prompt_count > 1
               ? td_error_prefix(error, "prompt %zu", index / self->calls_for_a_prompt)
               : error->status;
}

static td_status start_more(td_http_request *request, td_error *error)
{
    td_generation *self = request->state;
    const size_t end = TD_MIN(self->calls_finished + MOST_RUNNING, call_count(self));

    self->spec.waited_ms = td_now_ms() - self->started_at;
    for (; self->calls_started < end; self->calls_started++) {
        if (td_http_start_call(request, spec_for(self, self->calls_started), error) != TD_OK) {
            return name_prompt(self, self->calls_started, error);
        }
    }
    return TD_OK;
}

td_status td_generation_start(td_http_request *request, td_error *error)
{
    td_generation *self = request->state;
    unsigned long long id[2];

    if (getrandom(id, sizeof id, 0) != sizeof id) {
        return td_fail(error, TD_INTERNAL, "the system gave no random id");
    }
    snprintf(self->id, sizeof self->id, "%016llx%016llx", id[0], id[1]);
    self->created = time(NULL);
    self->started_at = td_now_ms();
    request->sends_events = self->spec.job.generate.stream;
    td_list_init(&self->due);
    for (size_t i = 0; i < self->choice_count; i++) {
        self->choices[i].prompt = &self->prompts[i / (size_t)self->n];
        td_list_init(&self->choices[i].in_due);
    }
    return td_http_with_model(request, &self->spec, start_more, error);
}

// RPC returns no token then. But whoever scores through echo drops the last entry as the generated
// one, and would lose a token of the prompt.
static td_status check_room(const td_http_request *request, const td_job *job, td_error *error)
{
    if (job->finished && job->result.count == 0 && job->generate.max_tokens > 0) {
        return td_fail(error, TD_TOO_LARGE,
                       "prompt has %s tokens, which is all that %s holds. Shorten it, or set "
                       "truncate to 'left', or max_tokens to 0",
                       td_count_text((int64_t)job->result.prompt_tokens).text,
                       td_served_info(request->model).name);
    }
    return TD_OK;
}

static void mark_if_due(td_generation *self, td_choice *choice)
{
    const bool has_echo = choice->prompt->score || !scores_prompts(self);

    if (self->spec.job.generate.stream && choice->call && has_echo &&
        td_list_is_empty(&choice->in_due)) {
        td_list_append(&self->due, &choice->in_due);
    }
}

td_status td_generation_report(td_http_request *request, td_call *call, td_error *error)
{
    td_generation *self = request->state;
    const td_job *job = &call->spec.job;
    const size_t index = call->spec.id;
    td_choice *choices = &self->choices[index / self->calls_for_a_prompt * (size_t)self->n];

    if (td_http_check_call(request, call, error) != TD_OK ||
        (job->kind == TD_JOB_GENERATE && check_room(request, job, error) != TD_OK)) {
        return name_prompt(self, index, error);
    }
    if (job->kind == TD_JOB_SCORE) {
        choices->prompt->score = call;
        for (int64_t i = 0; i < self->n; i++) {
            mark_if_due(self, &choices[i]);
        }
    } else {
        td_choice *choice = &choices[index % self->calls_for_a_prompt - scores_prompts(self)];
        choice->call = call;
        mark_if_due(self, choice);
    }
    self->calls_finished += job->finished;
    return start_more(request, error);
}

// ---- Writing ----

td_choice *td_generation_next(td_generation *self)
{
    if (!self->spec.job.generate.stream) {
        return self->calls_finished == call_count(self) ? &self->choices[self->choices_written]
                                                        : NULL;
    }
    if (td_list_is_empty(&self->due)) {
        return NULL;
    }
    td_choice *choice = TD_CONTAINER_OF(self->due.next, td_choice, in_due);
    td_list_remove(&choice->in_due);
    return choice;
}

void td_generation_advance(td_http_request *request, td_choice *choice)
{
    td_generation *self = request->state;
    td_generation_prompt *prompt = choice->prompt;
    td_call *call = choice->call;
    const td_result *result = &call->spec.job.result;

    self->usage.prompt_tokens += prompt->is_counted ? 0 : result->prompt_tokens;
    self->usage.cached_tokens = prompt->is_counted
                                    ? TD_MIN(self->usage.cached_tokens, result->cached_tokens)
                                    : result->cached_tokens;
    self->usage.completion_tokens += result->count - call->sent_tokens;
    prompt->is_counted = true;
    choice->has_begun = true;
    call->sent_tokens = result->count;
    call->sent_text = result->text.size;

    if (call->spec.job.finished) {
        self->usage.reasoning_tokens += result->reasoning_tokens;
        td_http_end_call(request, call);
        choice->call = NULL;
        self->choices_written++;
        if (++prompt->choices_written == (size_t)self->n && prompt->score) {
            td_http_end_call(request, prompt->score);
        }
    }
}
