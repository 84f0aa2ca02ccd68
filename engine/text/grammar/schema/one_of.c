// Two branches are apart if their types are, or their listed values, or the listed values of a tag.
#include "engine/text/grammar/schema/one_of.h"

#include "proto/core/alloc.h"

typedef struct {
    unsigned types;
    td_listed_values values;
    td_listed_values tags;
} outline;

typedef struct {
    const td_schema_document *document;
    unsigned types; // that the schemas around the branches allow
    const json_t *branches;
    outline *outlines;
} survey;

static void gather(td_conjunction *branch, const survey *self, size_t index)
{
    *branch = (td_conjunction){0};
    td_conjoin(branch, self->document, json_array_get(self->branches, index));
}

static void draw_outlines(const survey *self, td_text tag)
{
    for (size_t i = 0; i < json_array_size(self->branches); i++) {
        td_conjunction branch;
        td_conjunction property = {0};
        unsigned listed_types = 0;

        gather(&branch, self, i);
        if (tag.data) {
            td_conjoin_property(&property, self->document, &branch, tag);
        }

        const td_listed_values values = td_listed_values_of(&branch);
        for (size_t j = 0; j < td_listed_count(values); j++) {
            listed_types |= td_type_of_value(td_listed_value(values, j));
        }
        self->outlines[i] = (outline){
            .types = self->types & td_allowed_types(&branch) &
                     (td_lists_values(values) ? listed_types : TD_JSON_ANY),
            .values = values,
            .tags = td_listed_values_of(&property),
        };
    }
}

static bool share_no_value(td_expr_builder *builder, td_listed_values a, td_listed_values b)
{
    bool is_apart = td_lists_values(a) && td_lists_values(b);

    for (size_t i = 0; is_apart && i < td_listed_count(a); i++) {
        is_apart = td_expr_spend(builder, 1) && !td_is_listed(builder, b, td_listed_value(a, i));
    }
    return is_apart;
}

static bool are_all_apart(const survey *self, td_text tag)
{
    td_expr_builder *builder = self->document->builder;
    const outline *end = self->outlines + json_array_size(self->branches);

    draw_outlines(self, tag);
    for (const outline *a = self->outlines; a < end; a++) {
        td_expr_spend(builder, (size_t)(end - a) / 16);
        for (const outline *b = a + 1; b < end; b++) {
            const unsigned shared = a->types & b->types;

            if (shared != 0 && !share_no_value(builder, a->values, b->values) &&
                !(shared == TD_JSON_OBJECT && share_no_value(builder, a->tags, b->tags))) {
                return false;
            }
        }
    }
    return true;
}

// A tag must be a property of each branch that can be an object, so of the first too.
static const char *find_tag(const survey *self)
{
    td_conjunction first = {0};

    for (size_t i = json_array_size(self->branches); i-- > 0;) {
        if (self->outlines[i].types & TD_JSON_OBJECT) {
            gather(&first, self, i);
        }
    }
    TD_EACH_PART (part, &first) {
        const json_t *properties = json_object_get(part->schema, "properties");

        TD_EACH_MEMBER (member, properties) {
            if (!td_expr_failed(self->document->builder) &&
                are_all_apart(self, td_member_key(member))) {
                return json_object_iter_key(member);
            }
        }
    }
    return NULL;
}

const char *td_check_one_of(const td_schema_document *document, const td_conjunction *all,
                            const json_t *schema)
{
    const json_t *branches = json_object_get(schema, "oneOf");
    const survey self = {document, td_allowed_types(all), branches,
                         TD_NEW(outline, json_array_size(branches))};
    const char *tag = NULL;

    if (!self.outlines) {
        td_expr_fail_memory(document->builder);
    } else if (!are_all_apart(&self, (td_text){0}) && !(tag = find_tag(&self))) {
        td_schema_refuse(document, schema, TD_UNSUPPORTED,
                         "oneOf is supported only if its branches differ in type, in const or "
                         "enum, or in the const or enum of one property. Use anyOf");
    }
    td_free(self.outlines);
    return tag;
}
