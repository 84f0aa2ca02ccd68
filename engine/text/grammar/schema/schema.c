// Compiles a value once for each conjunction of schemas, so a recursive schema meets itself again.
#include "engine/text/grammar/schema/schema.h"

#include "engine/text/grammar/schema/one_of.h"
#include "engine/text/grammar/schema/scalars.h"
#include "proto/core/alloc.h"

typedef struct {
    td_expr_builder *builder;
    td_schema_document document;
    td_json_syntax json;
    int depth;

    td_interner conjunctions;
    td_expr *values; // for each of those
    size_t value_capacity;
} compiler;

static td_expr compile_value(compiler *self, const td_conjunction *all, unsigned types);

static td_expr after_comma(const compiler *self, td_expr expr)
{
    return td_expr_then(self->builder, self->json.comma, expr);
}

// ---- Arrays ----

static td_expr compile_item(compiler *self, const td_conjunction *array, size_t index)
{
    td_conjunction item = {0};

    td_conjoin_item(&item, &self->document, array, index);
    return compile_value(self, &item, TD_JSON_ANY);
}

static uint32_t subtract(uint32_t count, uint32_t taken)
{
    return count == TD_UNBOUNDED ? count : count - TD_MIN(count, taken);
}

// Built from the end. The first item is always apart, as no comma precedes it.
static td_expr compile_array(compiler *self, const td_conjunction *all)
{
    td_expr_builder *builder = self->builder;
    const td_counts items = td_allowed_counts(all, "minItems", "maxItems");
    const uint32_t apart = (uint32_t)TD_MIN(TD_MAX(td_prefix_length(all), 1), items.most);
    td_expr from_here = TD_NEVER;
    td_expr rest = TD_EMPTY;

    TD_EACH_PART (part, all) {
        if (json_is_true(json_object_get(part->schema, "uniqueItems")) && items.most > 1) {
            return td_schema_refuse(&self->document, part->schema, TD_UNSUPPORTED,
                                    "uniqueItems is not supported");
        }
    }
    if (items.least > items.most) {
        return TD_NEVER;
    }
    if (items.most > apart) {
        rest = td_expr_repeat(builder, after_comma(self, compile_item(self, all, apart)),
                              subtract(items.least, apart), subtract(items.most, apart));
    }
    for (uint32_t index = apart; index-- > 0;) {
        from_here = td_expr_then(builder, compile_item(self, all, index), rest);
        rest = td_expr_either(builder, index >= items.least ? TD_EMPTY : TD_NEVER,
                              after_comma(self, from_here));
    }
    return td_json_container(&self->json, "[]", from_here, items.least == 0);
}

// ---- Objects ----

static void note_name(compiler *self, json_t *names, td_text name, bool is_required)
{
    if (name.size > TD_MAX_PROPERTY_BYTES) {
        td_expr_fail(self->builder, TD_TOO_LARGE, "a property's name has more than %s bytes",
                     td_count_text(TD_MAX_PROPERTY_BYTES).text);
    } else if (td_expr_spend(self->builder, 1) &&
               json_object_setn_new_nocheck(names, name.data, name.size,
                                            json_boolean(is_required)) != 0) {
        td_expr_fail_memory(self->builder);
    }
}

// Fills `names` with those that are listed and then those that are only required, in order. Each
// maps to whether it is required.
static void find_names(compiler *self, json_t *names, const td_conjunction *all)
{
    TD_EACH_PART (part, all) {
        const json_t *properties = json_object_get(part->schema, "properties");

        TD_EACH_MEMBER (member, properties) {
            note_name(self, names, td_member_key(member), false);
        }
    }
    TD_EACH_PART (part, all) {
        const json_t *required = json_object_get(part->schema, "required");

        for (size_t i = 0; i < json_array_size(required); i++) {
            note_name(self, names, td_json_text_of(json_array_get(required, i)), true);
        }
        if (part->tag) {
            note_name(self, names, (td_text){part->tag, strlen(part->tag)}, true);
        }
    }
    if (json_object_size(names) > TD_MAX_BRANCHES) {
        td_expr_fail(self->builder, TD_TOO_LARGE, "an object has more than %s properties",
                     td_count_text(TD_MAX_BRANCHES).text);
    }
}

// The colon and the value of a property.
static td_expr compile_property(compiler *self, const td_conjunction *object, td_text name)
{
    td_conjunction property = {0};

    td_conjoin_property(&property, &self->document, object, name);
    return td_expr_then(self->builder, self->json.colon,
                        compile_value(self, &property, TD_JSON_ANY));
}

