// Splits the first rows by each delimiter, and takes the one that gives the most regular table.
#include "clients/cli/corpus/text/table_shape.h"

#include <ctype.h>
#include <strings.h>

#include "clients/cli/output.h"

#define MOST_ROWS 48
#define MOST_TITLE_ROWS 16
#define LONGEST_NAME 40
#define MOST_SPACES_IN_NAME 3
#define FEW_ROWS 3 // lines of prose may have as many commas each by chance

// What a row's cells say of it.
typedef struct {
    int64_t line;
    size_t width;
    bool is_title;       // only its first cell holds anything
    bool has_wanted;     // a cell is the column's name
    bool has_only_names; // so it may be a header
    bool has_key;        // it starts with a number, or with any cell before a tab
    bool is_numbered;    // it starts with a number
    bool is_padded;
    bool is_indented; // its first cell is empty
} row;

typedef struct {
    row rows[MOST_ROWS];
    size_t count;
    bool is_malformed;
} table;

bool td_names_column(td_text cell, const char *name)
{
    cell = td_trimmed(cell);
    return cell.size == strlen(name) && strncasecmp(cell.data, name, cell.size) == 0;
}

static bool is_name(td_text cell)
{
    size_t spaces = 0;

    for (size_t i = 0; i < cell.size; i++) {
        spaces += cell.data[i] == ' ';
    }
    return cell.size > 0 && cell.size <= LONGEST_NAME && spaces <= MOST_SPACES_IN_NAME &&
           cell.data[0] != ' ' && !isdigit((unsigned char)cell.data[0]) &&
           !td_is_one_of(cell.data[cell.size - 1], ".!?");
}

static bool is_number(td_text cell)
{
    size_t digits = 0;

    while (digits < cell.size && isdigit((unsigned char)cell.data[digits])) {
        digits++;
    }
    return digits > 0 && digits == cell.size;
}

static row describe(const td_row *read, const td_rows *rows, const char *wanted)
{
    row made = {read->line, read->width, .is_title = read->width > 1, .has_only_names = true};

    for (size_t i = 0; i < read->width; i++) {
        const td_text cell = td_rows_cell(rows, i);

        made.is_title &= i == 0 || td_is_blank(cell);
        made.has_wanted |= td_names_column(cell, wanted);
        made.has_only_names &= is_name(cell) || (i == 0 && cell.size == 0); // an index has no name
        made.is_padded |= i == 1 && td_starts_with(cell, td_text_from(" "));
    }
    if (read->width > 0) {
        const td_text key = td_rows_cell(rows, 0);
        made.is_indented = key.size == 0;
        made.is_numbered = is_number(key) && !made.is_padded;
        made.has_key = rows->dialect.delimiter == '\t' ? key.size > 0 : made.is_numbered;
    }
    return made;
}

static size_t width_of_most(const table *found)
{
    size_t best = 1;
    size_t most = 0;

    for (size_t i = 0; i < found->count; i++) {
        size_t same = 0;
        for (size_t j = 0; j < found->count; j++) {
            same += found->rows[j].width == found->rows[i].width;
        }
        if (found->rows[i].width > 0 &&
            (same > most || (same == most && found->rows[i].width > best))) {
            best = found->rows[i].width;
            most = same;
        }
    }
    return best;
}

static td_status split(table *found, td_text sample, td_dialect dialect, const char *wanted,
                       td_error *error)
{
    td_stream stream = {.bytes = {(char *)sample.data, sample.size}, .has_ended = true};
    const bool ends_a_line = sample.size > 0 && td_is_one_of(sample.data[sample.size - 1], "\r\n");
    td_status status = TD_OK;
    td_rows rows;
    td_row read;

    found->count = 0;
    found->is_malformed = false;
    td_rows_open(&rows, &stream, dialect, SIZE_MAX);
    while (found->count < MOST_ROWS && (status = td_rows_next(&read, &rows, error)) == TD_OK &&
           read.line > 0) {
        const bool may_be_cut = stream.taken == sample.size && (!ends_a_line || read.is_malformed);

        found->is_malformed |= read.is_malformed && !(may_be_cut && sample.size >= TD_BLOCK_SIZE);
        if (!may_be_cut || found->count == 0 || read.width == width_of_most(found)) {
            found->rows[found->count++] = describe(&read, &rows, wanted);
        }
    }
    td_rows_close(&rows);
    return status;
}

