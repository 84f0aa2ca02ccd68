// Lists the tensors that a job reads and makes, and finds memory for them.
#include "engine/tensor/session.h"
#include "proto/core/alloc.h"

// An op this small reads and writes pinned memory itself, sooner than any copy could be made.
#define DIRECT_BYTES ((uint64_t)96 << 10)

// From here on, a result has a block of its own.
#define LARGE_RESULT_BYTES ((size_t)64 << 10)

_Static_assert(DIRECT_BYTES <= TD_TIMESLICE_MIN_ROOM, "a direct op must fit in any timeslice");

void td_work_destroy(td_work *work)
{
    td_free(work->operands);
    td_free(work->tensors);
    td_free(work->borrowed);
    td_prompt_rows_free(&work->prompts);
    *work = (td_work){0};
}

td_status td_work_reserve(td_work *work, size_t operands, td_error *error)
{
    return td_reserve(&work->operands, &work->operand_capacity, operands, sizeof(td_operand))
               ? TD_OK
               : td_fail_memory(error);
}

td_operand *td_work_add(td_work *work, const td_tensor *tensor)
{
    td_operand *operand = &work->operands[work->operand_count++];

    *operand = (td_operand){.tensor = *tensor};
    return operand;
}

static td_status add_inline(td_work *work, const td_input *input, td_error *error)
{
    const td_tensor tensor = {.dtype = input->dtype, .shape = input->shape};

    TD_TRY(td_check_shape(input->dtype, &input->shape, error));
    if (input->bytes.size != td_tensor_bytes(&tensor)) {
        return td_fail(error, TD_INVALID_ARGUMENT, "data has %s bytes, and %s %s takes %s",
                       td_count_text((int64_t)input->bytes.size).text, td_dtype_name(input->dtype),
                       td_shape_text(&input->shape).text,
                       td_count_text((int64_t)td_tensor_bytes(&tensor)).text);
    }
    td_operand *operand = td_work_add(work, &tensor);

    operand->uploads = true;
    operand->transfer.host = input->bytes;
    return TD_OK;
}

static void add_number(td_work *work, const td_input *input)
{
    td_operand *operand = td_work_add(work, &(td_tensor){.dtype = input->dtype, .is_number = true});

    if (input->dtype == TD_F64) {
        memcpy(&operand->number, &input->real, sizeof input->real);
    } else {
        operand->number = input->dtype == TD_BOOL ? input->integer != 0 : (uint64_t)input->integer;
    }
    operand->uploads = true;
    operand->transfer.host = (td_host_bytes){&operand->number, td_dtype_size(input->dtype), NULL};
}

td_status td_work_add_input(td_session *session, const td_input *input, td_error *error)
{
    td_work *work = &session->work;
    td_tensor tensor = {0};

    if (input->form == TD_INPUT_INLINE) {
        TD_TRY(add_inline(work, input, error));
    } else if (input->form == TD_INPUT_NUMBER) {
        add_number(work, input);
    } else {
        TD_TRY(input->form == TD_INPUT_NAME ? td_session_read(session, &tensor, input->name, error)
                                            : TD_OK);
        td_work_add(work, &tensor);
    }
    work->first_output = work->operand_count;
    return TD_OK;
}

td_status td_check_destinations(const td_destinations *to, size_t outputs, td_error *error)
{
    const bool keep_fits = to->keep.count == 0 || to->keep.count == outputs;

    if (keep_fits && (to->into.count == 0 || to->into.count == outputs)) {
        return TD_OK;
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "%s has length %zu, expected %zu: an item or nil for each output",
                   keep_fits ? "into" : "keep", keep_fits ? to->into.count : to->keep.count,
                   outputs);
}

td_status td_operand_return(td_operand *operand, size_t size, td_host_bytes into, td_error *error)
{
    if (into.data && into.size < size) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "the result has %s bytes, and into has room for %s",
                       td_count_text((int64_t)size).text, td_count_text((int64_t)into.size).text);
    }
    operand->returned = true;
    operand->transfer.host = (td_host_bytes){into.data, size, into.data ? into.region : NULL};
    return TD_OK;
}

td_status td_work_add_output(td_session *session, const td_tensor *tensor,
                             const td_destinations *to, td_error *error)
{
    td_work *work = &session->work;
    const size_t index = work->operand_count - work->first_output;
    const td_host_bytes into = to->into.count > 0 ? to->into.items[index] : (td_host_bytes){0};
    td_operand *operand =
        td_work_add(work, &(td_tensor){.dtype = tensor->dtype, .shape = tensor->shape});

    if (to->keep.count == 0 || !to->keep.items[index].data) {
        return td_operand_return(operand, td_tensor_bytes(tensor), into, error);
    }
    if (into.data) {
        return td_fail(error, TD_INVALID_ARGUMENT, "output %zu is in both keep and into", index);
    }
    return td_session_claim(session, &operand->keep, to->keep.items[index], error);
}

// ---- Placing ----

static bool is_in_reply(const td_operand *operand)
{
    return operand->returned && !operand->transfer.host.data;
}

