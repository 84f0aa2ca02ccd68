// Splits the first rows by each delimiter, and takes the one that gives the most regular table.
#include "clients/cli/corpus/table_shape.h"

#include <ctype.h>
#include <string.h>

#include "clients/cli/output.h"
#include "proto/wire/message.h"

#define MOST_ROWS 32
#define MOST_COLUMNS 128 // that are looked at; more are only counted
#define MOST_TITLE_ROWS 8
#define LONGEST_NAME 40
#define MOST_SPACES_IN_NAME 3
#define FEW_ROWS 3 // lines of prose may have as many commas each by chance

typedef struct {
    td_text cells[MOST_COLUMNS]; // without their quotes
    size_t width;
    bool is_blank;
    bool is_malformed;
    bool is_whole;
} row;

typedef struct {
    row rows[MOST_ROWS];
    size_t count;
    bool is_malformed;
} table;

static bool ends_cell(char byte, char delimiter)
{
    return byte == delimiter || byte == '\n' || byte == '\r';
}

// Takes a cell, and leaves `at` on what ends it.
static td_text take_cell(row *into, const char **at, const char *end, const td_table_shape *shape)
{
    const char *start = *at;
    const char *next = start + (start < end && *start == ' ');

    if (!shape->has_quoting || next == end || *next != '"') {
        while (*at < end && !ends_cell(**at, shape->delimiter)) {
            ++*at;
        }
        return (td_text){start, (size_t)(*at - start)};
    }
    for (start = ++next; next < end && (*next != '"' || (next + 1 < end && next[1] == '"'));) {
        next += *next == '"' ? 2 : 1;
    }
    *at = next + (next < end);
    into->is_malformed |= *at < end && !ends_cell(**at, shape->delimiter);
    return (td_text){start, (size_t)(next - start)};
}

static td_text trimmed(td_text text)
{
    while (text.size > 0 && isspace((unsigned char)text.data[0])) {
        text = (td_text){text.data + 1, text.size - 1};
    }
    while (text.size > 0 && isspace((unsigned char)text.data[text.size - 1])) {
        text.size--;
    }
    return text;
}

static void take_row(row *into, const char **at, const char *end, const td_table_shape *shape)
{
    *into = (row){.is_blank = true};
    while (!into->is_whole) {
        const td_text cell = take_cell(into, at, end, shape);

        if (into->width < MOST_COLUMNS) {
            into->cells[into->width] = cell;
        }
        into->width++;
        into->is_blank &= trimmed(cell).size == 0;
        if (*at == end) {
            return;
        }
        into->is_whole = **at == '\n' || **at == '\r';
        ++*at;
    }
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
        if (same > most || (same == most && found->rows[i].width > best)) {
            best = found->rows[i].width;
            most = same;
        }
    }
    return best;
}

static void split(table *found, td_text sample, const td_table_shape *shape)
{
    const char *end = sample.data + sample.size;

    found->count = 0;
    found->is_malformed = false;
    for (const char *at = sample.data; at < end && found->count < MOST_ROWS;) {
        row *next = &found->rows[found->count];

        take_row(next, &at, end, shape);
        found->is_malformed |= next->is_malformed;
        // A row that the sample cuts short counts only if it has all its cells.
        found->count += !next->is_blank && (next->is_whole || found->count == 0 ||
                                            next->width == width_of_most(found));
    }
}

