// Parameters are declared once. A table parses them, checks them and describes them to clients.
#ifndef TD_SERVER_PARAM_H
#define TD_SERVER_PARAM_H

#include <float.h>

#include "engine/engine.h"
#include "proto/wire/pack.h"
#include "server/net/regions.h"

#define TD_NO_MAX DBL_MAX
#define TD_MAX_ENDS 4096 // inputs, or outputs, of one call or node
#define TD_MAX_ATTRIBUTES 64

typedef struct {
    bool given;
    uint64_t value;
} td_optional_size;

// For each output, a span or none, and where that is.
typedef struct {
    const td_payload *spans;
    const td_host_bytes *bytes;
    size_t count;
} td_rooms;

typedef struct {
    const td_node *items;
    size_t count;
} td_nodes;

typedef enum {
    TD_TYPE_BOOL,
    TD_TYPE_OPTIONAL_BOOL,
    TD_TYPE_INT,
    TD_TYPE_REAL,
    TD_TYPE_ID,
    TD_TYPE_SEED,
    TD_TYPE_CHOICE,
    TD_TYPE_CHOICES, // a bit for each name in a list
    TD_TYPE_TEXT,
    TD_TYPE_TEXTS,
    TD_TYPE_TOKENS,
    TD_TYPE_PROMPT,
    TD_TYPE_PROMPTS,
    TD_TYPE_TOKEN_VALUES,
    TD_TYPE_SIZE,
    TD_TYPE_BYTES,
    TD_TYPE_TENSOR,
    TD_TYPE_INPUTS,
    TD_TYPE_ATTRIBUTES,
    TD_TYPE_KEEP,
    TD_TYPE_SPAN,
    TD_TYPE_SPANS,
    TD_TYPE_NODES,
    TD_TYPE_INTS,
    TD_TYPE_STEERING,
    TD_TYPE_JSON,   // any value, as JSON text
    TD_TYPE_SCHEMA, // the same for a map, but a string is such a text already
    TD_TYPE_VALUE,  // as it came, for the method itself to read
} td_param_type;

typedef struct {
    const char *name;
    td_param_type type;
    size_t offset;
    const char *help;
    bool required;
    double fallback; // bool, int, real, where one below `min` says "none"; others stay zeroed
    double min;      // int, real
    double max;      // int, real; of a text's bytes, or of each one's in texts, where 0 is no limit
    bool above_min;  // real: `min` itself is refused
    bool skips_empty;           // texts: an empty one is left out
    size_t max_items;           // a list
    const char *const *choices; // choice, choices: names in the order of the enum, then NULL
} td_param;

// A row does not compile unless its member has the C type that its parser writes.
#define TD_PARAM(owner, member, param_type, c_type, ...)                                           \
    {                                                                                              \
        .name = #member, .type = (param_type),                                                     \
        .offset = _Generic(&((owner *)0)->member, c_type *                                         \
                           : offsetof(owner, member)),                                             \
        __VA_ARGS__                                                                                \
    }

#define TD_PARAM_BOOL(owner, member, ...) TD_PARAM(owner, member, TD_TYPE_BOOL, bool, __VA_ARGS__)
#define TD_PARAM_OPTIONAL_BOOL(owner, member, ...)                                                 \
    TD_PARAM(owner, member, TD_TYPE_OPTIONAL_BOOL, td_optional_bool, __VA_ARGS__)
#define TD_PARAM_INT(owner, member, ...) TD_PARAM(owner, member, TD_TYPE_INT, int64_t, __VA_ARGS__)
#define TD_PARAM_REAL(owner, member, ...) TD_PARAM(owner, member, TD_TYPE_REAL, double, __VA_ARGS__)
#define TD_PARAM_ID(owner, member, ...) TD_PARAM(owner, member, TD_TYPE_ID, uint64_t, __VA_ARGS__)
#define TD_PARAM_SEED(owner, member, ...)                                                          \
    TD_PARAM(owner, member, TD_TYPE_SEED, td_seed, __VA_ARGS__)
#define TD_PARAM_CHOICE(owner, member, ...)                                                        \
    TD_PARAM(owner, member, TD_TYPE_CHOICE, unsigned, __VA_ARGS__)
#define TD_PARAM_CHOICES(owner, member, ...)                                                       \
    TD_PARAM(owner, member, TD_TYPE_CHOICES, uint32_t, __VA_ARGS__)
