// Checks and runs the call of one op, alone or as a node of a graph.
#include "engine/tensor/session.h"
#include "proto/core/alloc.h"

bool td_op_needs_seed(const td_op *op, const td_attributes *attributes)
{
    for (int i = 0; i < op->attribute_count; i++) {
        if (strcmp(op->attributes[i].name, "seed") == 0) {
            return !TD_HAS_ATTRIBUTE(attributes, seed);
        }
    }
    return false;
}

// Below 2^53, like every seed that the daemon chooses.
int64_t td_new_seed(td_session *session)
{
    return (int64_t)(td_device_random(session->device) >> 11);
}

bool td_op_may_fault(const td_op *op, const td_attributes *attributes)
{
    for (int i = 0; i < op->input_count; i++) {
        if (strcmp(op->inputs[i].name, "indices") == 0) {
            return true;
        }
    }
    return attributes->step.input.data != NULL;
}

td_status td_check_call(td_session *session, td_op_call *call, td_error *error)
{
    const td_lane *lane = session->device->lane;
    const td_resident *resident;

    if (TD_HAS_ATTRIBUTE(&call->attributes, model)) {
        if (td_find_resident(&resident, session->device, call->attributes.model, error)) {
            return td_error_prefix(error, "%s", td_op_at(call->op)->name);
        }
        call->model = &resident->view;
    }
    TD_TRY(td_op_check(call, error));
    call->seconds = td_op_seconds(call, &lane->speed);
    if (td_check_op_seconds(call->seconds, lane->max_op_seconds, error) != TD_OK) {
        return td_error_prefix(error, "%s", td_op_at(call->op)->name);
    }
    return TD_OK;
}

typedef struct {
    td_session *session;
    td_scratch *scratch;
} workspace_source;

static td_status give_workspace(td_op_call *call, void *pointer_address, size_t bytes,
                                td_error *error)
{
    const workspace_source *source = call->workspace_context;
    td_scratch *scratch = source->scratch;
    td_work *work = &source->session->work;
    const uint64_t offset = scratch->used;
    void *data;

    if (bytes > PTRDIFF_MAX / 2) {
        return td_fail(error, TD_OUT_OF_MEMORY, "no device holds the workspace that it needs");
    }
    scratch->used += td_block_size(bytes);
    if (scratch->used <= scratch->planned.size) {
        data = (char *)scratch->planned.data + offset;
    } else if (scratch->may_not_borrow) {
        return td_fail(error, TD_INTERNAL, "it asks for more workspace than it did before");
    } else if (!td_reserve(&work->borrowed, &work->borrowed_capacity, work->borrowed_count + 1,
                           sizeof(td_block))) {
        return td_fail_memory(error);
    } else {
        td_block *block = &work->borrowed[work->borrowed_count];

        TD_TRY(td_session_allocate(source->session, block, bytes, false, error));
        work->borrowed_count++;
        data = block->data;
    }
    memcpy(pointer_address, &data, sizeof data);
    return TD_OK;
}

static uint64_t bytes_touched(const td_op_call *call)
{
    uint64_t bytes = 0;

    for (int i = 0; i < call->input_count; i++) {
        bytes += call->inputs[i].dtype == TD_DTYPE_NONE ? 0 : td_tensor_bytes(&call->inputs[i]);
    }
    for (int i = 0; i < td_op_at(call->op)->output_count; i++) {
        bytes += td_tensor_bytes(&call->outputs[i]);
    }
    return bytes;
}

td_status td_run_call(td_session *session, td_op_call *call, td_scratch *scratch, td_error *error)
{
    td_lane *lane = session->device->lane;
    td_work *work = &session->work;
    workspace_source source = {session, scratch};

    if (!session->fault) {
        void *fault;

        TD_TRY(lane->backend->allocate(lane, &fault, sizeof(td_fault), error));
        session->fault = fault;
        session->device->memory.changed = true;
    }
    if (call->pass || td_op_may_fault(td_op_at(call->op), &call->attributes)) {
        session->may_have_fault = work->unchecked = true;
    }
    call->fault = session->fault;
    call->workspace = give_workspace;
    call->workspace_context = &source;
    scratch->used = 0;

    const td_status status = lane->backend->run(lane, call, error);
    call->workspace_context = NULL;
    while (work->borrowed_count > 0) {
        td_block_free(&work->borrowed[--work->borrowed_count], &session->account);
    }
    td_timeslice_charge(work->timeslice, bytes_touched(call) + scratch->used);
    work->timeslice->seconds += call->seconds;
    return status;
}

