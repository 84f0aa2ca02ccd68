// Opens connections, and visits them.
#include "server/net/connection_set.h"

#include <stdio.h>
#include <unistd.h>

#include "proto/core/alloc.h"
#include "server/net/bind.h"
#include "server/net/send.h"

// It is told why if its socket has room. No limit counts it now, so it may not linger.
static void turn_away(td_connection *connection, const td_error *error)
{
    td_connection_refuse(connection, NULL, error);
    td_outbox_write(&connection->outbox, connection->descriptor);
    td_connection_close(connection);
}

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
    connection->reader.spares = &set->spares;
    connection->reader_descriptor = -1;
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
        td_connection_watch(connection);
    }
}

void td_connections_flush(td_connections *set)
{
    while (!td_list_is_empty(&set->changed)) {
        td_connection *connection = TD_CONTAINER_OF(set->changed.next, td_connection, in_changed);
        td_list_remove(&connection->in_changed);
        td_connection_flush(connection);
    }
}

void td_connections_finish(td_connections *set)
{
    TD_LIST_EACH (link, &set->all) {
        td_connection_finish(TD_CONTAINER_OF(link, td_connection, in_all));
    }
}

void td_connections_close(td_connections *set)
{
    TD_LIST_EACH (link, &set->all) {
        td_connection_close(TD_CONTAINER_OF(link, td_connection, in_all));
    }
}
