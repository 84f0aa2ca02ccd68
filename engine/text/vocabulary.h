// The bytes that belong to each token id, and the way back.
#ifndef TD_TEXT_VOCABULARY_H
#define TD_TEXT_VOCABULARY_H

#include "proto/core/base.h"
#include "proto/core/status.h"

#define TD_NO_TOKEN (-1)
#define TD_MAX_TOKEN_ID ((1 << 24) - 1)

// A text for each id. It starts zeroed.
typedef struct {
    struct td_piece *items; // by id
    size_t count;           // one more than the largest id
    size_t capacity;
    char *bytes;
    size_t byte_count;
    size_t byte_capacity;
} td_pieces;

// Gives a text, which may be empty, to an id that has none.
td_status td_pieces_define(td_pieces *pieces, int64_t id, td_text text, bool is_added,
                           td_error *error);
void td_pieces_free(td_pieces *pieces);

// For an id that has no text, `data` is NULL.
td_text td_pieces_at(const td_pieces *pieces, int32_t id);

// Whether an id that has text is an added token that the model's own vocabulary lacks.
bool td_pieces_is_added(const td_pieces *pieces, int32_t id);

// A special token is one that a tokenizer's files mark so. Only an id that has text can be marked.
void td_pieces_mark_special(td_pieces *pieces, int32_t id);
bool td_pieces_is_special(const td_pieces *pieces, int32_t id);

typedef struct {
    td_pieces spellings;
    struct td_piece_slot *slots; // a hash table of those that td_vocabulary_add gave
    size_t slot_mask;
    size_t count; // of those, without repeats
} td_vocabulary;

// Gives a zeroed vocabulary room for `count` tokens. Free it even after a failure.
td_status td_vocabulary_reserve(td_vocabulary *vocabulary, size_t count, td_error *error);
td_status td_vocabulary_add(td_vocabulary *vocabulary, int64_t id, td_text spelling,
                            td_error *error);
void td_vocabulary_free(td_vocabulary *vocabulary);

// The id of exactly these bytes, which are not empty, or TD_NO_TOKEN.
int32_t td_vocabulary_find(const td_vocabulary *vocabulary, td_text bytes);

#endif
