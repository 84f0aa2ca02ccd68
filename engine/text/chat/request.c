// Checks messages and tools, and evens out the forms in which clients send them.
#include "engine/text/chat/request.h"

#include <stdio.h>

#include "proto/core/buffer.h"
#include "proto/core/json.h"

#define MAX_NAME_BYTES 128

// What Jansson takes, in bytes.
#define VALUE_MEMORY 256
#define COPIES_OF_TEXT 4

const char *const td_chat_roles[] = {"system", "developer", "user", "assistant", "tool", NULL};

// Where a value lies, as in messages[2].content[0].
typedef struct {
    char text[96];
} path;

static path item_of(const char *parent, const char *member, size_t index)
{
    path result;

    snprintf(result.text, sizeof result.text, "%.48s%s[%zu]", parent, member, index);
    return result;
}

static td_status refuse(const char *parent, const char *member, const json_t *value,
                        const char *expected, td_error *error)
{
    static const char *const types[] = {
        [JSON_OBJECT] = "an object", [JSON_ARRAY] = "a list", [JSON_INTEGER] = "a number",
        [JSON_REAL] = "a number",    [JSON_TRUE] = "true",    [JSON_FALSE] = "false",
        [JSON_NULL] = "null",
    };

    if (json_is_string(value)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s%s is '%.64s', expected %s", parent, member,
                       json_string_value(value), expected);
    }
    return td_fail(error, TD_INVALID_ARGUMENT, "%s%s is %s, expected %s", parent, member,
                   value ? types[json_typeof(value)] : "missing", expected);
}

// It takes `value`, which is NULL if there was no memory to make it.
static td_status put(json_t *object, const char *key, json_t *value, td_error *error)
{
    return json_object_set_new_nocheck(object, key, value) == 0 ? TD_OK : td_fail_memory(error);
}

static td_status parse(json_t **value, td_text text, const char *name, td_error *error)
{
    json_error_t cause;
    const td_status status =
        text.data ? td_json_parse_python(value, text, JSON_DECODE_ANY | JSON_ALLOW_NUL, &cause)
                  : TD_OK;

    if (status == TD_INVALID_ARGUMENT) {
        return td_fail(error, status, "%s cannot be read: %s", name, cause.text);
    }
    return status == TD_OK ? TD_OK : td_fail_memory(error);
}

// ---- Messages ----

static td_status add_part(td_buffer *joined, const json_t *part, const char *where, td_error *error)
{
    const td_text type = td_text_at(part, "type");
    const bool is_refusal = td_is_word(type, "refusal");
    const td_text text = td_text_at(part, is_refusal ? "refusal" : "text");

    if (!type.data) {
        return refuse(where, "", part, "{\"type\": \"text\", \"text\": ...}", error);
    }
    if (!is_refusal && !td_is_word(type, "text")) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%s has the type '%.64s', but the models take only text", where, type.data);
    }
    if (!text.data) {
        return refuse(where, ".text", json_object_get(part, "text"), "a string", error);
    }
    td_buffer_append(joined, text.data, text.size);
    return TD_OK;
}

static td_status join_parts(json_t *message, const json_t *parts, const char *where,
                            td_error *error)
{
    td_buffer joined = {0};
    td_status status = TD_OK;

    for (size_t i = 0; i < json_array_size(parts) && status == TD_OK; i++) {
        td_write(&joined, i > 0 ? "\n" : "");
        status =
            add_part(&joined, json_array_get(parts, i), item_of(where, ".content", i).text, error);
    }
    if (status == TD_OK) {
        const char *text = joined.data ? joined.data : "";

        status = put(message, "content",
                     joined.failed ? NULL : json_stringn_nocheck(text, joined.size), error);
    }
    td_buffer_free(&joined);
    return status;
}

static td_status read_content(json_t *message, const char *where, td_error *error)
{
    const json_t *content = json_object_get(message, "content");

    if (json_is_array(content)) {
        return join_parts(message, content, where, error);
    }
    if (!content && td_has_role(message, "assistant")) {
        return put(message, "content", json_string(""), error);
    }
    return json_is_string(content)
               ? TD_OK
               : refuse(where, ".content", content, "a string or a list of text parts", error);
}

// Templates write arguments with tojson, which would encode a string again. One that is not JSON,
// as when a reply was cut short, stays as the model wrote it. NULL if memory is short.
static json_t *parsed_arguments(json_t *given)
{
    const td_text text = {json_string_value(given), json_string_length(given)};
    json_error_t cause;
    json_t *parsed;

    if (!given || json_is_null(given) || (text.data && text.size == 0)) {
        return json_object();
    }
    return text.data && td_json_parse_python(&parsed, text, JSON_ALLOW_NUL, &cause) !=
                            TD_INVALID_ARGUMENT
               ? parsed
               : json_incref(given);
}

static td_status read_call(json_t *call, const char *where, td_error *error)
{
    const json_t *function = td_function_of(call);
    json_t *name = json_object_get(function, "name");

    if (!json_is_string(name)) {
        return refuse(where, ".function.name", name, "a string", error);
    }
    // Some templates write the whole function, to which clients add members of their own.
    return put(call, "function",
               json_pack("{s:O, s:o}", "name", name, "arguments",
                         parsed_arguments(json_object_get(function, "arguments"))),
               error);
}

