// Opens, writes and closes connections, and acts on what policy.h decides.
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "server/log.h"
#include "server/net/bind.h"
#include "server/net/connection_parts.h"
#include "server/net/policy.h"

enum {
    IDLE_CAPACITY = 4 << 10,      // of output, that a connection with no calls may keep
    EARLY_FLUSH_SIZE = 256 << 10, // one wake-up packs no more than this before it writes
    WIDE_SOCKET = 1 << 20,        // what a Unix socket holds, once it has carried a large tensor
    LINGER_MS = 2000,             // after the last byte from a refused client
};

void td_connection_changed(td_connection *connection)
{
    if (connection->state != TD_CONNECTION_CLOSED && td_list_is_empty(&connection->in_changed)) {
        td_list_append(&connection->set->changed, &connection->in_changed);
    }
}

static void recount(td_connection *connection)
{
    td_connections *set = connection->set;
    const size_t received = connection->state == TD_CONNECTION_OPEN
                                ? connection->intake.message.size + connection->held_size
                                : 0;

    // A block is freed only when the last of it has been written.
    const size_t sending = connection->outbox.unsent + connection->outbox.written;

    set->receive_memory += received - connection->receive_memory;
    set->send_memory += sending - connection->send_memory;
    connection->receive_memory = received;
    connection->send_memory = sending;
}

// ---- Closing ----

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

static void finish(td_connection *connection)
{
    if (connection->state == TD_CONNECTION_OPEN) {
        connection->state = TD_CONNECTION_FINISHING;
        connection->written_at = td_now_ms();
        td_caller_leave(&connection->caller);
        td_connection_free_tensors(connection);
        td_connection_drop_input(connection);
        recount(connection);
    }
    td_connection_changed(connection);
}

void td_connection_close(td_connection *connection)
{
    if (connection->state == TD_CONNECTION_CLOSED) {
        return;
    }
    finish(connection);
    connection->state = TD_CONNECTION_CLOSED;
    td_outbox_free(&connection->outbox);
    recount(connection);
    td_list_remove(&connection->in_changed);
    td_list_remove(&connection->in_all);
    connection->set->count--;
    td_quota_release(&connection->set->quota, &connection->slot);

    uv_close((uv_handle_t *)&connection->timeout.timer, on_handle_closed);
    uv_close((uv_handle_t *)&connection->poll, on_handle_closed);
    close(connection->descriptor);
}

// For a client that is not reading, and so cannot be told why.
static void drop(td_connection *connection, const td_error *error)
{
    td_log_as(TD_LOG_WARNING, "dropped %s: %s", connection->peer, error->message);
    td_connection_close(connection);
}

static void finish_with(td_connection *connection, const uint64_t *id, const td_error *error)
{
    connection->set->calls->errors[error->status]++;
    td_pack_failure(&connection->outbox.tail, id, error);
    td_outbox_commit(&connection->outbox);
    finish(connection);
}

void td_connection_refuse(td_connection *connection, const uint64_t *id, const td_error *error)
{
    if (connection->state == TD_CONNECTION_OPEN) {
        td_log_as(TD_LOG_WARNING, "refused %s: %s", connection->peer, error->message);
        connection->refused = true;
        finish_with(connection, id, error);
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
        drop(connection, &error);
    }
}

// Over TCP, a client that has only shut its side looks the same as one that is gone.
void td_connection_take_end(td_connection *connection)
{
    td_error error;

    connection->peer_is_done = true;
    if (connection->caller.count > 0) {
        td_error_set(&error, TD_CANCELLED,
                     "the client shut its side of the connection, which cancels its open calls");
        finish_with(connection, NULL, &error);
    }
    finish(connection);
}

// ---- Waiting and writing ----

static bool is_reading(const td_connection *connection)
{
    return !connection->peer_is_done && connection->held_size == 0;
}

// libuv's streams would hide how much a slow client has read, and that decides whether it stays.
static void on_ready(uv_poll_t *poll, int status, int events)
{
    td_connection *connection = poll->data;

    if (status < 0) {
        td_connection_close(connection);
    } else if ((events & UV_READABLE) && is_reading(connection)) {
        td_connection_receive(connection);
    }
    td_connection_changed(connection);
}

static void on_timer(uv_timer_t *timer);

static uint64_t linger_deadline(const td_connection *connection)
{
    const uint64_t latest = connection->written_at + connection->set->limits->stall_timeout_ms;

    return TD_MAX(connection->written_at, TD_MIN(connection->read_at, latest)) + LINGER_MS;
}

