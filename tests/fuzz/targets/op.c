// The arguments of `op`: [{op, inputs, attrs}, variant]. A call that its shape rule accepts must
// pass a trial: the kernel stays inside its buffers, and writes every output the same way twice.
#include "proto/core/alloc.h"
#include "server/rpc/methods.h"
#include "tests/fuzz/tree.h"
#include "tests/ops/runner/trial.h"

enum {
    MAX_BYTES = 32 << 10, // of a tensor
    MAX_INPUTS = 16,
};

_Noreturn void give_up(const char *reason)
{
    fuzz_fail("%s", reason);
}

// A tensor's data repeats to the size that it needs, so that a shape or a dtype can change alone.
static void fit_data(fuzz_tree *tree, const msgpack_object *input)
{
    msgpack_object *data = (msgpack_object *)td_value_at(input, "data");
    td_wire_tensor given;
    td_error error;

    if (td_wire_tensor_read(&given, input, TD_REFUSE_UNKNOWN, &error) != TD_OK ||
        given.data.form != TD_PAYLOAD_INLINE || given.data.size == 0) {
        return;
    }
    const size_t size = td_tensor_bytes(&(td_tensor){given.dtype, .shape = given.shape});
    if (size > MAX_BYTES) {
        return;
    }
    char *bytes = fuzz_tree_alloc(tree, size + given.data.size);
    for (size_t at = 0; at < size; at += given.data.size) {
        memcpy(bytes + at, given.data.bytes, given.data.size);
    }
    data->via.bin = (msgpack_object_bin){(uint32_t)size, bytes};
}

static td_tensor tensor_of(const td_input *input)
{
    const void *number = input->dtype == TD_F64 ? (const void *)&input->real : &input->integer;

    if (input->form == TD_INPUT_NUMBER) {
        return (td_tensor){input->dtype, .is_number = true, .data = (void *)number};
    }
    return (td_tensor){input->dtype, .shape = input->shape, .data = input->bytes.data};
}

// Models and a graph's inputs belong to a session, which the connection target has.
static bool needs_session(const td_op_call *call, td_given_attributes given)
{
    for (size_t i = 0; i < given.count; i++) {
        if (given.items[i].form == TD_GIVEN_INPUT) {
            return true;
        }
    }
    return TD_HAS_ATTRIBUTE(&call->attributes, model);
}

static void run(td_op_call *call, fuzz_tree *tree, uint64_t choice)
{
    static int variants;
    td_error error;

    if (variants == 0) {
        cpu_device.open();
        while (cpu_device.variant(++variants)) {
        }
    }
    for (int i = 0; i < td_op_at(call->op)->output_count; i++) {
        const size_t size = td_tensor_bytes(&call->outputs[i]);
        if (size > MAX_BYTES) {
            return;
        }
        call->outputs[i].data = fuzz_tree_alloc(tree, size);
    }
    fuzz_accepted(run_trial(call, &cpu_device, (int)(choice % variants), NULL, &error), &error);
}

static td_status check(td_op_call *call, td_tensor *inputs, const td_tensor_arguments *given,
                       td_error *error)
{
    const td_op *op;

    TD_TRY(td_op_find(&op, given->op, error));
    *call = (td_op_call){.op = op->id, .inputs = inputs};
    call->input_count = TD_MAX((int)given->inputs.count, op->input_count);
    TD_TRY(td_op_read_attributes(&call->attributes, op, given->attrs.items, given->attrs.count,
                                 error));
    if (needs_session(call, given->attrs) || given->inputs.count > MAX_INPUTS) {
        return td_fail(error, TD_UNSUPPORTED, "not for this target");
    }
    for (size_t i = 0; i < given->inputs.count; i++) {
        inputs[i] = tensor_of(&given->inputs.items[i]);
    }
    return td_op_check(call, error);
}

static void try_call(fuzz_tree *tree, const msgpack_object *arguments, uint64_t choice)
{
    const td_signature *signature = &td_method_named((td_text){"op", 2})->signature;
    td_request request = {0};
    td_regions regions = {0};
    const td_reading reading = {&request.spec.arena, &regions, TD_MAX_RANK, false};
    td_tensor inputs[MAX_INPUTS] = {0};
    td_op_call call = {0};
    td_error error;

    td_list_init(&regions.named);
    td_status status = td_params_read(&request, &reading, signature, arguments, &error);
    if (status == TD_OK) {
        status = check(&call, inputs, &request.tensors, &error);
    }
    if (fuzz_accepted(status, &error)) {
        run(&call, tree, choice);
    }
    td_arena_free(&request.spec.arena);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    int64_t choice = 0;
    fuzz_tree tree;

    fuzz_tree_read(&tree, data, size);
    const msgpack_object *input = fuzz_item(&tree.root, 0);
    const msgpack_object *arguments = fuzz_item(input, 0);
    const msgpack_object *inputs = td_value_at(arguments, "inputs");

    for (size_t i = 0; fuzz_item(inputs, i); i++) {
        fit_data(&tree, fuzz_item(inputs, i));
    }
    td_value_int(&choice, fuzz_item(input, 1));
    if (arguments && arguments->type == MSGPACK_OBJECT_MAP) {
        try_call(&tree, arguments, (uint64_t)choice);
    }
    fuzz_tree_free(&tree);
    return 0;
}
