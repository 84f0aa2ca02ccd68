// The named classes of a regular expression.
#ifndef TD_GRAMMAR_REGEX_CLASSES_H
#define TD_GRAMMAR_REGEX_CLASSES_H

#include "engine/text/grammar/characters.h"

// Adds \d, \w or \s, or the inverse for a capital. Engines agree only on their ASCII members. So a
// set that is matched gets the narrowest reading, and one that will be inverted the widest.
void td_add_escape_class(td_characters *set, char letter, bool will_be_inverted);

// Adds \p{name}, or its inverse. Returns false unless it is a general category, such as L or Lu.
bool td_add_category(td_characters *set, td_text name, bool inverse);

#endif
