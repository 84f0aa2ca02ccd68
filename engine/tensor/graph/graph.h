// A client's graph of ops, as it was defined. It knows no shapes; a plan adds those.
#ifndef TD_TENSOR_GRAPH_GRAPH_H
#define TD_TENSOR_GRAPH_GRAPH_H

#include "engine/tensor/session.h"

#define TD_NO_VALUE SIZE_MAX
#define TD_MAX_LIVE_ATTRIBUTES 4

// A value is either a source, which comes from outside on each run, or a node's output.
typedef struct {
    enum {
        TD_VALUE_INPUT,
        TD_VALUE_NAMED,    // a kept tensor or a weight, as it is at the time of the run
        TD_VALUE_CONSTANT, // a number or an inline tensor in a node
        TD_VALUE_SEED,     // for a node that was given none
        TD_VALUE_MADE,
    } kind;
    td_text name;
    td_tensor constant;
    td_block block;

    size_t made_by; // a node
    size_t last_use;

    // Among a run's operands: the sources in order, and then the outputs. An intermediate has none.
    size_t operand;
} td_value;

typedef struct {
    const td_op *op;
    td_attributes attributes;
    size_t first_edge; // of its inputs
    int input_count;
    size_t first_output;                 // its outputs are consecutive values
    size_t live[TD_MAX_LIVE_ATTRIBUTES]; // by td_live_attribute, the value that feeds each
} td_graph_node;

typedef struct td_graph {
    td_names names;  // of its values
    td_names models; // that its nodes name
    td_value *values;
    size_t value_count;
    size_t value_capacity;
    size_t input_count; // the first values
    size_t source_count;
    td_graph_node *nodes;
    size_t node_count;
    size_t *edges; // values, or TD_NO_VALUE for an absent input
    size_t edge_count;
    size_t edge_capacity;
    size_t *outputs; // values
    size_t output_count;
    size_t size;    // as max_graph_nodes counts it
    uint64_t bytes; // as max_metadata_memory does
    bool may_fault;
    bool inputs_feed_attributes;
} td_graph;

td_number *td_live_attribute(td_attributes *attributes, int index);
td_text td_live_attribute_name(int index);

// Counts host memory as the graph's, until that is freed.
td_status td_graph_charge(td_graph *graph, td_session *session, uint64_t bytes, td_error *error);

// Checks the definition. Each constant becomes an operand of the running job, in the values' order.
// Free the graph even if this fails.
td_status td_graph_build(td_graph *graph, td_session *session, const td_graph_define *definition,
                         td_error *error);
void td_graph_free(td_graph *graph, td_session *session);

#endif