// A member that is not listed. A schema that lists some must ask for others, or a model that may
// always add one more would seldom end.
static td_expr compile_other_member(compiler *self, const td_conjunction *all, const json_t *names)
{
    const json_t *naming = td_schema_with(all, "propertyNames");
    td_conjunction key = {0};

    if (naming && json_object_size(names) > 0) {
        return td_schema_refuse(&self->document, naming, TD_UNSUPPORTED,
                                "propertyNames is not supported beside properties or required");
    }
    if (td_schema_with(all, "properties") && !td_schema_with(all, "additionalProperties")) {
        return TD_NEVER;
    }

    const td_expr value = compile_property(self, all, (td_text){0});
    if (value == TD_NEVER) {
        return TD_NEVER;
    }
    TD_EACH_PART (part, all) {
        td_conjoin(&key, &self->document, json_object_get(part->schema, "propertyNames"));
    }
    return td_expr_then(self->builder,
                        json_object_size(names) > 0 ? td_json_other_key(&self->json, names)
                                                    : compile_value(self, &key, TD_JSON_STRING),
                        value);
}

// How many members that are not listed may come. Two of them could have one name, so a least count
// holds only if it is 1, or the required properties make it up.
static uint32_t most_others(compiler *self, const td_conjunction *all, const json_t *names,
                            bool has_others)
{
    const td_counts members = td_allowed_counts(all, "minProperties", "maxProperties");
    const uint32_t listed = (uint32_t)json_object_size(names);
    uint32_t required = 0;

    TD_EACH_MEMBER (member, names) {
        required += json_is_true(json_object_iter_value(member));
    }
    if (members.least > TD_MAX(required, 1) || members.least > members.most) {
        td_schema_refuse(
            &self->document, td_schema_with(all, "minProperties"), TD_UNSUPPORTED,
            "minProperties is supported only up to 1, or the number that are required");
    }
    if (members.most < listed ||
        (members.most != TD_UNBOUNDED && has_others && required < listed)) {
        td_schema_refuse(&self->document, td_schema_with(all, "maxProperties"), TD_UNSUPPORTED,
                         "maxProperties is not supported where it limits listed properties");
    }
    return subtract(members.most, listed);
}

// Members come in the order of `names`, and then any others. It is built from the end.
static td_expr compile_members(compiler *self, const td_conjunction *all, const json_t *names)
{
    td_expr_builder *builder = self->builder;
    const size_t start = builder->listed_count;

    TD_EACH_MEMBER (member, names) {
        const td_expr value = compile_property(self, all, td_member_key(member));

        td_expr_list(
            builder,
            td_expr_then(builder, td_json_string(&self->json, td_member_key(member)), value));
        td_expr_list(builder, json_is_true(json_object_iter_value(member)) ? TD_NEVER : TD_EMPTY);
    }

    const td_expr other = compile_other_member(self, all, names);
    const uint32_t most = most_others(self, all, names, other != TD_NEVER);
    const td_expr others = td_expr_repeat(builder, after_comma(self, other), 0, subtract(most, 1));
    td_expr some = most > 0 ? td_expr_then(builder, other, others) : TD_NEVER; // one member or more
    td_expr none = TD_EMPTY; // TD_NEVER once one is required

    while (builder->listed_count >= start + 2) {
        const td_expr absent = builder->listed[--builder->listed_count];
        const td_expr present = builder->listed[--builder->listed_count];
        const td_expr rest = td_expr_either(builder, none, after_comma(self, some));

        some = td_expr_either(builder, td_expr_then(builder, present, rest),
                              td_expr_then(builder, absent, some));
        none = td_expr_then(builder, absent, none);
    }
    builder->listed_count = start;
    return td_json_container(
        &self->json, "{}", some,
        none == TD_EMPTY && td_allowed_counts(all, "minProperties", "maxProperties").least == 0);
}

static td_expr compile_object(compiler *self, const td_conjunction *all)
{
    json_t *names = json_object();

    if (!names) {
        return td_expr_fail_memory(self->builder);
    }
    find_names(self, names, all);

    const td_expr object =
        td_expr_failed(self->builder) ? TD_NEVER : compile_members(self, all, names);
    json_decref(names);
    return object;
}

// ---- Values ----

