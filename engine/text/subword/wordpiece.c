// The WordPiece model. It takes the longest token that a word starts with, and then again and again
// the longest that continues it. A word that cannot be spelled so is one unknown token.
#include "engine/text/stages.h"
#include "engine/text/subword/trie.h"

typedef struct {
    const td_vocabulary *vocabulary;
    td_trie trie;
    uint32_t continuation; // the node of the prefix, such as ##, or 0 if no token has it
    int32_t unknown_id;
    size_t most_characters; // a longer word is unknown
} wordpiece;

// Returns the end of the longest token from `start` on, or `start` if there is none.
static size_t find_longest(int32_t *id, const wordpiece *self, td_text word, size_t start)
{
    uint32_t node = start == 0 ? TD_TRIE_ROOT : self->continuation;
    size_t end = start;

    for (size_t at = start; node && at < word.size; at++) {
        node = td_trie_child(&self->trie, node, word.data[at]);
        if (self->trie.nodes[node].id != TD_NO_TOKEN) {
            *id = self->trie.nodes[node].id;
            end = at + 1;
        }
    }
    return end;
}

static td_status encode(td_stage_run *run, const td_segment *segment)
{
    const wordpiece *self = run->stage->settings;
    td_encoder *encoder = run->encoder;
    const td_text word = segment->text;
    const size_t count_before = encoder->result.count;

    if (word.size > self->most_characters && td_count_characters(word) > self->most_characters) {
        return td_emit(encoder, self->unknown_id, segment, 0, word.size, false);
    }
    int32_t id = td_vocabulary_find(self->vocabulary, word);

    for (size_t start = 0, end; start < word.size; start = end) {
        TD_TRY(td_encoder_check_cancelled(encoder));
        end = start == 0 && id != TD_NO_TOKEN ? word.size : find_longest(&id, self, word, start);
        if (end == start) {
            encoder->result.count = count_before;
            return td_emit(encoder, self->unknown_id, segment, 0, word.size, false);
        }
        TD_TRY(td_emit(encoder, id, segment, start, end, false));
    }
    return TD_OK;
}

static td_status read_tables(wordpiece *self, td_pipeline *pipeline, const json_t *json,
                             td_error *error)
{
    td_text unknown;
    td_text prefix;

    TD_TRY(td_setting_text(&unknown, json, "unk_token", error));
    TD_TRY(td_setting_text(&prefix, json, "continuing_subword_prefix", error));
    TD_TRY(td_lists_fill_vocabulary(&pipeline->vocabulary, pipeline->lists, error));
    TD_TRY(td_trie_build(&self->trie, self->vocabulary, error));

    self->continuation = TD_TRIE_ROOT;
    for (size_t at = 0; self->continuation && at < prefix.size; at++) {
        self->continuation = td_trie_child(&self->trie, self->continuation, prefix.data[at]);
    }
    self->unknown_id =
        unknown.size > 0 ? td_vocabulary_find(self->vocabulary, unknown) : TD_NO_TOKEN;
    return self->unknown_id != TD_NO_TOKEN
               ? TD_OK
               : td_fail(error, TD_INVALID_ARGUMENT, "the vocabulary lacks its unk_token, '%.*s'",
                         (int)TD_MIN(unknown.size, 100), unknown.data);
}

static void free_wordpiece(void *settings)
{
    td_trie_free(&((wordpiece *)settings)->trie);
}

td_status td_read_wordpiece(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    const json_t *most = json_object_get(json, "max_input_chars_per_word");
    wordpiece settings = {
        .vocabulary = &pipeline->vocabulary,
        .most_characters = json_is_integer(most) ? (size_t)json_integer_value(most) : 100,
    };
    const td_stage stage = {
        .apply = encode, .settings = &settings, .free_settings = free_wordpiece};

    TD_TRY(td_pipeline_add(pipeline, stage, sizeof settings, error));
    return read_tables(pipeline->stages[pipeline->stage_count - 1].settings, pipeline, json, error);
}
