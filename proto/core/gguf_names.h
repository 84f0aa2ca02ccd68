// The names of GGUF files, such as model-Q4_K_M.gguf. A model in several parts has names that end
// as -00001-of-00003.gguf does. A hub id with a tag, as in OWNER/NAME:Q4_K_M, stands for one model
// among a repository's files.
#ifndef TD_CORE_GGUF_NAMES_H
#define TD_CORE_GGUF_NAMES_H

#include <jansson.h>

#include "proto/core/base.h"
#include "proto/core/status.h"

typedef struct {
    bool is_gguf;
    td_text stem; // without the part's numbers and the extension
    int part;     // from 1. Both are 0 in a name without numbers
    int parts;
} td_gguf_name;

td_gguf_name td_gguf_name_of(td_text name);

// The name of another part, for td_free. NULL if memory is short.
char *td_gguf_part_name(td_gguf_name name, int part);

// Gives a new array with the paths of a folder's GGUF files, from that folder on. A folder that
// cannot be read has none.
td_status td_gguf_list_folder(json_t **paths, const char *folder, bool with_subfolders,
                              td_error *error);

// Chooses, from an array of paths, the model whose stem ends with `tag`, or without a tag the only
// model. Of one in parts, it gives the first. It fails with TD_NOT_FOUND if there is none, and
// otherwise names those that there are.
td_status td_gguf_choose(const char **chosen, const json_t *paths, const char *tag,
                         td_error *error);

// Whether the file is a model, or the first part of one.
bool td_gguf_starts_a_model(const char *path);

// The shortest tag that chooses `path`, which is the array's own string. With no data if none does.
td_text td_gguf_shortest_tag(const json_t *paths, const char *path);

#endif
