// Gathers schemas, and finds the strictest of what they say.
#include "engine/text/grammar/schema/conjunction.h"

#include <math.h>

// Of references and `allOf`, for one value.
#define MAX_CHAIN 64

static void append(td_conjunction *all, const td_schema_document *document, const json_t *schema)
{
    TD_EACH_PART (part, all) {
        if (part->schema == schema) {
            return;
        }
    }
    if (all->count == TD_MAX_CONJOINED) {
        td_schema_refuse(document, schema, TD_TOO_LARGE,
                         "more than %d schemas apply to one value together", TD_MAX_CONJOINED);
        return;
    }
    all->parts[all->count++] = (td_conjoined){
        .schema = schema,
        .has_any_of = json_object_get(schema, "anyOf") != NULL,
        .has_one_of = json_object_get(schema, "oneOf") != NULL,
    };
}

static void conjoin(td_conjunction *all, const td_schema_document *document, const json_t *schema,
                    int chain)
{
    const json_t *others = json_object_get(schema, "allOf");

    all->is_false |= json_is_false(schema);
    if (!td_expr_spend(document->builder, 1) || !json_is_object(schema)) {
        return;
    }
    if (chain == MAX_CHAIN) {
        td_schema_refuse(document, schema, TD_INVALID_ARGUMENT,
                         "$ref leads in a circle, or through more than %d schemas", MAX_CHAIN);
        return;
    }
    if (td_schema_check(document, schema)) {
        append(all, document, schema);
    }
    if (json_object_get(schema, "$ref") && !td_expr_failed(document->builder)) {
        conjoin(all, document, td_schema_target(document, schema), chain + 1);
    }
    for (size_t i = 0; i < json_array_size(others); i++) {
        conjoin(all, document, json_array_get(others, i), chain + 1);
    }
}

void td_conjoin(td_conjunction *all, const td_schema_document *document, const json_t *schema)
{
    conjoin(all, document, schema, 0);
    if (td_expr_failed(document->builder)) {
        all->count = 0;
        all->is_false = true;
    }
}

const json_t *td_schema_with(const td_conjunction *all, const char *keyword)
{
    TD_EACH_PART (part, all) {
        if (json_object_get(part->schema, keyword)) {
            return part->schema;
        }
    }
    return NULL;
}

unsigned td_allowed_types(const td_conjunction *all)
{
    unsigned types = all->is_false ? 0 : TD_JSON_ANY;

    TD_EACH_PART (part, all) {
        types &= td_types_allowed_by(part->schema);
    }
    return types;
}

// `sign` is 1 for a lower bound, and -1 for an upper one.
static void tighten(td_bound *bound, const json_t *given, bool is_exclusive, int sign)
{
    if (given && (sign * td_number_of(given) > sign * bound->value ||
                  (td_number_of(given) == bound->value && is_exclusive))) {
        *bound = (td_bound){td_number_of(given), is_exclusive};
    }
}

td_interval td_allowed_numbers(const td_conjunction *all)
{
    td_interval interval = {.low.value = -INFINITY, .high.value = INFINITY};

    TD_EACH_PART (part, all) {
        tighten(&interval.low, json_object_get(part->schema, "minimum"), false, 1);
        tighten(&interval.low, json_object_get(part->schema, "exclusiveMinimum"), true, 1);
        tighten(&interval.high, json_object_get(part->schema, "maximum"), false, -1);
        tighten(&interval.high, json_object_get(part->schema, "exclusiveMaximum"), true, -1);
    }
    return interval;
}

// No reply is long enough to tell larger counts apart.
td_counts td_allowed_counts(const td_conjunction *all, const char *min_keyword,
                            const char *max_keyword)
{
    td_counts counts = {0, TD_UNBOUNDED};

    TD_EACH_PART (part, all) {
        const json_t *min = json_object_get(part->schema, min_keyword);
        const json_t *max = json_object_get(part->schema, max_keyword);

        counts.least = (uint32_t)fmax(counts.least, fmin(json_number_value(min), INT32_MAX));
        if (max && json_number_value(max) < INT32_MAX) {
            counts.most = (uint32_t)fmin(counts.most, json_number_value(max));
        }
    }
    return counts;
}

void td_conjoin_property(td_conjunction *property, const td_schema_document *document,
                         const td_conjunction *object, td_text name)
{
    TD_EACH_PART (part, object) {
        const json_t *listed = json_object_get(part->schema, "properties");
        const json_t *own = name.data ? json_object_getn(listed, name.data, name.size) : NULL;

        td_conjoin(property, document,
                   own ? own : json_object_get(part->schema, "additionalProperties"));
    }
}

// Older drafts write `prefixItems` as a list in `items`, and `items` as `additionalItems`.
static bool has_older_items(const json_t *schema)
{
    return json_is_array(json_object_get(schema, "items"));
}

static const json_t *prefix_of(const json_t *schema)
{
    return json_object_get(schema, has_older_items(schema) ? "items" : "prefixItems");
}

size_t td_prefix_length(const td_conjunction *array)
{
    size_t length = 0;

    TD_EACH_PART (part, array) {
        length = TD_MAX(length, json_array_size(prefix_of(part->schema)));
    }
    return length;
}

void td_conjoin_item(td_conjunction *item, const td_schema_document *document,
                     const td_conjunction *array, size_t index)
{
    TD_EACH_PART (part, array) {
        const json_t *own = json_array_get(prefix_of(part->schema), index);
        const char *others = has_older_items(part->schema) ? "additionalItems" : "items";

        td_conjoin(item, document, own ? own : json_object_get(part->schema, others));
    }
}

td_listed_values td_values_listed_by(const json_t *schema)
{
    return (td_listed_values){json_object_get(schema, "const"), json_object_get(schema, "enum")};
}

td_listed_values td_listed_values_of(const td_conjunction *all)
{
    TD_EACH_PART (part, all) {
        if (td_lists_values(td_values_listed_by(part->schema))) {
            return td_values_listed_by(part->schema);
        }
    }
    return (td_listed_values){0};
}

// Unlike json_equal, it takes 1 and 1.0 for the same.
static bool are_equal(td_expr_builder *builder, const json_t *a, const json_t *b)
{
    if (json_is_number(a) && json_is_number(b)) {
        return td_number_of(a) == td_number_of(b);
    }
    if (!json_is_array(a) && !json_is_object(a)) {
        return json_equal(a, b);
    }

    bool is_equal = b && json_typeof(a) == json_typeof(b) &&
                    json_array_size(a) == json_array_size(b) &&
                    json_object_size(a) == json_object_size(b) &&
                    td_expr_spend(builder, json_array_size(a) + json_object_size(a));
    for (size_t i = 0; is_equal && i < json_array_size(a); i++) {
        is_equal = are_equal(builder, json_array_get(a, i), json_array_get(b, i));
    }
    for (void *member = json_object_iter((json_t *)a); is_equal && member;
         member = json_object_iter_next((json_t *)a, member)) {
        is_equal = are_equal(builder, json_object_iter_value(member),
                             json_object_get(b, json_object_iter_key(member)));
    }
    return is_equal;
}

bool td_is_listed(td_expr_builder *builder, td_listed_values values, const json_t *value)
{
    if (values.only && !are_equal(builder, values.only, value)) {
        return false;
    }
    for (size_t i = 0; i < json_array_size(values.list) && td_expr_spend(builder, 1); i++) {
        if (are_equal(builder, json_array_get(values.list, i), value)) {
            return true;
        }
    }
    return !values.list;
}
