// The Unigram model. Each token has a score, and a word is spelled with the tokens whose scores
// have the largest sum, which Viterbi's algorithm finds.
#include <math.h>
#include <string.h>

#include "engine/text/stages.h"
#include "engine/text/subword/trie.h"
#include "proto/core/alloc.h"

enum {
    UNKNOWN_PENALTY = 10, // below the lowest score
    LEAST_CAPACITY = 64,
};

typedef struct {
    const td_vocabulary *vocabulary;
    td_trie trie;
    double *scores;       // by id
    atomic_bool *is_word; // by id: it is the best spelling of itself. Learned while encoding
    size_t sum_mask;      // of a ring of sums that reaches as far as the longest token

    int32_t unknown_id;
    double unknown_score;      // for a character that no token spells
    int32_t fallback_ids[256]; // of <0x00> to <0xFF>, which may then spell it
} unigram;

// The last token of the best spelling of a word up to some byte. Later, the one that starts there.
typedef struct {
    int32_t id;
    uint32_t size; // 0 if no spelling ends here
} step;

typedef struct {
    double *sums; // of the best spellings up to each of the bytes ahead
    step *steps;
    size_t capacity;
} lattice;

// ---- Encoding ----

static td_status reserve(lattice *paths, const unigram *self, size_t size, td_error *error)
{
    if (size >= paths->capacity) {
        const size_t capacity = TD_MAX(size + 1, LEAST_CAPACITY);

        td_free(paths->sums);
        paths->sums = td_resize(NULL, self->sum_mask + 1 + capacity, sizeof(double));
        paths->capacity = paths->sums ? capacity : 0;
        if (!paths->sums) {
            return td_fail_memory(error);
        }
        paths->steps = (step *)(paths->sums + self->sum_mask + 1);
    }
    memset(paths->steps, 0, (size + 1) * sizeof(step));
    return TD_OK;
}

// Of equal sums, the one that is offered first stays.
static inline void offer(lattice *paths, const unigram *self, size_t end, step last, double sum)
{
    double *best = &paths->sums[end & self->sum_mask];

    if (paths->steps[end].size == 0 || sum > *best) {
        paths->steps[end] = last;
        *best = sum;
    }
}

static td_status find_paths(lattice *paths, const unigram *self, td_text word, td_encoder *encoder)
{
    paths->sums[0] = 0;
    for (size_t start = 0; start < word.size;) {
        const uint32_t first_size = td_character_at(word.data + start).size;
        const double sum = paths->sums[start & self->sum_mask];
        uint32_t node = TD_TRIE_ROOT;
        bool is_known = false;

        for (size_t at = start;
             at < word.size && (node = td_trie_child(&self->trie, node, word.data[at])); at++) {
            const step next = {self->trie.nodes[node].id, (uint32_t)(at + 1 - start)};

            if (next.id != TD_NO_TOKEN) {
                offer(paths, self, at + 1, next, sum + self->scores[next.id]);
                is_known |= next.size == first_size;
            }
        }
        if (!is_known) {
            offer(paths, self, start + first_size, (step){self->unknown_id, first_size},
                  sum + self->unknown_score);
        }
        start += first_size;
        TD_TRY(td_encoder_check_cancelled(encoder));
    }
    return TD_OK;
}

// Moves each step of the best path from its end to its start, and joins unknown neighbours.
static void reverse_path(step *steps, size_t size, int32_t unknown_id)
{
    step last = steps[size];

    for (size_t end = size; end > 0;) {
        const size_t start = end - last.size;
        const step before = steps[start];

        if (start > 0 && last.id == unknown_id && before.id == unknown_id) {
            last.size += before.size;
            continue;
        }
        steps[start] = last;
        last = before;
        end = start;
    }
}

// As in `tokenizers`, each byte's token has the offsets of the whole run.
static td_status emit_unknown(td_stage_run *run, const td_segment *segment, size_t start,
                              size_t end)
{
    const unigram *self = run->stage->settings;
    const uint8_t *bytes = (const uint8_t *)segment->text.data;
    const int32_t id =
        td_vocabulary_find(self->vocabulary, td_text_slice(segment->text, start, end));
    bool has_fallback = id == TD_NO_TOKEN;

    for (size_t at = start; has_fallback && at < end; at++) {
        has_fallback = self->fallback_ids[bytes[at]] != TD_NO_TOKEN;
    }
    if (!has_fallback) {
        return td_emit(run->encoder, id == TD_NO_TOKEN ? self->unknown_id : id, segment, start, end,
                       false);
    }
    for (size_t at = start; at < end; at++) {
        TD_TRY(td_emit(run->encoder, self->fallback_ids[bytes[at]], segment, start, end, false));
    }
    return TD_OK;
}

