// The "pattern" of a stage, which is a string or a regular expression, and the search for it.
#ifndef TD_TEXT_PATTERN_H
#define TD_TEXT_PATTERN_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "engine/text/pipeline.h"

typedef struct {
    pcre2_code *code;
    bool has_jit;
} td_regex;

typedef struct {
    td_text string; // if it is no regular expression
    td_regex usual;
    td_regex recent; // slower, for a text that has characters which PCRE2 may not know
} td_pattern;

// Fills a zeroed pattern, which is the first member of a stage's settings. It sets the members of
// `stage` that free it, and that give a search its memory.
td_status td_pattern_read(td_pattern *pattern, td_stage *stage, const json_t *json,
                          td_error *error);

typedef struct {
    const td_pattern *pattern;
    const td_regex *regex;
    struct td_search_work *work;
    td_text text;
    bool has_begun;

    size_t start; // of the match, which may be empty
    size_t end;
    bool is_over; // there is none, and both are the end of the text
} td_search;

// `work` is that of the stage's run.
td_search td_search_start(const td_pattern *pattern, void *work, td_text text);
td_status td_search_next(td_search *search, const td_encoder *encoder);

#endif
