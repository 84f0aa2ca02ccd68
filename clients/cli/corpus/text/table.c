// Finds the columns in the header, and turns each row into a document.
#include "clients/cli/corpus/text/table.h"

#include <jansson.h>

#include "clients/cli/output.h"
#include "proto/core/alloc.h"
#include "proto/core/json_string.h"
#include "proto/core/utf8.h"
#include "proto/wire/message.h"

#define NO_COLUMN SIZE_MAX

typedef struct {
    td_reading *reading;
    td_rows rows;
    td_buffer header; // as it was read, to know it again where files were joined
    td_buffer *keys;  // "name": of each column, or empty for one with no name of its own
    size_t width;
    size_t unnamed; // leading columns for which the header has no cell
    size_t text;
    size_t context;
} table;

// ---- The header ----

// `number` holds the name of a column with no header.
static td_text name_of(td_number_text *number, const table *self, size_t column)
{
    if (column < self->unnamed) {
        return td_text_from("");
    }
    if (self->reading->options->has_header) {
        return td_trimmed(td_rows_cell(&self->rows, column - self->unnamed));
    }
    snprintf(number->text, sizeof number->text, "%zu", column + 1);
    return td_text_from(number->text);
}

static td_status refuse_missing(const table *self, const char *wanted, td_error *error)
{
    const td_corpus_options *options = self->reading->options;
    td_buffer names = {0};
    td_number_text number;

    for (size_t i = 0; i < self->width; i++) {
        td_list_name(&names, td_text_from(""), name_of(&number, self, i));
    }
    td_error_set(error, TD_UNSUPPORTED,
                 "is a table with no column \"%.60s\"; it has %.*s. Name one with --field%s%s",
                 wanted, (int)names.size, td_text_in(&names).data,
                 options->has_header ? ". If that row is no header, add --no-header" : "",
                 options->format == TD_FORMAT_AUTO && !options->names_fields
                     ? ". If the file is plain text, give --format lines"
                     : "");
    td_buffer_free(&names);
    return TD_UNSUPPORTED;
}

// The name's case matters only where it tells two columns apart.
static td_status find_column(size_t *column, const table *self, const char *wanted, td_error *error)
{
    size_t best = 0;
    size_t count = 0;
    td_number_text number;

    for (size_t i = 0; i < self->width; i++) {
        const td_text name = name_of(&number, self, i);
        const size_t fit = (size_t)td_names_column(name, wanted) + td_text_equals(name, wanted);

        count = fit > best ? 1 : count + (fit == best);
        *column = fit > best ? i : *column;
        best = TD_MAX(best, fit);
    }
    if (best == 0) {
        return refuse_missing(self, wanted, error);
    }
    return count > 1 ? td_fail(error, TD_UNSUPPORTED,
                               "has %zu columns named \"%.60s\"; rename all but one", count, wanted)
                     : TD_OK;
}

// A name counts once, as most readers of JSON keep only one value for a key.
static td_status write_keys(table *self, json_t *seen, td_error *error)
{
    td_number_text number;

    for (size_t i = 0; i < self->width; i++) {
        const td_text name = name_of(&number, self, i);

        if (td_is_added_field(self->reading->options, name)) {
            return td_fail(error, TD_UNSUPPORTED,
                           "has a column \"%.*s\" already; --into names another for the results",
                           TD_QUOTED(name));
        }
        if (name.size == 0 || json_object_getn(seen, name.data, name.size)) {
            continue;
        }
        td_write_minimal_string(&self->keys[i], name);
        td_write(&self->keys[i], ": ");
        if (self->keys[i].failed ||
            json_object_setn_new_nocheck(seen, name.data, name.size, json_null()) != 0) {
            return td_fail_memory(error);
        }
    }
    return TD_OK;
}

static td_status name_columns(table *self, td_error *error)
{
    json_t *seen = json_object();

    self->keys = TD_NEW(td_buffer, self->width);
    const td_status status =
        seen && self->keys ? write_keys(self, seen, error) : td_fail_memory(error);
    json_decref(seen);
    return status;
}

static td_status read_header(table *self, const td_row *row, td_error *error)
{
    const td_corpus_options *options = self->reading->options;

    if (row->width == 0) {
        return td_fail(error, TD_UNSUPPORTED, "starts with a row that %s",
                       row->is_too_long ? "is too long" : "has a quote too many or too few");
    }
    self->width = self->unnamed + row->width;
    TD_TRY(find_column(&self->text, self, options->field, error));
    if (options->context_field) {
        TD_TRY(find_column(&self->context, self, options->context_field, error));
    }
    if (options->has_header && self->width > 1) {
        td_buffer_append(&self->header, row->input.data, row->input.size);
    }
    return self->header.failed ? td_fail_memory(error) : name_columns(self, error);
}

// ---- Rows ----

