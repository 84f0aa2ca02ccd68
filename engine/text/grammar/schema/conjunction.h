// The schemas that one value must satisfy together. `$ref`, `allOf`, and keywords that stand beside
// an `anyOf` all come down to this.
#ifndef TD_GRAMMAR_CONJUNCTION_H
#define TD_GRAMMAR_CONJUNCTION_H

#include "engine/text/grammar/schema/document.h"
#include "engine/text/grammar/schema/json_numbers.h"

#define TD_MAX_CONJOINED 16

// It has no padding, so that its bytes can be a key.
typedef struct {
    const json_t *schema;
    const char *tag;     // a property that tells the branches of its oneOf apart, and is required
    uint32_t has_any_of; // and no branch of that has been chosen
    uint32_t has_one_of;
} td_conjoined;

// A zeroed one allows any value.
typedef struct {
    td_conjoined parts[TD_MAX_CONJOINED];
    size_t count;
    bool is_false;
} td_conjunction;

#define TD_EACH_PART(part, all)                                                                    \
    for (const td_conjoined *(part) = (all)->parts; (part) < (all)->parts + (all)->count; (part)++)

// Adds a schema, which may be NULL, and those that it leads on to. A failure makes the whole false.
void td_conjoin(td_conjunction *all, const td_schema_document *document, const json_t *schema);

// The first schema that has the keyword, or NULL.
const json_t *td_schema_with(const td_conjunction *all, const char *keyword);

unsigned td_allowed_types(const td_conjunction *all);
td_interval td_allowed_numbers(const td_conjunction *all);
td_counts td_allowed_counts(const td_conjunction *all, const char *min_keyword,
                            const char *max_keyword);

// What a property must satisfy. A name with no data stands for one that no schema lists.
void td_conjoin_property(td_conjunction *property, const td_schema_document *document,
                         const td_conjunction *object, td_text name);

size_t td_prefix_length(const td_conjunction *array); // items past it all have the same schemas
void td_conjoin_item(td_conjunction *item, const td_schema_document *document,
                     const td_conjunction *array, size_t index);

// The values of a `const` or an `enum`.
typedef struct {
    const json_t *only;
    const json_t *list;
} td_listed_values;

td_listed_values td_values_listed_by(const json_t *schema);      // zeroed if it has neither
td_listed_values td_listed_values_of(const td_conjunction *all); // of the first that has any

static inline bool td_lists_values(td_listed_values values)
{
    return values.only || values.list;
}

static inline size_t td_listed_count(td_listed_values values)
{
    return values.only ? 1 : json_array_size(values.list);
}

static inline const json_t *td_listed_value(td_listed_values values, size_t index)
{
    return values.only ? values.only : json_array_get(values.list, index);
}

bool td_is_listed(td_expr_builder *builder, td_listed_values values, const json_t *value);

#endif
