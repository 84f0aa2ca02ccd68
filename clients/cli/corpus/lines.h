// Splits a stream into lines, in memory that grows only with the longest.
#ifndef TD_CLI_CORPUS_LINES_H
#define TD_CLI_CORPUS_LINES_H

#include "clients/cli/corpus/stream.h"

typedef struct {
    td_text text;     // without its ending or a byte-order mark; it may not be valid UTF-8
    int64_t number;   // from 1; 0 after the last
    bool is_too_long; // `text` is then empty
} td_line;

// The caller sets the first two, and zeroes the rest.
typedef struct {
    td_stream *stream;
    size_t longest; // line, in bytes

    bool follows_cr;
    int64_t number;
} td_lines;

// LF, CRLF and CR end a line. The line lives until the next call.
td_status td_lines_next(td_line *line, td_lines *lines, td_error *error);

// The bytes before the first line ending, or all of them.
size_t td_line_size(td_text text);

bool td_is_blank(td_text text);

#endif
