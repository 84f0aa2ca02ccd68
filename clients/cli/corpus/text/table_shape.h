// Finds a table's delimiter and header in its first rows, and tells a table from lines of text.
#ifndef TD_CLI_CORPUS_TEXT_TABLE_SHAPE_H
#define TD_CLI_CORPUS_TEXT_TABLE_SHAPE_H

#include "clients/cli/corpus/text/rows.h"

typedef struct {
    td_dialect dialect;
    int64_t first_line; // of the header, or else of the first row. Those above it are titles
    bool has_wanted;    // the header names the column
    bool is_numbered;   // each row starts with a number for which the header has no cell, as in R
    bool is_evident;    // the rows alone show it to be a table
} td_table_shape;

// The likeliest reading of `sample`, which may end within a row, by one of the `delimiters`. The
// first of them wins a tie.
td_status td_table_shape_of(td_table_shape *shape, td_text sample, const char *delimiters,
                            const char *wanted, td_error *error);

// Whether a cell of a header is this name, in any case and with any spaces around it.
bool td_names_column(td_text cell, const char *name);

#endif
