// The characters of Unicode 15.0 to 16.0. `tokenizers` knows them, and the system's PCRE2 and
// utf8proc may not.
#ifndef TD_TEXT_RECENT_CHARACTERS_H
#define TD_TEXT_RECENT_CHARACTERS_H

#include "proto/core/base.h"

typedef struct {
    uint32_t first;
    uint32_t last;
    char category[3];
} td_character_range;

extern const td_character_range td_recent_characters[];
extern const size_t td_recent_character_count;

// The range that holds a character, among some that are in order, or NULL.
const td_character_range *td_find_range(const td_character_range *ranges, size_t count,
                                        uint32_t code);

static inline const td_character_range *td_find_recent(uint32_t code)
{
    return td_find_range(td_recent_characters, td_recent_character_count, code);
}

#endif
