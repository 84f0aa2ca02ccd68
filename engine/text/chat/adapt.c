// A template that has no tools would drop them, with their calls and results, and say nothing. For
// such a template they become text, in the format of Hermes, which small models know best.
#include "engine/text/chat/adapt.h"

#include <xxhash.h>

#include "proto/core/json.h"

#define SHORT_REALS JSON_REAL_PRECISION(15) // so that 0.1 stays 0.1

#define BEFORE_TOOLS "You can call these functions:\n<tools>\n"
#define AFTER_TOOLS                                                                                \
    "</tools>\n\n"                                                                                 \
    "To call one, reply with its name and its arguments in this form:\n"                           \
    "<tool_call>\n{\"name\": NAME, \"arguments\": {...}}\n</tool_call>\n"                          \
    "Its result will come back between <tool_response> tags. If you need none, just answer."

// The functions of this file that return a bool return false if memory is short.

static void write_content(td_buffer *out, const json_t *message)
{
    const td_text content = td_text_at(message, "content");

    td_buffer_append(out, content.data, content.size);
}

// It frees the text, which is not empty.
static bool set_content(json_t *message, td_buffer *text)
{
    json_t *content = text->failed ? NULL : json_stringn_nocheck(text->data, text->size);

    td_buffer_free(text);
    return json_object_set_new(message, "content", content) == 0;
}

static bool set_role(json_t *message, const char *role)
{
    return json_object_set_new(message, "role", json_string(role)) == 0;
}

static bool describe_tools(td_chat_request *request, const td_chat_template *template)
{
    json_t *first = json_array_get(request->messages, 0);
    td_buffer text = {0};

    if (template->has_system_role && !td_has_role(first, "system")) {
        first = json_pack("{s:s, s:s}", "role", "system", "content", "");
        if (json_array_insert_new(request->messages, 0, first) != 0) {
            return false;
        }
    }
    if (td_has_role(first, "system")) {
        write_content(&text, first);
        td_write(&text, text.size > 0 ? "\n\n" : "");
    }
    td_write(&text, BEFORE_TOOLS);
    for (size_t i = 0; i < json_array_size(request->tools); i++) {
        td_json_write(&text, json_array_get(request->tools, i), SHORT_REALS);
        td_write(&text, "\n");
    }
    td_write(&text, AFTER_TOOLS);
    if (!td_has_role(first, "system")) {
        td_write(&text, "\n\n");
        write_content(&text, first);
    }
    return set_content(first, &text);
}

static bool write_calls(json_t *message)
{
    const json_t *calls = json_object_get(message, "tool_calls");
    td_buffer text = {0};

    if (!calls) {
        return true;
    }
    write_content(&text, message);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        td_write(&text, text.size > 0 ? "\n<tool_call>\n" : "<tool_call>\n");
        td_json_write(&text, td_function_of(json_array_get(calls, i)), SHORT_REALS);
        td_write(&text, "\n</tool_call>");
    }
    json_object_del(message, "tool_calls");
    return set_content(message, &text);
}

// Results that follow one another become one turn of the user's, since turns may have to alternate.
static bool write_results(json_t *kept, const json_t *messages)
{
    td_buffer text = {0};
    bool is_whole = kept != NULL;

    for (size_t i = 0; is_whole && i < json_array_size(messages); i++) {
        json_t *message = json_array_get(messages, i);

        if (td_has_role(message, "tool")) {
            td_write(&text, text.size > 0 ? "\n<tool_response>\n" : "<tool_response>\n");
            write_content(&text, message);
            td_write(&text, "\n</tool_response>");
            if (td_has_role(json_array_get(messages, i + 1), "tool")) {
                continue;
            }
            is_whole = set_content(message, &text) && set_role(message, "user");
        }
        is_whole = is_whole && json_array_append(kept, message) == 0;
    }
    return is_whole;
}

// Mistral's templates refuse the ids that other servers have made.
static bool shorten_id(json_t *object, const char *key)
{
    const td_text id = td_text_at(object, key);
    char shorter[TD_SHORT_ID_SIZE];

    if (!id.data || id.size == sizeof shorter) {
        return true;
    }
    td_write_call_id(shorter, sizeof shorter, XXH3_64bits(id.data, id.size));
    return json_object_set_new(object, key, json_stringn(shorter, sizeof shorter)) == 0;
}

static bool shorten_ids(json_t *message)
{
    const json_t *calls = json_object_get(message, "tool_calls");
    bool is_whole = shorten_id(message, "tool_call_id");

    for (size_t i = 0; i < json_array_size(calls); i++) {
        is_whole &= shorten_id(json_array_get(calls, i), "id");
    }
    return is_whole;
}

static bool adapt_message(json_t *message, const td_chat_template *template)
{
    const td_tool_format *format = template->tool_format;

    if (td_has_role(message, "developer") && !template->has_developer_role) {
        return set_role(message, "system");
    }
    if (format == td_hermes_format && !template->writes_calls) {
        return write_calls(message);
    }
    return !format || !format->has_short_ids || shorten_ids(message);
}

static bool adapt(td_chat_request *request, const td_chat_template *template)
{
    for (size_t i = 0; i < json_array_size(request->messages); i++) {
        if (!adapt_message(json_array_get(request->messages, i), template)) {
            return false;
        }
    }
    if (template->describes_tools) {
        return true;
    }

    json_t *given = request->messages;
    const bool is_whole = write_results(request->messages = json_array(), given);

    json_decref(given);
    return is_whole && (!request->tools || describe_tools(request, template));
}

td_status td_chat_render(td_jinja_output *output, td_chat_request *request,
                         const td_chat_template *template, td_error *error)
{
    if (!adapt(request, template)) {
        return td_fail_memory(error);
    }
    if (td_chat_template_render(output, template, request->variables, request->messages,
                                template->describes_tools ? request->tools : NULL,
                                request->adds_generation_prompt, error) != TD_OK) {
        return td_error_prefix(error, "messages: the chat template");
    }
    return TD_OK;
}
