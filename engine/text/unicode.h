// The characters of valid UTF-8, and their classes as `tokenizers` has them.
#ifndef TD_TEXT_UNICODE_H
#define TD_TEXT_UNICODE_H

#include "proto/core/base.h"

typedef struct {
    uint32_t code;
    uint32_t size; // in bytes
} td_character;

static inline td_character td_character_at(const char *text)
{
    const uint8_t first = (uint8_t)text[0];

    if (first < 0x80) {
        return (td_character){first, 1};
    }
    td_character character = {.size = first < 0xE0 ? 2 : first < 0xF0 ? 3 : 4};
    character.code = first & 0x7F >> character.size;
    for (uint32_t i = 1; i < character.size; i++) {
        character.code = character.code << 6 | (text[i] & 0x3F);
    }
    return character;
}

static inline bool td_is_continuation(char byte)
{
    return (byte & 0xC0) == 0x80;
}

static inline td_text td_text_slice(td_text text, size_t start, size_t end)
{
    return (td_text){text.data + start, end - start};
}

// Of a text that is not empty.
td_character td_last_character(td_text text);

size_t td_count_characters(td_text text);

// The bytes before the first that is not ASCII. The text need not be valid.
size_t td_ascii_prefix(td_text text);

// The two letters of a general category, such as "Lu".
const char *td_category(uint32_t code);

bool td_is_space(uint32_t code);          // Unicode's White_Space
bool td_is_word_character(uint32_t code); // what \w matches

// The bytes of white space at either end.
size_t td_leading_space(td_text text);
size_t td_trailing_space(td_text text);

#endif
