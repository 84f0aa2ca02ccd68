// The table of keywords. One that is not in it is an annotation, as JSON Schema says.
#include "engine/text/grammar/schema/document.h"

#include <ctype.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/core/buffer.h"
#include "proto/core/json.h"

// A message shows this much of a place.
#define SHOWN_BYTES 300

// ---- Reading ----

static bool nests_within(const json_t *value, int depth)
{
    bool is_within = depth > 0 || (!json_is_array(value) && !json_is_object(value));

    for (size_t i = 0; is_within && i < json_array_size(value); i++) {
        is_within = nests_within(json_array_get(value, i), depth - 1);
    }
    TD_EACH_MEMBER (member, value) {
        is_within = is_within && nests_within(json_object_iter_value(member), depth - 1);
    }
    return is_within;
}

// OpenAI's {"name", "schema"} would pass for a schema of annotations, which allows any value.
static bool is_wrapper(const json_t *root)
{
    return json_is_object(json_object_get(root, "schema")) && !json_object_get(root, "type") &&
           !json_object_get(root, "properties");
}

void td_schema_parse(td_schema_document *document, td_text text)
{
    td_expr_builder *builder = document->builder;
    json_error_t cause;

    if (text.size > TD_MAX_SCHEMA_BYTES) {
        td_expr_fail(builder, TD_TOO_LARGE, "it has %s bytes; the limit is %s",
                     td_count_text((int64_t)text.size).text,
                     td_count_text(TD_MAX_SCHEMA_BYTES).text);
        return;
    }

    const td_status status =
        td_json_parse_python(&document->root, text, JSON_DECODE_ANY | JSON_ALLOW_NUL, &cause);
    if (status == TD_OUT_OF_MEMORY) {
        td_expr_fail_memory(builder);
    } else if (status != TD_OK) {
        td_expr_fail(builder, status, "it is not JSON: %s, at line %d and column %d", cause.text,
                     cause.line, cause.column);
    } else if (!json_is_object(document->root) && !json_is_boolean(document->root)) {
        td_expr_fail(builder, TD_INVALID_ARGUMENT, "it must be an object");
    } else if (is_wrapper(document->root)) {
        td_expr_fail(builder, TD_INVALID_ARGUMENT,
                     "it wraps a schema, as OpenAI's response_format does. Give only the value of "
                     "its key 'schema'");
    } else if (!nests_within(document->root, TD_MAX_SCHEMA_NESTING)) {
        td_expr_fail(builder, TD_TOO_LARGE, "it nests more than %d deep", TD_MAX_SCHEMA_NESTING);
    }
}

// ---- Places ----

// Appends the way from `value` down to `wanted`, if there is one.
static bool write_way(td_buffer *way, const json_t *value, const json_t *wanted)
{
    const size_t size = way->size;

    if (value == wanted) {
        return true;
    }
    for (size_t i = 0; i < json_array_size(value); i++) {
        td_write_format(way, "/%zu", i);
        if (write_way(way, json_array_get(value, i), wanted)) {
            return true;
        }
        td_buffer_truncate(way, TD_MIN(size, way->size));
    }
    TD_EACH_MEMBER (member, value) {
        td_write(way, "/");
        td_write(way, json_object_iter_key(member));
        if (write_way(way, json_object_iter_value(member), wanted)) {
            return true;
        }
        td_buffer_truncate(way, TD_MIN(size, way->size));
    }
    return false;
}

static void add_place(const td_schema_document *document, const json_t *schema)
{
    td_error *error = &document->builder->error;
    const td_error cause = *error;
    td_buffer way = {0};

    if (write_way(&way, document->root, schema) && way.size > 0 && !way.failed) {
        td_error_set(error, cause.status, "%s (in #%.*s)", cause.message,
                     (int)TD_MIN(way.size, SHOWN_BYTES), way.data);
    }
    td_buffer_free(&way);
}

td_expr td_schema_refuse(const td_schema_document *document, const json_t *schema, td_status status,
                         const char *format, ...)
{
    char message[sizeof document->builder->error.message];
    va_list arguments;

    if (!td_expr_failed(document->builder)) {
        va_start(arguments, format);
        vsnprintf(message, sizeof message, format, arguments);
        va_end(arguments);
        td_expr_fail(document->builder, status, "%s", message);
        add_place(document, schema);
    }
    return TD_NEVER;
}

void td_schema_blame(const td_schema_document *document, const json_t *schema, const char *keyword)
{
    td_error_prefix(&document->builder->error, "%s", keyword);
    add_place(document, schema);
}

// ---- References ----

