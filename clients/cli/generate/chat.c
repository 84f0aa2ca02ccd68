// tensorctl chat: answers one message, or talks in the terminal.
#include <string.h>
#include <unistd.h>

#include "clients/cli/commands.h"
#include "clients/cli/generate/line_editor.h"
#include "clients/cli/generate/reply.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/core/json.h"
#include "proto/core/utf8.h"

#define GREETING "Ctrl-D ends the chat, and /clear starts a new one. End a line with \\ to go on.\n"

typedef struct {
    td_reply_settings reply;
    tensord_conversation conversation;
    const char *system;
    const char *earlier; // messages, as JSON
    bool skips_reasoning;

    // What the flags become.
    td_buffer files[3];
    char *variables;
    json_t *messages;
    size_t opening_count; // of the messages that /clear keeps

    tensord_client *client;
} chat;

// ---- Messages ----

// It takes the message, which is NULL if it could not be made.
static td_status add(chat *self, json_t *message, td_error *error)
{
    return json_array_append_new(self->messages, message) == 0 ? TD_OK : td_fail_memory(error);
}

static json_t *message_of(const char *role, td_text content)
{
    return json_pack("{s:s, s:o}", "role", role, "content",
                     json_stringn_nocheck(content.size > 0 ? content.data : "", content.size));
}

static td_status add_system(chat *self, td_text text, td_error *error)
{
    if (td_utf8_valid_prefix(text.data, text.size) < text.size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "--system is not UTF-8");
    }
    return json_array_insert_new(self->messages, 0, message_of("system", text)) == 0
               ? TD_OK
               : td_fail_memory(error);
}

static td_status add_reply(chat *self, const tensord_result *reply, td_error *error)
{
    json_t *calls = json_array();
    bool is_whole = true;

    for (size_t i = 0; i < reply->tool_call_count; i++) {
        const tensord_tool_call *call = &reply->tool_calls[i];
        json_t *entry = json_pack("{s:s, s:s, s:{s:s, s:s}}", "id", call->id, "type", "function",
                                  "function", "name", call->name, "arguments", call->arguments);

        is_whole &= json_array_append_new(calls, entry) == 0;
    }

    json_t *message =
        json_pack("{s:s, s:s%, s:s*, s:o}", "role", "assistant", "content", reply->text,
                  reply->text_size, "reasoning_content",
                  reply->reasoning_size > 0 ? reply->reasoning : NULL, "tool_calls", calls);
    TD_TRY(add(self, message, error));
    return is_whole ? TD_OK : td_fail_memory(error);
}

static void keep_messages(chat *self, size_t count)
{
    while (json_array_size(self->messages) > count) {
        json_array_remove(self->messages, json_array_size(self->messages) - 1);
    }
}

// ---- Turns ----

static int report(const td_error *error)
{
    td_report("%s", error->message);
    return error->status == TD_OUT_OF_MEMORY ? TD_EXIT_FAILED : TD_EXIT_USAGE;
}

// Prints the assistant's turn, and adds it to the messages.
static int take_turn(chat *self)
{
    td_reply_call reply = {self->client, .sent_at = td_seconds()};
    char *messages = json_dumps(self->messages, JSON_COMPACT);
    const tensord_result *result;
    tensord_error failure;
    td_error error;

    if (!messages) {
        td_report("out of memory");
        return TD_EXIT_FAILED;
    }
    self->conversation.messages_json = messages;

    int status =
        tensord_chat(&reply.call, self->client, &self->conversation, &self->reply.options, &failure)
            ? td_report_failure(&failure)
            : td_print_reply(&result, reply, &self->reply);
    if (status == TD_EXIT_OK && add_reply(self, result, &error) != TD_OK) {
        status = report(&error);
    }
    tensord_release(reply.call);
    td_free(messages);
    return status;
}

// The call that the next message must answer, or NULL. Whoever types plays the tools too.
static const json_t *unanswered_call(const chat *self)
{
    const size_t count = json_array_size(self->messages);
    size_t results = 0;

    while (results < count &&
           json_object_get(json_array_get(self->messages, count - 1 - results), "tool_call_id")) {
        results++;
    }
    return json_array_get(
        json_object_get(json_array_get(self->messages, count - 1 - results), "tool_calls"),
        results);
}

static td_status add_typed(chat *self, td_text text, td_error *error)
{
    json_t *id = json_object_get(unanswered_call(self), "id");
    json_t *message = message_of(id ? "tool" : "user", text);

    TD_TRY(add(self, message, error));
    return !id || json_object_set(message, "tool_call_id", id) == 0 ? TD_OK : td_fail_memory(error);
}

