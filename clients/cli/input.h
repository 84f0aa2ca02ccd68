// The text that a command works on: its argument, a file, or standard input.
#ifndef TD_CLI_INPUT_H
#define TD_CLI_INPUT_H

#include "proto/core/buffer.h"
#include "proto/core/status.h"

typedef struct {
    const char *argument; // "-" is standard input
    const char *file;     // likewise
    // Undo what editors and `echo` add to a file or a pipe: CRLF, and the last line's ending.
    bool tidy;
} td_input;

// Fills `text` with UTF-8. A byte-order mark is dropped, and names any other encoding. With
// neither argument nor file it reads standard input, unless that is a terminal. The caller frees
// the buffer even after a failure.
td_status td_input_read(td_buffer *text, td_input input, td_error *error);

// The same, and then adds a NUL, which the buffer's size counts.
td_status td_input_read_string(td_buffer *text, td_input input, td_error *error);

// The two halves of reading. A NULL path is standard input, and `name` is for messages.
td_status td_input_bytes(td_buffer *text, const char *path, td_error *error);
td_status td_input_decode(td_buffer *text, const char *name, bool tidy, td_error *error);

// What `tidy` does.
void td_tidy_line_endings(td_buffer *text);

#endif
