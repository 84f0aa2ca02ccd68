// The BPE model. A word starts as a symbol for each byte, after a ByteLevel splitter, or else for
// each character, as in SentencePiece. Then the symbols are merged.
//
// SentencePiece's vocabularies have no splitter, so a word can be the whole text. It is cut
// wherever no merge could join the two sides, which gives the same tokens with far less time and
// memory.
#include "engine/text/bpe/merges.h"
#include "engine/text/byte_alphabet.h"
#include "engine/text/hash.h"
#include "engine/text/stages.h"
#include "proto/core/alloc.h"

enum {
    JOINT_BITS = 1 << 21,
    LONG_WORD = 256, // bytes. A splitter's shorter words are not worth cutting
};

typedef struct {
    const td_vocabulary *words; // by the bytes that they have in a text
    td_vocabulary byte_words;   // those, if the spellings are in GPT-2's alphabet
    td_merges merges;
    atomic_bool *is_word; // by id: its own bytes are known to merge into it. Learned while encoding
    uint8_t *joints;      // a bit for the hash of each pair of units that meet in a merge

    int32_t byte_ids[256];     // of the units of one byte
    int32_t fallback_ids[256]; // of <0x00> to <0xFF>
    int32_t unknown_id;
    bool is_byte_level;
    bool fuses_unknown;
    bool ignores_merges; // for a word that is in the vocabulary
} bpe;

// A unit is what a word's first symbols stand for: a byte or a character.
static inline td_character unit_at(const bpe *self, const char *text)
{
    return self->is_byte_level ? (td_character){(uint8_t)text[0], 1} : td_character_at(text);
}

static inline int32_t unit_id(const bpe *self, const char *text, td_character unit)
{
    return unit.size == 1 ? self->byte_ids[unit.code]
                          : td_vocabulary_find(self->words, (td_text){text, unit.size});
}

static inline size_t joint_bit(uint32_t left, uint32_t right)
{
    return td_hash_index((uint64_t)left << 32 | right) % JOINT_BITS;
}

// ---- Encoding ----

static bool has_fallback(const bpe *self, const char *text, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        if (self->fallback_ids[(uint8_t)text[i]] == TD_NO_TOKEN) {
            return false;
        }
    }
    return true;
}

// Sets a word's first symbols, and returns how many bytes come before them. A unit that has no
// token of any kind is dropped, as in `tokenizers`, and counts as part of the symbol before it.
static size_t start_symbols(td_symbols *symbols, const bpe *self, td_text word)
{
    size_t skipped = 0;
    size_t last = 0; // the start of the last symbol
    bool is_last_unknown = false;

    for (size_t at = 0; skipped + at < word.size;) {
        const char *text = word.data + skipped + at;
        const td_character unit = unit_at(self, text);
        const int32_t id = unit_id(self, text, unit);
        const size_t end = at + unit.size;

        if (id != TD_NO_TOKEN) {
            td_symbols_set(symbols, last = at, end, id);
            is_last_unknown = false;
        } else if (has_fallback(self, text, unit.size)) {
            for (size_t i = 0; i < unit.size; i++) {
                last = at + i;
                td_symbols_set(symbols, last, last + 1, self->fallback_ids[(uint8_t)text[i]]);
            }
            is_last_unknown = false;
        } else if (self->unknown_id != TD_NO_TOKEN) {
            last = is_last_unknown && self->fuses_unknown ? last : at;
            td_symbols_set(symbols, last, end, self->unknown_id);
            is_last_unknown = true;
        } else if (at > 0) {
            td_symbols_set(symbols, last, end, symbols->ids[last]);
        } else {
            skipped += unit.size;
            continue;
        }
        at = end;
    }
    return skipped;
}

// Encodes the bytes [start, end) of a segment, which are the token `id` if they are one at all.
static td_status merge_word(td_stage_run *run, const td_segment *segment, size_t start, size_t end,
                            int32_t id)
{
    const bpe *self = run->stage->settings;
    td_symbols *symbols = run->work;

    TD_TRY(td_symbols_reserve(symbols, end - start, run->encoder->error));
    const size_t first =
        start + start_symbols(symbols, self, td_text_slice(segment->text, start, end));
    TD_TRY(td_merge_symbols(symbols, end - first, &self->merges, run->encoder));

    for (size_t at = first; at < end;) {
        const size_t next = at + (size_t)symbols->sizes[at - first];

        if (symbols->ids[at - first] == id && next - at == end - start) {
            atomic_store_explicit(&self->is_word[id], true, memory_order_relaxed);
        }
        TD_TRY(td_emit(run->encoder, symbols->ids[at - first], segment, at, next,
                       self->is_byte_level));
        at = next;
    }
    return TD_OK;
}

