// JSON numbers within bounds. Each has a limited number of digits, so that a reply ends.
#ifndef TD_GRAMMAR_JSON_NUMBERS_H
#define TD_GRAMMAR_JSON_NUMBERS_H

#include <jansson.h>

#include "engine/text/grammar/expression.h"
#include "proto/core/buffer.h"

// A long double holds every integer and every real that Jansson does.
typedef struct {
    long double value; // infinite if there is no bound
    bool is_exclusive;
} td_bound;

typedef struct {
    td_bound low;
    td_bound high;
} td_interval;

static inline long double td_number_of(const json_t *number)
{
    return json_is_integer(number) ? (long double)json_integer_value(number)
                                   : json_real_value(number);
}

bool td_interval_has(td_interval interval, long double value);

td_expr td_json_integers(td_expr_builder *builder, td_interval interval);

// Each is within the interval after it has been read as a double, too.
td_expr td_json_numbers(td_expr_builder *builder, td_interval interval);

// With the fewest digits that read back the same.
void td_write_json_number(td_buffer *out, const json_t *number);

#endif
