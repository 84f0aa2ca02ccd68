// Reads added tokens, and finds them in text as `tokenizers` does.
#include "engine/text/added.h"

#include <stdlib.h>
#include <string.h>

#include "proto/core/alloc.h"

typedef struct {
    char *content; // holds no NUL
    size_t size;
    int32_t id;
    bool special;
    bool single_word; // matches only where no word character touches it
    bool lstrip;      // absorbs the white space before it
    bool rstrip;      // and after it
} added_token;

// The settings of a stage.
typedef struct {
    added_token *tokens; // sorted by their bytes
    size_t count;
    size_t capacity;
    bool is_first_byte[256];
} token_set;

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
static const added_token *longest_prefix(const token_set *added, td_text text)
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

static bool touches_word(td_text text, size_t start, size_t end)
{
    return (start > 0 &&
            td_is_word_character(td_last_character(td_text_slice(text, 0, start)).code)) ||
           (end < text.size && td_is_word_character(td_character_at(text.data + end).code));
}

static bool may_be_special(const td_encode_options *options, const td_segment *segment,
                           size_t start, size_t end)
{
    return options->special &&
           !(options->is_plain && options->is_plain(options->context, td_origin(segment, start),
                                                    td_origin(segment, end - 1) + 1));
}

// Emits the token at `start`, if it may stand there, after passing on the text before it. `done`
// is the end of the previous token, which may have absorbed space beyond `start`.
static td_status take_token(size_t *done, td_stage_run *run, const td_segment *segment,
                            const added_token *token, size_t start)
{
    const td_text text = segment->text;
    size_t end = start + token->size;

    if ((token->special && !may_be_special(&run->encoder->options, segment, start, end)) ||
        (token->single_word && touches_word(text, start, end))) {
        return TD_OK;
    }
    if (token->lstrip) {
        start = TD_MAX(start, *done);
        start -= td_trailing_space(td_text_slice(text, *done, start));
    }
    if (token->rstrip) {
        end = TD_MAX(end, *done);
        end += td_leading_space(td_text_slice(text, end, text.size));
    }
    if (start >= end) {
        return TD_OK;
    }
    TD_TRY(td_pass_on(run, segment, TD_MIN(*done, start), start));
    *done = end;
    return td_emit(run->encoder, token->id, segment, start, end, false);
}

// It takes the leftmost token, and there the longest.
static td_status cut_out_tokens(td_stage_run *run, const td_segment *segment)
{
    const token_set *added = run->stage->settings;
    const td_text text = segment->text;
    size_t done = 0;

    for (size_t at = 0; at < text.size; at++) {
        if (!added->is_first_byte[(uint8_t)text.data[at]]) {
            continue;
        }
        const added_token *token = longest_prefix(added, td_text_slice(text, at, text.size));
        if (token) {
            TD_TRY(take_token(&done, run, segment, token, at));
            at += token->size - 1;
        }
    }
    return td_pass_on(run, segment, done, text.size);
}

// ---- Reading ----

static bool flag(const json_t *entry, const char *name)
{
    return json_is_true(json_object_get(entry, name));
}

static td_status keep_text(td_stage_run *run, const td_segment *segment)
{
    char **text = run->stage->settings;

    *text = td_format("%.*s", (int)segment->text.size, segment->text.data);
    return *text ? TD_OK : td_fail_memory(run->encoder->error);
}

// What the first `count` stages make of a token's content: a new string, or NULL for nothing.
static td_status normalize(char **text, const td_pipeline *pipeline, size_t count,
                           const char *content, td_error *error)
{
    td_encoder encoder = {.text = {content, strlen(content)}, .error = error};
    td_stage stages[TD_MAX_STAGES];

    *text = NULL;
    memcpy(stages, pipeline->stages, count * sizeof *stages);
    stages[count] = (td_stage){.apply = keep_text, .settings = text};
    return td_stages_run(stages, count + 1, &encoder);
}

