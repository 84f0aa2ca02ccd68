// Finds the two lists in a tokenizer.json, reads them, and leaves the rest to Jansson.
#include "engine/text/files/token_lists.h"

#include <string.h>

#include "engine/text/unicode.h"
#include "proto/core/alloc.h"
#include "proto/core/json.h"
#include "proto/core/json_cursor.h"
#include "proto/core/utf8.h"

static td_status fail_syntax(td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "it is not valid JSON");
}

static td_status fail_merge(const td_token_lists *lists, td_error *error)
{
    return td_fail(error, TD_INVALID_ARGUMENT, "merge %s is not two tokens",
                   td_count_text((int64_t)lists->merge_count + 1).text);
}

static td_status reserve_bytes(td_token_lists *lists, size_t more, td_error *error)
{
    const size_t needed = lists->byte_count + more;

    return needed <= UINT32_MAX && td_reserve(&lists->bytes, &lists->byte_capacity, needed, 1)
               ? TD_OK
               : td_fail_memory(error);
}

// Reads a string to the end of the lists' bytes, which have room for it.
static bool take_string(uint32_t *size, td_token_lists *lists, td_json_cursor *cursor)
{
    size_t length = 0;
    const bool is_valid = td_cursor_string(lists->bytes + lists->byte_count, &length, cursor);

    *size = (uint32_t)length;
    lists->byte_count += length;
    return is_valid;
}

// ---- The vocabulary ----

static td_status list_token(td_token_lists *lists, td_listed_token token, td_error *error)
{
    if (!td_reserve(&lists->tokens, &lists->token_capacity, lists->token_count + 1, sizeof token)) {
        return td_fail_memory(error);
    }
    lists->tokens[lists->token_count++] = token;
    return TD_OK;
}

td_status td_lists_add_token(td_token_lists *lists, td_text spelling, int32_t id, double score,
                             td_error *error)
{
    const td_listed_token token = {(uint32_t)lists->byte_count, (uint32_t)spelling.size,
                                   id <= TD_MAX_TOKEN_ID ? id : TD_NO_TOKEN, score};

    TD_TRY(reserve_bytes(lists, spelling.size, error));
    memcpy(lists->bytes + lists->byte_count, spelling.data, spelling.size);
    lists->byte_count += spelling.size;
    return list_token(lists, token, error);
}

// The id of a token that is numbered by its place.
static int32_t next_id(const td_token_lists *lists)
{
    return lists->token_count <= TD_MAX_TOKEN_ID ? (int32_t)lists->token_count : TD_NO_TOKEN;
}

// A list of pairs of a spelling and a score.
static td_status read_scored_tokens(td_token_lists *lists, td_json_cursor *cursor, td_error *error)
{
    lists->token_count = 0;
    for (bool more = td_cursor_enter(cursor, '['); more; more = td_cursor_next(cursor, ']')) {
        td_listed_token token = {.start = (uint32_t)lists->byte_count, .id = next_id(lists)};

        if (!td_cursor_take(cursor, '[') || !take_string(&token.size, lists, cursor) ||
            !td_cursor_take(cursor, ',') || !td_cursor_real(&token.score, cursor) ||
            !td_cursor_take(cursor, ']')) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "item %s of the vocabulary is not a token with a score",
                           td_count_text((int64_t)lists->token_count + 1).text);
        }
        TD_TRY(list_token(lists, token, error));
    }
    return cursor->has_failed ? fail_syntax(error) : TD_OK;
}

// A map from spellings to ids.
static td_status read_tokens(td_token_lists *lists, td_json_cursor *cursor, td_error *error)
{
    lists->token_count = 0;
    for (bool more = td_cursor_enter(cursor, '{'); more; more = td_cursor_next(cursor, '}')) {
        td_listed_token token = {.start = (uint32_t)lists->byte_count};

        if (!take_string(&token.size, lists, cursor) || !td_cursor_take(cursor, ':')) {
            return fail_syntax(error);
        }
        if (!td_cursor_count(&token.id, cursor, TD_MAX_TOKEN_ID)) {
            token.id = TD_NO_TOKEN;
            td_cursor_skip(cursor);
        }
        TD_TRY(list_token(lists, token, error));
    }
    return cursor->has_failed ? fail_syntax(error) : TD_OK;
}

