// Moves documents from the corpus, through the daemon, to the output.
#include "clients/cli/score/run.h"

#include <math.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/corpus/corpus.h"
#include "clients/cli/output.h"
#include "clients/cli/progress.h"
#include "clients/cli/score/output_file.h"
#include "clients/cli/score/queue.h"
#include "clients/cli/score/recheck.h"
#include "clients/cli/score/surprisal.h"
#include "proto/core/alloc.h"
#include "proto/wire/message.h"

#define FLUSH_SECONDS 0.05
#define REQUEST_OVERHEAD 256 // bytes of a score request besides its strings

typedef struct {
    const td_score_settings *given;
    tensord_client *client;
    tensord_score_options options;
    char *model;
    char *fingerprint;
    td_corpus corpus;
    td_score_queue queue;
    td_record_style style;
    td_score_file file;
    td_recheck recheck;
    td_buffer line;
    td_progress progress;
    td_score_totals earlier; // what the output held already
    td_score_totals added;
    bool has_color;
    double flushed;
} run;

static tensord_client *interruptible;
static volatile sig_atomic_t is_interrupted;

static void interrupt(int signal_number)
{
    (void)signal_number;
    is_interrupted = true;
    tensord_interrupt(interruptible); // NOLINT(bugprone-signal-handler): it is made for this
}

static int fail(run *self, const td_error *error)
{
    const bool is_ours = error->status == TD_INTERNAL || error->status == TD_OUT_OF_MEMORY;

    td_progress_end(&self->progress, false);
    if (is_interrupted) {
        return TD_EXIT_INTERRUPTED;
    }
    td_report("%s", error->message);
    td_report_command(&self->corpus.command);
    return is_ours ? TD_EXIT_FAILED : TD_EXIT_USAGE;
}

// ---- Before the first document ----

static size_t limit_of(const tensord_value *info, const char *name)
{
    const tensord_value *limits = tensord_value_find(info, "limits");
    const int64_t limit = tensord_value_integer(tensord_value_find(limits, name));

    return limit > 0 ? (size_t)TD_MIN(limit, UINT32_MAX) : UINT32_MAX;
}

// Calls name their model, since the default one changes when it is unloaded.
static td_status adapt(run *self, const tensord_value *info, td_error *error)
{
    const td_score_settings *given = self->given;
    const tensord_value *model = td_find_model(info, given->options.model);
    const td_text fingerprint = td_text_of(tensord_value_find(model, "fingerprint"));
    const td_text name = td_text_of(tensord_value_find(model, "name"));
    const size_t message =
        TD_MIN(limit_of(info, "max_message_size"), limit_of(info, "max_receive_memory"));
    const size_t overhead = REQUEST_OVERHEAD + name.size + given->options.context.count +
                            tensord_text(given->options.cache_salt).count;
    const size_t calls = TD_MIN((size_t)given->in_flight, limit_of(info, "max_open_calls"));

    if (model && fingerprint.size == 0) {
        return td_fail(error, TD_INTERNAL, "the daemon gives its model no fingerprint; upgrade it");
    }
    self->options = given->options;
    self->fingerprint = td_format("%.*s", (int)fingerprint.size, fingerprint.data);
    if (model) {
        self->options.model = self->model = td_format("%.*s", (int)name.size, name.data);
    }
    self->corpus.lines.longest = message - TD_MIN(overhead, message);
    self->recheck = td_recheck_start(&self->queue, model);
    if (!td_score_queue_init(&self->queue, self->client, &self->options, self->fingerprint,
                             calls) ||
        !td_record_set_model(&self->style, model) || !self->fingerprint ||
        (model && !self->model)) {
        return td_fail_memory(error);
    }
    return TD_OK;
}

// Scoring an empty text shows a mistake in the options once, and not as a fault of every line.
static int prepare(run *self)
{
    const tensord_result *result;
    tensord_error failure;
    tensord_call *call;
    td_error error;

    if (tensord_submit(&call, self->client, "info", NULL, 0, &failure) ||
        tensord_wait(&result, call, &failure)) {
        return td_report_failure(&failure);
    }
    if (adapt(self, result->value, &error)) {
        return fail(self, &error);
    }
    tensord_release(call);

    td_score_queue_push(&self->queue, (td_document){.text = {"", 0}});
    if (td_score_queue_wait(&result, &self->queue, &failure)) {
        return td_report_failure(&failure);
    }
    td_score_queue_pop(&self->queue);
    return td_score_file_open(&self->file, self->given->output, &error) ? fail(self, &error)
                                                                        : TD_EXIT_OK;
}

// ---- Documents ----

static void report_bad_line(run *self, const td_document *document, const char *problem)
{
    td_progress_end(&self->progress, false);
    td_report("%s: line %lld: %s", self->corpus.lines.name, (long long)document->line, problem);
}

