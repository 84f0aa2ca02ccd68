// Strings, numbers and listed values.
#include "engine/text/grammar/schema/scalars.h"

#include "engine/text/grammar/regex.h"
#include "engine/text/grammar/schema/formats.h"
#include "proto/core/alloc.h"

// The one pattern that a string must match. Its `regex` has no data if there is none.
typedef struct {
    td_text regex;
    const json_t *schema;
    const char *keyword;
} string_pattern;

static void add_pattern(string_pattern *only, const td_schema_document *document,
                        string_pattern another)
{
    if (another.regex.size == 0) {
        return;
    }
    if (only->regex.data && (only->regex.size != another.regex.size ||
                             memcmp(only->regex.data, another.regex.data, only->regex.size) != 0)) {
        td_schema_refuse(document, another.schema, TD_UNSUPPORTED,
                         "%s is not supported beside a %s. Keep one of them", another.keyword,
                         only->keyword);
    }
    *only = another;
}

static string_pattern find_pattern(const td_schema_document *document, const td_conjunction *all)
{
    string_pattern only = {0};

    TD_EACH_PART (part, all) {
        const td_text given = td_json_text_of(json_object_get(part->schema, "pattern"));
        const char *format = json_string_value(json_object_get(part->schema, "format"));
        const char *implied = format ? td_format_pattern(format) : "";

        if (!implied) {
            td_schema_refuse(
                document, part->schema, TD_UNSUPPORTED,
                "format '%.100s' is not supported. Give a pattern, or one of " TD_FORMAT_NAMES,
                format);
            break;
        }
        add_pattern(&only, document, (string_pattern){given, part->schema, "pattern"});
        add_pattern(&only, document,
                    (string_pattern){{implied, strlen(implied)}, part->schema, "format"});
    }
    return only;
}

td_expr td_compile_string(const td_json_syntax *json, const td_schema_document *document,
                          const td_conjunction *all)
{
    td_expr_builder *builder = json->builder;
    const td_counts length = td_allowed_counts(all, "minLength", "maxLength");
    const string_pattern pattern = find_pattern(document, all);

    if (!pattern.regex.data || td_expr_failed(builder)) {
        return td_json_quoted(json,
                              td_expr_repeat(builder, json->character, length.least, length.most));
    }

    const td_expr inside = td_compile_pattern(builder, pattern.regex);
    if (td_expr_failed(builder)) {
        td_schema_blame(document, pattern.schema, pattern.keyword);
    }
    return td_json_quoted(json, td_expr_length(builder, inside, length));
}

td_expr td_compile_number(const td_schema_document *document, const td_conjunction *all,
                          unsigned types)
{
    TD_EACH_PART (part, all) {
        const json_t *step = json_object_get(part->schema, "multipleOf");

        if (step && json_number_value(step) != 1) {
            return td_schema_refuse(document, part->schema, TD_UNSUPPORTED,
                                    "multipleOf is not supported. List the values in an enum");
        }
        types &= step ? TD_JSON_INTEGER : types;
    }
    return types & TD_JSON_FRACTION ? td_json_numbers(document->builder, td_allowed_numbers(all))
                                    : td_json_integers(document->builder, td_allowed_numbers(all));
}

// ---- Listed values ----

typedef struct {
    td_listed_values values;
    unsigned types;
    td_interval numbers;
    td_counts length;
} value_filter;

static bool has_length(td_text text, td_counts length)
{
    size_t characters = 0;

    for (size_t i = 0; i < text.size; i++) {
        characters += (text.data[i] & 0xC0) != 0x80;
    }
    return characters >= length.least && characters <= length.most;
}

static bool passes(td_expr_builder *builder, const td_conjunction *all, const value_filter *filter,
                   const json_t *value)
{
    TD_EACH_PART (part, all) {
        const td_listed_values own = td_values_listed_by(part->schema);
        const bool is_source = own.list == filter->values.list && !own.only && !filter->values.only;

        if (!is_source && !td_is_listed(builder, own, value)) {
            return false;
        }
    }
    return td_expr_spend(builder, 1 + json_string_length(value) / 16) &&
           filter->types & td_type_of_value(value) &&
           (!json_is_number(value) || td_interval_has(filter->numbers, td_number_of(value))) &&
           (!json_is_string(value) || has_length(td_json_text_of(value), filter->length));
}

td_expr td_compile_listed(const td_json_syntax *json, const td_schema_document *document,
                          const td_conjunction *all, unsigned types)
{
    const value_filter filter = {td_listed_values_of(all), types, td_allowed_numbers(all),
                                 td_allowed_counts(all, "minLength", "maxLength")};
    const json_t **kept = TD_NEW(const json_t *, td_listed_count(filter.values));
    size_t count = 0;
    unsigned kept_types = 0;

    if (!kept) {
        return td_expr_fail_memory(json->builder);
    }
    for (size_t i = 0; i < td_listed_count(filter.values); i++) {
        const json_t *value = td_listed_value(filter.values, i);

        if (passes(json->builder, all, &filter, value)) {
            kept[count++] = value;
            kept_types |= td_type_of_value(value);
        }
    }
    TD_EACH_PART (part, all) {
        const char *keyword = td_deep_keyword(part->schema, kept_types);

        if (keyword) {
            td_schema_refuse(document, part->schema, TD_UNSUPPORTED,
                             "%s is not supported beside enum or const. Keep one of them", keyword);
        }
    }

    const td_expr any = td_json_one_of(json, kept, count);
    td_free(kept);
    return any;
}
