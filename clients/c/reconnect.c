// When to try for the next daemon, when to give up, and what becomes of the calls meanwhile.
#include "clients/c/reconnect.h"

#include <sys/random.h>

#include "clients/c/call.h"
#include "clients/c/dial.h"
#include "clients/c/errors.h"
#include "proto/core/alloc.h"

#define SHORTEST_PAUSE_MS 10
#define LONGEST_PAUSE_MS 1000
#define LONGEST_DIAL_MS 5000
#define LONGEST_TIMEOUT_MS (INT64_MAX / 2) // so that deadlines do not overflow

tensord_status td_reconnect_allow(td_reconnection *state, const tensord_connect_options *options,
                                  tensord_error *error)
{
    state->token = options->token ? td_format("%s", options->token) : NULL;
    state->token_file = options->token_file ? td_format("%s", options->token_file) : NULL;
    if ((options->token && !state->token) || (options->token_file && !state->token_file)) {
        return td_client_fail_memory(error);
    }
    state->timeout_ms = TD_MIN(options->reconnect_timeout_ms, LONGEST_TIMEOUT_MS);
    state->retries = state->timeout_ms > 0 ? options->retries : 0;
    return TENSORD_OK;
}

void td_reconnect_close(td_reconnection *state)
{
    td_free(state->token);
    td_free(state->token_file);
}

// ---- The end of a connection ----

void td_reconnect_lose_tensors(tensord_client *client)
{
    if (client->loss.status == TENSORD_OK) {
        td_client_error_set(&client->loss, TENSORD_UNAVAILABLE,
                            "kept tensors, graphs and regions were lost with the connection: %s",
                            client->failure.message);
    }
}

static void begin_outage(tensord_client *client, const tensord_error *cause)
{
    td_reconnection *state = &client->reconnection;

    client->failure = *cause;
    state->give_up_at = 0;
    state->pause_ms = SHORTEST_PAUSE_MS;
    state->wake_at = 0;
    if (client->call_limit > 0) {
        td_reconnect_lose_tensors(client);
    }
}

void td_reconnect_drain(tensord_client *client, const tensord_error *reason)
{
    td_reconnection *state = &client->reconnection;

    if (state->phase == TD_PHASE_SERVING && state->timeout_ms > 0) {
        begin_outage(client, reason);
        state->phase = TD_PHASE_DRAINING;
    }
}

bool td_reconnect_hold_again(tensord_call *call)
{
    if (call->is_cancelled || call->is_released || !td_retry_rewind(&call->retry)) {
        return false;
    }
    td_call_hold(call);
    return true;
}

static void cut_off(tensord_call *call, const tensord_error *cause, bool is_drop)
{
    const tensord_error *loss = &call->client->loss;

    if (is_drop && call->is_cancelled && call->retry.retries > 0) {
        td_call_fail_cancelled(call);
    } else if (!is_drop || !td_reconnect_hold_again(call)) {
        td_call_fail(call, is_drop && call->is_tensor && loss->status ? loss : cause);
    }
}

// Sets the time of the next attempt, if that is within the timeout.
static bool back_off(td_reconnection *state)
{
    uint8_t jitter = 0; // keeps the clients of one daemon from all coming back together

    (void)!getrandom(&jitter, sizeof jitter, GRND_NONBLOCK);
    const int64_t retry_at = td_now_ms() + state->pause_ms - state->pause_ms * jitter / 512;
    if (retry_at >= state->give_up_at) {
        return false;
    }
    state->wake_at = retry_at;
    state->pause_ms = TD_MIN(2 * state->pause_ms, LONGEST_PAUSE_MS);
    return true;
}

// An attempt has failed.
static void handle_failed_attempt(tensord_client *client, const tensord_error *reason)
{
    td_reconnection *state = &client->reconnection;
    tensord_error error = *reason;

    if (reason->status != TENSORD_UNAUTHENTICATED) {
        if (back_off(state)) {
            return;
        }
        td_client_error_set(&error, client->failure.status,
                            "%s; no daemon took over within %s ms (%s)", client->failure.message,
                            td_count_text(state->timeout_ms).text, reason->message);
    }
    state->wake_at = 0;
    TD_LIST_EACH (link, &state->held) {
        td_call_fail(TD_CONTAINER_OF(link, tensord_call, held), &error);
    }
}

