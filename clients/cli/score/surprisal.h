// Shows a text with the surprisal of each token.
#ifndef TD_CLI_SCORE_SURPRISAL_H
#define TD_CLI_SCORE_SURPRISAL_H

#include "clients/c/tensord.h"
#include "proto/core/buffer.h"

// False under NO_COLOR or on a dumb terminal.
bool td_wants_color(void);

// Appends the text and a newline. Without colour, each token is followed by its bits: " cat[9.1]".
// No control character of the text but tab and newline gets through.
void td_surprisal_text(td_buffer *out, td_text text, const tensord_result *result, bool has_color);

// Appends a line that says what the colours mean.
void td_surprisal_legend(td_buffer *out);

#endif
