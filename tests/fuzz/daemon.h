// A whole daemon on a thread of the target's process, and connections to it.
//
// It serves the checkpoints in the folder FUZZ_MODELS, wants the token "secret", and has limits
// that a short input can reach.
#ifndef TD_TESTS_FUZZ_DAEMON_H
#define TD_TESTS_FUZZ_DAEMON_H

#include "proto/wire/frame.h"
#include "proto/wire/message.h"
#include "proto/wire/pack.h"

typedef struct {
    int socket;
    td_buffer received;
    size_t taken;
    msgpack_zone zone;
} fuzz_peer;

// Only the first call does anything.
void fuzz_start_daemon(void);
const char *fuzz_http_socket(void);

// Starts the daemon if need be.
void fuzz_connect(fuzz_peer *peer);
void fuzz_hang_up(fuzz_peer *peer);

// `descriptor` goes with the bytes, unless it is -1. The daemon may have closed the connection.
void fuzz_send(fuzz_peer *peer, td_text bytes, int descriptor);

// Waits for a message, which must be well formed, and lasts until the next call. False if the
// daemon has closed the connection.
bool fuzz_receive(td_message *message, fuzz_peer *peer);

// Waits until the daemon holds nothing for the connections that have hung up.
void fuzz_wait_for_rest(void);

#endif
