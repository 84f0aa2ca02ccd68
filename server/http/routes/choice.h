// The JSON of one choice of a completion.
#ifndef TD_SERVER_HTTP_ROUTES_CHOICE_H
#define TD_SERVER_HTTP_ROUTES_CHOICE_H

#include "server/http/routes/completion_state.h"

// Writes what the choice has gained since it was last written.
void td_write_choice(td_buffer *out, const td_completion *self, td_choice *choice,
                     const td_served *model);

#endif
