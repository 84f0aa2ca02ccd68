// Splits a stream into the rows and cells of CSV or TSV, with libcsv.
#ifndef TD_CLI_CORPUS_TEXT_ROWS_H
#define TD_CLI_CORPUS_TEXT_ROWS_H

#include <csv.h>

#include "clients/cli/corpus/lines.h"

typedef struct {
    char delimiter;
    bool has_quoting; // else a quote is a character like any other
    bool has_padding; // spaces around a cell are not part of it
} td_dialect;

typedef struct {
    int64_t line;  // where it starts; 0 after the last row
    td_text input; // its lines, with LF between them
    bool is_too_long;
    bool is_malformed; // a quote opens a cell, and none closes it at its end
    size_t width;      // 0 if it is either
} td_row;

typedef struct {
    td_lines lines;
    td_dialect dialect;
    struct csv_parser parser;
    td_buffer input;
    td_buffer cells;
    td_buffer ends; // a size_t for each cell
    bool has_row;
} td_rows;

void td_rows_open(td_rows *rows, td_stream *stream, td_dialect dialect, size_t longest);
void td_rows_close(td_rows *rows);

// Passes over rows whose cells are all blank. The row lives until the next call.
td_status td_rows_next(td_row *row, td_rows *rows, td_error *error);

// A cell of that row, with LF for each line ending in it. `column` is below the row's width.
td_text td_rows_cell(const td_rows *rows, size_t column);

td_text td_trimmed(td_text text);

#endif
