// op_runner DEVICE: runs ops for tests/ops/harness.py, with no daemon.
//
// It first writes the table of ops. Then each request and each reply is a line of JSON, followed by
// the bytes of the tensors that the line describes.
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "proto/core/alloc.h"
#include "tests/ops/runner/trial.h"

#define MAX_INPUTS (TD_MAX_OP_INPUTS + 1) // one too many, for the refusal
#define MAX_ATTRIBUTES 32

_Noreturn void give_up(const char *reason)
{
    fprintf(stderr, "op_runner: %s\n", reason);
    _Exit(1);
}

static void write_line(json_t *value)
{
    json_dumpf(value, stdout, JSON_COMPACT);
    json_decref(value);
    putchar('\n');
}

static json_t *describe_op(const td_op *op)
{
    json_t *inputs = json_array();
    json_t *outputs = json_array();
    json_t *attributes = json_array();

    for (const td_op_input *input = op->inputs; input < op->inputs + op->input_count; input++) {
        json_array_append_new(inputs, json_pack("{ss sb sb}", "name", input->name, "optional",
                                                input->optional, "repeats", input->repeats));
    }
    for (int i = 0; i < op->output_count; i++) {
        json_array_append_new(outputs, json_string(op->outputs[i]));
    }
    for (int i = 0; i < op->attribute_count; i++) {
        const td_op_attribute *each = &op->attributes[i];

        json_array_append_new(attributes,
                              json_pack("{ss ss ss? sb sb}", "name", each->name, "type", each->type,
                                        "default", each->fallback, "required", each->required,
                                        "may_be_input", each->may_be_input));
    }
    return json_pack("{ss so so so}", "summary", op->summary, "inputs", inputs, "outputs", outputs,
                     "attributes", attributes);
}

static void greet(const test_device *device)
{
    json_t *ops = json_object();
    json_t *variants = json_array();

    for (int id = 0; id < TD_OP_COUNT; id++) {
        json_object_set_new(ops, td_op_at(id)->name, describe_op(td_op_at(id)));
    }
    for (int i = 0; device->variant(i); i++) {
        json_array_append_new(variants, json_string(device->variant(i)));
    }
    write_line(json_pack("{so so}", "ops", ops, "variants", variants));
}

static td_text text_of(const json_t *string)
{
    return (td_text){json_string_value(string), json_string_length(string)};
}

static td_shape shape_of(const json_t *list)
{
    td_shape shape = {.rank = (int)TD_MIN(json_array_size(list), TD_MAX_RANK)};

    for (int axis = 0; axis < shape.rank; axis++) {
        shape.dims[axis] = json_integer_value(json_array_get(list, axis));
    }
    return shape;
}

static void allocate_data(td_tensor *tensor)
{
    if (!(tensor->data = td_alloc_raw(td_tensor_bytes(tensor), 1))) {
        give_up("out of memory");
    }
}

static td_tensor read_input(const json_t *input)
{
    td_tensor tensor = {0};

    if (json_is_object(input)) {
        tensor.dtype = td_dtype_named(json_string_value(json_object_get(input, "dtype")));
        tensor.shape = shape_of(json_object_get(input, "shape"));
        tensor.is_number = json_is_true(json_object_get(input, "is_number"));
        allocate_data(&tensor);
        if (fread(tensor.data, 1, td_tensor_bytes(&tensor), stdin) != td_tensor_bytes(&tensor)) {
            give_up("a request ends early");
        }
    }
    return tensor;
}

