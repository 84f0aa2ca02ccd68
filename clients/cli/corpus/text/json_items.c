// Finds where each item ends, and puts it on one line. json_record.c checks it.
#include "clients/cli/corpus/text/json_items.h"

#include "clients/cli/corpus/text/json_record.h"
#include "clients/cli/output.h"
#include "proto/core/json_string.h"

#define END (-1)

typedef struct {
    td_reading *reading;
    int64_t line;
    bool follows_cr;
    int64_t items;

    // Of the item at hand.
    td_buffer item;
    bool is_too_long;
    size_t depth;
    bool is_in_string;
    bool is_escaped;
    bool is_whole;
} splitter;

static td_status refuse(const splitter *self, const char *why, td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "is not valid JSON: %s, on line %s%s", why,
                   td_count_text(self->line).text,
                   self->items <= 1 && self->reading->options->format == TD_FORMAT_AUTO
                       ? ". If it is plain text, give --format lines"
                       : "");
}

// Takes white space, and gives the byte after it without taking that.
static td_status peek(int *next, splitter *self, td_error *error)
{
    td_stream *stream = self->reading->stream;
    td_text held;

    for (;; td_stream_take(stream, 1)) {
        TD_TRY(td_stream_peek(&held, stream, error));
        *next = held.size > 0 ? (unsigned char)held.data[0] : END;
        self->line += *next == '\r' || (*next == '\n' && !self->follows_cr);
        self->follows_cr = *next == '\r';
        if (*next == END || !td_is_one_of(held.data[0], " \t\r\n")) {
            return TD_OK;
        }
    }
}

// Returns how many of the bytes belong to the item. It stops at the end of a line.
static size_t scan(splitter *self, td_text bytes)
{
    size_t at = 0;

    for (; at < bytes.size && !self->is_whole; at++) {
        const char byte = bytes.data[at];

        if (byte == '\n' || byte == '\r') {
            self->is_whole = self->depth == 0 && !self->is_in_string;
            break;
        }
        if (self->is_in_string) {
            self->is_in_string = self->is_escaped || byte != '"';
            self->is_escaped = !self->is_escaped && byte == '\\';
            self->is_whole = !self->is_in_string && self->depth == 0;
        } else if (self->depth == 0 && (byte == ',' || byte == ']' || byte == '}')) {
            self->is_whole = true;
            break;
        } else if (byte == ']' || byte == '}') {
            self->is_whole = --self->depth == 0;
        } else {
            self->is_in_string = byte == '"';
            self->depth += byte == '[' || byte == '{';
        }
    }
    return at;
}

// A line's ending and the next one's indent go, as Python's json would write the item on one line.
static td_status join_lines(splitter *self, td_error *error)
{
    const td_buffer *item = &self->item;
    int next;

    if (self->is_in_string) {
        return refuse(self, "a string has no closing quote", error);
    }
    TD_TRY(peek(&next, self, error));
    if (item->size > 0 && !td_is_one_of(item->data[item->size - 1], "[{ ") && next != ']' &&
        next != '}') {
        td_write(&self->item, " ");
    }
    return TD_OK;
}

static td_status take_item(splitter *self, td_error *error)
{
    td_stream *stream = self->reading->stream;
    td_text held;

    for (self->is_whole = false; !self->is_whole;) {
        TD_TRY(td_stream_peek(&held, stream, error));
        if (held.size == 0) {
            return refuse(self, "it is cut short within an item", error);
        }
        const size_t size = scan(self, held);

        self->is_too_long |= self->item.size + size > self->reading->longest;
        td_buffer_append(&self->item, held.data, self->is_too_long ? 0 : size);
        td_stream_take(stream, size);
        if (!self->is_whole && size < held.size) {
            TD_TRY(join_lines(self, error));
        }
    }
    return TD_OK;
}

// A string becomes a record with that one field.
static td_status read_item(splitter *self, int first, td_error *error)
{
    td_reading *reading = self->reading;
    td_document draft = {.origin = TD_FROM_JSON, .line = self->line};
    td_error problem;

    if (first == ',' || first == ']' || first == '}') {
        return refuse(self, "an item is missing", error);
    }
    self->item.size = 0;
    self->is_too_long = false;
    self->items++;
    if (first == '"') {
        td_write(&self->item, "{");
        td_write_minimal_string(&self->item, td_text_from(reading->options->field));
        td_write(&self->item, ": ");
    }
    TD_TRY(take_item(self, error));
    td_write(&self->item, first == '"' ? "}" : "");
    if (self->item.failed) {
        return td_fail_memory(error);
    }

    const td_text json = self->is_too_long ? (td_text){"", 0} : td_text_in(&self->item);
    const bool is_bad = td_reading_check(reading, json, self->is_too_long, &problem) ||
                        td_json_record_read(&draft, reading, json, &problem);
    if (is_bad) {
        td_error_prefix(&problem, "item %s", td_count_text(self->items).text);
    }
    return td_reading_emit(reading, &draft, json, is_bad ? &problem : NULL, error);
}

static td_status read_array(splitter *self, td_error *error)
{
    td_stream *stream = self->reading->stream;
    int next;

    td_stream_take(stream, 1);
    TD_TRY(peek(&next, self, error));
    while (next != ']' && next != END) {
        TD_TRY(read_item(self, next, error));
        TD_TRY(peek(&next, self, error));
        if (next == ',') {
            td_stream_take(stream, 1);
            TD_TRY(peek(&next, self, error));
        } else if (next != ']' && next != END) {
            return refuse(self, "a comma is missing", error);
        }
    }
    if (next == END) {
        return refuse(self, "it is cut short before its closing ]", error);
    }
    td_stream_take(stream, 1);
    TD_TRY(peek(&next, self, error));
    return next == END ? TD_OK : refuse(self, "more follows its array", error);
}

static td_status read_all(splitter *self, td_error *error)
{
    int next;

    TD_TRY(peek(&next, self, error));
    if (next == '[') {
        return read_array(self, error);
    }
    while (next != END) {
        TD_TRY(read_item(self, next, error));
        TD_TRY(peek(&next, self, error));
    }
    return TD_OK;
}

td_status td_read_json_items(td_reading *reading, td_error *error)
{
    splitter self = {.reading = reading, .line = 1};
    const td_status status = read_all(&self, error);

    td_buffer_free(&self.item);
    return status;
}
