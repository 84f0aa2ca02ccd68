// Where a class of transformers would split text in another way than tokenizer.json says, the file
// decides, unless a key of tokenizer_config.json asks for the change.
#include "engine/text/files/settings.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "engine/files/file.h"

#define TRANSFORMERS_VERSION 5
#define SPACE_MARK "▁"

static const char *string_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

static bool is_set(const td_tokenizer_settings *settings, const char *key)
{
    return json_is_true(json_object_get(settings->files.config, key));
}

// ---- Reading ----

td_status td_settings_read(td_tokenizer_settings *settings, const char *folder,
                           const json_t *config, td_error *error)
{
    td_token_files *files = &settings->files;
    const char *model_type = string_at(config, "model_type");
    const char *version = string_at(config, "transformers_version");

    // Its model_max_length is often 10^30, which no integer holds.
    TD_TRY(td_file_read_optional_json(&files->config, folder, "tokenizer_config.json",
                                      JSON_DECODE_INT_AS_REAL, error));
    if (!json_object_get(files->config, "added_tokens_decoder")) {
        TD_TRY(td_file_read_optional_json(&files->special_map, folder, "special_tokens_map.json", 0,
                                          error));
        TD_TRY(
            td_file_read_optional_json(&files->added_ids, folder, "added_tokens.json", 0, error));
    }
    json_t *sentences;
    TD_TRY(td_file_read_optional_json(&sentences, folder, "sentence_bert_config.json", 0, error));
    settings->lowers_case = json_is_true(json_object_get(sentences, "do_lower_case"));
    json_decref(sentences);

    settings->class_name = string_at(files->config, "tokenizer_class");
    if (!settings->class_name) {
        settings->class_name = string_at(config, "tokenizer_class");
    }
    settings->class = td_tokenizer_class_for(settings->class_name, model_type);
    settings->is_older_mistral = model_type && strcmp(model_type, "mistral") == 0 &&
                                 (!version || strtol(version, NULL, 10) < TRANSFORMERS_VERSION);
    return TD_OK;
}

void td_settings_free(td_tokenizer_settings *settings)
{
    json_decref(settings->files.config);
    json_decref(settings->files.special_map);
    json_decref(settings->files.added_ids);
    json_decref(settings->named_tokens);
}

// Each is tokenizer.VERSION.json, for that version of transformers and later ones.
const char *td_settings_tokenizer_file(const td_tokenizer_settings *settings)
{
    static const char stem[] = "tokenizer.";
    const json_t *names = json_object_get(settings->files.config, "fast_tokenizer_files");
    const char *newest = NULL;

    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));
        const long major = name && strncmp(name, stem, strlen(stem)) == 0 && !strchr(name, '/')
                               ? strtol(name + strlen(stem), NULL, 10)
                               : 0;

        if (major > 0 && major <= TRANSFORMERS_VERSION && (!newest || strcmp(name, newest) > 0)) {
            newest = name;
        }
    }
    return newest ? newest : "tokenizer.json";
}

// ---- The space before a text ----

// The first stage of a type within a part, whose Sequence lists its stages under `list`.
static json_t *find_stage(json_t *part, const char *list, const char *type)
{
    const json_t *stages = json_object_get(part, list);
    json_t *found =
        string_at(part, "type") && strcmp(string_at(part, "type"), type) == 0 ? part : NULL;

    for (size_t i = 0; !found && i < json_array_size(stages); i++) {
        found = find_stage(json_array_get(stages, i), list, type);
    }
    return found;
}

static json_t *find_normalizer(json_t *tokenizer, const char *type)
{
    return find_stage(json_object_get(tokenizer, "normalizer"), "normalizers", type);
}

static json_t *find_splitter(json_t *tokenizer, const char *type)
{
    return find_stage(json_object_get(tokenizer, "pre_tokenizer"), "pretokenizers", type);
}

static const char *prepend_scheme_of(json_t *tokenizer)
{
    const json_t *metaspace = find_splitter(tokenizer, "Metaspace");

    if (find_normalizer(tokenizer, "Prepend")) {
        return "always";
    }
    if (!metaspace || json_is_false(json_object_get(metaspace, "add_prefix_space"))) {
        return "never";
    }
    return string_at(metaspace, "prepend_scheme") ? string_at(metaspace, "prepend_scheme")
                                                  : "always";
}

