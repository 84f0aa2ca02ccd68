// The memory of one received message. All on the loop's thread.
//
// A large message has a mapping of its own, which grows without a copy. New pages cost more than
// the bytes that fill them, so the mapping is then kept for a second, as a spare for the next.
#ifndef TD_SERVER_MESSAGE_BUFFER_H
#define TD_SERVER_MESSAGE_BUFFER_H

#include <uv.h>

#include "proto/core/base.h"

typedef struct {
    char *data;
    size_t capacity;
    size_t resident;
    uint64_t since; // by the loop's clock
} td_spare;

typedef struct {
    td_spare items[16]; // oldest first
    size_t count;
    uint64_t memory; // of those, and of the ones that buffers have borrowed
    uint64_t limit;
    uv_timer_t timer;
} td_spares;

// It starts zeroed, and may be moved.
typedef struct {
    char *data;
    size_t size;
    size_t capacity;
    td_spares *spares; // where its mapping goes; NULL while it is on the heap
    size_t borrowed;   // what was resident when it took a spare
} td_message_buffer;

void td_spares_init(td_spares *spares, uv_loop_t *loop, uint64_t limit);
void td_spares_destroy(td_spares *spares); // once the loop has stopped

// Makes room for `needed` bytes in all. `expected` only helps to choose among the spares. If memory
// is short it returns false, and the buffer is unchanged.
bool td_message_buffer_reserve(td_message_buffer *buffer, td_spares *spares, size_t needed,
                               uint64_t expected);

void td_message_buffer_free(td_message_buffer *buffer); // leaves it empty and usable

#endif
