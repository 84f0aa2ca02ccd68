// A reply is a list of items: any reasoning, a message, and tool calls. A stream opens, fills and
// closes each in turn, and then gives the whole response.
#include "server/http/routes/generation/response_output.h"

#include <time.h>

#include "server/http/failure.h"
#include "server/http/routes/generation/logprobs.h"
#include "server/http/write.h"

typedef enum {
    REASONING,
    MESSAGE,
    CALL
} item_kind;

static const struct {
    const char *type;
    const char *id_prefix;
    const char *text_name; // in its events, and the type of its part
    const char *text_key;
} kinds[] = {
    [REASONING] = {"reasoning", "rs", "reasoning_text", "text"},
    [MESSAGE] = {"message", "msg", "output_text", "text"},
    [CALL] = {"function_call", "fc", "function_call_arguments", "arguments"},
};

typedef struct {
    item_kind kind;
    size_t index;
    td_text text;       // of a call, its arguments
    size_t first_token; // these have a message's log-probabilities
    size_t end_token;
    td_tool_call call;
} output_item;

typedef struct {
    td_buffer *out;
    td_http_request *request;
    td_response *self;
    const td_job *job;
} writer;

// ---- Items ----

static void follow_first_message(td_response *self, const td_result *result)
{
    if (!self->has_seen_call) {
        self->first_message_size = result->text.size;
        self->first_message_tokens = result->count;
        self->has_seen_call = result->tool_calls.count > 0;
    }
}

// An item is complete once another follows it. A reply with nothing in it has an empty message.
static bool item_at(output_item *item, const writer *w, size_t index)
{
    const td_result *result = &w->job->result;
    const size_t split = w->self->first_message_size;
    const bool is_empty =
        result->reasoning.size + result->text.size + result->tool_calls.count == 0;
    const size_t reasonings = result->reasoning.size > 0;
    const size_t first_call = reasonings + (split > 0 || (is_empty && w->job->finished));
    const size_t end_of_calls = first_call + result->tool_calls.count;

    *item = (output_item){MESSAGE, .index = index};
    if (index < reasonings) {
        item->kind = REASONING;
        item->text = result->reasoning;
    } else if (index < first_call) {
        item->text = (td_text){result->text.data, split};
        item->first_token = result->reasoning_tokens;
        item->end_token = w->self->first_message_tokens;
    } else if (index < end_of_calls) {
        item->kind = CALL;
        item->call = td_tool_call_at(&result->tool_calls, index - first_call);
        item->text = item->call.arguments;
    } else {
        item->text = (td_text){result->text.data + split, result->text.size - split};
        return index == end_of_calls && item->text.size > 0 && w->job->finished;
    }
    return true;
}

static bool has_item(const writer *w, size_t index)
{
    return item_at(&(output_item){0}, w, index);
}

static bool is_cut_short(const writer *w)
{
    return w->job->result.finish_reason == TD_FINISH_LENGTH;
}

static void write_item_id(const writer *w, const char *key, const output_item *item)
{
    td_write_format(w->out, ",\"%s\":\"%s_%s%02zx\"", key, kinds[item->kind].id_prefix,
                    w->self->generation.id, item->index);
}

// An unfinished job may still fail, and then its stream must be between two events.
static void write_logprobs(const writer *w, const output_item *item)
{
    if (w->job->finished) {
        td_defer_logprobs(&w->self->deferred, w->out, item->first_token, item->end_token);
        return;
    }
    for (size_t i = item->first_token; i < item->end_token; i++) {
        td_write_chat_logprob(w->out, w->request, w->job, i);
    }
}

static void write_text(const writer *w, const char *key, const output_item *item)
{
    td_write_format(w->out, ",\"%s\":", key);
    td_write_string(w->out, item->text);
    if (item->kind == MESSAGE) {
        td_write(w->out, ",\"logprobs\":[");
        if (w->job->generate.logprobs) {
            write_logprobs(w, item);
        }
        td_write(w->out, "]");
    }
}