static td_status read_calls(json_t *message, const char *where, td_error *error)
{
    const json_t *calls = json_object_get(message, "tool_calls");

    if (calls && !json_is_array(calls)) {
        return refuse(where, ".tool_calls", calls, "a list", error);
    }
    if (json_array_size(calls) > 0 && !td_has_role(message, "assistant")) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s has tool_calls, but is not the assistant's",
                       where);
    }
    for (size_t i = 0; i < json_array_size(calls); i++) {
        TD_TRY(read_call(json_array_get(calls, i), item_of(where, ".tool_calls", i).text, error));
    }
    if (json_array_size(calls) == 0) {
        json_object_del(message, "tool_calls");
    }
    return TD_OK;
}

// Templates read it under the first two of these names.
static td_status read_reasoning(json_t *message, td_error *error)
{
    static const char *const names[] = {"reasoning_content", "thinking", "reasoning"};

    for (size_t i = 0; i < TD_COUNT(names); i++) {
        json_t *reasoning = json_object_get(message, names[i]);

        if (reasoning) {
            TD_TRY(put(message, names[0], json_incref(reasoning), error));
            return json_object_get(message, names[1])
                       ? TD_OK
                       : put(message, names[1], json_incref(reasoning), error);
        }
    }
    return TD_OK;
}

static bool has_known_role(const json_t *message)
{
    for (const char *const *role = td_chat_roles; *role; role++) {
        if (td_has_role(message, *role)) {
            return true;
        }
    }
    return false;
}

static td_status read_message(json_t *message, const char *where, td_error *error)
{
    const char *key;
    json_t *value;
    void *next;

    if (!json_is_object(message)) {
        return refuse(where, "", message, "{\"role\": ..., \"content\": ...}", error);
    }
    json_object_foreach_safe(message, next, key, value)
    {
        if (json_is_null(value)) {
            json_object_del(message, key);
        }
    }
    if (!has_known_role(message)) {
        return refuse(where, ".role", json_object_get(message, "role"),
                      "'system', 'developer', 'user', 'assistant' or 'tool'", error);
    }
    if (json_object_get(message, "function_call")) {
        return td_fail(error, TD_UNSUPPORTED, "%s.function_call is not supported. Use tool_calls",
                       where);
    }
    TD_TRY(read_content(message, where, error));
    TD_TRY(read_calls(message, where, error));
    return read_reasoning(message, error);
}

static td_status read_messages(td_chat_request *request, td_text given, td_error *error)
{
    TD_TRY(parse(&request->messages, given, "messages", error));
    if (!json_is_array(request->messages)) {
        return refuse("messages", "", request->messages,
                      "a list, such as [{\"role\": \"user\", \"content\": \"Hello\"}]", error);
    }
    if (json_array_size(request->messages) == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "messages is empty, expected at least one");
    }
    for (size_t i = 0; i < json_array_size(request->messages); i++) {
        TD_TRY(read_message(json_array_get(request->messages, i), item_of("messages", "", i).text,
                            error));
    }
    return TD_OK;
}

// ---- Tools ----

// It must stand in every format of a call as it is.
static bool is_tool_name(td_text name)
{
    for (size_t i = 0; i < name.size; i++) {
        if ((uint8_t)name.data[i] < ' ' || strchr("\"\\[", name.data[i])) {
            return false;
        }
    }
    return name.size > 0 && name.size <= MAX_NAME_BYTES;
}

// The number of tools, if none has the name.
static size_t find_tool(const json_t *tools, const json_t *name)
{
    size_t index = 0;

    while (
        index < json_array_size(tools) &&
        !json_equal(json_object_get(td_function_of(json_array_get(tools, index)), "name"), name)) {
        index++;
    }
    return index;
}

static td_status check_tool(const json_t *tools, size_t index, td_error *error)
{
    const path where = item_of("tools", "", index);
    const json_t *tool = json_array_get(tools, index);
    const td_text type = td_text_at(tool, "type");
    const json_t *name = json_object_get(td_function_of(tool), "name");
    const json_t *parameters = json_object_get(td_function_of(tool), "parameters");

    if (type.data && !td_is_word(type, "function")) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%s has the type '%.64s', but only functions are supported", where.text,
                       type.data);
    }
    if (!json_is_object(td_function_of(tool))) {
        return refuse(where.text, ".function", td_function_of(tool),
                      "{\"name\": ..., \"description\": ..., \"parameters\": ...}", error);
    }
    if (!is_tool_name(td_text_at(td_function_of(tool), "name"))) {
        return refuse(where.text, ".function.name", name,
                      "1 to 128 bytes, with no quote, bracket or backslash", error);
    }
    if (find_tool(tools, name) < index) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is the second tool named '%s'", where.text,
                       json_string_value(name));
    }
    return !parameters || json_is_null(parameters) || json_is_object(parameters)
               ? TD_OK
               : refuse(where.text, ".function.parameters", parameters, "a JSON schema", error);
}

