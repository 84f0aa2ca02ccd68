// tensorctl tokenize: prints the token ids of a text.
#include "clients/c/tensord.h"
#include "clients/cli/commands.h"
#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/input.h"
#include "clients/cli/output.h"

typedef struct {
    tensord_connect_options connection;
    tensord_text_options options;
    td_input input;
    bool is_chat;
    bool count;
    bool json;
} settings;

static int print_tokens(const tensord_result *result, const settings *given)
{
    if (given->count) {
        printf("%zu\n", result->token_count);
        return TD_EXIT_OK;
    }
    if (given->json) {
        return td_print_json(result->value);
    }
    for (size_t i = 0; i < result->token_count; i++) {
        printf("%s%d", i > 0 ? " " : "", result->tokens[i]);
    }
    putchar('\n');
    return TD_EXIT_OK;
}

static tensord_status send_text(tensord_call **call, tensord_client *client, const settings *given,
                                const td_buffer *text, tensord_error *error)
{
    tensord_conversation conversation = TENSORD_CONVERSATION_DEFAULTS;

    if (!given->is_chat) {
        return tensord_tokenize(call, client, text->data, text->size - 1, &given->options, error);
    }
    conversation.messages_json = text->data;
    return tensord_tokenize_chat(call, client, &conversation, &given->options, error);
}

// The text ends with a NUL.
static int tokenize(const settings *given, const td_buffer *text)
{
    const tensord_result *result;
    tensord_client *client;
    tensord_call *call;
    tensord_error error;

    const bool failed = td_connect(&client, &given->connection, &error) ||
                        send_text(&call, client, given, text, &error) ||
                        tensord_wait(&result, call, &error);
    const int status = failed ? td_report_failure(&error) : print_tokens(result, given);
    tensord_close(client);
    return status;
}

int td_tokenize_command(int argc, char **argv)
{
    settings given = {.connection = TENSORD_CONNECT_DEFAULTS, .options = TENSORD_TEXT_DEFAULTS};
    const td_flag flags[] = {
        {"file", "PATH", "Read the text from a file", 'f', .string = &given.input.file},
        {"chat", NULL, "The text is a JSON list of messages, as a chat would run it",
         .on = &given.is_chat},
        {"no-special", NULL, "Read <|endoftext|> as plain characters",
         .off = &given.options.special},
        {"no-add-special-tokens", NULL,
         "Add no start token, whatever the tokenizer's template says",
         .off = &given.options.add_special_tokens},
        TD_MODEL_FLAGS(given.options),
        {"count", NULL, "Print only how many tokens there are", 'c', .on = &given.count},
        {"json", NULL, "Print the ids and their offsets as JSON", .on = &given.json},
        {"timeout-ms", "N", "Give up after N milliseconds", .count = &given.options.timeout_ms},
        TD_CONNECT_FLAGS(given.connection),
    };
    const td_syntax syntax = {
        .usage = "[TEXT]",
        .about = "Prints the token ids of the argument, a file, or standard input.\n"
                 "Every character counts, line endings included.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };
    td_buffer text = {0};
    td_error error;
    int status;

    if (!td_flags_parse(&given.input.argument, &status, &syntax, argc, argv)) {
        return status;
    }
    if (td_input_read_string(&text, given.input, &error) == TD_OK) {
        status = tokenize(&given, &text);
    } else {
        td_report("%s", error.message);
        status = TD_EXIT_USAGE;
    }
    td_buffer_free(&text);
    return status;
}
