// Takes a connection through its states, to its end.
#include "server/net/connection.h"

#include <sys/socket.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "server/deferred_free.h"
#include "server/log.h"
#include "server/net/bind.h"
#include "server/net/descriptors.h"

void td_connection_changed(td_connection *connection)
{
    if (connection->state != TD_CONNECTION_CLOSED && td_list_is_empty(&connection->in_changed)) {
        td_list_append(&connection->set->changed, &connection->in_changed);
    }
}

void td_connection_recount(td_connection *connection)
{
    td_connections *set = connection->set;
    const size_t received = connection->state == TD_CONNECTION_OPEN
                                ? connection->reader.message.size + connection->held_size
                                : 0;

    // A block is freed only when the last of it has been written.
    const size_t sending = connection->outbox.unsent + connection->outbox.written;

    set->receive_memory += received - connection->receive_memory;
    set->send_memory += sending - connection->send_memory;
    connection->receive_memory = received;
    connection->send_memory = sending;
}

void td_connection_release(td_connection *connection)
{
    if (--connection->references == 0) {
        td_free(connection);
    }
}

static void on_handle_closed(uv_handle_t *handle)
{
    td_connection_release(handle->data);
}

void td_connection_free_tensors(td_connection *connection)
{
    if (connection->state != TD_CONNECTION_OPEN && connection->held_size == 0) {
        td_regions_destroy(&connection->regions);
        td_engine_end_client(connection->set->calls->engine, connection->caller.id);
    }
}

static void drop_input(td_connection *connection)
{
    td_message_buffer_free(&connection->reader.message);
    td_buffer_free(&connection->unread);
    td_close_later(connection->poll.loop, td_take_descriptor(&connection->reader_descriptor));
    td_close_later(connection->poll.loop, td_take_descriptor(&connection->unread_descriptor));
}

void td_connection_finish(td_connection *connection)
{
    if (connection->state == TD_CONNECTION_OPEN) {
        connection->state = TD_CONNECTION_FINISHING;
        connection->written_at = td_now_ms();
        td_caller_leave(&connection->caller);
        if (connection->model_wait) {
            td_call_stop(connection->model_wait, TD_CANCELLED);
        }
        td_connection_free_tensors(connection);
        drop_input(connection);
        td_connection_recount(connection);
    }
    td_connection_changed(connection);
}

void td_connection_close(td_connection *connection)
{
    if (connection->state == TD_CONNECTION_CLOSED) {
        return;
    }
    td_connection_finish(connection);
    connection->state = TD_CONNECTION_CLOSED;
    td_outbox_free(&connection->outbox);
    td_connection_recount(connection);
    td_list_remove(&connection->in_changed);
    td_list_remove(&connection->in_all);
    connection->set->count--;
    td_quota_release(&connection->set->quota, &connection->slot);

    uv_close((uv_handle_t *)&connection->timeout.timer, on_handle_closed);
    uv_close((uv_handle_t *)&connection->poll, on_handle_closed);
    close(connection->descriptor);
}

void td_connection_drop(td_connection *connection, const td_error *error)
{
    td_log_as(TD_LOG_WARNING, "dropped %s: %s", connection->peer, error->message);
    td_connection_close(connection);
}

static void finish_with(td_connection *connection, const uint64_t *id, const td_error *error)
{
    connection->set->calls->errors[error->status]++;
    td_pack_failure(&connection->outbox.tail, id, error);
    td_outbox_commit(&connection->outbox);
    td_connection_finish(connection);
}

void td_connection_refuse(td_connection *connection, const uint64_t *id, const td_error *error)
{
    if (connection->state == TD_CONNECTION_OPEN) {
        td_log_as(TD_LOG_WARNING, "refused %s: %s", connection->peer, error->message);
        connection->refused = true;
        finish_with(connection, id, error);
    }
}

// Over TCP, a client that has only shut its side looks the same as one that is gone.
void td_connection_take_end(td_connection *connection)
{
    td_error error;

    connection->peer_is_done = true;
    if (connection->caller.count > 0 || connection->model_wait) {
        td_error_set(&error, TD_CANCELLED,
                     "the client shut its side of the connection, which cancels its open calls");
        finish_with(connection, NULL, &error);
    }
    td_connection_finish(connection);
}

td_status td_connection_identify(td_connection *connection, uint64_t identity, td_error *error)
{
    connection->caller.identity = identity;
    return td_quota_take(&connection->set->quota, &connection->slot, identity, error);
}

void td_send_rpc_refusal(td_calls *calls, int descriptor, const td_error *error)
{
    td_buffer message = {0};

    td_log_as(TD_LOG_WARNING, "refused %s: %s", td_peer_text(descriptor).text, error->message);
    calls->errors[error->status]++;
    td_pack_failure(&message, NULL, error);
    if (!message.failed) {
        send(descriptor, message.data, message.size, MSG_NOSIGNAL);
    }
    td_buffer_free(&message);
}
