// tensorctl generate: streams a completion, then says how fast it came.
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "clients/c/tensord.h"
#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/input.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define ID_SEPARATORS ", \t\r\n[]"

typedef struct {
    tensord_connect_options connection;
    tensord_generate_options options;
    td_input input;
    td_strings stops;
    td_strings stop_ids;
    td_strings biases;
    bool keeps_special;
    bool is_ids;
    bool echo;
    bool json;
    bool quiet;
} settings;

// What the settings' text becomes.
typedef struct {
    td_buffer text;
    int32_t *ids;
    int32_t *stop_ids;
    tensord_token_value *biases;
    tensord_prompt prompt;
} request;

static tensord_client *volatile interruptible; // a signal handler has no other way to find it

static void interrupt(int signal_number)
{
    (void)signal_number;
    tensord_interrupt(interruptible);
}

// Returns the end of the id that `text` starts with, or NULL if it starts with none.
static const char *parse_id(int32_t *id, const char *text)
{
    char *end;
    const long long number = strtoll(text, &end, 10);

    *id = (int32_t)number;
    return end > text && number >= 0 && number <= INT32_MAX ? end : NULL;
}

// Ends `text` with a NUL. The caller frees `*ids`, even after a failure.
static td_status parse_ids(int32_t **ids, size_t *count, td_buffer *text, const char *advice,
                           td_error *error)
{
    td_buffer_append(text, "", 1);
    *ids = TD_NEW(int32_t, text->size / 2);
    *count = 0;
    if (text->failed || !*ids) {
        return td_fail_memory(error);
    }

    const char *last = text->data + text->size - 1;
    for (const char *at = text->data; (at += strspn(at, ID_SEPARATORS)) < last;) {
        int32_t id;
        const char *end = parse_id(&id, at);
        if (!end || !strchr(ID_SEPARATORS, *end)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "'%.*s' is not a token id; %s",
                           (int)TD_MIN(strcspn(at, ID_SEPARATORS), 40), at, advice);
        }
        (*ids)[(*count)++] = id;
        at = end;
    }
    return TD_OK;
}

static td_status parse_stop_ids(request *made, settings *given, td_error *error)
{
    td_buffer joined = {0};

    for (size_t i = 0; i < given->stop_ids.count; i++) {
        td_write(&joined, given->stop_ids.items[i]);
        td_write(&joined, ",");
    }
    const td_status status = parse_ids(&made->stop_ids, &given->options.stop_token_count, &joined,
                                       "--stop-token-ids takes a list such as 13,198", error);
    given->options.stop_token_ids = made->stop_ids;
    td_buffer_free(&joined);
    return status;
}

static td_status parse_bias(tensord_token_value *bias, const char *text, td_error *error)
{
    const char *equals = parse_id(&bias->id, text);

    if (equals && *equals == '=') {
        char *end;
        bias->value = strtof(equals + 1, &end);
        if (end > equals + 1 && !*end) {
            return TD_OK;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "--logit-bias takes ID=VALUE, such as 198=-5 or 198=-inf, not '%s'", text);
}

static td_status prepare(request *made, settings *given, td_error *error)
{
    tensord_generate_options *options = &given->options;

    made->biases = TD_NEW(tensord_token_value, given->biases.count);
    if (!made->biases) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < given->biases.count; i++) {
        TD_TRY(parse_bias(&made->biases[i], given->biases.items[i], error));
    }
    options->logit_bias = made->biases;
    options->logit_bias_count = given->biases.count;
    options->stop = given->stops.items;
    options->stop_count = given->stops.count;
    given->json = given->json || options->logprobs || options->top_logprobs > 0;
    options->stream = options->stream && !given->json;

    if (given->echo && (given->is_ids || given->json)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "--echo goes with neither --ids nor JSON output");
    }
    if (options->skip_special_tokens && given->keeps_special) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give --skip-special-tokens or --no-skip-special-tokens, not both");
    }
    options->has_skip_special_tokens = options->skip_special_tokens || given->keeps_special;
    TD_TRY(parse_stop_ids(made, given, error));
    TD_TRY(td_input_read(&made->text, given->input, error));
    if (given->is_ids) {
        size_t count;

        TD_TRY(parse_ids(&made->ids, &count, &made->text,
                         "with --ids, a prompt looks like '464 3290'", error));
        made->prompt = tensord_tokens(made->ids, count);
        return TD_OK;
    }
    made->prompt.text = made->text.size > 0 ? made->text.data : "";
    made->prompt.count = made->text.size;
    return TD_OK;
}

static void print_speed(const tensord_result *result, double seconds)
{
    fprintf(stderr, "%s token%s in %.3f s: %.1f tokens/s (prompt %s, finish ",
            td_count_text((int64_t)result->token_count).text, result->token_count == 1 ? "" : "s",
            seconds, (double)result->token_count / seconds,
            td_count_text((int64_t)result->prompt_tokens).text);
    td_print_label(stderr, td_text_from(result->finish_reason ? result->finish_reason : "unknown"));
    fprintf(stderr, ", seed %llu)\n", (unsigned long long)result->seed);
}

// The prompt is echoed with the first text, so that a refused call prints nothing.
typedef struct {
    td_text echo;
    bool has_started;
} printer;

static bool print_more(printer *out, const char *text, size_t size)
{
    if (!out->has_started) {
        td_print_text(stdout, out->echo);
        out->has_started = true;
    }
    td_print_text(stdout, (td_text){text, size});
    return fflush(stdout) == 0;
}