// For a document whose record the output has. It takes the document over.
static td_status skip(run *self, td_document document, td_stored stored, td_score_totals record,
                      td_error *error)
{
    if (record.bad > 0) {
        report_bad_line(self, &document,
                        document.problem ? document.problem : "refused in an earlier run");
    }
    self->earlier.scored += record.scored;
    self->earlier.bad += record.bad;
    self->earlier.count += record.count;
    self->earlier.total += record.total;
    self->progress.first = document.position; // so that the rate counts only new work
    td_progress_update(&self->progress, document.position);

    if (stored == TD_STORED_UNCHECKED) {
        return td_recheck_add(&self->recheck, document, record, self->file.kept_lines, error);
    }
    td_document_free(&document);
    return TD_OK;
}

static td_status name_output(td_status status, const run *self, td_error *error)
{
    return status == TD_INVALID_ARGUMENT ? td_score_file_refuse(&self->file, error) : status;
}

// Takes the document over if the output has its record. It is NULL after the last.
static td_status resume(bool *is_done, run *self, td_document *document, td_error *error)
{
    td_stored stored;
    td_score_totals record;

    TD_TRY(td_score_file_match(&stored, &record, &self->file, document, &self->style, error));
    if (document && stored != TD_STORED_NOTHING) {
        *is_done = true;
        return name_output(skip(self, *document, stored, record, error), self, error);
    }
    TD_TRY(name_output(td_recheck_finish(&self->recheck, error), self, error));
    return td_score_file_continue(&self->file, error);
}

// Queues the document, unless the output has its record. It is NULL after the last.
static td_status admit(run *self, td_document *document, td_error *error)
{
    td_status status = TD_OK;
    bool is_done = false;

    // The first document has settled the format.
    if (self->style.stamp.size == 0 &&
        !td_record_stamp(&self->style, &self->corpus.options, &self->options)) {
        status = td_fail_memory(error);
    } else if (self->file.is_resuming) {
        status = resume(&is_done, self, document, error);
    }
    if (document && !is_done && status == TD_OK) {
        td_score_queue_push(&self->queue, *document);
    } else if (document && !is_done) {
        td_document_free(document);
    }
    return status;
}

static td_status fill(td_read *read, run *self, td_error *error)
{
    while (*read != TD_READ_END && td_score_queue_has_room(&self->queue) && !is_interrupted) {
        td_document document;

        TD_TRY(td_corpus_next(read, &document, &self->corpus, error));
        if (*read == TD_READ_LATER) {
            break;
        }
        TD_TRY(admit(self, *read == TD_READ_ITEM ? &document : NULL, error));
    }
    return TD_OK;
}

// `result` is NULL where there is a problem.
static td_status write_document(run *self, const td_document *document,
                                const tensord_result *result, const char *problem, td_error *error)
{
    td_buffer_truncate(&self->line, 0);
    if (!self->given->color) {
        td_record_head(&self->line, document, &self->style);
        if (result) {
            td_record_scores(&self->line, result, &self->style);
        } else {
            td_record_error(&self->line, problem);
        }
    } else if (result) {
        td_surprisal_text(&self->line, document->text, result, self->has_color);
    }
    TD_TRY(td_score_file_write(&self->file, &self->line, !self->given->color, error));

    const double now = td_seconds();
    if (now - self->flushed < FLUSH_SECONDS) {
        return TD_OK;
    }
    self->flushed = now;
    td_progress_update(&self->progress, document->position);
    return td_score_file_flush(&self->file, error);
}

// Whether our model refused this document for good: not another model, nor the whole connection.
static bool is_refusal(run *self, tensord_status status)
{
    const tensord_result *info;
    tensord_call *call = NULL;
    bool goes_on = (status == TENSORD_TOO_LARGE || status == TENSORD_INVALID_ARGUMENT) &&
                   !tensord_submit(&call, self->client, "info", NULL, 0, NULL) &&
                   !tensord_wait(&info, call, NULL);

    if (goes_on) {
        const tensord_value *model = td_find_model(info->value, self->model);
        goes_on =
            td_text_equals(td_text_of(tensord_value_find(model, "fingerprint")), self->fingerprint);
    }
    tensord_release(call);
    return goes_on;
}

// A failure that might pass ends the run, so that the output never records an accident.
static int finish_first(run *self)
{
    const td_document *document = td_score_queue_first(&self->queue);
    const tensord_result *result;
    tensord_error failure;
    td_error error;

    const tensord_status status = td_score_queue_wait(&result, &self->queue, &failure);
    if (status == TENSORD_INTERRUPTED) {
        return TD_EXIT_INTERRUPTED;
    }
    if (status != TENSORD_OK && !is_refusal(self, status)) {
        report_bad_line(self, document, failure.message);
        return TD_EXIT_FAILED;
    }

    const char *problem = status != TENSORD_OK ? failure.message : document->problem;
    if (result) {
        self->added.scored++;
        self->added.count += (int64_t)result->count;
        self->added.total += result->total;
    } else {
        self->added.bad++;
        report_bad_line(self, document, problem);
    }
    if (write_document(self, document, result, problem, &error)) {
        return fail(self, &error);
    }
    td_score_queue_pop(&self->queue);
    return TD_EXIT_OK;
}

