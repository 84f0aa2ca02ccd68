// The cursor checks the text's syntax, and a second pass makes the values.
#include "server/http/json_values.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "proto/core/json_cursor.h"
#include "proto/wire/message.h"

// One block has room for every value. Finished lists and maps fill it from the start, while the
// items of those that are still open wait at its end, in reverse.
typedef struct {
    td_text whole;
    td_json_cursor cursor;
    char *text; // the unused room for strings
    msgpack_object *finished;
    msgpack_object *waiting;
    td_error *error;
} reader;

static td_status refuse(const reader *self, const char *at, const char *cause)
{
    const char *line_start = self->whole.data;
    int line = 1;

    for (const char *next; (next = memchr(line_start, '\n', (size_t)(at - line_start))); line++) {
        line_start = next + 1;
    }
    return td_fail(self->error, TD_INVALID_ARGUMENT, "the body is not JSON: line %d, byte %td: %s",
                   line, at - line_start + 1, cause);
}

static td_status read_string(msgpack_object *value, reader *self)
{
    const char *start = self->cursor.at;
    size_t size;

    if (!td_cursor_string(self->text, &size, &self->cursor)) {
        return refuse(self, start, "this string is not valid Unicode");
    }
    *value = (msgpack_object){MSGPACK_OBJECT_STR, .via.str = {(uint32_t)size, self->text}};
    self->text += size;
    return TD_OK;
}

// A word or a number. The room for strings has at least its size left, and one byte more.
static td_status read_scalar(msgpack_object *value, reader *self)
{
    const char *start = self->cursor.at;
    int32_t count;
    td_text word;
    bool is_loose = false;

    if (td_cursor_count(&count, &self->cursor, INT32_MAX)) {
        *value = (msgpack_object){MSGPACK_OBJECT_POSITIVE_INTEGER, .via.i64 = count};
        return TD_OK;
    }
    td_cursor_value(&word, &is_loose, &self->cursor);
    memcpy(self->text, word.data, word.size);
    self->text[word.size] = '\0';
    errno = 0;
    if (*start == 'n') {
        *value = (msgpack_object){MSGPACK_OBJECT_NIL, .via.u64 = 0};
    } else if (*start == 't' || *start == 'f') {
        *value = (msgpack_object){MSGPACK_OBJECT_BOOLEAN, .via.boolean = *start == 't'};
    } else if (is_loose) {
        return refuse(self, start, "this number is not finite");
    } else if (strpbrk(self->text, ".eE")) {
        *value = (msgpack_object){MSGPACK_OBJECT_FLOAT64, .via.f64 = strtod(self->text, NULL)};
    } else {
        value->via.i64 = strtoll(self->text, NULL, 10);
        value->type =
            value->via.i64 < 0 ? MSGPACK_OBJECT_NEGATIVE_INTEGER : MSGPACK_OBJECT_POSITIVE_INTEGER;
        return errno == ERANGE ? refuse(self, start, "this integer has over 64 bits") : TD_OK;
    }
    return TD_OK;
}

static int by_text(const void *left, const void *right)
{
    const msgpack_object_str a = ((const msgpack_object_kv *)left)->key.via.str;
    const msgpack_object_str b = ((const msgpack_object_kv *)right)->key.via.str;

    return a.size != b.size ? (a.size < b.size ? -1 : 1) : memcmp(a.ptr, b.ptr, a.size);
}

// Strings lie in the order in which they were read, and each key takes at least a byte there.
static int by_place(const void *left, const void *right)
{
    const char *a = ((const msgpack_object_kv *)left)->key.via.str.ptr;
    const char *b = ((const msgpack_object_kv *)right)->key.via.str.ptr;

    return (a > b) - (a < b);
}

static td_status check_keys(msgpack_object_map map, const reader *self)
{
    qsort(map.ptr, map.size, sizeof *map.ptr, by_text);
    for (size_t i = 1; i < map.size; i++) {
        const td_text key = {map.ptr[i].key.via.str.ptr, map.ptr[i].key.via.str.size};

        if (by_text(&map.ptr[i - 1], &map.ptr[i]) == 0) {
            return td_fail(self->error, TD_INVALID_ARGUMENT,
                           "the body has the duplicate key '%.*s'", TD_QUOTED(key));
        }
    }
    qsort(map.ptr, map.size, sizeof *map.ptr, by_place);
    return TD_OK;
}

// Moves the items that wait before `end` to the finished ones, in their order.
static msgpack_object *finish_items(reader *self, msgpack_object *end)
{
    const size_t count = (size_t)(end - self->waiting);
    msgpack_object *items = memmove(self->finished, self->waiting, count * sizeof *items);

    for (size_t i = 0; i < count / 2; i++) {
        const msgpack_object item = items[i];

        items[i] = items[count - 1 - i];
        items[count - 1 - i] = item;
    }
    self->finished += count;
    self->waiting = end;
    return items;
}

static td_status read_value(msgpack_object *value, reader *self)
{
    const int first = td_cursor_peek(&self->cursor);
    msgpack_object *const end = self->waiting;

    if (first != '{' && first != '[') {
        return (first == '"' ? read_string : read_scalar)(value, self);
    }
    for (bool has_item = td_cursor_enter(&self->cursor, (char)first); has_item;
         has_item = td_cursor_next(&self->cursor, first == '{' ? '}' : ']')) {
        if (first == '{') {
            TD_TRY(read_value(--self->waiting, self));
            td_cursor_take(&self->cursor, ':');
            self->text++;
        }
        TD_TRY(read_value(--self->waiting, self));
    }

    const uint32_t count = (uint32_t)(end - self->waiting);
    void *items = finish_items(self, end);
    if (first == '[') {
        *value = (msgpack_object){MSGPACK_OBJECT_ARRAY, .via.array = {count, items}};
        return TD_OK;
    }
    *value = (msgpack_object){MSGPACK_OBJECT_MAP, .via.map = {count / 2, items}};
    return check_keys(value->via.map, self);
}

td_status td_read_json_values(msgpack_object *value, td_text text, size_t most_values,
                              td_arena *arena, td_error *error)
{
    reader self = {text, {text.data, .end = text.data + text.size}, .error = error};
    td_json_cursor ahead = self.cursor;

    if (!td_cursor_value(&(td_text){0}, &(bool){false}, &ahead) || td_cursor_peek(&ahead) >= 0) {
        return refuse(&self, ahead.at,
                      ahead.at == ahead.end ? "it ends too early" : "this is not expected here");
    }
    self.text = td_arena_alloc(arena, text.size + 1, 1);
    self.finished = td_arena_alloc(arena, most_values + 1, sizeof *value);
    if (!self.text || !self.finished) {
        return td_fail_memory(error);
    }
    self.waiting = self.finished + most_values;
    return read_value(value, &self);
}
