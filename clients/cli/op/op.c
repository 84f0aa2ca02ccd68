// tensorctl op: runs one op on files.
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/op/arguments.h"
#include "clients/cli/op/help.h"
#include "clients/cli/op/read_tensor.h"
#include "clients/cli/op/write_tensor.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/wire/message.h"

typedef struct {
    td_op_arguments line;
    tensord_client *client;
    const tensord_value *description; // of the op
    td_file_tensor *files;            // by input
    tensord_argument *inputs;
    size_t output_count;
    char **keep;
    td_named_tensor *outputs;
} job;

static int complain(const td_error *error, int status)
{
    td_report("%s", error->message);
    return status;
}

static bool is_file(const char *path)
{
    struct stat file;
    return stat(path, &file) == 0 && !S_ISDIR(file.st_mode);
}

// Cuts FILE:NAME at the colon, and returns the name or NULL. Either part may have colons too.
static const char *split_name(char *word)
{
    for (char *colon = strchr(word, ':'); colon; colon = strchr(colon + 1, ':')) {
        *colon = '\0';
        if (is_file(word)) {
            return colon + 1;
        }
        *colon = ':';
    }
    return NULL;
}

static td_status read_input(job *work, size_t index, td_error *error)
{
    const tensord_value *declared =
        tensord_value_at(tensord_value_find(work->description, "inputs"), index);
    const td_text usual_name = td_text_of(tensord_value_find(declared, "name"));
    const char *word = work->line.inputs[index];
    tensord_argument *input = &work->inputs[index];

    if (strcasecmp(word, "none") == 0 || td_read_number(input, word)) {
        return TD_OK;
    }
    char *path = td_format("%s", strcmp(word, "-") == 0 ? "/dev/stdin" : word);
    if (!path) {
        return td_fail_memory(error);
    }
    const char *name = is_file(path) ? NULL : split_name(path);
    td_status status = TD_OK;
    if (!name && strchr(word, ':') && !is_file(path) && !strstr(word, ".safetensors:")) {
        *input = tensord_string(word);
    } else {
        *input = tensord_inline(&work->files[index].tensor);
        status = td_read_tensor(&work->files[index], path, name, usual_name, error);
    }
    td_free(path);
    return status;
}

static td_status prepare(job *work, td_error *error)
{
    const td_op_arguments *line = &work->line;
    const tensord_value *names = tensord_value_find(work->description, "outputs");
    const size_t count = tensord_value_count(names);

    work->files = TD_NEW(td_file_tensor, line->input_count);
    work->inputs = TD_NEW(tensord_argument, line->input_count);
    work->keep = TD_NEW(char *, count);
    work->outputs = TD_NEW(td_named_tensor, count);
    if (!work->files || !work->inputs || !work->keep || !work->outputs) {
        return td_fail_memory(error);
    }
    work->output_count = count;
    for (size_t i = 0; i < count; i++) {
        work->outputs[i].name = td_text_of(tensord_value_at(names, i));
        if (!(work->keep[i] = td_format("output%zu", i))) {
            return td_fail_memory(error);
        }
    }
    if (line->output_count > 0) {
        TD_TRY(td_check_output_paths(line->outputs, line->output_count, count, error));
    }
    for (size_t i = 0; i < line->input_count; i++) {
        TD_TRY(read_input(work, i, error));
    }
    return TD_OK;
}

// Outputs are kept and then fetched, as they may be larger than a message.
static int compute(job *work)
{
    const tensord_operation op = {
        .name = work->line.op,
        .inputs = work->inputs,
        .input_count = work->line.input_count,
        .attributes = work->line.attributes,
        .attribute_count = work->line.attribute_count,
        .keep = (const char *const *)work->keep,
        .keep_count = work->output_count,
    };
    tensord_call *call;
    tensord_error error;

    if (tensord_op(&call, work->client, &op, &error) || tensord_wait(NULL, call, &error)) {
        return td_report_failure(&error);
    }
    for (size_t i = 0; i < work->output_count; i++) {
        if (td_fetch_tensor(&work->outputs[i].tensor, work->client, work->keep[i], &error)) {
            return td_report_failure(&error);
        }
    }
    return TD_EXIT_OK;
}

static int run_op(job *work, int argc, char **argv)
{
    td_op_arguments *line = &work->line;
    td_error error;

    if (td_op_arguments_read(line, work->description, argc, argv, &error) ||
        prepare(work, &error)) {
        return complain(&error, TD_EXIT_USAGE);
    }
    const int status = compute(work);
    if (status != TD_EXIT_OK) {
        return status;
    }
    if (line->output_count > 0) {
        return td_write_tensors(line->outputs, line->output_count, work->outputs,
                                work->output_count, &error)
                   ? complain(&error, TD_EXIT_FAILED)
                   : TD_EXIT_OK;
    }
    for (size_t i = 0; i < work->output_count; i++) {
        td_print_tensor(&work->outputs[i]);
    }
    return TD_EXIT_OK;
}

static const tensord_value *find_op(const tensord_value *ops, const char *name)
{
    for (size_t i = 0; i < tensord_value_count(ops); i++) {
        const tensord_value *op = tensord_value_at(ops, i);
        if (td_text_equals(td_text_of(tensord_value_find(op, "name")), name)) {
            return op;
        }
    }
    return NULL;
}

static int run(job *work, int argc, char **argv)
{
    const td_op_arguments *line = &work->line;
    const tensord_result *described;
    tensord_call *call;
    tensord_error failure;
    td_error error;

    if (td_op_arguments_read(&work->line, NULL, argc, argv, &error) != TD_OK) {
        return complain(&error, TD_EXIT_USAGE);
    }
    if (line->wants_help && !line->op) {
        td_print_op_usage();
        return TD_EXIT_OK;
    }
    if (td_connect(&work->client, &line->connection, &failure) ||
        tensord_submit(&call, work->client, "describe", NULL, 0, &failure) ||
        tensord_wait(&described, call, &failure)) {
        return td_report_failure(&failure);
    }

    const tensord_value *ops = tensord_value_find(described->value, "ops");
    if (!line->op) {
        td_print_op_list(ops);
        return TD_EXIT_OK;
    }
    work->description = find_op(ops, line->op);
    if (!work->description) {
        td_report("the daemon has no op '%s'. 'tensorctl op' lists them", line->op);
        return TD_EXIT_USAGE;
    }
    if (line->wants_help) {
        td_print_op_help(work->description);
        return TD_EXIT_OK;
    }
    return run_op(work, argc, argv);
}

int td_op_command(int argc, char **argv)
{
    job work = {0};
    const int status = run(&work, argc, argv);

    for (size_t i = 0; work.files && i < work.line.input_count; i++) {
        td_file_tensor_free(&work.files[i]);
    }
    for (size_t i = 0; i < work.output_count; i++) {
        td_free(work.keep[i]);
    }
    td_free(work.files);
    td_free(work.inputs);
    td_free(work.keep);
    td_free(work.outputs);
    td_op_arguments_free(&work.line);
    tensord_close(work.client);
    return status;
}
