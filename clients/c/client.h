// How a method sends its request, and waits for the daemon.
#ifndef TD_CLIENT_CLIENT_H
#define TD_CLIENT_CLIENT_H

#include "clients/c/call.h"

// Connects, and leaves authentication to the caller.
tensord_status td_client_open(tensord_client **client, const tensord_connect_options *options,
                              tensord_error *error);

// Waits for the socket once, or takes a step towards the next connection. Only a timeout or an
// interrupt fails it: the end of the connection ends or holds each open call instead.
tensord_status td_client_advance(tensord_client *client, int64_t deadline, tensord_error *error);

// Only a timeout or an interrupt fails it.
tensord_status td_call_ref_wait(td_call_ref ref, tensord_error *error);

// Returns once every request so far is written, or has failed.
tensord_status td_client_flush(tensord_client *client, tensord_error *error);

// Starts a request. Pack one map of arguments into the buffer, then call td_client_send.
td_buffer *td_client_request(tensord_client *client, const char *method);

// Opens the request's call, and returns once the request is written or corked.
tensord_status td_client_send(tensord_call **call, tensord_client *client, tensord_error *error);

// The two halves of that. `tail` is the end of the request, and is written from where it lies. If
// the write fails, the call is released.
tensord_status td_client_commit(tensord_call **call, tensord_client *client, bool is_tensor,
                                tensord_error *error);
tensord_status td_client_write(tensord_call **call, td_text tail, tensord_error *error);

#endif
