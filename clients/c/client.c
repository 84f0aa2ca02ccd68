// The life of a client, its waits, and the sending of requests.
#include "clients/c/client.h"

#include <sys/mman.h>

#include "clients/c/dispatch.h"
#include "clients/c/errors.h"
#include "clients/c/reconnect.h"
#include "proto/core/alloc.h"

#define CORK_SIZE ((size_t)16 << 10) // enough to pay for a write, and the daemon starts early

// Makes the call that the next request will use, unless one is spare.
static bool reserve_call(tensord_client *client)
{
    if (client->spare) {
        return true;
    }
    tensord_call *call = TD_NEW(tensord_call, 1);
    if (!call || !td_reserve(&client->calls, &client->call_capacity, client->call_count + 1,
                             sizeof(tensord_call *))) {
        td_free(call);
        return false;
    }
    call->client = client;
    call->id = (uint32_t)client->call_count;
    td_list_init(&call->chunks);
    client->calls[client->call_count++] = call;
    client->spare = call;
    return true;
}

// Follows a read, which has ended the connection unless `status` is TENSORD_OK.
static void handle_read(tensord_client *client, tensord_status status, tensord_error *cause)
{
    if (status != TENSORD_OK) {
        td_reconnect_lose(client, cause, status == TENSORD_UNAVAILABLE);
    } else if (td_dispatch_replies(client, cause) != TENSORD_OK) {
        td_reconnect_lose(client, cause, false);
    } else if (client->reconnection.phase == TD_PHASE_DRAINING &&
               client->open_calls == client->held_calls) {
        td_reconnect_lose(client, &client->failure, true); // it may keep others for long yet
    }
}

tensord_status td_client_advance(tensord_client *client, int64_t deadline, tensord_error *error)
{
    const int64_t wake = td_reconnect_wake_time(&client->reconnection);
    tensord_error cause;
    const tensord_status status =
        td_channel_exchange(&client->channel, TD_MIN(wake, deadline), &cause);

    if (status == TENSORD_TIMED_OUT && wake < deadline) {
        td_reconnect_wake(client);
    } else if (status == TENSORD_TIMED_OUT || status == TENSORD_INTERRUPTED) {
        return td_client_fail_again(error, &cause);
    } else {
        handle_read(client, status, &cause);
    }
    return TENSORD_OK;
}

tensord_status td_call_ref_wait(td_call_ref ref, tensord_error *error)
{
    const tensord_call *call = ref.call;
    const int64_t deadline = call ? td_channel_deadline(&call->client->channel) : 0;

    while (call && call->is_open && call->uses == ref.use) {
        TD_CLIENT_TRY(td_client_advance(call->client, deadline, error));
    }
    return TENSORD_OK;
}

tensord_status tensord_next(const tensord_result **chunk, tensord_call *call, tensord_error *error)
{
    const int64_t deadline = td_channel_deadline(&call->client->channel);

    *chunk = NULL;
    td_reply_free(call->chunk);
    call->chunk = NULL;
    while (call->is_open && td_list_is_empty(&call->chunks)) {
        TD_CLIENT_TRY(td_client_advance(call->client, deadline, error));
    }
    if (td_list_is_empty(&call->chunks)) {
        return td_call_outcome(call, error);
    }

    td_reply *first = TD_CONTAINER_OF(call->chunks.next, td_reply, link);
    TD_CLIENT_TRY(td_reply_result(chunk, first, error));
    td_list_remove(&first->link);
    call->chunk = first;
    return TENSORD_OK;
}

tensord_status tensord_wait(const tensord_result **result, tensord_call *call, tensord_error *error)
{
    const int64_t deadline = td_channel_deadline(&call->client->channel);

    if (result) {
        *result = NULL;
    }
    while (call->is_open) {
        TD_CLIENT_TRY(td_client_advance(call->client, deadline, error));
    }
    call->is_collected = true;
    TD_CLIENT_TRY(td_call_outcome(call, error));
    return result ? td_reply_result(result, call->response, error) : TENSORD_OK;
}

// Notices a connection that ended while nobody read it, so that no call is sent there.
static void check_for_hang_up(tensord_client *client)
{
    td_channel *channel = &client->channel;
    tensord_error cause;

    if (client->reconnection.timeout_ms > 0 && td_channel_has_ended(channel)) {
        while (channel->socket >= 0) {
            handle_read(client, td_channel_read(channel, &cause), &cause);
        }
    }
}

tensord_status td_client_open(tensord_client **client, const tensord_connect_options *options,
                              tensord_error *error)
{
    tensord_client *made = TD_NEW(tensord_client, 1);
    if (!made) {
        return td_client_fail_memory(error);
    }
    td_list_init(&made->reconnection.held);
    const tensord_status status = td_channel_open(&made->channel, options, error);
    if (status != TENSORD_OK) {
        tensord_close(made);
        return status;
    }
    made->regions.may_share = td_channel_is_local(&made->channel) && !options->socket_only;
    *client = made;
    return TENSORD_OK;
}

void tensord_close(tensord_client *client)
{
    if (!client) {
        return;
    }
    for (size_t id = 0; id < client->call_count; id++) {
        td_call_drop_replies(client->calls[id]);
        td_retry_free(&client->calls[id]->retry);
        td_free(client->calls[id]);
    }
    td_reconnect_close(&client->reconnection);
    td_channel_close(&client->channel);
    for (size_t i = 0; i < client->regions.count; i++) {
        munmap(client->regions.items[i].memory, client->regions.items[i].size);
    }
    td_free(client->regions.items);
    td_free(client->calls);
    td_free(client);
}

