// tensorctl list: a line for each model that is served, or that is pulled and could be.
#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/hub/pulled.h"
#include "clients/cli/output.h"

#define GAP 2

static const char *const columns[] = {"name",  "state",   "architecture", "tasks",
                                      "dtype", "context", "source"};

// ---- Rows ----

// The result is info's, or that of list_models, whose loaded models info has already given.
static bool add_rows(json_t *rows, const tensord_result *result, const char *state)
{
    const tensord_value *models = tensord_value_find(result->value, "models");

    for (size_t i = 0; i < tensord_value_count(models); i++) {
        const tensord_value *model = tensord_value_at(models, i);

        if (tensord_value_bool(tensord_value_find(model, "loaded"))) {
            continue;
        }

        json_t *row = td_json_of(model);
        if (json_array_append_new(rows, row) != 0 ||
            json_object_set_new(row, "state", json_string(state)) != 0) {
            return false;
        }
    }
    return true;
}

static bool is_served(const json_t *rows, const char *id)
{
    for (size_t i = 0; i < json_array_size(rows); i++) {
        const json_t *row = json_array_get(rows, i);
        const char *name = json_string_value(json_object_get(row, "name"));
        const char *source = json_string_value(json_object_get(row, "source"));
        const bool is_from_folder =
            json_object_get(row, "loaded") || json_is_true(json_object_get(row, "on_demand"));
        const char *own_id = is_from_folder ? name : source;

        if (own_id && strcmp(own_id, id) == 0) {
            return true;
        }
    }
    return false;
}

static td_status add_pulled(json_t *rows, td_error *error)
{
    json_t *pulled = NULL;
    td_status status = td_pulled_models(&pulled, error);
    const char *id;
    json_t *config;

    json_object_foreach (pulled, id, config) {
        if (!is_served(rows, id) &&
            json_array_append_new(rows, json_pack("{s:s, s:s, s:O?}", "name", id, "state", "pulled",
                                                  "architecture",
                                                  json_object_get(config, "model_type"))) != 0) {
            status = td_fail_memory(error);
        }
    }
    json_decref(pulled);
    return status;
}

// ---- The table ----

// Returns the number of its characters. With `out` NULL, it only counts them.
static size_t print_label(FILE *out, td_text label)
{
    size_t count = 0;

    if (out) {
        td_print_label(out, label);
    }
    for (; label.size > 0; count++) {
        td_take_character(&label);
    }
    return count;
}

static size_t print_cell(FILE *out, const json_t *value)
{
    size_t width = 0;

    if (json_is_integer(value)) {
        return print_label(out, td_text_from(td_count_text(json_integer_value(value)).text));
    }
    if (json_is_string(value)) {
        return print_label(out, (td_text){json_string_value(value), json_string_length(value)});
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        width += print_label(out, td_text_from(i > 0 ? "," : ""));
        width += print_cell(out, json_array_get(value, i));
    }
    return width > 0 ? width : print_label(out, td_text_from("-"));
}

// A NULL row is the headings.
static void print_row(const json_t *row, const size_t *widths)
{
    for (size_t i = 0; i < TD_COUNT(columns); i++) {
        const size_t width = row ? print_cell(stdout, json_object_get(row, columns[i]))
                                 : print_label(stdout, td_text_from(columns[i]));

        printf("%*s", i + 1 < TD_COUNT(columns) ? (int)(widths[i] - width) + GAP : 0, "");
    }
    putchar('\n');
}

static void print_table(const json_t *rows)
{
    size_t widths[TD_COUNT(columns)];

    for (size_t i = 0; i < TD_COUNT(columns); i++) {
        widths[i] = strlen(columns[i]);
        for (size_t j = 0; j < json_array_size(rows); j++) {
            const size_t width =
                print_cell(NULL, json_object_get(json_array_get(rows, j), columns[i]));
            widths[i] = TD_MAX(widths[i], width);
        }
    }
    print_row(NULL, widths);
    for (size_t i = 0; i < json_array_size(rows); i++) {
        print_row(json_array_get(rows, i), widths);
    }
}

// ---- The command ----

static int report_unreadable(void)
{
    td_report("the daemon's list of models cannot be read");
    return TD_EXIT_FAILED;
}

// An older daemon has no such method.
static int add_unloaded(json_t *rows, tensord_client *client)
{
    const tensord_result *list;
    tensord_call *call;
    tensord_error error;

    if (tensord_list_models(&call, client, &error) || tensord_wait(&list, call, &error)) {
        return strstr(error.message, "unknown method") ? TD_EXIT_OK : td_report_failure(&error);
    }
    return add_rows(rows, list, "on demand") ? TD_EXIT_OK : report_unreadable();
}

// That no daemon runs is no failure, unless the user named one.
static int ask_daemon(json_t *rows, const tensord_connect_options *connection)
{
    const tensord_result *info;
    tensord_client *client;
    tensord_call *call;
    tensord_error error;
    int status = TD_EXIT_OK;

    if (td_connect(&client, connection, &error) || tensord_info(&call, client, false, &error) ||
        tensord_wait(&info, call, &error)) {
        status = td_report_failure(&error);
        status = error.status == TENSORD_UNAVAILABLE && !connection->address ? TD_EXIT_OK : status;
    } else {
        status = add_rows(rows, info, "served") ? add_unloaded(rows, client) : report_unreadable();
    }
    tensord_close(client);
    return status;
}

int td_list_command(int argc, char **argv)
{
    tensord_connect_options connection = TENSORD_CONNECT_DEFAULTS;
    bool json = false;
    const td_flag flags[] = {
        {"json", NULL, "Print JSON, for programs", .on = &json},
        TD_CONNECT_FLAGS(connection),
    };
    const td_syntax syntax = {
        .about = "Lists the models that the daemon serves, those that it loads on demand from its\n"
                 "--model-folder, and then those in your Hugging Face cache that it could serve.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };
    td_error error;
    int status;

    if (!td_flags_parse(&(const char *){NULL}, &status, &syntax, argc, argv)) {
        return status;
    }
    json_t *rows = json_array();

    status = ask_daemon(rows, &connection);
    if (add_pulled(rows, &error) != TD_OK) {
        td_report("%s", error.message);
        status = TD_EXIT_FAILED;
    }
    if (json) {
        status = td_print_document(rows) == TD_EXIT_OK ? status : TD_EXIT_FAILED;
    } else if (json_array_size(rows) > 0) {
        print_table(rows);
    } else if (status == TD_EXIT_OK) {
        td_report("no model is served or pulled. Try 'tensorctl pull openai-community/gpt2'");
    }
    json_decref(rows);
    return status;
}
