// What tensorctl prints. Text from a model, a daemon or a hub never controls the terminal.
#ifndef TD_CLI_OUTPUT_H
#define TD_CLI_OUTPUT_H

#include <jansson.h>
#include <stdio.h>

#include "clients/c/tensord.h"
#include "clients/cli/plain_text.h"
#include "proto/core/buffer.h"

// Prints "tensorctl: <message>" on stderr.
__attribute__((format(printf, 1, 2))) void td_report(const char *format, ...);

// Prints a command to paste, whole and on a line of its own. An empty one prints nothing.
void td_report_command(const td_buffer *command);

// Reports a failed call, and returns the status to exit with.
int td_report_failure(const tensord_error *error);

// A string or bytes; empty for any other value.
td_text td_text_of(const tensord_value *value);
td_text td_text_from(const char *string);
td_text td_text_in(const td_buffer *buffer);
td_text td_text_after(td_text text, size_t size); // empty if it is shorter
bool td_starts_with(td_text text, td_text prefix);
bool td_is_one_of(char byte, const char *bytes); // false for NUL

const char *td_plural(int64_t count); // "s", or ""

json_t *td_json_of(const tensord_value *value); // NULL if it has no JSON form, or memory is short

// Each prints one line of JSON on stdout, with controls escaped, and returns the status to exit
// with. A NULL document is a failure.
int td_print_json(const tensord_value *value);
int td_print_document(const json_t *document);

// Whether `out` is a terminal that can move its cursor.
bool td_can_redraw(FILE *out);

// Seconds on a clock that never goes back.
double td_seconds(void);

#endif