static int complete(tensord_client *client, const settings *given, tensord_prompt prompt)
{
    const double start = td_seconds();
    printer out = {.echo = {prompt.text, given->echo ? prompt.count : 0}};
    const tensord_result *result;
    tensord_call *call;
    tensord_error error;

    tensord_status status = tensord_generate(&call, client, prompt, &given->options, &error);
    while (status == TENSORD_OK && (status = tensord_next(&result, call, &error)) == TENSORD_OK &&
           result) {
        if (!print_more(&out, result->text, result->text_size)) {
            td_report("cannot write the output: %s", strerror(errno));
            return TD_EXIT_FAILED;
        }
    }
    if (status == TENSORD_OK) {
        status = tensord_wait(&result, call, &error);
    }
    const double seconds = td_seconds() - start;

    if (status != TENSORD_OK) {
        tensord_release(call);
        if (out.has_started) {
            print_more(&out, "\n", 1);
        }
        return td_report_failure(&error);
    }
    if (!given->json) {
        print_more(&out, result->text, given->options.stream ? 0 : result->text_size);
        putchar('\n');
    } else if (td_print_json(result->value) != TD_EXIT_OK) {
        return TD_EXIT_FAILED;
    }
    if (fflush(stdout) == 0 && !given->quiet) {
        print_speed(result, seconds);
    }
    return TD_EXIT_OK;
}

static int connect_and_complete(const settings *given, tensord_prompt prompt)
{
    // A second Ctrl-C ends the process at once.
    const struct sigaction action = {.sa_handler = interrupt,
                                     .sa_flags = SA_RESTART | SA_RESETHAND};
    struct sigaction previous;
    tensord_client *client;
    tensord_error error;

    if (td_connect(&client, &given->connection, &error) != TENSORD_OK) {
        return td_report_failure(&error);
    }
    interruptible = client;
    sigaction(SIGINT, &action, &previous);
    const int status = complete(client, given, prompt);
    sigaction(SIGINT, &previous, NULL);
    tensord_close(client);
    return status;
}

static bool parse(settings *given, int *status, int argc, char **argv)
{
    tensord_generate_options *options = &given->options;
    const td_flag flags[] = {
        {"file", "PATH", "Read the prompt from a file", 'f', .string = &given->input.file},
        {"raw", NULL, "Keep a file's or a pipe's line endings as they are",
         .off = &given->input.tidy},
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
        {"stop", "TEXT", "Stop before this text; may be repeated", .strings = &given->stops},
        {"stop-token-ids", "IDS", "Stop at any of these tokens, such as 13,198",
         .strings = &given->stop_ids},
        {"min-tokens", "N", "Let nothing stop the first N tokens", .count = &options->min_tokens},
        {"include-stop-str-in-output", NULL, "Print the text or the token that stopped it",
         .on = &options->include_stop_str_in_output},
        {"skip-special-tokens", NULL, "Print no special token",
         .on = &options->skip_special_tokens},
        {"no-skip-special-tokens", NULL, "Print end tokens too", .on = &given->keeps_special},
        {"ignore-eos", NULL, "Go on past the end token", .on = &options->ignore_eos},
        {"temperature", "X", "0 always takes the likeliest token (default: 1)", 't',
         .real = &options->temperature},
        {"top-k", "N", "Sample from the N likeliest tokens", .count = &options->top_k},
        {"top-p", "X", "Sample from the likeliest tokens that add up to X",
         .real = &options->top_p},
        {"min-p", "X", "Drop tokens less than X times as likely as the best",
         .real = &options->min_p},
        {"repetition-penalty", "X", "Above 1, discourage tokens seen before",
         .real = &options->repetition_penalty},
        {"frequency-penalty", "X", "Lower a token's logit by X for each use",
         .real = &options->frequency_penalty},
        {"presence-penalty", "X", "Lower a token's logit by X once it is used",
         .real = &options->presence_penalty},
        {"logit-bias", "ID=X", "Add X to a token's logit; -inf bans it; may be repeated",
         .strings = &given->biases},
        {"seed", "N", "Make the sampling repeatable", 's', .on = &options->has_seed,
         .count = (int64_t *)&options->seed},
        {"logprobs", NULL, "Add each token's log-probability; implies --json",
         .on = &options->logprobs},
        {"top-logprobs", "N", "Add the N best candidates at each step; implies --json",
         .count = &options->top_logprobs},
        {"json", NULL, "Print the whole result as JSON, at the end", .on = &given->json},
        {"no-stream", NULL, "Print the text at the end", .off = &options->stream},
        {"echo", NULL, "Print the prompt before its continuation", .on = &given->echo},
        {"quiet", NULL, "Leave out the speed", 'q', .on = &given->quiet},
        {"timeout-ms", "N", "Give up after N milliseconds", .count = &options->timeout_ms},
        TD_CONNECT_FLAGS(given->connection),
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

    return td_flags_parse(&given->input.argument, status, &syntax, argc, argv);
}

int td_generate_command(int argc, char **argv)
{
    settings given = {
        .connection = TENSORD_CONNECT_DEFAULTS,
        .options = TENSORD_GENERATE_DEFAULTS,
        .input.tidy = true,
    };
    request made = {0};
    td_error error;
    int status;

    given.options.stream = true;
    if (parse(&given, &status, argc, argv)) {
        if (prepare(&made, &given, &error) == TD_OK) {
            status = connect_and_complete(&given, made.prompt);
        } else {
            td_report("%s", error.message);
            status = TD_EXIT_USAGE;
        }
    }
    td_buffer_free(&made.text);
    td_free(made.ids);
    td_free(made.stop_ids);
    td_free(made.biases);
    td_free(given.stops.items);
    td_free(given.stop_ids.items);
    td_free(given.biases.items);
    return status;
}
