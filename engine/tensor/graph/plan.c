// Makes plans, and keeps a bounded number of them for each client.
#include "engine/tensor/graph/plan.h"

#include "engine/tensor/graph/layout.h"
#include "proto/core/alloc.h"

#define MAX_PLANS 64
#define RECORDED_NODE_BYTES 4096

uint64_t td_plan_recording_bytes(const td_plan *plan)
{
    return plan->graph->size * RECORDED_NODE_BYTES;
}

void td_plan_forget_binding(td_session *session, const td_plan *plan, td_binding *binding)
{
    if (binding->recording) {
        session->device->lane->backend->forget(binding->recording);
        td_session_refund(session, td_plan_recording_bytes(plan));
    }
    *binding = (td_binding){.addresses = binding->addresses};
}

void td_plan_forget_bindings(td_session *session, td_plan *plan)
{
    for (int i = 0; i < TD_PLAN_BINDINGS; i++) {
        td_plan_forget_binding(session, plan, &plan->bindings[i]);
    }
}

static void drop(td_session *session, td_plan *plan)
{
    td_plan_forget_bindings(session, plan);
    td_session_refund(session, plan->bytes);
    for (size_t i = 0; plan->slots && i < plan->operand_count; i++) {
        td_block_free(&plan->slots[i].fixed, &session->account);
    }
    td_block_free(&plan->workspace, &session->account);
    td_block_free(&plan->intermediates, &session->account);
    td_list_remove(&plan->link);
    session->plan_count--;
    session->plan_nodes -= plan->graph->size;
    td_free(plan->values);
    td_free(plan->edges);
    td_free(plan->calls);
    td_free(plan->slots);
    td_free(plan->addresses);
    td_free(plan);
}

bool td_session_drop_a_plan(td_session *session)
{
    if (td_list_is_empty(&session->plans)) {
        return false;
    }
    td_plan *oldest = TD_CONTAINER_OF(session->plans.next, td_plan, link);

    if (oldest == session->work.plan) {
        return false;
    }
    drop(session, oldest);
    return true;
}

void td_session_drop_plans(td_session *session, const td_graph *graph)
{
    TD_LIST_EACH (link, &session->plans) {
        td_plan *plan = TD_CONTAINER_OF(link, td_plan, link);

        if (plan->graph == graph) {
            drop(session, plan);
        }
    }
}

void td_plan_abandon(td_session *session)
{
    if (session->work.plan && !session->work.plan->has_run) {
        drop(session, session->work.plan);
    }
}

static td_status link_live_attributes(td_plan *plan, size_t index, td_error *error)
{
    const td_graph_node *node = &plan->graph->nodes[index];

    for (int i = 0; i < TD_MAX_LIVE_ATTRIBUTES; i++) {
        td_number *number = td_live_attribute(&plan->calls[index].attributes, i);

        if (node->live[i] == TD_NO_VALUE) {
            continue;
        }
        number->live = &plan->values[node->live[i]];
        if (number->live->dtype == TD_DTYPE_NONE || td_element_count(number->live) != 1) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "%s: %s feeds an attribute, so it must be one number, and it is %s",
                           node->op->name, number->input.data,
                           number->live->dtype == TD_DTYPE_NONE
                               ? "nil"
                               : td_shape_text(&number->live->shape).text);
        }
    }
    return TD_OK;
}

static td_status check_node(td_session *session, td_plan *plan, size_t index, td_error *error)
{
    const td_graph *graph = plan->graph;
    const td_graph_node *node = &graph->nodes[index];
    td_op_call *call = &plan->calls[index];

    for (size_t i = node->first_edge; i < node->first_edge + node->input_count; i++) {
        if (graph->edges[i] != TD_NO_VALUE) {
            plan->edges[i] = plan->values[graph->edges[i]];
        }
    }
    *call = (td_op_call){
        .op = node->op->id,
        .inputs = &plan->edges[node->first_edge],
        .input_count = node->input_count,
        .attributes = node->attributes,
    };
    TD_TRY(link_live_attributes(plan, index, error));
    TD_TRY(td_check_call(session, call, error));
    plan->seconds += call->seconds;
    memcpy(&plan->values[node->first_output], call->outputs,
           node->op->output_count * sizeof(td_tensor));
    return TD_OK;
}

static td_status place_with(td_session *session, td_plan *plan, td_span *spans, td_error *error)
{
    const td_graph *graph = plan->graph;
    size_t count = 0;
    uint64_t total;

    for (size_t i = 0; i < graph->value_count; i++) {
        const td_value *value = &graph->values[i];

        if (value->operand == TD_NO_VALUE) {
            spans[count++] = (td_span){td_block_size(td_tensor_bytes(&plan->values[i])),
                                       value->made_by, value->last_use, 0};
        }
    }
    if (count == 0) {
        return TD_OK;
    }
    if (!td_lay_out(spans, count, &total)) {
        return td_fail_memory(error);
    }
    TD_TRY(td_session_allocate(session, &plan->intermediates, total, false, error));
    for (size_t i = 0; i < graph->value_count; i++) {
        if (graph->values[i].operand == TD_NO_VALUE) {
            plan->values[i].data = (char *)plan->intermediates.data + spans++->offset;
        }
    }
    return TD_OK;
}

static td_status place_intermediates(td_session *session, td_plan *plan, td_error *error)
{
    td_span *spans = TD_NEW(td_span, plan->graph->value_count);
    const td_status status =
        spans ? place_with(session, plan, spans, error) : td_fail_memory(error);

    td_free(spans);
    return status;
}

