// The filters that work on the items of a value.
#include "engine/text/jinja/access.h"
#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/strings.h"
#include "engine/text/jinja/write.h"

// A step of a path that is all digits is an index.
static jinja_value key_of_step(jinja_value step)
{
    int64_t index = 0;

    for (size_t i = 0; i < step.count; i++) {
        if (i == 9 || step.bytes[i] < '0' || step.bytes[i] > '9') {
            return step;
        }
        index = 10 * index + step.bytes[i] - '0';
    }
    return step.count > 0 ? jinja_integer(index) : step;
}

// What a path such as "function.name" leads to in each item. With no path, a copy of the list.
static jinja_value follow(jinja_run *run, jinja_value items, jinja_value path, jinja_value fallback)
{
    jinja_value steps = jinja_new_list(run, 1);
    jinja_value found = jinja_new_list(run, items.count);

    if (path.kind == JINJA_STRING) {
        steps = jinja_split(run, path, jinja_word("."), -1, false);
    } else if (jinja_is_given(path)) {
        jinja_append(run, &steps, path);
    }
    for (size_t i = 0; i < items.count; i++) {
        jinja_value item = items.items[i];

        for (size_t at = 0; at < steps.count; at++) {
            const jinja_value step = steps.items[at];
            jinja_spend(run, 2);
            item = jinja_subscript(run, item, step.kind == JINJA_STRING ? key_of_step(step) : step);
            item = item.kind == JINJA_UNDEFINED && jinja_is_given(fallback) ? fallback : item;
        }
        jinja_append(run, &found, item);
    }
    return found;
}

static jinja_value attributes_of(jinja_run *run, jinja_value items, jinja_value path)
{
    return follow(run, items, path, JINJA_VALUE(NONE));
}

// What the items are compared by. Jinja ignores case unless it is told not to.
static jinja_value keys_of(jinja_run *run, jinja_value items, jinja_value path,
                           jinja_value is_case_sensitive)
{
    const jinja_value keys = attributes_of(run, items, path);

    for (size_t i = 0; i < keys.count && !jinja_is_true(is_case_sensitive); i++) {
        if (keys.items[i].kind == JINJA_STRING) {
            keys.items[i] = jinja_change_case(run, keys.items[i], JINJA_LOWER);
        }
    }
    return keys;
}

static jinja_value length(jinja_run *run, const jinja_call *call)
{
    return jinja_integer((int64_t)jinja_length(run, call->self));
}

static jinja_value to_list(jinja_run *run, const jinja_call *call)
{
    return jinja_items(run, call->self);
}

static jinja_value first(jinja_run *run, const jinja_call *call)
{
    const jinja_value items = jinja_items(run, call->self);

    if (items.count == 0) {
        return JINJA_VALUE(UNDEFINED);
    }
    if (call->self.kind == JINJA_GENERATOR) {
        *call->self.unread = JINJA_VALUE(LIST, .items = items.items + 1, .count = items.count - 1);
    }
    return items.items[0];
}

static jinja_value last(jinja_run *run, const jinja_call *call)
{
    if (call->self.kind == JINJA_GENERATOR) {
        jinja_wrong_kind(run, call->self, "a list");
    }
    return jinja_subscript(run, jinja_items(run, call->self), jinja_integer(-1));
}

static jinja_value reverse(jinja_run *run, const jinja_call *call)
{
    const jinja_value self = call->self;
    const jinja_value none = JINJA_VALUE(NONE);
    const jinja_value reversed =
        jinja_slice(run, self.kind == JINJA_STRING ? self : jinja_items(run, self), none, none,
                    jinja_integer(-1));

    return self.kind == JINJA_STRING || self.kind == JINJA_GENERATOR
               ? reversed
               : jinja_generator(run, reversed);
}

static jinja_value join(jinja_run *run, const jinja_call *call)
{
    const jinja_value items = attributes_of(run, jinja_items(run, call->self), call->given[1]);
    const size_t start = run->size;

    for (size_t i = 0; i < items.count; i++) {
        if (i > 0 && call->given[0].kind != JINJA_ABSENT) {
            jinja_print(run, call->given[0]);
        }
        jinja_print(run, items.items[i]);
    }
    return jinja_capture(run, start);
}

