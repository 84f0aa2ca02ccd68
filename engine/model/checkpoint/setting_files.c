// Lists and digests a checkpoint's configs and tokenizer files.
#include "engine/model/checkpoint/setting_files.h"

#include "engine/model/checkpoint/module_files.h"
#include "proto/core/hub.h"

// A file that another replaces does not count: one download has it and the next does not.
static const struct {
    const char *name;
    const char *replacement; // or NULL
} usual_files[] = {
    {"config.json", NULL},
    {"generation_config.json", NULL},
    {"tokenizer.json", NULL},
    {"vocab.json", "tokenizer.json"},
    {"merges.txt", "tokenizer.json"},
    {"vocab.txt", "tokenizer.json"},
    {"tokenizer_config.json", NULL},
    {"special_tokens_map.json", NULL},
    {"added_tokens.json", NULL},
    {TD_CHAT_TEMPLATE_FILE, NULL},
    {TD_TOOL_TEMPLATE_FILE, NULL},
};

// Returns false if memory is short.
static bool add_if_there(json_t *names, const char *folder, const char *name)
{
    return !td_file_exists(folder, name) || json_object_set_new(names, name, json_true()) == 0;
}

static td_status list_files(json_t *names, const char *folder, td_error *error)
{
    json_t *config;
    bool complete = names != NULL;

    for (size_t i = 0; complete && i < TD_COUNT(usual_files); i++) {
        if (!usual_files[i].replacement || !td_file_exists(folder, usual_files[i].replacement)) {
            complete = add_if_there(names, folder, usual_files[i].name);
        }
    }
    TD_TRY(td_file_read_optional_json(&config, folder, "tokenizer_config.json", 0, error));

    const json_t *versions = json_object_get(config, "fast_tokenizer_files");
    for (size_t i = 0; complete && i < json_array_size(versions); i++) {
        const char *name = json_string_value(json_array_get(versions, i));

        if (name && strncmp(name, "tokenizer.", strlen("tokenizer.")) == 0 && !strchr(name, '/')) {
            complete = add_if_there(names, folder, name);
        }
    }
    json_decref(config);
    return complete ? TD_OK : td_fail_memory(error);
}

static td_status read_json(void *folder, json_t **value, const char *name, td_error *error)
{
    return td_file_read_optional_json(value, folder, name, TD_JSON_LIST_TOO, error);
}

static td_status list_modules(td_setting_files *files, const char *folder, td_error *error)
{
    TD_TRY(
        td_read_module_files(&files->modules, (td_json_reader){read_json, (void *)folder}, error));
    return files->modules && json_object_update(files->names, files->modules) != 0
               ? td_fail_memory(error)
               : TD_OK;
}

td_status td_setting_files_digest(td_setting_files *files, const char *folder, td_error *error)
{
    const char *name;
    json_t *unused;

    files->names = json_object();
    TD_TRY(list_files(files->names, folder, error));
    TD_TRY(list_modules(files, folder, error));

    td_fingerprint_part *next = files->parts =
        TD_NEW(td_fingerprint_part, json_object_size(files->names));
    if (!next) {
        return td_fail_memory(error);
    }
    json_object_foreach (files->names, name, unused) {
        td_text bytes;

        TD_TRY(td_file_read(&bytes, folder, name, error));
        *next++ = td_named_part(name, bytes);
        td_file_free(bytes);
    }
    return TD_OK;
}

void td_setting_files_free(td_setting_files *files)
{
    json_decref(files->names);
    json_decref(files->modules);
    td_free(files->parts);
}

static td_status compare(const td_setting_files *before, const td_setting_files *now,
                         const char *folder, td_error *error)
{
    size_t index = 0;
    const char *name;
    json_t *unused;

    if (!json_equal(before->names, now->names)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s " TD_FILE_CHANGED, folder);
    }
    json_object_foreach (before->names, name, unused) {
        if (!td_same_digest(before->parts[index].content, now->parts[index].content)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "%s/%s " TD_FILE_CHANGED, folder, name);
        }
        index++;
    }
    return TD_OK;
}

td_status td_setting_files_check_unchanged(const td_setting_files *files, const char *folder,
                                           td_error *error)
{
    td_setting_files now = {0};
    td_status status = td_setting_files_digest(&now, folder, error);

    if (status == TD_OK) {
        status = compare(files, &now, folder, error);
    }
    td_setting_files_free(&now);
    return status;
}
