// A socket that carries whole messages. It reads whenever a write would block, so that a deep
// pipeline cannot deadlock against a daemon that waits for its replies to be read.
#ifndef TD_CLIENT_CHANNEL_H
#define TD_CLIENT_CHANNEL_H

#include "clients/c/tensord.h"
#include "clients/c/tls.h"
#include "proto/wire/address.h"
#include "proto/wire/frame.h"
#include "proto/wire/pack.h"

#define TD_NO_DEADLINE INT64_MAX

typedef struct {
    int socket;     // -1 between connections
    int interrupts; // an eventfd
    td_address peer;
    td_address_string address; // the same, as text
    td_tls *tls;               // NULL unless the peer speaks TLS
    int64_t timeout_ms;
    int64_t spin_ns;
    bool is_quick; // the last wait was short enough to make spinning worthwhile
    int64_t next_check_ms;
    td_buffer out;  // the owner appends whole messages; empty once they are all written
    size_t written; // bytes of `out`
    td_text tail;   // borrowed bytes that end the last message in `out`
    int descriptor; // sent with the next write, and then closed; or -1
    td_buffer in;
    size_t taken; // bytes of `in`
    td_frame frame;
    char *sink;          // where the rest of a diverted payload goes; NULL drops it
    size_t sink_missing; // bytes of that payload that have not arrived
} td_channel;

int64_t td_now_ms(void); // the clock of deadlines

// The channel needs closing even if this fails.
tensord_status td_channel_open(td_channel *channel, const tensord_connect_options *options,
                               tensord_error *error);
void td_channel_close(td_channel *channel);

// Ends the connection, and drops the bytes of both directions. Until it is reopened, an exchange
// only waits.
void td_channel_hang_up(td_channel *channel);

// It leaves TLS's handshake to the exchanges that follow.
tensord_status td_channel_reopen(td_channel *channel, int64_t timeout_ms, tensord_error *error);

// Whether the peer has hung up. There may be bytes left to read. It asks the kernel at most once a
// millisecond, as no daemon restarts faster.
bool td_channel_has_ended(td_channel *channel);

bool td_channel_is_local(const td_channel *channel);

// Safe in a signal handler.
void td_channel_interrupt(const td_channel *channel);

// When a wait that starts now times out.
int64_t td_channel_deadline(const td_channel *channel);

bool td_channel_has_unsent(const td_channel *channel);

// Writes as much as the socket takes at once.
void td_channel_write(td_channel *channel);

// Copies what is left of the tail into `out`. It fails only for lack of memory.
bool td_channel_return_tail(td_channel *channel);

// Reads once, without waiting.
tensord_status td_channel_read(td_channel *channel, tensord_error *error);

// Waits until bytes can move in either direction, and moves them. The channel is still usable
// after TENSORD_TIMED_OUT and TENSORD_INTERRUPTED, and after no other failure.
tensord_status td_channel_exchange(td_channel *channel, int64_t deadline, tensord_error *error);

// The next whole message that has been read, valid until the next exchange. Its size is 0 if there
// is none.
tensord_status td_channel_take(td_text *message, td_channel *channel, tensord_error *error);

// The id of the response that is arriving, once nothing is missing but a part of its last value.
bool td_channel_arriving_id(uint64_t *id, const td_channel *channel);

// If that value is bin of `size` bytes, they go straight to `sink`, and it is left empty.
bool td_channel_divert(td_channel *channel, void *sink, size_t size);

#endif
