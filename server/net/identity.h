// Who a client is. Clients with the same identity are one user, and share the prefix cache.
#ifndef TD_SERVER_IDENTITY_H
#define TD_SERVER_IDENTITY_H

#include "proto/core/base.h"

// That of a client that has yet to show a token. It makes no calls.
#define TD_NO_IDENTITY 0

uint64_t td_identity_of_token(size_t number);

// The uid at the other end of a connected socket, Unix or loopback TCP. If the kernel cannot tell,
// it is an identity that no other connection has. On the loop's thread.
uint64_t td_identity_of_peer(int descriptor);
bool td_identity_is_unknown(uint64_t identity); // whether it is one of those

#endif
