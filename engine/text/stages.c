// The table of stages, and the walk through a tokenizer.json that looks each one up.
#include "engine/text/stages.h"

#include <stdio.h>
#include <string.h>

static const struct {
    td_tokenizer_part part;
    const char *type;
    td_stage_reader *read;
} stages[] = {
    {TD_NORMALIZER, "BertNormalizer", td_read_bert_normalizer},
    {TD_NORMALIZER, "Lowercase", td_read_lowercase},
    {TD_NORMALIZER, "NFC", td_read_unicode_form},
    {TD_NORMALIZER, "NFD", td_read_unicode_form},
    {TD_NORMALIZER, "NFKC", td_read_unicode_form},
    {TD_NORMALIZER, "NFKD", td_read_unicode_form},
    {TD_NORMALIZER, "Nmt", td_read_nmt},
    {TD_NORMALIZER, "Precompiled", td_read_precompiled},
    {TD_NORMALIZER, "Prepend", td_read_prepend},
    {TD_NORMALIZER, "Replace", td_read_replace},
    {TD_NORMALIZER, "Strip", td_read_strip},
    {TD_NORMALIZER, "StripAccents", td_read_strip_accents},

    {TD_SPLITTER, "BertPreTokenizer", td_read_bert_splitter},
    {TD_SPLITTER, "ByteLevel", td_read_byte_level},
    {TD_SPLITTER, "Digits", td_read_digits},
    {TD_SPLITTER, "Metaspace", td_read_metaspace},
    {TD_SPLITTER, "Punctuation", td_read_punctuation},
    {TD_SPLITTER, "Split", td_read_split},
    {TD_SPLITTER, "Whitespace", td_read_whitespace},
    {TD_SPLITTER, "WhitespaceSplit", td_read_whitespace},

    {TD_TOKEN_MODEL, "BPE", td_read_bpe},
    {TD_TOKEN_MODEL, "Unigram", td_read_unigram},
    {TD_TOKEN_MODEL, "WordPiece", td_read_wordpiece},

    {TD_POST_PROCESSOR, "BertProcessing", td_read_cls_and_sep},
    {TD_POST_PROCESSOR, "ByteLevel", td_read_offset_trimming},
    {TD_POST_PROCESSOR, "RobertaProcessing", td_read_cls_and_sep},
    {TD_POST_PROCESSOR, "TemplateProcessing", td_read_template},

    {TD_DECODER, "ByteFallback", td_read_byte_fallback},
    {TD_DECODER, "ByteLevel", td_read_byte_level_decoder},
    {TD_DECODER, "Fuse", td_read_fuse},
    {TD_DECODER, "Metaspace", td_read_metaspace_decoder},
    {TD_DECODER, "Replace", td_read_replace_decoder},
    {TD_DECODER, "Strip", td_read_strip_decoder},
    {TD_DECODER, "WordPiece", td_read_wordpiece_decoder},
};

static const struct {
    const char *name;
    const char *list;        // the member of a Sequence that holds its stages
    td_stage_reader *absent; // for a file that lacks the part
} parts[] = {
    [TD_TOKEN_MODEL] = {"model", NULL, NULL},
    [TD_NORMALIZER] = {"normalizer", "normalizers", NULL},
    [TD_SPLITTER] = {"pre_tokenizer", "pretokenizers", NULL},
    [TD_POST_PROCESSOR] = {"post_processor", "processors", NULL},
    [TD_DECODER] = {"decoder", "decoders", td_read_no_decoder},
};

// ---- Settings ----

bool td_setting_flag(const json_t *json, const char *key, bool fallback)
{
    const json_t *value = json_object_get(json, key);

    return json_is_boolean(value) ? json_is_true(value) : fallback;
}

bool td_setting_is(const json_t *json, const char *key, const char *value)
{
    const char *given = json_string_value(json_object_get(json, key));

    return given && strcmp(given, value) == 0;
}

td_status td_setting_text(td_text *text, const json_t *json, const char *key, td_error *error)
{
    const json_t *value = json_object_get(json, key);

    *text = (td_text){json_string_value(value), json_string_length(value)};
    if (!text->data) {
        return td_fail(error, TD_INVALID_ARGUMENT, "its %s is not a string", key);
    }
    if (text->size > TD_MAX_STAGE_TEXT) {
        return td_fail(error, TD_UNSUPPORTED, "its %s has more than %s bytes", key,
                       td_count_text(TD_MAX_STAGE_TEXT).text);
    }
    return TD_OK;
}

td_status td_setting_character(td_text *text, const json_t *json, const char *key, td_error *error)
{
    TD_TRY(td_setting_text(text, json, key, error));
    if (text->size == 0 || td_character_at(text->data).size != text->size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "its %s is not one character", key);
    }
    return TD_OK;
}

void td_find_fallback_ids(int32_t ids[256], const td_vocabulary *vocabulary, const json_t *model)
{
    const bool has_fallback = td_setting_flag(model, "byte_fallback", false);

    for (int byte = 0; byte < 256; byte++) {
        char spelling[16];
        const td_text name = {spelling,
                              (size_t)snprintf(spelling, sizeof spelling, "<0x%02X>", byte)};

        ids[byte] = has_fallback ? td_vocabulary_find(vocabulary, name) : TD_NO_TOKEN;
    }
}

// ---- The walk ----

static const char *type_of(const json_t *json)
{
    const char *type = json_string_value(json_object_get(json, "type"));

    return type ? type : "(no type)";
}

// With no pipeline, it only looks the stages up.
static td_status walk(td_pipeline *pipeline, const json_t *json, td_tokenizer_part part,
                      td_error *error)
{
    const char *type = type_of(json);

    if (parts[part].list && strcmp(type, "Sequence") == 0) {
        const json_t *list = json_object_get(json, parts[part].list);

        for (size_t i = 0; i < json_array_size(list); i++) {
            TD_TRY(walk(pipeline, json_array_get(list, i), part, error));
        }
        return TD_OK;
    }
    for (size_t i = 0; i < TD_COUNT(stages); i++) {
        if (stages[i].part != part || strcmp(stages[i].type, type) != 0) {
            continue;
        }
        // It would see GPT-2's alphabet, which the pipeline never writes out.
        if (pipeline && pipeline->is_byte_level &&
            (part == TD_SPLITTER || (part == TD_TOKEN_MODEL && stages[i].read != td_read_bpe))) {
            return td_fail(error, TD_UNSUPPORTED, "the %s %s is not supported after ByteLevel",
                           parts[part].name, type);
        }
        return !pipeline || stages[i].read(pipeline, json, error) == TD_OK
                   ? TD_OK
                   : td_error_prefix(error, "the %s %s", parts[part].name, type);
    }
    return td_fail(error, TD_UNSUPPORTED, "the %s %.60s is not supported", parts[part].name, type);
}

td_status td_stages_read(td_pipeline *pipeline, const json_t *tokenizer, td_tokenizer_part part,
                         td_error *error)
{
    const json_t *json = json_object_get(tokenizer, parts[part].name);

    if (json && !json_is_null(json)) {
        return walk(pipeline, json, part, error);
    }
    return pipeline && parts[part].absent ? parts[part].absent(pipeline, NULL, error) : TD_OK;
}

td_status td_stages_check(const json_t *tokenizer, td_error *error)
{
    if (!json_is_object(json_object_get(tokenizer, "model"))) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it has no model");
    }
    for (size_t part = 0; part < TD_COUNT(parts); part++) {
        TD_TRY(td_stages_read(NULL, tokenizer, (td_tokenizer_part)part, error));
    }
    return TD_OK;
}
