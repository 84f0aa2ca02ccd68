// Moves documents from the corpus, through the daemon, to the output.
#include "clients/cli/bulk/run.h"

#include <malloc.h>
#include <signal.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/wire/message.h"

#define FLUSH_SECONDS 0.05
#define MOST_IN_FLIGHT 1000000
#define REQUEST_OVERHEAD 256          // bytes of a request besides its strings
#define BATCH_SIZE ((size_t)64 << 10) // about a GPU's step
#define KEPT_MEMORY (32 << 20)
#define FEWEST_BATCHES 4 // in flight, so that the daemon always has the next

static tensord_client *interruptible;
static volatile sig_atomic_t is_interrupted;

static void interrupt(int signal_number)
{
    (void)signal_number;
    is_interrupted = true;
    tensord_interrupt(interruptible); // NOLINT(bugprone-signal-handler): it is made for this
}

static int fail(td_run *run, const td_error *error)
{
    const bool is_ours = error->status == TD_INTERNAL || error->status == TD_OUT_OF_MEMORY;

    td_progress_end(&run->progress, false);
    if (is_interrupted) {
        return TD_EXIT_INTERRUPTED;
    }
    td_report("%s", error->message);
    return is_ours ? TD_EXIT_FAILED : TD_EXIT_USAGE;
}

// ---- Before the first document ----

static size_t limit_of(const tensord_value *info, const char *name)
{
    const tensord_value *limits = tensord_value_find(info, "limits");
    const int64_t limit = tensord_value_integer(tensord_value_find(limits, name));

    return limit > 0 ? (size_t)TD_MIN(limit, UINT32_MAX) : UINT32_MAX;
}

static size_t longest_text(const td_run *run, const tensord_value *info)
{
    const size_t message =
        TD_MIN(limit_of(info, "max_message_size"), limit_of(info, "max_receive_memory"));
    const size_t overhead =
        REQUEST_OVERHEAD + tensord_text(run->model).count + run->given.argument_size;

    return message - TD_MIN(overhead, message);
}

static td_status adapt(td_run *run, const tensord_value *info, const tensord_value *model,
                       td_error *error)
{
    const td_text fingerprint = td_text_of(tensord_value_find(model, "fingerprint"));
    const td_text name = model              ? td_text_of(tensord_value_find(model, "name"))
                         : run->given.model ? td_text_from(run->given.model)
                                            : (td_text){0};
    const size_t in_flight = (size_t)run->given.in_flight;

    if (model && fingerprint.size == 0) {
        return td_fail(error, TD_INTERNAL, "the daemon gives its model no fingerprint; upgrade it");
    }
    run->fingerprint = td_format("%.*s", (int)fingerprint.size, fingerprint.data);
    run->model = name.data ? td_format("%.*s", (int)name.size, name.data) : NULL;
    run->context = tensord_value_integer(tensord_value_find(model, "context"));
    run->style.line_numbers = run->given.line_numbers;
    run->style.is_resumable = run->task->keep != NULL;
    td_record_set_model(&run->style, model);
    run->queue = (td_queue){
        .client = run->client,
        .send = run->task->send,
        .fingerprint = run->fingerprint,
        .most_documents = in_flight,
        .most_calls = TD_MIN(in_flight, limit_of(info, "max_open_calls")),
        .batch_documents = run->task->has_batches
                               ? TD_MIN(TD_DIVIDE_UP(in_flight, FEWEST_BATCHES), TD_MOST_IN_BATCH)
                               : 1,
        .batch_size = TD_MIN(BATCH_SIZE, longest_text(run, info)),
        .call_weight = run->task->has_batches ? 0 : run->given.argument_size,
        .text_weight = run->given.result_weight,
    };
    td_queue_start(&run->queue);
    return !run->fingerprint || (name.data && !run->model) ? td_fail_memory(error) : TD_OK;
}