// Takes one step of a JSON pointer in a URI, which has two kinds of escape.
static void take_step(td_buffer *step, const char **pointer)
{
    const char *at = *pointer;

    td_buffer_truncate(step, 0);
    while (*at && *at != '/') {
        char byte = *at++;

        if (byte == '%' && isxdigit((unsigned char)at[0]) && isxdigit((unsigned char)at[1])) {
            byte = (char)strtol((const char[]){at[0], at[1], 0}, NULL, 16);
            at += 2;
        } else if (byte == '~' && (*at == '0' || *at == '1')) {
            byte = *at++ == '0' ? '~' : '/';
        }
        td_buffer_append(step, &byte, 1);
    }
    td_buffer_append(step, "", 1);
    *pointer = at;
}

static const json_t *child_of(const json_t *value, const char *step)
{
    char *end;
    const size_t index = strtoul(step, &end, 10);

    return json_is_array(value) && isdigit((unsigned char)*step) && !*end
               ? json_array_get(value, index)
               : json_object_get(value, step);
}

static bool is_schema(const json_t *value)
{
    return json_is_object(value) || json_is_boolean(value);
}

const json_t *td_schema_target(const td_schema_document *document, const json_t *schema)
{
    const char *reference = json_string_value(json_object_get(schema, "$ref"));
    const json_t *target = document->root;
    td_buffer step = {0};

    if (reference[0] != '#' || (reference[1] && reference[1] != '/')) {
        td_schema_refuse(document, schema, TD_UNSUPPORTED,
                         "$ref '%.100s' is not supported: it must point into this schema, as "
                         "'#/$defs/Name' does",
                         reference);
        return NULL;
    }
    td_expr_spend(document->builder, strlen(reference) / 16);
    for (const char *pointer = reference + 1; target && *pointer++;) {
        take_step(&step, &pointer);
        if (step.failed) {
            td_expr_fail_memory(document->builder);
        }
        target = step.failed ? NULL : child_of(target, step.data);
    }
    td_buffer_free(&step);
    if (!is_schema(target)) {
        td_schema_refuse(document, schema, TD_INVALID_ARGUMENT, "$ref '%.100s' points to no schema",
                         reference);
        return NULL;
    }
    return target;
}

// ---- Types ----

static unsigned types_named(const json_t *name)
{
    static const struct {
        const char *name;
        unsigned types;
    } types[] = {
        {"null", TD_JSON_NULL},     {"boolean", TD_JSON_BOOLEAN}, {"integer", TD_JSON_INTEGER},
        {"number", TD_JSON_NUMBER}, {"string", TD_JSON_STRING},   {"array", TD_JSON_ARRAY},
        {"object", TD_JSON_OBJECT},
    };

    for (size_t i = 0; json_is_string(name) && i < TD_COUNT(types); i++) {
        if (strcmp(types[i].name, json_string_value(name)) == 0) {
            return types[i].types;
        }
    }
    return 0;
}

unsigned td_types_allowed_by(const json_t *schema)
{
    const json_t *type = json_object_get(schema, "type");
    unsigned types = type ? types_named(type) : TD_JSON_ANY;

    for (size_t i = 0; i < json_array_size(type); i++) {
        types |= types_named(json_array_get(type, i));
    }
    return types;
}

static bool is_whole(const json_t *number)
{
    return json_number_value(number) == floor(json_number_value(number));
}

unsigned td_type_of_value(const json_t *value)
{
    return json_is_null(value)      ? TD_JSON_NULL
           : json_is_boolean(value) ? TD_JSON_BOOLEAN
           : json_is_string(value)  ? TD_JSON_STRING
           : json_is_array(value)   ? TD_JSON_ARRAY
           : json_is_object(value)  ? TD_JSON_OBJECT
           : is_whole(value)        ? TD_JSON_INTEGER
                                    : TD_JSON_FRACTION;
}

// ---- Keywords ----

typedef bool value_test(const json_t *value);

static bool is_anything(const json_t *value)
{
    return value != NULL;
}

static bool is_boolean(const json_t *value)
{
    return json_is_boolean(value);
}

static bool is_number(const json_t *value)
{
    return json_is_number(value);
}

static bool is_count(const json_t *value)
{
    return json_is_number(value) && json_number_value(value) >= 0 && is_whole(value);
}

static bool is_string(const json_t *value)
{
    return json_is_string(value);
}

static bool is_type(const json_t *value)
{
    return types_named(value) != 0;
}

typedef enum {
    ONE = 1,
    LIST = 2,
    MAP = 4,
} grouping;

typedef struct {
    value_test *test;
    unsigned groupings; // in which values that pass the test may come
    const char *name;
} value_form;

