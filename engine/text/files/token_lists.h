// A model's vocabulary and merges. They are nearly all of a tokenizer.json, which Jansson would
// take seconds to read, so they are read here into flat lists.
#ifndef TD_TEXT_FILES_TOKEN_LISTS_H
#define TD_TEXT_FILES_TOKEN_LISTS_H

#include <jansson.h>

#include "engine/text/vocabulary.h"

typedef struct {
    uint32_t start; // in the lists' bytes
    uint32_t size;
    int32_t id;   // TD_NO_TOKEN if it is no whole number, or is too large
    double score; // in a Unigram model
} td_listed_token;

typedef struct {
    uint32_t start; // of the left spelling, which the right one follows at once
    uint32_t left_size;
    uint32_t right_size;
} td_listed_merge;

// It starts zeroed. Free it even after a failure.
typedef struct {
    char *bytes; // each spelling is valid UTF-8
    size_t byte_count;
    size_t byte_capacity;
    td_listed_token *tokens;
    size_t token_count;
    size_t token_capacity;
    td_listed_merge *merges;
    size_t merge_count;
    size_t merge_capacity;
} td_token_lists;

// Reads a tokenizer.json. `rest` gets all but the content of its model's "vocab" and "merges".
// The caller owns it. A message about the JSON's syntax gives no place.
td_status td_lists_read_tokenizer(td_token_lists *lists, json_t **rest, td_text text,
                                  td_error *error);

// Reads a vocab.json.
td_status td_lists_read_vocabulary(td_token_lists *lists, td_text text, td_error *error);

// Reads a vocab.txt, which has a token on each line.
td_status td_lists_read_lines(td_token_lists *lists, td_text text, td_error *error);

// The spelling is valid UTF-8.
td_status td_lists_add_token(td_token_lists *lists, td_text spelling, int32_t id, double score,
                             td_error *error);

// Adds a merge that is written as two spellings with a space between them.
td_status td_lists_add_merge(td_token_lists *lists, td_text line, td_error *error);

void td_lists_free(td_token_lists *lists);

// Fills a zeroed vocabulary with the listed tokens.
td_status td_lists_fill_vocabulary(td_vocabulary *vocabulary, const td_token_lists *lists,
                                   td_error *error);

#endif
