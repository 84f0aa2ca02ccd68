// An RPC connection: its state, and the ways that it ends. receive.h turns its socket's bytes into
// messages, and send.h its replies into writes. All on the loop's thread. A closed connection stays
// readable until the current callback has returned.
#ifndef TD_SERVER_CONNECTION_H
#define TD_SERVER_CONNECTION_H

#include <uv.h>

#include "server/net/identity.h"
#include "server/net/message_reader.h"
#include "server/net/outbox.h"
#include "server/net/quota.h"
#include "server/net/regions.h"

typedef struct td_connection td_connection;

// A whole message.
typedef struct {
    td_message_buffer bytes;
    uint64_t values;
    int descriptor; // the one that was passed with it, or -1
} td_received_message;

// The handler may take the bytes or the descriptor, and then leaves none.
typedef void td_message_handler(td_connection *connection, td_received_message *received);

typedef struct {
    td_calls *calls;
    const td_limits *limits;
    td_message_handler *on_message;
    td_call_handler *on_report;
    bool needs_auth;

    td_link all;
    td_link changed; // those that td_connections_flush must visit
    size_t count;
    size_t held;
    td_quota quota;
    uint64_t receive_memory;
    uint64_t send_memory;
    uint64_t shared_memory;
    bool lacks_descriptors;
    td_spares spares;
    char input[64 << 10]; // a read lands here, unless it is of a long payload
} td_connections;

typedef enum {
    TD_CONNECTION_OPEN,
    TD_CONNECTION_FINISHING, // it takes no more messages, and closes once its replies are written
    TD_CONNECTION_LINGERING, // they are, and it waits for a refused peer to stop sending
    TD_CONNECTION_CLOSED,
} td_connection_state;

struct td_connection {
    td_connections *set;
    td_connection_state state;
    td_caller caller;
    td_quota_slot slot;
    bool refused;
    bool peer_is_done; // it has shut its side
    bool is_wide;      // its socket's buffer has been enlarged
    char peer[64];

    td_message_reader reader;
    int reader_descriptor; // passed with the message that is arriving, or -1

    // While it is held.
    size_t held_size;      // of the message that holds it
    td_buffer unread;      // what came after that one, in the same read
    int unread_descriptor; // or -1
    td_call *model_wait;   // if that message waits for a model; it ends with the connection

    td_regions regions;
    td_outbox outbox;
    size_t receive_memory; // its part of the set's totals
    size_t send_memory;

    // By td_now_ms.
    uint64_t opened_at;
    uint64_t read_at;
    uint64_t written_at; // or when it was paused or began to finish, if that was later

    int descriptor;
    int events;
    uv_poll_t poll;
    td_timeout timeout;
    int references;
    td_link in_all;
    td_link in_changed;
};

static inline bool td_connection_is_authenticated(const td_connection *connection)
{
    return connection->caller.identity != TD_NO_IDENTITY;
}

// Makes it that user's. If there is no room for it, it must be refused.
td_status td_connection_identify(td_connection *connection, uint64_t identity, td_error *error);

void td_connection_changed(td_connection *connection); // td_connections_flush must visit it
void td_connection_recount(td_connection *connection); // its part of the set's memory
void td_connection_release(td_connection *connection); // the last reference frees it

// Does so if it is neither open nor held. Call it whenever it stops being either.
void td_connection_free_tensors(td_connection *connection);

void td_connection_finish(td_connection *connection);   // it closes after its last reply
void td_connection_close(td_connection *connection);    // now, with whatever is unsent
void td_connection_take_end(td_connection *connection); // the peer has shut its side

// Logs the error and closes. It is for a client that is not reading, and so cannot be told why.
void td_connection_drop(td_connection *connection, const td_error *error);

// Logs the error and sends it, as the answer to `id` if that is not NULL, and then closes.
void td_connection_refuse(td_connection *connection, const uint64_t *id, const td_error *error);

// Logs the error and sends it, on a socket that is no connection. It leaves the socket open.
void td_send_rpc_refusal(td_calls *calls, int descriptor, const td_error *error);

#endif
