// What a tokenizer is made of: private to engine/text/tokenizer*.c and their test.
#ifndef TD_TEXT_TOKENIZER_PARTS_H
#define TD_TEXT_TOKENIZER_PARTS_H

#include "engine/text/added.h"
#include "engine/text/bpe.h"
#include "engine/text/tokenizer.h"
#include "engine/text/vocabulary.h"
#include "engine/text/words.h"

typedef struct {
    int32_t ids[16];
    size_t count;
} td_template_ids;

struct td_tokenizer {
    td_template_ids prefix;
    td_template_ids suffix;
    int32_t start_token;
    int32_t end_token;
    bool splits_special_tokens;
    td_vocabulary vocabulary;
    td_bpe bpe;
    td_added_tokens added[TD_ADDED_PASSES];
    td_word_patterns patterns;
    bool is_byte_level; // true once loaded
    bool split_words;
    bool add_prefix_space; // to each stretch of text between added tokens that has none
    bool trim_offsets;     // offsets leave out a token's leading and trailing spaces,
    bool keep_first_space; // but for a single one at the start of the text
};

#endif
