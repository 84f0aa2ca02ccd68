// Finds and reads the modules' files, for the daemon and for `tensorctl pull`.
#include "engine/model/checkpoint/module_files.h"

#include <stdio.h>
#include <string.h>

#define MAX_MODULES 32
#define MAX_FOLDER_BYTES 64

// The settings of the network's own module are in the first of these that exists.
static const char *const network_files[] = {
    "sentence_bert_config.json",
    "sentence_roberta_config.json",
    "sentence_distilbert_config.json",
    "sentence_xlm-roberta_config.json",
};

static const char *string_at(const json_t *object, const char *key)
{
    const char *string = json_string_value(json_object_get(object, key));

    return string ? string : "";
}

bool td_module_at(td_module *module, const json_t *files, size_t index)
{
    static const char package[] = "sentence_transformers.";
    const json_t *entry = json_array_get(json_object_get(files, TD_MODULES_FILE), index);
    const char *type = string_at(entry, "type");

    *module = (td_module){
        .type = strncmp(type, package, strlen(package)) == 0 ? strrchr(type, '.') + 1 : type,
        .folder = string_at(entry, "path"),
    };
    for (size_t i = 0; i < TD_COUNT(network_files) && !module->config; i++) {
        snprintf(module->config_name, sizeof module->config_name, "%s%s", module->folder,
                 module->folder[0] ? "/config.json" : network_files[i]);
        module->config = json_object_get(files, module->config_name);
    }
    return entry != NULL;
}

bool td_module_has_weights(const td_module *module)
{
    return module->folder[0] && module->config && strcmp(module->type, "Dense") == 0;
}

bool td_has_module(const json_t *files, const char *type)
{
    td_module module;

    for (size_t i = 0; td_module_at(&module, files, i); i++) {
        if (strcmp(module.type, type) == 0) {
            return true;
        }
    }
    return false;
}

static td_status add_file(json_t *files, td_json_reader reader, const char *name, td_error *error)
{
    const bool is_list = strcmp(name, TD_MODULES_FILE) == 0;
    json_t *value;

    TD_TRY(reader.read(reader.context, &value, name, error));
    if (value && json_object_set_new(files, name, value) != 0) {
        return td_fail_memory(error);
    }
    if (value && !(is_list ? json_is_array(value) : json_is_object(value))) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s does not hold a JSON %s", name,
                       is_list ? "list" : "object");
    }
    return TD_OK;
}

static td_status check_folder(const char *folder, td_error *error)
{
    bool is_plain = folder[0] != '.' && strlen(folder) <= MAX_FOLDER_BYTES;

    for (const char *at = folder; *at; at++) {
        is_plain &= *at != '/' && (unsigned char)*at >= ' ';
    }
    return is_plain ? TD_OK
                    : td_fail(error, TD_INVALID_ARGUMENT,
                              TD_MODULES_FILE " gives the path '%.100s', expected the name of a "
                                              "folder in the model's own, of at most %d bytes",
                              folder, MAX_FOLDER_BYTES);
}

static td_status add_settings(json_t *files, td_json_reader reader, td_error *error)
{
    const size_t before = json_object_size(files);
    td_module module;

    for (size_t i = 0; i < TD_COUNT(network_files) && json_object_size(files) == before; i++) {
        TD_TRY(add_file(files, reader, network_files[i], error));
    }
    for (size_t i = 0; td_module_at(&module, files, i); i++) {
        if (i == MAX_MODULES) {
            return td_fail(error, TD_UNSUPPORTED, TD_MODULES_FILE " lists more than %d modules",
                           MAX_MODULES);
        }
        TD_TRY(check_folder(module.folder, error));
        if (module.folder[0] && !module.config && strcmp(module.type, "Normalize") != 0) {
            TD_TRY(add_file(files, reader, module.config_name, error));
        }
    }
    return add_file(files, reader, TD_PROMPTS_FILE, error);
}

td_status td_read_module_files(json_t **files, td_json_reader reader, td_error *error)
{
    *files = json_object();
    if (!*files) {
        return td_fail_memory(error);
    }
    TD_TRY(add_file(*files, reader, TD_MODULES_FILE, error));
    if (json_object_size(*files) > 0) {
        return add_settings(*files, reader, error);
    }
    json_decref(*files);
    *files = NULL;
    return TD_OK;
}
