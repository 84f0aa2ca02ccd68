// Cuts the bytes that a connection receives into messages. It grows only by what has arrived.
#ifndef TD_SERVER_MESSAGE_READER_H
#define TD_SERVER_MESSAGE_READER_H

#include <sys/uio.h>

#include "proto/wire/frame.h"
#include "server/message_buffer.h"

// It starts zeroed, but for `spares`.
typedef struct {
    td_spares *spares;
    td_frame frame;
    td_message_buffer message; // what has arrived of the next one
} td_message_reader;

// While a long payload arrives, this is where its next bytes belong. Bytes that are read to there
// and given to td_message_reader_fill are not copied. At other times the room has no length.
struct iovec td_message_reader_room(td_message_reader *reader);

// Moves bytes from the front of `input` to `reader->message`, up to the end of one message. If that
// makes it `whole`, the caller must take or free the message before it calls again. After a
// failure, the message holds at least its first bytes.
td_status td_message_reader_fill(bool *whole, td_message_reader *reader, td_text *input,
                                 const td_frame_limits *limits, td_error *error);

#endif
