// Feeds libcsv a line at a time, so that a row knows its line, and a bad one spoils no other.
#include "clients/cli/corpus/text/rows.h"

#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define STRICT (CSV_STRICT | CSV_STRICT_FINI)
#define LEAST_GROWTH 4096 // of libcsv's buffer for a cell
#define NO_QUOTE '\r'     // no line holds one

static int is_never_space(unsigned char byte)
{
    (void)byte;
    return false;
}

static void *resize(void *block, size_t size)
{
    return td_resize(block, 1, size);
}

void td_rows_open(td_rows *rows, td_stream *stream, td_dialect dialect, size_t longest)
{
    *rows = (td_rows){.lines = {stream, longest}, .dialect = dialect};
    csv_init(&rows->parser, STRICT);
    csv_set_delim(&rows->parser, (unsigned char)dialect.delimiter);
    csv_set_quote(&rows->parser, dialect.has_quoting ? CSV_QUOTE : NO_QUOTE);
    csv_set_space_func(&rows->parser, dialect.has_padding ? NULL : is_never_space);
    csv_set_realloc_func(&rows->parser, resize);
    csv_set_free_func(&rows->parser, td_free);
}

void td_rows_close(td_rows *rows)
{
    csv_free(&rows->parser);
    td_buffer_free(&rows->input);
    td_buffer_free(&rows->cells);
    td_buffer_free(&rows->ends);
}

static void add_cell(void *bytes, size_t size, void *context)
{
    td_rows *rows = context;

    td_buffer_append(&rows->cells, bytes, size);
    td_buffer_append(&rows->ends, &rows->cells.size, sizeof(size_t));
}

static void end_row(int ending, void *context)
{
    (void)ending;
    ((td_rows *)context)->has_row = true;
}

static void forget_row(td_rows *rows)
{
    csv_set_opts(&rows->parser, 0);
    csv_fini(&rows->parser, NULL, NULL, NULL);
    csv_set_opts(&rows->parser, STRICT);
    rows->cells.size = rows->ends.size = 0;
    rows->has_row = false;
}

// Returns false at a quote that ends no cell. One within a cell that none opened, as in 5" nail,
// has only one meaning, though strict CSV forbids it.
static bool parse(td_rows *rows, td_text bytes)
{
    struct csv_parser *parser = &rows->parser;

    for (;;) {
        const size_t used = csv_parse(parser, bytes.data, bytes.size, add_cell, end_row, rows);

        if (used == bytes.size) {
            return true;
        }
        rows->cells.failed |= csv_error(parser) != CSV_EPARSE;
        if (parser->quoted || rows->cells.failed) {
            return false;
        }
        csv_set_opts(parser, 0);
        csv_parse(parser, bytes.data + used, 1, add_cell, end_row, rows);
        csv_set_opts(parser, STRICT);
        bytes = td_text_after(bytes, used + 1);
    }
}

static bool parse_line(td_rows *rows, td_text line)
{
    csv_set_blk_size(&rows->parser, TD_MAX(rows->input.size, LEAST_GROWTH));
    return parse(rows, line) && parse(rows, td_text_from("\n"));
}

// Much TSV has no quoting, which a line such as "Well" said he is the first to show.
static void stop_quoting(td_rows *rows)
{
    forget_row(rows);
    rows->dialect.has_quoting = false;
    csv_set_quote(&rows->parser, NO_QUOTE);
}

static td_status take_row(td_row *row, td_rows *rows, td_error *error)
{
    td_line line;

    forget_row(rows);
    rows->input.size = 0;
    *row = (td_row){0};
    while (!rows->has_row && !row->is_malformed && !row->is_too_long) {
        TD_TRY(td_lines_next(&line, &rows->lines, error));
        if (line.number == 0) {
            row->is_malformed = row->line > 0;
            break;
        }
        if (row->line == 0 && !line.is_too_long && td_is_blank(line.text)) {
            continue;
        }
        td_write(&rows->input, row->line > 0 ? "\n" : "");
        td_buffer_append(&rows->input, line.text.data, line.text.size);
        row->line = row->line > 0 ? row->line : line.number;
        row->is_too_long = line.is_too_long || rows->input.size > rows->lines.longest;
        row->is_malformed = !parse_line(rows, line.text);
        if (row->is_malformed && rows->dialect.delimiter == '\t' && row->line == line.number) {
            stop_quoting(rows);
            row->is_malformed = !parse_line(rows, line.text);
        }
    }
    row->input = row->is_too_long ? (td_text){"", 0} : td_text_in(&rows->input);
    row->width = row->is_malformed || row->is_too_long ? 0 : rows->ends.size / sizeof(size_t);
    return rows->input.failed || rows->cells.failed || rows->ends.failed ? td_fail_memory(error)
                                                                         : TD_OK;
}

td_status td_rows_next(td_row *row, td_rows *rows, td_error *error)
{
    do {
        TD_TRY(take_row(row, rows, error));
    } while (row->width > 0 && td_is_blank(td_text_in(&rows->cells)));
    return TD_OK;
}

td_text td_rows_cell(const td_rows *rows, size_t column)
{
    const size_t *ends = (const size_t *)(const void *)rows->ends.data;
    const size_t start = column > 0 ? ends[column - 1] : 0;

    return (td_text){td_text_in(&rows->cells).data + start, ends[column] - start};
}

td_text td_trimmed(td_text text)
{
    while (text.size > 0 && td_is_one_of(text.data[0], " \t\r\n")) {
        text = td_text_after(text, 1);
    }
    while (text.size > 0 && td_is_one_of(text.data[text.size - 1], " \t\r\n")) {
        text.size--;
    }
    return text;
}
