// Walks a model's list of ops with the tensor ops, and so needs no KV pages.
//
// It runs one layer at a time, so that other clients get their turns in between, and stops after
// the last one that is needed.
#include "engine/tensor/forward.h"
#include "kernels/ops/shapes/rules.h"

// It holds the first failure, after which `compute` does nothing.
typedef struct {
    td_session *session;
    const td_forward *forward;
    const td_model_view *model;
    const td_operand *operands;
    td_status status;
    td_error *error;
} pass;

typedef struct {
    td_op_id op;
    td_tensor inputs[3];
    td_given_attribute attributes[2];
} formula;

// clang-format off
#define GIVEN(name, form, ...) {{#name, sizeof #name - 1}, TD_GIVEN_##form, __VA_ARGS__}
// clang-format on

static td_status run_formula(const pass *self, td_tensor *out, const formula *given)
{
    const td_op *op = td_op_at(given->op);
    const size_t attributes = !!given->attributes[0].name.data + !!given->attributes[1].name.data;
    td_op_call call = {
        .op = given->op,
        .inputs = given->inputs,
        .input_count = TD_MAX(op->input_count, 1 + td_is_present(&given->inputs[1])),
        .model = self->model,
    };

    TD_TRY(td_op_read_attributes(&call.attributes, op, given->attributes, attributes, self->error));
    TD_TRY(td_op_check(&call, self->error));
    call.outputs[0].data = out->data;
    *out = call.outputs[0];
    return td_run_call(self->session, &call, &(td_scratch){0}, self->error);
}

// The result lies in that operand's memory, which no input may share.
static td_tensor compute(pass *self, size_t operand, formula given)
{
    td_tensor out = self->operands[operand].tensor;

    if (self->status == TD_OK) {
        self->status = run_formula(self, &out, &given);
    }
    return out;
}

static const td_step_op *op_of_kind(const td_model_view *model, td_step_op_kind kind)
{
    const td_step_op *op = model->ops;

    while (op->kind != kind) {
        op++;
    }
    return op;
}

// The first rows of a weight, with their padding.
static td_tensor weight_rows(const pass *self, int index, td_dtype dtype, int64_t rows)
{
    const td_weight *weight = &self->model->weights[index];

    return (td_tensor){.dtype = dtype, .shape = {2, {rows, weight->columns}}, .data = weight->data};
}

static td_tensor weight_vector(const pass *self, int index)
{
    return (td_tensor){
        .dtype = TD_F32,
        .shape = {1, {self->model->shape->width}},
        .data = self->model->weights[index].data,
    };
}

static td_tensor embed(pass *self)
{
    const td_model_shape *shape = self->model->shape;
    const td_step_op *op = op_of_kind(self->model, TD_STEP_EMBED);
    const td_tensor ids = self->operands[TD_FORWARD_IDS].tensor;
    const td_tensor tokens = weight_rows(self, op->matrix, shape->dtype, shape->vocabulary);
    const td_tensor positions = weight_rows(self, op->positions, TD_F32, td_last_dim(&ids));
    const bool may_have_fault = self->session->may_have_fault;

    td_tensor x =
        compute(self, TD_FORWARD_NARROW, (formula){TD_OP_gather, .inputs = {tokens, ids}});
    self->session->may_have_fault = may_have_fault; // these ids were checked on the host
    x = compute(self, TD_FORWARD_PADDED, (formula){TD_OP_add, .inputs = {x, positions}});
    return compute(self, TD_FORWARD_EVEN,
                   (formula){TD_OP_slice, {x}, {GIVEN(stop, INTEGER, .integer = shape->width)}});
}

static size_t residual_before(int layer)
{
    return layer % 2 == 0 ? TD_FORWARD_EVEN : TD_FORWARD_ODD;
}

static td_tensor run_layer(pass *self, int layer)
{
    const td_tensor x = self->operands[residual_before(layer)].tensor;

    return compute(
        self, residual_before(layer + 1),
        (formula){TD_OP_transformer_block, {x}, {GIVEN(layer, INTEGER, .integer = layer)}});
}

// A GPU multiplies in the model's dtype, and the CPU in f32, as their steps do.
static void make_logits(pass *self, const td_step_op *head, td_tensor x)
{
    const td_model_shape *shape = self->model->shape;
    const td_tensor matrix = weight_rows(self, head->matrix, shape->dtype, shape->vocabulary);
    const td_tensor zeros = self->operands[TD_FORWARD_ZEROS].tensor;
    const char *dtype = td_dtype_name(shape->dtype);

    if (self->forward->logits == TD_LOGITS_LAST) {
        x = compute(
            self, residual_before(shape->layers),
            (formula){TD_OP_slice,
                      {x},
                      {GIVEN(axis, INTEGER, .integer = 1), GIVEN(start, INTEGER, .integer = -1)}});
    }
    if (td_last_dim(&zeros) > 0) {
        x = compute(self, TD_FORWARD_PADDED,
                    (formula){TD_OP_concat, {x, zeros}, {GIVEN(axis, INTEGER, .integer = -1)}});
    }
    if (shape->dtype != TD_F32 && !self->session->device->lane->backend->is_host) {
        x = compute(
            self, TD_FORWARD_NARROW,
            (formula){TD_OP_cast, {x}, {GIVEN(dtype, TEXT, .text = {dtype, strlen(dtype)})}});
    }
    compute(self, TD_FORWARD_INPUTS + self->forward->layers.count,
            (formula){TD_OP_gemm,
                      {x, matrix},
                      {GIVEN(trans_b, BOOL, .integer = true),
                       GIVEN(out_dtype, TEXT, .text = {"f32", 3})}});
}

// Returns the last hidden state.
static td_tensor run_head(pass *self, td_tensor x)
{
    const td_step_op *head = op_of_kind(self->model, TD_STEP_HEAD);
    const formula norm = {
        TD_OP_layer_norm,
        {x, weight_vector(self, head->norm.gain), weight_vector(self, head->norm.bias)},
        {GIVEN(eps, REAL, .real = head->norm.epsilon)},
    };
    const td_tensor normed = compute(self, residual_before(self->model->shape->layers + 1), norm);

    if (self->forward->logits != TD_LOGITS_NONE) {
        make_logits(self, head, normed);
    }
    return normed;
}

td_status td_forward_advance(td_session *session, td_error *error)
{
    td_work *work = &session->work;
    td_lane *lane = session->device->lane;
    const td_forward *forward = &work->task->job->forward;
    pass self = {session, forward, work->call.model, work->operands, TD_OK, error};
    const int last = self.model->shape->layers;
    const int index = (int)work->cursor++;

    td_tensor state = index == 0 ? embed(&self) : run_layer(&self, index - 1);
    if (index == last) {
        state = run_head(&self, state);
    }
    TD_TRY(self.status);

    work->more = index < last && forward->logits != TD_LOGITS_NONE;
    for (size_t i = 0; i < forward->layers.count; i++) {
        const int64_t wanted = (forward->layers.items[i] + last + 1) % (last + 1);

        work->more |= wanted > index;
        if (wanted == index) {
            td_timeslice_charge(work->timeslice, 2 * td_tensor_bytes(&state));
            TD_TRY(lane->backend->copy(lane, work->operands[TD_FORWARD_INPUTS + i].tensor.data,
                                       state.data, td_tensor_bytes(&state), error));
        }
    }
    return TD_OK;
}
