// Clients send the items of earlier responses back whole, so an item's other keys are ignored.
#include "server/http/routes/generation/response_input.h"

#include <stdio.h>

#include "proto/wire/message.h"
#include "server/http/fields.h"
#include "server/http/write.h"
#include "server/params/json_text.h"

// ---- Items ----

typedef struct {
    td_buffer *out;
    msgpack_object_array items;
    td_error *error;
} item_list;

static td_text text_at(const msgpack_object *map, const char *key)
{
    td_text text = td_text_of("");

    td_value_text(&text, td_value_at(map, key));
    return text;
}

static bool has_type(const msgpack_object *item, const char *type)
{
    return td_text_equals(td_value_at(item, "type") ? text_at(item, "type") : td_text_of("message"),
                          type);
}

static bool is_assistants(const msgpack_object *item)
{
    return has_type(item, "reasoning") || has_type(item, "function_call") ||
           (has_type(item, "message") && td_text_equals(text_at(item, "role"), "assistant"));
}

static td_status copy_string(const item_list *list, size_t index, const char *key)
{
    td_text text;

    if (!td_value_text(&text, td_value_at(&list->items.ptr[index], key))) {
        return td_fail(list->error, TD_INVALID_ARGUMENT, "input[%zu].%s must be a string", index,
                       key);
    }
    td_write_string(list->out, text);
    return TD_OK;
}

static void write_text_part(td_buffer *out, td_text text)
{
    td_write_comma(out);
    td_write(out, "{\"type\":\"text\",\"text\":");
    td_write_string(out, text);
    td_write(out, "}");
}

// Adds a string, or a list of parts, to a list of text parts.
static td_status add_parts(const item_list *list, size_t index, const char *key)
{
    const msgpack_object *content = td_value_at(&list->items.ptr[index], key);
    td_text text;

    if (td_value_text(&text, content)) {
        write_text_part(list->out, text);
        return TD_OK;
    }
    if (!content || content->type != MSGPACK_OBJECT_ARRAY) {
        return td_fail(list->error, TD_INVALID_ARGUMENT,
                       "input[%zu].%s must be a string or a list of parts", index, key);
    }
    for (size_t i = 0; i < content->via.array.size; i++) {
        const msgpack_object *part = &content->via.array.ptr[i];

        if (!td_value_text(&text,
                           td_value_at(part, has_type(part, "refusal") ? "refusal" : "text"))) {
            return td_fail(
                list->error, TD_UNSUPPORTED,
                "input[%zu].%s[%zu] has the type '%.*s' and no text; the models read only text",
                index, key, i, TD_QUOTED(text_at(part, "type")));
        }
        write_text_part(list->out, text);
    }
    return TD_OK;
}

// A summary is not what the model thought, so only the content is taken.
static void add_reasoning(td_buffer *out, const msgpack_object *item)
{
    const msgpack_object *content = td_value_at(item, "content");

    for (size_t i = 0;
         content && content->type == MSGPACK_OBJECT_ARRAY && i < content->via.array.size; i++) {
        td_write_escaped(out, text_at(&content->via.array.ptr[i], "text"));
    }
}

static td_status add_call(const item_list *list, size_t index)
{
    td_write(list->out, "{\"type\":\"function\",\"id\":");
    TD_TRY(copy_string(list, index, "call_id"));
    td_write(list->out, ",\"function\":{\"name\":");
    TD_TRY(copy_string(list, index, "name"));
    td_write(list->out, ",\"arguments\":");
    TD_TRY(copy_string(list, index, "arguments"));
    td_write(list->out, "}}");
    return TD_OK;
}

// A turn of the assistant is one message, but may be many items.
static td_status write_turn(const item_list *list, size_t first, size_t end)
{
    const msgpack_object *items = list->items.ptr;
    td_buffer *out = list->out;
    bool has_any = false;

    td_write(out, "{\"role\":\"assistant\",\"content\":[");
    for (size_t i = first; i < end; i++) {
        TD_TRY(has_type(&items[i], "message") ? add_parts(list, i, "content") : TD_OK);
    }
    td_write(out, "]");
    for (size_t i = first; i < end; i++) {
        if (has_type(&items[i], "reasoning")) {
            td_write(out, has_any ? "" : ",\"reasoning_content\":\"");
            add_reasoning(out, &items[i]);
            has_any = true;
        }
    }
    td_write(out, has_any ? "\"" : "");
    has_any = false;
    for (size_t i = first; i < end; i++) {
        if (has_type(&items[i], "function_call")) {
            td_write(out, has_any ? "," : ",\"tool_calls\":[");
            TD_TRY(add_call(list, i));
            has_any = true;
        }
    }
    td_write(out, has_any ? "]}" : "}");
    return TD_OK;
}

static td_status write_other_item(const item_list *list, size_t index)
{
    const msgpack_object *item = &list->items.ptr[index];
    const td_text role = text_at(item, "role");
    const bool is_output = has_type(item, "function_call_output");

    if (is_output) {
        td_write(list->out, "{\"role\":\"tool\",\"tool_call_id\":");
        TD_TRY(copy_string(list, index, "call_id"));
    } else if (!has_type(item, "message")) {
        return td_fail(list->error, TD_UNSUPPORTED,
                       "input[%zu] has the type '%.*s', expected message, reasoning, function_call "
                       "or function_call_output. Send earlier items whole, since none is stored",
                       index, TD_QUOTED(text_at(item, "type")));
    } else if (td_text_equals(role, "user") || td_text_equals(role, "system") ||
               td_text_equals(role, "developer")) {
        td_write(list->out, "{\"role\":");
        td_write_string(list->out, role);
    } else {
        return td_fail(list->error, TD_INVALID_ARGUMENT,
                       "input[%zu].role must be user, assistant, system or developer", index);
    }
    td_write(list->out, ",\"content\":[");
    TD_TRY(add_parts(list, index, is_output ? "output" : "content"));
    td_write(list->out, "]}");
    return TD_OK;
}

