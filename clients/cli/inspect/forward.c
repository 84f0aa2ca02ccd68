// tensorctl forward: writes a model's hidden states, attention weights and logits for prompts.
#include <stdlib.h>
#include <string.h>

#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/inspect/steering.h"
#include "clients/cli/op/write_tensor.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

typedef struct {
    tensord_connect_options connection;
    tensord_forward_options options;
    td_steering_flags steering;
    td_strings texts;
    td_strings paths;
    const char *layers;
    const char *attentions;

    tensord_prompt *prompts;
    int64_t *layer_values;
    int64_t *attention_values;
    char **names;             // that the outputs are kept and written under
    td_named_tensor *outputs; // with room for the prompts' lengths after them
    size_t output_count;
} job;

static td_status parse_list(int64_t **values, size_t *count, const char *list, const char *flag,
                            td_error *error)
{
    *values = TD_NEW(int64_t, strlen(list));
    if (!*values) {
        return td_fail_memory(error);
    }
    for (const char *at = list; *at;) {
        char *end;

        (*values)[(*count)++] = strtoll(at, &end, 10);
        if (end == at || (*end && *end != ',')) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s takes a list such as 0,6,-1, not '%s'",
                           flag, list);
        }
        at = end + (*end == ',');
    }
    return TD_OK;
}

static td_status name_outputs(job *work, td_error *error)
{
    tensord_forward_options *options = &work->options;
    const bool has_logits = options->logits && strcmp(options->logits, "none") != 0;
    const size_t count = options->layer_count + has_logits + options->attention_count;

    work->names = TD_NEW(char *, count);
    work->outputs = TD_NEW(td_named_tensor, count + 1);
    if (!work->names || !work->outputs) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < options->layer_count; i++) {
        work->names[work->output_count++] =
            td_format("hidden_states.%lld", (long long)options->layers[i]);
    }
    if (has_logits) {
        work->names[work->output_count++] = td_format("logits");
    }
    for (size_t i = 0; i < options->attention_count; i++) {
        work->names[work->output_count++] =
            td_format("attentions.%lld", (long long)options->attentions[i]);
    }
    for (size_t i = 0; i < count; i++) {
        TD_TRY(work->names[i] ? TD_OK : td_fail_memory(error));
        work->outputs[i].name = td_text_from(work->names[i]);
    }
    options->keep = (const char *const *)work->names;
    options->keep_count = count;
    return count > 0 ? TD_OK : td_fail(error, TD_INVALID_ARGUMENT, "the flags ask for no output");
}

static td_status prepare(job *work, td_error *error)
{
    tensord_forward_options *options = &work->options;
    const char *usual_layers = options->logits || work->attentions ? "" : "-1";

    if (work->texts.count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "give at least one prompt");
    }
    work->prompts = TD_NEW(tensord_prompt, work->texts.count);
    TD_TRY(work->prompts ? TD_OK : td_fail_memory(error));
    for (size_t i = 0; i < work->texts.count; i++) {
        work->prompts[i] = tensord_text(work->texts.items[i]);
    }
    TD_TRY(parse_list(&work->layer_values, &options->layer_count,
                      work->layers ? work->layers : usual_layers, "--layers", error));
    TD_TRY(parse_list(&work->attention_values, &options->attention_count,
                      work->attentions ? work->attentions : "", "--attentions", error));
    options->layers = work->layer_values;
    options->attentions = work->attention_values;
    TD_TRY(td_read_steering_flags(&options->steering, &work->steering, error));
    TD_TRY(name_outputs(work, error));
    return work->paths.count > 0 ? td_check_output_paths(work->paths.items, work->paths.count,
                                                         work->output_count, error)
                                 : TD_OK;
}

static int write_outputs(job *work, const tensord_result *result)
{
    const td_strings paths = work->paths;
    const bool is_one_file = paths.count == 1 && td_is_safetensors_path(paths.items[0]);
    td_error error;

    work->outputs[work->output_count] = (td_named_tensor){
        td_text_from("lengths"),
        {TENSORD_I32, 1, {(int64_t)result->length_count}, result->lengths},
    };
    for (size_t i = 0; paths.count == 0 && i < work->output_count; i++) {
        td_print_tensor(&work->outputs[i]);
    }
    if (paths.count > 0 && td_write_tensors(paths.items, paths.count, work->outputs,
                                            work->output_count + is_one_file, &error)) {
        td_report("%s", error.message);
        return TD_EXIT_FAILED;
    }
    return TD_EXIT_OK;
}

// Outputs are kept and then fetched, as they may be larger than a message.
static int run(job *work)
{
    const tensord_result *result;
    tensord_client *client;
    tensord_call *call;
    tensord_error error;

    bool failed = td_connect(&client, &work->connection, &error) ||
                  tensord_forward_many(&call, client, work->prompts, work->texts.count,
                                       &work->options, &error) ||
                  tensord_wait(&result, call, &error);
    for (size_t i = 0; !failed && i < work->output_count; i++) {
        failed = td_fetch_tensor(&work->outputs[i].tensor, client, work->names[i], &error);
    }

    const int status = failed ? td_report_failure(&error) : write_outputs(work, result);
    tensord_close(client);
    return status;
}

static bool parse(job *work, int *status, int argc, char **argv)
{
    tensord_forward_options *options = &work->options;
    const td_flag flags[] = {
        {"layers", "LIST", "Hidden states, such as 0,6,-1; 0 is the embedding",
         .string = &work->layers},
        {"attentions", "LIST", "Attention weights of these layers; 0 is the first",
         .string = &work->attentions},
        {"logits", "last|all", "Logits of each prompt's last position, or of all",
         .string = &options->logits},
        {"output", "PATH", "One .safetensors file, or a .npy file for each output", 'o',
         .strings = &work->paths},
        TD_STEERING_FLAGS(work->steering),
        {"no-special", NULL, "Read <|endoftext|> as plain characters", .off = &options->special},
        {"no-add-special-tokens", NULL,
         "Add no start token, whatever the tokenizer's template says",
         .off = &options->add_special_tokens},
        TD_MODEL_FLAGS(*options),
        {"timeout-ms", "N", "Give up after N milliseconds", .count = &options->timeout_ms},
        TD_CONNECT_FLAGS(work->connection),
    };
    const td_syntax syntax = {
        .usage = "PROMPT...",
        .about = "Prints or writes a model's hidden states, logits and attention weights, in that\n"
                 "order. Unless others are asked for, it gives the last hidden state. Shorter\n"
                 "prompts are padded with zeros at their ends.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
        .operands = &work->texts,
    };

    return td_flags_parse(&(const char *){NULL}, status, &syntax, argc, argv);
}

static void free_job(job *work)
{
    for (size_t i = 0; i < work->output_count; i++) {
        td_free(work->names[i]);
    }
    td_free(work->names);
    td_free(work->outputs);
    td_free(work->attention_values);
    td_free(work->layer_values);
    td_free(work->prompts);
    td_free(work->paths.items);
    td_free(work->texts.items);
    td_steering_flags_free(&work->steering);
}

int td_forward_command(int argc, char **argv)
{
    job work = {.connection = TENSORD_CONNECT_DEFAULTS, .options = TENSORD_FORWARD_DEFAULTS};
    td_error error;
    int status;

    if (parse(&work, &status, argc, argv)) {
        if (prepare(&work, &error) == TD_OK) {
            status = run(&work);
        } else {
            td_report("%s", error.message);
            status = TD_EXIT_USAGE;
        }
    }
    free_job(&work);
    return status;
}
