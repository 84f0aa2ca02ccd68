// tensorctl generate: streams a completion.
#include "clients/cli/commands.h"
#include "clients/cli/generate/reply.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

typedef struct {
    td_reply_settings reply;
    bool is_ids;
    bool echo;

    // What the input becomes.
    td_buffer text;
    int32_t *ids;
    tensord_prompt prompt;
} settings;

static td_status prepare(settings *given, td_error *error)
{
    size_t count;

    TD_TRY(td_reply_settings_prepare(&given->reply, error));
    if (given->echo && (given->is_ids || given->reply.json)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "--echo goes with neither --ids nor JSON output");
    }
    TD_TRY(td_input_read(&given->text, given->reply.input, error));
    if (!given->is_ids) {
        given->prompt.text = given->text.size > 0 ? given->text.data : "";
        given->prompt.count = given->text.size;
        return TD_OK;
    }
    TD_TRY(td_parse_ids(&given->ids, &count, &given->text,
                        "with --ids, a prompt looks like '464 3290'", error));
    given->prompt = tensord_tokens(given->ids, count);
    return TD_OK;
}

static int complete(const settings *given)
{
    td_reply_call reply = {.echo = {given->prompt.text, given->echo ? given->prompt.count : 0}};
    const tensord_result *result;
    tensord_error error;

    if (td_connect(&reply.client, &given->reply.connection, &error) != TENSORD_OK) {
        return td_report_failure(&error);
    }
    reply.sent_at = td_seconds();

    const int status =
        tensord_generate(&reply.call, reply.client, given->prompt, &given->reply.options, &error)
            ? td_report_failure(&error)
            : td_print_reply(&result, reply, &given->reply);
    tensord_close(reply.client);
    return status;
}

static bool parse(settings *given, int *status, int argc, char **argv)
{
    tensord_generate_options *options = &given->reply.options;
    td_input *input = &given->reply.input;
    const td_flag flags[] = {
        {"file", "PATH", "Read the prompt from a file", 'f', .string = &input->file},
        {"raw", NULL, "Keep a file's or a pipe's line endings as they are", .off = &input->tidy},
        {"ids", NULL, "The prompt is token ids, as 'tokenize' prints them", .on = &given->is_ids},
        {"no-special", NULL, "Read <|endoftext|> as plain characters", .off = &options->special},
        {"no-add-special-tokens", NULL,
         "Add no start token, whatever the tokenizer's template says",
         .off = &options->add_special_tokens},
        {"truncate", "left", "Drop the start of a prompt that is too long",
         .string = &options->truncate},
        TD_MODEL_FLAGS(*options),
        {"max-tokens", "N", "Stop after N tokens (default: 128)", 'n',
         .count = &options->max_tokens},
        {"temperature", "X", "0 always takes the likeliest token (default: 1)", 't',
         .real = &options->temperature},
        {"echo", NULL, "Print the prompt before its continuation", .on = &given->echo},
        TD_REPLY_FLAGS(given->reply),
    };
    const td_syntax syntax = {
        .usage = "[PROMPT]",
        .about =
            "Streams a continuation of the prompt, then prints its speed on standard error.\n"
            "The prompt is the argument, a file, or standard input. In those two, line endings\n"
            "become LF and the last one is dropped. Ctrl-C cancels.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };

    return td_flags_parse(&input->argument, status, &syntax, argc, argv);
}

int td_generate_command(int argc, char **argv)
{
    settings given = {
        .reply = {TENSORD_CONNECT_DEFAULTS, TENSORD_GENERATE_DEFAULTS, .input.tidy = true},
    };
    td_error error;
    int status;

    if (parse(&given, &status, argc, argv)) {
        if (prepare(&given, &error) == TD_OK) {
            status = complete(&given);
        } else {
            td_report("%s", error.message);
            status = TD_EXIT_USAGE;
        }
    }
    td_buffer_free(&given.text);
    td_free(given.ids);
    td_reply_settings_free(&given.reply);
    return status;
}