// An empty text shows a mistake in the options once, and not as a fault of every line.
static int prepare(td_run *run, const tensord_value *info)
{
    const tensord_value *model = td_find_model_for(info, run->given.model, run->task->name);
    const tensord_result *probe;
    tensord_error failure;
    td_error error;

    if (adapt(run, info, model, &error)) {
        return fail(run, &error);
    }
    td_document *empty = td_document_copy(&(td_document){0});
    if (!empty || !td_queue_push(&run->queue, empty)) {
        (void)td_fail_memory(&error);
        return fail(run, &error);
    }
    if (td_queue_wait(&probe, &run->queue, &failure)) {
        return td_report_failure(&failure);
    }
    const bool failed = td_output_open(&run->file, run->given.output, run->task->verb, &error) ||
                        run->task->begin(run, model, probe, &error) ||
                        td_corpus_start(&run->corpus, longest_text(run, info), &error);
    td_queue_pop(&run->queue);
    return failed ? fail(run, &error) : TD_EXIT_OK;
}

// ---- Reading, and resuming ----

static void report_problem(td_run *run, const td_document *document, const char *problem)
{
    const char *name = document->file ? document->file : run->corpus.name;

    td_progress_end(&run->progress, false);
    if (document->origin == TD_FROM_FILE) {
        td_report("%s: %s", name, problem);
    } else {
        td_report("%s: line %lld: %s", name, (long long)document->line, problem);
    }
}

static td_status name_output(td_status status, const td_run *run, td_error *error)
{
    return status == TD_INVALID_ARGUMENT ? td_refuse_to_resume(run->file.name, error) : status;
}

// For a document whose record the output has. It takes the document over.
static td_status skip(td_run *run, td_document *document, td_stored stored, td_text tail,
                      td_error *error)
{
    run->progress.first = document->position; // so that the rate counts only new work
    td_progress_update(&run->progress, document->position);
    if (!td_record_is_error(tail)) {
        run->good++;
        return name_output(run->task->keep(run, document, stored, tail, error), run, error);
    }
    run->bad++;
    report_problem(run, document,
                   document->problem ? document->problem : "refused in an earlier run");
    td_free(document);
    return TD_OK;
}

// Ends the resuming, unless the output has the document's record.
static td_status find_stored(td_stored *stored, td_text *tail, td_run *run,
                             const td_document *document, td_error *error)
{
    *stored = TD_STORED_NOTHING;
    if (run->style.stamp.size == 0 &&
        !td_record_stamp(&run->style, &run->given.corpus,
                         document ? document->origin : TD_FROM_LINE)) {
        return td_fail_memory(error);
    }
    if (!run->file.is_resuming) {
        return TD_OK;
    }
    TD_TRY(td_output_match(stored, tail, &run->file, document, &run->style, error));
    if (*stored != TD_STORED_NOTHING) {
        return TD_OK;
    }
    TD_TRY(name_output(run->task->resume(run, error), run, error));
    return td_output_continue(&run->file, error);
}

// Takes the document over. It is NULL after the last.
static td_status admit(td_run *run, td_document *document, td_error *error)
{
    td_stored stored;
    td_text tail;
    const td_status status = find_stored(&stored, &tail, run, document, error);

    if (status != TD_OK || !document) {
        td_free(document);
        return status;
    }
    if (stored != TD_STORED_NOTHING) {
        return skip(run, document, stored, tail, error);
    }
    return td_queue_push(&run->queue, document) ? TD_OK : td_fail_memory(error);
}

// A failure of the input goes into `ending`, so that the documents before it get their records.
static td_status fill(td_read *read, td_error *ending, td_run *run, td_error *error)
{
    while (*read != TD_READ_END && td_queue_has_room(&run->queue) && !is_interrupted) {
        const bool is_idle = *read == TD_READ_STARVED && run->queue.count == 0;
        td_document *document;

        if (is_idle) {
            TD_TRY(td_output_flush(&run->file, error));
        }
        if (td_corpus_next(read, &document, &run->corpus, is_idle, ending) != TD_OK) {
            break;
        }
        if (*read == TD_READ_ITEM || *read == TD_READ_END) {
            TD_TRY(admit(run, document, error));
        } else if (*read == TD_READ_STARVED && run->queue.count > 0) {
            break;
        }
    }
    return TD_OK;
}

// ---- Results ----

// Whether our model refused this call for good: not another model, nor the whole connection.
static bool is_refusal(td_run *run, tensord_status status)
{
    const tensord_result *info;
    tensord_call *call = NULL;
    bool goes_on = (status == TENSORD_TOO_LARGE || status == TENSORD_INVALID_ARGUMENT ||
                    status == TENSORD_UNSUPPORTED) &&
                   !tensord_info(&call, run->client, false, NULL) &&
                   !tensord_wait(&info, call, NULL);

    if (goes_on) {
        const tensord_value *model = td_find_model(info->value, run->model);
        goes_on =
            td_text_equals(td_text_of(tensord_value_find(model, "fingerprint")), run->fingerprint);
    }
    tensord_release(call);
    return goes_on;
}

