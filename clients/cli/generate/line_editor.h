// Reads messages from a terminal, with editing and a history.
#ifndef TD_CLI_LINE_EDITOR_H
#define TD_CLI_LINE_EDITOR_H

#include "proto/core/buffer.h"

typedef struct td_line_editor td_line_editor;

// NULL if memory is short.
td_line_editor *td_line_editor_open(void);
void td_line_editor_close(td_line_editor *editor);

// Puts a message in place of what the buffer held. It goes on past a line that ends with a
// backslash, or that was pasted with more. Ctrl-C gives an empty one. At Ctrl-D, it returns false.
bool td_read_message(td_buffer *message, td_line_editor *editor, const char *prompt);

#endif
