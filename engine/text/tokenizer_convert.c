// Turns vocab.json, merges.txt and the settings beside them into the description that a
// tokenizer.json holds, with the defaults of transformers' GPT2Tokenizer.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "engine/model/file.h"
#include "engine/text/tokenizer_parts.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

#define DEFAULT_SPECIAL_TOKEN "<|endoftext|>"

typedef struct {
    json_t *vocabulary;  // vocab.json
    json_t *merges;      // the lines of merges.txt
    json_t *config;      // tokenizer_config.json, or NULL
    json_t *special_map; // special_tokens_map.json, or NULL
    json_t *added_ids;   // added_tokens.json, or NULL
    json_t *added;       // maps the content of each added token to its entry
} sources;

// ---- Reading ----

// Removes the first line, and returns it without trailing blanks. CRLF leaves an empty line too.
static td_text take_line(td_text *text)
{
    td_text line = {text->data, 0};

    while (line.size < text->size && line.data[line.size] != '\n' && line.data[line.size] != '\r') {
        line.size++;
    }
    *text = td_text_slice(*text, TD_MIN(line.size + 1, text->size), text->size);
    while (line.size > 0 && isblank((unsigned char)line.data[line.size - 1])) {
        line.size--;
    }
    return line;
}

static td_status split_lines(json_t *lines, td_text bytes, td_error *error)
{
    td_text rest;

    TD_TRY(td_file_text(&rest, bytes, error));
    if (td_utf8_valid_prefix(rest.data, rest.size) < rest.size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it is not valid UTF-8");
    }
    while (rest.size > 0) {
        const td_text line = take_line(&rest);

        // No other line is a comment: "# #" is a merge.
        const bool is_version = line.size >= 8 && memcmp(line.data, "#version", 8) == 0;
        if (line.size > 0 && !is_version &&
            json_array_append_new(lines, json_stringn_nocheck(line.data, line.size)) != 0) {
            return td_fail_memory(error);
        }
    }
    return TD_OK;
}

static td_status read_merges(json_t *lines, const char *folder, td_error *error)
{
    td_text bytes;

    TD_TRY(td_file_map(&bytes, folder, "merges.txt", error));
    const td_status status = split_lines(lines, bytes, error);
    td_file_unmap(bytes);
    return status == TD_OK ? TD_OK : td_error_prefix(error, "%s/merges.txt", folder);
}

static td_status read_sources(sources *files, const char *folder, td_error *error)
{
    TD_TRY(td_file_read_json(&files->vocabulary, folder, "vocab.json", 0, error));
    TD_TRY(read_merges(files->merges, folder, error));
    // Its model_max_length is often 10^30, which no integer holds.
    TD_TRY(td_file_read_optional_json(&files->config, folder, "tokenizer_config.json",
                                      JSON_DECODE_INT_AS_REAL, error));
    TD_TRY(td_file_read_optional_json(&files->special_map, folder, "special_tokens_map.json", 0,
                                      error));
    return td_file_read_optional_json(&files->added_ids, folder, "added_tokens.json", 0, error);
}

// Other classes keep the same two files, but split or normalize text in their own ways.
static td_status check_config(const json_t *config, td_error *error)
{
    const char *class = json_string_value(json_object_get(config, "tokenizer_class"));

    if (class && strcmp(class, "GPT2Tokenizer") != 0 && strcmp(class, "GPT2TokenizerFast") != 0) {
        return td_fail(error, TD_UNSUPPORTED,
                       "the tokenizer_class %.60s is not supported; tensord takes GPT2Tokenizer",
                       class);
    }
    if (json_is_true(json_object_get(config, "add_bos_token"))) {
        return td_fail(error, TD_UNSUPPORTED, "add_bos_token is not supported");
    }
    if (json_is_true(json_object_get(config, "add_eos_token"))) {
        return td_fail(error, TD_UNSUPPORTED, "add_eos_token is not supported");
    }
    return TD_OK;
}

// ---- Added tokens ----
// These functions return false when memory is short.

// A token is written as its content, or as an object that has it.
static const char *content_of(const json_t *token)
{
    return json_string_value(json_is_object(token) ? json_object_get(token, "content") : token);
}

static bool add_entry(sources *files, const char *content, json_int_t id, json_t *options,
                      bool special)
{
    json_t *entry = json_pack("{s:s, s:I, s:b, s:b}", "content", content, "id", id, "special",
                              special, "normalized", !special);

    if (entry && json_is_object(options) && json_object_update(entry, options) != 0) {
        json_decref(entry);
        return false;
    }
    return json_object_set_new(files->added, content, entry) == 0;
}

