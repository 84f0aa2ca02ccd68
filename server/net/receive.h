// A connection's reading side: from the socket's bytes and descriptors to whole messages.
#ifndef TD_SERVER_RECEIVE_H
#define TD_SERVER_RECEIVE_H

#include "server/net/connection.h"

// Reads once, and hands over each message that this completes.
void td_connection_receive(td_connection *connection);

// Refuses the connection, in answer to the request that is arriving if its id has.
void td_connection_refuse_input(td_connection *connection, const td_error *error);

// For a handler that goes on with `received` after it returns. Until the connection is resumed, it
// hands over no other message, its regions do not change, and it stays readable even if it closes.
void td_connection_hold(td_connection *connection, const td_received_message *received);
void td_connection_resume(td_connection *connection);

#endif
