// Appends to a buffer.
#include "proto/core/buffer.h"

#include <assert.h>
#include <stdarg.h>
#include <stdio.h>

#include "proto/core/alloc.h"

bool td_buffer_grow(td_buffer *buffer, size_t size)
{
    buffer->failed = !td_reserve(&buffer->data, &buffer->capacity, buffer->size + size, 1);
    return !buffer->failed;
}

void td_buffer_truncate(td_buffer *buffer, size_t size)
{
    buffer->size = size;
    buffer->failed = false;
}

void td_buffer_free(td_buffer *buffer)
{
    td_free(buffer->data);
    *buffer = (td_buffer){0};
}

void td_write_format(td_buffer *out, const char *format, ...)
{
    char text[512];
    va_list arguments;

    va_start(arguments, format);
    const int size = vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    assert(size >= 0 && (size_t)size < sizeof text);
    td_buffer_append(out, text, (size_t)size);
}
