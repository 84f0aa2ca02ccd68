// A template's own files come first, and then tokenizer_config.json.
#include "engine/text/chat/files.h"

#include "engine/files/file.h"
#include "engine/text/chat/request.h"
#include "proto/core/alloc.h"
#include "proto/core/hub.h"

#define CONFIG_FILE "tokenizer_config.json"

static const struct {
    const char *name; // in a list of templates
    const char *file;
    const char *gguf_key;
} uses[TD_TEMPLATE_USES] = {
    [TD_DEFAULT_TEMPLATE] = {"default", TD_CHAT_TEMPLATE_FILE, "tokenizer.chat_template"},
    [TD_TOOL_TEMPLATE] = {"tool_use", TD_TOOL_TEMPLATE_FILE, "tokenizer.chat_template.tool_use"},
};

static td_status keep(td_text *kept, td_text text, td_error *error)
{
    char *copy = td_alloc(text.size + 1, 1);

    if (!copy) {
        return td_fail_memory(error);
    }
    *kept = (td_text){memcpy(copy, text.data, text.size), text.size};
    return TD_OK;
}

static td_status read_file(td_text *source, const char *folder, const char *name, td_error *error)
{
    td_text bytes;
    td_text text;

    TD_TRY(td_file_read(&bytes, folder, name, error));

    const td_status status = td_file_text(&text, bytes, error) == TD_OK
                                 ? keep(source, text, error)
                                 : td_error_prefix(error, "%s/%s", folder, name);
    td_file_free(bytes);
    return status;
}

td_status td_template_resolve(td_text *source, td_text given, td_error *error)
{
    if (memmem(given.data, given.size, "{%", 2) || memmem(given.data, given.size, "{{", 2)) {
        return keep(source, given, error);
    }

    const char *slash = memrchr(given.data, '/', given.size);
    const char *start = slash ? slash + 1 : given.data;
    char *folder =
        slash ? td_format("%.*s", (int)(slash - given.data), given.data) : td_format(".");
    char *name = td_format("%.*s", (int)(given.data + given.size - start), start);
    const td_status status =
        folder && name ? read_file(source, folder, name, error) : td_fail_memory(error);

    td_free(name);
    td_free(folder);
    return status;
}

// The setting is one template, a list of {name, template}, or an object of them by name.
static td_text template_in(const json_t *config, td_template_use use)
{
    const json_t *setting = json_object_get(config, "chat_template");

    for (size_t i = 0; i < json_array_size(setting); i++) {
        if (td_is_word(td_text_at(json_array_get(setting, i), "name"), uses[use].name)) {
            return td_text_at(json_array_get(setting, i), "template");
        }
    }
    return json_is_string(setting) && use == TD_DEFAULT_TEMPLATE
               ? td_text_at(config, "chat_template")
               : td_text_at(setting, uses[use].name);
}

static td_status read_config(td_template_sources *sources, const char *folder, td_error *error)
{
    td_status status = TD_OK;
    json_t *config;

    TD_TRY(td_file_read_optional_json(&config, folder, CONFIG_FILE, 0, error));
    sources->file = CONFIG_FILE;
    for (td_template_use use = 0; use < TD_TEMPLATE_USES && status == TD_OK; use++) {
        const td_text text = template_in(config, use);

        status = text.size > 0 ? keep(&sources->texts[use], text, error) : TD_OK;
    }
    json_decref(config);
    return status;
}

td_status td_template_sources_find(td_template_sources *sources, const char *folder,
                                   td_error *error)
{
    for (td_template_use use = 0; use < TD_TEMPLATE_USES; use++) {
        if (td_file_exists(folder, uses[use].file)) {
            sources->file = sources->file ? sources->file : uses[use].file;
            TD_TRY(read_file(&sources->texts[use], folder, uses[use].file, error));
        }
    }
    return sources->file ? TD_OK : read_config(sources, folder, error);
}

td_status td_template_sources_in_gguf(td_template_sources *sources, const td_gguf *file,
                                      td_error *error)
{
    sources->file = "the GGUF file";
    for (td_template_use use = 0; use < TD_TEMPLATE_USES; use++) {
        const td_text text = td_gguf_text(file, uses[use].gguf_key);

        if (text.size > 0) {
            TD_TRY(keep(&sources->texts[use], text, error));
        }
    }
    return TD_OK;
}

void td_template_sources_free(td_template_sources *sources)
{
    for (td_template_use use = 0; use < TD_TEMPLATE_USES; use++) {
        td_file_free(sources->texts[use]);
    }
}