static td_status check_cells(const table *self, const td_row *row, td_error *problem)
{
    if (row->is_malformed) {
        return td_fail(problem, TD_INVALID_ARGUMENT,
                       "a quote opens a cell, and none closes it by line %s. A quote within such a "
                       "cell must be written twice",
                       td_count_text(self->rows.lines.number).text);
    }
    for (size_t i = self->width; i < row->width; i++) {
        if (!td_is_blank(td_rows_cell(&self->rows, i))) {
            return td_fail(problem, TD_INVALID_ARGUMENT,
                           "the row has %zu cells, and the table only %zu. A cell that holds the "
                           "delimiter needs quotes",
                           row->width, self->width);
        }
    }
    if (self->text >= row->width || (self->context != NO_COLUMN && self->context >= row->width)) {
        return td_fail(problem, TD_INVALID_ARGUMENT, "the row has only %zu of the %zu columns",
                       row->width, self->width);
    }
    return TD_OK;
}

// A column with no name of its own is named by its number, where it holds anything.
static void write_fields(td_buffer *out, const table *self, size_t width)
{
    td_write(out, "{");
    for (size_t i = 0; i < width; i++) {
        const td_text cell = td_rows_cell(&self->rows, i);
        const td_buffer *key = &self->keys[i];

        if (key->size > 0) {
            td_buffer_append(out, key->data, key->size);
        } else if (cell.size > 0) {
            td_write_format(out, "\"%zu\": ", i + 1);
        } else {
            continue;
        }
        td_write_minimal_string(out, cell);
        td_write(out, ", ");
    }
}

static td_status read_row(table *self, const td_row *row, td_error *error)
{
    td_reading *reading = self->reading;
    td_document draft = {.origin = TD_FROM_ROW, .line = row->line};
    td_error problem;

    if (td_reading_check(reading, row->input, row->is_too_long, &problem) ||
        check_cells(self, row, &problem)) {
        return td_reading_emit(reading, &draft, row->input, &problem, error);
    }
    write_fields(&reading->fields, self, TD_MIN(row->width, self->width));
    draft.text = td_rows_cell(&self->rows, self->text);
    if (self->context != NO_COLUMN) {
        draft.context = td_rows_cell(&self->rows, self->context);
    }
    return td_reading_emit(reading, &draft, row->input, NULL, error);
}

static bool is_header(const table *self, const td_row *row)
{
    return self->header.size > 0 && row->input.size == self->header.size &&
           td_starts_with(row->input, td_text_in(&self->header));
}

static td_status read_rows(table *self, int64_t first_line, td_error *error)
{
    const bool has_header = self->reading->options->has_header;
    td_line title;
    td_row row;

    for (int64_t line = 1; has_header && line < first_line; line++) {
        TD_TRY(td_lines_next(&title, &self->rows.lines, error));
    }
    TD_TRY(td_rows_next(&row, &self->rows, error));
    if (row.line > 0) {
        TD_TRY(read_header(self, &row, error));
    }
    for (bool is_first = true; row.line > 0; is_first = false) {
        if (!(is_first && has_header) && !is_header(self, &row)) {
            TD_TRY(read_row(self, &row, error));
        }
        TD_TRY(td_rows_next(&row, &self->rows, error));
    }
    return TD_OK;
}

// A spreadsheet that saved in its own encoding would spoil many rows, so this stops at once.
static td_status check_encoding(const td_reading *reading, td_error *error)
{
    const td_text start = td_stream_held(reading->stream);
    const size_t valid = td_utf8_valid_prefix(start.data, start.size);
    const td_text rest = td_text_after(start, valid);

    if (reading->encoding || reading->options->encoding || rest.size == 0 ||
        td_utf8_next(rest.data, rest.size, &(size_t){0}) == TD_UTF8_INCOMPLETE) {
        return TD_OK;
    }
    return td_fail(error, TD_UNSUPPORTED,
                   "is not UTF-8: byte %s is 0x%02X. If it is Windows-1252, as Excel often saves, "
                   "add --encoding windows-1252. To read its good rows, add --encoding utf-8",
                   td_count_text((int64_t)valid + 1).text, (unsigned char)rest.data[0]);
}

td_status td_read_table(td_reading *reading, const td_table_shape *shape, td_error *error)
{
    table self = {.reading = reading,
                  .unnamed = shape->is_numbered && reading->options->has_header,
                  .context = NO_COLUMN};

    TD_TRY(check_encoding(reading, error));
    td_rows_open(&self.rows, reading->stream, shape->dialect, reading->longest);
    const td_status status = read_rows(&self, shape->first_line, error);

    for (size_t i = 0; self.keys && i < self.width; i++) {
        td_buffer_free(&self.keys[i]);
    }
    td_free(self.keys);
    td_buffer_free(&self.header);
    td_rows_close(&self.rows);
    return status;
}
