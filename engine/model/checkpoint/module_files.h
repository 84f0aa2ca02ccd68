// The files in which sentence-transformers says how a network's rows become a vector. modules.json
// lists the modules, and each has its settings and any weights in a folder of its own.
#ifndef TD_MODEL_MODULE_FILES_H
#define TD_MODEL_MODULE_FILES_H

#include <jansson.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

#define TD_MODULES_FILE "modules.json"
#define TD_PROMPTS_FILE "config_sentence_transformers.json"

typedef struct {
    // Gives the JSON in a file of the checkpoint, or NULL if there is no such file.
    td_status (*read)(void *context, json_t **value, const char *name, td_error *error);
    void *context;
} td_json_reader;

// Gives an object with each file's JSON under its name, or NULL if there is no modules.json. The
// caller owns it, even after a failure.
td_status td_read_module_files(json_t **files, td_json_reader reader, td_error *error);

typedef struct {
    const char *type;   // without its Python package, such as "Pooling"
    const char *folder; // "" is the checkpoint's own
    char config_name[128];
    const json_t *config; // NULL if it has none
} td_module;

// Returns false past the last module.
bool td_module_at(td_module *module, const json_t *files, size_t index);

// Only a dense module has weights of its own, which are in its folder's model.safetensors.
bool td_module_has_weights(const td_module *module);

bool td_has_module(const json_t *files, const char *type);

#endif
