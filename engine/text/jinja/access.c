// Subscripts and attributes, with those of namespaces and of `loop`.
#include "engine/text/jinja/access.h"

#include "engine/text/jinja/builtin.h"
#include "engine/text/jinja/strings.h"
#include "engine/text/jinja/write.h"

typedef struct jinja_namespace {
    jinja_value pairs; // a list of names and their values
    size_t height;     // of the heap, when it was made
} jinja_namespace;

jinja_value jinja_new_namespace(jinja_run *run)
{
    const size_t height = run->heap.height;
    jinja_namespace *space = JINJA_NEW(run, jinja_namespace, 1);

    *space = (jinja_namespace){jinja_new_list(run, 8), height};
    return JINJA_VALUE(NAMESPACE, .space = space);
}

static jinja_value *member_of(jinja_run *run, const jinja_namespace *space, jinja_value name)
{
    for (size_t i = 0; i < space->pairs.count; i += 2) {
        if (jinja_equal(run, space->pairs.items[i], name)) {
            return &space->pairs.items[i + 1];
        }
    }
    return NULL;
}

void jinja_store(jinja_run *run, jinja_value space, jinja_value name, jinja_value value)
{
    if (space.kind != JINJA_NAMESPACE) {
        jinja_wrong_kind(run, space, "a namespace");
    }
    jinja_value *member = member_of(run, space.space, name);

    if (!member || !(jinja_is_number(value) || value.kind == JINJA_NONE)) {
        jinja_note_change(run, space.space->height);
    }
    if (member) {
        *member = value;
    } else {
        jinja_append(run, &space.space->pairs, name);
        jinja_append(run, &space.space->pairs, value);
    }
}

bool jinja_loop_has(jinja_run *run, jinja_loop *loop, size_t index)
{
    while (loop->items.count <= index && loop->untried.count > 0) {
        const jinja_value item = *loop->untried.items++;

        loop->untried.count--;
        if (loop->accepts(run, loop, item)) {
            jinja_append(run, &loop->items, item);
        }
    }
    return index < loop->items.count;
}

static jinja_value cycle(jinja_run *run, const jinja_call *call)
{
    const jinja_value values = call->rest.values;

    if (values.count == 0) {
        jinja_fail(run, "'cycle' needs values");
    }
    return values.items[call->self.loop->index % values.count];
}

static const jinja_builtin loop_methods[] = {
    {"cycle", cycle, .takes_rest = true},
    {.name = "changed"},
    {0},
};

static jinja_value loop_attribute(jinja_run *run, jinja_loop *loop, td_text name)
{
    const int64_t index = (int64_t)loop->index;
    const bool is_from_0 = name.size > 0 && name.data[name.size - 1] == '0';
    const td_text counter = {name.data, name.size - is_from_0};

    if (jinja_spells(counter, "index") || jinja_spells(counter, "depth")) {
        return jinja_integer((name.data[0] == 'i' ? index : 0) + !is_from_0);
    }
    if (jinja_spells(name, "first")) {
        return jinja_boolean(index == 0);
    }
    if (jinja_spells(name, "last")) {
        return jinja_boolean(!jinja_loop_has(run, loop, index + 1));
    }
    if (jinja_spells(name, "previtem") && index > 0) {
        return loop->items.items[index - 1];
    }
    if (jinja_spells(name, "nextitem") && jinja_loop_has(run, loop, index + 1)) {
        return loop->items.items[index + 1];
    }
    if (jinja_spells(name, "length") || jinja_spells(counter, "revindex")) {
        jinja_loop_has(run, loop, SIZE_MAX);
        return jinja_integer(loop->items.count - (name.data[0] == 'r' ? index + is_from_0 : 0));
    }
    return jinja_undefined(name);
}

// An undefined value, if there is no such method.
static jinja_value method_of(jinja_run *run, jinja_value value, td_text name)
{
    const jinja_builtin *table = value.kind == JINJA_DICT     ? jinja_dict_methods
                                 : value.kind == JINJA_STRING ? jinja_string_methods
                                 : jinja_is_array(value)      ? jinja_list_methods
                                 : value.kind == JINJA_LOOP   ? loop_methods
                                                              : NULL;
    const jinja_builtin *method = table ? jinja_find_builtin(table, name) : NULL;

    jinja_spend(run, 2);
    if (!method) {
        return jinja_undefined(name);
    }
    jinja_value *self = JINJA_NEW(run, jinja_value, 1);
    *self = value;
    return JINJA_VALUE(FUNCTION, .function = method, .self = self);
}

