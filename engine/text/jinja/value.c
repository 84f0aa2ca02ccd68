// Lists, dicts, and the comparing of values.
#include "engine/text/jinja/value.h"

#include <xxhash.h>

#include "engine/text/unicode.h"

#define SMALL_DICT 8 // up to this many keys are searched in order

const char *jinja_kind_name(jinja_value value)
{
    static const char *const names[] = {
        [JINJA_UNDEFINED] = "an undefined value",
        [JINJA_NONE] = "none",
        [JINJA_BOOLEAN] = "a boolean",
        [JINJA_INTEGER] = "an integer",
        [JINJA_FLOAT] = "a float",
        [JINJA_STRING] = "a string",
        [JINJA_LIST] = "a list",
        [JINJA_TUPLE] = "a tuple",
        [JINJA_RANGE] = "a range",
        [JINJA_VIEW] = "a view of a dict",
        [JINJA_GENERATOR] = "a generator",
        [JINJA_DICT] = "a dict",
        [JINJA_NAMESPACE] = "a namespace",
        [JINJA_LOOP] = "a loop",
        [JINJA_MACRO] = "a macro",
        [JINJA_FUNCTION] = "a function",
        [JINJA_ABSENT] = "nothing",
    };
    return names[value.kind];
}

void jinja_wrong_kind(jinja_run *run, jinja_value value, const char *wanted)
{
    if (value.kind == JINJA_UNDEFINED && value.count > 0) {
        jinja_fail(run, "'%.*s' is undefined", JINJA_SHOWN(jinja_text(value)));
    }
    jinja_fail(run, "expected %s, but got %s", wanted, jinja_kind_name(value));
}

jinja_value jinja_need_string(jinja_run *run, jinja_value value)
{
    if (value.kind != JINJA_STRING) {
        jinja_wrong_kind(run, value, "a string");
    }
    return value;
}

int64_t jinja_need_integer(jinja_run *run, jinja_value value)
{
    if (!jinja_is_whole(value)) {
        jinja_wrong_kind(run, value, "an integer");
    }
    return value.integer;
}

jinja_value jinja_new_list(jinja_run *run, size_t capacity)
{
    jinja_value *items = JINJA_NEW(run, jinja_value, capacity + 1);

    for (size_t i = 0; i < capacity; i++) {
        items[i] = JINJA_VALUE(ABSENT);
    }
    items[capacity] = JINJA_VALUE(NONE); // the room ends here
    return JINJA_VALUE(LIST, .items = items);
}

jinja_value *jinja_extend(jinja_run *run, jinja_value *list, size_t more)
{
    const size_t count = list->count;
    size_t room = 0;

    while (room < more && list->items[count + room].kind == JINJA_ABSENT) {
        room++;
    }
    jinja_spend(run, more);
    if (room < more) {
        jinja_value *items = jinja_new_list(run, count + more + count / 2 + 2).items;
        list->items = memcpy(items, list->items, count * sizeof *items);
    }
    list->count += (uint32_t)more;
    return list->items + count;
}

void jinja_append(jinja_run *run, jinja_value *list, jinja_value item)
{
    *jinja_extend(run, list, 1) = item;
}

// Equal keys have the same hash, even 1 and 1.0.
static uint64_t hash_of(jinja_run *run, jinja_value key)
{
    if (key.kind == JINJA_STRING) {
        jinja_spend_bytes(run, key.count);
        return XXH3_64bits(key.bytes, key.count);
    }
    const double number = jinja_is_number(key) ? jinja_real_of(key) + 0.0 : 0;
    return XXH3_64bits(&number, sizeof number);
}

// The table begins with its size. Each slot after that is 0, or 1 + the number of a pair.
static uint32_t *slot_of(jinja_run *run, jinja_value dict, jinja_value key)
{
    for (uint64_t at = hash_of(run, key);; at++) {
        uint32_t *slot = &dict.slots[1 + at % dict.slots[0]];
        if (*slot == 0 || jinja_equal(run, dict.items[2 * (*slot - 1)], key)) {
            return slot;
        }
    }
}

static jinja_value *find(jinja_run *run, jinja_value dict, jinja_value key)
{
    if (dict.slots) {
        const uint32_t slot = *slot_of(run, dict, key);
        return slot ? &dict.items[2 * slot - 1] : NULL;
    }
    for (size_t i = 0; i < dict.count; i++) {
        if (jinja_equal(run, dict.items[2 * i], key)) {
            return &dict.items[2 * i + 1];
        }
    }
    return NULL;
}

