// All RPC connections together. On the loop's thread.
#ifndef TD_SERVER_CONNECTION_SET_H
#define TD_SERVER_CONNECTION_SET_H

#include "server/net/connection.h"

void td_connections_init(td_connections *set, td_calls *calls, td_message_handler *on_message,
                         td_call_handler *on_report, bool needs_auth);

// Takes over a connected, non-blocking socket.
void td_connections_accept(td_connections *set, int descriptor);

// Writes to each connection that has news. Call it once before the loop waits.
void td_connections_flush(td_connections *set);

void td_connections_finish(td_connections *set); // each closes after its last reply
void td_connections_close(td_connections *set);  // each closes now

#endif
