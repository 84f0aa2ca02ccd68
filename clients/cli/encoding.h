// Turns bytes into UTF-8, with iconv.
#ifndef TD_CLI_ENCODING_H
#define TD_CLI_ENCODING_H

#include <iconv.h>

#include "proto/core/buffer.h"
#include "proto/core/status.h"

typedef struct {
    iconv_t converter;
    size_t unit; // the bytes of a code unit
} td_decoder;

// The encoding that a byte-order mark at the start names, or NULL.
const char *td_marked_encoding(td_text start);

// For UTF-8.
td_text td_without_marks(td_text text);

td_status td_decoder_open(td_decoder *decoder, const char *encoding, td_error *error);
void td_decoder_close(td_decoder *decoder);

// Appends UTF-8, and returns the number of bytes that it used: all but a part of a character at
// their end, unless they are the last. A broken code unit becomes a byte that is not UTF-8, so that
// only its line is bad.
size_t td_decode(td_buffer *out, const td_decoder *decoder, td_text bytes, bool is_last);

#endif