// It takes `content`.
static td_status append(token_set *added, char *content, int32_t id, const json_t *entry,
                        td_error *error)
{
    if (!td_reserve(&added->tokens, &added->capacity, added->count + 1, sizeof(added_token))) {
        td_free(content);
        return td_fail_memory(error);
    }
    added->tokens[added->count++] = (added_token){
        .content = content,
        .size = strlen(content),
        .id = id,
        .special = flag(entry, "special"),
        .single_word = flag(entry, "single_word"),
        .lstrip = flag(entry, "lstrip"),
        .rstrip = flag(entry, "rstrip"),
    };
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

typedef struct {
    td_pipeline *pipeline;
    size_t normalizer_count;
    token_set sets[2]; // those that are matched before the normalizers, and after them
    int32_t next_id;
} reader;

// `tokenizers` numbers new tokens in order, from the count of the others, whatever id their
// entries state.
static td_status read_token(int32_t *id, reader *self, const char *content, const json_t *entry,
                            td_error *error)
{
    td_vocabulary *vocabulary = &self->pipeline->vocabulary;
    const bool is_normalized = flag(entry, "normalized");
    td_status status = TD_OK;
    char *text;

    TD_TRY(normalize(&text, self->pipeline, is_normalized ? self->normalizer_count : 0, content,
                     error));
    *id = td_vocabulary_find(vocabulary, (td_text){content, strlen(content)});
    if (*id == TD_NO_TOKEN) {
        const char *spelling = text ? text : content;

        while (td_pieces_at(&vocabulary->spellings, self->next_id).data) {
            self->next_id++;
        }
        *id = self->next_id;
        status = td_pieces_define(&vocabulary->spellings, *id,
                                  (td_text){spelling, strlen(spelling)}, true, error);
    }
    if (status == TD_OK && flag(entry, "special")) {
        td_pieces_mark_special(&vocabulary->spellings, *id);
    }
    if (status != TD_OK || !text) {
        td_free(text);
        return status;
    }
    return append(&self->sets[is_normalized], text, *id, entry, error);
}

static td_status read_tokens(reader *self, json_t *ids, const json_t *entries, td_error *error)
{
    TD_TRY(collect(ids, entries, error));
    for (void *item = json_object_iter(ids); item; item = json_object_iter_next(ids, item)) {
        const char *content = json_object_iter_key(item);
        int32_t id;

        if (read_token(&id, self, content, json_object_iter_value(item), error) != TD_OK) {
            return td_error_prefix(error, "added token '%.100s'", content);
        }
        if (json_object_iter_set_new(ids, item, json_integer(id)) != 0) {
            return td_fail_memory(error);
        }
    }
    return TD_OK;
}

static int by_bytes(const void *left, const void *right)
{
    const added_token *a = left;
    const added_token *b = right;
    const int order = strcmp(a->content, b->content);

    return order != 0 ? order : a->id - b->id;
}

static void free_tokens(void *settings)
{
    token_set *added = settings;

    for (size_t i = 0; i < added->count; i++) {
        td_free(added->tokens[i].content);
    }
    td_free(added->tokens);
}

// It takes the tokens.
static td_status insert_stage(td_pipeline *pipeline, size_t index, token_set *added,
                              td_error *error)
{
    td_stage stage = {
        .apply = cut_out_tokens,
        .settings = added,
        .free_settings = free_tokens,
        .cut_spacing = SIZE_MAX,
    };

    for (size_t i = 0; i < added->count; i++) {
        stage.cut_spacing = TD_MIN(stage.cut_spacing, added->tokens[i].size + 1);
    }
    qsort(added->tokens, added->count, sizeof(added_token), by_bytes);
    return td_pipeline_insert(pipeline, index, stage, sizeof *added, error);
}

td_status td_added_tokens_read(td_pipeline *pipeline, json_t *ids, const json_t *entries,
                               size_t normalizer_count, td_error *error)
{
    reader self = {
        .pipeline = pipeline,
        .normalizer_count = normalizer_count,
        .next_id = (int32_t)pipeline->vocabulary.count,
    };
    td_status status = read_tokens(&self, ids, entries, error);

    for (int set = 1; set >= 0; set--) {
        if (status == TD_OK && self.sets[set].count > 0) {
            status = insert_stage(pipeline, set > 0 ? normalizer_count : 0, &self.sets[set], error);
        } else {
            free_tokens(&self.sets[set]);
        }
    }
    return status;
}
