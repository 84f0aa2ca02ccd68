// tensorctl load and unload: change the models that a running daemon serves.
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/input.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

// A daemon on this machine has its own working folder. Returns NULL if `source` may go as it is.
static char *absolute_path(const tensord_client *client, const char *source)
{
    const bool is_local = strncmp(tensord_address(client), "unix:", strlen("unix:")) == 0;
    char here[PATH_MAX];
    struct stat found;

    if (!is_local || source[0] == '/' || stat(source, &found) != 0 || !getcwd(here, sizeof here)) {
        return NULL;
    }
    return strcmp(source, ".") == 0 ? td_format("%s", here) : td_format("%s/%s", here, source);
}

// Unloads where there is no `source`.
static int change(const tensord_connect_options *connection, const tensord_load_options *model,
                  const char *source)
{
    tensord_client *client;
    tensord_call *call;
    tensord_error error;

    if (td_connect(&client, connection, &error) != TENSORD_OK) {
        return td_report_failure(&error);
    }
    char *folder = source ? absolute_path(client, source) : NULL;
    const bool failed =
        (source ? tensord_load_with(&call, client, folder ? folder : source, model, &error)
                : tensord_unload(&call, client, model->name, &error)) ||
        tensord_wait(NULL, call, &error);

    td_free(folder);
    tensord_close(client);
    return failed ? td_report_failure(&error) : TD_EXIT_OK;
}

static int load(const tensord_connect_options *connection, tensord_load_options model,
                const char *operand)
{
    const size_t name_size = strcspn(operand, "=/");
    if (operand[name_size] != '=') {
        return change(connection, &model, operand);
    }
    char *name = td_format("%.*s", (int)name_size, operand);
    if (!name) {
        td_report("out of memory");
        return TD_EXIT_FAILED;
    }
    model.name = name;

    const int status = change(connection, &model, operand + name_size + 1);
    td_free(name);
    return status;
}

int td_load_command(int argc, char **argv)
{
    tensord_connect_options connection = TENSORD_CONNECT_DEFAULTS;
    tensord_load_options model = TENSORD_LOAD_DEFAULTS;
    const td_flag flags[] = {
        {"replace", NULL, "Swaps the model of that name, and fails no call", .on = &model.replace},
        {"max-context", "N", "Caps the model's context", .count = &model.max_context},
        {"chat-template", "FILE", "Replaces the checkpoint's chat template",
         .string = &model.chat_template},
        {"quantize", "none|int8|int4", "Replaces the daemon's setting for this model",
         .string = &model.quantize},
        TD_CONNECT_FLAGS(connection),
    };
    const td_syntax syntax = {
        .usage = "[NAME=]SOURCE",
        .about = "Makes the daemon serve another model, and returns when it is ready.\n"
                 "SOURCE is a checkpoint folder, a GGUF file or a pulled hub id, within the\n"
                 "daemon's --allow-load. NAME defaults to its last part.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };
    td_buffer template = {0};
    const char *operand;
    td_error error;
    int status;

    if (!td_flags_parse(&operand, &status, &syntax, argc, argv)) {
        return status;
    }
    if (!operand) {
        td_report("load needs a folder or a hub id, as in 'tensorctl load distilbert/distilgpt2'");
        return TD_EXIT_USAGE;
    }
    if (model.chat_template &&
        td_input_read_string(&template, (td_input){.file = model.chat_template}, &error) != TD_OK) {
        td_report("--chat-template: %s", error.message);
        status = TD_EXIT_USAGE;
    } else {
        model.chat_template = template.data;
        status = load(&connection, model, operand);
    }
    td_buffer_free(&template);
    return status;
}

int td_unload_command(int argc, char **argv)
{
    tensord_connect_options connection = TENSORD_CONNECT_DEFAULTS;
    const td_flag flags[] = {TD_CONNECT_FLAGS(connection)};
    const td_syntax syntax = {
        .usage = "NAME|SOURCE",
        .about = "Stops serving a model, and returns when its open calls have ended and its\n"
                 "memory is free. The daemon must have been started with --allow-load.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };
    const char *name;
    int status;

    if (!td_flags_parse(&name, &status, &syntax, argc, argv)) {
        return status;
    }
    if (!name) {
        td_report("unload needs a model's name. 'tensorctl list' lists them");
        return TD_EXIT_USAGE;
    }
    return change(&connection, &(tensord_load_options){.name = name}, NULL);
}
