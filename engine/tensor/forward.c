// The forward job: hidden states and logits. It runs the model's steps as passes, one part at a
// time so that other clients get their turns in between, and stops after the last part that is
// needed.
#include "engine/decode/prompt.h"
#include "engine/tensor/session.h"
#include "kernels/step/pass.h"
#include "proto/core/alloc.h"

// The operands before the outputs.
enum {
    IDS,
    STATE,
    INPUTS
};

// The lane's other clients wait while a text is tokenized, so its size has a limit.
#define TEXT_BYTES_FOR_A_POSITION 32
#define MIN_TEXT_LIMIT ((size_t)256 << 10)

// ---- Checking ----

static td_status encode(td_tokens *tokens, td_work *work, const td_model *model,
                        const td_forward *forward, td_error *error)
{
    const td_text text = forward->prompt.text;
    const td_encode_options options = {
        .special = forward->special,
        .prefix = forward->add_special_tokens,
        .suffix = forward->add_special_tokens,
    };
    const size_t limit =
        TD_MAX(MIN_TEXT_LIMIT, (size_t)model->shape.context * TEXT_BYTES_FOR_A_POSITION);
    td_encoding encoding;

    TD_TRY(td_require_text(model, error));
    if (text.size > limit) {
        return td_fail(error, TD_TOO_LARGE,
                       "prompt has %s bytes, and the limit is %s for the %s tokens that %s holds. "
                       "Shorten it, or send its token ids",
                       td_count_text((int64_t)text.size).text, td_count_text((int64_t)limit).text,
                       td_count_text(model->shape.context).text, model->name);
    }
    if (td_tokenizer_encode(&encoding, model->tokenizer, text, options, error) != TD_OK) {
        return td_error_prefix(error, "prompt");
    }
    td_free(work->ids);
    work->ids = encoding.ids;
    *tokens = (td_tokens){encoding.ids, encoding.count};
    return TD_OK;
}

static td_status read_prompt(td_tokens *tokens, td_work *work, const td_model *model,
                             const td_forward *forward, td_error *error)
{
    *tokens = forward->prompt.tokens;
    if (forward->prompt.form == TD_PROMPT_TEXT) {
        TD_TRY(encode(tokens, work, model, forward, error));
    }
    if (tokens->count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "prompt is empty, expected at least one token");
    }
    if (tokens->count > (size_t)model->shape.context) {
        return td_fail(error, TD_TOO_LARGE, "prompt has %s tokens; %s holds %s. Shorten it",
                       td_count_text((int64_t)tokens->count).text, model->name,
                       td_count_text(model->shape.context).text);
    }
    return td_check_ids(*tokens, "prompt", model->shape.vocabulary, model, error);
}

static td_status check_layers(const td_forward *forward, const td_model *model, td_error *error)
{
    const int last = model->shape.layers;

    for (size_t i = 0; i < forward->layers.count; i++) {
        const int64_t layer = forward->layers.items[i];

        if (layer < -last - 1 || layer > last) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "layers[%zu] is %lld; the hidden states of %s are 0 to %d, or %d to -1",
                           i, (long long)layer, model->name, last, -last - 1);
        }
    }
    return TD_OK;
}

// ---- Operands ----

static td_tensor rows_of(int64_t rows, int64_t columns)
{
    return (td_tensor){.dtype = TD_F32, .shape = {3, {1, rows, columns}}};
}

static int64_t logit_rows(const td_forward *forward, int64_t time)
{
    return forward->logits == TD_LOGITS_ALL ? time : forward->logits == TD_LOGITS_LAST;
}

static td_status add_inputs(td_session *session, td_tokens tokens, td_error *error)
{
    td_work *work = &session->work;
    const td_model_shape *shape = work->call.model->shape;
    const int64_t time = (int64_t)tokens.count;
    const td_tensor state = rows_of(time, shape->width);
    const td_input ids = {
        .form = TD_INPUT_INLINE,
        .dtype = TD_I32,
        .shape = {2, {1, time}},
        .bytes = {(void *)tokens.ids, tokens.count * sizeof(int32_t), NULL},
    };

    TD_TRY(td_work_add_input(session, &ids, error));
    td_work_add(work, &state);
    work->first_output = INPUTS;
    return TD_OK;
}

