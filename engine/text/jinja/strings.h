// What Python does with strings. Every byte of a result keeps the origin that it had.
#ifndef TD_JINJA_STRINGS_H
#define TD_JINJA_STRINGS_H

#include "engine/text/jinja/value.h"

bool jinja_is_space(uint32_t code);

// As a list does, the first string grows in place when it can.
jinja_value jinja_concatenate(jinja_run *run, jinja_value a, jinja_value b);

// The offset in bytes of a character. A negative index counts from the end, and one that lies
// outside gives the nearer end.
size_t jinja_offset_of(jinja_run *run, jinja_value string, int64_t index);

// The offset of the first or the last `part`, or -1.
ptrdiff_t jinja_search(jinja_run *run, jinja_value string, jinja_value part, bool from_end);

typedef enum {
    JINJA_START = 1,
    JINJA_END = 2,
    JINJA_BOTH_ENDS = 3,
} jinja_ends;

// If `characters` or `separator` is not given, it is white space. A negative count is no limit.
jinja_value jinja_strip(jinja_run *run, jinja_value string, jinja_value characters,
                        jinja_ends ends);
jinja_value jinja_split(jinja_run *run, jinja_value string, jinja_value separator, int64_t count,
                        bool from_end);
jinja_value jinja_replace(jinja_run *run, jinja_value string, jinja_value old, jinja_value new,
                          int64_t count);
jinja_value jinja_split_lines(jinja_run *run, jinja_value string, bool keeps_ends);

typedef enum {
    JINJA_LOWER,
    JINJA_UPPER,
    JINJA_CAPITALIZED,
    JINJA_TITLE,       // the method's: a word is a run of letters
    JINJA_TITLE_WORDS, // the filter's: a word follows a space, a hyphen or a bracket
} jinja_case;

jinja_value jinja_change_case(jinja_run *run, jinja_value string, jinja_case wanted);

// For HTML. It leaves markup as it is.
jinja_value jinja_escape(jinja_run *run, jinja_value string);

#endif
