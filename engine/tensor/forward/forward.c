// The forward job: hidden states, attention weights and logits. It runs the model's steps as
// passes, one part at a time so that other clients get their turns in between, and stops after the
// last part that is needed. Ordinary ops steer the state, and gather the outputs from it.
#include "engine/decode/steering.h"
#include "engine/tensor/forward/indices.h"
#include "engine/tensor/forward/passes.h"
#include "proto/core/alloc.h"

// The operands before the outputs. One that the job does not need is absent.
enum {
    IDS,
    STARTS, // this and the next two are the arrays of td_prompt_rows
    PADDED_ROWS,
    LAST_ROWS,
    VECTOR,
    STATE,       // [rows + 1, width]. Its last row is the zeros that pad a hidden state
    SPARE_STATE, // like it, for its sum with the vector
    LAST_STATES, // [prompts, width]
    INPUTS
};

// ---- Checking ----

static td_status check_indices(td_integers indices, const char *name, const char *things, int count,
                               const td_model *model, td_error *error)
{
    for (size_t i = 0; i < indices.count; i++) {
        if (indices.items[i] < -count || indices.items[i] >= count) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s[%zu] is %lld; the %s of %s are 0 to %d, or %d to -1", name, i,
                           (long long)indices.items[i], things, model->name, count - 1, -count);
        }
    }
    return TD_OK;
}

static td_status check_arguments(const td_job *job, const td_model *model, td_error *error)
{
    const int layers = model->shape.layers;
    int steered;

    TD_TRY(td_require_language(model, error));
    if (model->shape.vector_width > 0) {
        return td_fail(error, TD_UNSUPPORTED, "%s gives no hidden states or logits; it can %s",
                       model->name, td_list_tasks(model).text);
    }
    TD_TRY(check_indices(job->forward.layers, "layers", "hidden states", layers + 1, model, error));
    TD_TRY(check_indices(job->forward.attentions, "attentions", "layers", layers, model, error));
    return job->steering.vector ? td_check_steering(&steered, &job->steering, model, error) : TD_OK;
}

// ---- Operands ----

static td_status add_upload(td_session *session, bool is_needed, const void *data, td_dtype dtype,
                            td_shape shape, td_error *error)
{
    const td_input input = {
        .form = is_needed ? TD_INPUT_INLINE : TD_INPUT_ABSENT,
        .dtype = dtype,
        .shape = shape,
        .bytes = {(void *)data, td_tensor_bytes(&(td_tensor){.dtype = dtype, .shape = shape}),
                  NULL},
    };

    return td_work_add_input(session, &input, error);
}

static void add_rows(td_work *work, bool is_needed, int rows, bool zeroed)
{
    const td_tensor tensor = {
        .dtype = is_needed ? TD_F32 : TD_DTYPE_NONE,
        .shape = {2, {rows, work->call.model->shape->width}},
    };

    td_work_add(work, &tensor)->zeroed = zeroed;
    work->first_output = work->operand_count;
}

static td_status add_inputs(td_session *session, const td_job *job, td_error *error)
{
    td_work *work = &session->work;
    const td_prompt_rows *prompts = &work->prompts;
    const int count = prompts->count;
    const bool pads = td_prompts_differ_in_length(prompts);
    const bool steers = job->steering.vector != NULL;
    const bool wants_last = job->forward.logits == TD_LOGITS_LAST;
    const td_shape starts = {2, {count + 1, sizeof(td_pass_start) / sizeof(int32_t)}};
    const td_shape padded = {2, {count, prompts->longest}};
    const td_shape vector = {1, {(int64_t)job->steering.count}};

    TD_TRY(add_upload(session, true, prompts->ids, TD_I32, (td_shape){1, {prompts->rows}}, error));
    TD_TRY(add_upload(session, pads, prompts->starts, TD_I32, starts, error));
    TD_TRY(add_upload(session, pads, prompts->padded_rows, TD_I32, padded, error));
    TD_TRY(
        add_upload(session, wants_last, prompts->last_rows, TD_I32, (td_shape){1, {count}}, error));
    TD_TRY(add_upload(session, steers, job->steering.vector, TD_F32, vector, error));
    add_rows(work, true, prompts->rows + 1, pads);
    add_rows(work, steers, prompts->rows + 1, pads);
    add_rows(work, wants_last, count, false);
    return TD_OK;
}

