// tensorctl info: prints what the daemon says of itself, whatever fields it has.
#include <string.h>

#include "clients/c/tensord.h"
#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/output.h"
#include "clients/cli/plan_table.h"
#include "proto/core/status.h"

static bool mentions(td_text key, const char *word)
{
    return memmem(key.data, key.size, word, strlen(word)) != NULL;
}

static void print_scalar(const tensord_value *value, td_text key)
{
    const int64_t integer = tensord_value_integer(value);

    switch (tensord_value_kind(value)) {
    case TENSORD_BOOL:
        fputs(tensord_value_bool(value) ? "yes" : "no", stdout);
        break;
    case TENSORD_INTEGER:
        if (integer > 0 &&
            (mentions(key, "memory") || mentions(key, "_size") || mentions(key, "backlog"))) {
            fputs(td_bytes_text((uint64_t)integer).text, stdout);
        } else {
            printf("%lld", (long long)integer);
        }
        break;
    case TENSORD_REAL:
        printf("%g", tensord_value_real(value));
        break;
    case TENSORD_STRING:
    case TENSORD_BYTES:
        td_print_label(stdout, td_text_of(value));
        break;
    default:
        fputs("none", stdout);
    }
    putchar('\n');
}

// Prints a map or a list in the manner of YAML. `is_item` starts it on a list's dash.
static void print_container(const tensord_value *container, int indent, bool is_item)
{
    const bool is_map = tensord_value_kind(container) == TENSORD_MAP;

    for (size_t i = 0; i < tensord_value_count(container); i++) {
        const tensord_value *value = tensord_value_at(container, i);
        const tensord_kind kind = tensord_value_kind(value);
        const td_text key = td_text_of(tensord_value_key(container, i));
        const bool nests =
            (kind == TENSORD_MAP || kind == TENSORD_LIST) && tensord_value_count(value) > 0;

        printf("%*s", is_item && i == 0 ? 0 : indent, "");
        td_print_label(stdout, key);
        fputs(!is_map ? "- " : nests ? ":\n" : ": ", stdout);
        if (nests) {
            print_container(value, indent + 2, !is_map);
        } else {
            print_scalar(value, key);
        }
    }
}

int td_info_command(int argc, char **argv)
{
    tensord_connect_options connection = TENSORD_CONNECT_DEFAULTS;
    bool json = false;
    bool plan = false;
    const td_flag flags[] = {
        {"plan", NULL, "Show the kernel that runs each op of each model", .on = &plan},
        {"json", NULL, "Print JSON, for programs", .on = &json},
        TD_CONNECT_FLAGS(connection),
    };
    const td_syntax syntax = {
        .about = "Shows the daemon's version, devices, models, limits and counters.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };
    const tensord_result *result;
    tensord_client *client;
    tensord_call *call;
    tensord_error error;
    int status;

    if (!td_flags_parse(&(const char *){NULL}, &status, &syntax, argc, argv)) {
        return status;
    }
    if (td_connect(&client, &connection, &error) || tensord_info(&call, client, plan, &error) ||
        tensord_wait(&result, call, &error)) {
        status = td_report_failure(&error);
    } else if (json) {
        status = td_print_json(result->value);
    } else if (plan) {
        td_print_plans(tensord_value_find(result->value, "models"));
        status = TD_EXIT_OK;
    } else {
        fputs("address: ", stdout);
        td_print_label(stdout, td_text_from(tensord_address(client)));
        putchar('\n');
        print_container(result->value, 0, false);
        status = TD_EXIT_OK;
    }
    tensord_close(client);
    return status;
}