#define TD_PARAM_TEXT(owner, member, ...)                                                          \
    TD_PARAM(owner, member, TD_TYPE_TEXT, td_text, __VA_ARGS__)
#define TD_PARAM_TEXTS(owner, member, ...)                                                         \
    TD_PARAM(owner, member, TD_TYPE_TEXTS, td_texts, __VA_ARGS__)
#define TD_PARAM_TOKENS(owner, member, ...)                                                        \
    TD_PARAM(owner, member, TD_TYPE_TOKENS, td_tokens, __VA_ARGS__)
#define TD_PARAM_PROMPT(owner, member, ...)                                                        \
    TD_PARAM(owner, member, TD_TYPE_PROMPT, td_prompt, __VA_ARGS__)
#define TD_PARAM_PROMPTS(owner, member, ...)                                                       \
    TD_PARAM(owner, member, TD_TYPE_PROMPTS, td_prompts, __VA_ARGS__)
#define TD_PARAM_TOKEN_VALUES(owner, member, ...)                                                  \
    TD_PARAM(owner, member, TD_TYPE_TOKEN_VALUES, td_token_values, __VA_ARGS__)
#define TD_PARAM_SIZE(owner, member, ...)                                                          \
    TD_PARAM(owner, member, TD_TYPE_SIZE, td_optional_size, __VA_ARGS__)
#define TD_PARAM_BYTES(owner, member, ...)                                                         \
    TD_PARAM(owner, member, TD_TYPE_BYTES, td_host_bytes, __VA_ARGS__)
#define TD_PARAM_TENSOR(owner, member, ...)                                                        \
    TD_PARAM(owner, member, TD_TYPE_TENSOR, td_input, __VA_ARGS__)
#define TD_PARAM_INPUTS(owner, member, ...)                                                        \
    TD_PARAM(owner, member, TD_TYPE_INPUTS, td_inputs, __VA_ARGS__)
#define TD_PARAM_ATTRIBUTES(owner, member, ...)                                                    \
    TD_PARAM(owner, member, TD_TYPE_ATTRIBUTES, td_given_attributes, __VA_ARGS__)
#define TD_PARAM_KEEP(owner, member, ...)                                                          \
    TD_PARAM(owner, member, TD_TYPE_KEEP, td_texts, __VA_ARGS__)
#define TD_PARAM_SPAN(owner, member, ...)                                                          \
    TD_PARAM(owner, member, TD_TYPE_SPAN, td_rooms, __VA_ARGS__)
#define TD_PARAM_SPANS(owner, member, ...)                                                         \
    TD_PARAM(owner, member, TD_TYPE_SPANS, td_rooms, __VA_ARGS__)
#define TD_PARAM_NODES(owner, member, ...)                                                         \
    TD_PARAM(owner, member, TD_TYPE_NODES, td_nodes, __VA_ARGS__)
#define TD_PARAM_INTS(owner, member, ...)                                                          \
    TD_PARAM(owner, member, TD_TYPE_INTS, td_integers, __VA_ARGS__)
#define TD_PARAM_STEERING(owner, member, ...)                                                      \
    TD_PARAM(owner, member, TD_TYPE_STEERING, td_steering, __VA_ARGS__)
#define TD_PARAM_SCHEMA(owner, member, ...)                                                        \
    TD_PARAM(owner, member, TD_TYPE_SCHEMA, td_text, __VA_ARGS__)
#define TD_PARAM_JSON(owner, member, ...)                                                          \
    TD_PARAM(owner, member, TD_TYPE_JSON, td_text, __VA_ARGS__)
#define TD_PARAM_VALUE(owner, member, ...)                                                         \
    TD_PARAM(owner, member, TD_TYPE_VALUE, msgpack_object, __VA_ARGS__)

// What values need besides their message.
typedef struct {
    td_arena *arena;
    const td_regions *regions;
    int max_rank;
    bool takes_whole_reals; // as integers, since JSON has only one kind of number
} td_reading;

// A value on its way into a field.
typedef struct {
    const td_param *param;
    const msgpack_object *value; // not nil
    void *field;
    const td_reading *reading;
} td_argument;

typedef td_status td_value_reader(const td_argument *argument, td_error *error);

// A `max_items` of 0 is no limit.
td_status td_check_item_count(const char *name, size_t count, size_t max_items, td_error *error);

#endif
