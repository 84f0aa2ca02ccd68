// Makes non-blocking sockets that listen. An address that is taken fails with TD_BUSY.
#ifndef TD_SERVER_BIND_H
#define TD_SERVER_BIND_H

#include <sys/socket.h>

#include "proto/wire/address.h"

// Replaces a socket file that nothing listens on, and never any other file.
td_status td_bind_unix(int *descriptor, const td_address *address, td_error *error);

// Fails with TD_NOT_FOUND if this machine does not have the address.
td_status td_bind_tcp(int *descriptor, const struct sockaddr *place, socklen_t size,
                      td_error *error);

// Takes a socket that listens already, and gives it the settings that the others have.
td_status td_bind_adopt(td_address *address, bool *is_local, int descriptor, td_error *error);

bool td_is_unix_socket(int descriptor);
bool td_is_loopback(const struct sockaddr *place);

// An IPv4 or IPv6 address as "tcp:HOST:PORT".
td_address_string td_tcp_text(const struct sockaddr *place);

// The other end of a connected socket: its address, or "pid N".
td_address_string td_peer_text(int descriptor);

#endif