// Returns MOST_COLUMNS if it is not there.
static size_t find_column(const row *header, const char *name)
{
    for (size_t i = 0; i < TD_MIN(header->width, MOST_COLUMNS); i++) {
        if (td_text_equals(trimmed(header->cells[i]), name)) {
            return i;
        }
    }
    return MOST_COLUMNS;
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

// The column of an index has no name.
static bool has_only_names(const row *header)
{
    for (size_t i = header->cells[0].size == 0; i < TD_MIN(header->width, MOST_COLUMNS); i++) {
        if (!is_name(header->cells[i])) {
            return false;
        }
    }
    return true;
}

// Returns MOST_ROWS if there is none. Rows with fewer cells, or with only their first, are titles.
static size_t find_header(const table *found, size_t width, const char *wanted)
{
    const size_t count = TD_MIN(found->count, MOST_TITLE_ROWS + 1);

    for (size_t i = 0; i < count; i++) {
        if (find_column(&found->rows[i], wanted) < MOST_COLUMNS && found->rows[i].width >= width) {
            return i;
        }
    }
    for (size_t i = 0; i < count; i++) {
        const row *next = &found->rows[i];
        if (next->width == width && (width == 1 || next->cells[1].size > 0)) {
            return has_only_names(next) ? i : MOST_ROWS;
        }
    }
    return MOST_ROWS;
}

static size_t longest_column(const table *found, size_t first_row, size_t width)
{
    size_t best = 0;
    size_t most = 0;

    for (size_t column = 0; column < TD_MIN(width, MOST_COLUMNS); column++) {
        size_t size = 0;
        for (size_t i = first_row; i < found->count; i++) {
            size += found->rows[i].cells[column].size;
        }
        if (size > most) {
            best = column;
            most = size;
        }
    }
    return best;
}

// With no header, every row has to start with a number, or with any cell before a tab.
static bool has_keys(const table *found, char delimiter)
{
    for (size_t i = 0; i < found->count; i++) {
        const td_text key = found->rows[i].cells[0];
        const td_text second = found->rows[i].cells[1];
        size_t digits = 0;

        while (digits < key.size && isdigit((unsigned char)key.data[digits])) {
            digits++;
        }
        if (key.size == 0 || (delimiter != '\t' &&
                              (digits < key.size || (second.size > 0 && *second.data == ' ')))) {
            return false;
        }
    }
    return true;
}

// Completes the shape, and returns how well it fits.
static size_t measure(td_table_shape *shape, const table *found, const char *wanted,
                      const char *reserved)
{
    const size_t usual_width = width_of_most(found);
    const size_t header_at = find_header(found, usual_width, wanted);

    shape->has_header = header_at < MOST_ROWS;
    shape->title_rows = shape->has_header ? header_at : 0;

    const row *header = &found->rows[shape->title_rows];
    const size_t first_row = shape->title_rows + shape->has_header;
    const size_t rows = found->count - first_row;
    const size_t named = shape->has_header ? find_column(header, wanted) : MOST_COLUMNS;
    const bool has_wanted = named < MOST_COLUMNS;
    size_t regular = 0;

    shape->width = shape->has_header ? header->width : usual_width;
    shape->column = has_wanted ? named : longest_column(found, first_row, shape->width);
    shape->column_name = trimmed(header->cells[shape->column]);
    shape->has_reserved = shape->has_header && find_column(header, reserved) < MOST_COLUMNS;
    shape->has_padding =
        shape->has_header && header->cells[1].size > 0 && header->cells[1].data[0] == ' ';
    for (size_t i = first_row; i < found->count; i++) {
        regular += found->rows[i].width == shape->width;
    }

    if (shape->width == 1) {
        return 2 * MOST_ROWS * has_wanted + 1;
    }
    if (has_wanted) {
        shape->is_evident = has_only_names(header) || (rows > 0 && regular == rows);
    } else if (shape->has_header) {
        shape->is_evident = regular == rows && rows >= (shape->title_rows > 0 ? FEW_ROWS : 1);
    } else {
        shape->is_evident =
            regular == rows && rows >= FEW_ROWS && has_keys(found, shape->delimiter);
    }
    return 2 * MOST_ROWS * has_wanted + regular + 2 * shape->has_header;
}

td_table_shape td_table_shape_of(td_text sample, const char *wanted, const char *reserved)
{
    td_table_shape best = {.delimiter = ',', .has_quoting = true, .width = 1};
    size_t best_fit = 0;
    table found;

    for (const char *delimiter = ",\t;|"; *delimiter; delimiter++) {
        td_table_shape shape = {.delimiter = *delimiter, .has_quoting = true};

        split(&found, sample, &shape);
        if (found.is_malformed && *delimiter == '\t') {
            shape.has_quoting = false;
            split(&found, sample, &shape);
        }
        const size_t fit = found.count > 0 ? measure(&shape, &found, wanted, reserved) : 0;
        if (fit > best_fit) {
            best = shape;
            best_fit = fit;
        }
    }
    return best;
}
