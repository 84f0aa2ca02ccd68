// Sends documents to be scored, writes their scores, and adds them up.
#include "clients/cli/score/task.h"

#include <math.h>

#include "clients/cli/output.h"
#include "clients/cli/score/recheck.h"
#include "clients/cli/score/surprisal.h"
#include "proto/core/alloc.h"

typedef struct {
    td_run run;
    tensord_score_options options;
    bool per_token;
    bool has_color;
    td_recheck recheck;
    td_score_totals totals; // with those that the output held already
} scoring;

static scoring *scoring_of(td_run *run)
{
    return TD_CONTAINER_OF(run, scoring, run);
}

static tensord_prompt prompt_of(td_text text)
{
    return (tensord_prompt){.text = text.data, .count = text.size};
}

static tensord_status send_document(tensord_call **call, td_queue *queue, const td_batch *batch,
                                    tensord_error *error)
{
    const scoring *self = TD_CONTAINER_OF(queue, scoring, run.queue);
    const td_document *document = td_document_of(batch->documents.next);
    tensord_score_options options = self->options;

    options.model = self->run.model;
    options.packed = true;
    if (document->context.size > 0) {
        options.context = prompt_of(document->context);
    }
    if (document->messages.size > 0) {
        tensord_conversation conversation = TENSORD_CONVERSATION_DEFAULTS;

        conversation.messages_json = document->messages.data;
        conversation.tools = document->tools.size > 0 ? document->tools.data : NULL;
        options.bos = false; // the template says how a conversation starts
        return tensord_score_chat(call, queue->client, &conversation, &options, error);
    }
    return tensord_score(call, queue->client, prompt_of(document->text), &options, error);
}

static size_t steering_bytes(const tensord_score_options *options)
{
    return options->steering ? options->steering->width * sizeof(float) : 0;
}

static td_status begin(td_run *run, const tensord_value *model, const tensord_result *probe,
                       td_error *error)
{
    scoring *self = scoring_of(run);
    const tensord_score_options *options = &self->options;
    td_buffer *settings = &run->style.options;

    (void)probe;
    (void)error;
    td_add_text_setting(settings, "context", options->context.text);
    td_add_count_setting(settings, "bos", options->bos);
    td_add_count_setting(settings, "no_special", !options->special);
    td_add_count_setting(settings, "no_add_special_tokens", !options->add_special_tokens);
    td_add_count_setting(settings, "stride", options->stride);
    td_add_count_setting(settings, "top_logprobs", options->top_logprobs);
    td_add_count_setting(settings, "stats", options->stats);
    td_add_count_setting(settings, "per_token", self->per_token);
    if (options->steering) {
        td_write(settings, "steering");
        td_buffer_append(settings, &options->steering->layer, sizeof options->steering->layer);
        td_buffer_append(settings, options->steering->vector, steering_bytes(options));
    }
    self->recheck = td_recheck_start(&run->queue, model);
    return TD_OK;
}

static td_status write_record(td_run *run, const td_outcome *outcome, td_error *error)
{
    scoring *self = scoring_of(run);
    const tensord_result *result = outcome->result;

    (void)error;
    if (!run->given.prints_text) {
        td_record_head(&run->lines, outcome->document, &run->style);
    }
    if (outcome->problem) {
        if (!run->given.prints_text) {
            td_record_error(&run->lines, outcome->problem);
        }
        return TD_OK;
    }
    if (run->given.prints_text) {
        td_surprisal_text(&run->lines, outcome->document->text, result, self->has_color);
    } else {
        td_write_scores(&run->lines, result, self->per_token);
    }
    run->tokens += (int64_t)result->count;
    self->totals.count += (int64_t)result->count;
    self->totals.total += result->total;
    return TD_OK;
}

static td_status keep(td_run *run, td_document *document, td_stored stored, td_text tail,
                      td_error *error)
{
    scoring *self = scoring_of(run);
    td_score_totals record;

    if (!td_read_totals(&record, tail)) {
        td_free(document);
        return td_fail(error, TD_INVALID_ARGUMENT, "its line %s is damaged",
                       td_count_text(run->file.kept_lines).text);
    }
    self->totals.count += record.count;
    self->totals.total += record.total;
    if (stored == TD_STORED_UNCHECKED) {
        return td_recheck_add(&self->recheck, document, record, run->file.kept_lines, error);
    }
    td_free(document);
    return TD_OK;
}

static td_status resume(td_run *run, td_error *error)
{
    return td_recheck_finish(&scoring_of(run)->recheck, error);
}

static td_status end(td_run *run, td_error *error)
{
    if (scoring_of(run)->has_color && !run->given.quiet) {
        TD_TRY(td_output_flush(&run->file, error));
        td_buffer_truncate(&run->lines, 0);
        td_surprisal_legend(&run->lines);
        fwrite(run->lines.data, 1, run->lines.size, stderr);
    }
    return TD_OK;
}

static void summarize(td_run *run, FILE *out)
{
    const td_score_totals *totals = &scoring_of(run)->totals;

    fprintf(out, ", %s token%s", td_count_text(totals->count).text, td_plural(totals->count));
    if (totals->count > 0) {
        fprintf(out, ", perplexity %.6g", exp(-totals->total / (double)totals->count));
    }
}

int td_score_corpus(const td_run_settings *given, const tensord_score_options *options,
                    bool per_token)
{
    static const td_task task = {
        .name = "score",
        .verb = "scored",
        .send = send_document,
        .begin = begin,
        .write = write_record,
        .keep = keep,
        .resume = resume,
        .end = end,
        .summarize = summarize,
    };
    scoring self = {
        .run = {.task = &task, .given = *given},
        .options = *options,
        .per_token = per_token,
        .has_color = given->prints_text && td_wants_color(),
    };

    self.run.given.corpus.takes_messages = !given->prints_text;
    self.run.given.model = options->model;
    self.run.given.argument_size =
        options->context.count + tensord_text(options->cache_salt).count + steering_bytes(options);
    self.run.given.result_weight = (size_t)options->top_logprobs;

    const int status = td_run_corpus(&self.run);
    td_recheck_free(&self.recheck);
    return status;
}
