// Cuts received bytes into messages.
#include "server/net/message_reader.h"

#include <string.h>

enum {
    LONG_PAYLOAD = 32 << 10,
    LARGEST_ROOM = 1 << 20, // the loop turns after each read, so this bounds what others wait
};

struct iovec td_message_reader_room(td_message_reader *reader)
{
    td_message_buffer *message = &reader->message;
    const uint64_t end = reader->frame.position;
    const uint64_t missing = end - TD_MIN(end, message->size);
    const size_t wanted = TD_MIN(missing, LARGEST_ROOM);

    if (message->size < LONG_PAYLOAD || missing < LONG_PAYLOAD ||
        !td_message_buffer_reserve(message, reader->spares,
                                   message->size + TD_MIN(wanted, message->size), end)) {
        return (struct iovec){0};
    }
    return (struct iovec){message->data + message->size,
                          TD_MIN(wanted, message->capacity - message->size)};
}

static bool append(td_message_reader *reader, const char *data, size_t size)
{
    td_message_buffer *message = &reader->message;

    if (!td_message_buffer_reserve(message, reader->spares, message->size + size,
                                   reader->frame.position)) {
        return false;
    }
    if (data != message->data + message->size) {
        memcpy(message->data + message->size, data, size);
    }
    message->size += size;
    return true;
}

td_status td_message_reader_fill(bool *whole, td_message_reader *reader, td_text *input,
                                 const td_frame_limits *limits, td_error *error)
{
    td_message_buffer *message = &reader->message;
    const size_t held = message->size;
    size_t length = 0;
    td_status status = TD_OK;

    // A message that starts here is scanned in place, so that those behind it are not copied too.
    if (held == 0) {
        status = td_frame_scan(&length, &reader->frame, limits, input->data, input->size, error);
    }
    if (!append(reader, input->data, length > 0 ? length : input->size)) {
        return td_fail_memory(error);
    }
    if (held > 0) {
        status =
            td_frame_scan(&length, &reader->frame, limits, message->data, message->size, error);
    }

    *whole = length > 0;
    if (*whole) {
        message->size = length;
    }
    input->data += message->size - held;
    input->size -= message->size - held;
    return status;
}
