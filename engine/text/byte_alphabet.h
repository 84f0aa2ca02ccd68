// GPT-2's alphabet, which has one printable character for each byte. Byte-level tokenizers spell
// their tokens in it.
#ifndef TD_TEXT_BYTE_ALPHABET_H
#define TD_TEXT_BYTE_ALPHABET_H

#include "proto/core/base.h"

// Writes the bytes that a spelling stands for, at most `spelling.size`, and returns their number.
// That is 0 if the spelling has a character outside the alphabet.
size_t td_spelling_bytes(char *bytes, td_text spelling);

#endif
