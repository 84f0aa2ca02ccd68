// What the decoders make of each token. They run once, while a tokenizer loads, so that a reply can
// be streamed by joining pieces.
#ifndef TD_TEXT_DECODING_H
#define TD_TEXT_DECODING_H

#include "engine/text/vocabulary.h"

typedef struct {
    td_pieces pieces;
    td_pieces first_pieces; // for the first token of a text. Empty if that is like any other

    size_t strip_count; // a text loses up to this many of `strip_byte` from its start
    char strip_byte;
    bool replaces_each_byte; // with U+FFFD, in a character that is cut short. Else one does for all
    bool is_joined;          // while loading: later decoders would see the whole text, not tokens
} td_decoding;

// Starts a zeroed one with the tokens' spellings. Free it even after a failure.
td_status td_decoding_start(td_decoding *decoding, const td_pieces *spellings, td_error *error);
void td_decoding_free(td_decoding *decoding);

typedef struct {
    td_text text;
    bool is_added; // and not in the model's own vocabulary
    bool is_first; // of a text
} td_decoded_token;

typedef struct {
    // Writes at most growth * token.text.size + extra bytes, and returns their number.
    size_t (*apply)(char *out, td_decoded_token token, const void *settings);
    const void *settings;
    size_t growth;
    size_t extra;
    bool sets_first_apart; // it reads `is_first`
} td_token_decoder;

// Puts every piece through a decoder. It fails with TD_UNSUPPORTED once the tokens are joined.
td_status td_decode_pieces(td_decoding *decoding, td_token_decoder decoder, td_error *error);

// Writes `text` with `content` in place of each `string`, which is not empty, and returns the size.
// `out` may be the text itself if that does not grow.
size_t td_replace_all(char *out, td_text text, td_text string, td_text content);

#endif