static td_status encode(td_stage_run *run, const td_segment *segment)
{
    const unigram *self = run->stage->settings;
    const td_text word = segment->text;
    const int32_t id = td_vocabulary_find(self->vocabulary, word);
    lattice *paths = run->work;

    if (id != TD_NO_TOKEN && atomic_load_explicit(&self->is_word[id], memory_order_relaxed)) {
        TD_TRY(td_encoder_check_cancelled(run->encoder));
        return td_emit(run->encoder, id, segment, 0, word.size, false);
    }
    TD_TRY(reserve(paths, self, word.size, run->encoder->error));
    TD_TRY(find_paths(paths, self, word, run->encoder));
    reverse_path(paths->steps, word.size, self->unknown_id);

    if (id != TD_NO_TOKEN && paths->steps[0].size == word.size) {
        atomic_store_explicit(&self->is_word[id], true, memory_order_relaxed);
    }
    for (size_t at = 0; at < word.size; at += paths->steps[at].size) {
        const step next = paths->steps[at];

        TD_TRY(next.id == self->unknown_id
                   ? emit_unknown(run, segment, at, at + next.size)
                   : td_emit(run->encoder, next.id, segment, at, at + next.size, false));
    }
    return TD_OK;
}

static void free_lattice(void *work)
{
    td_free(((lattice *)work)->sums);
}

static uint64_t lattice_bound(uint64_t size)
{
    return (2 * TD_MAX_TRIE_DEPTH + LEAST_CAPACITY + size) * sizeof(step);
}

// ---- Reading ----

static td_status read_tables(unigram *self, td_pipeline *pipeline, const json_t *json,
                             td_error *error)
{
    const td_token_lists *lists = pipeline->lists;
    const json_t *unknown = json_object_get(json, "unk_id");
    double lowest = INFINITY;

    if (!json_is_array(json_object_get(json, "vocab"))) {
        return td_fail(error, TD_INVALID_ARGUMENT, "its vocab is not a list of tokens with scores");
    }
    if (!json_is_integer(unknown)) {
        return td_fail(error, TD_UNSUPPORTED, "it is not supported without an unk_id");
    }
    if ((uint64_t)json_integer_value(unknown) >= lists->token_count) {
        return td_fail(error, TD_INVALID_ARGUMENT, "its unk_id is not in the vocabulary");
    }
    TD_TRY(td_lists_fill_vocabulary(&pipeline->vocabulary, lists, error));
    TD_TRY(td_trie_build(&self->trie, self->vocabulary, error));

    self->scores = TD_NEW(double, lists->token_count);
    self->is_word = TD_NEW(atomic_bool, lists->token_count);
    if (!self->scores || !self->is_word) {
        return td_fail_memory(error);
    }
    for (size_t id = 0; id < lists->token_count; id++) {
        self->scores[id] = lists->tokens[id].score;
        lowest = fmin(lowest, self->scores[id]);
    }
    self->sum_mask = 7; // a character has up to 4 bytes
    while (self->sum_mask < self->trie.depth) {
        self->sum_mask = 2 * self->sum_mask + 1;
    }
    self->unknown_id = (int32_t)json_integer_value(unknown);
    self->unknown_score = lowest - UNKNOWN_PENALTY;
    td_find_fallback_ids(self->fallback_ids, self->vocabulary, json);
    return TD_OK;
}

static void free_unigram(void *settings)
{
    unigram *self = settings;

    td_trie_free(&self->trie);
    td_free(self->scores);
    td_free(self->is_word);
}

td_status td_read_unigram(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    unigram settings = {.vocabulary = &pipeline->vocabulary};
    const td_stage stage = {
        .apply = encode,
        .settings = &settings,
        .free_settings = free_unigram,
        .work_size = sizeof(lattice),
        .free_work = free_lattice,
        .work_bound = lattice_bound,
    };

    TD_TRY(td_pipeline_add(pipeline, stage, sizeof settings, error));
    return read_tables(pipeline->stages[pipeline->stage_count - 1].settings, pipeline, json, error);
}