static td_status measure_reply(const td_work *work, size_t *small_bytes, td_error *error)
{
    const uint64_t limit = work->task->job->max_result_bytes;
    uint64_t bytes = 0;

    *small_bytes = 0;
    for (size_t i = work->first_output; i < work->operand_count; i++) {
        const td_operand *operand = &work->operands[i];
        const size_t size = is_in_reply(operand) ? operand->transfer.host.size : 0;

        bytes = TD_MIN(bytes + size, (uint64_t)INT64_MAX);
        *small_bytes += size < LARGE_RESULT_BYTES ? size : 0;
    }
    if (limit > 0 && bytes > limit) {
        return td_fail(error, TD_TOO_LARGE,
                       "the result has %s, and a reply can hold %s (max_message_size). Keep it, "
                       "and get it in byte ranges",
                       td_bytes_text(bytes).text, td_bytes_text(limit).text);
    }
    work->task->result_bytes = bytes;
    return TD_OK;
}

static td_status place_reply(td_session *session, size_t small_bytes, td_error *error)
{
    td_work *work = &session->work;
    td_tensor_task *task = work->task;
    const size_t count = work->operand_count - work->first_output;

    task->outputs = TD_NEW(td_output, count);
    task->small_results = td_resize(NULL, small_bytes, 1);
    if (!task->outputs || !task->small_results) {
        return td_fail_memory(error);
    }
    task->output_count = count;

    char *small = task->small_results;
    for (size_t i = 0; i < count; i++) {
        td_operand *operand = &work->operands[work->first_output + i];
        td_host_bytes *host = &operand->transfer.host;
        td_output *output = &task->outputs[i];

        if (is_in_reply(operand) && host->size < LARGE_RESULT_BYTES) {
            host->data = small;
            small += host->size;
        } else if (is_in_reply(operand)) {
            output->block = td_result_block_new(&session->device->results, host->size, &host->data);
            TD_TRY(output->block ? TD_OK : td_fail_memory(error));
        }
        output->dtype = operand->tensor.dtype;
        output->shape = operand->tensor.shape;
        output->returned = operand->returned;
        output->data = operand->returned ? host->data : NULL;
        output->size = operand->returned ? host->size : 0;
        work->observes |= operand->returned;
    }
    return TD_OK;
}

static bool is_small(const td_work *work)
{
    uint64_t bytes = 0;

    for (size_t i = 0; i < work->operand_count; i++) {
        const td_tensor *tensor = &work->operands[i].tensor;

        bytes += tensor->dtype == TD_DTYPE_NONE ? 0 : td_block_size(td_tensor_bytes(tensor));
    }
    return bytes <= DIRECT_BYTES;
}

// The owner cancels and then reads `span_timeslice`, so one of the two threads sees the other's
// write.
td_status td_work_use_host_bytes(td_work *work, const td_host_bytes *bytes, td_error *error)
{
    if (!bytes->region) {
        return TD_OK;
    }
    work->task->span_timeslice = work->timeslice->number;
    return work->task->fate == TD_TASK_CANCELLED ? td_fail_cancelled(error) : TD_OK;
}

// An output is filled first, as the memory has held other clients' bytes.
static td_status stage(td_work *work, td_operand *operand, td_error *error)
{
    td_transfer *transfer = &operand->transfer;
    const size_t size = transfer->host.size;

    operand->tensor.data = td_timeslice_stage(work->timeslice, size);
    transfer->moved = size;
    if (size == 0) {
        return TD_OK;
    }
    TD_TRY(td_work_use_host_bytes(work, &transfer->host, error));
    if (operand->uploads) {
        memcpy(operand->tensor.data, transfer->host.data, size);
        return TD_OK;
    }
    memset(operand->tensor.data, 0xFF, size);
    work->waits = true;
    return td_timeslice_copy_later(work->timeslice, transfer->host.data, operand->tensor.data, size,
                                   error);
}

static td_status allocate(td_session *session, td_operand *operand, td_error *error)
{
    const size_t bytes = td_tensor_bytes(&operand->tensor);

    TD_TRY(td_session_allocate(session, &operand->block, bytes, operand->zeroed, error));
    operand->tensor.data = operand->block.data;
    operand->transfer.device = operand->block.data;
    if (operand->zeroed) {
        td_timeslice_charge(session->work.timeslice, bytes);
    }
    return TD_OK;
}

td_status td_work_place(td_session *session, bool *direct, td_error *error)
{
    td_work *work = &session->work;
    size_t small_bytes;

    TD_TRY(measure_reply(work, &small_bytes, error));
    *direct = work->may_be_direct && session->device->lane->staging && is_small(work);

    // The device's memory comes first, since it is the likelier to be refused.
    for (size_t i = 0; i < work->operand_count; i++) {
        td_operand *operand = &work->operands[i];

        if (operand->tensor.dtype != TD_DTYPE_NONE && !operand->tensor.data &&
            (!*direct || operand->keep)) {
            TD_TRY(allocate(session, operand, error));
        }
    }
    if (work->operand_count > work->first_output) {
        TD_TRY(place_reply(session, small_bytes, error));
    }
    for (size_t i = 0; *direct && i < work->operand_count; i++) {
        td_operand *operand = &work->operands[i];

        TD_TRY(operand->uploads || operand->returned ? stage(work, operand, error) : TD_OK);
    }
    return TD_OK;
}
