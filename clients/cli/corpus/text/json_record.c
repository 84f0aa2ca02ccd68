// Walks a record with a cursor. A tree of its values would cost more than a GPU takes to embed it.
#include "clients/cli/corpus/text/json_record.h"

#include <stdlib.h>

#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/core/json_cursor.h"
#include "proto/wire/message.h"

#define LONGEST_ESCAPED_KEY 1024

// The members of an object, or the items of a list, which is checked as they are visited.
typedef struct {
    td_json_cursor cursor;
    char closing;
    bool has_next;
    bool is_loose;
    td_text key; // of the current one; empty in a list
    td_text value;
    char unescaped[LONGEST_ESCAPED_KEY];
} members;

static td_json_cursor cursor_at(td_text json)
{
    return (td_json_cursor){.at = json.data, .end = json.data + json.size};
}

static bool is_one_value(td_json_cursor *cursor)
{
    return td_cursor_value(&(td_text){0}, &(bool){false}, cursor) && td_cursor_peek(cursor) < 0;
}

static bool is_a(td_text value, char first)
{
    return value.size > 0 && value.data[0] == first;
}

bool td_json_opens_with(td_text text, char opening, const char *next)
{
    td_json_cursor cursor = cursor_at(text);

    return td_cursor_take(&cursor, opening) && td_cursor_peek(&cursor) >= 0 &&
           td_is_one_of(*cursor.at, next);
}

static td_text inside_of(td_text string)
{
    return (td_text){string.data + 1, string.size - 2};
}

static bool has_escapes(td_text string)
{
    return memchr(string.data, '\\', string.size) != NULL;
}

static void enter(members *each, td_text json)
{
    each->cursor = cursor_at(json);
    each->closing = td_cursor_peek(&each->cursor) == '[' ? ']' : '}';
    each->has_next = td_cursor_enter(&each->cursor, each->closing == ']' ? '[' : '{');
    each->is_loose = false;
    each->key = (td_text){"", 0};
}

static bool take_key(members *each)
{
    td_text key;
    size_t size;

    if (td_cursor_peek(&each->cursor) != '"' ||
        !td_cursor_value(&key, &each->is_loose, &each->cursor)) {
        return false;
    }
    td_json_cursor inner = cursor_at(key);
    const bool is_unescaped = has_escapes(key) && key.size <= sizeof each->unescaped &&
                              td_cursor_string(each->unescaped, &size, &inner);

    each->key = is_unescaped ? (td_text){each->unescaped, size} : inside_of(key);
    return td_cursor_take(&each->cursor, ':');
}

static bool visit(members *each)
{
    if (!each->has_next) {
        return false;
    }
    if ((each->closing == '}' && !take_key(each)) ||
        !td_cursor_value(&each->value, &each->is_loose, &each->cursor)) {
        each->cursor.has_failed = true;
        return false;
    }
    each->has_next = td_cursor_next(&each->cursor, each->closing);
    return true;
}

// Returns how many bytes of `path` name the current member, with their dot; or 0.
static size_t step_size(const members *each, size_t index, const char *path)
{
    char *end;

    if (each->closing == ']') {
        const bool is_it = strtoull(path, &end, 10) == index && end > path;
        return is_it && (*end == '.' || *end == '\0') ? (size_t)(end - path) + (*end == '.') : 0;
    }
    const size_t size = each->key.size;
    if (strnlen(path, size) < size || memcmp(path, each->key.data, size) != 0) {
        return 0;
    }
    return path[size] == '\0' ? size : path[size] == '.' ? size + 1 : 0;
}

// How far a path such as "page.body" has led.
typedef struct {
    const char *path;
    size_t used;
    td_text value;
} lookup;

static bool is_found(const lookup *found)
{
    return found->path && found->used > 0 && found->path[found->used] == '\0';
}

// Of two members that fit, the longer key wins, since a key may have dots itself; then the later.
static void try_member(lookup *found, size_t from, const members *each, size_t index)
{
    const size_t size = found->path ? step_size(each, index, found->path + from) : 0;

    if (size > 0 && from + size >= found->used) {
        found->used = from + size;
        found->value = each->value;
    }
}

static void descend(lookup *found)
{
    members each;

    for (size_t from = 0; from < found->used && !is_found(found) &&
                          (is_a(found->value, '{') || is_a(found->value, '['));) {
        from = found->used;
        enter(&each, found->value);
        for (size_t index = 0; visit(&each); index++) {
            try_member(found, from, &each, index);
        }
    }
}

// Names the fields of the object that the path has led to.
static td_status fail_with_fields(const lookup *found, td_text record, const char *advice,
                                  td_error *problem)
{
    const td_text object = found->used > 0 && is_a(found->value, '{') ? found->value : record;
    td_buffer prefix = {0};
    td_buffer names = {0};
    bool has_list = false; // of objects, as in {"data": [...]}
    members each;

    if (object.data != record.data) {
        td_buffer_append(&prefix, found->path, found->used);
        td_write(&prefix, is_found(found) ? "." : "");
    }
    for (enter(&each, object); visit(&each);) {
        td_list_name(&names, td_text_in(&prefix), each.key);
        has_list |= td_json_opens_with(each.value, '[', "{");
    }
    td_error_set(problem, TD_INVALID_ARGUMENT, "%s \"%.80s\"%s; %s%.*s. %s%s",
                 is_found(found) ? "the field" : "no field", found->path,
                 is_found(found) ? " is not a string" : "",
                 names.size > 0 ? "the record has " : "there is none", (int)names.size,
                 td_text_in(&names).data, advice,
                 has_list ? ". If a list holds the documents, pipe the file through jq -c '.NAME[]'"
                          : "");
    td_buffer_free(&prefix);
    td_buffer_free(&names);
    return TD_INVALID_ARGUMENT;
}