static td_status read_tools(td_chat_request *request, td_text given, td_error *error)
{
    TD_TRY(parse(&request->tools, given, "tools", error));
    if (request->tools && !json_is_array(request->tools)) {
        return refuse("tools", "", request->tools, "a list", error);
    }

    const size_t count = json_array_size(request->tools);
    if (count > TD_MAX_TOOLS) {
        return td_fail(error, TD_TOO_LARGE, "tools has %s items; the limit is %d",
                       td_count_text((int64_t)count).text, TD_MAX_TOOLS);
    }
    for (size_t i = 0; i < count; i++) {
        TD_TRY(check_tool(request->tools, i, error));
    }
    return TD_OK;
}

static td_status choose_tools(td_chat_request *request, const json_t *choice, td_error *error)
{
    static const char *const words[] = {
        [TD_TOOLS_AUTO] = "auto",
        [TD_TOOLS_NONE] = "none",
        [TD_TOOLS_REQUIRED] = "required",
    };
    const td_text word = {json_string_value(choice), json_string_length(choice)};
    const td_text type = td_text_at(choice, "type");
    const json_t *name = json_object_get(td_function_of(choice), "name");

    for (size_t i = 0; i < TD_COUNT(words); i++) {
        if (!choice || td_is_word(word, words[i])) {
            request->choice = (td_tool_choice)i;
            return i != TD_TOOLS_REQUIRED || json_array_size(request->tools) > 0
                       ? TD_OK
                       : td_fail(error, TD_INVALID_ARGUMENT,
                                 "tool_choice is 'required', but there are no tools");
        }
    }
    if (type.data && !td_is_word(type, "function")) {
        return td_fail(error, TD_UNSUPPORTED,
                       "tool_choice has the type '%.64s', but only 'function' is supported. Send "
                       "just the tools that may be called",
                       type.data);
    }
    if (!json_is_string(name)) {
        return refuse("tool_choice", "", choice,
                      "'auto', 'none', 'required' or "
                      "{\"type\": \"function\", \"function\": {\"name\": ...}}",
                      error);
    }
    request->choice = TD_TOOLS_NAMED;
    request->named_tool = find_tool(request->tools, name);
    return request->named_tool < json_array_size(request->tools)
               ? TD_OK
               : td_fail(error, TD_INVALID_ARGUMENT,
                         "tool_choice names '%.64s', which is not among the tools",
                         json_string_value(name));
}

static td_status read_tool_choice(td_chat_request *request, td_text given, td_error *error)
{
    json_t *choice = NULL;

    TD_TRY(parse(&choice, given, "tool_choice", error));

    const td_status status = choose_tools(request, choice, error);
    json_decref(choice);
    if (request->choice == TD_TOOLS_NONE || json_array_size(request->tools) == 0) {
        json_decref(request->tools);
        request->tools = NULL;
    }
    return status;
}

// ---- The whole ----

static td_status read_variables(td_chat_request *request, td_text given, td_error *error)
{
    static const char *const own[] = {"messages", "tools", "add_generation_prompt"};

    TD_TRY(parse(&request->variables, given.data ? given : (td_text){"{}", 2},
                 "chat_template_kwargs", error));
    if (!json_is_object(request->variables)) {
        return refuse("chat_template_kwargs", "", request->variables, "an object", error);
    }
    for (size_t i = 0; i < TD_COUNT(own); i++) {
        if (json_object_get(request->variables, own[i])) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "chat_template_kwargs has %s, which is an argument of its own", own[i]);
        }
    }
    return TD_OK;
}

td_status td_chat_request_read(td_chat_request *request, const td_conversation *given,
                               td_error *error)
{
    *request = (td_chat_request){
        .has_parallel_calls = !given->parallel_tool_calls.given || given->parallel_tool_calls.value,
        .adds_generation_prompt =
            !given->add_generation_prompt.given || given->add_generation_prompt.value,
    };
    TD_TRY(read_messages(request, given->messages, error));
    TD_TRY(read_tools(request, given->tools, error));
    TD_TRY(read_tool_choice(request, given->tool_choice, error));
    return read_variables(request, given->chat_template_kwargs, error);
}

void td_chat_request_free(td_chat_request *request)
{
    json_decref(request->messages);
    json_decref(request->tools);
    json_decref(request->variables);
}

// Punctuation in strings counts too, as the arguments of calls are parsed in their turn.
uint64_t td_chat_request_memory_bound(const td_conversation *given)
{
    const td_text texts[] = {given->messages, given->tools, given->tool_choice,
                             given->chat_template_kwargs};
    uint64_t bytes = 0;

    for (const td_text *text = texts; text < texts + TD_COUNT(texts); text++) {
        bytes += text->size * COPIES_OF_TEXT;
        for (size_t i = 0; i < text->size; i++) {
            const char byte = text->data[i];

            bytes += byte == ',' || byte == '[' || byte == '{' ? VALUE_MEMORY : 0;
        }
    }
    return bytes;
}
