// The way from one connection to the next.
#ifndef TD_CLIENT_RECONNECT_H
#define TD_CLIENT_RECONNECT_H

#include "clients/c/state.h"

tensord_status td_reconnect_allow(td_reconnection *state, const tensord_connect_options *options,
                                  tensord_error *error);
void td_reconnect_close(td_reconnection *state);

// The daemon has said that it is exiting.
void td_reconnect_drain(tensord_client *client, const tensord_error *reason);

// Ends the connection. A drop is an end that no call brought about, unlike a refusal or a garbled
// reply, so after it the calls that can go again are held.
void td_reconnect_lose(tensord_client *client, const tensord_error *cause, bool is_drop);

// Holds a call that has had no answer, if it can go again.
bool td_reconnect_hold_again(tensord_call *call);

// Makes tensor calls fail until tensord_accept_loss.
void td_reconnect_lose_tensors(tensord_client *client);

// When td_reconnect_wake is due, or TD_NO_DEADLINE.
int64_t td_reconnect_wake_time(const td_reconnection *state);
void td_reconnect_wake(tensord_client *client);

// A daemon has answered on the new connection.
void td_reconnect_resume(tensord_client *client);

#endif
