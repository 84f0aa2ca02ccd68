// Builds a tokenizer from a tokenizer.json, and refuses by name any part that it cannot honour.
#include <string.h>

#include "engine/text/files/description.h"
#include "engine/text/tokenizer_parts.h"
#include "proto/core/alloc.h"

// A member, or NULL if it is absent or null.
static json_t *member(const json_t *object, const char *name)
{
    json_t *value = json_object_get(object, name);
    return json_is_null(value) ? NULL : value;
}

static const char *type_of(const json_t *part)
{
    const char *type = json_string_value(member(part, "type"));
    return type ? type : "(no type)";
}

static bool has_type(const json_t *part, const char *type)
{
    return strcmp(type_of(part), type) == 0;
}

// ---- The stages around the model ----

// Takes one step of a stage. Returns false for a step that it cannot honour.
typedef bool step_reader(td_tokenizer *tokenizer, const json_t *step);

static bool read_normalizer(td_tokenizer *tokenizer, const json_t *step)
{
    (void)tokenizer;
    (void)step;
    return false;
}

static bool read_pre_tokenizer(td_tokenizer *tokenizer, const json_t *step)
{
    if (!has_type(step, "ByteLevel") || tokenizer->is_byte_level) {
        return false;
    }
    tokenizer->is_byte_level = true;
    tokenizer->add_prefix_space = json_is_true(member(step, "add_prefix_space"));
    tokenizer->split_words = !json_is_false(member(step, "use_regex"));
    return true;
}

static bool add_template_id(td_tokenizer *tokenizer, bool follows_text, json_int_t id)
{
    td_template_ids *side = follows_text ? &tokenizer->suffix : &tokenizer->prefix;

    if (side->count == TD_COUNT(side->ids) || id < 0 || id > TD_MAX_TOKEN_ID) {
        return false;
    }
    side->ids[side->count++] = (int32_t)id;
    return true;
}

static bool read_template(td_tokenizer *tokenizer, const json_t *step)
{
    const json_t *template = member(step, "single");
    bool follows_text = false;

    for (size_t i = 0; i < json_array_size(template); i++) {
        const json_t *item = json_array_get(template, i);
        const char *name = json_string_value(member(member(item, "SpecialToken"), "id"));
        const json_t *ids = member(member(member(step, "special_tokens"), name ? name : ""), "ids");

        if (member(item, "Sequence") && !follows_text) {
            follows_text = true;
        } else if (!ids) {
            return false;
        }
        for (size_t j = 0; j < json_array_size(ids); j++) {
            if (!add_template_id(tokenizer, follows_text,
                                 json_integer_value(json_array_get(ids, j)))) {
                return false;
            }
        }
    }
    return follows_text;
}

static bool read_post_processor(td_tokenizer *tokenizer, const json_t *step)
{
    if (has_type(step, "ByteLevel")) {
        tokenizer->trim_offsets = json_is_true(member(step, "trim_offsets"));
        tokenizer->keep_first_space = json_is_true(member(step, "add_prefix_space"));
        return true;
    }
    return has_type(step, "TemplateProcessing") && read_template(tokenizer, step);
}

static bool read_decoder(td_tokenizer *tokenizer, const json_t *step)
{
    (void)tokenizer;
    return has_type(step, "ByteLevel");
}

typedef struct {
    const char *name;
    const char *steps; // the member of a Sequence that lists them
    step_reader *read;
    const char *supported;
} stage;

static const stage stages[] = {
    {"normalizer", "normalizers", read_normalizer, "none"},
    {"pre_tokenizer", "pretokenizers", read_pre_tokenizer, "one ByteLevel"},
    {"post_processor", "processors", read_post_processor, "ByteLevel or a template"},
    {"decoder", "decoders", read_decoder, "ByteLevel"},
};

static td_status read_stage(td_tokenizer *tokenizer, const stage *kind, const json_t *part,
                            td_error *error)
{
    if (has_type(part, "Sequence")) {
        const json_t *steps = member(part, kind->steps);
        for (size_t i = 0; i < json_array_size(steps); i++) {
            TD_TRY(read_stage(tokenizer, kind, json_array_get(steps, i), error));
        }
    } else if (part && !kind->read(tokenizer, part)) {
        return td_fail(error, TD_UNSUPPORTED, "the %s %.60s is not supported; tensord takes %s",
                       kind->name, type_of(part), kind->supported);
    }
    return TD_OK;
}

