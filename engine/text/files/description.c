// Reads tokenizer.json, or makes the one that stands for older files: a vocab.json with a
// merges.txt, or a vocab.txt.
#include "engine/text/files/description.h"

#include <ctype.h>
#include <string.h>

#include "engine/files/file.h"
#include "proto/core/json.h"

typedef td_status text_reader(td_tokenizer_description *description, td_text text, td_error *error);

static td_status read_text(td_tokenizer_description *description, td_text bytes, text_reader *read,
                           td_error *error)
{
    td_text text;

    TD_TRY(td_file_text(&text, bytes, error));
    return read(description, text, error);
}

static td_status read_file(td_tokenizer_description *description, const char *folder,
                           const char *name, text_reader *read, td_error *error)
{
    td_text bytes;

    TD_TRY(td_file_read(&bytes, folder, name, error));
    const td_status status = read_text(description, bytes, read, error);
    td_file_free(bytes);
    return status == TD_OK ? TD_OK : td_error_prefix(error, "%s/%s", folder, name);
}

// Where the file is not valid JSON, the message is that of any other JSON file.
static td_status read_json_file(td_tokenizer_description *description, const char *folder,
                                const char *name, text_reader *read, td_error *error)
{
    const td_status status = read_file(description, folder, name, read, error);

    if (status == TD_INVALID_ARGUMENT) {
        json_t *json;

        TD_TRY(td_file_read_json(&json, folder, name, 0, error));
        json_decref(json);
    }
    return status;
}

// The oldest files, such as GPT-2's own, do not state their model's type.
static const char *guess_type(const json_t *model)
{
    if (json_object_get(model, "merges")) {
        return "BPE";
    }
    if (json_object_get(model, "max_input_chars_per_word")) {
        return "WordPiece";
    }
    return json_is_array(json_object_get(model, "vocab")) ? "Unigram" : NULL;
}

static td_status read_tokenizer(td_tokenizer_description *description, td_text text,
                                td_error *error)
{
    TD_TRY(td_lists_read_tokenizer(&description->lists, &description->json, text, error));

    json_t *model = json_object_get(description->json, "model");
    const char *type = json_object_get(model, "type") ? NULL : guess_type(model);
    return !type || json_object_set_new(model, "type", json_string(type)) == 0
               ? TD_OK
               : td_fail_memory(error);
}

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

static td_status read_merge_lines(td_tokenizer_description *description, td_text text,
                                  td_error *error)
{
    while (text.size > 0) {
        const td_text line = take_line(&text);

        // No other line is a comment: "# #" is a merge.
        const bool is_version = line.size >= 8 && memcmp(line.data, "#version", 8) == 0;
        if (line.size > 0 && !is_version) {
            TD_TRY(td_lists_add_merge(&description->lists, line, error));
        }
    }
    return TD_OK;
}

static td_status read_vocabulary(td_tokenizer_description *description, td_text text,
                                 td_error *error)
{
    return td_lists_read_vocabulary(&description->lists, text, error);
}

static td_status read_token_lines(td_tokenizer_description *description, td_text text,
                                  td_error *error)
{
    return td_lists_read_lines(&description->lists, text, error);
}

// Other classes keep the same files, but split or normalize text in their own ways.
static td_status read_older_files(td_tokenizer_description *description, const char *folder,
                                  bool is_wordpiece, td_error *error)
{
    const td_tokenizer_class *class = description->settings.class;
    const char *class_name = description->settings.class_name;
    json_error_t cause;

    description->files = is_wordpiece ? "vocab.txt" : "vocab.json with merges.txt";
    if (!class->stages || is_wordpiece != td_class_has_model(class, "WordPiece")) {
        return td_fail(error, TD_UNSUPPORTED,
                       "%s: the tokenizer_class %.60s is not supported with %s. It needs a "
                       "tokenizer.json",
                       folder, class_name ? class_name : "of this model", description->files);
    }
    const td_text stages = {class->stages, strlen(class->stages)};
    if (td_json_parse(&description->json, stages, 0, &cause) != TD_OK) {
        return td_fail_memory(error);
    }
    json_t *model = is_wordpiece ? json_pack("{s:s, s:s}", "type", "WordPiece",
                                             "continuing_subword_prefix", "##")
                                 : json_pack("{s:s, s:[]}", "type", "BPE", "merges");
    if (json_object_set_new(description->json, "model", model) != 0) {
        return td_fail_memory(error);
    }
    if (is_wordpiece) {
        return read_file(description, folder, "vocab.txt", read_token_lines, error);
    }
    TD_TRY(read_json_file(description, folder, "vocab.json", read_vocabulary, error));
    return read_file(description, folder, "merges.txt", read_merge_lines, error);
}

// ---- Either form ----

static td_status fail_absent(const char *folder, td_error *error)
{
    static const char *const others[] = {"tokenizer.model", "spiece.model",
                                         "sentencepiece.bpe.model"};

    for (size_t i = 0; i < TD_COUNT(others); i++) {
        if (td_file_exists(folder, others[i])) {
            return td_fail(error, TD_UNSUPPORTED,
                           "%s/%s: a SentencePiece file is not supported; tensord takes "
                           "tokenizer.json",
                           folder, others[i]);
        }
    }
    return td_fail(error, TD_NOT_FOUND,
                   "%s has no tokenizer: it needs tokenizer.json, vocab.json with merges.txt, or "
                   "vocab.txt",
                   folder);
}

td_status td_description_read(td_tokenizer_description *description, const char *folder,
                              const json_t *config, td_error *error)
{
    TD_TRY(td_settings_read(&description->settings, folder, config, error));
    description->files = td_settings_tokenizer_file(&description->settings);

    const bool is_own_file = td_file_exists(folder, description->files);
    if (is_own_file) {
        TD_TRY(read_json_file(description, folder, description->files, read_tokenizer, error));
    } else if (td_file_exists(folder, "vocab.json") && td_file_exists(folder, "merges.txt")) {
        TD_TRY(read_older_files(description, folder, false, error));
    } else if (td_file_exists(folder, "vocab.txt")) {
        TD_TRY(read_older_files(description, folder, true, error));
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
    td_lists_free(&description->lists);
    td_settings_free(&description->settings);
}
