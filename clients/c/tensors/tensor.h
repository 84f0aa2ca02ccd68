// What all tensor calls share: a way to send them within the daemon's limits.
#ifndef TD_CLIENT_TENSOR_H
#define TD_CLIENT_TENSOR_H

#include "clients/c/tensors/tensor_value.h"

#define TD_MOST_INLINE ((size_t)64 << 10) // a larger tensor is worth calls of its own

void td_pack_names(td_buffer *out, const char *const *names, size_t count); // nil for NULL

// Learns the daemon's limits, unless they are known. It fails while tensors are lost.
tensord_status td_tensor_fetch_limits(tensord_client *client, tensord_error *error);

// Waits until the daemon has room for another call, and starts a request. Pack its arguments, then
// call td_tensor_send.
tensord_status td_tensor_request(td_record *args, tensord_client *client, const char *method,
                                 tensord_error *error);

// As td_client_send. `call` may be NULL, and `tail` is as for td_client_write.
tensord_status td_tensor_send(tensord_call **call, tensord_client *client, td_text tail,
                              tensord_error *error);

#endif
