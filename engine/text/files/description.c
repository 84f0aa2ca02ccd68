// Reads tokenizer.json, or makes the one that stands for a vocab.json with a merges.txt.
#include "engine/text/files/description.h"

#include <ctype.h>
#include <string.h>

#include "engine/files/file.h"
#include "proto/core/json.h"
#include "proto/core/utf8.h"

// ---- The older files ----

// Removes the first line, and returns it without trailing blanks. CRLF leaves an empty line too.
static td_text take_line(td_text *text)
{
    td_text line = {text->data, 0};

    while (line.size < text->size && line.data[line.size] != '\n' && line.data[line.size] != '\r') {
        line.size++;
    }
    const size_t taken = TD_MIN(line.size + 1, text->size);
    *text = (td_text){text->data + taken, text->size - taken};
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

    TD_TRY(td_file_read(&bytes, folder, "merges.txt", error));
    const td_status status = split_lines(lines, bytes, error);
    td_file_free(bytes);
    return status == TD_OK ? TD_OK : td_error_prefix(error, "%s/merges.txt", folder);
}

// Other classes keep the same two files, but split or normalize text in their own ways.
static td_status read_older_files(td_tokenizer_description *description, const char *folder,
                                  td_error *error)
{
    const char *stages = description->settings.class->stages;
    const char *class_name = description->settings.class_name;
    json_t *vocabulary;
    json_error_t cause;

    if (!stages) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%s: the tokenizer_class %.60s is supported only with a tokenizer.json",
                       folder, class_name ? class_name : "of this model");
    }
    if (td_json_parse(&description->json, (td_text){stages, strlen(stages)}, 0, &cause) != TD_OK) {
        return td_fail_memory(error);
    }
    TD_TRY(td_file_read_json(&vocabulary, folder, "vocab.json", 0, error));
    json_t *model = json_pack("{s:o, s:[]}", "vocab", vocabulary, "merges");
    if (json_object_set_new(description->json, "model", model) != 0) {
        return td_fail_memory(error);
    }
    return read_merges(json_object_get(model, "merges"), folder, error);
}

// ---- Either form ----

static td_status fail_absent(const char *folder, td_error *error)
{
    static const struct {
        const char *file;
        const char *kind;
    } others[] = {
        {"tokenizer.model", "SentencePiece"},
        {"spiece.model", "SentencePiece"},
        {"vocab.txt", "WordPiece"},
    };

    for (size_t i = 0; i < TD_COUNT(others); i++) {
        if (td_file_exists(folder, others[i].file)) {
            return td_fail(error, TD_UNSUPPORTED,
                           "%s/%s: a %s tokenizer is not supported; tensord takes byte-level BPE",
                           folder, others[i].file, others[i].kind);
        }
    }
    return td_fail(error, TD_NOT_FOUND,
                   "%s has no tokenizer: it needs tokenizer.json, or vocab.json with merges.txt",
                   folder);
}

td_status td_description_read(td_tokenizer_description *description, const char *folder,
                              const json_t *config, td_error *error)
{
    TD_TRY(td_settings_read(&description->settings, folder, config, error));
    description->files = td_settings_tokenizer_file(&description->settings);

    const bool is_own_file = td_file_exists(folder, description->files);
    if (is_own_file) {
        TD_TRY(td_file_read_json(&description->json, folder, description->files, 0, error));
    } else if (td_file_exists(folder, "vocab.json") && td_file_exists(folder, "merges.txt")) {
        description->files = "vocab.json with merges.txt";
        TD_TRY(read_older_files(description, folder, error));
    } else {
        return fail_absent(folder, error);
    }
    if (td_settings_apply(&description->settings, description->json, is_own_file, error) != TD_OK) {
        return td_error_prefix(error, "%s/%s", folder, description->files);
    }
    return TD_OK;
}

void td_description_free(td_tokenizer_description *description)
{
    json_decref(description->json);
    td_settings_free(&description->settings);
}
