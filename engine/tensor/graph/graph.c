// Checks a graph's definition, and turns its names into numbered values.
#include "engine/tensor/graph/graph.h"

#include "proto/core/alloc.h"

typedef struct {
    td_named named;
    size_t value;
} value_name;

typedef struct {
    td_graph *graph;
    td_session *session;
    size_t node; // that is being read
} builder;

td_number *td_live_attribute(td_attributes *attributes, int index)
{
    td_number *const numbers[TD_MAX_LIVE_ATTRIBUTES] = {&attributes->step, &attributes->value,
                                                        &attributes->seed, &attributes->lr};

    return numbers[index];
}

td_text td_live_attribute_name(int index)
{
    static const char *const names[TD_MAX_LIVE_ATTRIBUTES] = {"step", "value", "seed", "lr"};

    return (td_text){names[index], strlen(names[index])};
}

td_status td_graph_charge(td_graph *graph, td_session *session, uint64_t bytes, td_error *error)
{
    TD_TRY(td_session_charge(session, bytes, error));
    graph->bytes += bytes;
    return TD_OK;
}

// With no data in `name`, the value has none. Arrays that grow may be half empty.
static td_status add_value(builder *build, size_t *index, int kind, td_text name, td_error *error)
{
    td_graph *graph = build->graph;
    const size_t name_bytes = name.data ? sizeof(value_name) + name.size + TD_BLOCK_OVERHEAD : 0;
    const size_t operand_bytes =
        kind == TD_VALUE_INPUT || kind == TD_VALUE_NAMED || kind == TD_VALUE_SEED
            ? sizeof(td_operand)
            : 0;

    TD_TRY(td_graph_charge(graph, build->session,
                           2 * (sizeof(td_value) + operand_bytes) + name_bytes, error));
    if (!td_reserve(&graph->values, &graph->value_capacity, graph->value_count + 1,
                    sizeof(td_value))) {
        return td_fail_memory(error);
    }
    if (name.data) {
        value_name *named = td_names_add(&graph->names, name, sizeof *named);

        if (!named) {
            return td_fail_memory(error);
        }
        named->value = graph->value_count;
        name = named->named.name;
    }
    *index = graph->value_count++;
    graph->values[*index] = (td_value){
        .kind = kind,
        .name = name,
        .made_by = build->node,
        .last_use = build->node,
        .operand = kind == TD_VALUE_MADE ? TD_NO_VALUE : graph->source_count++,
    };
    return TD_OK;
}

static td_status define_name(builder *build, int kind, td_text name, td_error *error)
{
    const value_name *earlier = td_names_find(&build->graph->names, name);
    size_t index;

    TD_TRY(td_check_name(name, error));
    if (earlier) {
        return td_fail(error, TD_INVALID_ARGUMENT, "the name '%.*s' already %s in this graph",
                       TD_NAME_TEXT(name),
                       build->graph->values[earlier->value].kind == TD_VALUE_NAMED
                           ? "means a kept tensor"
                           : "has a value");
    }
    return add_value(build, &index, kind, name, error);
}

static td_status use_name(builder *build, size_t *index, td_text name, td_error *error)
{
    const value_name *named = td_names_find(&build->graph->names, name);
    td_tensor tensor;

    if (named) {
        *index = named->value;
        build->graph->values[*index].last_use = build->node;
        return TD_OK;
    }
    if (!td_is_weight_name(name) && !td_names_find(&build->session->kept, name)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "'%.*s' is not an input, an earlier node's output or a kept tensor",
                       TD_NAME_TEXT(name));
    }
    TD_TRY(td_session_read(build->session, &tensor, name, error));
    return add_value(build, index, TD_VALUE_NAMED, name, error);
}

static td_status add_edge(builder *build, const td_input *input, td_error *error)
{
    td_graph *graph = build->graph;
    size_t *edge = &graph->edges[graph->edge_count++];

    *edge = TD_NO_VALUE;
    if (input->form == TD_INPUT_ABSENT) {
        return TD_OK;
    }
    if (input->form == TD_INPUT_NAME) {
        return use_name(build, edge, input->name, error);
    }
    TD_TRY(td_work_add_input(build->session, input, error));
    return add_value(build, edge, TD_VALUE_CONSTANT, (td_text){0}, error);
}

static td_status read_inputs(builder *build, td_graph_node *node, td_inputs inputs, td_error *error)
{
    td_graph *graph = build->graph;
    const td_op *op = node->op;
    const bool repeats = op->input_count > 0 && op->inputs[op->input_count - 1].repeats;
    const int most = repeats ? TD_MAX_OP_INPUTS : op->input_count;

    if (inputs.count > (size_t)most) {
        return td_fail(error, TD_INVALID_ARGUMENT, "has %zu inputs, expected at most %d",
                       inputs.count, most);
    }
    node->first_edge = graph->edge_count;
    node->input_count = TD_MAX((int)inputs.count, op->input_count);
    TD_TRY(td_graph_charge(graph, build->session, 2 * sizeof(size_t) * node->input_count, error));
    if (!td_reserve(&graph->edges, &graph->edge_capacity, graph->edge_count + node->input_count,
                    sizeof(size_t))) {
        return td_fail_memory(error);
    }
    for (int i = 0; i < node->input_count; i++) {
        const td_op_input *declared = &op->inputs[TD_MIN(i, op->input_count - 1)];
        const td_input *input = (size_t)i < inputs.count ? &inputs.items[i] : &(td_input){0};

        if (input->form == TD_INPUT_ABSENT && !declared->optional) {
            return td_fail(error, TD_INVALID_ARGUMENT, "input %d, %s, is missing", i,
                           declared->name);
        }
        TD_TRY(add_edge(build, input, error));
    }
    return TD_OK;
}

