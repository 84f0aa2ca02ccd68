// Gives the chunks and responses that have been read to their calls.
#include "clients/c/dispatch.h"

#include "clients/c/call.h"
#include "clients/c/errors.h"
#include "clients/c/reconnect.h"

static tensord_call *find_sent(const tensord_client *client, uint64_t id)
{
    tensord_call *call = id < client->call_count ? client->calls[id] : NULL;
    return call && call->is_open && !td_call_is_held(call) ? call : NULL;
}

// Each take function returns whether the call has kept the reply.

static bool take_response(tensord_call *call, td_reply *reply)
{
    tensord_error error;
    const tensord_status status = td_reply_status(reply, &error);

    if (status == TENSORD_SHUTTING_DOWN || status == TENSORD_DEVICE_ERROR) {
        td_reconnect_drain(call->client, &error);
        if (td_reconnect_hold_again(call)) {
            return false;
        }
    }
    if (call->retry.has_diverged || (status == TENSORD_OK && td_retry_is_behind(&call->retry))) {
        td_client_error_set(&error, TENSORD_UNAVAILABLE,
                            "the connection ended in the middle of the stream, and the next daemon "
                            "%s, so it cannot go on",
                            call->retry.has_other_model ? "has another model"
                                                        : "did not repeat its start");
        td_call_fail(call, &error);
        return false;
    }
    call->response = reply;
    td_call_end(call);
    return true;
}

static bool take_chunk(tensord_call *call, td_reply *reply)
{
    if (!call->is_released && td_retry_admit(&call->retry, reply)) {
        td_list_append(&call->chunks, &reply->link);
        return true;
    }
    // While a request's tail is being written, no other message can be queued.
    if (call->retry.has_diverged && call->client->channel.tail.size == 0) {
        tensord_cancel(call);
    }
    return false;
}

static tensord_status dispatch(tensord_client *client, td_reply *reply, tensord_error *error)
{
    const td_message *message = &reply->message;
    tensord_status status = TENSORD_OK;
    bool is_kept = false;
    int64_t id;

    if (message->kind == TD_RESPONSE && !message->has_id) {
        status = td_client_fail_as_sent(error, &message->error);
    } else if (message->kind == TD_RESPONSE && client->reconnection.phase == TD_PHASE_HANDSHAKE) {
        status = td_reply_status(reply, error);
        if (status == TENSORD_OK) {
            td_reconnect_resume(client);
        }
    } else if (message->kind == TD_RESPONSE) {
        tensord_call *call = find_sent(client, message->id);
        is_kept = call && take_response(call, reply);
    } else if (message->kind == TD_NOTIFICATION && td_text_equals(message->method, "chunk") &&
               td_value_int(&id, td_value_at(reply->value, "id"))) {
        tensord_call *call = find_sent(client, (uint64_t)id);
        is_kept = call && take_chunk(call, reply);
    }
    if (!is_kept) {
        td_reply_free(reply);
    }
    return status;
}

// Lets the bytes that a call waits for go straight from the socket to their place.
static void divert(tensord_client *client)
{
    uint64_t id;
    tensord_call *call =
        td_channel_arriving_id(&id, &client->channel) ? find_sent(client, id) : NULL;

    if (call && call->sink && td_channel_divert(&client->channel, call->sink, call->sink_size)) {
        call->is_diverted = true;
    }
}

tensord_status td_dispatch_replies(tensord_client *client, tensord_error *error)
{
    for (;;) {
        td_text bytes;
        td_reply *reply;

        TD_CLIENT_TRY(td_channel_take(&bytes, &client->channel, error));
        if (bytes.size == 0) {
            divert(client);
            return TENSORD_OK;
        }
        TD_CLIENT_TRY(td_reply_read(&reply, bytes, error));
        TD_CLIENT_TRY(dispatch(client, reply, error));
    }
}
