// The limits on one connection: what it may send, how much it may hold and how slow it may be.
#include "server/net/policy.h"

enum {
    STARVATION_CHECK_MS = 50 // how often to ask the engine, once a client is past its deadline
};

td_frame_limits td_policy_frame_limits(const td_connection *connection)
{
    const td_limits *limits = connection->set->limits;

    return (td_frame_limits){
        .bytes = td_connection_is_authenticated(connection)
                     ? (td_limit){limits->max_message_size, "max_message_size"}
                     : (td_limit){limits->max_auth_message_size, "max_auth_message_size"},
        .nesting = {limits->max_nesting, "max_nesting"},
        .values = {limits->max_values, "max_values"},
    };
}

// ---- Memory ----

static size_t memory_of(const td_connection *connection, bool sending)
{
    return sending ? connection->send_memory : connection->receive_memory;
}

static td_connection *largest_holder(const td_connections *set, bool sending)
{
    td_connection *largest = TD_CONTAINER_OF(set->all.next, td_connection, in_all);

    TD_LIST_EACH (link, &set->all) {
        td_connection *other = TD_CONTAINER_OF(link, td_connection, in_all);
        if (memory_of(other, sending) > memory_of(largest, sending)) {
            largest = other;
        }
    }
    return largest;
}

td_connection *td_policy_over_receive_memory(const td_connections *set, td_error *error)
{
    const uint64_t limit = set->limits->max_receive_memory;

    if (set->receive_memory <= limit) {
        return NULL;
    }
    td_connection *largest = largest_holder(set, false);
    td_error_set(error, largest->receive_memory > limit ? TD_TOO_LARGE : TD_BUSY,
                 "this message holds %s, the most of those that are arriving; the limit for all is "
                 "%s (max_receive_memory)",
                 td_bytes_text(largest->receive_memory).text, td_bytes_text(limit).text);
    return largest;
}

td_connection *td_policy_over_send_memory(const td_connections *set, td_error *error)
{
    const uint64_t limit = set->limits->max_send_memory;

    if (set->send_memory <= limit) {
        return NULL;
    }
    td_connection *largest = largest_holder(set, true);
    td_error_set(error, TD_BUSY,
                 "replies that the client has not finished reading hold %s; the limit for all is "
                 "%s (max_send_memory)",
                 td_bytes_text(largest->send_memory).text, td_bytes_text(limit).text);
    return largest;
}

// ---- Waits ----

static uint64_t auth_deadline(const td_connection *connection)
{
    return connection->state == TD_CONNECTION_OPEN && !td_connection_is_authenticated(connection)
               ? connection->opened_at + connection->set->limits->stall_timeout_ms
               : TD_NEVER;
}

static uint64_t message_deadline(const td_connection *connection)
{
    return connection->reader.message.size > 0
               ? connection->read_at + connection->set->limits->stall_timeout_ms
               : TD_NEVER;
}

// A backlog too small to pause a client costs little, and may wait for ever, unless it is the end
// of a large block.
static uint64_t reader_deadline(const td_connection *connection)
{
    const td_limits *limits = connection->set->limits;
    const bool holds_much =
        connection->caller.paused || connection->outbox.written > limits->max_backlog;

    return holds_much || connection->state == TD_CONNECTION_FINISHING
               ? connection->written_at + limits->stall_timeout_ms
               : TD_NEVER;
}

// From then on, the client may keep its KV memory only while nobody else needs it.
static uint64_t starvation_deadline(const td_connection *connection)
{
    return connection->caller.paused && connection->caller.count > 0
               ? connection->written_at + connection->set->limits->starve_timeout_ms
               : TD_NEVER;
}

uint64_t td_policy_deadline(const td_connection *connection, uint64_t now)
{
    const uint64_t sending = TD_MIN(auth_deadline(connection), message_deadline(connection));
    const uint64_t starving = TD_MAX(starvation_deadline(connection), now + STARVATION_CHECK_MS);
    const uint64_t reading = TD_MIN(reader_deadline(connection), starving);

    return TD_MIN(sending, reading);
}

td_status td_policy_check_waits(const td_connection *connection, uint64_t now, td_error *error)
{
    const td_limits *limits = connection->set->limits;
    const int64_t stall_ms = (int64_t)limits->stall_timeout_ms;

    if (now >= auth_deadline(connection)) {
        return td_fail(error, TD_UNAUTHENTICATED, "no auth call came in %s ms (stall_timeout_ms)",
                       td_count_text(stall_ms).text);
    }
    if (now >= message_deadline(connection)) {
        return td_fail(
            error, TD_DEADLINE_EXCEEDED, "a message stopped after %s for %s ms (stall_timeout_ms)",
            td_bytes_text(connection->reader.message.size).text, td_count_text(stall_ms).text);
    }
    if (now >= reader_deadline(connection)) {
        return td_fail(error, TD_DEADLINE_EXCEEDED,
                       "the client read none of %s in %s ms (stall_timeout_ms)",
                       td_bytes_text(connection->outbox.unsent).text, td_count_text(stall_ms).text);
    }
    if (now >= starvation_deadline(connection) &&
        td_engine_get_stats(connection->set->calls->engine).starved) {
        return td_fail(error, TD_DEADLINE_EXCEEDED,
                       "the client read nothing in %s ms, and others wait for its KV memory "
                       "(starve_timeout_ms)",
                       td_count_text((int64_t)limits->starve_timeout_ms).text);
    }
    return TD_OK;
}