// [name, form, value]. Numbers come as text, since JSON has no NaN and jansson no u64.
static td_given_attribute read_attribute(const json_t *entry)
{
    const char *form = json_string_value(json_array_get(entry, 1));
    const json_t *value = json_array_get(entry, 2);
    td_given_attribute given = {.name = text_of(json_array_get(entry, 0)), .text = text_of(value)};

    if (strcmp(form, "bool") == 0) {
        given.form = TD_GIVEN_BOOL;
        given.integer = json_is_true(value);
    } else if (strcmp(form, "integer") == 0) {
        given.form = TD_GIVEN_INTEGER;
        given.integer = (int64_t)strtoull(given.text.data, NULL, 10);
        given.is_unsigned = given.integer < 0 && given.text.data[0] != '-';
    } else if (strcmp(form, "real") == 0) {
        given.form = TD_GIVEN_REAL;
        given.real = strtod(given.text.data, NULL);
    } else if (strcmp(form, "integers") == 0) {
        given.form = TD_GIVEN_INTEGERS;
        given.integers = shape_of(value);
    } else if (strcmp(form, "reals") == 0) {
        given.form = TD_GIVEN_REALS;
        given.reals.count = (int)json_array_size(value);
        for (int i = 0; i < given.reals.count; i++) {
            given.reals.values[i] = strtod(json_string_value(json_array_get(value, i)), NULL);
        }
    } else {
        given.form = strcmp(form, "input") == 0 ? TD_GIVEN_INPUT : TD_GIVEN_TEXT;
    }
    return given;
}

static td_status perform(td_op_call *call, const json_t *request, const test_device *device,
                         td_error *error)
{
    const json_t *attributes = json_object_get(request, "attributes");
    const size_t count = TD_MIN(json_array_size(attributes), MAX_ATTRIBUTES);
    td_given_attribute given[MAX_ATTRIBUTES];
    const td_op *op;

    for (size_t i = 0; i < count; i++) {
        given[i] = read_attribute(json_array_get(attributes, i));
    }
    TD_TRY(td_op_find(&op, text_of(json_object_get(request, "op")), error));
    TD_TRY(td_op_read_attributes(&call->attributes, op, given, count, error));
    call->op = op->id;
    call->input_count = TD_MAX(call->input_count, op->input_count);
    TD_TRY(td_op_check(call, error));
    for (int i = 0; i < op->output_count; i++) {
        allocate_data(&call->outputs[i]);
    }
    return run_trial(call, device, (int)json_integer_value(json_object_get(request, "variant")),
                     json_string_value(json_object_get(request, "flaw")), error);
}

static void write_outputs(const td_tensor *outputs, int count)
{
    json_t *list = json_array();

    for (int i = 0; i < count; i++) {
        json_t *shape = json_array();

        for (int axis = 0; axis < outputs[i].shape.rank; axis++) {
            json_array_append_new(shape, json_integer(outputs[i].shape.dims[axis]));
        }
        json_array_append_new(
            list, json_pack("{ss so}", "dtype", td_dtype_name(outputs[i].dtype), "shape", shape));
    }
    write_line(json_pack("{so}", "outputs", list));
    for (int i = 0; i < count; i++) {
        fwrite(outputs[i].data, 1, td_tensor_bytes(&outputs[i]), stdout);
    }
}

static void answer(const json_t *request, const test_device *device)
{
    static td_tensor inputs[MAX_INPUTS];
    const json_t *list = json_object_get(request, "inputs");
    td_op_call call = {.inputs = inputs,
                       .input_count = (int)TD_MIN(json_array_size(list), MAX_INPUTS)};
    td_error error;

    for (int i = 0; i < call.input_count; i++) {
        inputs[i] = read_input(json_array_get(list, i));
    }
    if (perform(&call, request, device, &error) == TD_OK) {
        write_outputs(call.outputs, td_op_at(call.op)->output_count);
    } else {
        write_line(
            json_pack("{ss ss}", "code", td_status_name(error.status), "message", error.message));
    }
    for (int i = 0; i < call.input_count; i++) {
        td_free(inputs[i].data);
        inputs[i] = (td_tensor){0};
    }
    for (int i = 0; i < TD_MAX_OP_OUTPUTS; i++) {
        td_free(call.outputs[i].data);
    }
}

int main(int argc, char **argv)
{
    const test_device *device =
        argc > 1 && strncmp(argv[1], "cuda", 4) == 0 ? &cuda_device : &cpu_device;
    char *line = NULL;
    size_t capacity = 0;

    device->open();
    greet(device);
    while (fflush(stdout) == 0 && getline(&line, &capacity, stdin) > 0) {
        json_t *request = json_loads(line, JSON_ALLOW_NUL, NULL);

        if (!request) {
            give_up("a request is not JSON");
        }
        answer(request, device);
        json_decref(request);
    }
    free(line);
    device->close();
    return 0;
}