// Gives the tokenizer the stages of LlamaTokenizer, if add_prefix_space or legacy says that the
// space goes elsewhere than the file has it. Returns false if memory is short.
static bool set_metaspace(json_t *tokenizer, const json_t *config)
{
    const json_t *prefix = json_object_get(config, "add_prefix_space");
    const json_t *legacy = json_object_get(config, "legacy");
    const char *own = prepend_scheme_of(tokenizer);
    const bool adds = json_is_boolean(prefix) ? json_is_true(prefix) : strcmp(own, "never") != 0;
    const bool always = json_is_boolean(legacy) ? json_is_true(legacy) : strcmp(own, "always") == 0;
    const char *scheme = !adds ? "never" : always ? "always" : "first";

    if (strcmp(scheme, own) == 0) {
        return true;
    }
    json_t *splitter = json_pack("{s:s, s:s, s:s, s:b}", "type", "Metaspace", "replacement",
                                 SPACE_MARK, "prepend_scheme", scheme, "split", false);
    json_t *decoder = json_pack(
        "{s:s, s:[{s:s, s:{s:s}, s:s}, {s:s}, {s:s}, {s:s, s:s, s:i}]}", "type", "Sequence",
        "decoders", "type", "Replace", "pattern", "String", SPACE_MARK, "content", " ", "type",
        "ByteFallback", "type", "Fuse", "type", "Strip", "content", " ", "start", (int)adds);

    return json_object_update_new(tokenizer,
                                  json_pack("{s:n, s:o, s:o}", "normalizer", "pre_tokenizer",
                                            splitter, "decoder", decoder)) == 0;
}

static bool set_prepend_scheme(json_t *metaspace, bool adds)
{
    return !metaspace ||
           json_object_update_new(metaspace, json_pack("{s:b, s:s}", "add_prefix_space", adds,
                                                       "prepend_scheme", "always")) == 0;
}

static bool set_prefix_space(json_t *tokenizer, const td_tokenizer_settings *settings)
{
    json_t *prefix = json_object_get(settings->files.config, "add_prefix_space");
    json_t *byte_level = find_splitter(tokenizer, "ByteLevel");

    if (settings->class->prefix_stage == TD_PREFIX_METASPACE) {
        return set_metaspace(tokenizer, settings->files.config);
    }
    if (settings->class->prefix_stage == TD_PREFIX_WORD_MARKS && json_is_boolean(prefix)) {
        json_t *decoder =
            find_stage(json_object_get(tokenizer, "decoder"), "decoders", "Metaspace");

        return set_prepend_scheme(find_splitter(tokenizer, "Metaspace"), json_is_true(prefix)) &&
               set_prepend_scheme(decoder, json_is_true(prefix));
    }
    return settings->class->prefix_stage != TD_PREFIX_BYTE_LEVEL || !byte_level ||
           !json_is_boolean(prefix) || json_object_set(byte_level, "add_prefix_space", prefix) == 0;
}

// ---- Encoders ----

// Returns false if memory is short.
static bool set_wordpiece(json_t *tokenizer, const td_tokenizer_settings *settings)
{
    static const char *const options[][2] = {
        {"do_lower_case", "lowercase"},
        {"strip_accents", "strip_accents"},
        {"tokenize_chinese_chars", "handle_chinese_chars"},
    };
    json_t *normalizer = find_normalizer(tokenizer, "BertNormalizer");
    json_t *unknown = json_object_get(settings->named_tokens, "unk_token");

    if (!td_class_has_model(settings->class, "WordPiece")) {
        return true;
    }
    for (size_t i = 0; normalizer && i < TD_COUNT(options); i++) {
        json_t *value = json_object_get(settings->files.config, options[i][0]);

        if (value && json_object_set(normalizer, options[i][1], value) != 0) {
            return false;
        }
    }
    return !unknown ||
           json_object_set(json_object_get(tokenizer, "model"), "unk_token", unknown) == 0;
}

static bool set_lower_case(json_t *tokenizer, const td_tokenizer_settings *settings)
{
    json_t *own = json_object_get(tokenizer, "normalizer");

    return !settings->lowers_case || find_normalizer(tokenizer, "Lowercase") ||
           json_object_set_new(tokenizer, "normalizer",
                               json_pack("{s:s, s:[{s:s}, O*]}", "type", "Sequence", "normalizers",
                                         "type", "Lowercase", json_is_null(own) ? NULL : own)) == 0;
}

static void read_input_keys(td_tokenizer_settings *settings, const json_t *tokenizer)
{
    const json_t *config = settings->files.config;
    const json_t *names = json_object_get(config, "model_input_names");
    const double length = json_number_value(json_object_get(config, "model_max_length"));
    const char *side = string_at(config, "truncation_side");

    side = side ? side : string_at(json_object_get(tokenizer, "truncation"), "direction");
    settings->truncates_start = side && strcasecmp(side, "left") == 0;
    settings->max_length = length >= 1 && length <= INT32_MAX ? (size_t)length : SIZE_MAX;
    settings->gives_types = !json_is_array(names) && settings->class->gives_types;
    for (size_t i = 0; i < json_array_size(names); i++) {
        const char *name = json_string_value(json_array_get(names, i));

        settings->gives_types |= name && strcmp(name, "token_type_ids") == 0;
    }
}

