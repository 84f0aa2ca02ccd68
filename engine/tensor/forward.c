// The forward job: checks a call for hidden states and logits, and lists its operands.
#include "engine/tensor/forward.h"

#include "engine/decode/prompt.h"
#include "proto/core/alloc.h"

// The lane's other clients wait while a text is tokenized. Beyond this size, one that cannot fit is
// refused without a count of its tokens.
#define MAX_COUNTED_BYTES ((size_t)256 << 10)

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
    td_encoding encoding;

    TD_TRY(td_require_text(model, error));
    if (text.size > TD_MAX(MAX_COUNTED_BYTES, model->shape.context * model->longest_piece)) {
        return td_fail(error, TD_TOO_LARGE,
                       "prompt has %s bytes, too many for the %s tokens that %s holds. Shorten it",
                       td_count_text((int64_t)text.size).text,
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

static td_tensor rows_of(td_dtype dtype, int64_t rows, int64_t columns)
{
    return (td_tensor){.dtype = dtype, .shape = {3, {1, rows, columns}}};
}

static int64_t logit_rows(const td_forward *forward, int64_t time)
{
    return forward->logits == TD_LOGITS_ALL ? time : forward->logits == TD_LOGITS_LAST;
}

static td_status add_inputs(td_session *session, const td_forward *forward, td_tokens tokens,
                            td_error *error)
{
    td_work *work = &session->work;
    const td_model_shape *shape = work->call.model->shape;
    const int64_t time = (int64_t)tokens.count;
    const int padded = td_padded(shape->width);
    const td_input ids = {
        .form = TD_INPUT_INLINE,
        .dtype = TD_I32,
        .shape = {2, {1, time}},
        .bytes = {(void *)tokens.ids, tokens.count * sizeof(int32_t), NULL},
    };
    const td_tensor tensors[TD_FORWARD_INPUTS] = {
        [TD_FORWARD_ZEROS] = rows_of(TD_F32, logit_rows(forward, time), padded - shape->width),
        [TD_FORWARD_EVEN] = rows_of(TD_F32, time, shape->width),
        [TD_FORWARD_ODD] = rows_of(TD_F32, time, shape->width),
        [TD_FORWARD_PADDED] = rows_of(TD_F32, time, padded),
        [TD_FORWARD_NARROW] = rows_of(shape->dtype, time, padded),
    };

    TD_TRY(td_work_add_input(session, &ids, error));
    for (int i = TD_FORWARD_ZEROS; i < TD_FORWARD_INPUTS; i++) {
        td_work_add(work, &tensors[i])->zeroed = i == TD_FORWARD_ZEROS;
    }
    work->first_output = TD_FORWARD_INPUTS;
    return TD_OK;
}

static td_status add_operands(td_session *session, const td_forward *forward, td_tokens tokens,
                              td_error *error)
{
    const td_model_shape *shape = session->work.call.model->shape;
    const int64_t time = (int64_t)tokens.count;
    const td_tensor state = rows_of(TD_F32, time, shape->width);
    const td_tensor logits = rows_of(TD_F32, logit_rows(forward, time), shape->vocabulary);
    const size_t states = forward->layers.count;
    const size_t outputs = states + (forward->logits != TD_LOGITS_NONE);

    TD_TRY(td_check_destinations(&forward->to, outputs, error));
    TD_TRY(td_work_reserve(&session->work, TD_FORWARD_INPUTS + outputs, error));
    TD_TRY(add_inputs(session, forward, tokens, error));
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
    session->work.call = (td_op_call){.model = &resident->view};
    TD_TRY(check_layers(&job->forward, resident->model, error));
    TD_TRY(read_prompt(&tokens, &session->work, resident->model, &job->forward, error));
    session->work.seconds = td_forward_seconds(&resident->model->shape, (int64_t)tokens.count,
                                               &session->device->lane->speed);
    return add_operands(session, &job->forward, tokens, error);
}

static td_status prepare(td_session *session, const td_job *job, td_error *error)
{
    session->work.subject = "forward";
    return check(session, job, error) == TD_OK ? TD_OK : td_error_prefix(error, "forward");
}

static td_status run(td_session *session, td_error *error)
{
    return td_forward_advance(session, error) == TD_OK ? TD_OK : td_error_prefix(error, "forward");
}

const td_job_steps td_forward_steps = {.prepare = prepare, .run = run};