static void write_part(const writer *w, const output_item *item)
{
    td_write_format(w->out, "{\"type\":\"%s\"", kinds[item->kind].text_name);
    write_text(w, "text", item);
    td_write(w->out, item->kind == MESSAGE ? ",\"annotations\":[]}" : "}");
}

static void write_item(const writer *w, const output_item *item, bool is_done)
{
    const bool is_incomplete = is_done && !has_item(w, item->index + 1) && is_cut_short(w);

    td_write_format(w->out, "{\"type\":\"%s\",\"status\":\"%s\"", kinds[item->kind].type,
                    !is_done        ? "in_progress"
                    : is_incomplete ? "incomplete"
                                    : "completed");
    write_item_id(w, "id", item);
    if (item->kind == CALL) {
        td_write_format(w->out, ",\"call_id\":\"%s\",\"name\":", item->call.id);
        td_write_string(w->out, item->call.name);
        write_text(w, "arguments", item);
    } else {
        td_write(w->out, item->kind == MESSAGE ? ",\"role\":\"assistant\"" : ",\"summary\":[]");
        td_write(w->out, ",\"content\":[");
        if (is_done) {
            write_part(w, item);
        }
        td_write(w->out, "]");
    }
    td_write(w->out, "}");
}

// ---- The response ----

// It leaves the object open.
static void begin_response(const writer *w, const char *status)
{
    const td_generation *generation = &w->self->generation;

    td_write_format(
        w->out,
        "{\"id\":\"resp_%s\",\"object\":\"response\",\"created_at\":%lld,\"status\":\"%s\","
        "\"error\":null,\"store\":false,\"temperature\":%.15g,\"top_p\":%.15g,\"model\":",
        generation->id, generation->created, status, w->job->generate.temperature,
        w->job->generate.top_p);
    td_write_string(w->out, td_text_of(td_served_info(w->request->model).name));
    td_buffer_append(w->out, w->self->repeated.data, w->self->repeated.size);
}

static void write_finished_response(const writer *w)
{
    const td_result *result = &w->job->result;
    output_item item;

    begin_response(w, is_cut_short(w) ? "incomplete" : "completed");
    if (is_cut_short(w)) {
        td_write(w->out, ",\"incomplete_details\":{\"reason\":\"max_output_tokens\"}");
    } else {
        td_write_format(w->out, ",\"incomplete_details\":null,\"completed_at\":%lld",
                        (long long)time(NULL));
    }
    td_write(w->out, ",\"output\":[");
    for (size_t i = 0; item_at(&item, w, i); i++) {
        td_write_comma(w->out);
        write_item(w, &item, true);
    }
    td_write_format(
        w->out,
        "],\"usage\":{\"input_tokens\":%zu,\"input_tokens_details\":{\"cached_tokens\":%zu,"
        "\"cache_write_tokens\":0},\"output_tokens\":%zu,\"output_tokens_details\":"
        "{\"reasoning_tokens\":%zu},\"total_tokens\":%zu}}",
        result->prompt_tokens, result->cached_tokens, result->count, result->reasoning_tokens,
        result->prompt_tokens + result->count);
}

// ---- Events ----

static void begin_event(const writer *w, const char *subject, const char *change)
{
    const char *dot = *change ? "." : "";

    td_write_format(
        w->out,
        "event: response.%s%s%s\ndata: {\"type\":\"response.%s%s%s\",\"sequence_number\":%zu",
        subject, dot, change, subject, dot, change, w->self->events++);
}

static void end_event(const writer *w)
{
    td_write(w->out, "}\n\n");
}

static void announce_start(const writer *w, const char *subject)
{
    begin_event(w, subject, "");
    td_write(w->out, ",\"response\":");
    begin_response(w, "in_progress");
    td_write(w->out, ",\"incomplete_details\":null,\"output\":[],\"usage\":null}");
    end_event(w);
}

