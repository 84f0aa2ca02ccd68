// SentencePiece's "precompiled_charsmap": a trie of short texts, and what each is replaced with.
#ifndef TD_TEXT_NORMALIZE_CHARACTER_TABLE_H
#define TD_TEXT_NORMALIZE_CHARACTER_TABLE_H

#include "proto/core/base.h"
#include "proto/core/status.h"

#define TD_MAX_TABLE_KEY 5 // bytes. `tokenizers` never looks up more

typedef struct {
    uint32_t *block;       // the file's bytes
    const uint32_t *units; // the trie
    size_t unit_count;
    td_text replacements; // each ends with a NUL
    uint32_t growth;      // none is longer than this many times its key
} td_character_table;

// Fills a zeroed table from its base64, and checks all of it. Free it even after a failure.
td_status td_character_table_read(td_character_table *table, td_text base64, td_error *error);
void td_character_table_free(td_character_table *table);

// The replacement of the shortest key that `text` starts with. If there is none, `data` is NULL.
td_text td_character_table_find(const td_character_table *table, td_text text);

#endif
