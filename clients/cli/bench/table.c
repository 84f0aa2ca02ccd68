// Prints bench's table, within 80 columns.
#include "clients/cli/bench/table.h"

#include <stdio.h>

#include "clients/cli/figures.h"
#include "clients/cli/output.h"

#define TIME_WIDTH 6

static const struct {
    const char *title;
    const char *key;
    td_unit unit;
    int width;
} totals[] = {
    {"streams", "streams", TD_UNIT_COUNT, 7},
    {"calls", "calls", TD_UNIT_COUNT, 7},
    {"errors", "failed_calls", TD_UNIT_COUNT, 6},
    {"tokens/s", "tokens_per_second", TD_UNIT_RATE, 9},
};

static const char *const percentiles[] = {"p50", "p90", "p99"};

typedef struct {
    const char *title;
    const char *key;
} timing;

static bool has_replies(const json_t *report)
{
    return td_figure_at(report, "reply_tokens") > 0;
}

// The list ends with an empty one.
static const timing *timings_of(const json_t *report)
{
    static const timing of_generate[] = {
        {"to the first token", "first_token_us"}, {"between tokens", "token_gap_us"}, {0}};
    static const timing of_score[] = {{"for a call", "call_us"}, {0}};

    return has_replies(report) ? of_generate : of_score;
}

static void print_subject(const json_t *report)
{
    const json_t *devices = json_object_get(report, "devices");

    td_print_label(stdout, td_label_at(report, "model"));
    fputs(" in ", stdout);
    td_print_label(stdout, td_label_at(report, "dtype"));
    for (size_t i = 0; i < json_array_size(devices); i++) {
        fputs(i == 0 ? " on " : ", ", stdout);
        td_print_label(stdout, td_text_from(json_string_value(json_array_get(devices, i))));
    }
    printf(": %s, %s tokens in", td_label_at(report, "workload").data,
           td_figure_text(td_figure_at(report, "prompt_tokens"), TD_UNIT_COUNT).text);
    if (has_replies(report)) {
        printf(" and %s out",
               td_figure_text(td_figure_at(report, "reply_tokens"), TD_UNIT_COUNT).text);
    }
    fputs("\n\n", stdout);
}

void td_bench_print_head(const json_t *report)
{
    print_subject(report);
    for (size_t i = 0; i < TD_COUNT(totals); i++) {
        printf("%*s", totals[i].width + (i > 0), "");
    }
    for (const timing *group = timings_of(report); group->key; group++) {
        printf("  %*s", (int)TD_COUNT(percentiles) * (TIME_WIDTH + 1), group->title);
    }
    putchar('\n');

    for (size_t i = 0; i < TD_COUNT(totals); i++) {
        printf("%*s", totals[i].width + (i > 0), totals[i].title);
    }
    for (const timing *group = timings_of(report); group->key; group++) {
        fputs("  ", stdout);
        for (size_t i = 0; i < TD_COUNT(percentiles); i++) {
            printf(" %*s", TIME_WIDTH, percentiles[i]);
        }
    }
    putchar('\n');
    fflush(stdout);
}

void td_bench_print_row(const json_t *report, const json_t *run)
{
    for (size_t i = 0; i < TD_COUNT(totals); i++) {
        printf("%s%*s", i > 0 ? " " : "", totals[i].width,
               td_figure_text(td_figure_at(run, totals[i].key), totals[i].unit).text);
    }
    for (const timing *group = timings_of(report); group->key; group++) {
        fputs("  ", stdout);
        for (size_t i = 0; i < TD_COUNT(percentiles); i++) {
            const double time = td_figure_at(json_object_get(run, group->key), percentiles[i]);
            printf(" %*s", TIME_WIDTH, td_figure_text(time, TD_UNIT_MICROSECONDS).text);
        }
    }
    putchar('\n');
    fflush(stdout);
}
