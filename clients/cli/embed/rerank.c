// tensorctl rerank: prints a corpus's records in the order of their relevance to a query.
#include <math.h>
#include <stdlib.h>

#include "clients/cli/bulk/run.h"
#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/json_text.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

#define FEWEST_TO_PRUNE 1024

typedef struct {
    float score; // -inf for a bad line, which so comes last
    int64_t order;
    td_buffer record;
} candidate;

typedef struct {
    td_run run;
    tensord_rerank_options options;
    const char *query;
    int64_t top_n;
    float scores[TD_MOST_IN_BATCH]; // of the batch at hand, by item
    candidate *candidates;
    size_t count;
    size_t capacity;
} reranking;

static reranking *reranking_of(td_run *run)
{
    return TD_CONTAINER_OF(run, reranking, run);
}

// The daemon always truncates, and says which. Its refusal would fail the whole batch.
static tensord_status send_batch(tensord_call **call, td_queue *queue, const td_batch *batch,
                                 tensord_error *error)
{
    const reranking *self = TD_CONTAINER_OF(queue, reranking, run.queue);
    tensord_rerank_options options = self->options;
    tensord_prompt documents[TD_MOST_IN_BATCH];

    options.model = self->run.model;
    options.truncate = true;
    td_batch_prompts(documents, batch);
    return tensord_rerank(call, queue->client, tensord_text(self->query), documents, batch->texts,
                          &options, error);
}

static td_status begin(td_run *run, const tensord_value *model, const tensord_result *probe,
                       td_error *error)
{
    (void)model;
    return probe->truncated_count > 0 && !run->given.truncates
               ? td_fail(error, TD_TOO_LARGE,
                         "the query is longer than the %s tokens that the model takes. Shorten it, "
                         "or add --truncate",
                         td_count_text(run->context).text)
               : TD_OK;
}

static int best_first(const void *one, const void *other)
{
    const candidate *first = one;
    const candidate *second = other;

    if (first->score != second->score) {
        return first->score > second->score ? -1 : 1;
    }
    return first->order < second->order ? -1 : 1;
}

static void keep_first(reranking *self, size_t count)
{
    while (self->count > count) {
        td_buffer_free(&self->candidates[--self->count].record);
    }
}

static void keep_best(reranking *self)
{
    if (self->count > 0) {
        qsort(self->candidates, self->count, sizeof(candidate), best_first);
    }
    keep_first(self, self->top_n > 0 ? (size_t)self->top_n : self->count);
}

static td_status read_scores(reranking *self, const tensord_result *result, td_error *error)
{
    const size_t texts = td_queue_first(&self->run.queue)->texts;

    for (size_t i = 0; i < texts; i++) {
        if (result->ranking_count != texts || result->ranking[i].index >= texts) {
            return td_fail(error, TD_INTERNAL, "the daemon's reply lacks a document's score");
        }
        self->scores[result->ranking[i].index] = result->ranking[i].score;
    }
    return TD_OK;
}

static td_status add_candidate(td_run *run, const td_outcome *outcome, td_error *error)
{
    reranking *self = reranking_of(run);

    if (outcome->result && outcome->item == 0) {
        TD_TRY(read_scores(self, outcome->result, error));
    }
    if (self->top_n > 0 && self->count / 2 >= (size_t)TD_MAX(self->top_n, FEWEST_TO_PRUNE)) {
        keep_best(self);
    }
    if (!td_reserve(&self->candidates, &self->capacity, self->count + 1, sizeof(candidate))) {
        return td_fail_memory(error);
    }
    candidate *added = &self->candidates[self->count++];
    td_buffer *record = &added->record;

    *added = (candidate){outcome->problem ? -INFINITY : self->scores[outcome->item],
                         .order = run->good + run->bad};
    td_record_head(record, outcome->document, &run->style);
    if (outcome->problem) {
        td_record_error(record, outcome->problem);
    } else {
        td_write(record,
                 outcome->is_truncated ? "\"truncated\": true, \"score\": " : "\"score\": ");
        td_write_real(record, added->score);
        td_write(record, TD_RECORD_ENDING);
    }
    return record->failed ? td_fail_memory(error) : TD_OK;
}

static td_status print_all(td_run *run, td_error *error)
{
    reranking *self = reranking_of(run);

    keep_best(self);
    for (size_t i = 0; i < self->count; i++) {
        TD_TRY(td_output_write(&run->file, &self->candidates[i].record, true, error));
    }
    return TD_OK;
}

static bool parse(reranking *self, int *status, int argc, char **argv)
{
    td_run_settings *given = &self->run.given;
    const td_flag flags[] = {
        TD_CORPUS_FLAGS(given->corpus),
        {"top-n", "N", "Print only the N best", 'n', .count = &self->top_n},
        {"raw-scores", NULL, "Print the model's logits, without its activation",
         .on = &self->options.raw_scores},
        {"truncate", NULL, "Cut a pair that is too long, which is else a bad line",
         .on = &given->truncates},
        TD_MODEL_FLAGS(self->options),
        {"into", "NAME", "The field that gets the score (default: rerank)",
         .string = &given->corpus.into},
        TD_RUN_FLAGS(*given, "4096"),
        TD_CONNECT_FLAGS(given->connection),
    };
    const td_syntax syntax = {
        .usage = "QUERY [FILE]...",
        .about = "Scores each document of text files, JSON, CSV, folders, archives or standard\n"
                 "input against the query, and prints a line of JSON for each, best first.\n"
                 "A bad line is reported and comes last, and the exit status is then 3.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
        .given = &given->corpus.flags,
        .operands = &given->corpus.paths,
        .takes_first = true,
    };

    if (!td_flags_parse(&self->query, status, &syntax, argc, argv)) {
        return false;
    }
    if (!self->query ||
        td_utf8_valid_prefix(self->query, strlen(self->query)) < strlen(self->query)) {
        td_report(self->query ? "the query is not UTF-8" : "give a query, and then the files");
        return false;
    }
    given->model = self->options.model;
    given->corpus.operand = self->query;
    given->argument_size = strlen(self->query) + tensord_text(self->options.cache_salt).count;
    return true;
}

int td_rerank_command(int argc, char **argv)
{
    static const td_task task = {
        .name = "rerank",
        .verb = "ranked",
        .has_batches = true,
        .send = send_batch,
        .begin = begin,
        .write = add_candidate,
        .end = print_all,
    };
    reranking self = {
        .run = {.task = &task,
                .given = {.connection = TENSORD_CONNECT_DEFAULTS,
                          .corpus = {.has_header = true, .into = "rerank"},
                          .in_flight = 4096,
                          .line_numbers = true}},
        .options = TENSORD_RERANK_DEFAULTS,
    };
    int status;

    if (parse(&self, &status, argc, argv)) {
        status = td_run_corpus(&self.run);
    }
    keep_first(&self, 0);
    td_free(self.candidates);
    td_corpus_options_free(&self.run.given.corpus);
    return status;
}