static td_status add_operands(td_session *session, const td_forward *forward, td_tokens tokens,
                              td_error *error)
{
    const td_model_shape *shape = session->work.call.model->shape;
    const int64_t time = (int64_t)tokens.count;
    const td_tensor state = rows_of(time, shape->width);
    const td_tensor logits = rows_of(logit_rows(forward, time), shape->vocabulary);
    const size_t states = forward->layers.count;
    const size_t outputs = states + (forward->logits != TD_LOGITS_NONE);

    TD_TRY(td_check_destinations(&forward->to, outputs, error));
    TD_TRY(td_work_reserve(&session->work, INPUTS + outputs, error));
    TD_TRY(add_inputs(session, tokens, error));
    for (size_t i = 0; i < outputs; i++) {
        TD_TRY(td_work_add_output(session, i < states ? &state : &logits, &forward->to, error));
    }
    return TD_OK;
}

static td_status check(td_session *session, const td_job *job, td_error *error)
{
    const td_resident *resident;
    td_tokens tokens;

    TD_TRY(td_find_resident(&resident, session->device, job->model, error));
    TD_TRY(td_require_language(resident->model, error));
    if (resident->model->shape.vector_width > 0) {
        return td_fail(error, TD_UNSUPPORTED, "%s gives no hidden states or logits; it can %s",
                       resident->model->name, td_list_tasks(resident->model).text);
    }
    session->work.call = (td_op_call){.model = &resident->view};
    TD_TRY(check_layers(&job->forward, resident->model, error));
    TD_TRY(read_prompt(&tokens, &session->work, resident->model, &job->forward, error));
    session->work.seconds =
        td_forward_seconds(&resident->view, (int64_t)tokens.count, &session->device->lane->speed);
    return add_operands(session, &job->forward, tokens, error);
}

static td_status prepare(td_session *session, const td_job *job, td_error *error)
{
    session->work.subject = "forward";
    return check(session, job, error) == TD_OK ? TD_OK : td_error_prefix(error, "forward");
}

// ---- Running ----

// A pass has read a row before it writes it, so the state changes in place.
static td_status run_part(td_session *session, int part, td_error *error)
{
    const td_work *work = &session->work;
    const td_forward *forward = &work->task->job->forward;
    const int layers = work->call.model->shape->layers;
    td_op_call call = {
        .op = TD_OP_transformer_block,
        .inputs = &work->operands[part == TD_EMBEDDING_PART ? IDS : STATE].tensor,
        .input_count = 1,
        .attributes.layer = part,
        .model = work->call.model,
        .outputs = {work->operands[STATE].tensor},
        .must_be_finite = true,
        .seconds = work->seconds / (layers + 2),
    };

    if (forward->logits != TD_LOGITS_NONE) {
        call.outputs[1] = work->operands[INPUTS + forward->layers.count].tensor;
    }
    return td_run_call(session, &call, &(td_scratch){0}, error);
}

// Makes the hidden state that the work's cursor counts, and the outputs that come of it.
static td_status advance(td_session *session, td_error *error)
{
    td_work *work = &session->work;
    td_lane *lane = session->device->lane;
    const td_forward *forward = &work->task->job->forward;
    const td_tensor *state = &work->operands[STATE].tensor;
    const int last = work->call.model->shape->layers;
    const int index = (int)work->cursor++;

    TD_TRY(run_part(session, index == 0 ? TD_EMBEDDING_PART : index - 1, error));
    if (index == last) {
        TD_TRY(run_part(session, last, error));
    }
    work->more = index < last && forward->logits != TD_LOGITS_NONE;
    for (size_t i = 0; i < forward->layers.count; i++) {
        const int64_t given = forward->layers.items[i];
        const int64_t wanted = given < 0 ? given + last + 1 : given;

        work->more |= wanted > index;
        if (wanted == index) {
            td_timeslice_charge(work->timeslice, 2 * td_tensor_bytes(state));
            TD_TRY(lane->backend->copy(lane, work->operands[INPUTS + i].tensor.data, state->data,
                                       td_tensor_bytes(state), error));
        }
    }
    return TD_OK;
}

static td_status run(td_session *session, td_error *error)
{
    return advance(session, error) == TD_OK ? TD_OK : td_error_prefix(error, "forward");
}

const td_job_steps td_forward_steps = {.prepare = prepare, .run = run};
