// Encoding: cuts out added tokens, splits the rest into words, and merges each word.
#include "engine/text/tokenizer.h"

#include <string.h>

#include "engine/text/tokenizer_parts.h"
#include "proto/core/alloc.h"
#include "proto/core/utf8.h"

typedef struct {
    const td_tokenizer *tokenizer;
    td_encode_options options;
    td_text text;
    td_error *error;

    td_encoding encoding;
    size_t id_capacity;
    size_t offset_capacity;

    td_word_matcher matcher;
    td_bpe_work work;
    char *spaced; // a copy of some text, after a prefix space
    size_t spaced_capacity;
    size_t cursor;       // a position in the text,
    uint32_t characters; // and how many characters start before it
} encoder;

// ---- Offsets ----

// Tokens come in order, or nearly, so the cursor crosses the text about once.
static uint32_t characters_before(encoder *self, size_t position)
{
    for (; self->cursor < position; self->cursor++) {
        self->characters += !td_is_continuation(self->text.data[self->cursor]);
    }
    for (; self->cursor > position; self->cursor--) {
        self->characters -= !td_is_continuation(self->text.data[self->cursor - 1]);
    }
    return self->characters;
}

// The characters that the bytes [start, end) touch.
static td_offset offset_of(encoder *self, size_t start, size_t end)
{
    const uint32_t first = characters_before(self, start + 1) - 1;
    return (td_offset){first, characters_before(self, end)};
}

static uint32_t count_characters(td_text text)
{
    uint32_t count = 0;

    for (size_t i = 0; i < text.size; i++) {
        count += !td_is_continuation(text.data[i]);
    }
    return count;
}

// Takes characters from both ends of the last token's offset.
static void trim_last_offset(encoder *self, uint32_t leading, uint32_t trailing)
{
    td_offset *offset = &self->encoding.offsets[self->encoding.count - 1];
    const bool is_first = self->encoding.count == 1 || offset->start == 0;

    if (!(is_first && leading == 1 && self->tokenizer->keep_first_space)) {
        offset->start = TD_MIN(offset->start + leading, offset->end);
    }
    if (trailing <= offset->end) {
        offset->end = TD_MAX(offset->end - trailing, offset->start);
    }
}

// A piece of a word loses only plain spaces.
static void trim_piece(encoder *self, td_text piece)
{
    uint32_t leading = 0;
    uint32_t trailing = 0;

    while (leading < piece.size && piece.data[leading] == ' ') {
        leading++;
    }
    while (trailing < piece.size && piece.data[piece.size - 1 - trailing] == ' ') {
        trailing++;
    }
    trim_last_offset(self, leading, trailing);
}

// An added token loses any white space.
static void trim_added(encoder *self, td_text token)
{
    const td_text leading = td_text_slice(token, 0, td_leading_space(token));
    const td_text trailing =
        td_text_slice(token, token.size - td_trailing_space(token), token.size);

    trim_last_offset(self, count_characters(leading), count_characters(trailing));
}

// ---- Tokens ----

// Appends a token that covers the bytes [start, end) of the text.
static td_status emit(encoder *self, int32_t id, size_t start, size_t end)
{
    td_encoding *encoding = &self->encoding;
    const size_t count = encoding->count + 1;

    if (!td_reserve(&encoding->ids, &self->id_capacity, count, sizeof(int32_t))) {
        return td_fail_memory(self->error);
    }
    if (self->options.offsets) {
        if (!td_reserve(&encoding->offsets, &self->offset_capacity, count, sizeof(td_offset))) {
            return td_fail_memory(self->error);
        }
        encoding->offsets[encoding->count] = end > 0 ? offset_of(self, start, end) : (td_offset){0};
    }
    encoding->ids[encoding->count++] = id;
    return TD_OK;
}

static bool trims(const encoder *self)
{
    return self->options.offsets && self->tokenizer->trim_offsets;
}

// Encodes `words`, which are `prefix` added spaces, 0 or 1, and then the text from `origin`. An
// added space counts as part of the character that follows it.
static td_status encode_words(encoder *self, td_text words, size_t origin, size_t prefix)
{
    const td_tokenizer *tokenizer = self->tokenizer;
    const atomic_bool *cancelled = self->options.cancelled;

    for (size_t at = 0; at < words.size;) {
        td_text word = td_text_slice(words, at, words.size);

        if (atomic_load_explicit(cancelled, memory_order_relaxed)) {
            return td_fail(self->error, TD_CANCELLED, "the call was cancelled");
        }
        if (tokenizer->split_words) {
            TD_TRY(td_word_length(&word.size, &self->matcher, word, self->error));
        }
        TD_TRY(td_bpe_encode(&self->work, &tokenizer->bpe, word, cancelled, self->error));

        for (size_t i = 0; i < word.size; i = self->work.symbols[i].end) {
            const td_symbol *symbol = &self->work.symbols[i];
            const size_t start = TD_MAX(at + i, prefix) - prefix;
            const size_t end = TD_MAX(at + symbol->end - prefix, 1);

            TD_TRY(emit(self, symbol->id, origin + start, origin + end));
            if (trims(self)) {
                trim_piece(self, td_text_slice(word, i, symbol->end));
            }
        }
        at += word.size;
    }
    return TD_OK;
}

