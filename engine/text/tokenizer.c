// Builds a tokenizer's pipeline from its description, and runs it on a text.
#include "engine/text/tokenizer.h"

#include "engine/text/added.h"
#include "engine/text/files/gguf_tokenizer.h"
#include "engine/text/stages.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

struct td_tokenizer {
    td_pipeline pipeline;
    json_t *json; // which the stages' settings point into
    json_t *named_tokens;
    int32_t start_token;
    int32_t end_token;
    size_t max_length;
    bool splits_special_tokens;
};

// ---- Loading ----

static td_status read_added_tokens(td_tokenizer *tokenizer, const td_tokenizer_settings *settings,
                                   size_t normalizer_count, td_error *error)
{
    json_t *ids = json_object();
    td_status status = ids ? td_added_tokens_read(&tokenizer->pipeline, ids,
                                                  json_object_get(tokenizer->json, "added_tokens"),
                                                  normalizer_count, error)
                           : td_fail_memory(error);

    if (status == TD_OK) {
        status = td_settings_apply_template(settings, tokenizer->json, ids, error);
    }
    tokenizer->named_tokens = json_incref(settings->named_tokens);
    tokenizer->start_token = td_settings_named_id(settings, ids, "bos_token");
    tokenizer->end_token = td_settings_named_id(settings, ids, "eos_token");
    json_decref(ids);
    json_object_del(tokenizer->json, "added_tokens");
    return status;
}

// In a pair, each text gets the tokens that the settings add.
static td_status finish_template(td_tokenizer *tokenizer, const td_tokenizer_settings *settings,
                                 td_error *error)
{
    td_template *template = &tokenizer->pipeline.template;
    td_pair_template *pair = &template->pair;

    if (settings->adds_end_token && tokenizer->end_token != TD_NO_TOKEN) {
        TD_TRY(td_template_add(&template->suffix, tokenizer->end_token, error));
        pair->sides[1] = pair->sides[2] = template->suffix;
        pair->first_type_between = 1;
    }
    if (settings->adds_start_token && tokenizer->start_token != TD_NO_TOKEN) {
        TD_TRY(td_template_add(&template->prefix, tokenizer->start_token, error));
        TD_TRY(td_template_add(&pair->sides[1], tokenizer->start_token, error));
        pair->sides[0] = template->prefix;
    }
    template->gives_types = settings->gives_types;
    template->truncates_start = settings->truncates_start;
    return TD_OK;
}

static td_status build(td_tokenizer *tokenizer, const td_tokenizer_description *description,
                       td_error *error)
{
    const td_tokenizer_settings *settings = &description->settings;
    td_pipeline *pipeline = &tokenizer->pipeline;
    const json_t *json = tokenizer->json = json_incref(description->json);

    pipeline->lists = &description->lists;
    TD_TRY(td_stages_check(json, error));
    TD_TRY(td_stages_read(pipeline, json, TD_NORMALIZER, error));
    const size_t normalizer_count = pipeline->stage_count;
    TD_TRY(td_stages_read(pipeline, json, TD_SPLITTER, error));
    TD_TRY(td_stages_read(pipeline, json, TD_TOKEN_MODEL, error));
    TD_TRY(read_added_tokens(tokenizer, settings, normalizer_count, error));
    TD_TRY(td_stages_read(pipeline, json, TD_POST_PROCESSOR, error));
    TD_TRY(td_decoding_start(&pipeline->decoding, &pipeline->vocabulary.spellings, error));
    TD_TRY(td_stages_read(pipeline, json, TD_DECODER, error));
    pipeline->lists = NULL;

    TD_TRY(finish_template(tokenizer, settings, error));
    tokenizer->max_length = settings->max_length;
    tokenizer->splits_special_tokens = settings->splits_special_tokens;
    return TD_OK;
}

static td_status create(td_tokenizer **tokenizer, const td_tokenizer_description *description,
                        td_error *error)
{
    td_tokenizer *built = TD_NEW(td_tokenizer, 1);
    const td_status status = built ? build(built, description, error) : td_fail_memory(error);

    if (status != TD_OK) {
        td_tokenizer_free(built);
        return status;
    }
    *tokenizer = built;
    return TD_OK;
}

td_status td_tokenizer_load(td_tokenizer **tokenizer, const char *folder, const json_t *config,
                            td_error *error)
{
    td_tokenizer_description description = {0};
    td_status status = td_description_read(&description, folder, config, error);

    if (status == TD_OK && create(tokenizer, &description, error) != TD_OK) {
        status = td_error_prefix(error, "%s/%s", folder, description.files);
    }
    td_description_free(&description);
    return status;
}

