// The result of encoding a text, and the encoder that collects its tokens and their offsets.
#ifndef TD_TEXT_ENCODING_H
#define TD_TEXT_ENCODING_H

#include <stdatomic.h>

#include "engine/job.h"
#include "engine/text/segment.h"

// The caller frees both arrays with td_free.
typedef struct {
    int32_t *ids;
    td_offset *offsets; // NULL unless asked for
    size_t count;
    size_t prefix_count; // of the tokens that the template put first
} td_encoding;

typedef struct {
    bool special; // false reads special tokens, such as <|endoftext|>, as plain characters
    bool prefix;  // adds the tokens that the template puts before a text, with offsets of (0, 0)
    bool suffix;  // and those after it
    bool offsets;
    const atomic_bool *cancelled; // or NULL. Once it is set, a long text fails with TD_CANCELLED

    // If set, a special token at the bytes [start, end) is plain characters where this says so. It
    // needs `offsets`.
    bool (*is_plain)(const void *context, size_t start, size_t end);
    const void *context;
} td_encode_options;

typedef struct {
    int32_t ids[16];
    size_t count;
} td_template_ids;

// A zeroed one joins two texts with nothing, and gives the second the token type 1.
typedef struct {
    td_template_ids sides[3];  // before, between and after the texts
    size_t first_type_between; // this many of the tokens between them still have the type 0
    bool has_one_type;         // all tokens have the type 0
    bool is_unsupported;
} td_pair_template;

// What the post-processors do to an encoding.
typedef struct {
    td_template_ids prefix;
    td_template_ids suffix;
    td_pair_template pair;
    bool gives_types;       // to the model, which otherwise sees only the type 0
    bool truncates_start;   // of a text that is too long, and not its end
    bool trims_offsets;     // offsets leave out a token's leading and trailing spaces,
    bool keeps_first_space; // but for a single one at the start of the text
} td_template;

td_status td_template_add(td_template_ids *side, int64_t id, td_error *error);

// The caller sets the first part, and zeroes the rest.
typedef struct {
    td_text text;
    bool is_ascii;
    td_encode_options options;
    const td_template *template;
    uint64_t most_tokens; // that the stages can give for this text
    td_error *error;

    td_encoding result; // the caller frees its arrays, even after a failure
    size_t capacity;
    size_t cursor;       // a position in the text,
    uint32_t characters; // and how many characters start before it
} td_encoder;

td_status td_encoder_begin(td_encoder *encoder);
td_status td_encoder_end(td_encoder *encoder);
uint64_t td_encoder_memory_bound(size_t text_size, uint64_t most_tokens, bool offsets);

// Appends a token that stands for the bytes [start, end) of a segment. They need not be whole
// characters if `is_bytes`.
td_status td_emit(td_encoder *encoder, int32_t id, const td_segment *segment, size_t start,
                  size_t end, bool is_bytes);

static inline td_status td_encoder_check_cancelled(const td_encoder *encoder)
{
    const atomic_bool *cancelled = encoder->options.cancelled;

    return cancelled && atomic_load_explicit(cancelled, memory_order_relaxed)
               ? td_fail(encoder->error, TD_CANCELLED, "the call was cancelled")
               : TD_OK;
}

#endif
