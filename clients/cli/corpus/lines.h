// Reads a file or a pipe a line at a time, in memory that grows only with the longest line.
#ifndef TD_CLI_CORPUS_LINES_H
#define TD_CLI_CORPUS_LINES_H

#include <iconv.h>

#include "proto/core/buffer.h"
#include "proto/core/status.h"

typedef enum {
    TD_READ_ITEM,
    TD_READ_LATER, // nothing has arrived yet; poll `descriptor`
    TD_READ_END,
} td_read;

typedef struct {
    td_text text; // without its ending or a byte-order mark; it may not be valid UTF-8
    int64_t number;
    bool is_too_long; // `text` is then empty
} td_line;

// The caller sets the first three, and zeroes the rest.
typedef struct {
    int descriptor;
    const char *name;
    size_t longest; // line, in bytes

    uint64_t bytes_read;
    bool is_utf16;
    iconv_t converter;
    bool has_ended;
    bool follows_cr;
    char raw[1 << 16];
    size_t raw_size;
    td_buffer decoded;
    size_t taken;   // of `decoded`
    size_t scanned; // past `taken`, with no line ending
    bool is_skipping;
    int64_t number;
} td_lines;

// Never waits. Gives the first bytes as they are stored, once there are `size`, a newline or no
// more.
td_status td_lines_peek(td_read *read, td_text *start, td_lines *lines, size_t size,
                        td_error *error);

// Takes the encoding from those bytes. Call it once, before the first line.
td_status td_lines_start(td_lines *lines, td_error *error);

// Never waits. LF, CRLF and CR end a line. The line lives until the next call.
td_status td_lines_next(td_read *read, td_line *line, td_lines *lines, td_error *error);

// The line that was just given, and all that has been read after it.
td_text td_lines_from(const td_lines *lines, td_line line);

// About how many of the input's bytes have been handed out.
uint64_t td_lines_position(const td_lines *lines);

void td_lines_free(td_lines *lines); // leaves the descriptor open

#endif
