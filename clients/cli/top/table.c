// Lays top's report out for a width.
#include "clients/cli/top/table.h"

#include <stdarg.h>
#include <string.h>
#include <time.h>

#include "clients/cli/figures.h"
#include "clients/cli/output.h"

#define NAME_WIDTH 7 // "cuda:15"
#define GROUP_GAP 2

// Widths are fixed, so that nothing moves as the figures change.
static const struct {
    const char *group;
    const char *title;
    const char *key;
    const char *part; // of the object at `key`
    td_unit unit;
    int width;
} fields[] = {
    {"calls", "running", "running", NULL, TD_UNIT_COUNT, 7},
    {"calls", "queued", "queued", NULL, TD_UNIT_COUNT, 6},
    {"tokens/s", "generated", "generated_tokens_per_second", NULL, TD_UNIT_RATE, 9},
    {"tokens/s", "prompt", "prompt_tokens_per_second", NULL, TD_UNIT_RATE, 10},
    {"tokens/s", "cached", "cached_tokens_per_second", NULL, TD_UNIT_RATE, 10},
    {"work", "steps/s", "steps_per_second", NULL, TD_UNIT_RATE, 7},
    {"work", "ops/s", "ops_per_second", NULL, TD_UNIT_RATE, 9},
    {"first token", "p50", "first_token_us", "p50", TD_UNIT_MICROSECONDS, 6},
    {"first token", "p99", "first_token_us", "p99", TD_UNIT_MICROSECONDS, 6},
    {"token gap", "p50", "token_gap_us", "p50", TD_UNIT_MICROSECONDS, 6},
    {"token gap", "p99", "token_gap_us", "p99", TD_UNIT_MICROSECONDS, 6},
    {"KV cache", "used", "kv_share", NULL, TD_UNIT_SHARE, 4},
    {"KV cache", "of", "kv_memory", NULL, TD_UNIT_BYTES, 10},
    {"memory", "weights", "weight_memory", NULL, TD_UNIT_BYTES, 10},
    {"memory", "tensors", "tensor_memory_used", NULL, TD_UNIT_BYTES, 10},
};

// ---- The heading ----

// A paragraph, which breaks between its phrases.
typedef struct {
    FILE *out;
    int columns;
    size_t used;
} paragraph;

static void add_text(paragraph *self, const char *separator, td_text phrase)
{
    if (self->used > 0 && self->used + strlen(separator) + phrase.size > (size_t)self->columns) {
        fputc('\n', self->out);
        self->used = 0;
    } else if (self->used > 0) {
        fputs(separator, self->out);
        self->used += strlen(separator);
    }
    td_print_label(self->out, phrase);
    self->used += phrase.size;
}

__attribute__((format(printf, 2, 3))) static void add(paragraph *self, const char *format, ...)
{
    char phrase[64];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(phrase, sizeof phrase, format, arguments);
    va_end(arguments);
    add_text(self, "   ", td_text_from(phrase));
}

static void add_words(paragraph *self, const char *text)
{
    while (*(text += strspn(text, " "))) {
        const td_text word = {text, strcspn(text, " ")};
        add_text(self, " ", word);
        text += word.size;
    }
}

static void end_line(paragraph *self)
{
    fputc('\n', self->out);
    self->used = 0;
}

static void add_figure(paragraph *self, const char *title, const json_t *report, const char *key,
                       td_unit unit)
{
    add(self, "%s %s", title, td_figure_text(td_figure_at(report, key), unit).text);
}

static void add_clock(paragraph *self, const json_t *report)
{
    const time_t moment = json_integer_value(json_object_get(report, "time"));
    struct tm local = {0};

    localtime_r(&moment, &local);
    add(self, "%02d:%02d:%02d", local.tm_hour, local.tm_min, local.tm_sec);
}

static void add_uptime(paragraph *self, const json_t *report)
{
    const long long seconds = json_integer_value(json_object_get(report, "uptime_ms")) / 1000;
    const long long minutes = seconds / 60;
    const long long hours = minutes / 60;

    if (hours >= 24) {
        add(self, "up %lldd %lldh", hours / 24, hours % 24);
    } else if (hours > 0) {
        add(self, "up %lldh %lldm", hours, minutes % 60);
    } else {
        add(self, "up %lldm %llds", minutes, seconds % 60);
    }
}

