// Collects tokens, and turns the bytes that each came from into an offset in characters.
#include "engine/text/encoding.h"

#include "engine/text/vocabulary.h"
#include "proto/core/alloc.h"

#define MOST_TEMPLATE_TOKENS (2 * TD_COUNT((td_template_ids){0}.ids))

td_status td_template_add(td_template_ids *side, int64_t id, td_error *error)
{
    if (id < 0 || id > TD_MAX_TOKEN_ID) {
        return td_fail(error, TD_INVALID_ARGUMENT, "it adds a token that has no id");
    }
    if (side->count == TD_COUNT(side->ids)) {
        return td_fail(error, TD_UNSUPPORTED, "it adds more than %zu tokens on a side of the text",
                       side->count);
    }
    side->ids[side->count++] = (int32_t)id;
    return TD_OK;
}

// ---- Memory ----
// The arrays start with room for ordinary text, and grow only once, to the most that is possible.

static size_t first_capacity(size_t text_size)
{
    return text_size / 3 + MOST_TEMPLATE_TOKENS;
}

uint64_t td_encoder_memory_bound(size_t text_size, uint64_t most_tokens, bool offsets)
{
    const uint64_t most = most_tokens + MOST_TEMPLATE_TOKENS;

    // One array at a time is copied as it grows.
    return most * (sizeof(int32_t) + (offsets ? sizeof(td_offset) : 0)) +
           first_capacity(text_size) * (offsets ? sizeof(td_offset) : sizeof(int32_t));
}

static td_status resize(td_encoder *self, size_t capacity)
{
    int32_t *ids = td_resize(self->result.ids, capacity, sizeof *ids);

    if (!ids) {
        return td_fail_memory(self->error);
    }
    self->result.ids = ids;
    if (self->options.offsets) {
        td_offset *offsets = td_resize(self->result.offsets, capacity, sizeof *offsets);
        if (!offsets) {
            return td_fail_memory(self->error);
        }
        self->result.offsets = offsets;
    }
    self->capacity = capacity;
    return TD_OK;
}

static td_status grow(td_encoder *self)
{
    const size_t most = self->most_tokens + MOST_TEMPLATE_TOKENS;

    if (self->capacity >= most) {
        return td_fail(self->error, TD_INTERNAL, "a stage of the tokenizer understates its growth");
    }
    return resize(self, most);
}

// ---- Offsets ----

// The index of the character that holds a byte. Tokens come in order, or nearly, so the cursor
// crosses the text about once.
static uint32_t character_at(td_encoder *self, size_t position)
{
    const char *text = self->text.data;
    uint32_t characters = self->characters;
    size_t cursor = self->cursor;

    for (; cursor <= position; cursor++) {
        characters += !td_is_continuation(text[cursor]);
    }
    for (; cursor > position + 1; cursor--) {
        characters -= !td_is_continuation(text[cursor - 1]);
    }
    self->cursor = cursor;
    self->characters = characters;
    return characters - 1;
}

// A token of bytes loses only plain spaces, and any other loses all white space.
static td_offset trimmed(const td_encoder *self, td_offset offset, td_text token, bool is_bytes)
{
    const bool is_first = self->result.count == self->result.prefix_count || offset.start == 0;
    uint32_t leading = 0;
    uint32_t trailing = 0;

    if (is_bytes) {
        while (leading < token.size && token.data[leading] == ' ') {
            leading++;
        }
        while (trailing < token.size && token.data[token.size - 1 - trailing] == ' ') {
            trailing++;
        }
    } else {
        leading = (uint32_t)td_count_characters(td_text_slice(token, 0, td_leading_space(token)));
        trailing = (uint32_t)td_count_characters(
            td_text_slice(token, token.size - td_trailing_space(token), token.size));
    }
    if (!(is_first && leading == 1 && self->template->keeps_first_space)) {
        offset.start = TD_MIN(offset.start + leading, offset.end);
    }
    if (trailing <= offset.end) {
        offset.end = TD_MAX(offset.end - trailing, offset.start);
    }
    return offset;
}

// ---- Tokens ----

td_status td_emit(td_encoder *encoder, int32_t id, const td_segment *segment, size_t start,
                  size_t end, bool is_bytes)
{
    td_encoding *result = &encoder->result;

    if (result->count == encoder->capacity) {
        TD_TRY(grow(encoder));
    }
    if (result->offsets) {
        td_offset offset = {td_origin(segment, start), td_origin(segment, end - 1)};

        if (!encoder->is_ascii) {
            offset.start = character_at(encoder, offset.start);
            offset.end = character_at(encoder, offset.end);
        }
        offset.end++;
        if (encoder->template->trims_offsets) {
            offset = trimmed(encoder, offset, td_text_slice(segment->text, start, end), is_bytes);
        }
        result->offsets[result->count] = offset;
    }
    result->ids[result->count++] = id;
    return TD_OK;
}

// Gives the arrays room for exactly `spare` more tokens after those of a template.
static td_status add_template(td_encoder *self, const td_template_ids *side, bool is_wanted,
                              size_t spare)
{
    td_encoding *result = &self->result;
    const size_t count = is_wanted ? side->count : 0;

    TD_TRY(resize(self, result->count + count + spare));
    for (size_t i = 0; i < count; i++) {
        if (result->offsets) {
            result->offsets[result->count] = (td_offset){0};
        }
        result->ids[result->count++] = side->ids[i];
    }
    return TD_OK;
}

td_status td_encoder_begin(td_encoder *encoder)
{
    TD_TRY(add_template(encoder, &encoder->template->prefix, encoder->options.prefix,
                        first_capacity(encoder->text.size) - MOST_TEMPLATE_TOKENS / 2));
    encoder->result.prefix_count = encoder->result.count;
    return TD_OK;
}

td_status td_encoder_end(td_encoder *encoder)
{
    return add_template(encoder, &encoder->template->suffix, encoder->options.suffix, 0);
}
