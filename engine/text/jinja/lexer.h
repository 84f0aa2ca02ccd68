// Cuts a template into tokens. It drops comments, and the white space that tags strip with a minus
// sign or by Jinja's trim_blocks and lstrip_blocks.
#ifndef TD_JINJA_LEXER_H
#define TD_JINJA_LEXER_H

#include "engine/text/jinja/value.h"

typedef enum {
    TOKEN_END,
    TOKEN_TEXT,
    TOKEN_OPEN_OUTPUT,    // {{
    TOKEN_OPEN_STATEMENT, // {%
    TOKEN_CLOSE,
    TOKEN_NAME,
    TOKEN_SYMBOL,
    TOKEN_NUMBER,
    TOKEN_STRING,
} jinja_token_kind;

typedef struct {
    jinja_token_kind kind;
    td_text text;      // as it is written
    jinja_value value; // of a number or a string
    int line;
} jinja_token;

// A copy of it can read ahead.
typedef struct {
    jinja_run *run;
    const char *start;
    const char *end; // a NUL is there
    const char *at;
    const char *counted; // the place whose line is `line`
    int line;
    const char *closer; // of the open tag, or NULL outside tags
    int open_braces;
} jinja_lexer;

// Copies the source to the run's heap, so that tokens last as long as that does.
jinja_lexer jinja_start_lexer(jinja_run *run, td_text source);
jinja_token jinja_next_token(jinja_lexer *lexer);

#endif
