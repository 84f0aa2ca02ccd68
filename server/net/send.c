// Writes, waits for the socket and the timer, and acts on what policy.h decides.
#include "server/net/send.h"

#include <sys/socket.h>

#include "server/net/bind.h"
#include "server/net/policy.h"
#include "server/net/receive.h"

enum {
    IDLE_CAPACITY = 4 << 10,      // of output, that a connection with no calls may keep
    EARLY_FLUSH_SIZE = 256 << 10, // one wake-up packs no more than this before it writes
    WIDE_SOCKET = 1 << 20,        // what a Unix socket holds, once it has carried a large tensor
    LINGER_MS = 2000,             // after the last byte from a refused client
};

static bool is_reading(const td_connection *connection)
{
    return !connection->peer_is_done && connection->held_size == 0;
}

// Nothing is read while a message waits for a model, which may take as long as others' calls do.
static bool watches_for_end(const td_connection *connection)
{
    return connection->model_wait && connection->state == TD_CONNECTION_OPEN;
}

// libuv's streams would hide how much a slow client has read, and that decides whether it stays.
static void on_ready(uv_poll_t *poll, int status, int events)
{
    td_connection *connection = poll->data;

    if (status < 0) {
        td_connection_close(connection);
    } else if ((events & UV_READABLE) && is_reading(connection)) {
        td_connection_receive(connection);
    } else if ((events & UV_DISCONNECT) && watches_for_end(connection)) {
        td_connection_take_end(connection);
    }
    td_connection_changed(connection);
}

static void on_timer(uv_timer_t *timer);

static uint64_t linger_deadline(const td_connection *connection)
{
    const uint64_t latest = connection->written_at + connection->set->limits->stall_timeout_ms;

    return TD_MAX(connection->written_at, TD_MIN(connection->read_at, latest)) + LINGER_MS;
}

void td_connection_watch(td_connection *connection)
{
    const int events = (is_reading(connection) ? UV_READABLE : 0) |
                       (watches_for_end(connection) ? UV_DISCONNECT : 0) |
                       (connection->outbox.unsent > 0 ? UV_WRITABLE : 0);
    const uint64_t deadline = connection->state == TD_CONNECTION_LINGERING
                                  ? linger_deadline(connection)
                                  : td_policy_deadline(connection, td_now_ms());

    if (events != connection->events) {
        connection->events = events;
        uv_poll_start(&connection->poll, events, on_ready);
    }
    if (deadline == TD_NEVER) {
        uv_timer_stop(&connection->timeout.timer);
    } else {
        td_timeout_start(&connection->timeout, on_timer, deadline);
    }
}

static void limit_memory(td_connections *set)
{
    td_connection *connection;
    td_error error;

    while ((connection = td_policy_over_receive_memory(set, &error))) {
        td_connection_refuse_input(connection, &error);
    }
    while ((connection = td_policy_over_send_memory(set, &error))) {
        td_connection_drop(connection, &error);
    }
}

static void apply_backpressure(td_connection *connection)
{
    const uint64_t limit = connection->set->limits->max_backlog;
    const bool paused = connection->outbox.unsent > (connection->caller.paused ? limit / 2 : limit);

    if (paused != connection->caller.paused) {
        connection->written_at = td_now_ms();
        td_caller_pause(&connection->caller, paused);
    }
}

void td_connection_flush(td_connection *connection)
{
    td_outbox *outbox = &connection->outbox;
    const ssize_t written = td_outbox_write(outbox, connection->descriptor);
    const bool is_finished = connection->state != TD_CONNECTION_OPEN && outbox->unsent == 0;

    // Closing on a peer that still sends would reset it, and it might never read the refusal.
    if (written < 0 || (is_finished && (!connection->refused || connection->peer_is_done))) {
        td_connection_close(connection);
        return;
    }
    if (is_finished && connection->state == TD_CONNECTION_FINISHING) {
        connection->state = TD_CONNECTION_LINGERING;
        shutdown(connection->descriptor, SHUT_WR);
    }
    if (written > 0) {
        connection->written_at = td_now_ms();
    }
    if (outbox->unsent == 0 && connection->caller.count == 0 &&
        outbox->tail.capacity > IDLE_CAPACITY) {
        td_outbox_free(outbox);
    }
    apply_backpressure(connection);
    td_connection_watch(connection);
    td_connection_recount(connection);
    limit_memory(connection->set);
}

static void on_timer(uv_timer_t *timer)
{
    td_connection *connection = timer->data;
    td_error error;

    if (connection->state == TD_CONNECTION_LINGERING) {
        td_connection_close(connection);
        return;
    }
    // A socket says that it is writable only when most of its buffer is free, so try it.
    td_connection_flush(connection);
    if (connection->state == TD_CONNECTION_CLOSED ||
        td_policy_check_waits(connection, td_now_ms(), &error) == TD_OK) {
        return;
    }
    if (connection->outbox.unsent > 0) {
        td_connection_drop(connection, &error);
    } else {
        td_connection_refuse_input(connection, &error);
    }
}

td_buffer *td_connection_output(td_connection *connection)
{
    return &connection->outbox.tail;
}

// No refusal can follow a part of a message, as the client would take it for the rest.
static void fail_reply(td_connection *connection, bool is_midway)
{
    td_error error;

    td_error_set(&error, TD_OUT_OF_MEMORY, "out of host memory for a reply");
    if (is_midway) {
        td_connection_drop(connection, &error);
    } else {
        td_connection_refuse(connection, NULL, &error);
    }
}

void td_connection_commit(td_connection *connection)
{
    const bool is_midway = connection->outbox.is_midway;

    if (connection->state == TD_CONNECTION_CLOSED) {
        td_outbox_free(&connection->outbox);
        return;
    }
    td_connection_changed(connection);
    if (!td_outbox_commit(&connection->outbox)) {
        fail_reply(connection, is_midway);
    } else if (connection->state == TD_CONNECTION_OPEN &&
               connection->outbox.tail.size >= EARLY_FLUSH_SIZE) {
        td_connection_flush(connection);
    }
}

bool td_connection_push(td_connection *connection, td_buffer *message)
{
    td_connection_changed(connection);
    return td_outbox_push(&connection->outbox, message);
}

// TCP sizes its own buffers, and would stop doing so.
static void widen(td_connection *connection)
{
    if (!connection->is_wide && td_is_unix_socket(connection->descriptor)) {
        setsockopt(connection->descriptor, SOL_SOCKET, SO_SNDBUF, &(int){WIDE_SOCKET}, sizeof(int));
    }
    connection->is_wide = true;
}

void td_connection_lend(td_connection *connection, td_loan loan)
{
    if (connection->state != TD_CONNECTION_OPEN) {
        loan.give_back(loan.owner);
    } else if (td_outbox_lend(&connection->outbox, loan)) {
        widen(connection);
    } else {
        loan.give_back(loan.owner);
        fail_reply(connection, true);
    }
}
