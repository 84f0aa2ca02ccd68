// Gathers added and special tokens from all of a tokenizer's files, as transformers 5 does.
#ifndef TD_TEXT_FILES_SPECIAL_TOKENS_H
#define TD_TEXT_FILES_SPECIAL_TOKENS_H

#include <jansson.h>

#include "engine/text/files/classes.h"

// Each is NULL if there is no such file.
typedef struct {
    json_t *config;      // tokenizer_config.json
    json_t *special_map; // special_tokens_map.json
    json_t *added_ids;   // added_tokens.json
} td_token_files;

// Replaces the "added_tokens" of a tokenizer.json with all that the files ask for, and puts the
// content of bos_token and the like in the object `named`. Returns false if memory is short.
bool td_gather_special_tokens(json_t *tokenizer, json_t *named, const td_token_files *files,
                              const td_tokenizer_class *class);

#endif
