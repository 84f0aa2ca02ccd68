// What an RPC method is, and the request that it is given.
#ifndef TD_SERVER_METHOD_H
#define TD_SERVER_METHOD_H

#include "server/params/shared_params.h"
#include "server/params/signature.h"
#include "server/state.h"

// The arguments of the tensor methods, by the names that clients use.
typedef struct {
    td_text name;
    td_texts names;
    td_input tensor;
    td_host_bytes data;
    int64_t offset;
    td_optional_size length;
    td_text op;
    td_inputs inputs;
    td_given_attributes attrs;
    td_texts keep;
    td_rooms into;
    td_nodes nodes;
} td_tensor_arguments;

// One request, with its arguments read.
typedef struct {
    td_server *server;
    td_connection *connection;
    td_call_spec spec; // its id and timeout; and the job, if the method runs one
    td_text token;     // auth
    uint64_t id;       // cancel: the call to end
    bool plan;         // info
    td_tensor_arguments tensors;
    int descriptor; // passed with the message, or -1
} td_request;

// The most bytes of tensors in one reply.
static inline uint64_t td_max_result_bytes(const td_request *request)
{
    return TD_MIN(request->server->options->limits.max_message_size, UINT32_MAX);
}

// A method is answered at once, or else runs a job in the engine.
typedef struct {
    const char *name;
    const char *help;
    td_signature signature; // of a td_request

    // Packs the result. If it fails, it has packed nothing.
    td_status (*answer)(td_buffer *out, const td_request *request, td_error *error);
    td_job_kind job;

    // Completes the job, where the parameters do not lead straight into it. On any thread.
    td_status (*fill_job)(td_request *request, td_error *error);

    // The argument that names the tensors or the graph that it writes. They are marked if it fails.
    const char *writes;

    bool before_auth;
    bool as_notification;
} td_method;

typedef struct {
    const td_method *rows;
    size_t count;
} td_method_table;

// clang-format off
#define TD_CALL_TABLE TD_TABLE(td_call_params, offsetof(td_request, spec))
#define TD_JOB_TABLE TD_TABLE(td_job_params, offsetof(td_request, spec.job))
#define TD_STEERING_TABLE TD_TABLE(td_steering_params, offsetof(td_request, spec.job))
#define TD_TAKES_NOTHING {{TD_CALL_TABLE}}
// clang-format on

#endif
