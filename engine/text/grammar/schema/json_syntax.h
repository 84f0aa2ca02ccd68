// The parts of JSON's text that every schema shares.
#ifndef TD_GRAMMAR_JSON_SYNTAX_H
#define TD_GRAMMAR_JSON_SYNTAX_H

#include <jansson.h>

#include "engine/text/grammar/expression.h"

#define TD_MAX_INDENT 40

typedef struct {
    td_expr_builder *builder;
    td_expr space;
    td_expr comma;     // with the space after it
    td_expr colon;     // likewise
    td_expr character; // of a string

    td_expr other_than[128]; // any character but this one, once it has been needed
} td_json_syntax;

void td_json_syntax_start(td_json_syntax *json, td_expr_builder *builder);

// Nothing, a space, or up to so many line breaks and an indent.
td_expr td_json_space(td_expr_builder *builder, uint32_t breaks);

td_expr td_json_quoted(const td_json_syntax *json, td_expr inside);

// Between the two `brackets`: `content`, or nothing if that may be.
td_expr td_json_container(const td_json_syntax *json, const char *brackets, td_expr content,
                          bool may_be_empty);

// These have only the escapes that JSON requires.
td_expr td_json_string(const td_json_syntax *json, td_text text);
td_expr td_json_one_of(const td_json_syntax *json, const json_t *const *values, size_t count);

// A string that is none of an object's keys, however it is escaped.
td_expr td_json_other_key(td_json_syntax *json, const json_t *object);

static inline td_text td_json_text_of(const json_t *string)
{
    return (td_text){json_string_value(string), json_string_length(string)};
}

// Visits each member of an object, in the order that they were written.
#define TD_EACH_MEMBER(member, object)                                                             \
    for (void *(member) = json_object_iter((json_t *)(object)); (member);                          \
         (member) = json_object_iter_next((json_t *)(object), member))

static inline td_text td_member_key(void *member)
{
    return (td_text){json_object_iter_key(member), json_object_iter_key_len(member)};
}

#endif