static td_status fill(td_session *session, td_plan *plan, td_error *error)
{
    const td_graph *graph = plan->graph;

    plan->operand_count = graph->source_count + graph->output_count;

    const uint64_t bytes =
        sizeof *plan + (graph->value_count + graph->edge_count) * sizeof(td_tensor) +
        graph->node_count * sizeof(td_op_call) +
        plan->operand_count * (sizeof(td_operand_slot) + (1 + TD_PLAN_BINDINGS) * sizeof(void *));
    TD_TRY(td_session_charge(session, bytes, error));
    plan->bytes = bytes;
    plan->values = TD_NEW(td_tensor, graph->value_count);
    plan->edges = TD_NEW(td_tensor, graph->edge_count);
    plan->calls = TD_NEW(td_op_call, graph->node_count);
    plan->slots = TD_NEW(td_operand_slot, plan->operand_count);
    plan->addresses = TD_NEW(void *, (1 + TD_PLAN_BINDINGS) * plan->operand_count);
    if (!plan->values || !plan->edges || !plan->calls || !plan->slots || !plan->addresses) {
        return td_fail_memory(error);
    }
    for (int i = 0; i < TD_PLAN_BINDINGS; i++) {
        plan->bindings[i].addresses = plan->addresses + (1 + i) * plan->operand_count;
    }
    for (size_t i = 0; i < graph->value_count; i++) {
        if (graph->values[i].kind != TD_VALUE_MADE) {
            plan->values[i] = session->work.operands[graph->values[i].operand].tensor;
        }
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        if (check_node(session, plan, i, error) != TD_OK) {
            return td_error_prefix(error, "node %zu", i);
        }
    }
    for (size_t i = 0; i < graph->output_count; i++) {
        if (plan->values[graph->outputs[i]].dtype == TD_DTYPE_NONE) {
            return td_fail(error, TD_INVALID_ARGUMENT, "output %zu is an input that is nil", i);
        }
        if (graph->values[graph->outputs[i]].operand != graph->source_count + i) { // it is a copy
            plan->seconds += 2 * (double)td_tensor_bytes(&plan->values[graph->outputs[i]]) /
                             session->device->lane->speed.bytes;
        }
    }
    return place_intermediates(session, plan, error);
}

static bool fits(const td_plan *plan, const td_operand *sources)
{
    const td_graph *graph = plan->graph;

    for (size_t i = 0, seen = 0; seen < graph->source_count; i++) {
        if (graph->values[i].kind != TD_VALUE_MADE) {
            const td_tensor *planned = &plan->values[i];
            const td_tensor *given = &sources[seen++].tensor;

            if (planned->dtype != given->dtype || planned->is_number != given->is_number ||
                !td_same_shape(&planned->shape, &given->shape)) {
                return false;
            }
        }
    }
    return true;
}

td_status td_session_plan(td_session *session, const td_graph *graph, td_error *error)
{
    td_work *work = &session->work;

    for (td_link *link = session->plans.previous; link != &session->plans; link = link->previous) {
        td_plan *plan = TD_CONTAINER_OF(link, td_plan, link);

        if (plan->graph == graph && fits(plan, work->operands)) {
            td_list_remove(link);
            td_list_append(&session->plans, link);
            work->plan = plan;
            return TD_OK;
        }
    }

    work->plan = TD_NEW(td_plan, 1);
    if (!work->plan) {
        return td_fail_memory(error);
    }
    work->plan->graph = graph;
    td_list_append(&session->plans, &work->plan->link);
    session->plan_count++;
    session->plan_nodes += graph->size;
    TD_TRY(fill(session, work->plan, error));
    while ((session->plan_count > MAX_PLANS ||
            session->plan_nodes > session->device->memory.limits.nodes) &&
           td_session_drop_a_plan(session)) {
    }
    return TD_OK;
}

// NULL unless the value is one of the graph's inputs, and this run gives a bare number for it.
static const td_input *number_for(const td_graph *graph, size_t value, td_inputs inputs)
{
    const bool is_number =
        value < graph->input_count && inputs.items[value].form == TD_INPUT_NUMBER;

    return is_number ? &inputs.items[value] : NULL;
}

static td_status check_number(const td_plan *plan, size_t index, td_text attribute,
                              const td_input *number, td_error *error)
{
    const td_graph_node *node = &plan->graph->nodes[index];
    td_given_attribute given = {attribute, TD_GIVEN_REAL, .real = number->real};
    td_op_call call = plan->calls[index];

    if (number->dtype != TD_F64) {
        given.form = number->dtype == TD_BOOL ? TD_GIVEN_BOOL : TD_GIVEN_INTEGER;
        given.integer = number->integer;
    }
    call.attributes = node->attributes;
    TD_TRY(td_op_replace_attribute(&call.attributes, node->op, &given, error));
    return td_op_check(&call, error);
}

td_status td_plan_check_numbers(const td_plan *plan, td_inputs inputs, td_error *error)
{
    const td_graph *graph = plan->graph;

    for (size_t index = 0; graph->inputs_feed_attributes && index < graph->node_count; index++) {
        for (int i = 0; i < TD_MAX_LIVE_ATTRIBUTES; i++) {
            const td_input *number = number_for(graph, graph->nodes[index].live[i], inputs);

            if (number &&
                check_number(plan, index, td_live_attribute_name(i), number, error) != TD_OK) {
                return td_error_prefix(error, "node %zu", index);
            }
        }
    }
    return TD_OK;
}
