// One HTTP request, and the route that answers it. On the loop's thread, unless a member says not.
#ifndef TD_SERVER_HTTP_REQUEST_H
#define TD_SERVER_HTTP_REQUEST_H

#include "server/http/body.h"
#include "server/http/peer.h"
#include "server/state.h"

#define TD_HTTP_PIECE (32 << 10) // about the bytes that the library sends at once

typedef struct td_http_request td_http_request;

typedef enum {
    TD_WROTE_NOTHING, // it waits for a call
    TD_WROTE_PART,
    TD_WROTE_ALL,
} td_written;

// An argument of a job, and a field that stands for it in a route.
typedef struct {
    const char *argument;
    const char *field;
} td_field_alias;

typedef td_status td_route_step(td_http_request *request, td_error *error);

// Only `write` is needed. Once a request has failed, only the last of these is called.
typedef struct {
    const char *method;
    const char *path;         // if it ends with a slash, the name of a model follows
    const char *content_type; // else JSON
    const char *page_policy;  // the Content-Security-Policy of a file of the built-in page
    bool needs_no_token;
    td_model_task task; // what it needs a model for
    size_t state_size;
    const td_field_alias *aliases; // for messages. An empty row ends them

    // Reads the body into `request->state`, which starts zeroed. On any thread.
    td_status (*read)(td_http_request *request, const msgpack_object *body, td_error *error);

    td_route_step *start;

    // A call has streamed more, or has finished. It must be given to td_http_check_call first.
    td_status (*report)(td_http_request *request, td_call *call, td_error *error);

    // Appends the next part of the response. It is asked only as fast as the client reads, and a
    // part is small enough not to hold up the loop.
    td_written (*write)(td_buffer *out, td_http_request *request);

    // Ends a stream that has failed, where its events have a form of their own.
    void (*write_failure_event)(td_buffer *out, const td_http_request *request, td_text field);
} td_route;

struct td_http_request {
    td_server *server;
    td_peer *peer; // NULL once the library has ended the request
    const td_route *route;
    void *state;
    td_arena arena;
    td_text model_name;   // from the URL; with no data if it names none
    td_model_task task;   // the route's, unless its `read` changes it
    td_served *model;     // held, once it has been found
    bool sends_events;    // the route sets this before it writes
    bool splits_events;   // a part has ended inside one, so no failure can be told any more
    unsigned http_status; // of a failure, where it does not follow from the error

    // The rest is not for routes.
    enum {
        TD_RECEIVING,
        TD_PARSING,
        TD_ANSWERING,
    } stage;
    td_link link;
    int references; // the library, a parse, and each call
    td_error error;

    td_body body;
    msgpack_object fields; // nil until the body is parsed
    uint64_t received;
    uv_work_t parse;
    td_error parse_error;

    td_caller caller;
    td_route_step *with_model; // set while it waits for its model
    bool has_left;
    bool lacks_model;        // none has that name, or it cannot do the route's task
    uint64_t receive_memory; // its parts of the totals
    uint64_t send_memory;

    td_buffer out;
    size_t sent; // of `out`
    bool has_headers;
    bool is_written;
};

// These set the request's part of each total.
void td_http_count_received(td_http_request *request, uint64_t memory);
void td_http_count_unsent(td_http_request *request, uint64_t memory);

// Cancels or ends every call, and lets go of the model. It may be called again.
void td_http_leave(td_http_request *request);

// Ends the request's work, and makes the error its outcome unless it has one.
void td_http_fail(td_http_request *request, const td_error *error);

void td_http_release(td_http_request *request); // one of its references

#endif
