// Classes of characters that `tokenizers` takes from older versions of Unicode.
#ifndef TD_TEXT_OLDER_CLASSES_H
#define TD_TEXT_OLDER_CLASSES_H

#include "proto/core/base.h"

// By Unicode 8.
bool td_is_invisible(uint32_t code); // a control, format or private-use character
bool td_is_nonspacing_mark(uint32_t code);
bool td_is_punctuation(uint32_t code); // with the symbols of ASCII, such as $ and +

// By Unicode 9.
bool td_is_mark(uint32_t code);

#endif
