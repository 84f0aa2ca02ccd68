// Turns successive tokens into text that is safe to send: whole characters, and
// nothing that is, or may yet become, a stop string.
#ifndef TD_TEXT_STREAM_H
#define TD_TEXT_STREAM_H

#include "engine/job.h"
#include "engine/text/decoding.h"

// The caller sets the first part, and zeroes the rest.
typedef struct {
    const td_decoding *decoding; // it may be NULL if no token is added
    char *text;                  // has td_stream_room for each token that will be added
    td_texts stops;
    bool keeps_stop;    // the text ends after a stop string, and not before it
    bool ignores_stops; // those that end in the tokens added while this is set. It may change
    bool is_whole_text; // and so may lose a leading space, which a reply to a prompt keeps

    bool has_token;
    size_t stripped; // bytes
    size_t released; // bytes of `text` that are final
    size_t size;     // those, and the ones held back
    size_t ignored;  // a stop string that ends within this many bytes does not count
    char partial[4]; // the start of a character
    size_t partial_size;
} td_text_stream;

size_t td_stream_room(const td_decoding *decoding, int32_t id);

// Each returns true if the text met a stop string. It then ends there, and takes no more.
bool td_stream_add(td_text_stream *stream, int32_t id);
bool td_stream_end(td_text_stream *stream); // releases what was held back

#endif