// Most words are one token. But the merges need not lead to a token that the vocabulary has, so
// each is merged once before it is trusted.
static inline td_status encode_word(td_stage_run *run, const td_segment *segment, size_t start,
                                    size_t end, bool is_trusted)
{
    const bpe *self = run->stage->settings;
    const int32_t id = td_vocabulary_find(self->words, td_text_slice(segment->text, start, end));

    TD_TRY(td_encoder_check_cancelled(run->encoder));
    if (id != TD_NO_TOKEN &&
        (is_trusted || atomic_load_explicit(&self->is_word[id], memory_order_relaxed))) {
        return td_emit(run->encoder, id, segment, start, end, self->is_byte_level);
    }
    return merge_word(run, segment, start, end, id);
}

// It cuts only between two units that have tokens of their own.
static td_status encode_in_parts(td_stage_run *run, const td_segment *segment)
{
    const bpe *self = run->stage->settings;
    const td_text text = segment->text;
    td_character last = unit_at(self, text.data);
    size_t start = 0;

    for (size_t at = last.size; at < text.size; at += last.size) {
        const td_character unit = unit_at(self, text.data + at);
        const size_t bit = joint_bit(last.code, unit.code);

        if (!(self->joints[bit / 8] >> bit % 8 & 1) &&
            unit_id(self, text.data + at - last.size, last) != TD_NO_TOKEN &&
            unit_id(self, text.data + at, unit) != TD_NO_TOKEN) {
            TD_TRY(encode_word(run, segment, start, at, false));
            start = at;
        }
        last = unit;
    }
    return encode_word(run, segment, start, text.size, false);
}

static td_status encode(td_stage_run *run, const td_segment *segment)
{
    const bpe *self = run->stage->settings;
    const td_text text = segment->text;

    if ((self->is_byte_level && text.size < LONG_WORD) ||
        (self->ignores_merges && td_vocabulary_find(self->words, text) != TD_NO_TOKEN)) {
        return encode_word(run, segment, 0, text.size, self->ignores_merges);
    }
    return encode_in_parts(run, segment);
}

// ---- Reading ----

static td_status check_options(const json_t *json, td_error *error)
{
    const char *refused = NULL;

    if (json_number_value(json_object_get(json, "dropout")) != 0) {
        refused = "dropout";
    } else if (json_string_length(json_object_get(json, "continuing_subword_prefix")) > 0) {
        refused = "continuing_subword_prefix";
    } else if (json_string_length(json_object_get(json, "end_of_word_suffix")) > 0) {
        refused = "end_of_word_suffix";
    }
    if (refused) {
        return td_fail(error, TD_UNSUPPORTED, "its option %s is not supported", refused);
    }
    return json_is_array(json_object_get(json, "merges"))
               ? TD_OK
               : td_fail(error, TD_INVALID_ARGUMENT, "the list of merges is missing");
}

// A spelling that is outside the alphabet is left out, as no text can reach it.
static td_status read_byte_words(td_vocabulary *words, const td_vocabulary *vocabulary,
                                 td_error *error)
{
    const td_pieces *spellings = &vocabulary->spellings;
    char *bytes = td_alloc_raw(spellings->byte_count, 1);
    td_status status =
        bytes ? td_vocabulary_reserve(words, vocabulary->count, error) : td_fail_memory(error);

    for (int32_t id = 0; (size_t)id < spellings->count && status == TD_OK; id++) {
        const td_text spelling = td_pieces_at(spellings, id);
        const td_text word = {bytes, td_spelling_bytes(bytes, spelling)};

        if (word.size > 0 && td_vocabulary_find(vocabulary, spelling) == id) {
            status = td_vocabulary_add(words, id, word, error);
        }
    }
    td_free(bytes);
    return status;
}