// The sandbox of transformers hides the methods that change a dict. A key of that name is hidden
// with them.
static bool is_hidden(td_text name)
{
    return jinja_spells(name, "clear") || jinja_spells(name, "pop") ||
           jinja_spells(name, "popitem") || jinja_spells(name, "setdefault") ||
           jinja_spells(name, "update");
}

jinja_value jinja_attribute(jinja_run *run, jinja_value value, jinja_value name)
{
    const jinja_value method = method_of(run, value, jinja_text(name));
    const jinja_value *found = NULL;

    if (value.kind == JINJA_UNDEFINED) {
        jinja_wrong_kind(run, value, "something with attributes");
    }
    if (method.kind == JINJA_FUNCTION) {
        return method;
    }
    if (value.kind == JINJA_LOOP) {
        return loop_attribute(run, value.loop, jinja_text(name));
    }
    if (value.kind == JINJA_NAMESPACE) {
        found = member_of(run, value.space, name);
    } else if (value.kind == JINJA_DICT && !is_hidden(jinja_text(name))) {
        found = jinja_find(run, value, name);
    }
    return found ? *found : method;
}

static jinja_value character_of(jinja_run *run, jinja_value string, int64_t index)
{
    const size_t start = jinja_offset_of(run, string, index);
    const size_t end = index == -1 ? string.count : jinja_offset_of(run, string, index + 1);

    return start < end ? jinja_substring(string, start, end) : JINJA_VALUE(UNDEFINED);
}

jinja_value jinja_subscript(jinja_run *run, jinja_value value, jinja_value key)
{
    if (value.kind == JINJA_UNDEFINED) {
        jinja_wrong_kind(run, value, "something with items");
    }
    if (value.kind == JINJA_DICT && key.kind != JINJA_LIST && key.kind != JINJA_DICT) {
        const jinja_value *found = jinja_find(run, value, key);
        if (found) {
            return *found;
        }
    }
    if (key.kind == JINJA_STRING) {
        return jinja_attribute(run, value, key);
    }
    if (jinja_is_whole(key) && key.integer < value.count && key.integer >= -(int64_t)value.count) {
        if (value.kind == JINJA_STRING) {
            return character_of(run, value, key.integer);
        }
        if (jinja_is_array(value)) {
            return value.items[key.integer < 0 ? key.integer + value.count : key.integer];
        }
    }
    return JINJA_VALUE(UNDEFINED);
}

// Where a slice begins or ends. Going backwards, -1 lies before the first item.
static int64_t bound(int64_t index, int64_t count, int64_t step)
{
    index = index < 0 ? index + count : index;
    return step > 0 ? TD_MIN(TD_MAX(index, 0), count) : TD_MIN(TD_MAX(index, -1), count - 1);
}

static jinja_value slice_array(jinja_run *run, jinja_value array, int64_t start, int64_t stop,
                               int64_t step)
{
    start = bound(start, array.count, step);
    stop = bound(stop, array.count, step);
    if (step == 1) {
        array.items += start;
        array.count = (uint32_t)TD_MAX(stop - start, 0);
        return array;
    }
    const int64_t count = (step > 0 ? start < stop : start > stop)
                              ? (stop - start - (step > 0 ? 1 : -1)) / step + 1
                              : 0;
    jinja_value slice = jinja_new_list(run, count);

    for (int64_t i = 0; i < count; i++) {
        jinja_append(run, &slice, array.items[start + i * step]);
    }
    slice.kind = array.kind;
    return slice;
}

jinja_value jinja_slice(jinja_run *run, jinja_value value, jinja_value start, jinja_value stop,
                        jinja_value step)
{
    const int64_t stride = jinja_integer_or(run, step, 1);
    const int64_t from = jinja_integer_or(run, start, stride > 0 ? 0 : INT64_MAX);
    const int64_t to = jinja_integer_or(run, stop, stride > 0 ? INT64_MAX : INT64_MIN);

    if (stride == 0) {
        jinja_fail(run, "a slice cannot have a step of 0");
    }
    if (jinja_is_array(value)) {
        return slice_array(run, value, from, to, stride);
    }
    if (value.kind != JINJA_STRING) {
        jinja_wrong_kind(run, value, "a string or a list to slice");
    }
    if (stride == 1) {
        const size_t first = jinja_offset_of(run, value, from);
        const size_t end = jinja_offset_of(run, value, to);
        return jinja_substring(value, first, TD_MAX(first, end));
    }
    const jinja_value characters = slice_array(run, jinja_items(run, value), from, to, stride);
    const size_t size = run->size;

    for (size_t i = 0; i < characters.count; i++) {
        jinja_write(run, characters.items[i]);
    }
    return jinja_capture(run, size);
}
