// Reads added tokens, and finds them in text as `tokenizers` does.
#include "engine/text/added.h"

#include <stdlib.h>
#include <string.h>

#include "proto/core/alloc.h"

typedef struct td_added_token {
    char *content; // holds no NUL
    size_t size;
    int32_t id;
    bool special;
    bool single_word; // matches only where no word character touches it
    bool lstrip;      // absorbs the white space before it
    bool rstrip;      // and after it
} added_token;

// ---- Reading ----

static bool flag(const json_t *entry, const char *name)
{
    return json_is_true(json_object_get(entry, name));
}

static td_status append(td_added_tokens *added, const char *content, int32_t id,
                        const json_t *entry, td_error *error)
{
    if (!td_reserve(&added->tokens, &added->capacity, added->count + 1, sizeof(added_token))) {
        return td_fail_memory(error);
    }
    const added_token token = {
        .content = td_format("%s", content),
        .size = strlen(content),
        .id = id,
        .special = flag(entry, "special"),
        .single_word = flag(entry, "single_word"),
        .lstrip = flag(entry, "lstrip"),
        .rstrip = flag(entry, "rstrip"),
    };
    if (!token.content) {
        return td_fail_memory(error);
    }
    added->tokens[added->count++] = token;
    added->is_first_byte[(uint8_t)content[0]] = true;
    return TD_OK;
}

// Maps each content to its last entry, in the order of their first.
static td_status collect(json_t *by_content, const json_t *entries, td_error *error)
{
    for (size_t i = 0; i < json_array_size(entries); i++) {
        json_t *entry = json_array_get(entries, i);
        const char *content = json_string_value(json_object_get(entry, "content"));

        // A token that was special once stays so.
        if (flag(json_object_get(by_content, content), "special") &&
            json_object_set_new(entry, "special", json_true()) != 0) {
            return td_fail_memory(error);
        }
        if (content[0] && json_object_set(by_content, content, entry) != 0) {
            return td_fail_memory(error);
        }
    }
    return TD_OK;
}

// `tokenizers` numbers new tokens in order, from the count of the others, whatever id their
// entries state.
static td_status number(td_added_tokens passes[TD_ADDED_PASSES], td_vocabulary *vocabulary,
                        json_t *by_content, const json_t *spellings, td_error *error)
{
    int64_t next_id = (int64_t)json_object_size(spellings);
    const char *content;
    json_t *entry;

    json_object_foreach (by_content, content, entry) {
        while (td_vocabulary_piece(vocabulary, (int32_t)next_id).data) {
            next_id++;
        }
        const json_t *known = json_object_get(spellings, content);
        const int64_t id = known ? json_integer_value(known) : next_id;
        const td_text text = {content, strlen(content)};

        if (!known && td_vocabulary_define(vocabulary, id, text, error) != TD_OK) {
            return td_error_prefix(error, "added token '%.100s'", content);
        }
        TD_TRY(append(&passes[flag(entry, "normalized")], content, (int32_t)id, entry, error));
    }
    return TD_OK;
}

static int by_bytes(const void *left, const void *right)
{
    return strcmp(((const added_token *)left)->content, ((const added_token *)right)->content);
}

td_status td_added_tokens_read(td_added_tokens passes[TD_ADDED_PASSES], td_vocabulary *vocabulary,
                               const json_t *entries, const json_t *spellings, td_error *error)
{
    json_t *by_content = json_object();
    td_status status = by_content ? collect(by_content, entries, error) : td_fail_memory(error);

    if (status == TD_OK) {
        status = number(passes, vocabulary, by_content, spellings, error);
    }
    json_decref(by_content);
    for (int pass = 0; pass < TD_ADDED_PASSES; pass++) {
        if (passes[pass].count > 0) {
            qsort(passes[pass].tokens, passes[pass].count, sizeof(added_token), by_bytes);
        }
    }
    return status;
}

void td_added_tokens_free(td_added_tokens *added)
{
    for (size_t i = 0; i < added->count; i++) {
        td_free(added->tokens[i].content);
    }
    td_free(added->tokens);
}

int32_t td_added_tokens_find(const td_added_tokens passes[TD_ADDED_PASSES], const char *content)
{
    for (int pass = 0; pass < TD_ADDED_PASSES; pass++) {
        for (size_t i = 0; i < passes[pass].count; i++) {
            if (strcmp(passes[pass].tokens[i].content, content) == 0) {
                return passes[pass].tokens[i].id;
            }
        }
    }
    return TD_NO_TOKEN;
}

// ---- Searching ----

// Among tokens that share their first `depth` bytes, the first whose next byte is at least `byte`.
static const added_token *lower_bound(const added_token *first, const added_token *last,
                                      size_t depth, int byte)
{
    while (first < last) {
        const added_token *middle = first + (last - first) / 2;
        if ((uint8_t)middle->content[depth] < byte) {
            first = middle + 1;
        } else {
            last = middle;
        }
    }
    return first;
}

// The longest token that `text` starts with, or NULL.
static const added_token *longest_prefix(const td_added_tokens *added, td_text text)
{
    const added_token *first = added->tokens;
    const added_token *last = first + added->count;
    const added_token *longest = NULL;

    for (size_t depth = 0; depth < text.size && text.data[depth] && first < last; depth++) {
        const int byte = (uint8_t)text.data[depth];
        first = lower_bound(first, last, depth, byte);
        last = lower_bound(first, last, depth, byte + 1);
        if (first < last && first->size == depth + 1) {
            longest = first;
        }
    }
    return longest;
}

// Takes the token at `start` as the search's result, if it may stand there.
static bool accept(td_added_search *search, const added_token *token, size_t start)
{
    const td_text text = search->text;
    size_t end = start + token->size;

    if (token->special && !search->special) {
        return false;
    }
    if (token->single_word &&
        (td_ends_in_word(search->matcher, td_text_slice(text, 0, start)) ||
         td_starts_in_word(search->matcher, td_text_slice(text, end, text.size)))) {
        return false;
    }
    // The previous token, which ends at search->end, may have absorbed space beyond `start`.
    if (token->lstrip) {
        start = TD_MAX(start, search->end);
        start -= td_trailing_space(td_text_slice(text, search->end, start));
    }
    if (token->rstrip) {
        end = TD_MAX(end, search->end);
        end += td_leading_space(td_text_slice(text, end, text.size));
    }
    if (start >= end) {
        return false;
    }
    search->id = token->id;
    search->start = start;
    search->end = end;
    return true;
}

bool td_added_search_next(td_added_search *search)
{
    const td_added_tokens *added = search->added;
    const td_text text = search->text;
    size_t at = search->resume;

    while (added->count > 0 && at < text.size) {
        const added_token *token = added->is_first_byte[(uint8_t)text.data[at]]
                                       ? longest_prefix(added, td_text_slice(text, at, text.size))
                                       : NULL;
        if (token && accept(search, token, at)) {
            search->resume = at + token->size;
            return true;
        }
        at += token ? token->size : 1;
    }
    return false;
}