// `room` holds the text if it had escapes.
static td_status read_string(td_text *text, td_buffer *room, const lookup *found, td_text record,
                             const char *advice, td_error *problem)
{
    if (!is_found(found) || is_a(found->value, '{')) {
        return fail_with_fields(found, record, advice, problem);
    }
    if (!is_a(found->value, '"')) {
        return td_fail(problem, TD_INVALID_ARGUMENT, "the field \"%s\" is not a string",
                       found->path);
    }
    if (!has_escapes(found->value)) {
        *text = inside_of(found->value);
        return TD_OK;
    }
    if (!td_reserve(&room->data, &room->capacity, found->value.size, 1)) {
        return td_fail_memory(problem);
    }
    td_json_cursor cursor = cursor_at(found->value);
    if (!td_cursor_string(room->data, &room->size, &cursor)) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "the field \"%s\" holds half of a surrogate pair, which is not text",
                       found->path);
    }
    *text = td_text_in(room);
    return TD_OK;
}

typedef struct {
    lookup text;
    lookup context;
    td_text messages;
    td_text tools;
    td_text taken; // a field that the output would add
    size_t count;
    bool is_loose;
} contents;

static td_status fail_as_not_json(const td_json_cursor *cursor, td_text json, td_error *problem)
{
    return td_fail(problem, TD_INVALID_ARGUMENT, "not JSON: %s at byte %zu",
                   cursor->at == cursor->end ? "it ends too soon," : "there is a mistake",
                   (size_t)(cursor->at - json.data) + 1);
}

static td_status scan(contents *found, td_text json, const td_corpus_options *options,
                      td_error *problem)
{
    td_json_cursor whole = cursor_at(json);
    members each;

    if (td_cursor_peek(&whole) != '{') {
        return is_one_value(&whole)
                   ? td_fail(problem, TD_INVALID_ARGUMENT,
                             "not a JSON object; JSON Lines has one {...} on each line")
                   : fail_as_not_json(&whole, json, problem);
    }
    for (enter(&each, json); visit(&each); found->count++) {
        try_member(&found->text, 0, &each, 0);
        try_member(&found->context, 0, &each, 0);
        if (td_is_added_field(options, each.key)) {
            found->taken = td_text_from(
                td_text_equals(each.key, options->into) ? options->into : options->also_into);
        } else if (td_text_equals(each.key, "messages")) {
            found->messages = each.value;
        } else if (td_text_equals(each.key, "tools")) {
            found->tools = each.value;
        }
    }
    found->is_loose = each.is_loose;
    return each.cursor.has_failed || td_cursor_peek(&each.cursor) >= 0
               ? fail_as_not_json(&each.cursor, json, problem)
               : TD_OK;
}

static td_text conversation_of(const contents *found, const td_corpus_options *options)
{
    const td_text value = is_found(&found->text)  ? found->text.value
                          : options->names_fields ? (td_text){"", 0}
                                                  : found->messages;

    return options->takes_messages && value.size > 0 && td_json_opens_with(value, '[', "{")
               ? value
               : (td_text){0};
}

td_status td_json_record_read(td_document *draft, td_reading *reading, td_text json,
                              td_error *problem)
{
    const td_corpus_options *options = reading->options;
    contents found = {.text.path = options->field, .context.path = options->context_field};

    TD_TRY(scan(&found, json, options, problem));
    if (found.taken.data) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "there is a field \"%s\" already; --into names another for the results",
                       found.taken.data);
    }
    const char *opening = memchr(json.data, '{', json.size);
    const char *closing = memrchr(json.data, '}', json.size);
    td_buffer_append(&reading->fields, opening, (size_t)(closing - opening));
    td_write(&reading->fields, found.count > 0 ? ", " : "");

    draft->is_new_kind = found.is_loose || !is_found(&found.text) ||
                         (options->context_field && !is_found(&found.context));
    descend(&found.text);
    descend(&found.context);
    draft->messages = conversation_of(&found, options);
    if (draft->messages.size > 0) {
        draft->is_new_kind = true;
        draft->tools = is_a(found.tools, '[') ? found.tools : (td_text){0};
    } else {
        TD_TRY(read_string(&draft->text, &reading->text, &found.text, json,
                           "--field names the one to read", problem));
    }
    if (!options->context_field || (is_found(&found.context) && is_a(found.context.value, 'n'))) {
        return TD_OK;
    }
    return read_string(&draft->context, &reading->context, &found.context, json,
                       "Where there is no context, make it null or \"\"", problem);
}

bool td_is_json(td_text text)
{
    td_json_cursor cursor = cursor_at(text);

    return is_one_value(&cursor);
}
