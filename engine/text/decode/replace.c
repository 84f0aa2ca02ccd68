// The decoders that replace a string in each token: Replace, and Metaspace, whose marks are spaces.
#include "engine/text/stages.h"

typedef struct {
    td_text string; // not empty
    td_text content;
    td_text first_content; // in the first token of a text
} replacement;

static size_t decode(char *out, td_decoded_token token, const void *settings)
{
    const replacement *self = settings;

    return td_replace_all(out, token.text, self->string,
                          token.is_first ? self->first_content : self->content);
}

static td_status replace(td_pipeline *pipeline, const replacement *settings, td_error *error)
{
    const td_token_decoder decoder = {
        .apply = decode,
        .settings = settings,
        .growth = TD_MAX(settings->content.size, 1),
        .sets_first_apart = settings->first_content.size != settings->content.size,
    };

    return td_decode_pieces(&pipeline->decoding, decoder, error);
}

td_status td_read_replace_decoder(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const json_t *pattern = json_object_get(json, "pattern");
    replacement settings;

    if (json_string_length(json_object_get(pattern, "String")) == 0) {
        return td_fail(error, TD_UNSUPPORTED, "only a String is supported as its pattern");
    }
    TD_TRY(td_setting_text(&settings.string, pattern, "String", error));
    TD_TRY(td_setting_text(&settings.content, json, "content", error));
    settings.first_content = settings.content;
    return replace(pipeline, &settings, error);
}

td_status td_read_metaspace_decoder(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    replacement settings = {
        .content = {" ", 1},
        .first_content = {" ", !td_metaspace_prepends(json)},
    };

    TD_TRY(td_setting_character(&settings.string, json, "replacement", error));
    return replace(pipeline, &settings, error);
}
