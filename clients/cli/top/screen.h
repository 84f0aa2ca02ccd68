// A view that fills the terminal on stdout. A thread of its own takes keys and signals, so it
// answers while the caller waits for the daemon. That thread ends the process on q, and gives the
// terminal back before any signal ends or stops it.
#ifndef TD_CLI_TOP_SCREEN_H
#define TD_CLI_TOP_SCREEN_H

#include <jansson.h>
#include <stdio.h>

#include "proto/core/status.h"

// Prints a document as lines of plain text. What does not fit the terminal is cut off.
typedef void td_screen_printer(FILE *out, const json_t *document, int columns);

typedef struct td_screen td_screen;

// Call it before the process has other threads, as they would not block the signals.
td_status td_screen_open(td_screen **screen, td_screen_printer *paint, td_error *error);

// Takes a reference to the document, to paint it again when the terminal changes.
void td_screen_show(td_screen *screen, json_t *document);

void td_screen_close(td_screen *screen);

#endif
