// ByteFallback: a token such as <0x0A> stands for that byte.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/text/stages.h"

static size_t decode(char *out, td_decoded_token token, const void *settings)
{
    const char *text = token.text.data;

    (void)settings;
    if (token.text.size == 6 && memcmp(text, "<0x", 3) == 0 && isxdigit((uint8_t)text[3]) &&
        isxdigit((uint8_t)text[4]) && text[5] == '>') {
        out[0] = (char)strtol(text + 3, NULL, 16);
        return 1;
    }
    memcpy(out, text, token.text.size);
    return token.text.size;
}

td_status td_read_byte_fallback(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const td_token_decoder decoder = {.apply = decode, .growth = 1};

    (void)json;
    pipeline->decoding.replaces_each_byte = true;
    return td_decode_pieces(&pipeline->decoding, decoder, error);
}
