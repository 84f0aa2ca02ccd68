// Ops and graphs, and their arguments.
#include <stdio.h>

#include "clients/c/client.h"
#include "clients/c/errors.h"
#include "clients/c/tensors/region.h"
#include "clients/c/tensors/tensor.h"

#define INPUT_OVERHEAD 128 // what an input needs in a message besides its bytes

enum {
    ABSENT,
    STRING,
    TENSOR,
    REAL,
    INTEGER,
    UNSIGNED,
    BOOLEAN,
    INTEGERS,
    REALS,
    GRAPH_INPUT,
};

tensord_argument tensord_string(const char *string)
{
    return (tensord_argument){.kind = STRING, .pointer = string};
}

tensord_argument tensord_inline(const tensord_tensor *tensor)
{
    return (tensord_argument){.kind = tensor ? TENSOR : ABSENT, .pointer = tensor};
}

tensord_argument tensord_real(double number)
{
    return (tensord_argument){.kind = REAL, .real = number};
}

tensord_argument tensord_integer(int64_t number)
{
    return (tensord_argument){.kind = INTEGER, .integer = number};
}

tensord_argument tensord_unsigned(uint64_t number)
{
    return (tensord_argument){.kind = UNSIGNED, .integer = (int64_t)number};
}

tensord_argument tensord_boolean(bool truth)
{
    return (tensord_argument){.kind = BOOLEAN, .integer = truth};
}

tensord_argument tensord_integers(const int64_t *numbers, size_t count)
{
    return (tensord_argument){.kind = INTEGERS, .pointer = numbers, .integer = (int64_t)count};
}

tensord_argument tensord_reals(const double *numbers, size_t count)
{
    return (tensord_argument){.kind = REALS, .pointer = numbers, .integer = (int64_t)count};
}

tensord_argument tensord_graph_input(const char *name)
{
    return (tensord_argument){.kind = GRAPH_INPUT, .pointer = name};
}

// A tensor is the caller's to pack. Anywhere else it is nonsense, which the daemon refuses.
static void pack_argument(td_buffer *out, const tensord_argument *argument)
{
    switch (argument->kind) {
    case STRING:
        td_pack_string(out, argument->pointer);
        break;
    case TENSOR:
        td_pack_map(out, 0);
        break;
    case REAL:
        td_pack_double(out, argument->real);
        break;
    case INTEGER:
        td_pack_int(out, argument->integer);
        break;
    case UNSIGNED:
        td_pack_uint(out, (uint64_t)argument->integer);
        break;
    case BOOLEAN:
        td_pack_bool(out, argument->integer);
        break;
    case INTEGERS:
        td_pack_array(out, (size_t)argument->integer);
        for (int64_t i = 0; i < argument->integer; i++) {
            td_pack_int(out, ((const int64_t *)argument->pointer)[i]);
        }
        break;
    case REALS:
        td_pack_array(out, (size_t)argument->integer);
        for (int64_t i = 0; i < argument->integer; i++) {
            td_pack_double(out, ((const double *)argument->pointer)[i]);
        }
        break;
    case GRAPH_INPUT:
        td_pack_map(out, 1);
        td_pack_string(out, "input");
        td_pack_string(out, argument->pointer);
        break;
    default:
        td_pack_nil(out);
    }
}

static void pack_attributes(td_record *args, const tensord_operation *operation)
{
    if (operation->attribute_count > 0) {
        td_pack_map(td_pack_key(args, "attrs"), operation->attribute_count);
    }
    for (size_t i = 0; i < operation->attribute_count; i++) {
        td_pack_string(args->out, operation->attributes[i].name);
        pack_argument(args->out, &operation->attributes[i].value);
    }
}

// ---- Calls ----

// Decides, input by input, which tensors go in the message. The others are put first, under a
// temporary name. Each pass over the inputs starts a new one, and decides the same.
typedef struct {
    const tensord_client *client;
    size_t room;
} planner;

typedef struct {
    char text[32];
} temporary;

static temporary temporary_name(size_t index)
{
    temporary name;

    snprintf(name.text, sizeof name.text, "~input%zu", index);
    return name;
}

static planner start_plan(const tensord_client *client, const tensord_operation *operation)
{
    const size_t overhead = TD_MIN(operation->input_count * INPUT_OVERHEAD, client->message_room);
    return (planner){.client = client, .room = client->message_room - overhead};
}

// For an input that has been checked. Fills `wire` if it is a tensor.
static bool needs_put(td_wire_tensor *wire, planner *plan, const tensord_argument *input)
{
    if (input->kind != TENSOR || td_tensor_to_wire(wire, input->pointer, NULL) != TENSORD_OK ||
        td_shares_find(&wire->data, &plan->client->regions, wire->data.bytes, wire->data.size)) {
        return false;
    }
    if (wire->data.form == TD_PAYLOAD_NONE ||
        wire->data.size > TD_MIN(plan->room, TD_MOST_INLINE)) {
        return true;
    }
    plan->room -= wire->data.size;
    return false;
}

static tensord_status check_inputs(const tensord_operation *operation, tensord_error *error)
{
    td_wire_tensor wire;
    tensord_error cause;

    for (size_t i = 0; i < operation->input_count; i++) {
        const tensord_argument *input = &operation->inputs[i];
        if (input->kind == TENSOR && td_tensor_to_wire(&wire, input->pointer, &cause)) {
            return td_client_fail(error, cause.status, "%s: input %zu: %s",
                                  operation->name ? operation->name : "op", i, cause.message);
        }
    }
    return TENSORD_OK;
}

