// The ByteLevel decoder: reads each token in GPT-2's alphabet of bytes.
#include <string.h>

#include "engine/text/byte_alphabet.h"
#include "engine/text/stages.h"

// An added token, and a spelling that is outside the alphabet, stand for themselves.
static size_t decode(char *out, td_decoded_token token, const void *settings)
{
    const size_t size = token.is_added ? 0 : td_spelling_bytes(out, token.text);

    (void)settings;
    if (size > 0) {
        return size;
    }
    memcpy(out, token.text.data, token.text.size);
    return token.text.size;
}

td_status td_read_byte_level_decoder(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const td_token_decoder decoder = {.apply = decode, .growth = 1};

    TD_TRY(td_decode_pieces(&pipeline->decoding, decoder, error));
    return td_read_fuse(pipeline, json, error);
}