// A turn that fails or is cancelled is forgotten, with its message.
static td_status take_typed(chat *self, td_text text, td_error *error)
{
    const size_t count = json_array_size(self->messages);

    if (text.size == strlen("/clear") && td_starts_with(text, td_text_from("/clear"))) {
        keep_messages(self, self->opening_count);
        return TD_OK;
    }
    TD_TRY(add_typed(self, text, error));
    if (!unanswered_call(self)) {
        if (take_turn(self) != TD_EXIT_OK) {
            keep_messages(self, count);
        }
        fputc('\n', stderr);
    }
    return TD_OK;
}

// It fails before anything is typed if the model cannot chat.
static tensord_status check_model(const chat *self, tensord_error *error)
{
    tensord_conversation greeting = TENSORD_CONVERSATION_DEFAULTS;
    tensord_text_options options = TENSORD_TEXT_DEFAULTS;
    tensord_call *call;

    greeting.messages = &(tensord_message){.role = "user", .content = "Hello"};
    greeting.message_count = 1;
    options.model = self->reply.options.model;

    tensord_status status = tensord_tokenize_chat(&call, self->client, &greeting, &options, error);
    status = status == TENSORD_OK ? tensord_wait(NULL, call, error) : status;
    tensord_release(call);
    return status;
}

static int talk(chat *self)
{
    td_buffer typed = {0};
    tensord_error failure;
    td_error error;

    if (check_model(self, &failure) != TENSORD_OK) {
        return td_report_failure(&failure);
    }
    fputs(GREETING, stderr);

    td_line_editor *editor = td_line_editor_open();
    td_status status = editor ? TD_OK : td_fail_memory(&error);
    while (status == TD_OK &&
           td_read_message(&typed, editor, unanswered_call(self) ? "result> " : "> ")) {
        if (typed.failed) {
            status = td_fail_memory(&error);
        } else if (typed.size > 0) {
            status = take_typed(self, (td_text){typed.data, typed.size}, &error);
        }
    }
    td_line_editor_close(editor);
    td_buffer_free(&typed);
    return status == TD_OK ? TD_EXIT_OK : report(&error);
}

// ---- The command ----

static td_status parse_json(json_t **value, const char *text, json_type type, const char *flag,
                            td_error *error)
{
    json_error_t cause;
    const td_status status = td_json_parse(value, td_text_from(text), JSON_ALLOW_NUL, &cause);

    if (status == TD_OUT_OF_MEMORY) {
        return td_fail_memory(error);
    }
    if (status != TD_OK) {
        return td_fail(error, status, "%s is not JSON: %s, on line %d", flag, cause.text,
                       cause.line);
    }
    return json_typeof(*value) == type ? TD_OK
                                       : td_fail(error, TD_INVALID_ARGUMENT, "%s takes a JSON %s",
                                                 flag, type == JSON_ARRAY ? "list" : "object");
}

static td_status read_variables(chat *self, td_error *error)
{
    static const char flag[] = "--chat-template-kwargs";
    const char **given = &self->conversation.chat_template_kwargs;
    json_t *variables = NULL;

    TD_TRY(td_read_json_flag(given, &self->files[0], flag, error));

    td_status status = parse_json(&variables, *given ? *given : "{}", JSON_OBJECT, flag, error);
    if (status == TD_OK && self->skips_reasoning) {
        const bool is_set = json_object_set_new(variables, "enable_thinking", json_false()) == 0;

        *given = self->variables = is_set ? json_dumps(variables, JSON_COMPACT) : NULL;
        status = *given ? TD_OK : td_fail_memory(error);
    }
    json_decref(variables);
    return status;
}

static td_status prepare(chat *self, td_error *error)
{
    tensord_conversation *conversation = &self->conversation;
    const char *choice = conversation->tool_choice;

    TD_TRY(td_reply_settings_prepare(&self->reply, error));
    TD_TRY(read_variables(self, error));
    TD_TRY(td_read_json_flag(&conversation->tools, &self->files[1], "--tools", error));
    TD_TRY(td_read_json_flag(&self->earlier, &self->files[2], "--messages", error));
    TD_TRY(parse_json(&self->messages, self->earlier ? self->earlier : "[]", JSON_ARRAY,
                      "--messages", error));
    TD_TRY(self->system ? add_system(self, td_text_from(self->system), error) : TD_OK);
    self->opening_count = json_array_size(self->messages);
    if (choice && strcmp(choice, "auto") != 0 && strcmp(choice, "none") != 0 &&
        strcmp(choice, "required") != 0) {
        conversation->tool_name = choice;
        conversation->tool_choice = NULL;
    }
    return TD_OK;
}

// Whether --messages ends with one that awaits the assistant.
static bool awaits_reply(const chat *self)
{
    const json_t *last = json_array_get(self->messages, json_array_size(self->messages) - 1);
    const char *role = json_string_value(json_object_get(last, "role"));

    return role && (strcmp(role, "user") == 0 || strcmp(role, "tool") == 0);
}

