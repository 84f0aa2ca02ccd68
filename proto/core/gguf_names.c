// Takes the names of GGUF files apart, and matches them with tags.
#include "proto/core/gguf_names.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "proto/core/hub.h"

#define EXTENSION ".gguf"
#define NUMBERS "-00000-of-00000"
#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)
#define DEEPEST 4 // subfolder

static bool ends_with(td_text text, td_text ending)
{
    return text.size >= ending.size &&
           strncasecmp(text.data + text.size - ending.size, ending.data, ending.size) == 0;
}

static bool ends_with_numbers(td_text stem)
{
    const size_t size = strlen(NUMBERS);

    for (size_t i = 0; i < size && stem.size > size; i++) {
        const char given = stem.data[stem.size - size + i];

        if (NUMBERS[i] == '0' ? !isdigit((unsigned char)given) : given != NUMBERS[i]) {
            return false;
        }
    }
    return stem.size > size;
}

td_gguf_name td_gguf_name_of(td_text name)
{
    td_gguf_name parsed = {.stem = name};

    if (name.size == strlen(EXTENSION) ||
        !ends_with(name, (td_text){EXTENSION, strlen(EXTENSION)})) {
        return parsed;
    }
    parsed.is_gguf = true;
    parsed.stem.size -= strlen(EXTENSION);
    if (ends_with_numbers(parsed.stem)) {
        parsed.stem.size -= strlen(NUMBERS);
        parsed.part = (int)strtol(name.data + parsed.stem.size + strlen("-"), NULL, 10);
        parsed.parts = (int)strtol(name.data + parsed.stem.size + strlen("-00000-of-"), NULL, 10);
    }
    return parsed;
}

char *td_gguf_part_name(td_gguf_name name, int part)
{
    return td_format("%.*s-%05d-of-%05d" EXTENSION, (int)name.stem.size, name.stem.data, part,
                     name.parts);
}

// It takes over the descriptor, follows no link to a folder, and returns false if memory is short.
static bool add_paths(json_t *paths, int folder, const char *prefix, int depth)
{
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    bool complete = true;

    if (!listing) {
        if (folder >= 0) {
            close(folder);
        }
        return folder < 0;
    }
    for (const struct dirent *entry; complete && (entry = readdir(listing));) {
        const char *name = entry->d_name;
        const bool is_gguf = td_gguf_name_of((td_text){name, strlen(name)}).is_gguf;

        if (name[0] == '.' || (!is_gguf && depth == 0)) {
            continue;
        }

        char *path = td_format("%s%s%s", prefix, name, is_gguf ? "" : "/");
        complete =
            path && (is_gguf ? json_array_append_new(paths, json_string_nocheck(path)) == 0
                             : add_paths(paths, openat(folder, name, FOLDER_FLAGS | O_NOFOLLOW),
                                         path, depth - 1));
        td_free(path);
    }
    closedir(listing);
    return complete;
}

td_status td_gguf_list_folder(json_t **paths, const char *folder, bool with_subfolders,
                              td_error *error)
{
    *paths = json_array();
    if (!*paths ||
        !add_paths(*paths, open(folder, FOLDER_FLAGS), "", with_subfolders ? DEEPEST : 0)) {
        json_decref(*paths);
        *paths = NULL;
        return td_fail_memory(error);
    }
    return TD_OK;
}

static td_gguf_name name_at(const json_t *paths, size_t index)
{
    const json_t *path = json_array_get(paths, index);

    return td_gguf_name_of((td_text){json_string_value(path), json_string_length(path)});
}

// A repository may also hold a projector for images, and the statistics of its quantizing.
static bool starts_a_model(td_gguf_name name)
{
    return name.is_gguf && name.part <= 1 && !strcasestr(name.stem.data, "mmproj") &&
           !ends_with(name.stem, (td_text){"imatrix", strlen("imatrix")});
}

static bool has_tag(td_gguf_name name, const char *tag)
{
    const td_text wanted = td_gguf_name_of((td_text){tag, strlen(tag)}).stem;

    return ends_with(name.stem, wanted) &&
           (name.stem.size == wanted.size ||
            !isalnum((unsigned char)name.stem.data[name.stem.size - wanted.size - 1]));
}

typedef struct {
    char text[400];
} stem_list;

static stem_list list_models(const json_t *paths, const char *tag)
{
    stem_list list = {""};
    size_t used = 0;

    for (size_t i = 0; i < json_array_size(paths) && used < sizeof list.text; i++) {
        const td_gguf_name name = name_at(paths, i);

        if (starts_a_model(name) && (!tag || has_tag(name, tag))) {
            used += (size_t)snprintf(list.text + used, sizeof list.text - used, "%s%.*s",
                                     used > 0 ? ", " : "", (int)name.stem.size, name.stem.data);
        }
    }
    return list;
}

td_status td_gguf_choose(const char **chosen, const json_t *paths, const char *tag, td_error *error)
{
    td_gguf_name best = {0};

    for (size_t i = 0; i < json_array_size(paths); i++) {
        const td_gguf_name name = name_at(paths, i);

        if (!starts_a_model(name) || (tag && !has_tag(name, tag))) {
            continue;
        }
        if (best.is_gguf &&
            (best.stem.size != name.stem.size || !ends_with(best.stem, name.stem))) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "it has several GGUF models. Name one, by its path or by the end of its "
                           "name after a hub id and a colon: %s",
                           list_models(paths, tag).text);
        }
        // Some repositories have a model both whole and in parts.
        best = best.is_gguf && best.parts <= name.parts ? best : name;
    }
    *chosen = best.stem.data;
    if (best.is_gguf) {
        return TD_OK;
    }

    const stem_list others = list_models(paths, NULL);
    return others.text[0] ? td_fail(error, TD_NOT_FOUND,
                                    "it has no GGUF model for '%.60s', only %s", tag, others.text)
                          : td_fail(error, TD_NOT_FOUND, "it has no GGUF model");
}

bool td_gguf_starts_a_model(const char *path)
{
    return starts_a_model(td_gguf_name_of((td_text){path, strlen(path)}));
}

td_text td_gguf_shortest_tag(const json_t *paths, const char *path)
{
    const td_text stem = td_gguf_name_of((td_text){path, strlen(path)}).stem;

    for (size_t start = stem.size; start-- > 0 && path[start] != '/';) {
        if (start > 0 && !strchr("-./", path[start - 1])) {
            continue;
        }

        const td_text tag = {path + start, stem.size - start};
        char id[NAME_MAX + sizeof "any:"];
        const char *chosen;

        snprintf(id, sizeof id, "any:%.*s", (int)tag.size, tag.data);
        if (td_hub_tag(id) &&
            td_gguf_choose(&chosen, paths, td_hub_tag(id), &(td_error){0}) == TD_OK &&
            chosen == path) {
            return tag;
        }
    }
    return (td_text){0};
}
