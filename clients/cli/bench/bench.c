// tensorctl bench: for each number of streams, a warm-up and then a timed run.
#include <math.h>
#include <signal.h>
#include <stdlib.h>

#include "clients/cli/bench/plan.h"
#include "clients/cli/bench/table.h"
#include "clients/cli/commands.h"
#include "clients/cli/figures.h"
#include "clients/cli/output.h"

#define REDRAW_SECONDS 0.2
#define CLEAR_LINE "\r\033[K"

typedef struct {
    td_bench_plan plan;
    json_t *report;
    bool shows_progress;
    bool has_failures;
} bench;

static atomic_bool is_interrupted;

static void interrupt(int signal_number)
{
    (void)signal_number;
    is_interrupted = true;
}

static int fail(const td_error *error)
{
    td_report("%s", error->message);
    return TD_EXIT_FAILED;
}

// Waits for the run's end or for Ctrl-C. Returns whether it ended.
static bool watch(double *seconds, const bench *self, td_bench_streams *load,
                  const td_bench_stats *stats, const char *title)
{
    double drawn = 0;
    bool has_ended;

    while (!(has_ended = td_bench_streams_poll(seconds, load)) && !is_interrupted) {
        if (self->shows_progress && *seconds - drawn >= REDRAW_SECONDS) {
            // With wrapping off, since a line that wraps would scroll.
            fprintf(stderr,
                    CLEAR_LINE "\033[?7l%s: %.0f s, %s calls, %s errors, %s tokens/s\033[?7h",
                    title, *seconds, td_count_text(stats->calls).text,
                    td_count_text(stats->failures).text,
                    td_figure_text((double)stats->tokens / *seconds, TD_UNIT_RATE).text);
            drawn = *seconds;
        }
    }
    if (self->shows_progress) {
        fputs(CLEAR_LINE, stderr);
    }
    return has_ended;
}

static int add_run(bench *self, td_bench_stats *stats, int64_t streams, double seconds)
{
    json_t *run = td_bench_stats_figures(stats, streams, seconds);

    if (json_array_append_new(json_object_get(self->report, "runs"), run) != 0) {
        td_report("out of memory");
        return TD_EXIT_FAILED;
    }
    if (!self->plan.json) {
        td_bench_print_row(self->report, run);
    }
    return TD_EXIT_OK;
}

// Prints what is still to be printed, and returns the status to exit with.
static int finish(bench *self, int status)
{
    if (status == TD_EXIT_INTERRUPTED) {
        json_object_set_new(self->report, "interrupted", json_true());
        td_report("interrupted");
    }
    if (self->plan.json && td_print_document(self->report) != TD_EXIT_OK) {
        return TD_EXIT_FAILED;
    }
    return status == TD_EXIT_OK && self->has_failures ? TD_EXIT_FAILED_CALLS : status;
}

// Anything but TD_EXIT_OK ends the test.
static int run(bench *self, td_bench_streams *load, int64_t streams, bool is_warmup)
{
    const td_bench_plan *plan = &self->plan;
    td_bench_stats *stats = td_bench_stats_new();
    td_error error;
    double seconds;
    char title[64];

    if (!stats) {
        td_report("out of memory");
        return TD_EXIT_FAILED;
    }
    if (td_bench_streams_start(load, stats, is_warmup ? plan->warmup * streams : plan->calls,
                               is_warmup ? INFINITY : plan->seconds, &error) != TD_OK) {
        td_bench_stats_free(stats);
        return fail(&error);
    }
    snprintf(title, sizeof title, "%s%s stream%s", is_warmup ? "warming up " : "",
             td_count_text(streams).text, streams == 1 ? "" : "s");

    const bool has_ended = watch(&seconds, self, load, stats, title);
    int status = is_warmup ? TD_EXIT_OK : add_run(self, stats, streams, seconds);
    td_bench_stats_report_errors(stats, title);
    if (!has_ended) {
        exit(finish(self, TD_EXIT_INTERRUPTED)); // from here, as the streams still use all of this
    }
    self->has_failures |= stats->failures > 0;
    if (is_interrupted) {
        status = TD_EXIT_INTERRUPTED;
    } else if (stats->calls == 0) {
        td_report("%s: no call succeeded", title);
        status = TD_EXIT_FAILED;
    }
    td_bench_stats_free(stats);
    return status;
}

static int measure(bench *self, int64_t streams)
{
    td_bench_streams *load;
    td_error error;

    if (td_bench_streams_new(&load, &self->plan.workload, (size_t)streams, &error) != TD_OK) {
        return fail(&error);
    }
    int status = self->plan.warmup > 0 ? run(self, load, streams, true) : TD_EXIT_OK;
    if (status == TD_EXIT_OK) {
        status = run(self, load, streams, false);
    }
    td_bench_streams_free(load);
    return status;
}

int td_bench_command(int argc, char **argv)
{
    // A second signal ends the process at once.
    const struct sigaction action = {.sa_handler = interrupt,
                                     .sa_flags = SA_RESTART | SA_RESETHAND};
    bench self = {.shows_progress = td_can_redraw(stderr)};
    int status;

    if (!td_bench_plan_parse(&self.plan, &status, argc, argv) ||
        (status = td_bench_plan_fit(&self.report, &self.plan)) != TD_EXIT_OK) {
        return status;
    }
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    if (!self.plan.json) {
        td_bench_print_head(self.report);
    }
    for (size_t i = 0; i < self.plan.run_count && status == TD_EXIT_OK && !ferror(stdout); i++) {
        status = measure(&self, self.plan.streams[i]);
    }
    status = finish(&self, status);
    json_decref(self.report);
    return status;
}