static td_status write_items(const item_list *list)
{
    for (size_t first = 0, end = 0; first < list->items.size; first = end) {
        while (end < list->items.size && is_assistants(&list->items.ptr[end])) {
            end++;
        }
        td_write_comma(list->out);
        TD_TRY(end > first ? write_turn(list, first, end) : write_other_item(list, end++));
    }
    return TD_OK;
}

static void write_message(td_buffer *out, const char *role, td_text content)
{
    td_write_comma(out);
    td_write_format(out, "{\"role\":\"%s\",\"content\":", role);
    td_write_string(out, content);
    td_write(out, "}");
}

static td_status write_messages(td_buffer *out, const td_response_input *given, td_error *error)
{
    td_text text;

    td_write(out, "[");
    if (given->instructions.size > 0) {
        write_message(out, "system", given->instructions);
    }
    if (td_value_text(&text, &given->input)) {
        write_message(out, "user", text);
    } else if (given->input.type == MSGPACK_OBJECT_ARRAY) {
        TD_TRY(write_items(&(item_list){out, given->input.via.array, error}));
    } else {
        return td_refuse_type("input", &given->input, "a string or a list of items", error);
    }
    td_write(out, "]");
    return TD_OK;
}

// ---- Tools ----

typedef struct {
    td_text name;
    td_text description;
    td_text parameters;
    bool strict;
} function_fields;

static const td_param function_params[] = {
    TD_PARAM_TEXT(function_fields, name, .required = true),
    TD_PARAM_TEXT(function_fields, description, .help = "for the model"),
    TD_PARAM_JSON(function_fields, parameters, .help = "a schema"),
    TD_PARAM_BOOL(function_fields, strict, .fallback = false),
};

static const td_unused_field unused_in_function[] = {
    {.name = "type"},
    {.name = "output_schema"},
    {"allowed_callers", .refusal = "only the model calls a tool", .usual = "direct"},
    {"defer_loading", .refusal = "the model is always shown every tool"},
    {0},
};

// A tool and the choice of one have the same form.
static td_status write_function(td_buffer *out, td_http_request *request, const char *path,
                                const msgpack_object *value, td_error *error)
{
    static const td_fields fields = {{{TD_TABLE(function_params, 0)}}, {unused_in_function}};
    function_fields given = {0};

    if (value->type == MSGPACK_OBJECT_MAP && !has_type(value, "function")) {
        return td_fail(
            error, TD_UNSUPPORTED,
            "%s has the type '%.*s', expected 'function'; tensord runs no tools of its own", path,
            TD_QUOTED(text_at(value, "type")));
    }
    TD_TRY(td_read_inner_fields(&given, request, &fields, path, value, error));
    td_write(out, "{\"type\":\"function\",\"function\":{\"name\":");
    td_write_string(out, given.name);
    if (given.description.data) {
        td_write(out, ",\"description\":");
        td_write_string(out, given.description);
    }
    if (given.parameters.data) {
        td_write(out, ",\"parameters\":");
        td_buffer_append(out, given.parameters.data, given.parameters.size);
    }
    td_write(out, given.strict ? ",\"strict\":true}}" : "}}");
    return TD_OK;
}

static td_status write_tools(td_buffer *out, td_http_request *request, const msgpack_object *tools,
                             td_error *error)
{
    if (tools->type != MSGPACK_OBJECT_ARRAY) {
        return td_is_absent(tools) ? TD_OK : td_refuse_type("tools", tools, "a list", error);
    }
    TD_TRY(td_check_item_count("tools", tools->via.array.size, TD_MAX_TOOLS, error));
    td_write(out, "[");
    for (size_t i = 0; i < tools->via.array.size; i++) {
        char path[32];

        snprintf(path, sizeof path, "tools[%zu]", i);
        td_write_comma(out);
        TD_TRY(write_function(out, request, path, &tools->via.array.ptr[i], error));
    }
    td_write(out, "]");
    return TD_OK;
}

static td_status write_tool_choice(td_buffer *out, td_http_request *request,
                                   const msgpack_object *choice, td_error *error)
{
    td_text name;

    if (td_value_text(&name, choice)) {
        td_write_string(out, name);
        return TD_OK;
    }
    return td_is_absent(choice) ? TD_OK
                                : write_function(out, request, "tool_choice", choice, error);
}

td_status td_read_response_input(td_conversation *conversation, td_http_request *request,
                                 const td_response_input *given, td_error *error)
{
    td_arena *arena = &request->arena;
    td_buffer out = {0};
    const bool failed = write_messages(&out, given, error) ||
                        td_keep_written(&conversation->messages, &out, arena, error) ||
                        write_tools(&out, request, &given->tools, error) ||
                        td_keep_written(&conversation->tools, &out, arena, error) ||
                        write_tool_choice(&out, request, &given->tool_choice, error) ||
                        td_keep_written(&conversation->tool_choice, &out, arena, error);

    td_buffer_free(&out);
    return failed ? error->status : TD_OK;
}
