// Writes a segment, with the origin of each byte.
#include "engine/text/segment.h"

#include <assert.h>
#include <string.h>
#include <utf8proc.h>

#include "proto/core/alloc.h"

bool td_rewrite_reset(td_rewrite *rewrite, size_t most)
{
    rewrite->size = 0;
    if (most <= rewrite->capacity) {
        return true;
    }
    td_rewrite_free(rewrite);
    rewrite->data = td_resize(NULL, most, 1);
    rewrite->origins = rewrite->keeps_origins ? td_resize(NULL, most, sizeof(uint32_t)) : NULL;

    const bool has_room = rewrite->data && (rewrite->origins || !rewrite->keeps_origins);
    rewrite->capacity = has_room ? most : 0;
    return has_room;
}

void td_rewrite_free(td_rewrite *rewrite)
{
    td_free(rewrite->data);
    td_free(rewrite->origins);
}

// Returns the place of the new bytes' origins, or NULL if they are not kept.
static uint32_t *append(td_rewrite *rewrite, td_text text)
{
    const size_t start = rewrite->size;

    assert(text.size <= rewrite->capacity - start); // or the stage understates its growth
    memcpy(rewrite->data + start, text.data, text.size);
    rewrite->size += text.size;
    return rewrite->origins ? rewrite->origins + start : NULL;
}

void td_rewrite_copy(td_rewrite *rewrite, const td_segment *from, size_t start, size_t end)
{
    uint32_t *origins = append(rewrite, td_text_slice(from->text, start, end));

    for (size_t at = start; origins && at < end; at++) {
        origins[at - start] = td_origin(from, at);
    }
}

void td_rewrite_put(td_rewrite *rewrite, td_text text, uint32_t origin)
{
    uint32_t *origins = append(rewrite, text);

    for (size_t i = 0; origins && i < text.size; i++) {
        origins[i] = origin;
    }
}

void td_rewrite_put_character(td_rewrite *rewrite, uint32_t code, uint32_t origin)
{
    utf8proc_uint8_t bytes[4];
    const size_t size = (size_t)utf8proc_encode_char((utf8proc_int32_t)code, bytes);

    td_rewrite_put(rewrite, (td_text){(char *)bytes, size}, origin);
}

td_ascii_map td_ascii_map_empty(void)
{
    td_ascii_map map;

    memset(map.bytes, 0xFF, sizeof map.bytes);
    return map;
}

size_t td_rewrite_ascii(td_rewrite *rewrite, const td_segment *from, size_t start, size_t end,
                        const td_ascii_map *map)
{
    const uint8_t *in = (const uint8_t *)from->text.data + start;
    uint8_t *out = (uint8_t *)rewrite->data + rewrite->size;
    const size_t most = end - start;
    size_t size = 0;

    assert(most <= rewrite->capacity - rewrite->size);
#pragma GCC unroll 4
    for (; size < most; size++) {
        const uint8_t byte = map->bytes[in[size]];

        if (byte >= 0x80) {
            break;
        }
        out[size] = byte;
    }
    for (size_t i = 0; rewrite->origins && i < size; i++) {
        rewrite->origins[rewrite->size + i] = td_origin(from, start + i);
    }
    rewrite->size += size;
    return start + size;
}
