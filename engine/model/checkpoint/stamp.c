// Sums up what stat(2) says of the files that a model may read.
#include "engine/model/checkpoint/stamp.h"

#include <dirent.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "engine/model/checkpoint/fingerprint.h"
#include "engine/model/checkpoint/source.h"
#include "proto/core/alloc.h"
#include "proto/core/gguf_names.h"

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

static td_stamp stamp_file(int folder, const char *name)
{
    struct stat facts;

    if (fstatat(folder, name, &facts, 0) != 0) {
        return TD_NO_STAMP;
    }

    const int64_t values[] = {
        (int64_t)facts.st_ino, facts.st_size,        facts.st_mtim.tv_sec,
        facts.st_mtim.tv_nsec, facts.st_ctim.tv_sec, facts.st_ctim.tv_nsec,
    };
    return XXH3_64bits_withSeed(values, sizeof values, XXH3_64bits(name, strlen(name)));
}

// A trainer's logs and its optimizer's state are none of these.
static bool is_of_checkpoint(const char *name)
{
    static const char *const extensions[] = {".safetensors", ".json", ".jinja"};
    const char *extension = strrchr(name, '.');

    for (size_t i = 0; extension && i < TD_COUNT(extensions); i++) {
        if (strcmp(extension, extensions[i]) == 0) {
            return true;
        }
    }
    return strcmp(name, "merges.txt") == 0 || strcmp(name, "vocab.txt") == 0;
}

// It takes over the descriptor. A sum does not depend on the order of the entries. Subfolders hold
// modules and templates, unless they are a trainer's other checkpoints.
static td_stamp stamp_folder(int folder, bool with_subfolders)
{
    DIR *listing = folder < 0 ? NULL : fdopendir(folder);
    td_stamp sum = TD_NO_STAMP;

    if (!listing) {
        if (folder >= 0) {
            close(folder);
        }
        return sum;
    }
    for (const struct dirent *entry; (entry = readdir(listing));) {
        const char *name = entry->d_name;

        if (is_of_checkpoint(name)) {
            sum += stamp_file(folder, name);
        } else if (with_subfolders && name[0] != '.' && !strstr(name, "checkpoint-")) {
            sum += stamp_folder(openat(folder, name, FOLDER_FLAGS), false);
        }
    }
    closedir(listing);
    return sum;
}

static td_stamp stamp_gguf(int folder, const char *first)
{
    const td_gguf_name name = td_gguf_name_of((td_text){first, strlen(first)});
    td_stamp sum = stamp_file(folder, first);

    for (int part = 2; part <= name.parts; part++) {
        char *other = td_gguf_part_name(name, part);
        const td_stamp stamp = other ? stamp_file(folder, other) : TD_NO_STAMP;

        td_free(other);
        if (stamp == TD_NO_STAMP) {
            break;
        }
        sum += stamp;
    }
    return sum;
}

static td_stamp stamp_place(const td_model_place *place)
{
    const int folder = open(place->folder, FOLDER_FLAGS);

    if (folder < 0 || !place->gguf) {
        return stamp_folder(folder, true);
    }

    const td_stamp stamp = stamp_gguf(folder, place->gguf);
    close(folder);
    return stamp;
}

// To td_source_find, a U-Net's file is like a GGUF file.
td_stamp td_stamp_of(const char *source)
{
    td_model_place place = {0};
    const td_stamp files =
        td_source_find(&place, source, &(td_error){0}) == TD_OK ? stamp_place(&place) : TD_NO_STAMP;

    td_free(place.folder);
    td_free(place.gguf);
    return files == TD_NO_STAMP ? files : XXH3_64bits_withSeed(source, strlen(source), files);
}
