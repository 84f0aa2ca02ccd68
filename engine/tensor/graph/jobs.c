// The jobs that define, run and free a client's graphs.
#include "engine/tensor/graph/jobs.h"

#include "engine/tensor/graph/plan.h"
#include "proto/core/alloc.h"

// This many inputs or outputs take about as much host memory as one node.
#define EDGES_PER_NODE 8

typedef struct {
    td_named named;
    td_graph *graph; // NULL if its last definition failed
    td_status failure;
    char *message;
} graph_name;

static td_status find(td_session *session, graph_name **found, td_text name, td_error *error)
{
    *found = td_names_find(&session->graphs, name);
    return *found ? TD_OK
                  : td_fail(error, TD_NOT_FOUND, "this connection has no graph named '%.*s'",
                            TD_NAME_TEXT(name));
}

static uint64_t bytes_of_name(td_text name)
{
    return sizeof(graph_name) + name.size + TD_BLOCK_OVERHEAD;
}

static void release(void *item, void *context)
{
    const graph_name *named = item;
    td_session *session = context;

    if (!named->graph) {
        td_session_free_message(session, named->message);
        td_session_refund(session, bytes_of_name(named->named.name));
        session->failed_graphs--;
        return;
    }
    td_session_drop_plans(session, named->graph);
    session->graph_nodes -= named->graph->size;
    session->device->info.graphs--;
    td_graph_free(named->graph, session);
}

// A name that cannot be made has no graph either, so nothing stale can run under it.
void td_session_fail_graph(td_session *session, td_text name, const td_error *error)
{
    graph_name *named = td_names_find(&session->graphs, name);
    td_error ignored;

    if (named) {
        release(named, session);
        td_names_remove(&session->graphs, named);
    }
    if (td_check_name(name, &ignored) != TD_OK ||
        session->failed_graphs >= session->device->memory.limits.nodes ||
        td_session_charge(session, bytes_of_name(name), &ignored) != TD_OK) {
        return;
    }
    named = td_names_add(&session->graphs, name, sizeof *named);
    if (named) {
        named->failure = error->status;
        named->message = td_session_new_message(session, error);
        session->failed_graphs++;
    } else {
        td_session_refund(session, bytes_of_name(name));
    }
}

void td_session_forget_graphs(td_session *session)
{
    td_names_clear(&session->graphs, release, session);
}

// ---- graph_define ----

static td_status check_size(const td_session *session, td_text name, size_t size, td_error *error)
{
    const graph_name *replaced = td_names_find(&session->graphs, name);
    const size_t others =
        session->graph_nodes - (replaced && replaced->graph ? replaced->graph->size : 0);
    const uint64_t limit = session->device->memory.limits.nodes;

    if (others + size > limit) {
        return td_fail(error, size > limit ? TD_TOO_LARGE : TD_OUT_OF_MEMORY,
                       "the graph counts as %s nodes and this connection's others as %s; the limit "
                       "is %s (max_graph_nodes)",
                       td_count_text((int64_t)size).text, td_count_text((int64_t)others).text,
                       td_count_text((int64_t)limit).text);
    }
    return TD_OK;
}

static td_status prepare_define(td_session *session, const td_job *job, td_error *error)
{
    const td_graph_define *definition = &job->graph_define;
    td_work *work = &session->work;
    size_t edges = definition->inputs.count + definition->outputs.count;
    size_t constants = 0;

    for (size_t i = 0; i < definition->nodes.count; i++) {
        const td_inputs inputs = definition->nodes.items[i].inputs;

        edges += inputs.count;
        for (size_t j = 0; j < inputs.count; j++) {
            constants +=
                inputs.items[j].form != TD_INPUT_NAME && inputs.items[j].form != TD_INPUT_ABSENT;
        }
    }
    const size_t size = TD_MAX(TD_MAX(definition->nodes.count, edges / EDGES_PER_NODE), 1);

    TD_TRY(td_check_name(definition->name, error));
    TD_TRY(check_size(session, definition->name, size, error));
    work->graph = TD_NEW(td_graph, 1);
    if (!work->graph) {
        return td_fail_memory(error);
    }
    work->graph->size = size;
    TD_TRY(td_graph_charge(work->graph, session,
                           bytes_of_name(definition->name) + sizeof(td_graph) +
                               2 * constants * sizeof(td_operand),
                           error));
    TD_TRY(td_work_reserve(work, constants, error));
    if (td_graph_build(work->graph, session, definition, error) != TD_OK) {
        return td_error_prefix(error, "graph %.*s", TD_NAME_TEXT(definition->name));
    }
    return TD_OK;
}

