// Decides when a client has passed a limit. These rules only read the connections.
#ifndef TD_SERVER_POLICY_H
#define TD_SERVER_POLICY_H

#include "server/net/connection.h"

#define TD_NEVER UINT64_MAX

// The limits on the connection's next message.
td_frame_limits td_policy_frame_limits(const td_connection *connection);

// While all together hold too much, each gives the one that holds the most, and the reason.
// Otherwise NULL.
td_connection *td_policy_over_receive_memory(const td_connections *set, td_error *error);
td_connection *td_policy_over_send_memory(const td_connections *set, td_error *error);

// Fails if the client has kept the daemon waiting too long: for auth, for the rest of a message,
// or to read its replies. `now` is by td_now_ms.
td_status td_policy_check_waits(const td_connection *connection, uint64_t now, td_error *error);

// When that could next fail, or TD_NEVER.
uint64_t td_policy_deadline(const td_connection *connection, uint64_t now);

#endif
