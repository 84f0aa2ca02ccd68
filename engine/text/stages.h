// The parts of a tokenizer.json, and the stages that each may have.
#ifndef TD_TEXT_STAGES_H
#define TD_TEXT_STAGES_H

#include <jansson.h>

#include "engine/text/pipeline.h"

typedef enum {
    TD_TOKEN_MODEL,
    TD_NORMALIZER,
    TD_SPLITTER,
    TD_POST_PROCESSOR,
    TD_DECODER,
} td_tokenizer_part;

// Fails with TD_UNSUPPORTED, naming it, if any part has a stage that is not in the table.
td_status td_stages_check(const json_t *tokenizer, td_error *error);

// Reads the stages of one part, in their order.
td_status td_stages_read(td_pipeline *pipeline, const json_t *tokenizer, td_tokenizer_part part,
                         td_error *error);

// Gives a pipeline what one stage of a tokenizer.json describes. That JSON outlives the pipeline.
// It fails with TD_UNSUPPORTED, naming it, for a setting that is not implemented.
typedef td_status td_stage_reader(td_pipeline *pipeline, const json_t *json, td_error *error);

td_stage_reader td_read_unicode_form, td_read_prepend, td_read_replace, td_read_strip,
    td_read_lowercase, td_read_strip_accents, td_read_nmt, td_read_bert_normalizer,
    td_read_precompiled;
td_stage_reader td_read_byte_level, td_read_split, td_read_digits, td_read_metaspace,
    td_read_bert_splitter, td_read_whitespace, td_read_punctuation;
td_stage_reader td_read_bpe, td_read_wordpiece, td_read_unigram;
td_stage_reader td_read_offset_trimming, td_read_template, td_read_cls_and_sep;
td_stage_reader td_read_byte_level_decoder, td_read_byte_fallback, td_read_fuse,
    td_read_strip_decoder, td_read_replace_decoder, td_read_metaspace_decoder,
    td_read_wordpiece_decoder, td_read_no_decoder;

// ---- For readers ----

bool td_setting_flag(const json_t *json, const char *key, bool fallback);
bool td_setting_is(const json_t *json, const char *key, const char *value);

// A string of at most TD_MAX_STAGE_TEXT bytes; and one of a single character.
td_status td_setting_text(td_text *text, const json_t *json, const char *key, td_error *error);
td_status td_setting_character(td_text *text, const json_t *json, const char *key, td_error *error);

// Whether a Metaspace splitter or decoder has a mark before the text.
bool td_metaspace_prepends(const json_t *json);

// Adds the normalizer NFD.
td_status td_add_decomposition(td_pipeline *pipeline, td_error *error);

// Finds the ids of <0x00> to <0xFF>. All are TD_NO_TOKEN unless the model has byte_fallback.
void td_find_fallback_ids(int32_t ids[256], const td_vocabulary *vocabulary, const json_t *model);

#endif