// A special token that has no id in any file is left out, as the model cannot know it.
static bool mark_special(sources *files, const char *content, json_t *options)
{
    if (!content) {
        return true;
    }
    const json_t *known = json_object_get(files->vocabulary, content);
    const json_t *id = known ? known : json_object_get(files->added_ids, content);
    return !id || add_entry(files, content, json_integer_value(id), options, true);
}

static json_t *setting(const sources *files, const char *name)
{
    json_t *value = json_object_get(files->special_map, name);
    return value ? value : json_object_get(files->config, name);
}

static bool add_special_tokens(sources *files)
{
    static const struct {
        const char *name;
        const char *fallback;
    } roles[] = {
        {"bos_token", DEFAULT_SPECIAL_TOKEN},
        {"eos_token", DEFAULT_SPECIAL_TOKEN},
        {"unk_token", DEFAULT_SPECIAL_TOKEN},
        {"pad_token", NULL},
        {"sep_token", NULL},
        {"cls_token", NULL},
        {"mask_token", NULL},
    };
    static const char *const lists[] = {"additional_special_tokens", "extra_special_tokens"};
    bool ok = true;

    for (size_t i = 0; i < TD_COUNT(roles); i++) {
        json_t *token = setting(files, roles[i].name);
        ok = ok && mark_special(files, token ? content_of(token) : roles[i].fallback, token);
    }
    for (size_t i = 0; i < TD_COUNT(lists); i++) {
        const json_t *list = setting(files, lists[i]);
        for (size_t j = 0; j < json_array_size(list); j++) {
            json_t *token = json_array_get(list, j);
            ok = ok && mark_special(files, content_of(token), token);
        }
    }
    return ok;
}

// From the oldest source to the newest, so that the one that says most has the last word.
static bool gather_added(sources *files)
{
    const char *key;
    json_t *value;
    bool ok = true;

    json_object_foreach (files->added_ids, key, value) {
        ok = ok && add_entry(files, key, json_integer_value(value), NULL, false);
    }
    ok = ok && add_special_tokens(files);
    json_object_foreach (json_object_get(files->config, "added_tokens_decoder"), key, value) {
        if (content_of(value)) {
            const bool special = json_is_true(json_object_get(value, "special"));
            ok = ok && add_entry(files, content_of(value), strtoll(key, NULL, 10), value, special);
        }
    }
    return ok;
}

static int by_id(const void *left, const void *right)
{
    const json_int_t a = json_integer_value(json_object_get(*(json_t *const *)left, "id"));
    const json_int_t b = json_integer_value(json_object_get(*(json_t *const *)right, "id"));

    return (a > b) - (a < b);
}

// The entries as a new array in the order of their ids, or NULL.
static json_t *list_added(json_t *added)
{
    json_t **entries = TD_NEW(json_t *, json_object_size(added));
    json_t *list = entries ? json_array() : NULL;
    size_t count = 0;
    const char *key;
    json_t *entry;

    if (list) {
        json_object_foreach (added, key, entry) {
            entries[count++] = entry;
        }
        qsort(entries, count, sizeof(json_t *), by_id);
    }
    for (size_t i = 0; i < count && list; i++) {
        if (json_array_append(list, entries[i]) != 0) {
            json_decref(list);
            list = NULL;
        }
    }
    td_free(entries);
    return list;
}

// ---- The description ----

static td_status describe(json_t **description, sources *files, const char *folder, td_error *error)
{
    if (!files->merges || !files->added) {
        return td_fail_memory(error);
    }
    TD_TRY(read_sources(files, folder, error));
    if (check_config(files->config, error) != TD_OK) {
        return td_error_prefix(error, "%s/tokenizer_config.json", folder);
    }
    if (!gather_added(files)) {
        return td_fail_memory(error);
    }
    json_t *model = json_pack("{s:O, s:O}", "vocab", files->vocabulary, "merges", files->merges);
    json_t *pre_tokenizer = json_pack("{s:s, s:O?}", "type", "ByteLevel", "add_prefix_space",
                                      json_object_get(files->config, "add_prefix_space"));
    *description = json_pack("{s:o, s:o, s:o}", "model", model, "pre_tokenizer", pre_tokenizer,
                             "added_tokens", list_added(files->added));
    return *description ? TD_OK : td_fail_memory(error);
}

td_status td_tokenizer_convert(json_t **description, const char *folder, td_error *error)
{
    sources files = {.merges = json_array(), .added = json_object()};
    const td_status status = describe(description, &files, folder, error);

    json_decref(files.vocabulary);
    json_decref(files.merges);
    json_decref(files.config);
    json_decref(files.special_map);
    json_decref(files.added_ids);
    json_decref(files.added);
    return status;
}