const jinja_value *jinja_find(jinja_run *run, jinja_value dict, jinja_value key)
{
    if (key.kind == JINJA_LIST || key.kind == JINJA_DICT) {
        jinja_fail(run, "%s cannot be a key", jinja_kind_name(key));
    }
    return find(run, dict, key);
}

jinja_value jinja_dict_of(jinja_run *run, jinja_value pairs)
{
    jinja_value dict = JINJA_VALUE(DICT, .items = pairs.items);

    if (pairs.count > 2 * SMALL_DICT) {
        dict.slots = JINJA_NEW(run, uint32_t, pairs.count + 1);
        memset(dict.slots, 0, (pairs.count + 1) * sizeof *dict.slots);
        dict.slots[0] = pairs.count;
    }
    for (size_t i = 0; i < pairs.count; i += 2) {
        const jinja_value key = pairs.items[i];
        const jinja_value *earlier = jinja_find(run, dict, key);
        const size_t at = earlier ? (size_t)(earlier - dict.items) : 2 * dict.count + 1;

        dict.items[at] = pairs.items[i + 1];
        if (!earlier) {
            dict.items[at - 1] = key;
            dict.count++;
        }
        if (!earlier && dict.slots) {
            *slot_of(run, dict, key) = dict.count;
        }
    }
    return dict;
}

jinja_value jinja_pairs(jinja_run *run, jinja_value dict)
{
    jinja_value pairs = jinja_new_list(run, dict.count);

    for (size_t i = 0; i < dict.count; i++) {
        jinja_value pair = jinja_new_list(run, 2);
        memcpy(jinja_extend(run, &pair, 2), &dict.items[2 * i], 2 * sizeof pair);
        pair.kind = JINJA_TUPLE;
        jinja_append(run, &pairs, pair);
    }
    return pairs;
}

static jinja_value characters_of(jinja_run *run, jinja_value string)
{
    jinja_value list = jinja_new_list(run, jinja_length(run, string));

    string.is_markup = false;
    for (size_t at = 0, end; at < string.count; at = end) {
        end = at + td_character_at(string.bytes + at).size;
        jinja_append(run, &list, jinja_substring(string, at, end));
    }
    return list;
}

jinja_value jinja_items(jinja_run *run, jinja_value value)
{
    jinja_value list;

    switch (value.kind) {
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
    case JINJA_VIEW:
        return JINJA_VALUE(LIST, .items = value.items, .count = value.count);
    case JINJA_GENERATOR:
        list = *value.unread;
        value.unread->count = 0;
        return list;
    case JINJA_DICT:
        list = jinja_new_list(run, value.count);
        for (size_t i = 0; i < value.count; i++) {
            jinja_append(run, &list, value.items[2 * i]);
        }
        return list;
    case JINJA_STRING:
        return characters_of(run, value);
    case JINJA_UNDEFINED:
        return jinja_new_list(run, 0);
    default:
        jinja_wrong_kind(run, value, "something with items");
    }
}

jinja_value jinja_generator(jinja_run *run, jinja_value list)
{
    jinja_value *unread = JINJA_NEW(run, jinja_value, 1);

    *unread = list;
    return JINJA_VALUE(GENERATOR, .unread = unread);
}

size_t jinja_length(jinja_run *run, jinja_value value)
{
    if (value.kind == JINJA_STRING) {
        size_t length = td_ascii_prefix(jinja_text(value));
        jinja_spend_bytes(run, value.count);
        for (size_t at = length; at < value.count; at++) {
            length += !td_is_continuation(value.bytes[at]);
        }
        return length;
    }
    if (jinja_is_array(value) || value.kind == JINJA_VIEW || value.kind == JINJA_DICT) {
        return value.count;
    }
    if (value.kind != JINJA_UNDEFINED) {
        jinja_wrong_kind(run, value, "something with a length");
    }
    return 0;
}

bool jinja_is_true(jinja_value value)
{
    switch (value.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE:
    case JINJA_ABSENT:
        return false;
    case JINJA_BOOLEAN:
    case JINJA_INTEGER:
    case JINJA_FLOAT:
        return jinja_real_of(value) != 0;
    case JINJA_STRING:
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
    case JINJA_VIEW:
    case JINJA_DICT:
        return value.count > 0;
    default:
        return true;
    }
}

