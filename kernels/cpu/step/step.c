// Runs one op of a step on the CPU.
#include "kernels/cpu/step/step.h"

#include "kernels/cpu/step/attention.h"
#include "kernels/cpu/step/head.h"
#include "kernels/cpu/step/linear.h"
#include "kernels/cpu/step/norm.h"
#include "kernels/cpu/step/pool.h"
#include "kernels/cpu/step/text_attention.h"

static void embed_row(const void *context, int index, int member)
{
    const td_cpu_call *call = context;
    const td_cpu_state *state = call->state;
    const td_step_op *op = call->op;
    const td_row row = call->step->entries[index].row;
    const td_weight *tokens = &state->weights[op->matrix];
    const size_t width = (size_t)tokens->columns;
    const int32_t token = td_slot_at(state->slots, &state->shape, row.slot).tokens[row.position];
    const float *position = op->has_positions
                                ? (float *)state->weights[op->positions].data + row.position * width
                                : NULL;
    float *out = state->residual + index * width;

    (void)member;
    td_record_page(state->slots, &state->shape, row);
    td_cpu_read_row(out, state, tokens, token);
    for (size_t i = 0; i < width; i++) {
        out[i] = out[i] * op->scale + (position ? position[i] : 0);
    }
}

static void add_table_row(float *out, const td_weight *table, int row)
{
    td_cpu_add(out, (const float *)table->data + (size_t)row * table->columns, table->columns);
}

static void embed_packed_row(const void *context, int index, int member)
{
    const td_cpu_call *call = context;
    const td_weight *weights = call->state->weights;
    const td_step_op *op = call->op;
    const td_packed_entry *entry = &call->step->packed[index];
    float *out = call->state->residual + (size_t)index * weights[op->matrix].columns;

    (void)member;
    td_cpu_read_row(out, call->state, &weights[op->matrix], entry->token);
    add_table_row(out, &weights[op->positions], entry->position);
    if (op->has_types) {
        add_table_row(out, &weights[op->types], entry->type);
    }
}

static void steer(const td_cpu_call *call, int layer)
{
    const td_cpu_state *state = call->state;
    const int width = td_padded(state->shape.width);

    for (int row = 0; row < call->step->size.rows; row++) {
        const int slot = call->step->entries[row].row.slot;
        const float *vector = td_steering_at(td_slot_at(state->slots, &state->shape, slot), layer);

        if (vector) {
            td_cpu_add(state->residual + (size_t)row * width, vector, width);
        }
    }
}

void td_cpu_run_step_op(const td_cpu_call *call, float *logits)
{
    const int rows = call->step->size.rows;
    const bool is_encoder = call->state->shape.is_encoder;
    const int steered = td_layer_begun(call->step->steered, &call->state->shape, call->op);

    if (steered >= 0) {
        steer(call, steered);
    }
    switch (call->op->kind) {
    case TD_STEP_EMBED:
        td_team_run(call->state->team, rows, is_encoder ? embed_packed_row : embed_row, call);
        break;
    case TD_STEP_LINEAR:
        if (call->op->norm.kind != TD_NO_NORM) {
            td_cpu_norm_rows(call, NULL, rows);
        }
        td_cpu_linear(call, rows);
        break;
    case TD_STEP_ATTENTION:
        (is_encoder ? td_cpu_text_attention : td_cpu_attention)(call);
        break;
    case TD_STEP_ADD_BRANCH:
        td_cpu_add_branch(call);
        break;
    case TD_STEP_HEAD:
        td_cpu_head(call, logits);
        break;
    case TD_STEP_POOL:
        td_cpu_pool_texts(call);
        break;
    case TD_STEP_DENSE:
        td_cpu_dense(call);
        break;
    }
    if (call->op->post_norm.kind != TD_NO_NORM) {
        td_cpu_post_norm(call);
    }
}

td_kernel_choice td_cpu_choice(const td_cpu_state *state, const td_step_op *op, int rows)
{
    if (op->kind != TD_STEP_LINEAR && op->kind != TD_STEP_HEAD) {
        return (td_kernel_choice){op->kind == TD_STEP_ATTENTION ? "vector" : "rows", false,
                                  INT32_MAX};
    }

    td_kernel_choice choice = td_cpu_product_choice(state, op, rows);
    choice.norms_first = op->norm.kind != TD_NO_NORM;
    return choice;
}