// Encodes the bytes [start, end) of the text, which hold no added token.
static td_status encode_plain(encoder *self, size_t start, size_t end)
{
    const td_text text = td_text_slice(self->text, start, end);

    if (!self->tokenizer->add_prefix_space || text.data[0] == ' ') {
        return encode_words(self, text, start, 0);
    }
    if (!td_reserve(&self->spaced, &self->spaced_capacity, text.size + 1, 1)) {
        return td_fail_memory(self->error);
    }
    self->spaced[0] = ' ';
    memcpy(self->spaced + 1, text.data, text.size);
    return encode_words(self, (td_text){self->spaced, text.size + 1}, start, 1);
}

// Encodes the bytes [start, end) of the text, which hold no added token of an earlier pass.
static td_status encode_range(encoder *self, int pass, size_t start, size_t end)
{
    if (start >= end) {
        return TD_OK;
    }
    if (pass == TD_ADDED_PASSES) {
        return encode_plain(self, start, end);
    }

    td_added_search search = {
        .added = &self->tokenizer->added[pass],
        .matcher = &self->matcher,
        .text = td_text_slice(self->text, start, end),
        .special = self->options.special && !self->tokenizer->splits_special_tokens,
    };
    size_t done = start;

    while (td_added_search_next(&search)) {
        TD_TRY(encode_range(self, pass + 1, done, start + search.start));
        done = start + search.end;
        TD_TRY(emit(self, search.id, start + search.start, done));
        if (trims(self)) {
            trim_added(self, td_text_slice(search.text, search.start, search.end));
        }
    }
    return encode_range(self, pass + 1, done, end);
}

static td_status check_text(td_text text, td_error *error)
{
    if (text.size >= UINT32_MAX) {
        return td_fail(error, TD_TOO_LARGE, "the text has %s, and the limit is 4 GiB",
                       td_bytes_text(text.size).text);
    }
    const size_t valid = td_utf8_valid_prefix(text.data, text.size);
    if (valid < text.size) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the text is not valid UTF-8: byte %zu is 0x%02X", valid,
                       (uint8_t)text.data[valid]);
    }
    return TD_OK;
}

static td_status emit_template(encoder *self, const td_template_ids *side, bool is_wanted)
{
    for (size_t i = 0; is_wanted && i < side->count; i++) {
        TD_TRY(emit(self, side->ids[i], 0, 0));
    }
    return TD_OK;
}

// The arrays exist even for an empty text, as NULL offsets mean that none were asked for.
static td_status encode_text(encoder *self)
{
    const size_t guess = self->text.size / 4 + 1;

    if (!td_reserve(&self->encoding.ids, &self->id_capacity, guess, sizeof(int32_t)) ||
        (self->options.offsets &&
         !td_reserve(&self->encoding.offsets, &self->offset_capacity, guess, sizeof(td_offset)))) {
        return td_fail_memory(self->error);
    }
    TD_TRY(emit_template(self, &self->tokenizer->prefix, self->options.prefix));
    self->encoding.prefix_count = self->encoding.count;
    TD_TRY(encode_range(self, 0, 0, self->text.size));
    TD_TRY(emit_template(self, &self->tokenizer->suffix, self->options.suffix));
    return self->matcher.lacked_memory ? td_fail_memory(self->error) : TD_OK;
}

td_status td_tokenizer_encode(td_encoding *encoding, const td_tokenizer *tokenizer, td_text text,
                              td_encode_options options, td_error *error)
{
    static const atomic_bool never = false;
    encoder self = {.tokenizer = tokenizer, .options = options, .text = text, .error = error};

    if (!options.cancelled) {
        self.options.cancelled = &never;
    }
    *encoding = (td_encoding){0};
    TD_TRY(check_text(text, error));
    TD_TRY(td_word_matcher_open(&self.matcher, &tokenizer->patterns, error));

    const td_status status = encode_text(&self);
    if (status == TD_OK) {
        *encoding = self.encoding;
    } else {
        td_free(self.encoding.ids);
        td_free(self.encoding.offsets);
    }
    td_free(self.spaced);
    td_bpe_work_free(&self.work);
    td_word_matcher_close(&self.matcher);
    return status;
}

uint64_t td_tokenizer_memory_bound(const td_tokenizer *tokenizer, size_t size, bool offsets)
{
    const uint64_t bytes = (uint64_t)size * (tokenizer->add_prefix_space ? 2 : 1) + 16;
    const uint64_t for_each_token = sizeof(int32_t) + (offsets ? sizeof(td_offset) : 0);
    const uint64_t for_each_symbol = sizeof(td_symbol) + 2 * sizeof(uint64_t);

    return bytes * (for_each_token + 1) + TD_MIN(bytes, TD_MAX_WORD_BYTES) * for_each_symbol;
}

td_tokens td_tokenizer_prefix(const td_tokenizer *tokenizer)
{
    return (td_tokens){tokenizer->prefix.ids, tokenizer->prefix.count};
}

int32_t td_tokenizer_start_token(const td_tokenizer *tokenizer)
{
    return tokenizer->start_token;
}

int32_t td_tokenizer_end_token(const td_tokenizer *tokenizer)
{
    return tokenizer->end_token;
}

td_text td_tokenizer_piece(const td_tokenizer *tokenizer, int32_t id)
{
    return td_vocabulary_piece(&tokenizer->vocabulary, id);
}

int32_t td_tokenizer_size(const td_tokenizer *tokenizer)
{
    return (int32_t)tokenizer->vocabulary.size;
}