// A graph may outlast the model, and runs with whichever has the name then.
static td_status link_model(builder *build, td_text *name, td_error *error)
{
    const td_named *named = td_names_find(&build->graph->models, *name);
    const td_resident *resident;

    TD_TRY(td_find_resident(&resident, build->session->device, *name, error));
    named = named ? named : td_names_add(&build->graph->models, *name, sizeof *named);
    if (!named) {
        return td_fail_memory(error);
    }
    *name = named->name;
    return TD_OK;
}

// Texts are pointed at copies that last, since the definition's own do not.
static td_status link_attributes(builder *build, td_graph_node *node, td_error *error)
{
    td_attributes *attributes = &node->attributes;
    const bool needs_seed = td_op_needs_seed(node->op, attributes);

    if (TD_HAS_ATTRIBUTE(attributes, model)) {
        TD_TRY(link_model(build, &attributes->model, error));
    }
    for (int i = 0; i < TD_MAX_LIVE_ATTRIBUTES; i++) {
        td_number *number = td_live_attribute(attributes, i);

        node->live[i] = TD_NO_VALUE;
        if (number->input.data) {
            TD_TRY(use_name(build, &node->live[i], number->input, error));
            number->input = build->graph->values[node->live[i]].name;
            build->graph->inputs_feed_attributes |= node->live[i] < build->graph->input_count;
        } else if (needs_seed && number == &attributes->seed) {
            TD_TRY(add_value(build, &node->live[i], TD_VALUE_SEED, (td_text){0}, error));
            attributes->given |= (uint64_t)1 << TD_ATTRIBUTE_seed;
            number->input = (td_text){"seed", 4};
        }
    }
    return TD_OK;
}

static td_status read_outputs(builder *build, td_graph_node *node, td_texts names, td_error *error)
{
    size_t index;

    if (names.count != (size_t)node->op->output_count) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "outputs has length %zu, expected %d: a name or nil for each", names.count,
                       node->op->output_count);
    }
    node->first_output = build->graph->value_count;
    for (const td_text *name = names.items; name < names.items + names.count; name++) {
        TD_TRY(name->data ? define_name(build, TD_VALUE_MADE, *name, error)
                          : add_value(build, &index, TD_VALUE_MADE, *name, error));
    }
    return TD_OK;
}

static td_status read_node(builder *build, const td_node *given, td_error *error)
{
    td_graph_node *node = &build->graph->nodes[build->node];

    TD_TRY(td_op_find(&node->op, given->op, error));
    TD_TRY(td_op_read_attributes(&node->attributes, node->op, given->attributes.items,
                                 given->attributes.count, error));
    if (read_inputs(build, node, given->inputs, error) != TD_OK ||
        link_attributes(build, node, error) != TD_OK ||
        read_outputs(build, node, given->outputs, error) != TD_OK) {
        return td_error_prefix(error, "%s", node->op->name);
    }
    build->graph->may_fault |= td_op_may_fault(node->op, &node->attributes);
    return TD_OK;
}

// A node writes straight into the first output that lists its value. Any other is a copy.
static td_status read_graph_outputs(builder *build, td_texts names, td_error *error)
{
    td_graph *graph = build->graph;

    for (size_t i = 0; i < names.count; i++) {
        if (use_name(build, &graph->outputs[i], names.items[i], error) != TD_OK) {
            return td_error_prefix(error, "output %zu", i);
        }
    }
    for (size_t i = 0; i < names.count; i++) {
        td_value *value = &graph->values[graph->outputs[i]];

        if (value->operand == TD_NO_VALUE) {
            value->operand = graph->source_count + i;
        }
    }
    return TD_OK;
}

td_status td_graph_build(td_graph *graph, td_session *session, const td_graph_define *definition,
                         td_error *error)
{
    builder build = {graph, session, 0};

    graph->names.salt = session->kept.salt;
    graph->input_count = definition->inputs.count;
    graph->node_count = definition->nodes.count;
    graph->output_count = definition->outputs.count;
    TD_TRY(td_graph_charge(graph, session,
                           graph->node_count * sizeof(td_graph_node) +
                               graph->output_count * (sizeof(size_t) + 2 * sizeof(td_operand)),
                           error));
    graph->nodes = TD_NEW(td_graph_node, graph->node_count);
    graph->outputs = TD_NEW(size_t, graph->output_count);
    if (!graph->nodes || !graph->outputs) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < graph->input_count; i++) {
        if (define_name(&build, TD_VALUE_INPUT, definition->inputs.items[i], error) != TD_OK) {
            return td_error_prefix(error, "input %zu", i);
        }
    }
    for (; build.node < graph->node_count; build.node++) {
        if (read_node(&build, &definition->nodes.items[build.node], error) != TD_OK) {
            return td_error_prefix(error, "node %zu", build.node);
        }
    }
    return read_graph_outputs(&build, definition->outputs, error);
}

void td_graph_free(td_graph *graph, td_session *session)
{
    for (size_t i = 0; i < graph->value_count; i++) {
        td_block_free(&graph->values[i].block, &session->account);
    }
    td_names_clear(&graph->names, NULL, NULL);
    td_names_clear(&graph->models, NULL, NULL);
    td_free(graph->values);
    td_free(graph->nodes);
    td_free(graph->edges);
    td_free(graph->outputs);
    td_session_refund(session, graph->bytes);
    td_free(graph);
}
