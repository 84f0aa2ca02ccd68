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
    const size_t place = index % (size_t)self->n;
    td_call_spec spec = self->spec;

    spec.id = index;
    spec.job.generate.prompt = self->choices[index].prompt->prompt;
    spec.job.generate.seed.value += place;
    spec.job.generate.scores_prompt = scores_prompts(self) && place == 0;
    return spec;
}

td_status td_generation_allocate(td_http_request *request, size_t prompt_count, td_error *error)
{
    td_generation *self = request->state;
    const uint64_t limit = request->server->options->limits.max_open_calls;

    self->prompt_count = prompt_count;
    self->choice_count = prompt_count * (size_t)self->n;
    if (self->choice_count > limit) {
        return td_fail(error, TD_TOO_LARGE,
                       "the request takes %s calls; the limit is %s (max_open_calls). Split it",
                       td_count_text((int64_t)self->choice_count).text,
                       td_count_text((int64_t)limit).text);
    }
    self->prompts = td_arena_alloc(&request->arena, self->prompt_count, sizeof *self->prompts);
    self->choices = td_arena_alloc(&request->arena, self->choice_count, sizeof *self->choices);
    return self->prompts && self->choices ? TD_OK : td_fail_memory(error);
}

static td_status name_prompt(const td_generation *self, size_t index, td_error *error)
{
    return self->prompt_count > 1 ? td_error_prefix(error, "prompt %zu", index / (size_t)self->n)
                                  : error->status;
}

static td_status start_more(td_http_request *request, td_error *error)
{
    td_generation *self = request->state;
    const size_t end = TD_MIN(self->calls_finished + MOST_RUNNING, self->choice_count);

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
    const bool has_echo = choice->prompt->scorer || !scores_prompts(self);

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
    td_choice *choice = &self->choices[index];

    if (td_http_check_call(request, call, error) != TD_OK ||
        (job->kind == TD_JOB_GENERATE && check_room(request, job, error) != TD_OK)) {
        return name_prompt(self, index, error);
    }
    choice->call = call;
    mark_if_due(self, choice);
    if (job->generate.scores_prompt && !choice->prompt->scorer) {
        choice->prompt->scorer = call;
        for (int64_t i = 0; i < self->n; i++) {
            mark_if_due(self, &choice[i]);
        }
    }
    self->calls_finished += job->finished;
    return start_more(request, error);
}

// ---- Writing ----

td_choice *td_generation_next(td_generation *self)
{
    if (!self->spec.job.generate.stream) {
        return self->calls_finished == self->choice_count ? &self->choices[self->choices_written]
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
        if (call != prompt->scorer) {
            td_http_end_call(request, call);
        }
        choice->call = NULL;
        self->choices_written++;
        if (++prompt->choices_written == (size_t)self->n && prompt->scorer) {
            td_http_end_call(request, prompt->scorer);
        }
    }
}