// ---- The model ----

// The first option of a BPE model that is set and not supported, or NULL.
static const char *unsupported_option(const json_t *model)
{
    if (json_number_value(member(model, "dropout")) != 0) {
        return "dropout";
    }
    if (json_string_length(member(model, "continuing_subword_prefix")) > 0) {
        return "continuing_subword_prefix";
    }
    if (json_string_length(member(model, "end_of_word_suffix")) > 0) {
        return "end_of_word_suffix";
    }
    if (json_is_true(member(model, "byte_fallback"))) {
        return "byte_fallback";
    }
    if (json_is_true(member(model, "fuse_unk")) && member(model, "unk_token")) {
        return "fuse_unk";
    }
    return NULL;
}

static td_status check_model(const json_t *model, td_error *error)
{
    if (!json_is_object(model)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it has no model");
    }
    // The oldest files, such as GPT-2's own, state no type.
    if (member(model, "type") ? !has_type(model, "BPE") : !member(model, "merges")) {
        return td_fail(error, TD_UNSUPPORTED, "the model %.60s is not supported; tensord takes BPE",
                       type_of(model));
    }
    if (unsupported_option(model)) {
        return td_fail(error, TD_UNSUPPORTED, "the BPE option %s is not supported",
                       unsupported_option(model));
    }
    return TD_OK;
}

static int32_t named_id(const td_tokenizer *tokenizer, const td_tokenizer_settings *settings,
                        const char *name)
{
    const char *content = json_string_value(json_object_get(settings->named_tokens, name));

    return content ? td_added_tokens_find(tokenizer->added, content) : TD_NO_TOKEN;
}

static td_status build(td_tokenizer *tokenizer, const td_tokenizer_description *files,
                       td_error *error)
{
    const td_tokenizer_settings *settings = &files->settings;
    const json_t *description = files->json;
    const json_t *model = member(description, "model");
    json_t *spellings = member(model, "vocab");

    TD_TRY(check_model(model, error));
    for (size_t i = 0; i < TD_COUNT(stages); i++) {
        TD_TRY(read_stage(tokenizer, &stages[i], member(description, stages[i].name), error));
    }
    if (!tokenizer->is_byte_level) {
        return td_fail(error, TD_UNSUPPORTED, "there is no pre_tokenizer; tensord takes ByteLevel");
    }
    TD_TRY(td_vocabulary_read(&tokenizer->vocabulary, spellings, error));
    TD_TRY(td_bpe_read(&tokenizer->bpe, &tokenizer->vocabulary, model, error));
    TD_TRY(td_added_tokens_read(tokenizer->added, &tokenizer->vocabulary,
                                member(description, "added_tokens"), spellings, error));
    tokenizer->start_token = named_id(tokenizer, settings, "bos_token");
    tokenizer->end_token = named_id(tokenizer, settings, "eos_token");
    tokenizer->splits_special_tokens = settings->splits_special_tokens;
    if (settings->adds_start_token) {
        add_template_id(tokenizer, false, tokenizer->start_token);
    }
    if (settings->adds_end_token) {
        add_template_id(tokenizer, true, tokenizer->end_token);
    }
    return td_word_patterns_compile(&tokenizer->patterns, error);
}

td_status td_tokenizer_load(td_tokenizer **tokenizer, const char *folder, const json_t *config,
                            td_error *error)
{
    td_tokenizer_description description = {0};
    td_tokenizer *built = TD_NEW(td_tokenizer, 1);
    td_status status =
        built ? td_description_read(&description, folder, config, error) : td_fail_memory(error);

    if (status == TD_OK && build(built, &description, error) != TD_OK) {
        status = td_error_prefix(error, "%s/%s", folder, description.files);
    }
    td_description_free(&description);
    if (status != TD_OK) {
        td_tokenizer_free(built);
        return status;
    }
    *tokenizer = built;
    return TD_OK;
}

void td_tokenizer_free(td_tokenizer *tokenizer)
{
    if (!tokenizer) {
        return;
    }
    td_word_patterns_free(&tokenizer->patterns);
    for (int pass = 0; pass < TD_ADDED_PASSES; pass++) {
        td_added_tokens_free(&tokenizer->added[pass]);
    }
    td_bpe_free(&tokenizer->bpe);
    td_vocabulary_free(&tokenizer->vocabulary);
    td_free(tokenizer);
}
