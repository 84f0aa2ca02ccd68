// A part of a text on its way through the stages, which knows where in the caller's text each of
// its bytes came from.
#ifndef TD_TEXT_SEGMENT_H
#define TD_TEXT_SEGMENT_H

#include "engine/text/unicode.h"

typedef struct {
    td_text text;            // valid UTF-8
    const uint32_t *origins; // for each byte, a byte of the caller's text. If NULL, they follow
    size_t start;            // one another from here
} td_segment;

static inline uint32_t td_origin(const td_segment *segment, size_t at)
{
    return segment->origins ? segment->origins[at] : (uint32_t)(segment->start + at);
}

static inline td_segment td_segment_slice(const td_segment *segment, size_t start, size_t end)
{
    return (td_segment){td_text_slice(segment->text, start, end),
                        segment->origins ? segment->origins + start : NULL, segment->start + start};
}

// A segment that a stage writes. It starts zeroed, and is used again for each segment.
typedef struct {
    char *data;
    uint32_t *origins; // NULL unless they are kept
    size_t size;
    size_t capacity;
    bool keeps_origins;
} td_rewrite;

// Empties it, with room for `most` bytes. Returns false if memory is short.
bool td_rewrite_reset(td_rewrite *rewrite, size_t most);
void td_rewrite_free(td_rewrite *rewrite);

// Appends the bytes [start, end) of a segment.
void td_rewrite_copy(td_rewrite *rewrite, const td_segment *from, size_t start, size_t end);

// Appends text that stands for the character at the byte `origin` of the caller's text.
void td_rewrite_put(td_rewrite *rewrite, td_text text, uint32_t origin);
void td_rewrite_put_character(td_rewrite *rewrite, uint32_t code, uint32_t origin);

// The byte that each byte becomes. Any that is not ASCII means that a stage must look closer.
typedef struct {
    uint8_t bytes[256];
} td_ascii_map;

td_ascii_map td_ascii_map_empty(void);

// Appends what the bytes from `start` on become, up to `end` or the first that the map lacks.
// Returns where it stopped.
size_t td_rewrite_ascii(td_rewrite *rewrite, const td_segment *from, size_t start, size_t end,
                        const td_ascii_map *map);

static inline td_segment td_rewritten(const td_rewrite *rewrite)
{
    return (td_segment){.text = {rewrite->data, rewrite->size}, .origins = rewrite->origins};
}

#endif