void td_reconnect_lose(tensord_client *client, const tensord_error *cause, bool is_drop)
{
    td_reconnection *state = &client->reconnection;
    const td_phase phase = state->phase;

    if (phase == TD_PHASE_SERVING) {
        begin_outage(client, cause);
    }
    state->phase = state->timeout_ms > 0 ? TD_PHASE_DOWN : TD_PHASE_ENDED;
    td_channel_hang_up(&client->channel);
    for (size_t id = 0; id < client->call_count; id++) {
        tensord_call *call = client->calls[id];
        if (call->is_open && !td_call_is_held(call)) {
            cut_off(call, cause, is_drop);
        }
    }
    if (phase == TD_PHASE_HANDSHAKE) {
        handle_failed_attempt(client, cause);
    }
}

// ---- The next one ----

static int64_t dial_timeout(const tensord_client *client)
{
    const int64_t longest = TD_MIN(client->reconnection.timeout_ms, LONGEST_DIAL_MS);
    return client->channel.timeout_ms > 0 ? TD_MIN(client->channel.timeout_ms, longest) : longest;
}

// A proxy, or a socket that systemd holds, accepts with no daemon behind it. So held calls stay
// held, and spend no retry, until one has answered this.
static tensord_status start_handshake(td_channel *channel, const char *token, tensord_error *error)
{
    td_pack_request(&channel->out, 0, token ? "auth" : "ping");
    td_record args = td_pack_record(&channel->out);
    if (token) {
        td_pack_string(td_pack_key(&args, "token"), token);
    }
    return channel->out.failed ? td_client_fail_memory(error) : TENSORD_OK;
}

// The token file is read each time, since a daemon may come back with a new token.
static tensord_status attempt(tensord_client *client, tensord_error *error)
{
    const td_reconnection *state = &client->reconnection;
    const tensord_connect_options options = {.token = state->token,
                                             .token_file = state->token_file};
    char *token;

    TD_CLIENT_TRY(td_dial_token(&token, &options, error));
    tensord_status status = td_channel_reopen(&client->channel, dial_timeout(client), error);
    if (status == TENSORD_OK) {
        status = start_handshake(&client->channel, token, error);
    }
    td_free(token);
    return status;
}

int64_t td_reconnect_wake_time(const td_reconnection *state)
{
    const bool waits = state->phase == TD_PHASE_DOWN || state->phase == TD_PHASE_HANDSHAKE;
    return waits ? state->wake_at : TD_NO_DEADLINE;
}

void td_reconnect_wake(tensord_client *client)
{
    td_reconnection *state = &client->reconnection;
    const int64_t now = td_now_ms();
    tensord_error reason;

    if (state->phase == TD_PHASE_HANDSHAKE) {
        td_client_error_set(&reason, TENSORD_UNAVAILABLE,
                            "it took the connection, but did not answer");
        td_reconnect_lose(client, &reason, false);
        return;
    }

    // The timeout counts from the first attempt. Past it, each call gets one attempt of its own.
    if (state->give_up_at == 0) {
        state->give_up_at = now + state->timeout_ms;
    }
    state->wake_at = now < state->give_up_at ? state->give_up_at : now + state->timeout_ms;
    state->phase = TD_PHASE_HANDSHAKE;
    if (attempt(client, &reason) != TENSORD_OK) {
        td_reconnect_lose(client, &reason, false);
    }
}

void td_reconnect_resume(tensord_client *client)
{
    td_buffer *out = &client->channel.out;
    tensord_error no_memory;

    client->reconnection.phase = TD_PHASE_SERVING;
    TD_LIST_EACH (link, &client->reconnection.held) {
        tensord_call *call = TD_CONTAINER_OF(link, tensord_call, held);
        const size_t start = out->size;

        td_call_unhold(call);
        td_buffer_append(out, call->retry.request.data, call->retry.request.size);
        if (out->failed) {
            td_buffer_truncate(out, start);
            (void)td_client_fail_memory(&no_memory);
            td_call_fail(call, &no_memory);
        }
    }
}

// ---- Tensors ----

bool tensord_tensors_lost(const tensord_client *client)
{
    return client->loss.status != TENSORD_OK;
}