static td_status add_outputs(td_session *session, const td_forward *forward, size_t count,
                             td_shape shape, bool zeroed, td_error *error)
{
    td_work *work = &session->work;

    for (size_t i = 0; i < count; i++) {
        TD_TRY(td_check_shape(TD_F32, &shape, error));
        TD_TRY(td_work_add_output(session, &(td_tensor){.dtype = TD_F32, .shape = shape},
                                  &forward->to, error));
        work->operands[work->operand_count - 1].zeroed = zeroed;
    }
    return TD_OK;
}

static td_status add_operands(td_session *session, const td_job *job, td_error *error)
{
    const td_forward *forward = &job->forward;
    const td_model_shape *shape = session->work.call.model->shape;
    const td_prompt_rows *prompts = &session->work.prompts;
    const int64_t time = prompts->longest;
    const bool has_logits = forward->logits != TD_LOGITS_NONE;
    const bool has_all = forward->logits == TD_LOGITS_ALL;
    const bool pads_logits = has_all && td_prompts_differ_in_length(prompts);
    const td_shape state = {3, {prompts->count, time, shape->width}};
    const td_shape logits = {3, {prompts->count, has_all ? time : 1, shape->vocabulary}};
    const td_shape weights = {4, {prompts->count, shape->heads, time, time}};
    const size_t outputs = forward->layers.count + has_logits + forward->attentions.count;

    TD_TRY(td_check_destinations(&forward->to, outputs, error));
    TD_TRY(td_work_reserve(&session->work, INPUTS + outputs, error));
    TD_TRY(add_inputs(session, job, error));
    TD_TRY(add_outputs(session, forward, forward->layers.count, state, false, error));
    TD_TRY(add_outputs(session, forward, has_logits, logits, pads_logits, error));
    return add_outputs(session, forward, forward->attentions.count, weights, true, error);
}

static td_status report_lengths(td_tensor_task *task, const td_prompt_rows *prompts,
                                td_error *error)
{
    task->lengths = TD_NEW(int32_t, prompts->count);
    if (!task->lengths) {
        return td_fail_memory(error);
    }
    for (int i = 0; i < prompts->count; i++) {
        task->lengths[task->length_count++] = td_prompt_length(prompts, i);
    }
    return TD_OK;
}

static td_status check(td_session *session, const td_job *job, td_error *error)
{
    td_work *work = &session->work;
    const td_prompt_rows *prompts = &work->prompts;
    const td_resident *resident;

    TD_TRY(td_find_resident(&resident, session->device, job->model, error));
    TD_TRY(check_arguments(job, resident->model, error));
    TD_TRY(td_read_prompt_rows(&work->prompts, &job->forward, resident->model, error));
    TD_TRY(report_lengths(work->task, prompts, error));
    work->call = (td_op_call){.model = &resident->view};
    work->seconds = td_prompt_seconds(session, &resident->view, prompts);
    td_join_forward_jobs(session, resident->model);
    return add_operands(session, job, error);
}

static td_status prepare(td_session *session, const td_job *job, td_error *error)
{
    session->work.subject = "forward";
    return check(session, job, error) == TD_OK ? TD_OK : td_error_prefix(error, "forward");
}

// ---- Running ----

// Of an f32 tensor, as if all its axes but the last were one.
static td_tensor rows_of(td_tensor tensor, int64_t first, int64_t count)
{
    const int64_t columns = tensor.shape.dims[tensor.shape.rank - 1];

    tensor.shape = (td_shape){2, {count, columns}};
    tensor.data = (float *)tensor.data + first * columns;
    return tensor;
}