static void announce_item(const writer *w, const output_item *item, bool is_done)
{
    begin_event(w, "output_item", is_done ? "done" : "added");
    td_write_format(w->out, ",\"output_index\":%zu,\"item\":", item->index);
    write_item(w, item, is_done);
    end_event(w);
}

static void write_place(const writer *w, const output_item *item)
{
    write_item_id(w, "item_id", item);
    td_write_format(w->out, ",\"output_index\":%zu%s", item->index,
                    item->kind == CALL ? "" : ",\"content_index\":0");
}

// A call has no parts.
static void announce_part(const writer *w, const output_item *item, const char *change)
{
    if (item->kind != CALL) {
        begin_event(w, "content_part", change);
        write_place(w, item);
        td_write(w->out, ",\"part\":");
        write_part(w, item);
        end_event(w);
    }
}

static void announce_text(const writer *w, const output_item *item, const char *change,
                          const char *key)
{
    begin_event(w, kinds[item->kind].text_name, change);
    write_place(w, item);
    write_text(w, key, item);
    end_event(w);
}

static void stream_item(const writer *w, const output_item *item)
{
    td_response *self = w->self;
    output_item news = *item;

    if (!self->is_item_open) {
        news.text.size = news.end_token = 0;
        announce_item(w, &news, false);
        announce_part(w, &news, "added");
        self->is_item_open = true;
        self->item_sent = self->logprobs_sent = 0;
    }
    if (item->text.size > self->item_sent) {
        news.text = (td_text){item->text.data + self->item_sent, item->text.size - self->item_sent};
        news.first_token = TD_MAX(item->first_token, self->logprobs_sent);
        news.end_token = item->end_token;
        announce_text(w, &news, "delta", "delta");
        self->item_sent = item->text.size;
        self->logprobs_sent = item->end_token;
    }
}

static void write_events(const writer *w)
{
    td_response *self = w->self;
    output_item item;

    if (self->events == 0) {
        announce_start(w, "created");
        announce_start(w, "in_progress");
    }
    for (; item_at(&item, w, self->item); self->item++) {
        stream_item(w, &item);
        if (!w->job->finished && !has_item(w, self->item + 1)) {
            return;
        }
        announce_text(w, &item, "done", kinds[item.kind].text_key);
        announce_part(w, &item, "done");
        announce_item(w, &item, true);
        self->is_item_open = false;
    }
    if (w->job->finished) {
        begin_event(w, is_cut_short(w) ? "incomplete" : "completed", "");
        td_write(w->out, ",\"response\":");
        write_finished_response(w);
        end_event(w);
    }
}

static void write_news(const writer *w)
{
    follow_first_message(w->self, &w->job->result);
    if (w->request->sends_events) {
        write_events(w);
    } else {
        write_finished_response(w);
        td_write(w->out, "\n");
    }
}

td_written td_write_response(td_buffer *out, td_http_request *request)
{
    td_response *self = request->state;
    const bool has_begun_lists = self->deferred.count > 0;
    td_choice *choice =
        has_begun_lists ? self->generation.choices : td_generation_next(&self->generation);

    if (!choice) {
        return TD_WROTE_NOTHING;
    }
    const writer w = {out, request, self, &choice->call->spec.job};

    if (!has_begun_lists) {
        write_news(&w);
    }
    if (!td_write_deferred(out, &self->deferred, request, w.job)) {
        request->splits_events = true;
        return TD_WROTE_PART;
    }
    td_generation_advance(request, choice);
    return self->generation.choices_written > 0 ? TD_WROTE_ALL : TD_WROTE_PART;
}

// The specification has the error's fields in the event itself, but OpenAI's clients raise an
// exception only if they are under `error`.
void td_write_response_failure(td_buffer *out, const td_http_request *request, td_text field)
{
    const td_response *self = request->state;

    td_write_format(out, "event: error\ndata: {\"type\":\"error\",\"sequence_number\":%zu,",
                    self->events);
    td_write_error_fields(out, &request->error, field);
    td_write(out, ",\"error\":{");
    td_write_error_fields(out, &request->error, field);
    td_write(out, "}}\n\n");
}
