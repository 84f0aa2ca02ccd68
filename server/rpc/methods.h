// The method tables.
#ifndef TD_SERVER_METHODS_H
#define TD_SERVER_METHODS_H

#include "server/rpc/params.h"
#include "server/server.h"

#define TD_SPECIAL_HELP "false reads <|endoftext|> in the text as plain characters"
#define TD_ADD_SPECIAL_HELP "false leaves out the tokens that the tokenizer adds around a text"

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
    td_order order; // its id and timeout; and the job, if the method runs one
    td_text token;  // auth
    uint64_t id;    // cancel: the call to end
    td_tensor_arguments tensors;
    int descriptor; // passed with the message, or -1
} td_request;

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

extern const td_method_table td_tensor_methods;
extern const td_param td_call_params[1];      // those that every method takes
extern const td_param td_job_params[2];       // those that every call on a model takes
extern const td_param td_sampling_params[11]; // those of a td_generate that HTTP takes too

// clang-format off
#define TD_TABLE(rows, offset) {rows, TD_COUNT(rows), offset}
#define TD_CALL_TABLE TD_TABLE(td_call_params, offsetof(td_request, order))
#define TD_JOB_TABLE TD_TABLE(td_job_params, offsetof(td_request, order.job))
#define TD_TAKES_NOTHING {{TD_CALL_TABLE}}
// clang-format on

const td_method *td_method_named(td_text name); // NULL if there is none

#endif