static jinja_value sum(jinja_run *run, const jinja_call *call)
{
    const jinja_value items = attributes_of(run, jinja_items(run, call->self), call->given[0]);
    jinja_value total = jinja_or(call->given[1], jinja_integer(0));

    for (size_t i = 0; i < items.count; i++) {
        total = jinja_operate(run, JINJA_ADD, total, items.items[i]);
    }
    return total;
}

static jinja_value extreme(jinja_run *run, const jinja_call *call)
{
    const jinja_value items = jinja_items(run, call->self);
    const jinja_value keys = keys_of(run, items, call->given[1], call->given[0]);
    size_t best = 0;

    for (size_t i = 1; i < items.count; i++) {
        if (jinja_operate(run, call->variant, keys.items[i], keys.items[best]).integer) {
            best = i;
        }
    }
    return items.count > 0 ? items.items[best] : JINJA_VALUE(UNDEFINED);
}

// The attribute may be several paths, with commas between them.
static jinja_value sort(jinja_run *run, const jinja_call *call)
{
    const jinja_value items = jinja_items(run, call->self);
    const bool has_paths = call->given[2].kind == JINJA_STRING;
    const jinja_value paths =
        has_paths ? jinja_split(run, call->given[2], jinja_word(","), -1, false) : call->given[2];
    const size_t path_count = has_paths ? paths.count : 1;
    jinja_value keys = jinja_new_list(run, items.count);

    for (size_t i = 0; i < items.count; i++) {
        jinja_append(run, &keys, jinja_new_list(run, path_count));
    }
    for (size_t at = 0; at < path_count; at++) {
        const jinja_value column =
            keys_of(run, items, has_paths ? paths.items[at] : paths, call->given[1]);
        for (size_t i = 0; i < items.count; i++) {
            jinja_append(run, &keys.items[i], column.items[i]);
        }
    }
    return jinja_sorted(run, items, keys, jinja_is_true(call->given[0]));
}

static jinja_value unique(jinja_run *run, const jinja_call *call)
{
    const jinja_value items = jinja_items(run, call->self);
    const jinja_value keys = keys_of(run, items, call->given[1], call->given[0]);
    jinja_value places = jinja_new_list(run, 2 * (size_t)items.count);
    jinja_value kept = jinja_new_list(run, items.count);

    // In a dict the last value of a key wins, so going backwards leaves each key's first place.
    for (size_t i = items.count; i-- > 0;) {
        jinja_append(run, &places, keys.items[i]);
        jinja_append(run, &places, jinja_integer((int64_t)i));
    }
    places = jinja_dict_of(run, places);
    for (size_t i = 0; i < items.count; i++) {
        const jinja_value *place = jinja_find(run, places, keys.items[i]);
        if (!place || place->integer == (int64_t)i) {
            jinja_append(run, &kept, items.items[i]);
        }
    }
    return jinja_generator(run, kept);
}

static jinja_value pairs_of(jinja_run *run, jinja_value dict)
{
    if (dict.kind != JINJA_DICT) {
        jinja_wrong_kind(run, dict, "a dict");
    }
    return jinja_pairs(run, dict);
}

static jinja_value dict_items(jinja_run *run, const jinja_call *call)
{
    return jinja_generator(run, call->self.kind == JINJA_UNDEFINED ? jinja_new_list(run, 0)
                                                                   : pairs_of(run, call->self));
}

static jinja_value sort_dict(jinja_run *run, const jinja_call *call)
{
    const jinja_value pairs = pairs_of(run, call->self);
    const td_text by =
        jinja_text(jinja_need_string(run, jinja_or(call->given[1], jinja_word("key"))));

    if (!jinja_spells(by, "key") && !jinja_spells(by, "value")) {
        jinja_fail(run, "'dictsort' sorts by 'key' or 'value', not by '%.*s'", JINJA_SHOWN(by));
    }
    const jinja_value keys = keys_of(run, pairs, jinja_integer(by.data[0] == 'v'), call->given[0]);
    return jinja_sorted(run, pairs, keys, jinja_is_true(call->given[2]));
}

