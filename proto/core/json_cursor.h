// Steps through JSON without building values. Each function first passes over white space.
#ifndef TD_CORE_JSON_CURSOR_H
#define TD_CORE_JSON_CURSOR_H

#include "proto/core/base.h"

typedef struct {
    const char *at;
    const char *end;
    bool has_failed; // td_cursor_enter or td_cursor_next met something else than it expected
} td_json_cursor;

// The next byte, or -1 at the end.
static inline int td_cursor_peek(td_json_cursor *cursor)
{
    const char *at = cursor->at;

    while (at < cursor->end && (*at == ' ' || *at == '\n' || *at == '\r' || *at == '\t')) {
        at++;
    }
    cursor->at = at;
    return at < cursor->end ? (uint8_t)*at : -1;
}

// Takes the next byte if it is this one.
static inline bool td_cursor_take(td_json_cursor *cursor, char byte)
{
    const bool is_next = td_cursor_peek(cursor) == byte;

    cursor->at += is_next;
    return is_next;
}

// They take the bracket that opens an object or a list, and what follows one of its items. Each
// returns whether an item comes next.
bool td_cursor_enter(td_json_cursor *cursor, char opening);
bool td_cursor_next(td_json_cursor *cursor, char closing);

// Takes a valid string, and writes it as UTF-8, which is shorter than it is in JSON.
bool td_cursor_string(char *out, size_t *size, td_json_cursor *cursor);

// Takes a whole number from 0 to `most`, or else nothing.
bool td_cursor_count(int32_t *count, td_json_cursor *cursor, int32_t most);

// Takes a finite number. It rounds as `tokenizers` does, first the digits and then their quotient
// by a power of ten, because the last bit of a score decides between spellings that are as good.
bool td_cursor_real(double *real, td_json_cursor *cursor);

// Takes a valid value, or stops at its first mistake. Bytes past ASCII are not checked. It also
// takes what Python writes and Jansson refuses, and then sets `is_loose`: NaN, the infinities, a
// number past a double, and half of a surrogate pair.
bool td_cursor_value(td_text *value, bool *is_loose, td_json_cursor *cursor);

// Passes over a value, without checking it.
void td_cursor_skip(td_json_cursor *cursor);

#endif