static td_tensor operand(const td_work *work, size_t index)
{
    return work->operands[index].tensor;
}

static td_tensor state_of(const td_work *work)
{
    return rows_of(operand(work, STATE), 0, work->prompts.rows);
}

static td_status run_op(td_session *session, td_op_id op, td_tensor out, td_tensor a, td_tensor b,
                        td_error *error)
{
    td_op_call call = {.op = op, .inputs = (td_tensor[]){a, b}, .input_count = 2};

    TD_TRY(td_check_call(session, &call, error));
    call.outputs[0].data = out.data;
    return td_run_call(session, &call, &(td_scratch){0}, error);
}

static td_status copy(td_session *session, td_tensor out, td_tensor in, td_error *error)
{
    td_lane *lane = session->device->lane;

    td_timeslice_charge(session->work.timeslice, 2 * td_tensor_bytes(&out));
    return lane->backend->copy(lane, out.data, in.data, td_tensor_bytes(&out), error);
}

static td_status run_pass(td_session *session, const td_pass *pass, td_error *error)
{
    const td_work *work = &session->work;
    const double share = (double)pass->y.shape.dims[0] / work->prompts.rows;

    return td_run_forward_pass(session, pass, share * work->seconds, error);
}

// Runs the embedding or a layer. Only the first output that asks for its weights is written to.
static td_status run_part(td_session *session, int part, td_error *error)
{
    const td_work *work = &session->work;
    const td_prompt_rows *prompts = &work->prompts;
    const td_integers wanted = work->task->job->forward.attentions;
    const td_operand *weights = work->operands + work->operand_count - wanted.count;
    const int layers = work->call.model->shape->layers;
    const td_pass_start *starts = td_prompts_differ_in_length(prompts) ? prompts->starts : NULL;
    size_t first = 0;

    while (first < wanted.count && td_from_front(wanted.items[first], layers) != part) {
        first++;
    }

    const td_pass pass = {
        .model = work->call.model,
        .part = part,
        .sequences = {prompts->count, prompts->longest, starts, operand(work, STARTS).data},
        .x = part == TD_EMBEDDING_PART ? operand(work, IDS) : state_of(work),
        .y = state_of(work),
        .attention = first < wanted.count ? weights[first].tensor.data : NULL,
        .skips_check = TD_MAX(part, 0) < td_joint_depth_for(work->task->job, layers),
    };
    TD_TRY(run_pass(session, &pass, error));
    for (size_t i = first + 1; i < wanted.count; i++) {
        if (td_from_front(wanted.items[i], layers) == part) {
            TD_TRY(copy(session, weights[i].tensor, weights[first].tensor, error));
        }
    }
    return TD_OK;
}

static td_status steer(td_session *session, td_error *error)
{
    td_work *work = &session->work;
    const td_tensor sum = operand(work, SPARE_STATE);

    TD_TRY(run_op(session, TD_OP_add, sum, state_of(work), operand(work, VECTOR), error));
    work->operands[STATE].tensor = sum;
    return TD_OK;
}

// Norms some rows in place, and gives their logits unless that tensor is absent. Positions do not
// matter here, so the rows run as one sequence.
static td_status run_head(td_session *session, td_tensor rows, td_tensor logits, td_error *error)
{
    const td_model_view *model = session->work.call.model;
    const td_pass pass = {
        .model = model,
        .part = model->shape->layers,
        .sequences = {.count = 1, .longest = (int)rows.shape.dims[0]},
        .x = rows,
        .y = rows,
        .logits = logits,
    };

    return run_pass(session, &pass, error);
}

