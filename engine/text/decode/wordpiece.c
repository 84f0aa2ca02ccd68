// The WordPiece decoder: a token that has the prefix continues a word, and any other follows a
// space. Its cleanup takes that space back before punctuation and the English endings.
#include <string.h>

#include "engine/text/stages.h"

static size_t decode(char *out, td_decoded_token token, const void *settings)
{
    const td_text *prefix = settings;
    td_text text = token.text;
    size_t size = 0;

    if (!token.is_first) {
        if (text.size >= prefix->size && memcmp(text.data, prefix->data, prefix->size) == 0) {
            text = td_text_slice(text, prefix->size, text.size);
        } else {
            out[size++] = ' ';
        }
    }
    memcpy(out + size, text.data, text.size);
    return size + text.size;
}

// Each replacement is shorter than its string, so the text is rewritten in place.
static size_t clean_up(char *out, td_decoded_token token, const void *settings)
{
    static const char *const changes[][2] = {
        {" .", "."},   {" ?", "?"},     {" !", "!"},     {" ,", ","},
        {" ' ", "'"},  {" n't", "n't"}, {" 'm", "'m"},   {" do not", " don't"},
        {" 's", "'s"}, {" 've", "'ve"}, {" 're", "'re"},
    };
    size_t size = token.text.size;

    (void)settings;
    memcpy(out, token.text.data, size);
    for (size_t i = 0; i < TD_COUNT(changes); i++) {
        const td_text string = {changes[i][0], strlen(changes[i][0])};
        const td_text content = {changes[i][1], strlen(changes[i][1])};

        size = td_replace_all(out, (td_text){out, size}, string, content);
    }
    return size;
}

td_status td_read_wordpiece_decoder(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    td_text prefix;
    const td_token_decoder decoder = {
        .apply = decode,
        .settings = &prefix,
        .growth = 1,
        .extra = 1,
        .sets_first_apart = true,
    };
    const td_token_decoder cleaner = {.apply = clean_up, .growth = 1};

    TD_TRY(td_setting_text(&prefix, json, "prefix", error));
    TD_TRY(td_decode_pieces(&pipeline->decoding, decoder, error));
    return td_setting_flag(json, "cleanup", true)
               ? td_decode_pieces(&pipeline->decoding, cleaner, error)
               : TD_OK;
}
