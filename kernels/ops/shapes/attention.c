// The shape rule of attention. Several heads of q may share one head of k and v.
#include "kernels/ops/matrix.h"
#include "kernels/ops/shapes/rules.h"

enum {
    Q,
    K,
    V
};
enum {
    BATCH,
    HEADS,
    TIME,
    SIZE
};

td_status td_attention_shape(td_op_call *call, td_error *error)
{
    static const char *const names[] = {"q", "k", "v"};
    const td_shape *q = &call->inputs[Q].shape;
    const td_shape *k = &call->inputs[K].shape;
    const td_shape *v = &call->inputs[V].shape;

    for (int input = Q; input <= V; input++) {
        const td_tensor *tensor = &call->inputs[input];

        if (tensor->shape.rank != 4) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s has shape %s, expected [batch, heads, time, size]", names[input],
                           td_shape_text(&tensor->shape).text);
        }
        TD_TRY(td_check_float(tensor, names[input], error));
        if (TD_MAX(tensor->shape.dims[TIME], tensor->shape.dims[SIZE]) > TD_MAX_MATRIX_SIDE) {
            return td_fail(error, TD_UNSUPPORTED, "%s has shape %s; time and size go up to %s",
                           names[input], td_shape_text(&tensor->shape).text,
                           td_count_text(TD_MAX_MATRIX_SIDE).text);
        }
    }

    const int64_t heads = k->dims[HEADS];
    const int64_t keys = k->dims[TIME];
    const int64_t sequences = k->dims[BATCH] == 1 ? 1 : q->dims[BATCH];
    TD_TRY(td_check_has_shape(&call->inputs[K], "k",
                              &(td_shape){4, {sequences, heads, keys, q->dims[SIZE]}}, error));
    TD_TRY(td_check_has_shape(&call->inputs[V], "v",
                              &(td_shape){4, {sequences, heads, keys, v->dims[SIZE]}}, error));
    if (heads == 0 ? q->dims[HEADS] != 0 : q->dims[HEADS] % heads != 0) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "q has %lld heads, expected a multiple of the %lld of k and v",
                       (long long)q->dims[HEADS], (long long)heads);
    }

    td_shape shape = *q;
    shape.dims[SIZE] = v->dims[SIZE];
    td_set_output(call, 0, td_result_dtype(call->inputs, 3), &shape);
    return TD_OK;
}

static td_matrix heads_of(const td_tensor *tensor, int64_t groups)
{
    const int64_t *dims = tensor->shape.dims;
    const int64_t head = dims[TIME] * dims[SIZE];

    return (td_matrix){
        .dtype = tensor->dtype,
        .data = tensor->data,
        .row_stride = dims[SIZE],
        .column_stride = 1,
        .steps = {dims[BATCH] == 1 ? 0 : dims[HEADS] * head, dims[HEADS] / groups * head,
                  dims[HEADS] == groups ? 0 : head},
    };
}

td_attention td_attention_of(const td_op_call *call)
{
    const int64_t *q = call->inputs[Q].shape.dims;
    const int64_t *v = call->inputs[V].shape.dims;

    return (td_attention){
        .out = heads_of(&call->outputs[0], v[HEADS]),
        .q = heads_of(&call->inputs[Q], v[HEADS]),
        .k = heads_of(&call->inputs[K], v[HEADS]),
        .v = heads_of(&call->inputs[V], v[HEADS]),
        .batch = {3, {q[BATCH], v[HEADS], q[HEADS] / v[HEADS]}},
        .queries = q[TIME],
        .keys = v[TIME],
        .size = q[SIZE],
        .value_size = v[SIZE],
        .scale = TD_HAS_ATTRIBUTE(&call->attributes, scale) ? call->attributes.scale
                                                            : 1 / sqrt((double)TD_MAX(q[SIZE], 1)),
        .causal = call->attributes.causal,
    };
}

td_attention td_with_groups_joined(td_attention attention)
{
    const int64_t group = attention.batch.dims[2];
    const int64_t queries = attention.queries;
    const bool lie_evenly = attention.q.steps[2] == queries * attention.q.row_stride &&
                            attention.out.steps[2] == queries * attention.out.row_stride;

    if ((queries == 1 || !attention.causal) && lie_evenly &&
        group * queries <= TD_MAX_MATRIX_SIDE) {
        attention.queries *= group;
        attention.batch.dims[2] = 1;
        attention.causal = false;
    }
    return attention;
}
