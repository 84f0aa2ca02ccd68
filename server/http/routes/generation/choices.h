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
    // it was last written. It returns false if it has stopped among the log-probabilities, because
    // td_is_part_full, and then goes on from `choice->listed` when it is called again.
    bool (*write_gain)(td_buffer *out, const td_http_request *request, td_choice *choice);
} td_choices_form;

// An event is never written in parts, as a failure might have to follow it.
static inline bool td_is_part_full(const td_buffer *out, const td_http_request *request)
{
    return !request->sends_events && out->size >= TD_HTTP_PIECE;
}

td_written td_write_choices(td_buffer *out, td_http_request *request, const td_choices_form *form);

#endif