static void print_heading(paragraph *text, const json_t *report)
{
    const json_t *models = json_object_get(report, "models");

    add(text, "tensord %s", td_label_at(report, "version").data);
    add_uptime(text, report);
    add_text(text, "   ", td_label_at(report, "address"));
    end_line(text);

    add(text, "%s", json_array_size(models) > 0 ? "models" : "no models");
    for (size_t i = 0; i < json_array_size(models); i++) {
        const json_t *name = json_array_get(models, i);
        add_text(text, i == 0 ? " " : ", ",
                 (td_text){json_string_value(name), json_string_length(name)});
    }
    end_line(text);

    add_figure(text, "connections", report, "connections", TD_UNIT_COUNT);
    add_figure(text, "calls/s", report, "calls_per_second", TD_UNIT_RATE);
    add_figure(text, "errors/s", report, "errors_per_second", TD_UNIT_RATE);
    add_figure(text, "resident", report, "resident_memory", TD_UNIT_BYTES);
    end_line(text);
}

static void print_outage(paragraph *text, const json_t *report)
{
    add(text, "not connected, trying again");
    add_text(text, "   ", td_label_at(report, "address"));
    end_line(text);
    add_words(text, td_label_at(json_object_get(report, "error"), "message").data);
    end_line(text);
}

// ---- The tables ----

static bool starts_group(size_t field)
{
    return field == 0 || field == TD_COUNT(fields) ||
           strcmp(fields[field].group, fields[field - 1].group) != 0;
}

// With the space before it, in a table that starts at `first`.
static int width_of(size_t field, size_t first)
{
    return fields[field].width + 1 + (field > first && starts_group(field) ? GROUP_GAP : 0);
}

// A table holds as many whole groups as fit; failing that, as many fields; and at least one.
static size_t end_of_table(size_t first, int columns)
{
    int room = columns - NAME_WIDTH - width_of(first, first);
    size_t end = first + 1;

    while (end < TD_COUNT(fields) && (room -= width_of(end, first)) >= 0) {
        end++;
    }
    for (size_t whole = end; whole > first; whole--) {
        if (starts_group(whole)) {
            return whole;
        }
    }
    return end;
}

static void print_titles(FILE *out, size_t first, size_t end)
{
    int width = NAME_WIDTH;

    for (size_t i = first; i < end; i++) {
        width += width_of(i, first);
        if (i + 1 == end || starts_group(i + 1)) {
            fprintf(out, "%*s", width, fields[i].group);
            width = 0;
        }
    }
    fprintf(out, "\n%-*s", NAME_WIDTH, "device");
    for (size_t i = first; i < end; i++) {
        fprintf(out, "%*s", width_of(i, first), fields[i].title);
    }
    fputc('\n', out);
}

static void print_row(FILE *out, const json_t *device, size_t first, size_t end)
{
    const td_text name = td_label_at(device, "name");

    td_print_label(out, name);
    fprintf(out, "%*s", NAME_WIDTH - (int)TD_MIN(name.size, NAME_WIDTH), "");
    for (size_t i = first; i < end; i++) {
        const double figure =
            fields[i].part ? td_figure_at(json_object_get(device, fields[i].key), fields[i].part)
                           : td_figure_at(device, fields[i].key);
        fprintf(out, " %*s", width_of(i, first) - 1, td_figure_text(figure, fields[i].unit).text);
    }
    fputc('\n', out);
}

static void print_tables(FILE *out, const json_t *report, int columns)
{
    const json_t *devices = json_object_get(report, "devices");

    for (size_t first = 0, end; first < TD_COUNT(fields); first = end) {
        end = end_of_table(first, columns);
        fputc('\n', out);
        print_titles(out, first, end);
        for (size_t i = 0; i < json_array_size(devices); i++) {
            print_row(out, json_array_get(devices, i), first, end);
        }
        if (json_array_size(devices) > 1) {
            print_row(out, json_object_get(report, "total"), first, end);
        }
    }
}

void td_top_print(FILE *out, const json_t *report, int columns)
{
    paragraph text = {.out = out, .columns = columns};

    add_clock(&text, report);
    if (json_object_get(report, "error")) {
        print_outage(&text, report);
    } else {
        print_heading(&text, report);
        print_tables(out, report, columns);
    }
}