const char *tensord_address(const tensord_client *client)
{
    return client->channel.address.text;
}

void tensord_interrupt(tensord_client *client)
{
    td_channel_interrupt(&client->channel);
}

static bool has_unsent(const tensord_client *client)
{
    return td_channel_has_unsent(&client->channel) || client->held_calls > 0;
}

tensord_status td_client_flush(tensord_client *client, tensord_error *error)
{
    td_channel_write(&client->channel);
    const int64_t deadline = has_unsent(client) ? td_channel_deadline(&client->channel) : 0;
    while (has_unsent(client)) {
        TD_CLIENT_TRY(td_client_advance(client, deadline, error));
    }
    return TENSORD_OK;
}

void tensord_cork(tensord_client *client)
{
    client->is_corked = true;
}

tensord_status tensord_uncork(tensord_client *client, tensord_error *error)
{
    client->is_corked = false;
    return td_client_flush(client, error);
}

td_buffer *td_client_request(tensord_client *client, const char *method)
{
    td_buffer *out = &client->channel.out;

    check_for_hang_up(client);
    client->request_start = out->size;
    client->request_method = method;
    if (reserve_call(client)) {
        td_pack_request(out, client->spare->id, method);
    } else {
        out->failed = true;
    }
    return out;
}

// Checks that the request can go, and copies it if it may have to go later.
static tensord_status admit(td_retry *retry, tensord_client *client, bool is_tensor,
                            tensord_error *error)
{
    const td_reconnection *state = &client->reconnection;
    const td_buffer *out = &client->channel.out;

    if (is_tensor && state->phase != TD_PHASE_SERVING) {
        td_reconnect_lose_tensors(client);
    }
    if (state->phase == TD_PHASE_ENDED) {
        return td_client_fail_again(error, &client->failure);
    }
    if (is_tensor && tensord_tensors_lost(client)) {
        return td_client_fail_again(error, &client->loss);
    }
    if (!is_tensor && td_is_retryable(client->request_method)) {
        retry->retries = state->retries;
    }
    if (!out->failed && (retry->retries > 0 || state->phase != TD_PHASE_SERVING)) {
        td_buffer_append(&retry->request, out->data + client->request_start,
                         out->size - client->request_start);
    }
    return out->failed || retry->request.failed ? td_client_fail_memory(error) : TENSORD_OK;
}

tensord_status td_client_commit(tensord_call **call, tensord_client *client, bool is_tensor,
                                tensord_error *error)
{
    const bool is_held = client->reconnection.phase != TD_PHASE_SERVING;
    td_retry retry = {0};
    const tensord_status status = admit(&retry, client, is_tensor, error);

    *call = NULL;
    if (status != TENSORD_OK || is_held) {
        td_buffer_truncate(&client->channel.out, client->request_start);
    }
    TD_CLIENT_TRY(status);

    *call = client->spare;
    client->spare = client->spare->next_spare;
    td_call_open(*call, is_tensor);
    (*call)->retry = retry;
    if (is_held) {
        td_call_hold(*call);
    }
    return TENSORD_OK;
}

tensord_status td_client_write(tensord_call **call, td_text tail, tensord_error *error)
{
    tensord_client *client = (*call)->client;
    td_channel *channel = &client->channel;
    tensord_error cause;

    if (client->is_corked && tail.size == 0 && channel->out.size < CORK_SIZE) {
        return TENSORD_OK;
    }
    channel->tail = tail;
    const tensord_status status = td_client_flush(client, error);
    if (status == TENSORD_OK) {
        return TENSORD_OK;
    }

    // The rest of the request goes out later.
    if (!td_channel_return_tail(channel)) {
        td_client_error_set(&cause, TENSORD_OUT_OF_MEMORY, "no memory for an interrupted request");
        td_reconnect_lose(client, &cause, false);
    }
    tensord_release(*call);
    *call = NULL;
    return status;
}

tensord_status td_client_send(tensord_call **call, tensord_client *client, tensord_error *error)
{
    TD_CLIENT_TRY(td_client_commit(call, client, false, error));
    return td_client_write(call, (td_text){0}, error);
}

// Bytes that are more or less than one value would garble the requests after them.
static bool is_one_map(const char *args, size_t size)
{
    msgpack_unpacked unpacked;
    size_t end = 0;

    msgpack_unpacked_init(&unpacked);
    const bool valid = msgpack_unpack_next(&unpacked, args, size, &end) == MSGPACK_UNPACK_SUCCESS &&
                       end == size && unpacked.data.type == MSGPACK_OBJECT_MAP;
    msgpack_unpacked_destroy(&unpacked);
    return valid;
}

tensord_status tensord_submit(tensord_call **call, tensord_client *client, const char *method,
                              const void *args, size_t size, tensord_error *error)
{
    *call = NULL;
    if (args && !is_one_map(args, size)) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "the arguments of %s are not one MessagePack map", method);
    }

    td_buffer *out = td_client_request(client, method);
    if (args) {
        td_buffer_append(out, args, size);
    } else {
        td_pack_map(out, 0);
    }
    return td_client_send(call, client, error);
}