td_status td_tokenizer_load_gguf(td_tokenizer **tokenizer, const char *path, const td_gguf *file,
                                 td_error *error)
{
    td_tokenizer_description description = {0};
    td_status status = td_description_from_gguf(&description, file, error);

    if (status == TD_OK) {
        status = create(tokenizer, &description, error);
    }
    td_description_free(&description);
    return status == TD_OK ? TD_OK : td_error_prefix(error, "%s", path);
}

void td_tokenizer_free(td_tokenizer *tokenizer)
{
    if (tokenizer) {
        td_pipeline_free(&tokenizer->pipeline);
        json_decref(tokenizer->json);
        json_decref(tokenizer->named_tokens);
        td_free(tokenizer);
    }
}

// ---- Encoding ----

static td_status check_text(td_text text, size_t ascii_size, td_error *error)
{
    if (text.size >= UINT32_MAX) {
        return td_fail(error, TD_TOO_LARGE, "the text has %s, and the limit is 4 GiB",
                       td_bytes_text(text.size).text);
    }
    if (ascii_size == text.size) {
        return TD_OK;
    }
    const size_t valid =
        ascii_size + td_utf8_valid_prefix(text.data + ascii_size, text.size - ascii_size);
    if (valid < text.size) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the text is not valid UTF-8: byte %zu is 0x%02X", valid,
                       (uint8_t)text.data[valid]);
    }
    return TD_OK;
}

static td_status encode(td_encoder *encoder, const td_pipeline *pipeline)
{
    TD_TRY(td_encoder_begin(encoder));
    TD_TRY(td_stages_run(pipeline->stages, pipeline->stage_count, encoder));
    return td_encoder_end(encoder);
}

td_status td_tokenizer_encode(td_encoding *encoding, const td_tokenizer *tokenizer, td_text text,
                              td_encode_options options, td_error *error)
{
    const td_pipeline *pipeline = &tokenizer->pipeline;
    const size_t ascii_size = td_ascii_prefix(text);
    td_encoder encoder = {
        .text = text,
        .is_ascii = ascii_size == text.size,
        .options = options,
        .template = &pipeline->template,
        .most_tokens = td_pipeline_cost(pipeline, text.size, options.offsets).tokens,
        .error = error,
    };

    encoder.options.special = options.special && !tokenizer->splits_special_tokens;
    *encoding = (td_encoding){0};
    TD_TRY(check_text(text, ascii_size, error));

    const td_status status = encode(&encoder, pipeline);
    if (status == TD_OK) {
        *encoding = encoder.result;
    } else {
        td_free(encoder.result.ids);
        td_free(encoder.result.offsets);
    }
    return status;
}

uint64_t td_tokenizer_memory_bound(const td_tokenizer *tokenizer, size_t size, bool offsets)
{
    const td_encoding_cost cost = td_pipeline_cost(&tokenizer->pipeline, size, offsets);

    return cost.bytes + td_encoder_memory_bound(size, cost.tokens, offsets);
}

td_status td_tokenizer_input(td_model_input *input, const td_tokenizer *tokenizer, td_tokens first,
                             const td_tokens *second, size_t most, td_error *error)
{
    return td_template_input(input, &tokenizer->pipeline.template, first, second, most, error);
}

size_t td_tokenizer_max_length(const td_tokenizer *tokenizer)
{
    return tokenizer->max_length;
}

bool td_tokenizer_truncates_start(const td_tokenizer *tokenizer)
{
    return tokenizer->pipeline.template.truncates_start;
}

// ---- Tokens ----

td_tokens td_tokenizer_prefix(const td_tokenizer *tokenizer)
{
    const td_template_ids *prefix = &tokenizer->pipeline.template.prefix;

    return (td_tokens){prefix->ids, prefix->count};
}

int32_t td_tokenizer_start_token(const td_tokenizer *tokenizer)
{
    return tokenizer->start_token;
}

int32_t td_tokenizer_end_token(const td_tokenizer *tokenizer)
{
    return tokenizer->end_token;
}

const json_t *td_tokenizer_named_tokens(const td_tokenizer *tokenizer)
{
    return tokenizer->named_tokens;
}

const td_decoding *td_tokenizer_decoding(const td_tokenizer *tokenizer)
{
    return &tokenizer->pipeline.decoding;
}

td_text td_tokenizer_piece(const td_tokenizer *tokenizer, int32_t id)
{
    return td_pieces_at(&tokenizer->pipeline.decoding.pieces, id);
}

bool td_tokenizer_is_special(const td_tokenizer *tokenizer, int32_t id)
{
    return td_pieces_is_special(&tokenizer->pipeline.vocabulary.spellings, id);
}

int32_t td_tokenizer_size(const td_tokenizer *tokenizer)
{
    return (int32_t)tokenizer->pipeline.decoding.pieces.count;
}