static const value_form anything = {is_anything, ONE, "a value"};
static const value_form values = {is_anything, LIST, "a list"};
static const value_form boolean = {is_boolean, ONE, "true or false"};
static const value_form number = {is_number, ONE, "a number"};
static const value_form count = {is_count, ONE, "an integer of 0 or more"};
static const value_form string = {is_string, ONE, "a string"};
static const value_form strings = {is_string, LIST, "a list of strings"};
static const value_form one_schema = {is_schema, ONE, "a schema"};
static const value_form schemas = {is_schema, LIST, "a list of schemas"};
static const value_form some_schemas = {is_schema, ONE | LIST, "a schema"};
static const value_form named_schemas = {is_schema, MAP, "an object of schemas"};
static const value_form type_names = {
    is_type, ONE | LIST,
    "null, boolean, integer, number, string, array or object, or a list of them"};

typedef struct {
    const char *name;
    const value_form *form; // NULL if it is never enforced
    unsigned deep_for;      // the types for which td_deep_keyword gives it
    bool only_leads_on;     // to other schemas, which hold beside this one
} keyword;

static const keyword keywords[] = {
    {"$ref", .form = &string, .only_leads_on = true},
    {"allOf", .form = &schemas, .only_leads_on = true},
    {"anyOf", .form = &schemas},
    {"oneOf", .form = &schemas},
    {"type", .form = &type_names},
    {"enum", .form = &values},
    {"const", .form = &anything},

    {"minimum", .form = &number},
    {"maximum", .form = &number},
    {"exclusiveMinimum", .form = &number},
    {"exclusiveMaximum", .form = &number},
    {"multipleOf", .form = &number, .deep_for = TD_JSON_NUMBER},

    {"minLength", .form = &count},
    {"maxLength", .form = &count},
    {"pattern", .form = &string, .deep_for = TD_JSON_STRING},
    {"format", .form = &string, .deep_for = TD_JSON_STRING},

    {"items", .form = &some_schemas, .deep_for = TD_JSON_ARRAY},
    {"prefixItems", .form = &schemas, .deep_for = TD_JSON_ARRAY},
    {"additionalItems", .form = &one_schema, .deep_for = TD_JSON_ARRAY},
    {"minItems", .form = &count, .deep_for = TD_JSON_ARRAY},
    {"maxItems", .form = &count, .deep_for = TD_JSON_ARRAY},
    {"uniqueItems", .form = &boolean, .deep_for = TD_JSON_ARRAY},

    {"properties", .form = &named_schemas, .deep_for = TD_JSON_OBJECT},
    {"required", .form = &strings, .deep_for = TD_JSON_OBJECT},
    {"additionalProperties", .form = &one_schema, .deep_for = TD_JSON_OBJECT},
    {"propertyNames", .form = &one_schema, .deep_for = TD_JSON_OBJECT},
    {"minProperties", .form = &count, .deep_for = TD_JSON_OBJECT},
    {"maxProperties", .form = &count, .deep_for = TD_JSON_OBJECT},

    {.name = "not"},
    {.name = "if"},
    {.name = "contains"},
    {.name = "patternProperties"},
    {.name = "dependencies"},
    {.name = "dependentRequired"},
    {.name = "dependentSchemas"},
    {.name = "unevaluatedItems"},
    {.name = "unevaluatedProperties"},
    {.name = "$dynamicRef"},
    {.name = "$recursiveRef"},
};

static bool has_form(const json_t *value, const value_form *form)
{
    bool all_pass = true;

    if (form->groupings & LIST && json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            all_pass &= form->test(json_array_get(value, i));
        }
        return all_pass;
    }
    if (form->groupings & MAP && json_is_object(value)) {
        TD_EACH_MEMBER (member, value) {
            all_pass &= form->test(json_object_iter_value(member));
        }
        return all_pass;
    }
    return form->groupings & ONE && form->test(value);
}

static const keyword *find_keyword(const char *name)
{
    for (const keyword *known = keywords; known < keywords + TD_COUNT(keywords); known++) {
        if (known->name[0] == name[0] && strcmp(known->name, name) == 0) {
            return known;
        }
    }
    return NULL;
}

bool td_schema_check(const td_schema_document *document, const json_t *schema)
{
    bool says_anything = false;

    TD_EACH_MEMBER (member, schema) {
        const keyword *known = find_keyword(json_object_iter_key(member));
        const json_t *value = json_object_iter_value(member);

        td_expr_spend(document->builder,
                      1 + (known ? json_array_size(value) + json_object_size(value) : 0) / 4);
        if (known && !known->form) {
            td_schema_refuse(document, schema, TD_UNSUPPORTED, "%s is not supported", known->name);
        } else if (known && !has_form(value, known->form)) {
            td_schema_refuse(document, schema, TD_INVALID_ARGUMENT, "%s must be %s", known->name,
                             known->form->name);
        }
        says_anything |= known && !known->only_leads_on;
    }
    return says_anything;
}

const char *td_deep_keyword(const json_t *schema, unsigned type)
{
    for (const keyword *known = keywords; known < keywords + TD_COUNT(keywords); known++) {
        if (known->deep_for & type && json_object_get(schema, known->name)) {
            return known->name;
        }
    }
    return NULL;
}
