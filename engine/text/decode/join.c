// How tokens are joined: by Fuse, or with spaces by a tokenizer that has no decoder.
#include <string.h>

#include "engine/text/stages.h"

td_status td_read_fuse(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    (void)json;
    (void)error;
    pipeline->decoding.is_joined = true;
    return TD_OK;
}

static size_t put_space_before(char *out, td_decoded_token token, const void *settings)
{
    const size_t space = !token.is_first;

    (void)settings;
    out[0] = ' ';
    memcpy(out + space, token.text.data, token.text.size);
    return space + token.text.size;
}

// transformers gives a byte-level tokenizer its decoder, even if the file has none.
td_status td_read_no_decoder(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const td_token_decoder decoder = {
        .apply = put_space_before,
        .growth = 1,
        .extra = 1,
        .sets_first_apart = true,
    };

    return pipeline->is_byte_level ? td_read_byte_level_decoder(pipeline, json, error)
                                   : td_decode_pieces(&pipeline->decoding, decoder, error);
}