static td_status find_units(bpe *self, const td_vocabulary *vocabulary, const json_t *json,
                            td_error *error)
{
    const json_t *unknown = json_object_get(json, "unk_token");
    const td_text name = {json_string_value(unknown), json_string_length(unknown)};
    bool lacks_byte = false;
    bool has_any_fallback = false;

    self->unknown_id = name.size > 0 ? td_vocabulary_find(vocabulary, name) : TD_NO_TOKEN;
    td_find_fallback_ids(self->fallback_ids, vocabulary, json);
    for (int i = 0; i < 256; i++) {
        const char byte = (char)i;

        self->byte_ids[i] = td_vocabulary_find(self->words, (td_text){&byte, 1});
        lacks_byte |= self->byte_ids[i] == TD_NO_TOKEN;
        has_any_fallback |= self->fallback_ids[i] != TD_NO_TOKEN;
    }
    if (self->is_byte_level && lacks_byte && has_any_fallback) {
        return td_fail(error, TD_UNSUPPORTED,
                       "its option byte_fallback is not supported after ByteLevel");
    }
    return TD_OK;
}

// The unit that a spelling's character stands for.
static uint32_t unit_of(const bpe *self, const char *character)
{
    char byte = 0;

    if (!self->is_byte_level) {
        return td_character_at(character).code;
    }
    td_spelling_bytes(&byte, (td_text){character, td_character_at(character).size});
    return (uint8_t)byte;
}

static td_status read_merge(bpe *self, const td_pipeline *pipeline, size_t rank, td_error *error)
{
    const td_listed_merge merge = pipeline->lists->merges[rank];
    const td_text both = {pipeline->lists->bytes + merge.start, merge.left_size + merge.right_size};
    const td_text left = td_text_slice(both, 0, merge.left_size);
    const td_text right = td_text_slice(both, merge.left_size, both.size);
    const int32_t left_id = td_vocabulary_find(&pipeline->vocabulary, left);
    const int32_t right_id = td_vocabulary_find(&pipeline->vocabulary, right);
    const int32_t merged = td_vocabulary_find(&pipeline->vocabulary, both);

    if (left_id == TD_NO_TOKEN || right_id == TD_NO_TOKEN || merged == TD_NO_TOKEN) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "merge %s, of '%.*s' and '%.*s', needs a token that the vocabulary lacks",
                       td_count_text((int64_t)rank + 1).text, (int)TD_MIN(left.size, 100),
                       left.data, (int)TD_MIN(right.size, 100), right.data);
    }
    td_merges_add(&self->merges, (int32_t)rank, left_id, right_id, merged);

    const size_t bit = joint_bit(unit_of(self, right.data - td_last_character(left).size),
                                 unit_of(self, right.data));
    self->joints[bit / 8] |= (uint8_t)(1 << bit % 8);
    return TD_OK;
}

static void free_bpe(void *settings)
{
    bpe *self = settings;

    td_vocabulary_free(&self->byte_words);
    td_merges_free(&self->merges);
    td_free(self->is_word);
    td_free(self->joints);
}

static td_status read_tables(bpe *self, td_pipeline *pipeline, const json_t *json, td_error *error)
{
    td_vocabulary *vocabulary = &pipeline->vocabulary;

    TD_TRY(td_lists_fill_vocabulary(vocabulary, pipeline->lists, error));
    self->words = self->is_byte_level ? &self->byte_words : vocabulary;
    if (self->is_byte_level) {
        TD_TRY(read_byte_words(&self->byte_words, vocabulary, error));
    }
    TD_TRY(find_units(self, vocabulary, json, error));

    self->is_word = TD_NEW(atomic_bool, vocabulary->spellings.count);
    self->joints = TD_NEW(uint8_t, JOINT_BITS / 8);
    if (!self->is_word || !self->joints) {
        return td_fail_memory(error);
    }
    TD_TRY(td_merges_reserve(&self->merges, pipeline->lists->merge_count, error));
    for (size_t rank = 0; rank < pipeline->lists->merge_count; rank++) {
        TD_TRY(read_merge(self, pipeline, rank, error));
    }
    return TD_OK;
}

td_status td_read_bpe(td_pipeline *pipeline, const json_t *json, td_error *error)
{
    bpe settings = {
        .is_byte_level = pipeline->is_byte_level,
        .fuses_unknown = td_setting_flag(json, "fuse_unk", false),
        .ignores_merges = td_setting_flag(json, "ignore_merges", false),
    };
    const td_stage stage = {
        .apply = encode,
        .settings = &settings,
        .free_settings = free_bpe,
        .work_size = sizeof(td_symbols),
        .free_work = td_symbols_free,
        .work_bound = td_symbols_memory_bound,
    };

    TD_TRY(check_options(json, error));
    TD_TRY(td_pipeline_add(pipeline, stage, sizeof settings, error));
    return read_tables(pipeline->stages[pipeline->stage_count - 1].settings, pipeline, json, error);
}