// `refusal` is NULL where there is a result.
static td_status write_records(td_run *run, const td_batch *batch, const tensord_result *result,
                               const char *refusal, td_error *error)
{
    td_error too_long;
    size_t item = 0;
    size_t cut = 0;

    TD_LIST_EACH (link, &batch->documents) {
        const td_document *document = td_document_of(link);
        td_outcome outcome = {document, document->problem ? document->problem : refusal, result,
                              .item = item};

        outcome.is_truncated =
            !outcome.problem && cut < result->truncated_count && result->truncated[cut] == item;
        cut += outcome.is_truncated;
        item += !document->problem;
        if (outcome.is_truncated && !run->given.truncates) {
            td_error_set(&too_long, TD_TOO_LARGE,
                         "longer than the %s tokens that the model takes. Shorten it, or add "
                         "--truncate",
                         td_count_text(run->context).text);
            outcome.problem = too_long.message;
        }
        if (outcome.problem) {
            report_problem(run, document, outcome.problem);
        }
        *(outcome.problem ? &run->bad : &run->good) += 1;
        TD_TRY(run->task->write(run, &outcome, error));
    }
    return TD_OK;
}

static td_status write_batch(td_run *run, const td_batch *batch, const tensord_result *result,
                             const char *refusal, td_error *error)
{
    td_buffer_truncate(&run->lines, 0);
    TD_TRY(write_records(run, batch, result, refusal, error));
    run->tokens += result && run->task->has_batches ? (int64_t)result->prompt_tokens : 0;
    if (run->task->commit) {
        TD_TRY(run->task->commit(run, error));
    }
    TD_TRY(td_output_write(&run->file, &run->lines, !run->given.prints_text, error));

    const double now = td_seconds();
    if (now - run->flushed < FLUSH_SECONDS) {
        return TD_OK;
    }
    run->flushed = now;
    td_progress_update(&run->progress, td_document_of(batch->documents.previous)->position);
    return td_output_flush(&run->file, error);
}

// A failure that might pass ends the run, so that the output never records an accident.
static int finish_first(td_run *run)
{
    const td_batch *batch = td_queue_first(&run->queue);
    const tensord_result *result;
    tensord_error failure;
    td_error error;

    const tensord_status status = td_queue_wait(&result, &run->queue, &failure);
    if (status == TENSORD_INTERRUPTED) {
        return TD_EXIT_INTERRUPTED;
    }
    if (status != TENSORD_OK && !is_refusal(run, status)) {
        report_problem(run, td_document_of(batch->documents.next), failure.message);
        return TD_EXIT_FAILED;
    }
    if (status != TENSORD_OK && batch->texts > 1) {
        (void)td_fail_memory(&error);
        return td_queue_split_first(&run->queue) ? TD_EXIT_OK : fail(run, &error);
    }
    if (write_batch(run, batch, result, status == TENSORD_OK ? NULL : failure.message, &error)) {
        return fail(run, &error);
    }
    td_queue_pop(&run->queue);
    return TD_EXIT_OK;
}

static int move_all(td_run *run)
{
    td_read read = TD_READ_SOON;
    td_error ending = {TD_OK};
    int status = TD_EXIT_OK;
    td_error error;

    while (status == TD_EXIT_OK && (read != TD_READ_END || run->queue.count > 0)) {
        if (fill(&read, &ending, run, &error)) {
            return fail(run, &error);
        }
        if (is_interrupted) {
            return TD_EXIT_INTERRUPTED;
        }
        status = run->queue.count > 0 ? finish_first(run) : TD_EXIT_OK;
    }
    if (status != TD_EXIT_OK) {
        return status;
    }
    td_corpus_stop(&run->corpus);
    td_progress_end(&run->progress, false);
    if (ending.status != TD_OK) {
        status = fail(run, &ending);
        if (ending.message[strlen(ending.message) - 1] == ':') {
            td_report_command(&run->corpus.command);
        }
        return status;
    }
    return (run->task->end && run->task->end(run, &error)) || td_output_flush(&run->file, &error)
               ? fail(run, &error)
               : TD_EXIT_OK;
}

