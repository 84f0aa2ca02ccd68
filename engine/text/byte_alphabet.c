// Reads a spelling in the alphabet.
#include "engine/text/byte_alphabet.h"

// A printable Latin-1 character stands for its own byte. The 68 other bytes follow in order, from
// U+0100. Returns -1 for a character outside the alphabet.
static int alphabet_byte(unsigned character)
{
    if (character < 0x100) {
        const bool printable = character > 0x20 && (character < 0x7F || character > 0xA0);
        return printable && character != 0xAD ? (int)character : -1;
    }
    const int index = (int)character - 0x100;
    if (index <= 0x20) {
        return index;
    }
    if (index < 67) {
        return index - 0x21 + 0x7F;
    }
    return index == 67 ? 0xAD : -1;
}

size_t td_spelling_bytes(char *bytes, td_text spelling)
{
    const uint8_t *text = (const uint8_t *)spelling.data;
    size_t count = 0;

    for (size_t at = 0; at < spelling.size; at++) {
        unsigned character = text[at];
        if (character >= 0x80) {
            if (character >= 0xE0 || ++at == spelling.size) {
                return 0;
            }
            character = (character & 0x1F) << 6 | (text[at] & 0x3F);
        }
        const int byte = alphabet_byte(character);
        if (byte < 0) {
            return 0;
        }
        bytes[count++] = (char)byte;
    }
    return count;
}
