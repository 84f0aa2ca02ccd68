// tensorctl top: asks for `info` at intervals, and shows what has changed.
#include <errno.h>
#include <math.h>
#include <string.h>
#include <time.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/output.h"
#include "clients/cli/top/report.h"
#include "clients/cli/top/screen.h"
#include "clients/cli/top/table.h"
#include "proto/core/alloc.h"

#define LEAST_INTERVAL 0.01 // the daemon's clock counts milliseconds
#define MOST_INTERVAL 86400
#define PIPE_COLUMNS 80

typedef struct {
    tensord_connect_options connection;
    double interval;
    int64_t count; // of reports; 0 is no end
    bool json;

    char *address;          // the first that answered, as the default could come to mean another
    tensord_client *client; // NULL during an outage
    tensord_call *call;     // the last on this connection, which owns `info`
    const tensord_value *info;
    td_screen *screen; // NULL if reports follow one another
} top;

// Returns the next report, or NULL if memory is short. A failure ends the connection, and `error`
// is then its cause.
static json_t *sample(top *self, tensord_error *error)
{
    const tensord_result *result;
    tensord_call *call;

    if ((!self->client && tensord_connect(&self->client, &self->connection, error)) ||
        tensord_submit(&call, self->client, "info", NULL, 0, error) ||
        tensord_wait(&result, call, error)) {
        tensord_close(self->client);
        self->client = NULL;
        self->call = NULL;
        self->info = NULL;
        return td_top_outage(self->address, error);
    }
    json_t *report = td_top_report(self->address, result->value, self->info);
    tensord_release(self->call);
    self->call = call;
    self->info = result->value;
    return report;
}

static td_status show(const top *self, json_t *report, bool is_first, td_error *error)
{
    if (!report) {
        return td_fail_memory(error);
    }
    if (self->screen) {
        td_screen_show(self->screen, report);
    } else if (!self->json) {
        fputs(is_first ? "" : "\n", stdout);
        td_top_print(stdout, report, PIPE_COLUMNS);
    } else if (td_print_document(report) != TD_EXIT_OK) {
        return td_fail_memory(error);
    }
    if (fflush(stdout) != 0 || ferror(stdout)) {
        return td_fail(error, TD_INTERNAL, "cannot write the output: %s", strerror(errno));
    }
    return TD_OK;
}

static void pause_for(double seconds)
{
    struct timespec left = {(time_t)seconds, (long)(fmod(seconds, 1) * 1e9)};

    while (nanosleep(&left, &left) != 0 && errno == EINTR) {
    }
}

// `opening` has no rates, so it only fills a screen until the first interval has passed.
static td_status watch(top *self, json_t *opening, td_error *error)
{
    td_status status = TD_OK;

    if (self->count == 0 && !self->json && td_can_redraw(stdout)) {
        TD_TRY(td_screen_open(&self->screen, td_top_print, error));
        status = show(self, opening, true, error);
    }
    for (int64_t i = 0; status == TD_OK && (self->count == 0 || i < self->count); i++) {
        pause_for(self->interval);
        json_t *report = sample(self, &(tensord_error){0});
        status = show(self, report, i == 0, error);
        json_decref(report);
    }
    if (self->screen) {
        td_screen_close(self->screen);
    }
    return status;
}

// A daemon that does not answer at the start is most likely the wrong one, so that is a failure.
static int run(top *self)
{
    tensord_error failure;
    td_error error;

    if (td_connect(&self->client, &self->connection, &failure)) {
        return td_report_failure(&failure);
    }
    if (!(self->address = td_format("%s", tensord_address(self->client)))) {
        td_report("out of memory");
        return TD_EXIT_FAILED;
    }
    self->connection.address = self->address;

    json_t *opening = sample(self, &failure);
    int status = TD_EXIT_FAILED;
    if (!self->client) {
        td_report_failure(&failure);
    } else if (watch(self, opening, &error) != TD_OK) {
        td_report("%s", error.message);
    } else if (!self->client) {
        td_report("the daemon did not answer for the last report");
    } else {
        status = TD_EXIT_OK;
    }
    json_decref(opening);
    return status;
}

int td_top_command(int argc, char **argv)
{
    top self = {.connection = TENSORD_CONNECT_DEFAULTS, .interval = 1};
    const td_flag flags[] = {
        {"interval", "SECONDS", "The time between reports (default: 1)", 'i',
         .real = &self.interval},
        {"count", "N", "Print N reports, one below another, and exit", 'n', .count = &self.count},
        {"timeout-ms", "N", "Report a daemon that is silent this long (default: 3000)",
         .count = &self.connection.timeout_ms},
        {"json", NULL, "Print a line of JSON for each report", .on = &self.json},
        TD_CONNECT_FLAGS(self.connection),
    };
    const td_syntax syntax = {
        .about = "Shows each device's throughput, latency, queue and memory as they change. It\n"
                 "fills a terminal until you press q; a pipe gets one report after another.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };
    int status;

    self.connection.timeout_ms = 3000;
    self.connection.reconnect_timeout_ms = 0; // the view shows an outage as it happens
    if (!td_flags_parse(&(const char *){NULL}, &status, &syntax, argc, argv)) {
        return status;
    }
    if (isnan(self.interval) || self.interval < LEAST_INTERVAL || self.interval > MOST_INTERVAL) {
        td_report("--interval takes seconds from %g to %s, not %g", LEAST_INTERVAL,
                  td_count_text(MOST_INTERVAL).text, self.interval);
        return TD_EXIT_USAGE;
    }
    status = run(&self);
    tensord_close(self.client);
    td_free(self.address);
    return status;
}
