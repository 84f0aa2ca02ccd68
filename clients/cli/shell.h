// Writes words into a command that a user can paste into a shell.
#ifndef TD_CLI_SHELL_H
#define TD_CLI_SHELL_H

#include "proto/core/buffer.h"

// Appends `word` so that a shell reads it as one argument with the same bytes. It never appends a
// control character or bytes that are not UTF-8.
void td_shell_word(td_buffer *command, td_text word);

#endif
