// tensorctl info: prints what the daemon says of itself, whatever fields it has.
#include <string.h>

#include "clients/c/tensord.h"
#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/info/plan_table.h"
#include "clients/cli/output.h"
#include "proto/core/status.h"
#include "proto/wire/message.h"

// What is shown without --all, at any depth.
static const char *const main_keys[] = {
    "version",       "devices",   "models",    "stats",       "name",       "description",
    "weight_memory", "kv_memory", "source",    "fingerprint", "tasks",      "dtype",
    "quantization",  "context",   "uptime_ms", "connections", "open_calls", "calls",
};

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
}

static bool is_container(const tensord_value *value)
{
    return tensord_value_kind(value) == TENSORD_MAP || tensord_value_kind(value) == TENSORD_LIST;
}

static bool takes_lines(const tensord_value *value)
{
    return is_container(value) && tensord_value_count(value) > 0 &&
           (tensord_value_kind(value) == TENSORD_MAP || is_container(tensord_value_at(value, 0)));
}

static void print_on_one_line(const tensord_value *value, td_text key)
{
    if (tensord_value_kind(value) != TENSORD_LIST || tensord_value_count(value) == 0) {
        print_scalar(value, key);
        return;
    }
    for (size_t i = 0; i < tensord_value_count(value); i++) {
        fputs(i > 0 ? ", " : "", stdout);
        print_scalar(tensord_value_at(value, i), key);
    }
}

static bool is_main(td_text key, const tensord_value *value)
{
    for (size_t i = 0; value && i < TD_COUNT(main_keys); i++) {
        if (td_text_equals(key, main_keys[i])) {
            return true;
        }
    }
    return false;
}

// Prints a map or a list in the manner of YAML. `follows_dash` starts it on a list's dash.
static void print_container(const tensord_value *container, int indent, bool follows_dash, bool all)
{
    const bool is_map = tensord_value_kind(container) == TENSORD_MAP;

    for (size_t i = 0; i < tensord_value_count(container); i++) {
        const tensord_value *value = tensord_value_at(container, i);
        const td_text key = td_text_of(tensord_value_key(container, i));
        const bool nests = takes_lines(value);

        if (is_map && !all && !is_main(key, value)) {
            continue;
        }
        printf("%*s", follows_dash ? 0 : indent, "");
        follows_dash = false;
        td_print_label(stdout, key);
        fputs(!is_map ? "- " : nests ? ":\n" : ": ", stdout);
        if (nests) {
            print_container(value, indent + 2, !is_map, all);
        } else {
            print_on_one_line(value, key);
            putchar('\n');
        }
    }
    fputs(follows_dash ? "\n" : "", stdout);
}

int td_info_command(int argc, char **argv)
{
    tensord_connect_options connection = TENSORD_CONNECT_DEFAULTS;
    bool json = false;
    bool plan = false;
    bool all = false;
    const td_flag flags[] = {
        {"all", NULL, "Show every limit, counter and detail too", .on = &all},
        {"plan", NULL, "Show the kernel that runs each op of each model", .on = &plan},
        {"json", NULL, "Print JSON, for programs", .on = &json},
        TD_CONNECT_FLAGS(connection),
    };
    const td_syntax syntax = {
        .about = "Shows the daemon's version, devices and models, and how busy it is.",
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
        print_container(result->value, 0, false, all);
        status = TD_EXIT_OK;
    }
    tensord_close(client);
    return status;
}
