// A tokenizer.json writes regular expressions for Oniguruma, and tensord matches with PCRE2.
#ifndef TD_TEXT_REGEX_SYNTAX_H
#define TD_TEXT_REGEX_SYNTAX_H

#include "proto/core/base.h"
#include "proto/core/status.h"

// Gives a new string that means the same to PCRE2, with its options for UTF, UCP and MULTILINE.
// With `adds_recent`, its categories name their recent characters too. It fails with
// TD_UNSUPPORTED, naming it, for any syntax that the two may read differently.
td_status td_translate_regex(char **translated, const char *regex, bool adds_recent,
                             td_error *error);

#endif
