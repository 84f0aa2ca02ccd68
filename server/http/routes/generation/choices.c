// Frames the choices of a request.
#include "server/http/routes/generation/choices.h"

#include "server/http/write.h"

static void write_head(td_buffer *out, const td_http_request *request, const td_choices_form *form)
{
    const td_generation *self = request->state;

    td_write(out, request->sends_events ? "data: " : "");
    td_write_format(
        out, "{\"id\":\"%s-%s\",\"object\":\"%s\",\"created\":%lld,\"model\":", form->id_prefix,
        self->id, request->sends_events ? form->event_object : form->object, self->created);
    td_write_string(out, td_text_of(td_served_info(request->model).name));
    td_write(out, ",\"choices\":[");
}

static void write_usage(td_buffer *out, const td_generation *self, const td_choices_form *form)
{
    const td_usage *usage = &self->usage;

    td_write_format(out,
                    ",\"usage\":{\"prompt_tokens\":%zu,\"completion_tokens\":%zu,"
                    "\"total_tokens\":%zu",
                    usage->prompt_tokens, usage->completion_tokens,
                    usage->prompt_tokens + usage->completion_tokens);
    if (form->has_usage_details) {
        td_write_format(out,
                        ",\"prompt_tokens_details\":{\"cached_tokens\":%zu},"
                        "\"completion_tokens_details\":{\"reasoning_tokens\":%zu}",
                        usage->cached_tokens, usage->reasoning_tokens);
    }
    td_write(out, "}");
}

static void write_ids(td_buffer *out, const td_call *call)
{
    td_write(out, ",\"token_ids\":[");
    for (size_t i = call->sent_tokens; i < call->spec.job.result.count; i++) {
        td_write_comma(out);
        td_write_count(out, (size_t)call->spec.job.result.tokens[i]);
    }
    td_write(out, "]");
}

static const char *finish_reason(const td_job *job)
{
    static const char *const reasons[] = {
        [TD_FINISH_LENGTH] = "\"length\"",
        [TD_FINISH_EOS] = "\"stop\"",
        [TD_FINISH_STOP] = "\"stop\"",
        [TD_FINISH_TOOL_CALLS] = "\"tool_calls\"",
    };

    return job->finished ? reasons[job->result.finish_reason] : "null";
}

static void write_choice(td_buffer *out, td_http_request *request, td_choice *choice,
                         const td_choices_form *form)
{
    const td_generation *self = request->state;

    if (choice->listed == 0) {
        td_write_format(out, "{\"index\":%td,", choice - self->choices);
    }
    if (!form->write_gain(out, request, choice)) {
        return;
    }
    choice->listed = 0;
    if (self->return_token_ids) {
        write_ids(out, choice->call);
    }
    td_write_format(out, ",\"finish_reason\":%s}", finish_reason(&choice->call->spec.job));
    td_generation_advance(request, choice);
}

static void write_in_object(td_buffer *out, td_http_request *request, td_choice *choice,
                            const td_choices_form *form)
{
    const td_generation *self = request->state;

    if (choice->listed == 0 && self->choices_written == 0) {
        write_head(out, request, form);
    } else if (choice->listed == 0) {
        td_write(out, ",");
    }
    write_choice(out, request, choice, form);
    if (self->choices_written == self->choice_count) {
        td_write(out, "]");
        write_usage(out, self, form);
        td_write(out, "}\n");
    }
}

static void end_event(td_buffer *out, const td_generation *self, const td_choices_form *form,
                      bool has_usage)
{
    td_write(out, "]");
    if (has_usage || self->continuous_usage_stats) {
        write_usage(out, self, form);
    } else if (self->include_usage) {
        td_write(out, ",\"usage\":null");
    }
    td_write(out, "}\n\n");
}

// OpenAI's client takes the choices to begin in the order of their indices.
static void open_choices(td_buffer *out, const td_http_request *request,
                         const td_choices_form *form)
{
    const td_generation *self = request->state;

    for (size_t i = 0; i < self->choice_count; i++) {
        write_head(out, request, form);
        td_write_format(out, "{\"index\":%zu,%s,\"finish_reason\":null}", i, form->opening);
        end_event(out, self, form, false);
    }
}

static void write_in_stream(td_buffer *out, td_http_request *request, td_choice *choice,
                            const td_choices_form *form)
{
    const td_generation *self = request->state;

    if (form->opening && !choice->prompt->is_counted) {
        open_choices(out, request, form);
    }
    write_head(out, request, form);
    write_choice(out, request, choice, form);
    end_event(out, self, form, false);
    if (self->choices_written < self->choice_count) {
        return;
    }
    if (self->include_usage) {
        write_head(out, request, form);
        end_event(out, self, form, true);
    }
    td_write(out, "data: [DONE]\n\n");
}

td_written td_write_choices(td_buffer *out, td_http_request *request, const td_choices_form *form)
{
    td_generation *self = request->state;
    td_choice *choice = td_generation_next(self);

    if (!choice) {
        return TD_WROTE_NOTHING;
    }
    if (request->sends_events) {
        write_in_stream(out, request, choice, form);
    } else {
        write_in_object(out, request, choice, form);
    }
    return self->choices_written == self->choice_count ? TD_WROTE_ALL : TD_WROTE_PART;
}
