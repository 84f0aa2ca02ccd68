// The JSON of one choice of a completion.
#ifndef TD_SERVER_HTTP_ROUTES_COMPLETION_CHOICE_H
#define TD_SERVER_HTTP_ROUTES_COMPLETION_CHOICE_H

#include "server/http/routes/generation/generation.h"

// The `write_gain` of its td_choices_form.
bool td_write_completion_gain(td_buffer *out, const td_http_request *request, td_choice *choice);

#endif