static td_status commit_define(td_session *session, const td_job *job, td_error *error)
{
    td_graph *graph = session->work.graph;
    td_operand *operand = session->work.operands;
    graph_name *named = td_names_find(&session->graphs, job->graph_define.name);

    if (named) {
        release(named, session);
    } else if (!(named = td_names_add(&session->graphs, job->graph_define.name, sizeof *named))) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < graph->value_count; i++) {
        if (graph->values[i].kind == TD_VALUE_CONSTANT) {
            graph->values[i].constant = operand->tensor;
            graph->values[i].block = operand->block;
            operand++->block = (td_block){0};
        }
    }
    named->graph = graph;
    session->graph_nodes += graph->size;
    session->device->info.graphs++;
    return TD_OK;
}

static void abandon_define(td_session *session)
{
    if (session->work.graph) {
        td_graph_free(session->work.graph, session);
    }
}

// ---- graph_run ----

static td_status add_source(td_session *session, const td_value *value, td_inputs inputs,
                            td_error *error)
{
    td_input input = {TD_INPUT_NAME, .name = value->name};

    if (value->kind == TD_VALUE_CONSTANT) {
        td_work_add(&session->work, &value->constant);
        return TD_OK;
    }
    if (value->kind == TD_VALUE_SEED) {
        input = (td_input){TD_INPUT_NUMBER, .dtype = TD_I64, .integer = td_new_seed(session)};
    } else if (value->kind == TD_VALUE_INPUT) {
        input = inputs.items[value->operand];
    }
    if (td_work_add_input(session, &input, error) == TD_OK) {
        return TD_OK;
    }
    // The error of a failed name goes on as it is.
    return input.form == TD_INPUT_NAME && td_names_find(&session->kept, input.name)
               ? error->status
               : td_error_prefix(error, "input %s", value->name.data);
}

static td_status check_run(const td_graph *graph, const td_graph_run *run, td_error *error)
{
    if (run->inputs.count != graph->input_count) {
        return td_fail(error, TD_INVALID_ARGUMENT, "inputs has length %zu, expected %zu",
                       run->inputs.count, graph->input_count);
    }
    return td_check_destinations(&run->to, graph->output_count, error);
}

static td_status prepare_run(td_session *session, const td_job *job, td_error *error)
{
    const td_graph_run *run = &job->graph_run;
    td_work *work = &session->work;
    graph_name *named;

    TD_TRY(find(session, &named, run->name, error));

    const td_graph *graph = named->graph;
    if (!graph) {
        return td_fail(error, named->failure, "%s",
                       named->message ? named->message : "the graph's definition failed");
    }
    if (check_run(graph, run, error) != TD_OK) {
        return td_error_prefix(error, "graph %.*s", TD_NAME_TEXT(run->name));
    }
    TD_TRY(td_work_reserve(work, graph->source_count + graph->output_count, error));
    for (size_t i = 0; work->operand_count < graph->source_count; i++) {
        if (graph->values[i].kind != TD_VALUE_MADE) {
            TD_TRY(add_source(session, &graph->values[i], run->inputs, error));
        }
    }
    work->first_output = work->operand_count;
    if (td_session_plan(session, graph, error) != TD_OK ||
        td_plan_check_numbers(work->plan, run->inputs, error) != TD_OK) {
        return td_error_prefix(error, "graph %.*s", TD_NAME_TEXT(run->name));
    }
    work->seconds = work->plan->seconds;
    for (size_t i = 0; i < graph->output_count; i++) {
        TD_TRY(
            td_work_add_output(session, &work->plan->values[graph->outputs[i]], &run->to, error));
    }
    return TD_OK;
}

// ---- graph_free ----

static td_status prepare_free(td_session *session, const td_job *job, td_error *error)
{
    graph_name *named;

    return find(session, &named, job->graph_free, error);
}

static td_status commit_free(td_session *session, const td_job *job, td_error *error)
{
    graph_name *named;

    TD_TRY(find(session, &named, job->graph_free, error));
    release(named, session);
    td_names_remove(&session->graphs, named);
    return TD_OK;
}

const td_job_steps td_graph_define_steps = {
    .prepare = prepare_define,
    .commit = commit_define,
    .abandon = abandon_define,
};
const td_job_steps td_graph_run_steps = {
    .prepare = prepare_run,
    .run = td_plan_run,
    .abandon = td_plan_abandon,
};
const td_job_steps td_graph_free_steps = {.prepare = prepare_free, .commit = commit_free};
