// The flow control of tensor calls.
#include "clients/c/tensors/tensor.h"

#include "clients/c/client.h"
#include "clients/c/errors.h"

#define MOST_OPEN 1024
#define MESSAGE_OVERHEAD 512 // what a message needs besides its inputs

tensord_status td_tensor_fetch_limits(tensord_client *client, tensord_error *error)
{
    const tensord_result *info;
    tensord_call *call;

    if (tensord_tensors_lost(client)) {
        return td_client_fail_again(error, &client->loss);
    }
    if (client->call_limit > 0) {
        return TENSORD_OK;
    }
    TD_CLIENT_TRY(tensord_submit(&call, client, "info", NULL, 0, error));
    const tensord_status status = tensord_wait(&info, call, error);
    if (status == TENSORD_OK) {
        const tensord_value *limits = tensord_value_find(info->value, "limits");
        const int64_t calls = tensord_value_integer(tensord_value_find(limits, "max_open_calls"));
        const int64_t size = tensord_value_integer(tensord_value_find(limits, "max_message_size"));
        client->call_limit = (size_t)TD_MAX(calls, 1);
        client->message_room = (size_t)TD_MAX(size, 2 * MESSAGE_OVERHEAD) - MESSAGE_OVERHEAD;
    }
    tensord_release(call);
    return status;
}

// Half of the daemon's open calls are left to other methods.
static bool has_room(const tensord_client *client)
{
    const size_t window = TD_MIN(TD_DIVIDE_UP(client->call_limit, 2), MOST_OPEN);
    return client->open_tensor_calls < window && client->open_calls < client->call_limit;
}

tensord_status td_tensor_request(td_record *args, tensord_client *client, const char *method,
                                 tensord_error *error)
{
    TD_CLIENT_TRY(td_tensor_fetch_limits(client, error));
    const int64_t deadline = has_room(client) ? 0 : td_channel_deadline(&client->channel);
    while (!has_room(client)) {
        TD_CLIENT_TRY(td_client_advance(client, deadline, error));
    }
    *args = td_pack_record(td_client_request(client, method));
    return TENSORD_OK;
}

tensord_status td_tensor_send(tensord_call **call, tensord_client *client, td_text tail,
                              tensord_error *error)
{
    tensord_call *sent;

    TD_CLIENT_TRY(td_client_commit(&sent, client, true, error));
    TD_CLIENT_TRY(td_client_write(&sent, tail, error));
    if (call) {
        *call = sent;
    } else {
        tensord_release(sent);
    }
    return TENSORD_OK;
}

static tensord_status send_names(tensord_call **call, tensord_client *client, const char *method,
                                 const char *const *names, size_t count, tensord_error *error)
{
    td_record args;

    td_call_clear(call);
    TD_CLIENT_TRY(td_tensor_request(&args, client, method, error));
    td_pack_names(td_pack_key(&args, "names"), names, count);
    return td_tensor_send(call, client, (td_text){0}, error);
}

void td_pack_names(td_buffer *out, const char *const *names, size_t count)
{
    td_pack_array(out, count);
    for (size_t i = 0; i < count; i++) {
        td_pack_string(out, names[i]);
    }
}

tensord_status tensord_free(tensord_call **call, tensord_client *client, const char *const *names,
                            size_t count, tensord_error *error)
{
    return send_names(call, client, "free", names, count, error);
}

tensord_status tensord_restore(tensord_call **call, tensord_client *client,
                               const char *const *names, size_t count, tensord_error *error)
{
    return send_names(call, client, "restore", names, count, error);
}

tensord_status tensord_sync(tensord_client *client, tensord_error *error)
{
    const int64_t deadline = td_channel_deadline(&client->channel);
    td_record args;

    TD_CLIENT_TRY(td_tensor_request(&args, client, "sync", error));
    TD_CLIENT_TRY(td_tensor_send(NULL, client, (td_text){0}, error));
    while (client->open_tensor_calls > 0) { // responses come in any order
        TD_CLIENT_TRY(td_client_advance(client, deadline, error));
    }
    if (client->uncollected.status == TENSORD_OK) {
        return TENSORD_OK;
    }
    const tensord_status status = td_client_fail_again(error, &client->uncollected);
    client->uncollected.status = TENSORD_OK;
    return status;
}
