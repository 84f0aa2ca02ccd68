// Shows a model's resident weights as tensors, laid out as in its checkpoint.
//
// One that the device holds padded, transposed, reordered or joined to others is copied. The copy
// counts as the client's, and lasts for as long as the client goes on using weights, or until its
// memory is needed.
#include "engine/tensor/session.h"

// Replaces the weight's tensor with what an op makes of it.
static td_status rearrange(td_session *session, td_kept *weight, td_op_id id,
                           const td_given_attribute *given, size_t given_count, td_error *error)
{
    td_op_call call = {.op = id, .inputs = &weight->tensor, .input_count = 1};
    td_tensor *output = &call.outputs[0];
    td_block block;

    TD_TRY(td_op_read_attributes(&call.attributes, td_op_at(id), given, given_count, error));
    TD_TRY(td_op_check(&call, error));
    TD_TRY(td_session_allocate(session, &block, td_tensor_bytes(output), false, error));
    output->data = block.data;
    if (td_run_call(session, &call, &(td_scratch){0}, error) != TD_OK) {
        td_block_free(&block, &session->account);
        return error->status;
    }
    td_session_bind(session, weight, output, &block);
    return TD_OK;
}

static td_status slice(td_session *session, td_kept *weight, int axis, int start, int stop,
                       int step, td_error *error)
{
    const td_given_attribute given[] = {
        {{"axis", 4}, TD_GIVEN_INTEGER, .integer = axis},
        {{"start", 5}, TD_GIVEN_INTEGER, .integer = start},
        {{"stop", 4}, TD_GIVEN_INTEGER, .integer = stop},
        {{"step", 4}, TD_GIVEN_INTEGER, .integer = step},
    };

    return rearrange(session, weight, TD_OP_slice, given, TD_COUNT(given), error);
}

// Takes a part's outputs, in their stored order, from all that the weight has along its first axis.
static td_status take_part(td_session *session, td_kept *weight, const td_recipe *recipe, int part,
                           td_error *error)
{
    const int outputs = recipe->parts[part].outputs;

    if (recipe->part_count > 1) {
        const int start = td_part_start(recipe, part);
        const int step = recipe->arrangement == TD_INTERLEAVED ? recipe->part_count : 1;

        return slice(session, weight, 0, start, start + outputs * step, step, error);
    }
    if (recipe->arrangement == TD_BY_HEAD) {
        const td_given_attribute axes = {
            {"axes", 4}, TD_GIVEN_INTEGERS, .integers = {3, {1, 0, 2}}};
        const td_shape shape = weight->tensor.shape;
        const int heads = outputs / 3 / recipe->head_size;

        weight->tensor.shape =
            (td_shape){3, {3, heads, td_element_count(&weight->tensor) / 3 / heads}};
        TD_TRY(rearrange(session, weight, TD_OP_transpose, &axes, 1, error));
        weight->tensor.shape = shape;
    }
    return TD_OK;
}

static td_status lay_out(td_session *session, td_kept *weight, const td_resident *resident,
                         size_t index, int part, td_error *error)
{
    const td_recipe *recipe = &resident->model->weights[index];
    const td_weight *held = &resident->view.weights[index];
    const bool is_vector = recipe->kind == TD_WEIGHT_VECTOR;

    // The sum was rounded, so subtracting would not give the stored values back.
    if (recipe->adds_one) {
        return td_fail(error, TD_UNSUPPORTED,
                       "the device holds 1 + this gain, and not the stored values. Read those from "
                       "the checkpoint");
    }
    if (held->format != TD_PLAIN) {
        return td_fail(error, TD_UNSUPPORTED,
                       "the device holds this matrix quantized, which no tensor can be. Load the "
                       "model from a checkpoint that is not quantized, with quantize none");
    }
    weight->tensor = (td_tensor){
        .dtype = td_weight_dtype(recipe, resident->model->shape.dtype),
        .shape = is_vector ? (td_shape){1, {recipe->columns}}
                           : (td_shape){2, {recipe->rows, held->columns}},
        .data = held->data,
    };
    TD_TRY(take_part(session, weight, recipe, part, error));
    if (!is_vector && held->columns != recipe->columns) {
        TD_TRY(slice(session, weight, 1, 0, recipe->columns, 1, error));
    }
    return recipe->transposed ? rearrange(session, weight, TD_OP_transpose, NULL, 0, error) : TD_OK;
}

static td_status add(td_session *session, td_kept **added, td_text name, td_error *error)
{
    const td_text model = td_model_of_weight(name);
    const td_resident *resident;
    size_t index;
    int part;

    TD_TRY(td_find_resident(&resident, session->device, model, error));
    TD_TRY(td_model_find_weight(&index, &part, resident->model,
                                (td_text){name.data + model.size + 1, name.size - model.size - 1},
                                error));

    *added = td_names_add(&session->weights, name, sizeof(td_kept));
    if (!*added) {
        return td_fail_memory(error);
    }
    (*added)->read_by = session->jobs_ended;
    if (lay_out(session, *added, resident, index, part, error) != TD_OK) {
        td_block_free(&(*added)->block, &session->account);
        td_names_remove(&session->weights, *added);
        return td_error_prefix(error, "%.*s", TD_NAME_TEXT(name));
    }
    return TD_OK;
}

td_status td_session_read_weight(td_session *session, td_tensor *tensor, td_text name,
                                 td_error *error)
{
    td_kept *weight = td_names_find(&session->weights, name);

    session->used_weights = true;
    if (!weight && add(session, &weight, name, error) != TD_OK) {
        return error->status;
    }
    weight->read_by = session->jobs_ended;
    *tensor = weight->tensor;
    return TD_OK;
}

static void find_stalest_copy(void *item, void *context)
{
    td_kept *weight = item;
    td_kept **stalest = context;

    if (weight->block.data && (!*stalest || weight->read_by < (*stalest)->read_by)) {
        *stalest = weight;
    }
}

bool td_session_drop_a_weight(td_session *session)
{
    td_kept *stalest = NULL;

    td_names_each(&session->weights, find_stalest_copy, &stalest);
    if (!stalest || stalest->read_by == session->jobs_ended) {
        return false;
    }
    td_block_free(&stalest->block, &session->account);
    td_names_remove(&session->weights, stalest);
    return true;
}

static void release(void *item, void *context)
{
    td_block_free(&((td_kept *)item)->block, context);
}

void td_session_forget_weights(td_session *session)
{
    td_names_clear(&session->weights, release, &session->account);
}