td_status td_lists_read_vocabulary(td_token_lists *lists, td_text text, td_error *error)
{
    td_json_cursor cursor = {.at = text.data, .end = text.data + text.size};

    TD_TRY(reserve_bytes(lists, text.size, error));
    TD_TRY(read_tokens(lists, &cursor, error));
    return td_cursor_peek(&cursor) < 0 ? TD_OK : fail_syntax(error);
}

td_status td_lists_read_lines(td_token_lists *lists, td_text text, td_error *error)
{
    const size_t first = lists->byte_count;

    if (td_utf8_valid_prefix(text.data, text.size) < text.size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it is not valid UTF-8");
    }
    TD_TRY(reserve_bytes(lists, text.size, error));
    memcpy(lists->bytes + first, text.data, text.size);
    lists->byte_count += text.size;

    for (size_t start = 0, end; start < text.size; start = end + 1) {
        const char *newline = memchr(text.data + start, '\n', text.size - start);

        end = newline ? (size_t)(newline - text.data) : text.size;
        const size_t size = end - start - td_trailing_space(td_text_slice(text, start, end));
        const td_listed_token token = {
            .start = (uint32_t)(first + start), .size = (uint32_t)size, .id = next_id(lists)};

        TD_TRY(list_token(lists, token, error));
    }
    return TD_OK;
}

td_status td_lists_fill_vocabulary(td_vocabulary *vocabulary, const td_token_lists *lists,
                                   td_error *error)
{
    if (lists->token_count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the vocabulary is missing or empty");
    }
    TD_TRY(td_vocabulary_reserve(vocabulary, lists->token_count, error));
    for (size_t i = 0; i < lists->token_count; i++) {
        const td_listed_token token = lists->tokens[i];
        const td_text spelling = {lists->bytes + token.start, token.size};

        if (td_vocabulary_add(vocabulary, token.id, spelling, error) != TD_OK) {
            return td_error_prefix(error, "token '%.*s' of the vocabulary",
                                   (int)TD_MIN(spelling.size, 100), spelling.data);
        }
    }
    return TD_OK;
}

// ---- Merges ----

static td_status list_merge(td_token_lists *lists, td_listed_merge merge, td_error *error)
{
    if (merge.left_size == 0 || merge.right_size == 0) {
        return fail_merge(lists, error);
    }
    if (!td_reserve(&lists->merges, &lists->merge_capacity, lists->merge_count + 1, sizeof merge)) {
        return td_fail_memory(error);
    }
    lists->merges[lists->merge_count++] = merge;
    return TD_OK;
}

// Lists the last `size` bytes, which are two spellings with a space between them.
static td_status list_spaced_merge(td_token_lists *lists, size_t size, td_error *error)
{
    char *left = lists->bytes + lists->byte_count - size;
    char *space = memchr(left, ' ', size);
    const size_t right_size = space ? size - (size_t)(space - left) - 1 : 0;

    if (!space || memchr(space + 1, ' ', right_size)) {
        return fail_merge(lists, error);
    }
    memmove(space, space + 1, right_size);
    lists->byte_count--;
    return list_merge(lists,
                      (td_listed_merge){(uint32_t)(left - lists->bytes), (uint32_t)(space - left),
                                        (uint32_t)right_size},
                      error);
}

td_status td_lists_add_merge(td_token_lists *lists, td_text line, td_error *error)
{
    if (td_utf8_valid_prefix(line.data, line.size) < line.size) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it is not valid UTF-8");
    }
    TD_TRY(reserve_bytes(lists, line.size, error));
    memcpy(lists->bytes + lists->byte_count, line.data, line.size);
    lists->byte_count += line.size;
    return list_spaced_merge(lists, line.size, error);
}

