// Runs the calls of a completion, and frames its choices as one object or as events.
#include "server/http/routes/completion.h"

#include <sys/random.h>
#include <time.h>

#include "server/http/calls.h"
#include "server/http/routes/choice.h"
#include "server/http/routes/completion_params.h"
#include "server/http/write.h"

enum {
    MOST_RUNNING =
        256, // calls. It fills a device's batch, and bounds the loop's time to start them
};

// ---- Calls ----

static td_call_spec spec_for(const td_completion *self, size_t index)
{
    const size_t place = index % self->calls_for_a_prompt;
    const td_prompt prompt = self->prompts[index / self->calls_for_a_prompt].prompt;
    const td_generate *generate = &self->spec.job.generate;
    td_call_spec spec = self->spec;

    spec.id = index;
    if (td_completion_scores(self) && place == 0) {
        spec.job.kind = TD_JOB_SCORE;
        spec.job.score = (td_score){
            .prompt = prompt,
            .special = generate->special,
            .add_special_tokens = generate->add_special_tokens,
            .top_logprobs = generate->top_logprobs,
            .is_continued = generate->max_tokens > 0,
        };
    } else {
        spec.job.generate.prompt = prompt;
        spec.job.generate.seed.value += place - td_completion_scores(self);
    }
    return spec;
}

static size_t call_count(const td_completion *self)
{
    return self->prompt_count * self->calls_for_a_prompt;
}

static td_status name_prompt(const td_completion *self, size_t index, td_error *error)
{
    return self->prompt_count > 1
               ? td_error_prefix(error, "prompt %zu", index / self->calls_for_a_prompt)
               : error->status;
}

static td_status start_more(td_http_request *request, td_error *error)
{
    td_completion *self = request->state;
    const size_t end = TD_MIN(self->calls_finished + MOST_RUNNING, call_count(self));

    self->spec.waited_ms = td_now_ms() - self->started_at;
    for (; self->calls_started < end; self->calls_started++) {
        if (td_http_start_call(request, spec_for(self, self->calls_started), error) != TD_OK) {
            return name_prompt(self, self->calls_started, error);
        }
    }
    return TD_OK;
}

static td_status start(td_http_request *request, td_error *error)
{
    td_completion *self = request->state;

    if (getrandom(self->id, sizeof self->id, 0) != sizeof self->id) {
        return td_fail(error, TD_INTERNAL, "the system gave no random id");
    }
    self->created = time(NULL);
    self->started_at = td_now_ms();
    request->sends_events = self->stream;
    td_list_init(&self->due);
    for (size_t i = 0; i < self->choice_count; i++) {
        self->choices[i].prompt = &self->prompts[i / (size_t)self->n];
        td_list_init(&self->choices[i].in_due);
    }
    TD_TRY(td_http_find_model(request, self->spec.job.model, error));
    return start_more(request, error);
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

static void mark_if_due(td_completion *self, td_choice *choice)
{
    const bool has_echo = choice->prompt->score || !td_completion_scores(self);

    if (self->stream && choice->call && has_echo && td_list_is_empty(&choice->in_due)) {
        td_list_append(&self->due, &choice->in_due);
    }
}

static td_status report(td_http_request *request, td_call *call, td_error *error)
{
    td_completion *self = request->state;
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
        td_choice *choice = &choices[index % self->calls_for_a_prompt - td_completion_scores(self)];
        choice->call = call;
        mark_if_due(self, choice);
    }
    self->calls_finished += job->finished;
    return start_more(request, error);
}

// ---- Writing ----

static void write_head(td_buffer *out, const td_http_request *request)
{
    const td_completion *self = request->state;

    td_write_format(out,
                    "{\"id\":\"cmpl-%016llx%016llx\",\"object\":\"text_completion\","
                    "\"created\":%lld,\"model\":",
                    (unsigned long long)self->id[0], (unsigned long long)self->id[1],
                    self->created);
    td_write_string(out, td_text_of(td_served_info(request->model).name));
    td_write(out, ",\"choices\":[");
}

static void write_usage(td_buffer *out, const td_completion *self)
{
    td_write_format(
        out, ",\"usage\":{\"prompt_tokens\":%llu,\"completion_tokens\":%llu,\"total_tokens\":%llu}",
        (unsigned long long)self->prompt_tokens, (unsigned long long)self->completion_tokens,
        (unsigned long long)self->prompt_tokens + self->completion_tokens);
}

// It ends the calls that it has no more use for.
static void write_choice(td_buffer *out, td_http_request *request, td_choice *choice)
{
    td_completion *self = request->state;
    td_completion_prompt *prompt = choice->prompt;
    const td_job *job = &choice->call->spec.job;

    self->prompt_tokens += prompt->is_counted ? 0 : job->result.prompt_tokens;
    self->completion_tokens += job->result.count - choice->call->sent_tokens;
    prompt->is_counted = true;
    td_write_choice(out, self, choice, request->model);

    if (job->finished) {
        td_http_end_call(request, choice->call);
        choice->call = NULL;
        self->choices_written++;
        if (++prompt->choices_written == (size_t)self->n && prompt->score) {
            td_http_end_call(request, prompt->score);
        }
    }
}

// It waits for every call, so that any failure is still in time for the status line.
static td_written write_object(td_buffer *out, td_http_request *request)
{
    td_completion *self = request->state;

    if (self->calls_finished < call_count(self)) {
        return TD_WROTE_NOTHING;
    }
    if (self->choices_written == 0) {
        write_head(out, request);
    } else {
        td_write(out, ",");
    }
    write_choice(out, request, &self->choices[self->choices_written]);
    if (self->choices_written < self->choice_count) {
        return TD_WROTE_PART;
    }
    td_write(out, "]");
    write_usage(out, self);
    td_write(out, "}\n");
    return TD_WROTE_ALL;
}

// With no choice, it is the event that only gives the usage.
static void write_event(td_buffer *out, td_http_request *request, td_choice *choice)
{
    const td_completion *self = request->state;

    td_write(out, "data: ");
    write_head(out, request);
    if (choice) {
        write_choice(out, request, choice);
    }
    td_write(out, "]");
    if (!choice || self->continuous_usage_stats) {
        write_usage(out, self);
    } else if (self->include_usage) {
        td_write(out, ",\"usage\":null");
    }
    td_write(out, "}\n\n");
}

static td_written write_events(td_buffer *out, td_http_request *request)
{
    td_completion *self = request->state;

    if (td_list_is_empty(&self->due)) {
        return TD_WROTE_NOTHING;
    }
    td_choice *choice = TD_CONTAINER_OF(self->due.next, td_choice, in_due);
    td_list_remove(&choice->in_due);
    write_event(out, request, choice);
    if (self->choices_written < self->choice_count) {
        return TD_WROTE_PART;
    }
    if (self->include_usage) {
        write_event(out, request, NULL);
    }
    td_write(out, "data: [DONE]\n\n");
    return TD_WROTE_ALL;
}

static td_written write_completion(td_buffer *out, td_http_request *request)
{
    return request->sends_events ? write_events(out, request) : write_object(out, request);
}

const td_route td_completions_route = {
    .method = "POST",
    .path = "/v1/completions",
    .state_size = sizeof(td_completion),
    .read = td_read_completion,
    .start = start,
    .report = report,
    .write = write_completion,
};