// ---- The run ----

static void summarize(td_run *run, double seconds)
{
    fprintf(stderr, "%s document%s", td_count_text(run->good).text, td_plural(run->good));
    if (run->task->summarize) {
        run->task->summarize(run, stderr);
    }
    fprintf(stderr, "; %.1f s, %s tokens/s", seconds,
            td_count_text((int64_t)((double)run->tokens / TD_MAX(seconds, 1e-6))).text);
    if (run->file.kept_lines > 0) {
        fprintf(stderr, "; resumed after %s", td_count_text(run->file.kept_lines).text);
    }
    fputc('\n', stderr);
}

static int work(td_run *run)
{
    const td_run_settings *given = &run->given;
    const bool shares_terminal = run->file.is_terminal && run->style.is_resumable;

    run->progress = td_progress_start(run->corpus.name, 0, run->corpus.files.size,
                                      given->quiet || shares_terminal);
    const int status = move_all(run);
    td_progress_end(&run->progress, false);

    if (status != TD_EXIT_OK) {
        if (given->output && status != TD_EXIT_USAGE) {
            td_report("stopped. The same command resumes %s",
                      given->other_output ? given->other_output : given->output);
        }
        return status;
    }
    if (!given->quiet) {
        summarize(run, td_seconds() - run->progress.started);
    }
    if (run->bad > 0) {
        td_report("%s line%s could not be %s", td_count_text(run->bad).text, td_plural(run->bad),
                  run->task->verb);
    }
    if (run->corpus.command.size > 0) {
        td_report("this command reads the first file that needs another program:");
        td_report_command(&run->corpus.command);
    }
    return run->bad > 0 ? TD_EXIT_BAD_LINES : TD_EXIT_OK;
}

static int connect_and_work(td_run *run)
{
    // A second Ctrl-C ends the process at once.
    const struct sigaction action = {.sa_handler = interrupt,
                                     .sa_flags = SA_RESTART | SA_RESETHAND};
    const tensord_result *info;
    struct sigaction previous;
    tensord_error failure;
    tensord_call *call;

    run->given.connection.spin_us = 0; // with a deep pipeline, polling only takes the daemon's time
    if (td_connect(&run->client, &run->given.connection, &failure) != TENSORD_OK) {
        return td_report_failure(&failure);
    }
    interruptible = run->client;
    sigaction(SIGINT, &action, &previous);

    int status = td_info_with_model(&info, &call, run->client, run->given.model, &failure)
                     ? td_report_failure(&failure)
                     : prepare(run, info->value);
    if (status == TD_EXIT_OK) {
        status = work(run);
    }
    sigaction(SIGINT, &previous, NULL);
    td_queue_free(&run->queue);
    tensord_close(run->client);
    return status;
}

static td_status open_corpus(td_run *run, td_error *error)
{
    td_run_settings *given = &run->given;

    if (given->in_flight < 1 || given->in_flight > MOST_IN_FLIGHT) {
        return td_fail(error, TD_INVALID_ARGUMENT, "--in-flight takes 1 to 1,000,000");
    }
    given->output = given->output && strcmp(given->output, "-") == 0 ? NULL : given->output;
    given->corpus.command = run->task->name;
    TD_TRY(td_corpus_options_settle(&given->corpus, error));
    return td_corpus_open(&run->corpus, &given->corpus,
                          (const char *[]){given->output, given->other_output, NULL}, error);
}

int td_run_corpus(td_run *run)
{
    td_error error;

    // Else malloc hands each large reply's pages back, and the faults take a third of the time.
    mallopt(M_MMAP_THRESHOLD, KEPT_MEMORY);
    mallopt(M_TRIM_THRESHOLD, KEPT_MEMORY);

    int status = open_corpus(run, &error) ? fail(run, &error) : connect_and_work(run);

    if (td_output_close(&run->file, &error) && status != TD_EXIT_FAILED) {
        status = fail(run, &error);
    }
    td_corpus_close(&run->corpus);
    td_record_style_free(&run->style);
    td_buffer_free(&run->lines);
    td_free(run->model);
    td_free(run->fingerprint);
    return status;
}