static void watch(td_connection *connection)
{
    const int events = (is_reading(connection) ? UV_READABLE : 0) |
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

static void apply_backpressure(td_connection *connection)
{
    const uint64_t limit = connection->set->limits->max_backlog;
    const bool paused = connection->outbox.unsent > (connection->caller.paused ? limit / 2 : limit);

    if (paused != connection->caller.paused) {
        connection->written_at = td_now_ms();
        td_caller_pause(&connection->caller, paused);
    }
}

static void flush(td_connection *connection)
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
    watch(connection);
    recount(connection);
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
    flush(connection);
    if (connection->state == TD_CONNECTION_CLOSED ||
        td_policy_check_waits(connection, td_now_ms(), &error) == TD_OK) {
        return;
    }
    if (connection->outbox.unsent > 0) {
        drop(connection, &error);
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
        drop(connection, &error);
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
        flush(connection);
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

td_status td_connection_identify(td_connection *connection, uint64_t identity, td_error *error)
{
    connection->caller.identity = identity;
    return td_quota_take(&connection->set->quota, &connection->slot, identity, error);
}

// It is told why if its socket has room. No limit counts it now, so it may not linger.
static void turn_away(td_connection *connection, const td_error *error)
{
    td_connection_refuse(connection, NULL, error);
    td_outbox_write(&connection->outbox, connection->descriptor);
    td_connection_close(connection);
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

// ---- The set ----

static void evict(td_quota_slot *slot, const td_error *reason)
{
    turn_away(TD_CONTAINER_OF(slot, td_connection, slot), reason);
}

void td_connections_init(td_connections *set, td_calls *calls, td_message_handler *on_message,
                         td_call_handler *on_report, bool needs_auth)
{
    *set = (td_connections){
        .calls = calls,
        .limits = calls->limits,
        .on_message = on_message,
        .on_report = on_report,
        .needs_auth = needs_auth,
    };
    td_list_init(&set->all);
    td_list_init(&set->changed);
    td_quota_init(&set->quota, calls->limits->max_connections, evict);
    td_spares_init(&set->spares, calls->loop, calls->limits->max_spare_memory);
}

static td_connection *open_connection(td_connections *set, int descriptor)
{
    td_connection *connection = TD_NEW(td_connection, 1);

    if (!connection || uv_poll_init(set->calls->loop, &connection->poll, descriptor) != 0) {
        td_free(connection);
        return NULL;
    }
    connection->set = set;
    connection->descriptor = descriptor;
    connection->references = 2; // the poll and the timer
    connection->intake.spares = &set->spares;
    connection->intake_descriptor = -1;
    connection->unread_descriptor = -1;
    connection->opened_at = td_now_ms();
    snprintf(connection->peer, sizeof connection->peer, "%.63s", td_peer_text(descriptor).text);
    td_caller_init(&connection->caller, set->calls, set->on_report);
    td_regions_init(&connection->regions, set->calls, connection->caller.id, &set->shared_memory);
    td_outbox_init(&connection->outbox);
    uv_timer_init(set->calls->loop, &connection->timeout.timer);
    connection->timeout.timer.data = connection;
    connection->poll.data = connection;
    td_list_init(&connection->in_changed);
    td_list_append(&set->all, &connection->in_all);
    set->count++;
    return connection;
}

void td_connections_accept(td_connections *set, int descriptor)
{
    const uint64_t identity = set->needs_auth ? TD_NO_IDENTITY : td_identity_of_peer(descriptor);
    td_connection *connection = open_connection(set, descriptor);
    td_error error;

    if (!connection) {
        td_error_set(&error, TD_OUT_OF_MEMORY, "out of host memory for a connection");
        td_send_rpc_refusal(set->calls, descriptor, &error);
        close(descriptor);
    } else if (td_connection_identify(connection, identity, &error) != TD_OK) {
        turn_away(connection, &error);
    } else {
        watch(connection);
    }
}

void td_connections_flush(td_connections *set)
{
    while (!td_list_is_empty(&set->changed)) {
        td_connection *connection = TD_CONTAINER_OF(set->changed.next, td_connection, in_changed);
        td_list_remove(&connection->in_changed);
        flush(connection);
    }
}

void td_connections_finish(td_connections *set)
{
    TD_LIST_EACH (link, &set->all) {
        finish(TD_CONTAINER_OF(link, td_connection, in_all));
    }
}

void td_connections_close(td_connections *set)
{
    TD_LIST_EACH (link, &set->all) {
        td_connection_close(TD_CONTAINER_OF(link, td_connection, in_all));
    }
}
