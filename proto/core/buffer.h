// A growing run of bytes, and the writing of text to it.
#ifndef TD_CORE_BUFFER_H
#define TD_CORE_BUFFER_H

#include <string.h>

#include "proto/core/base.h"

// It starts zeroed, and may be moved. When memory runs out it sets `failed` and takes nothing
// more, so that a caller writes a whole message and checks once.
typedef struct {
    char *data;
    size_t size;
    size_t capacity;
    bool failed;
} td_buffer;

void td_buffer_truncate(td_buffer *buffer, size_t size); // also clears `failed`
void td_buffer_free(td_buffer *buffer);                  // leaves it empty and usable

bool td_buffer_grow(td_buffer *buffer, size_t size); // the slow part of the next

// Makes room for `size` more bytes, or returns false. A caller may write them from td_buffer_end
// on, and then says where it stopped.
static inline bool td_buffer_reserve(td_buffer *buffer, size_t size)
{
    return !buffer->failed &&
           (size <= buffer->capacity - buffer->size || td_buffer_grow(buffer, size));
}

static inline char *td_buffer_end(const td_buffer *buffer)
{
    return buffer->data + buffer->size;
}

static inline void td_buffer_end_at(td_buffer *buffer, const char *end)
{
    buffer->size = (size_t)(end - buffer->data);
}

// It is inline as most pieces are a byte or two, which take longer to pass than to copy.
static inline void td_buffer_append(td_buffer *buffer, const void *data, size_t size)
{
    if (size > 0 && td_buffer_reserve(buffer, size)) {
        memcpy(td_buffer_end(buffer), data, size);
        buffer->size += size;
    }
}

static inline void td_write(td_buffer *out, const char *string)
{
    td_buffer_append(out, string, strlen(string));
}

// What it makes must be shorter than 512 bytes, so a user's text is never an argument.
__attribute__((format(printf, 2, 3))) void td_write_format(td_buffer *out, const char *format, ...);

#endif
