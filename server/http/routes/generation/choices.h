// The frame of a completion and of a chat completion: one object with all choices, or an event for
// each gain of one.
#ifndef TD_SERVER_HTTP_ROUTES_CHOICES_H
#define TD_SERVER_HTTP_ROUTES_CHOICES_H

#include "server/http/routes/generation/generation.h"

typedef struct {
    const char *id_prefix;
    const char *object;
    const char *event_object;
    const char *opening; // if set, a stream starts with an event of these fields for each choice
    bool has_usage_details;

    // Writes the fields between `index` and `finish_reason`, with what the choice has gained since
    // it was last written.
    void (*write_gain)(td_buffer *out, const td_http_request *request, td_choice *choice);
} td_choices_form;

td_written td_write_choices(td_buffer *out, td_http_request *request, const td_choices_form *form);

#endif
