// A schema's document: its keywords, its references, and the places that messages name.
#ifndef TD_GRAMMAR_DOCUMENT_H
#define TD_GRAMMAR_DOCUMENT_H

#include "engine/text/grammar/schema/json_syntax.h"

#define TD_MAX_SCHEMA_BYTES (256 << 10)

// Of the document's own objects and arrays.
#define TD_MAX_SCHEMA_NESTING 128

// The types of JSON, as bits. A number is an integer or a fraction.
enum {
    TD_JSON_NULL = 1 << 0,
    TD_JSON_BOOLEAN = 1 << 1,
    TD_JSON_INTEGER = 1 << 2,
    TD_JSON_FRACTION = 1 << 3,
    TD_JSON_STRING = 1 << 4,
    TD_JSON_ARRAY = 1 << 5,
    TD_JSON_OBJECT = 1 << 6,
    TD_JSON_NUMBER = TD_JSON_INTEGER | TD_JSON_FRACTION,
    TD_JSON_ANY = (1 << 7) - 1,
};

typedef struct {
    td_expr_builder *builder;
    json_t *root;
} td_schema_document;

// Leaves `root` NULL if it fails. The caller frees that.
void td_schema_parse(td_schema_document *document, td_text text);

// Fails, with the place of `schema` after the message.
__attribute__((format(printf, 4, 5))) td_expr td_schema_refuse(const td_schema_document *document,
                                                               const json_t *schema,
                                                               td_status status, const char *format,
                                                               ...);

// Puts a keyword of `schema`, and its place, into a failure that has just happened.
void td_schema_blame(const td_schema_document *document, const json_t *schema, const char *keyword);

// Refuses a keyword that has the wrong form, or is never enforced. Returns whether the schema says
// anything of its own, besides `$ref` and `allOf`.
bool td_schema_check(const td_schema_document *document, const json_t *schema);

// What the `$ref` of a schema points to, or NULL after a failure.
const json_t *td_schema_target(const td_schema_document *document, const json_t *schema);

unsigned td_types_allowed_by(const json_t *schema); // by its `type`
unsigned td_type_of_value(const json_t *value);

// A keyword of the schema that is about values of this type, and that only their text could be
// checked against; or NULL.
const char *td_deep_keyword(const json_t *schema, unsigned type);

#endif