// A merge is a pair of spellings, or one string with a space between them.
static td_status read_merge(td_token_lists *lists, td_json_cursor *cursor, td_error *error)
{
    td_listed_merge merge = {.start = (uint32_t)lists->byte_count};

    if (!td_cursor_take(cursor, '[')) {
        return take_string(&merge.left_size, lists, cursor)
                   ? list_spaced_merge(lists, merge.left_size, error)
                   : fail_merge(lists, error);
    }
    return take_string(&merge.left_size, lists, cursor) && td_cursor_take(cursor, ',') &&
                   take_string(&merge.right_size, lists, cursor) && td_cursor_take(cursor, ']')
               ? list_merge(lists, merge, error)
               : fail_merge(lists, error);
}

static td_status read_merges(td_token_lists *lists, td_json_cursor *cursor, td_error *error)
{
    lists->merge_count = 0;
    for (bool more = td_cursor_enter(cursor, '['); more; more = td_cursor_next(cursor, ']')) {
        TD_TRY(read_merge(lists, cursor, error));
    }
    return cursor->has_failed ? fail_syntax(error) : TD_OK;
}

// ---- A tokenizer.json ----

typedef struct {
    td_token_lists *lists;
    td_json_cursor cursor;
    char *rest; // the file without the lists' content
    size_t rest_size;
    const char *copied; // the end of what `rest` has so far
} reader;

static void copy_up_to(reader *self, const char *end)
{
    memcpy(self->rest + self->rest_size, self->copied, (size_t)(end - self->copied));
    self->rest_size += (size_t)(end - self->copied);
}

static bool is_key(td_text key, const char *name)
{
    return key.size == strlen(name) && memcmp(key.data, name, key.size) == 0;
}

typedef td_status list_reader(td_token_lists *lists, td_json_cursor *cursor, td_error *error);

// The reader for a member of the model, or NULL.
static list_reader *reader_of(td_text key, int opening)
{
    if (is_key(key, "vocab")) {
        return opening == '{' ? read_tokens : opening == '[' ? read_scored_tokens : NULL;
    }
    return is_key(key, "merges") && opening == '[' ? read_merges : NULL;
}

static td_status read_object(reader *self, bool is_model, td_error *error)
{
    td_json_cursor *cursor = &self->cursor;

    for (bool more = td_cursor_enter(cursor, '{'); more; more = td_cursor_next(cursor, '}')) {
        td_text key = {self->lists->bytes + self->lists->byte_count, 0};

        if (!td_cursor_string((char *)key.data, &key.size, cursor) ||
            !td_cursor_take(cursor, ':')) {
            return fail_syntax(error);
        }
        const int opening = td_cursor_peek(cursor);
        list_reader *read_list = is_model ? reader_of(key, opening) : NULL;

        if (read_list) {
            copy_up_to(self, cursor->at + 1);
            TD_TRY(read_list(self->lists, cursor, error));
            self->copied = cursor->at - 1;
        } else if (!is_model && is_key(key, "model") && opening == '{') {
            TD_TRY(read_object(self, true, error));
        } else {
            td_cursor_skip(cursor);
        }
    }
    return cursor->has_failed ? fail_syntax(error) : TD_OK;
}

static td_status read_tokenizer(reader *self, json_t **rest, td_error *error)
{
    json_error_t cause;

    TD_TRY(read_object(self, false, error));
    copy_up_to(self, self->cursor.end);

    const td_status status =
        td_json_parse_python(rest, (td_text){self->rest, self->rest_size}, 0, &cause);
    return status == TD_OK              ? TD_OK
           : status == TD_OUT_OF_MEMORY ? td_fail_memory(error)
                                        : fail_syntax(error);
}

td_status td_lists_read_tokenizer(td_token_lists *lists, json_t **rest, td_text text,
                                  td_error *error)
{
    TD_TRY(reserve_bytes(lists, text.size, error));

    reader self = {
        .lists = lists,
        .cursor = {.at = text.data, .end = text.data + text.size},
        .rest = td_alloc_raw(text.size, 1),
        .copied = text.data,
    };
    const td_status status = self.rest ? read_tokenizer(&self, rest, error) : td_fail_memory(error);

    td_free(self.rest);
    return status;
}

void td_lists_free(td_token_lists *lists)
{
    td_free(lists->bytes);
    td_free(lists->tokens);
    td_free(lists->merges);
}
