// Writes to a run's output. Every byte keeps its origin, and an escape has that of its character.
#ifndef TD_JINJA_WRITE_H
#define TD_JINJA_WRITE_H

#include "engine/text/jinja/value.h"

void jinja_write(jinja_run *run, jinja_value string);
void jinja_write_word(jinja_run *run, const char *word);
void jinja_write_character(jinja_run *run, uint32_t code, uint8_t origin);
__attribute__((format(printf, 3, 4))) void jinja_write_format(jinja_run *run, uint8_t origin,
                                                              const char *format, ...);

// Takes what has been written since the output had the size `start`, as a string.
jinja_value jinja_capture(jinja_run *run, size_t start);

// As Python's str and repr. An undefined value prints as nothing.
void jinja_print(jinja_run *run, jinja_value value);
void jinja_print_repr(jinja_run *run, jinja_value value);
jinja_value jinja_printed(jinja_run *run, jinja_value value);

typedef struct {
    jinja_value indent; // a string, or none for a single line
    jinja_value comma;
    jinja_value colon;
    bool is_ascii;
    bool sorts_keys;
} jinja_json_style;

// As json.dumps.
void jinja_print_json(jinja_run *run, jinja_value value, const jinja_json_style *style);

#endif