// Each run of the head goes on until a prompt is followed by padding.
static td_status give_all_logits(td_session *session, td_tensor logits, td_error *error)
{
    const td_prompt_rows *prompts = &session->work.prompts;

    for (int first = 0, end = 1; first < prompts->count; first = end++) {
        while (end < prompts->count && td_prompt_length(prompts, end - 1) == prompts->longest) {
            end++;
        }

        const int row = prompts->starts[first].row;
        const int rows = prompts->starts[end].row - row;
        TD_TRY(run_head(session, rows_of(state_of(&session->work), row, rows),
                        rows_of(logits, (int64_t)first * prompts->longest, rows), error));
    }
    return TD_OK;
}

// Gives any logits, and the final norm if that is wanted.
static td_status finish(td_session *session, const td_forward *forward, td_error *error)
{
    const td_work *work = &session->work;
    const int layers = work->call.model->shape->layers;
    const size_t logits = INPUTS + forward->layers.count;

    if (forward->logits == TD_LOGITS_ALL) {
        return give_all_logits(session, operand(work, logits), error);
    }
    if (forward->logits == TD_LOGITS_LAST) {
        const td_tensor last = operand(work, LAST_STATES);

        TD_TRY(
            run_op(session, TD_OP_gather, last, state_of(work), operand(work, LAST_ROWS), error));
        TD_TRY(run_head(session, last, operand(work, logits), error));
    }
    return td_highest_index(forward->layers, layers + 1) == layers
               ? run_head(session, state_of(work), (td_tensor){0}, error)
               : TD_OK;
}

static td_status give_state(td_session *session, td_tensor out, td_error *error)
{
    const td_work *work = &session->work;

    return td_prompts_differ_in_length(&work->prompts)
               ? run_op(session, TD_OP_gather, out, operand(work, STATE),
                        operand(work, PADDED_ROWS), error)
               : copy(session, out, state_of(work), error);
}

// Moves the work's cursor to the hidden state that the joint run has made, and takes that.
static td_status take_joint_rows(td_session *session, td_error *error)
{
    td_work *work = &session->work;
    td_joint_run *joint = &session->joint;

    TD_TRY(copy(session, state_of(work), td_joint_rows(joint, work->prompts.rows), error));
    work->cursor = (size_t)joint->depth;
    joint->next += work->prompts.count;
    if (joint->next == joint->prompts.count) {
        td_joint_drop(joint, &session->account);
    }
    return TD_OK;
}

// Makes the hidden state that the work's cursor counts, and the outputs that come of it. A joint
// run that is there when the job begins has the job's prompts next.
static td_status advance(td_session *session, td_error *error)
{
    td_work *work = &session->work;
    const td_job *job = work->task->job;
    const td_forward *forward = &job->forward;
    const int layers = work->call.model->shape->layers;
    const bool is_member = work->cursor == 0 && session->joint.model;

    if (is_member && session->joint.made <= session->joint.depth) {
        td_advance_joint_run(session);
        work->more = true;
        return TD_OK;
    }
    TD_TRY(is_member
               ? take_joint_rows(session, error)
               : run_part(session, work->cursor == 0 ? TD_EMBEDDING_PART : (int)work->cursor - 1,
                          error));

    const int index = (int)work->cursor++;
    if (job->steering.vector && td_from_front(job->steering.layer, layers + 1) == index) {
        TD_TRY(steer(session, error));
    }
    if (index == layers) {
        TD_TRY(finish(session, forward, error));
    }
    for (size_t i = 0; i < forward->layers.count; i++) {
        if (td_from_front(forward->layers.items[i], layers + 1) == index) {
            TD_TRY(give_state(session, operand(work, INPUTS + i), error));
        }
    }
    work->more = (forward->logits != TD_LOGITS_NONE && index < layers) ||
                 index < td_highest_index(forward->layers, layers + 1) ||
                 index <= td_highest_index(forward->attentions, layers);
    return TD_OK;
}

static td_status run(td_session *session, td_error *error)
{
    return advance(session, error) == TD_OK ? TD_OK : td_error_prefix(error, "forward");
}

const td_job_steps td_forward_steps = {.prepare = prepare, .run = run};