// The text of a file follows the argument, as in: git diff | tensorctl chat Summarize -f -
// Standard input is left alone otherwise, since the one that a script inherits may never end.
static td_status read_message(td_buffer *text, td_input input, td_error *error)
{
    td_buffer more = {0};

    if (!input.argument || strcmp(input.argument, "-") == 0 || !input.file) {
        return td_input_read(text, input, error);
    }
    TD_TRY(td_input_read(text, (td_input){.argument = input.argument}, error));
    input.argument = NULL;

    const td_status status = td_input_read(&more, input, error);
    if (status == TD_OK && more.size > 0) {
        td_write(text, "\n\n");
        td_buffer_append(text, more.data, more.size);
    }
    td_buffer_free(&more);
    return status == TD_OK && text->failed ? td_fail_memory(error) : status;
}

static td_status add_input(chat *self, td_error *error)
{
    td_buffer text = {0};
    td_status status = read_message(&text, self->reply.input, error);

    if (status == TD_OK) {
        status = text.size > 0 ? add_typed(self, (td_text){text.data, text.size}, error)
                               : td_fail(error, TD_INVALID_ARGUMENT, "the message is empty");
    }
    td_buffer_free(&text);
    return status;
}

static int run(chat *self)
{
    const td_input *input = &self->reply.input;
    tensord_error failure;
    td_error error;

    if (prepare(self, &error) != TD_OK) {
        return report(&error);
    }

    const bool is_given = input->argument || input->file;
    const bool needs_message = is_given || !awaits_reply(self);
    const bool talks = needs_message && !is_given && isatty(STDIN_FILENO);

    if (needs_message && !talks && add_input(self, &error) != TD_OK) {
        return report(&error);
    }
    if (td_connect(&self->client, &self->reply.connection, &failure) != TENSORD_OK) {
        return td_report_failure(&failure);
    }
    return talks ? talk(self) : take_turn(self);
}

static bool parse(chat *self, int *status, int argc, char **argv)
{
    tensord_generate_options *options = &self->reply.options;
    tensord_conversation *conversation = &self->conversation;
    const td_flag flags[] = {
        {"file", "PATH", "Read the message, or its rest, from a file; - is standard input", 'f',
         .string = &self->reply.input.file},
        {"system", "TEXT", "Start with this system message", .string = &self->system},
        {"messages", "FILE", "Start with these messages, as OpenAI's JSON",
         .string = &self->earlier},
        {"tools", "FILE", "The functions that the model may call, as OpenAI's JSON",
         .string = &conversation->tools},
        {"tool-choice", "CHOICE", "auto, none, required, or the name of a tool (default: auto)",
         .string = &conversation->tool_choice},
        {"no-parallel-tool-calls", NULL, "End the reply after its first call",
         .off = &conversation->parallel_tool_calls},
        {"no-thinking", NULL, "Ask a model that reasons to answer at once",
         .on = &self->skips_reasoning},
        {"chat-template-kwargs", "FILE", "More variables for the chat template, as JSON",
         .string = &conversation->chat_template_kwargs},
        TD_MODEL_FLAGS(*options),
        {"max-tokens", "N", "Stop after N tokens (default: at the end of the turn)", 'n',
         .count = &options->max_tokens},
        {"temperature", "X", "0 always takes the likeliest token (default: the model's)", 't',
         .real = &options->temperature},
        TD_REPLY_FLAGS(self->reply),
    };
    const td_syntax syntax = {
        .usage = "[MESSAGE]",
        .about =
            "Answers the message in the argument, in a file, or in the argument and then the\n"
            "file. With neither, it reads a pipe, or talks in the terminal. The answer and any\n"
            "tool calls go to standard output, and reasoning to standard error. A FILE of JSON\n"
            "may also be the JSON itself. Ctrl-C cancels.",
        .flags = flags,
        .flag_count = TD_COUNT(flags),
    };

    return td_flags_parse(&self->reply.input.argument, status, &syntax, argc, argv);
}

int td_chat_command(int argc, char **argv)
{
    chat self = {
        .reply = {TENSORD_CONNECT_DEFAULTS, TENSORD_CHAT_DEFAULTS, .input.tidy = true},
        .conversation = TENSORD_CONVERSATION_DEFAULTS,
    };
    int status;

    if (parse(&self, &status, argc, argv)) {
        status = run(&self);
    }
    tensord_close(self.client);
    json_decref(self.messages);
    td_free(self.variables);
    for (size_t i = 0; i < TD_COUNT(self.files); i++) {
        td_buffer_free(&self.files[i]);
    }
    td_reply_settings_free(&self.reply);
    return status;
}