// Exact for every integer and every float.
static long double wide(jinja_value number)
{
    return number.kind == JINJA_FLOAT ? (long double)number.real : (long double)number.integer;
}

// How many items at the start of two arrays are equal.
static size_t common_start(jinja_run *run, jinja_value a, jinja_value b)
{
    size_t count = 0;

    jinja_descend(run);
    while (count < a.count && count < b.count && jinja_equal(run, a.items[count], b.items[count])) {
        count++;
    }
    jinja_ascend(run);
    return count;
}

static bool is_part_of(jinja_run *run, jinja_value part, jinja_value whole)
{
    bool is_part = true;

    jinja_descend(run);
    for (size_t i = 0; i < part.count && is_part; i++) {
        const jinja_value *other = find(run, whole, part.items[2 * i]);
        is_part = other && jinja_equal(run, part.items[2 * i + 1], *other);
    }
    jinja_ascend(run);
    return is_part;
}

bool jinja_equal(jinja_run *run, jinja_value a, jinja_value b)
{
    jinja_spend(run, 1);
    if (jinja_is_number(a) && jinja_is_number(b)) {
        return wide(a) == wide(b);
    }
    if (a.kind != b.kind) {
        return false;
    }
    switch (a.kind) {
    case JINJA_UNDEFINED:
    case JINJA_NONE:
        return true;
    case JINJA_STRING:
        if (a.count != b.count) {
            return false;
        }
        jinja_spend_bytes(run, a.count);
        return memcmp(a.bytes, b.bytes, a.count) == 0;
    case JINJA_LIST:
    case JINJA_TUPLE:
    case JINJA_RANGE:
        return a.count == b.count && common_start(run, a, b) == a.count;
    case JINJA_DICT:
        return a.count == b.count && is_part_of(run, a, b);
    case JINJA_VIEW:
        jinja_refuse(run, "comparing two views of dicts");
    default:
        return a.space == b.space; // whichever pointer it is
    }
}

bool jinja_less(jinja_run *run, jinja_value a, jinja_value b)
{
    jinja_spend(run, 1);
    while (a.kind == b.kind && (a.kind == JINJA_LIST || a.kind == JINJA_TUPLE)) {
        const size_t common = common_start(run, a, b);
        if (common == a.count || common == b.count) {
            return a.count < b.count;
        }
        a = a.items[common];
        b = b.items[common];
    }
    if (jinja_is_number(a) && jinja_is_number(b)) {
        return wide(a) < wide(b);
    }
    if (a.kind != JINJA_STRING || b.kind != JINJA_STRING) {
        jinja_fail(run, "%s and %s have no order", jinja_kind_name(a), jinja_kind_name(b));
    }
    jinja_spend_bytes(run, TD_MIN(a.count, b.count));
    const int order = memcmp(a.bytes, b.bytes, TD_MIN(a.count, b.count));
    return order < 0 || (order == 0 && a.count < b.count);
}

// A merge sort of the items' numbers. qsort would not do: a comparison may leave the run.
jinja_value jinja_sorted(jinja_run *run, jinja_value items, jinja_value keys, bool is_reversed)
{
    const size_t count = items.count;
    jinja_value sorted = jinja_new_list(run, count);
    uint32_t *order = JINJA_NEW(run, uint32_t, count);
    uint32_t *merged = JINJA_NEW(run, uint32_t, count);

    for (uint32_t i = 0; i < count; i++) {
        order[i] = i;
    }
    for (size_t width = 1; width < count; width *= 2) {
        for (size_t start = 0; start < count; start += 2 * width) {
            const size_t middle = TD_MIN(start + width, count);
            const size_t end = TD_MIN(middle + width, count);

            for (size_t at = start, left = start, right = middle; at < end; at++) {
                const bool takes_right =
                    left == middle ||
                    (right < end && jinja_less(run, keys.items[order[is_reversed ? left : right]],
                                               keys.items[order[is_reversed ? right : left]]));
                merged[at] = order[takes_right ? right++ : left++];
            }
        }
        memcpy(order, merged, count * sizeof *order);
    }
    for (size_t i = 0; i < count; i++) {
        jinja_append(run, &sorted, items.items[order[i]]);
    }
    return sorted;
}