int32_t td_settings_named_id(const td_tokenizer_settings *settings, const json_t *ids,
                             const char *name)
{
    const char *content = string_at(settings->named_tokens, name);
    const json_t *id = content ? json_object_get(ids, content) : NULL;

    return id ? (int32_t)json_integer_value(id) : -1;
}

td_status td_settings_apply_template(const td_tokenizer_settings *settings, json_t *tokenizer,
                                     const json_t *ids, td_error *error)
{
    const td_class_template kind = settings->class->template;
    const bool is_xlm = kind == TD_XLM_TEMPLATE;
    const int32_t first = td_settings_named_id(settings, ids, is_xlm ? "bos_token" : "cls_token");
    const int32_t last = td_settings_named_id(settings, ids, is_xlm ? "eos_token" : "sep_token");
    const bool trims = kind == TD_ROBERTA_TEMPLATE &&
                       !json_is_false(json_object_get(settings->files.config, "trim_offsets"));

    if (kind == TD_FILES_TEMPLATE || first < 0 || last < 0) {
        return TD_OK;
    }
    json_t *template = json_pack("{s:s, s:[n, i], s:[n, i], s:b, s:b}", "type",
                                 kind == TD_BERT_TEMPLATE ? "BertProcessing" : "RobertaProcessing",
                                 "cls", first, "sep", last, "trim_offsets", trims,
                                 "add_prefix_space", is_set(settings, "add_prefix_space"));
    return json_object_set_new(tokenizer, "post_processor", template) == 0 ? TD_OK
                                                                           : td_fail_memory(error);
}

// ---- All of the settings ----

static td_status check_keys(const td_tokenizer_settings *settings, td_error *error)
{
    static const char cleaning[] =
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output";
    const char *refused = NULL;

    if (is_set(settings, cleaning) && is_set(settings, "clean_up_tokenization_spaces")) {
        refused = cleaning;
    } else if (settings->is_older_mistral && is_set(settings, "fix_mistral_regex")) {
        refused = "fix_mistral_regex";
    }
    return refused ? td_fail(error, TD_UNSUPPORTED,
                             "%s, in tokenizer_config.json, is not supported", refused)
                   : TD_OK;
}

static td_status check_added_tokens(const json_t *entries, td_error *error)
{
    if (entries && !json_is_null(entries) && !json_is_array(entries)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "added_tokens is not a list");
    }
    for (size_t i = 0; i < json_array_size(entries); i++) {
        if (!string_at(json_array_get(entries, i), "content")) {
            return td_fail(error, TD_INVALID_ARGUMENT, "added token %zu has no content", i + 1);
        }
    }
    return TD_OK;
}

td_status td_settings_apply(td_tokenizer_settings *settings, json_t *tokenizer, bool is_own_file,
                            td_error *error)
{
    TD_TRY(check_keys(settings, error));
    TD_TRY(check_added_tokens(json_object_get(tokenizer, "added_tokens"), error));

    // Many checkpoints name a class, above all Llama's, for a tokenizer of another kind.
    const char *model = string_at(json_object_get(tokenizer, "model"), "type");
    if ((settings->class->prefix_stage == TD_PREFIX_METASPACE &&
         find_splitter(tokenizer, "ByteLevel")) ||
        (settings->class->model && !td_class_has_model(settings->class, model))) {
        settings->class = td_tokenizer_class_for("TokenizersBackend", NULL);
    }
    // A tokenizer.json has a template of its own, and so have some classes.
    const bool has_template = is_own_file || settings->class->template != TD_FILES_TEMPLATE;
    settings->adds_start_token = !has_template && is_set(settings, "add_bos_token");
    settings->adds_end_token = !has_template && is_set(settings, "add_eos_token");
    read_input_keys(settings, tokenizer);
    settings->splits_special_tokens = is_set(settings, "split_special_tokens");
    settings->named_tokens = json_object();

    return settings->named_tokens && set_prefix_space(tokenizer, settings) &&
                   td_gather_special_tokens(tokenizer, settings->named_tokens, &settings->files,
                                            settings->class) &&
                   set_wordpiece(tokenizer, settings) && set_lower_case(tokenizer, settings)
               ? TD_OK
               : td_fail_memory(error);
}
