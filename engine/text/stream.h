// Turns the bytes of successive tokens into text that is safe to send: whole characters, and
// nothing that is, or may yet become, a stop string.
#ifndef TD_TEXT_STREAM_H
#define TD_TEXT_STREAM_H

#include "engine/job.h"

// The caller sets `text` and `stops`, and zeroes the rest.
typedef struct {
    char *text; // has td_stream_room for each piece that will be added
    td_texts stops;

    size_t released; // bytes of `text` that are final
    size_t size;     // those, and the ones held back
    char partial[4]; // the start of a character
    size_t partial_size;
} td_text_stream;

size_t td_stream_room(td_text piece);

// Each returns true if the text met a stop string. It then ends before it, and takes no more.
bool td_stream_add(td_text_stream *stream, td_text piece);
bool td_stream_end(td_text_stream *stream); // releases what was held back

#endif
