// A connection's writing side, which also decides what the loop waits for on it.
#ifndef TD_SERVER_SEND_H
#define TD_SERVER_SEND_H

#include "server/net/connection.h"

// To send a message, pack it into the output and then commit it.
td_buffer *td_connection_output(td_connection *connection);
void td_connection_commit(td_connection *connection);

// Continues the message in the output with bytes that are sent from where they lie. If memory is
// short, it closes the connection.
void td_connection_lend(td_connection *connection, td_loan loan);

// Sends a message that was packed elsewhere, and takes its buffer. False if memory is short.
bool td_connection_push(td_connection *connection, td_buffer *message);

// Writes what the socket takes, applies the limits, and watches. It may close any connection.
void td_connection_flush(td_connection *connection);

// Waits for the socket, and for the connection's next deadline.
void td_connection_watch(td_connection *connection);

#endif
