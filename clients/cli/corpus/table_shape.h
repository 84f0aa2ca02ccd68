// Tells CSV and TSV from lines of text, by the first rows.
#ifndef TD_CLI_CORPUS_TABLE_SHAPE_H
#define TD_CLI_CORPUS_TABLE_SHAPE_H

#include "proto/core/base.h"

typedef struct {
    bool is_evident; // the rows alone show it to be a table
    char delimiter;
    bool has_quoting; // else a quote is a character like any other
    bool has_padding; // a space follows each delimiter
    bool has_header;
    size_t title_rows; // above the header
    size_t width;
    size_t column;       // the one that was asked for, or else the one with the most text
    td_text column_name; // if there is a header
    bool has_reserved;   // a column has the name `reserved`
} td_table_shape;

// The likeliest reading of `sample` as a table. The sample may end within a row.
td_table_shape td_table_shape_of(td_text sample, const char *wanted, const char *reserved);

#endif
