// Sees through what wrappers and parent modules add to a name.
#include "engine/model/checkpoint/names.h"

#include <stdio.h>
#include <string.h>

#include "proto/core/base.h"

// What torch.compile, DistributedDataParallel, FSDP, activation checkpointing and Lightning call
// the module that they wrap, which may be the whole network or any part of it.
static bool is_wrapper(const char *part, size_t size)
{
    static const char *const wrappers[] = {"_orig_mod.", "module.", "_fsdp_wrapped_module.",
                                           "_checkpoint_wrapped_module.", "_forward_module."};

    for (size_t i = 0; i < TD_COUNT(wrappers); i++) {
        if (strlen(wrappers[i]) == size && memcmp(part, wrappers[i], size) == 0) {
            return true;
        }
    }
    return false;
}

void td_remove_wrappers(char *name)
{
    char *out = name;

    for (size_t size; *name; name += size) {
        size = strcspn(name, ".");
        size += name[size] == '.';
        if (!is_wrapper(name, size)) {
            memmove(out, name, size);
            out += size;
        }
    }
    *out = '\0';
}

td_status td_find_name_prefix(td_name_prefix *prefix, json_t *names, const char *usual,
                              const char *name, td_error *error)
{
    const char *const preferred[] = {usual, ""};
    const char *found = NULL;
    const char *plain;
    json_t *value;

    for (size_t i = 0; i < TD_COUNT(preferred); i++) {
        char whole[2 * sizeof prefix->text];

        snprintf(prefix->text, sizeof prefix->text, "%s", preferred[i]);
        snprintf(whole, sizeof whole, "%s%s", prefix->text, name);
        if (json_object_get(names, whole)) {
            return TD_OK;
        }
    }
    json_object_foreach (names, plain, value) {
        const size_t size = strlen(plain) - TD_MIN(strlen(plain), strlen(name));

        if (size == 0 || plain[size - 1] != '.' || strcmp(plain + size, name) != 0) {
            continue;
        }
        if (found) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "the checkpoint holds more than one network: it has both %.200s and "
                           "%.200s. Save only the one to serve",
                           found, plain);
        }
        if (size >= sizeof prefix->text) {
            return td_fail(error, TD_UNSUPPORTED, "the prefix of tensor %.200s has over %zu bytes",
                           plain, sizeof prefix->text - 1);
        }
        found = plain;
        snprintf(prefix->text, sizeof prefix->text, "%.*s", (int)size, plain);
    }
    return TD_OK;
}

td_name_prefix td_older_name(const char *name)
{
    static const char norm[] = "LayerNorm.";
    const char *found = strstr(name, norm);
    const size_t kept = found ? (size_t)(found - name) + strlen(norm) : strlen(name);
    td_name_prefix older;

    snprintf(older.text, sizeof older.text, "%.*s%s", (int)kept, name,
             !found                               ? ""
             : strcmp(name + kept, "weight") == 0 ? "gamma"
                                                  : "beta");
    return older;
}
