// A request, and what has come back for it.
#ifndef TD_CLIENT_CALL_H
#define TD_CLIENT_CALL_H

#include "clients/c/state.h"

void td_call_open(tensord_call *call, bool is_tensor);
void td_call_end(tensord_call *call);
void td_call_fail(tensord_call *call, const tensord_error *error);
void td_call_fail_cancelled(tensord_call *call);
void td_call_drop_replies(tensord_call *call);
tensord_status td_call_outcome(const tensord_call *call, tensord_error *error); // once it has ended

void td_call_hold(tensord_call *call);
void td_call_unhold(tensord_call *call);

// Of an open call.
static inline bool td_call_is_held(const tensord_call *call)
{
    return !td_list_is_empty(&call->held);
}

// For the `call` argument of a tensor method, which may be NULL.
static inline void td_call_clear(tensord_call **call)
{
    if (call) {
        *call = NULL;
    }
}

// Releases a call of the library's own. Its failure is not reported, and its sink is left alone
// from now on. It accepts NULL.
void td_call_dismiss(tensord_call *call);

td_call_ref td_call_ref_of(tensord_call *call);

#endif