// To `map` and `select`, whatever is false has no items.
static jinja_value items_if_any(jinja_run *run, jinja_value value)
{
    return jinja_is_true(value) ? jinja_items(run, value) : jinja_new_list(run, 0);
}

// Calls the filter or the test of that name on each item.
static jinja_value apply(jinja_run *run, jinja_value items, jinja_value name, bool is_test,
                         jinja_arguments arguments)
{
    const td_text text = jinja_text(jinja_need_string(run, name));
    const jinja_builtin *builtin =
        is_test ? jinja_find_builtin(jinja_tests, text) : jinja_find_filter(text);
    jinja_value results = jinja_new_list(run, items.count);

    jinja_descend(run);
    for (size_t i = 0; i < items.count; i++) {
        if (!builtin) {
            jinja_refuse(run, "the %s '%.*s'", is_test ? "test" : "filter", JINJA_SHOWN(text));
        }
        jinja_append(run, &results, jinja_call_builtin(run, builtin, items.items[i], arguments));
    }
    jinja_ascend(run);
    return results;
}

static jinja_value map(jinja_run *run, const jinja_call *call)
{
    const jinja_value items = items_if_any(run, call->self);
    const jinja_value *path = jinja_find(run, call->rest.named, jinja_word("attribute"));
    const jinja_value *fallback = jinja_find(run, call->rest.named, jinja_word("default"));

    if (call->given[0].kind == JINJA_ABSENT && path) {
        return jinja_generator(run,
                               follow(run, items, *path, fallback ? *fallback : JINJA_VALUE(NONE)));
    }
    return jinja_generator(run, apply(run, items, call->given[0], false, call->rest));
}

enum {
    REJECTS = 1,
    HAS_PATH = 2,
};

static jinja_value select_items(jinja_run *run, const jinja_call *call)
{
    const bool has_path = call->variant & HAS_PATH;
    const jinja_value items = items_if_any(run, call->self);
    const jinja_value test = call->given[has_path];
    jinja_value verdicts = has_path ? attributes_of(run, items, call->given[0]) : items;
    jinja_value kept = jinja_new_list(run, items.count);

    if (test.kind != JINJA_ABSENT) {
        verdicts = apply(run, verdicts, test, true, call->rest);
    }
    for (size_t i = 0; i < items.count; i++) {
        if (jinja_is_true(verdicts.items[i]) != (call->variant & REJECTS)) {
            jinja_append(run, &kept, items.items[i]);
        }
    }
    return jinja_generator(run, kept);
}

const jinja_builtin jinja_list_filters[] = {
    {"length", .function = length},
    {"count", .function = length},
    {"list", .function = to_list},
    {"first", .function = first},
    {"last", .function = last},
    {"reverse", .function = reverse},
    {"join", join, .parameters = {"d", "attribute"}},
    {"sum", sum, .parameters = {"attribute", "start"}},
    {"min", extreme, {"case_sensitive", "attribute"}, .variant = JINJA_LESS},
    {"max", extreme, {"case_sensitive", "attribute"}, .variant = JINJA_GREATER},
    {"sort", sort, .parameters = {"reverse", "case_sensitive", "attribute"}},
    {"unique", unique, .parameters = {"case_sensitive", "attribute"}},
    {"items", .function = dict_items},
    {"dictsort", sort_dict, .parameters = {"case_sensitive", "by", "reverse"}},
    {"map", map, {"filter"}, .takes_rest = true},
    {"select", select_items, {"test"}, .takes_rest = true},
    {"reject", select_items, {"test"}, 0, true, REJECTS},
    {"selectattr", select_items, {"attribute", "test"}, 1, true, HAS_PATH},
    {"rejectattr", select_items, {"attribute", "test"}, 1, true, HAS_PATH | REJECTS},
    {0},
};
