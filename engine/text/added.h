// Added tokens, such as <|endoftext|>: they are cut out of the text before BPE sees the rest.
#ifndef TD_TEXT_ADDED_H
#define TD_TEXT_ADDED_H

#include "engine/text/vocabulary.h"
#include "engine/text/words.h"

// Tokens that are not marked "normalized" are cut out first, and the others from what is left.
#define TD_ADDED_PASSES 2

// The tokens of one pass. Any number of threads may share it.
typedef struct {
    struct td_added_token *tokens; // sorted by their bytes
    size_t count;
    size_t capacity;
    bool is_first_byte[256];
} td_added_tokens;

// Fills zeroed passes from the "added_tokens" of a tokenizer.json, and gives each token that is not
// among `spellings` a new id in the vocabulary. Free them even after a failure.
td_status td_added_tokens_read(td_added_tokens passes[TD_ADDED_PASSES], td_vocabulary *vocabulary,
                               const json_t *entries, const json_t *spellings, td_error *error);
void td_added_tokens_free(td_added_tokens *added);

// The id of the added token with this content, or TD_NO_TOKEN.
int32_t td_added_tokens_find(const td_added_tokens passes[TD_ADDED_PASSES], const char *content);

// A search through one text. Set the first four members, and leave the rest zero.
typedef struct {
    const td_added_tokens *added;
    td_word_matcher *matcher;
    td_text text;
    bool special; // false passes over special tokens

    int32_t id; // the last token found, and its bytes, with any white space that it absorbs
    size_t start;
    size_t end;
    size_t resume;
} td_added_search;

// Finds the next token: the leftmost, and there the longest. Returns false if there is none.
bool td_added_search_next(td_added_search *search);

#endif