static bool heads_numbered_rows(const table *found, size_t top_at)
{
    const row *top = &found->rows[top_at];
    bool is_numbered = top->has_wanted && top_at + 1 < found->count;

    for (size_t i = top_at + 1; i < found->count; i++) {
        is_numbered &= found->rows[i].width == top->width + 1 && found->rows[i].is_numbered;
    }
    return is_numbered;
}

// The first row that names the column, or else the first that is as wide as most and no title. A
// row of data may hold the name too, as in a column of types, so what looks like a header wins.
static size_t find_top(const table *found, size_t width)
{
    const size_t count = TD_MIN(found->count, MOST_TITLE_ROWS + 1);
    size_t first_full = count;

    for (size_t i = 0; i < count; i++) {
        const row *next = &found->rows[i];
        const bool is_full = next->width == width && !next->is_title;

        if (next->has_wanted && (next->width > 1 || width == 1 || heads_numbered_rows(found, i)) &&
            (first_full == count || next->has_only_names)) {
            return i;
        }
        first_full = is_full ? TD_MIN(first_full, i) : first_full;
        if (is_full && next->has_only_names && width > 1) {
            break;
        }
    }
    return first_full < count ? first_full : 0;
}

// Completes the shape, and returns how well it fits.
static size_t measure(td_table_shape *shape, const table *found)
{
    const size_t top_at = find_top(found, width_of_most(found));
    const row *top = &found->rows[top_at];
    const size_t rows = found->count - top_at - 1;
    bool has_keys = top_at == 0 && top->has_key;
    bool is_indented = top->is_indented;
    size_t regular = 0;

    for (size_t i = top_at + 1; i < found->count; i++) {
        regular += found->rows[i].width == top->width;
        has_keys &= found->rows[i].has_key;
        is_indented &= found->rows[i].is_indented;
    }
    shape->first_line = top->line;
    shape->has_wanted = top->has_wanted;
    shape->dialect.has_padding |= top->has_wanted && top->is_padded;

    const size_t fit = 1 + 2 * MOST_ROWS * (size_t)top->has_wanted;
    shape->is_numbered = heads_numbered_rows(found, top_at);
    if (shape->is_numbered) {
        shape->is_evident = true;
        return fit + 1 + rows;
    }
    if (top->width <= 1) {
        return fit;
    }
    if (is_indented && shape->dialect.delimiter == '|') {
        shape->is_evident = false; // a table within Markdown
    } else if (top->has_wanted) {
        shape->is_evident =
            (top->has_only_names && !shape->dialect.has_padding) || (rows > 0 && regular == rows);
    } else if (top->has_only_names) {
        shape->is_evident = regular == rows && !is_indented && rows >= (top_at > 0 ? FEW_ROWS : 1);
    } else {
        shape->is_evident = regular == rows && rows + 1 >= FEW_ROWS && has_keys;
    }
    return fit + 1 + regular + top->has_only_names;
}

td_status td_table_shape_of(td_table_shape *shape, td_text sample, const char *delimiters,
                            const char *wanted, td_error *error)
{
    size_t best_fit = 0;
    table found;

    *shape = (td_table_shape){.dialect = {*delimiters, .has_quoting = true}};
    for (const char *delimiter = delimiters; *delimiter; delimiter++) {
        td_table_shape candidate = {.dialect = {*delimiter, .has_quoting = true}};

        TD_TRY(split(&found, sample, candidate.dialect, wanted, error));
        if (found.is_malformed && *delimiter == '\t') {
            candidate.dialect.has_quoting = false;
            TD_TRY(split(&found, sample, candidate.dialect, wanted, error));
        }
        size_t fit = found.count > 0 ? measure(&candidate, &found) : 0;
        if (candidate.dialect.has_padding) {
            TD_TRY(split(&found, sample, candidate.dialect, wanted, error));
            fit = found.count > 0 ? measure(&candidate, &found) : 0;
        }
        if (fit > best_fit) {
            *shape = candidate;
            best_fit = fit;
        }
    }
    return TD_OK;
}
