// Classes of characters, from utf8proc and the table of recent ones.
#include "engine/text/unicode.h"

#include <string.h>
#include <utf8proc.h>

#include "engine/text/recent_characters.h"

td_character td_last_character(td_text text)
{
    size_t start = text.size - 1;

    while (start > 0 && td_is_continuation(text.data[start])) {
        start--;
    }
    return td_character_at(text.data + start);
}

size_t td_count_characters(td_text text)
{
    size_t count = 0;

    for (size_t i = 0; i < text.size; i++) {
        count += !td_is_continuation(text.data[i]);
    }
    return count;
}

size_t td_ascii_prefix(td_text text)
{
    size_t at = 0;

    for (uint64_t eight; at + sizeof eight <= text.size; at += sizeof eight) {
        memcpy(&eight, text.data + at, sizeof eight);
        if (eight & 0x8080808080808080) {
            break;
        }
    }
    while (at < text.size && (uint8_t)text.data[at] < 0x80) {
        at++;
    }
    return at;
}

const char *td_category(uint32_t code)
{
    const char *category = utf8proc_category_string((utf8proc_int32_t)code);
    const td_character_range *recent =
        category[0] == 'C' && category[1] == 'n' ? td_find_recent(code) : NULL;

    return recent ? recent->category : category;
}

bool td_is_space(uint32_t code)
{
    if (code < 0x1680) {
        return (code >= '\t' && code <= '\r') || code == ' ' || code == 0x85 || code == 0xA0;
    }
    return code == 0x1680 || (code >= 0x2000 && code <= 0x200A) || code == 0x2028 ||
           code == 0x2029 || code == 0x202F || code == 0x205F || code == 0x3000;
}

bool td_is_word_character(uint32_t code)
{
    // The joiners, and the circled and squared letters, which are alphabetic symbols.
    static const td_character_range others[] = {
        {0x200C, 0x200D, "Cf"},   {0x24B6, 0x24E9, "So"},   {0x1F130, 0x1F149, "So"},
        {0x1F150, 0x1F169, "So"}, {0x1F170, 0x1F189, "So"},
    };
    const char *category = td_category(code);

    return category[0] == 'L' || category[0] == 'M' || strstr("Nd Nl Pc", category) ||
           td_find_range(others, TD_COUNT(others), code);
}

size_t td_leading_space(td_text text)
{
    size_t size = 0;

    while (size < text.size && td_is_space(td_character_at(text.data + size).code)) {
        size += td_character_at(text.data + size).size;
    }
    return size;
}

size_t td_trailing_space(td_text text)
{
    td_text rest = text;

    while (rest.size > 0 && td_is_space(td_last_character(rest).code)) {
        rest.size -= td_last_character(rest).size;
    }
    return text.size - rest.size;
}
