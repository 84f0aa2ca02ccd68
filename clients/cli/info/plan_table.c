// Prints a table for each model and device.
#include "clients/cli/info/plan_table.h"

#include "clients/cli/output.h"

#define OP_WIDTH 15
#define ROWS_WIDTH 14

static td_text text_at(const tensord_value *map, const char *key)
{
    return td_text_of(tensord_value_find(map, key));
}

static bool is_on_same_device(const tensord_value *line, const tensord_value *other)
{
    const td_text first = text_at(line, "device");
    const td_text second = text_at(other, "device");

    return first.size == second.size && td_starts_with(first, second);
}

static void print_head(const tensord_value *model, const tensord_value *line)
{
    td_print_label(stdout, text_at(model, "name"));
    fputs(" in ", stdout);
    td_print_label(stdout, text_at(model, "dtype"));
    fputs(" on ", stdout);
    td_print_label(stdout, text_at(line, "device"));
    printf("\n  %-*s %-*s kernel\n", OP_WIDTH, "op", ROWS_WIDTH, "rows");
}

// Only an op's first line names it.
static void print_line(const tensord_value *line)
{
    const long long first = tensord_value_integer(tensord_value_find(line, "first_row"));
    const long long last = tensord_value_integer(tensord_value_find(line, "last_row"));
    const td_text op = first == 1 ? text_at(line, "op") : td_text_from("");

    fputs("  ", stdout);
    td_print_label(stdout, op);
    printf("%*s ", OP_WIDTH - (int)TD_MIN(op.size, (size_t)OP_WIDTH), "");
    const int used = first == last ? printf("%lld", first) : printf("%lld to %lld", first, last);
    printf("%*s ", TD_MAX(ROWS_WIDTH - used, 0), "");
    td_print_label(stdout, text_at(line, "kernel"));
    puts(tensord_value_bool(tensord_value_find(line, "separate_norm")) ? ", after a norm" : "");
}

void td_print_plans(const tensord_value *models)
{
    bool has_printed = false;

    for (size_t i = 0; i < tensord_value_count(models); i++) {
        const tensord_value *model = tensord_value_at(models, i);
        const tensord_value *plan = tensord_value_find(model, "plan");

        for (size_t j = 0; j < tensord_value_count(plan); j++) {
            const tensord_value *line = tensord_value_at(plan, j);

            if (j == 0 || !is_on_same_device(line, tensord_value_at(plan, j - 1))) {
                fputs(has_printed ? "\n" : "", stdout);
                print_head(model, line);
                has_printed = true;
            }
            print_line(line);
        }
    }
    if (!has_printed) {
        puts("The daemon has no language model.");
    }
}
