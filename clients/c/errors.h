// Filling the public error type. Every `error` here may be NULL.
#ifndef TD_CLIENT_ERRORS_H
#define TD_CLIENT_ERRORS_H

#include <msgpack.h>

#include "clients/c/tensord.h"
#include "proto/core/status.h"

__attribute__((format(printf, 3, 4))) void
td_client_error_set(tensord_error *error, tensord_status status, const char *format, ...);

// Sets the error and yields `status`. It is a macro so that analyzers can see the value.
#define td_client_fail(error, status, ...)                                                         \
    (td_client_error_set(error, status, __VA_ARGS__), (tensord_status)(status))

#define td_client_fail_memory(error) td_client_fail(error, TENSORD_OUT_OF_MEMORY, "out of memory")

// Fails with a td_error, whose statuses have the same numbers.
#define td_client_fail_from(error, cause)                                                          \
    td_client_fail(error, (tensord_status)(cause)->status, "%s", (cause)->message)

// Fails with an error that was kept.
static inline tensord_status td_client_fail_again(tensord_error *error, const tensord_error *kept)
{
    if (error) {
        *error = *kept;
    }
    return kept->status;
}

// Sets the error of a connection that has ended. Without a reason, the peer closed it.
void td_client_lost_connection(tensord_error *error, const char *address, const char *reason);

// Fails with the {code, message} of a response.
tensord_status td_client_fail_as_sent(tensord_error *error, const msgpack_object *sent);

// Returns from the calling function if `call` failed.
#define TD_CLIENT_TRY(call)                                                                        \
    do {                                                                                           \
        const tensord_status tried = (call);                                                       \
        if (tried != TENSORD_OK) {                                                                 \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

#endif
