// TLS over a socket that never blocks. Sending and receiving also carry the handshake forward.
#ifndef TD_CLIENT_TLS_H
#define TD_CLIENT_TLS_H

#include <sys/uio.h>

#include "clients/c/tensord.h"
#include "proto/wire/address.h"

// Whom a client trusts, and the session of its current connection.
typedef struct td_tls td_tls;

// Trusts the CAs in `ca_file`; for NULL those in $TENSORD_CA_FILE, else the system's.
tensord_status td_tls_new(td_tls **tls, const char *ca_file, tensord_error *error);
void td_tls_free(td_tls *tls); // accepts NULL

// Begins a session on a socket that has just connected, in place of any earlier one. The peer's
// certificate must hold the address's host. The socket stays the caller's.
tensord_status td_tls_start(td_tls *tls, int socket, const td_address *peer, tensord_error *error);

// Whether the handshake is over. Until then, td_tls_send takes nothing.
bool td_tls_is_ready(const td_tls *tls);

// As sendmsg: returns how many bytes it took, or -1 with errno set. Some may still be unsent.
ssize_t td_tls_send(td_tls *tls, const struct iovec *parts, size_t count);

// Whether encrypted bytes wait for room in the socket. Any td_tls_send moves them on.
bool td_tls_has_unsent(const td_tls *tls);

// Decrypts what has arrived, which may be nothing. It fails once the session has ended and all of
// its bytes have been handed out.
tensord_status td_tls_receive(size_t *size, td_tls *tls, char *room, size_t capacity,
                              tensord_error *error);

// Whether td_tls_receive has something to give or to report that poll cannot see.
bool td_tls_has_unread(const td_tls *tls);

#endif
