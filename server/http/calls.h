// The calls that a request makes. On the loop's thread.
#ifndef TD_SERVER_HTTP_CALLS_H
#define TD_SERVER_HTTP_CALLS_H

#include "server/http/request.h"

// The request's td_call_handler.
void td_http_on_report(td_call *call);

// Sets `request->model` to one that is loaded. Clients often know a model by its hub id, so its
// source will do as a name.
td_status td_http_hold_model(td_http_request *request, td_text name, td_error *error);

// The same for the spec's model, and then it calls `then`. If the model must first be loaded, that
// is later, within the spec's timeout, and the route is asked for nothing meanwhile.
td_status td_http_with_model(td_http_request *request, const td_call_spec *spec,
                             td_route_step *then, td_error *error);

// Starts a job on that model. The spec may point into the request's arena. Its call stays open,
// with its result, until td_http_end_call or the end of the request.
td_status td_http_start_call(td_http_request *request, td_call_spec spec, td_error *error);
void td_http_end_call(td_http_request *request, td_call *call);

// Fails if the call has, or if there is no room to keep its result.
td_status td_http_check_call(td_http_request *request, const td_call *call, td_error *error);

#endif
