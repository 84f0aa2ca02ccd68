// Paths in the Hugging Face cache, from the variables that huggingface_hub reads.
#include "proto/core/hub.h"

#include <stdlib.h>
#include <string.h>

#include "proto/core/alloc.h"
#include "proto/core/base.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-"

// The length of the owner or name that starts at `text`, or 0 if none does.
static size_t part_length(const char *text)
{
    return text[0] == '.' || text[0] == '-' ? 0 : strspn(text, NAME_CHARACTERS);
}

bool td_hub_is_id(const char *id)
{
    const char *name = id;

    if (part_length(id) > 0 && id[part_length(id)] == '/') {
        name += part_length(id) + 1;
    }
    if (part_length(name) > 0 && name[part_length(name)] == ':') {
        name += part_length(name) + 1;
    }
    return part_length(name) > 0 && name[part_length(name)] == '\0' && !strstr(id, "..") &&
           !strstr(id, "--");
}

const char *td_hub_tag(const char *id)
{
    return td_hub_is_id(id) && strchr(id, ':') ? strchr(id, ':') + 1 : NULL;
}

td_status td_hub_folder(char **folder, const char *id, td_error *error)
{
    static const struct {
        const char *variable;
        const char *below;
    } roots[] = {
        {"HF_HUB_CACHE", ""},
        {"HUGGINGFACE_HUB_CACHE", ""},
        {"HF_HOME", "/hub"},
        {"XDG_CACHE_HOME", "/huggingface/hub"},
        {"HOME", "/.cache/huggingface/hub"},
    };

    if (!td_hub_is_id(id)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "'%s' is not a model id; one looks like openai-community/gpt2", id);
    }
    for (size_t i = 0; i < TD_COUNT(roots); i++) {
        const char *root = getenv(roots[i].variable);
        if (!root || !root[0]) {
            continue;
        }
        const char *home = root[0] == '~' && (!root[1] || root[1] == '/') ? getenv("HOME") : NULL;
        const char *slash = strchr(id, '/');
        const char *name = slash ? slash + 1 : id;
        *folder = td_format("%s%s%s/models--%.*s%s%.*s", home ? home : "", home ? root + 1 : root,
                            roots[i].below, slash ? (int)(slash - id) : 0, id, slash ? "--" : "",
                            (int)strcspn(name, ":"), name);
        return *folder ? TD_OK : td_fail_memory(error);
    }
    return td_fail(error, TD_NOT_FOUND, "there is no Hugging Face cache: set HOME or HF_HOME");
}

const char *td_hub_id_of_folder(char *name)
{
    static const char prefix[] = "models--";

    if (strncmp(name, prefix, strlen(prefix)) != 0) {
        return NULL;
    }

    char *id = name + strlen(prefix);
    char *separator = strstr(id, "--");
    if (separator) {
        *separator = '/';
        memmove(separator + 1, separator + 2, strlen(separator + 2) + 1);
    }
    return td_hub_is_id(id) && !td_hub_tag(id) ? id : NULL;
}