static td_expr compile_types(compiler *self, const td_conjunction *all, unsigned types)
{
    td_expr_builder *builder = self->builder;
    const size_t start = builder->listed_count;

    if (types & TD_JSON_OBJECT) {
        td_expr_list(builder, compile_object(self, all));
    }
    if (types & TD_JSON_ARRAY) {
        td_expr_list(builder, compile_array(self, all));
    }
    if (types & TD_JSON_STRING) {
        td_expr_list(builder, td_compile_string(&self->json, &self->document, all));
    }
    if (types & TD_JSON_NUMBER) {
        td_expr_list(builder, td_compile_number(&self->document, all, types));
    }
    if (types & TD_JSON_BOOLEAN) {
        td_expr_list(builder, td_expr_string(builder, "true", TD_EMPTY));
        td_expr_list(builder, td_expr_string(builder, "false", TD_EMPTY));
    }
    if (types & TD_JSON_NULL) {
        td_expr_list(builder, td_expr_string(builder, "null", TD_EMPTY));
    }
    return td_expr_join_alternatives(builder, start);
}

// Each branch of the part's anyOf or oneOf holds together with all the rest.
static td_expr compile_branches(compiler *self, const td_conjunction *all, size_t index,
                                unsigned types)
{
    td_expr_builder *builder = self->builder;
    const size_t start = builder->listed_count;
    td_conjoined chosen = all->parts[index];
    const char *keyword = chosen.has_any_of ? "anyOf" : "oneOf";
    const json_t *branches = json_object_get(chosen.schema, keyword);

    if (json_array_size(branches) > TD_MAX_BRANCHES) {
        return td_schema_refuse(&self->document, chosen.schema, TD_TOO_LARGE,
                                "%s has more than %s branches", keyword,
                                td_count_text(TD_MAX_BRANCHES).text);
    }
    if (chosen.has_any_of) {
        chosen.has_any_of = false;
    } else {
        chosen.has_one_of = false;
        chosen.tag = td_check_one_of(&self->document, all, chosen.schema);
    }
    for (size_t i = 0; i < json_array_size(branches); i++) {
        td_conjunction branch = *all;

        branch.parts[index] = chosen;
        td_conjoin(&branch, &self->document, json_array_get(branches, i));
        td_expr_list(builder, compile_value(self, &branch, types));
    }
    return td_expr_join_alternatives(builder, start);
}

static td_expr compile_new_value(compiler *self, const td_conjunction *all, unsigned types)
{
    TD_EACH_PART (part, all) {
        if (part->has_any_of || part->has_one_of) {
            return compile_branches(self, all, (size_t)(part - all->parts), types);
        }
    }
    return td_lists_values(td_listed_values_of(all))
               ? td_compile_listed(&self->json, &self->document, all, types)
               : compile_types(self, all, types);
}

static uint32_t identify(compiler *self, const td_conjunction *all, unsigned types)
{
    struct {
        uint64_t types;
        td_conjoined parts[TD_MAX_CONJOINED];
    } key = {.types = types};

    memcpy(key.parts, all->parts, sizeof key.parts);
    return td_reserve(&self->values, &self->value_capacity, self->conjunctions.count + 1,
                      sizeof *self->values)
               ? td_intern(&self->conjunctions, &key,
                           sizeof key.types + all->count * sizeof *key.parts)
               : TD_NO_ID;
}

// While it is being compiled, a value is known by a reference.
static td_expr compile_value(compiler *self, const td_conjunction *all, unsigned types)
{
    types &= td_allowed_types(all);
    if (types == 0 || !td_expr_spend(self->builder, 1 + 4 * all->count)) {
        return TD_NEVER;
    }

    const uint32_t fresh = self->conjunctions.count;
    const uint32_t id = identify(self, all, types);
    if (id != fresh) {
        return id == TD_NO_ID ? td_expr_fail_memory(self->builder) : self->values[id];
    }
    if (self->depth == TD_MAX_SCHEMA_DEPTH) {
        return td_expr_fail(self->builder, TD_TOO_LARGE, "its values nest more than %d deep",
                            TD_MAX_SCHEMA_DEPTH);
    }

    const td_expr reference = self->values[id] = td_expr_reference(self->builder);
    self->depth++;
    const td_expr value = compile_new_value(self, all, types);
    self->depth--;
    td_expr_define(self->builder, reference, value);
    self->values[id] = value;
    return value;
}

td_expr td_compile_schema(td_expr_builder *builder, td_text text)
{
    compiler self = {builder, .document.builder = builder};
    td_conjunction root = {0};

    td_json_syntax_start(&self.json, builder);
    td_schema_parse(&self.document, text);
    td_conjoin(&root, &self.document, self.document.root);

    const td_expr value = compile_value(&self, &root, TD_JSON_ANY);
    json_decref(self.document.root);
    td_interner_free(&self.conjunctions);
    td_free(self.values);
    return value;
}
