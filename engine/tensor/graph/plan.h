// A graph, worked out for one set of input shapes: every call checked, every intermediate placed.
//
// The first run walks the calls, which loads their kernels and shows how much workspace they need.
// On a GPU, later runs are recorded, and a recording reads and writes the run's own tensors with no
// copy. So it is good for one set of addresses, and a plan keeps a few. A long run is always
// walked, since nothing can come between the nodes of a recording.
#ifndef TD_TENSOR_GRAPH_PLAN_H
#define TD_TENSOR_GRAPH_PLAN_H

#include "engine/tensor/graph/graph.h"

#define TD_PLAN_BINDINGS 8

// A set of addresses that the plan has run with.
typedef struct {
    void **addresses; // by operand
    td_recording *recording;
    uint64_t last_run; // 0 while the binding is unused
} td_binding;

// Where the calls find an operand.
typedef struct {
    void *last;     // its own address, in the last run
    td_block fixed; // a small one that keeps moving is copied through this
} td_operand_slot;

typedef struct td_plan {
    td_link link;
    const td_graph *graph;
    td_tensor *values;
    td_tensor *edges;
    td_op_call *calls;
    td_block intermediates;
    td_block workspace;
    uint64_t workspace_bytes; // the most that a call has asked for
    uint64_t cost;            // of a run, as timeslices count it
    double seconds;           // that a run should take
    uint64_t bytes;           // as max_metadata_memory counts it, without its recordings
    bool has_run;
    bool cannot_record;

    size_t operand_count;
    td_operand_slot *slots;
    void **addresses; // of this run; the bindings' follow in the same block
    td_binding bindings[TD_PLAN_BINDINGS];
    uint64_t runs;
    uint64_t misses; // runs with addresses that no binding had
} td_plan;

// Sets the running job's plan, for the sources that are its operands. A session keeps the plans
// that it has used most recently.
td_status td_session_plan(td_session *session, const td_graph *graph, td_error *error);

// Checks each bare number that feeds an attribute, as if it were that attribute. A plan serves any
// such numbers, so this is for every run.
td_status td_plan_check_numbers(const td_plan *plan, td_inputs inputs, td_error *error);

// Drops the plan that has gone unused the longest, unless it is running. Returns whether it did.
bool td_session_drop_a_plan(td_session *session);
void td_session_drop_plans(td_session *session, const td_graph *graph);

// A plan is not kept for a job that failed before it had ever run.
void td_plan_abandon(td_session *session);

// A driver does not say how much host memory a recording takes, so this is an allowance.
uint64_t td_plan_recording_bytes(const td_plan *plan);
void td_plan_forget_binding(td_session *session, const td_plan *plan, td_binding *binding);
void td_plan_forget_bindings(td_session *session, td_plan *plan);

// The `run` step of graph_run (run.c).
td_status td_plan_run(td_session *session, td_error *error);

#endif
