// The life of a call: opening it, ending or cancelling it, and using it again.
#include "clients/c/call.h"

#include "clients/c/errors.h"
#include "proto/core/alloc.h"

tensord_status td_call_outcome(const tensord_call *call, tensord_error *error)
{
    if (call->response) {
        return td_reply_status(call->response, error);
    }
    return call->failure ? td_client_fail_again(error, call->failure)
                         : td_client_fail_memory(error);
}

void td_call_drop_replies(tensord_call *call)
{
    TD_LIST_EACH (link, &call->chunks) {
        td_reply_free(TD_CONTAINER_OF(link, td_reply, link));
    }
    td_reply_free(call->chunk);
    td_reply_free(call->response);
    td_free(call->failure);
    call->chunk = NULL;
    call->response = NULL;
    call->failure = NULL;
}

static void recycle(tensord_call *call)
{
    tensord_client *client = call->client;

    if (call->is_tensor && !call->is_collected && client->uncollected.status == TENSORD_OK) {
        td_call_outcome(call, &client->uncollected);
    }
    td_call_drop_replies(call);
    call->next_spare = client->spare;
    client->spare = call;
}

void td_call_open(tensord_call *call, bool is_tensor)
{
    *call = (tensord_call){
        .client = call->client,
        .id = call->id,
        .uses = call->uses + 1,
        .is_open = true,
        .is_tensor = is_tensor,
    };
    td_list_init(&call->chunks);
    td_list_init(&call->held);
    call->client->open_calls++;
    call->client->open_tensor_calls += is_tensor;
}

void td_call_end(tensord_call *call)
{
    td_call_unhold(call);
    td_retry_free(&call->retry);
    call->is_open = false;
    call->client->open_calls--;
    call->client->open_tensor_calls -= call->is_tensor;
    if (call->is_released) {
        recycle(call);
    }
}

void td_call_fail(tensord_call *call, const tensord_error *error)
{
    call->failure = TD_NEW(tensord_error, 1);
    td_client_fail_again(call->failure, error);
    td_call_end(call);
}

void td_call_fail_cancelled(tensord_call *call)
{
    tensord_error error;

    td_client_error_set(&error, TENSORD_CANCELLED, "the call was cancelled");
    td_call_fail(call, &error);
}

void td_call_hold(tensord_call *call)
{
    td_list_append(&call->client->reconnection.held, &call->held);
    call->client->held_calls++;
}

void td_call_unhold(tensord_call *call)
{
    call->client->held_calls -= td_call_is_held(call);
    td_list_remove(&call->held);
}

td_call_ref td_call_ref_of(tensord_call *call)
{
    return (td_call_ref){.call = call, .use = call->uses};
}

void tensord_cancel(tensord_call *call)
{
    td_channel *channel = &call->client->channel;
    const size_t start = channel->out.size;

    if (!call->is_open || call->is_cancelled) {
        return;
    }
    if (td_call_is_held(call)) {
        td_call_fail_cancelled(call);
        return;
    }
    td_pack_notification(&channel->out, "cancel");
    td_record args = td_pack_record(&channel->out);
    td_pack_uint(td_pack_key(&args, "id"), call->id);

    call->is_cancelled = !channel->out.failed;
    if (channel->out.failed) {
        td_buffer_truncate(&channel->out, start);
    }
    td_channel_write(channel);
}

void tensord_release(tensord_call *call)
{
    if (!call) {
        return;
    }
    call->is_released = true;
    if (!call->is_open) {
        recycle(call);
    } else if (!call->is_tensor) {
        tensord_cancel(call);
        td_call_drop_replies(call);
    }
}

void td_call_dismiss(tensord_call *call)
{
    if (!call) {
        return;
    }
    if (call->is_open && call->is_diverted) {
        call->client->channel.sink = NULL;
    }
    call->sink = NULL;
    call->is_collected = true;
    tensord_release(call);
}