// If one of these fails in the daemon, so does the call that reads it.
static tensord_status put_temporaries(size_t *count, tensord_client *client,
                                      const tensord_operation *operation, tensord_error *error)
{
    planner plan = start_plan(client, operation);
    td_wire_tensor wire;
    tensord_call *call;

    for (size_t i = 0; i < operation->input_count; i++) {
        if (needs_put(&wire, &plan, &operation->inputs[i])) {
            TD_CLIENT_TRY(tensord_put(&call, client, temporary_name((*count)++).text,
                                      operation->inputs[i].pointer, error));
            td_call_dismiss(call);
        }
    }
    return TENSORD_OK;
}

// If this is interrupted, they stay until a later call takes their names.
static void free_temporaries(tensord_client *client, size_t count)
{
    tensord_call *call = NULL;
    tensord_error error;
    td_record args;

    if (td_tensor_request(&args, client, "free", &error) == TENSORD_OK) {
        td_pack_array(td_pack_key(&args, "names"), count);
        for (size_t i = 0; i < count; i++) {
            td_pack_string(args.out, temporary_name(i).text);
        }
        td_client_commit(&call, client, true, NULL);
        td_call_dismiss(call);
        td_channel_write(&client->channel);
    } else if (error.status == TENSORD_INTERRUPTED) {
        tensord_interrupt(client); // for the next wait, which can report it
    }
}

static tensord_status send_operation(tensord_call **call, tensord_client *client,
                                     const char *method, const char *name_key,
                                     const tensord_operation *operation, tensord_error *error)
{
    planner plan = start_plan(client, operation);
    size_t temporaries = 0;
    td_wire_tensor wire;
    td_record args;

    TD_CLIENT_TRY(td_tensor_request(&args, client, method, error));
    td_pack_string(td_pack_key(&args, name_key), operation->name);
    pack_attributes(&args, operation);
    if (operation->keep_count > 0) {
        td_pack_names(td_pack_key(&args, "keep"), operation->keep, operation->keep_count);
    }
    td_pack_array(td_pack_key(&args, "inputs"), operation->input_count);
    for (size_t i = 0; i < operation->input_count; i++) {
        const tensord_argument *input = &operation->inputs[i];
        if (needs_put(&wire, &plan, input)) {
            td_pack_string(args.out, temporary_name(temporaries++).text);
        } else if (input->kind == TENSOR) {
            td_pack_tensor(args.out, &wire);
        } else {
            pack_argument(args.out, input);
        }
    }
    return td_tensor_send(call, client, (td_text){0}, error);
}

static tensord_status launch(tensord_call **call, tensord_client *client, const char *method,
                             const char *name_key, const tensord_operation *operation,
                             tensord_error *error)
{
    size_t temporaries = 0;

    td_call_clear(call);
    TD_CLIENT_TRY(check_inputs(operation, error));
    TD_CLIENT_TRY(td_tensor_fetch_limits(client, error));

    tensord_status status = put_temporaries(&temporaries, client, operation, error);
    if (status == TENSORD_OK) {
        status = send_operation(call, client, method, name_key, operation, error);
    }
    if (temporaries > 0) {
        free_temporaries(client, temporaries);
    }
    return status;
}

tensord_status tensord_op(tensord_call **call, tensord_client *client, const tensord_operation *op,
                          tensord_error *error)
{
    return launch(call, client, "op", "op", op, error);
}

// ---- Graphs ----

static void pack_node(td_buffer *out, const tensord_operation *node)
{
    td_record fields = td_pack_record(out);
    td_wire_tensor wire;

    td_pack_string(td_pack_key(&fields, "op"), node->name);
    pack_attributes(&fields, node);
    td_pack_names(td_pack_key(&fields, "outputs"), node->keep, node->keep_count);
    td_pack_array(td_pack_key(&fields, "inputs"), node->input_count);
    for (size_t i = 0; i < node->input_count; i++) {
        const tensord_argument *input = &node->inputs[i];
        if (input->kind == TENSOR && td_tensor_to_wire(&wire, input->pointer, NULL) == TENSORD_OK) {
            td_pack_tensor(out, &wire);
        } else {
            pack_argument(out, input);
        }
    }
}

tensord_status tensord_graph_define(tensord_call **call, tensord_client *client,
                                    const tensord_graph *graph, tensord_error *error)
{
    td_record args;

    td_call_clear(call);
    for (size_t i = 0; i < graph->node_count; i++) {
        TD_CLIENT_TRY(check_inputs(&graph->nodes[i], error));
    }
    TD_CLIENT_TRY(td_tensor_request(&args, client, "graph_define", error));
    td_pack_string(td_pack_key(&args, "name"), graph->name);
    td_pack_names(td_pack_key(&args, "inputs"), graph->inputs, graph->input_count);
    td_pack_names(td_pack_key(&args, "outputs"), graph->outputs, graph->output_count);
    td_pack_array(td_pack_key(&args, "nodes"), graph->node_count);
    for (size_t i = 0; i < graph->node_count; i++) {
        pack_node(args.out, &graph->nodes[i]);
    }
    return td_tensor_send(call, client, (td_text){0}, error);
}

tensord_status tensord_graph_run(tensord_call **call, tensord_client *client,
                                 const tensord_operation *run, tensord_error *error)
{
    return launch(call, client, "graph_run", "name", run, error);
}

tensord_status tensord_graph_free(tensord_call **call, tensord_client *client, const char *name,
                                  tensord_error *error)
{
    td_record args;

    td_call_clear(call);
    TD_CLIENT_TRY(td_tensor_request(&args, client, "graph_free", error));
    td_pack_string(td_pack_key(&args, "name"), name);
    return td_tensor_send(call, client, (td_text){0}, error);
}