// ---- The op job ----

static td_status read_attributes(td_session *session, const td_op *op, td_given_attributes given,
                                 td_error *error)
{
    td_attributes *attributes = &session->work.call.attributes;

    for (size_t i = 0; i < given.count; i++) {
        if (given.items[i].form == TD_GIVEN_INPUT) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s: attribute %.*s names an input, which it can only in a graph",
                           op->name, TD_NAME_TEXT(given.items[i].name));
        }
    }
    TD_TRY(td_op_read_attributes(attributes, op, given.items, given.count, error));
    if (td_op_needs_seed(op, attributes)) {
        attributes->given |= (uint64_t)1 << TD_ATTRIBUTE_seed;
        attributes->seed.integer = td_new_seed(session);
        attributes->seed.real = (double)attributes->seed.integer;
    }
    return TD_OK;
}

// The error of a failed name goes on as it is, so that it still names the op that failed first.
static td_status read_inputs(td_session *session, const td_op *op, td_inputs inputs,
                             td_error *error)
{
    td_work *work = &session->work;
    const size_t count = TD_MAX(inputs.count, (size_t)op->input_count);

    if (count > TD_MAX_OP_INPUTS) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "%s: has %s inputs, and no op takes more than %s", op->name,
                       td_count_text((int64_t)count).text, td_count_text(TD_MAX_OP_INPUTS).text);
    }
    TD_TRY(td_work_reserve(work, count + TD_MAX_OP_OUTPUTS, error));
    if (!td_reserve(&work->tensors, &work->tensor_capacity, count, sizeof(td_tensor))) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        const td_input *input = i < inputs.count ? &inputs.items[i] : &(td_input){0};

        if (td_work_add_input(session, input, error) != TD_OK) {
            return input->form == TD_INPUT_NAME && td_names_find(&session->kept, input->name)
                       ? error->status
                       : td_error_prefix(error, "%s: input %zu", op->name, i);
        }
        work->tensors[i] = work->operands[i].tensor;
    }
    work->call.inputs = work->tensors;
    work->call.input_count = (int)count;
    return TD_OK;
}

static td_status prepare(td_session *session, const td_job *job, td_error *error)
{
    td_work *work = &session->work;
    const td_op *op;

    TD_TRY(td_op_find(&op, job->op.op, error));
    work->call = (td_op_call){.op = op->id};
    TD_TRY(read_attributes(session, op, job->op.attributes, error));
    TD_TRY(read_inputs(session, op, job->op.inputs, error));
    TD_TRY(td_check_call(session, &work->call, error));

    td_status status = td_check_destinations(&job->op.to, (size_t)op->output_count, error);
    for (int i = 0; i < op->output_count && status == TD_OK; i++) {
        status = td_work_add_output(session, &work->call.outputs[i], &job->op.to, error);
    }
    work->may_be_direct = true;
    work->subject = op->name;
    work->seconds = work->call.seconds;
    return status == TD_OK ? TD_OK : td_error_prefix(error, "%s", op->name);
}

static td_status run(td_session *session, td_error *error)
{
    td_work *work = &session->work;

    for (size_t i = 0; i < work->operand_count; i++) {
        td_tensor *tensor = i < work->first_output ? &work->tensors[i]
                                                   : &work->call.outputs[i - work->first_output];

        tensor->data = work->operands[i].tensor.data;
    }
    session->device->info.ops++;
    return td_run_call(session, &work->call, &(td_scratch){0}, error);
}

const td_job_steps td_op_steps = {.prepare = prepare, .run = run};
