// Strip: takes a character from the ends of each token, or after Fuse from the start of the text.
#include <string.h>

#include "engine/text/stages.h"

typedef struct {
    td_text character;
    json_int_t from_start;
    json_int_t from_end;
} stripping;

static size_t decode(char *out, td_decoded_token token, const void *settings)
{
    const stripping *self = settings;
    const td_text character = self->character;
    td_text text = token.text;

    for (json_int_t i = 0; i < self->from_start && text.size >= character.size &&
                           memcmp(text.data, character.data, character.size) == 0;
         i++) {
        text = td_text_slice(text, character.size, text.size);
    }
    for (json_int_t i = 0;
         i < self->from_end && text.size >= character.size &&
         memcmp(text.data + text.size - character.size, character.data, character.size) == 0;
         i++) {
        text.size -= character.size;
    }
    memcpy(out, text.data, text.size);
    return text.size;
}

td_status td_read_strip_decoder(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    td_decoding *decoding = &pipeline->decoding;
    stripping settings = {
        .from_start = json_integer_value(json_object_get(json, "start")),
        .from_end = json_integer_value(json_object_get(json, "stop")),
    };

    TD_TRY(td_setting_character(&settings.character, json, "content", error));
    if (!decoding->is_joined) {
        const td_token_decoder decoder = {.apply = decode, .settings = &settings, .growth = 1};
        return td_decode_pieces(decoding, decoder, error);
    }
    if (settings.from_end > 0 || settings.character.size > 1 || decoding->strip_count > 0) {
        return td_fail(error, TD_UNSUPPORTED,
                       "after Fuse, only one that takes an ASCII character from the start is "
                       "supported");
    }
    decoding->strip_byte = settings.character.data[0];
    decoding->strip_count = (size_t)TD_MAX(settings.from_start, 0);
    return TD_OK;
}