static int score_all(run *self)
{
    td_read read = TD_READ_LATER;
    int status = TD_EXIT_OK;
    td_error error;

    while (status == TD_EXIT_OK) {
        if (fill(&read, self, &error)) {
            return fail(self, &error);
        }
        if (is_interrupted) {
            return TD_EXIT_INTERRUPTED;
        }
        if (self->queue.count > 0) {
            status = finish_first(self);
        } else if (td_score_file_flush(&self->file, &error)) {
            return fail(self, &error);
        } else if (read == TD_READ_END) {
            break;
        } else {
            td_corpus_wait(&self->corpus);
        }
    }
    return status;
}

// ---- The run ----

static const char *plural(int64_t count)
{
    return count == 1 ? "" : "s";
}

static void summarize(run *self, double seconds)
{
    const int64_t documents = self->earlier.scored + self->added.scored;
    const int64_t count = self->earlier.count + self->added.count;

    if (self->has_color) {
        td_buffer_truncate(&self->line, 0);
        td_surprisal_legend(&self->line);
        fwrite(self->line.data, 1, self->line.size, stderr);
    }
    fprintf(stderr, "%s document%s, %s token%s", td_count_text(documents).text, plural(documents),
            td_count_text(count).text, plural(count));
    if (count > 0) {
        fprintf(stderr, ", perplexity %.6g",
                exp(-(self->earlier.total + self->added.total) / (double)count));
    }
    fprintf(stderr, "; %.1f s, %s tokens/s", seconds,
            td_count_text((int64_t)((double)self->added.count / TD_MAX(seconds, 1e-6))).text);
    if (self->file.kept_lines > 0) {
        fprintf(stderr, "; resumed after %s", td_count_text(self->file.kept_lines).text);
    }
    fputc('\n', stderr);
}

static int score(run *self)
{
    const td_score_settings *given = self->given;
    const bool shares_terminal = self->file.is_terminal;

    self->progress = td_progress_start(self->corpus.lines.name, 0, self->corpus.size,
                                       given->quiet || shares_terminal);
    const int status = score_all(self);
    const int64_t bad = self->earlier.bad + self->added.bad;
    td_progress_end(&self->progress, false);

    if (status != TD_EXIT_OK) {
        if (given->output && status != TD_EXIT_USAGE) {
            td_report("stopped. The same command resumes %s", given->output);
        }
        return status;
    }
    if (!given->quiet) {
        summarize(self, td_seconds() - self->progress.started);
    }
    if (bad > 0) {
        td_report("%s line%s could not be scored", td_count_text(bad).text, plural(bad));
    }
    if (td_corpus_suggest_encoding(&self->corpus)) {
        td_report("if %s is Windows-1252, this command scores all of it:", self->corpus.lines.name);
        td_report_command(&self->corpus.command);
    }
    return bad > 0 ? TD_EXIT_BAD_LINES : TD_EXIT_OK;
}

static int connect_and_score(run *self)
{
    // A second Ctrl-C ends the process at once.
    const struct sigaction action = {.sa_handler = interrupt,
                                     .sa_flags = SA_RESTART | SA_RESETHAND};
    struct sigaction previous;
    tensord_error failure;

    if (td_connect(&self->client, &self->given->connection, &failure) != TENSORD_OK) {
        return td_report_failure(&failure);
    }
    interruptible = self->client;
    sigaction(SIGINT, &action, &previous);
    int status = prepare(self);
    if (status == TD_EXIT_OK) {
        status = score(self);
    }
    sigaction(SIGINT, &previous, NULL);
    td_recheck_free(&self->recheck);
    td_score_queue_free(&self->queue);
    tensord_close(self->client);
    return status;
}

int td_score_run(const td_score_settings *given)
{
    run self = {
        .given = given,
        .style = {.per_token = given->per_token,
                  .line_numbers = given->line_numbers,
                  .has_lines = given->corpus.format != TD_CORPUS_WHOLE},
        .has_color = given->color && td_wants_color(),
    };
    td_error error;

    int status = td_corpus_open(&self.corpus, &given->corpus, &error) ? fail(&self, &error)
                                                                      : connect_and_score(&self);
    if (td_score_file_close(&self.file, &error) && status != TD_EXIT_FAILED) {
        status = fail(&self, &error);
    }
    td_corpus_close(&self.corpus);
    td_record_style_free(&self.style);
    td_buffer_free(&self.line);
    td_free(self.model);
    td_free(self.fingerprint);
    return status;
}
