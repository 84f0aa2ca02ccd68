// Values, which behave as Python's do. A template cannot change one, unless it is a namespace, so
// they share their parts freely.
#ifndef TD_JINJA_VALUE_H
#define TD_JINJA_VALUE_H

#include <string.h>

#include "engine/text/jinja/run.h"

typedef enum __attribute__((packed)) {
    JINJA_UNDEFINED,
    JINJA_NONE,
    JINJA_BOOLEAN,
    JINJA_INTEGER,
    JINJA_FLOAT,
    JINJA_STRING,
    JINJA_LIST,
    JINJA_TUPLE,
    JINJA_RANGE,
    JINJA_VIEW,      // of a dict's keys, values or items
    JINJA_GENERATOR, // what `map` and the like give. It has no length, and can be read once
    JINJA_DICT,
    JINJA_NAMESPACE,
    JINJA_LOOP,
    JINJA_MACRO,
    JINJA_FUNCTION,
    JINJA_ABSENT, // no value: an argument that was not given, or spare room after a list
} jinja_kind;

// The origin of a byte is a set of these.
enum {
    JINJA_FROM_TEMPLATE = 0,
    JINJA_FROM_DATA = 1,
    JINJA_GENERATED = 2,
    JINJA_SPARE = 4, // room after a string
};

typedef struct jinja_value {
    jinja_kind kind;
    uint8_t origin; // of every byte, where `origins` is NULL
    bool is_markup; // a string that went through `safe`, so that `+` escapes what it is joined to
    uint32_t count; // of bytes, items or pairs
    union {
        int64_t integer; // a boolean's too
        double real;
        struct {
            const char *bytes; // valid UTF-8. An undefined value has its name here
            uint8_t *origins;  // one more than there are bytes
        };
        struct {
            struct jinja_value *items; // one more than `count`. A dict's keys and values alternate
            uint32_t *slots;           // a large dict's hash table
        };
        struct jinja_value *unread; // a generator's list
        struct jinja_namespace *space;
        struct jinja_loop *loop;
        struct {
            const struct jinja_node *macro;
            struct jinja_scope *scope;
        };
        struct {
            const struct jinja_builtin *function;
            const struct jinja_value *self; // of a method
        };
    };
} jinja_value;

#define JINJA_VALUE(its_kind, ...) ((jinja_value){.kind = JINJA_##its_kind, __VA_ARGS__})

static inline jinja_value jinja_boolean(bool truth)
{
    return JINJA_VALUE(BOOLEAN, .integer = truth);
}

static inline jinja_value jinja_integer(int64_t integer)
{
    return JINJA_VALUE(INTEGER, .integer = integer);
}

static inline jinja_value jinja_float(double real)
{
    return JINJA_VALUE(FLOAT, .real = real);
}

// These three borrow their text.
static inline jinja_value jinja_string(td_text text)
{
    return JINJA_VALUE(STRING, .bytes = text.data, .count = (uint32_t)text.size);
}

static inline jinja_value jinja_word(const char *word)
{
    return jinja_string((td_text){word, strlen(word)});
}

static inline jinja_value jinja_undefined(td_text name)
{
    return JINJA_VALUE(UNDEFINED, .bytes = name.data, .count = (uint32_t)name.size);
}

static inline td_text jinja_text(jinja_value string)
{
    return (td_text){string.bytes, string.count};
}

static inline bool jinja_spells(td_text text, const char *word)
{
    return text.size > 0 && text.data[0] == word[0] && text.size == strlen(word) &&
           memcmp(text.data, word, text.size) == 0;
}

static inline uint8_t jinja_origin_at(jinja_value string, size_t at)
{
    return string.origins ? string.origins[at] : string.origin;
}

// Between two offsets in bytes.
static inline jinja_value jinja_substring(jinja_value string, size_t start, size_t end)
{
    string.bytes += start;
    string.origins = string.origins ? string.origins + start : NULL;
    string.count = (uint32_t)(end - start);
    return string;
}

static inline bool jinja_is_whole(jinja_value value)
{
    return value.kind == JINJA_INTEGER || value.kind == JINJA_BOOLEAN;
}

static inline bool jinja_is_number(jinja_value value)
{
    return jinja_is_whole(value) || value.kind == JINJA_FLOAT;
}

static inline double jinja_real_of(jinja_value number)
{
    return number.kind == JINJA_FLOAT ? number.real : (double)number.integer;
}

static inline bool jinja_is_array(jinja_value value)
{
    return value.kind == JINJA_LIST || value.kind == JINJA_TUPLE || value.kind == JINJA_RANGE;
}

// Whether an optional argument asks for more than its default.
static inline bool jinja_is_given(jinja_value value)
{
    return value.kind != JINJA_ABSENT && value.kind != JINJA_NONE;
}

// "a string", "none" and so on.
const char *jinja_kind_name(jinja_value value);

// Fails with "<wanted>, but got <kind>", or with the name of an undefined value.
__attribute__((noreturn)) void jinja_wrong_kind(jinja_run *run, jinja_value value,
                                                const char *wanted);
jinja_value jinja_need_string(jinja_run *run, jinja_value value);
int64_t jinja_need_integer(jinja_run *run, jinja_value value);

// An empty list with room for `capacity` items.
jinja_value jinja_new_list(jinja_run *run, size_t capacity);

// Gives the list `more` items, and returns the first. It grows in place if no other list has taken
// the room after it, so building one item by item takes linear time.
jinja_value *jinja_extend(jinja_run *run, jinja_value *list, size_t more);
void jinja_append(jinja_run *run, jinja_value *list, jinja_value item);

// Turns a list of alternating keys and values, which nothing else holds, into a dict.
jinja_value jinja_dict_of(jinja_run *run, jinja_value pairs);
const jinja_value *jinja_find(jinja_run *run, jinja_value dict, jinja_value key); // or NULL
jinja_value jinja_pairs(jinja_run *run, jinja_value dict); // a list of tuples

// What a loop over the value would see, as a list.
jinja_value jinja_items(jinja_run *run, jinja_value value);
jinja_value jinja_generator(jinja_run *run, jinja_value list);
size_t jinja_length(jinja_run *run, jinja_value value);

bool jinja_is_true(jinja_value value);
bool jinja_equal(jinja_run *run, jinja_value a, jinja_value b);
bool jinja_less(jinja_run *run, jinja_value a, jinja_value b);

// The items in the order of their keys, which is stable. Both are lists.
jinja_value jinja_sorted(jinja_run *run, jinja_value items, jinja_value keys, bool is_reversed);

#endif
