// Runs a plan: by walking its calls, or as a recording of such a walk.
#include "engine/tensor/plan.h"

// New addresses are recorded at once this many times. After that, only if they come again.
#define TRUSTED_MISSES 4

// Up to here, a copy takes about as long as a launch.
#define MAX_FIXED_BYTES ((size_t)4 << 20)

static td_status copy(td_session *session, void *to, const void *from, size_t size, td_error *error)
{
    td_lane *lane = session->workshop->lane;

    td_turn_charge(session->work.turn, 2 * size);
    return size > 0 ? lane->backend->copy(lane, to, from, size, error) : TD_OK;
}

// ---- Walking ----

static void point_at_operands(td_plan *plan)
{
    for (size_t i = 0; i < plan->graph->value_count; i++) {
        const size_t operand = plan->graph->values[i].operand;

        if (operand != TD_NO_VALUE) {
            plan->values[i].data = plan->addresses[operand];
        }
    }
}

static td_status run_node(td_session *session, size_t index, bool recording, td_error *error)
{
    td_plan *plan = session->work.plan;
    const td_graph_node *node = &plan->graph->nodes[index];
    td_op_call *call = &plan->calls[index];
    td_scratch scratch = {.planned = plan->workspace, .may_not_borrow = recording};

    for (size_t i = node->first_edge; i < node->first_edge + node->input_count; i++) {
        if (plan->graph->edges[i] != TD_NO_VALUE) {
            plan->edges[i].data = plan->values[plan->graph->edges[i]].data;
        }
    }
    for (int i = 0; i < node->op->output_count; i++) {
        call->outputs[i].data = plan->values[node->first_output + i].data;
    }

    const double estimate = call->seconds;
    if (td_run_call(session, call, &scratch, error) != TD_OK) {
        return td_error_prefix(error, "node %zu", index);
    }
    plan->seconds += call->seconds - estimate;
    plan->workspace_bytes = TD_MAX(plan->workspace_bytes, scratch.used);
    return TD_OK;
}

// For the outputs that no node writes: a source, or a value that is listed twice.
static td_status copy_other_outputs(td_session *session, td_error *error)
{
    const td_plan *plan = session->work.plan;

    for (size_t i = 0; i < plan->graph->output_count; i++) {
        const td_tensor *value = &plan->values[plan->graph->outputs[i]];
        void *output = plan->addresses[plan->graph->source_count + i];

        if (output != value->data) {
            TD_TRY(copy(session, output, value->data, td_tensor_bytes(value), error));
        }
    }
    return TD_OK;
}

// Goes on from the job's cursor, and stops early if the turn is over.
static td_status walk(td_session *session, td_error *error)
{
    td_work *work = &session->work;

    while (work->cursor < work->plan->graph->node_count) {
        TD_TRY(run_node(session, work->cursor++, false, error));
        if (work->cursor < work->plan->graph->node_count && td_turn_is_over(work->turn)) {
            work->more = true;
            return TD_OK;
        }
    }
    return copy_other_outputs(session, error);
}

// ---- Recording ----

static td_status walk_to_record(void *context, td_error *error)
{
    td_session *session = context;

    for (size_t i = 0; i < session->work.plan->graph->node_count; i++) {
        TD_TRY(run_node(session, i, true, error));
    }
    return copy_other_outputs(session, error);
}

// A plan that cannot be recorded is walked, and the walk reports whatever is really wrong. TD_BUSY
// means that a kernel has something to prepare again, which the walk does.
static void record(td_session *session, td_take *take)
{
    td_lane *lane = session->workshop->lane;
    td_plan *plan = session->work.plan;
    td_turn *turn = session->work.turn;
    const uint64_t cost_before = turn->cost;
    const double seconds_before = turn->seconds;
    td_error ignored;

    if (td_session_charge(session, td_plan_recording_bytes(plan), &ignored) != TD_OK) {
        return;
    }
    point_at_operands(plan);

    const td_status status =
        lane->backend->capture(lane, &take->recording, walk_to_record, session, &ignored);
    plan->cannot_record = status != TD_OK && status != TD_BUSY;
    plan->cost = turn->cost - cost_before;
    turn->cost = cost_before;
    turn->seconds = seconds_before;
    if (status != TD_OK) {
        td_session_refund(session, td_plan_recording_bytes(plan));
    }
    session->workshop->info.graph_captures += status == TD_OK;
}

static void gather_addresses(td_plan *plan, const td_operand *operands)
{
    for (size_t i = 0; i < plan->operand_count; i++) {
        void *fixed = plan->ports[i].fixed.data;

        plan->addresses[i] = fixed ? fixed : operands[i].tensor.data;
    }
}

// Gives a fixed address to each small operand that has moved since the last run.
static bool fix_movers(td_session *session)
{
    td_plan *plan = session->work.plan;
    bool fixed = false;
    td_error ignored;

    for (size_t i = 0; i < plan->operand_count; i++) {
        const td_tensor *tensor = &session->work.operands[i].tensor;
        td_port *port = &plan->ports[i];

        if (!port->fixed.data && port->last != tensor->data &&
            td_tensor_bytes(tensor) <= MAX_FIXED_BYTES) {
            fixed |= td_block_allocate(&port->fixed, &session->account, td_tensor_bytes(tensor),
                                       false, &ignored) == TD_OK;
        }
    }
    return fixed;
}

// The take for this run's addresses, if it is worth a recording.
static td_take *choose_take(td_session *session)
{
    td_plan *plan = session->work.plan;
    const size_t size = plan->operand_count * sizeof(void *);
    td_take *stalest = plan->takes;

    plan->runs++;
    for (td_take *take = plan->takes; take < plan->takes + TD_PLAN_TAKES; take++) {
        if (take->last_run > 0 && memcmp(take->addresses, plan->addresses, size) == 0) {
            take->last_run = plan->runs;
            return take;
        }
        stalest = take->last_run < stalest->last_run ? take : stalest;
    }
    const bool trusted = ++plan->misses <= TRUSTED_MISSES;

    if (!trusted && fix_movers(session)) {
        td_plan_forget_takes(session, plan);
        gather_addresses(plan, session->work.operands);
    }
    td_plan_forget_take(session, plan, stalest);
    memcpy(stalest->addresses, plan->addresses, size);
    stalest->last_run = plan->runs;
    return trusted ? stalest : NULL;
}

// ---- A run ----

static td_status pass_through_ports(td_session *session, bool outputs, td_error *error)
{
    const td_work *work = &session->work;
    const size_t end = outputs ? work->operand_count : work->first_output;

    for (size_t i = outputs ? work->first_output : 0; i < end; i++) {
        const td_tensor *tensor = &work->operands[i].tensor;
        td_port *port = &work->plan->ports[i];

        port->last = tensor->data;
        if (port->fixed.data) {
            TD_TRY(copy(session, outputs ? tensor->data : port->fixed.data,
                        outputs ? port->fixed.data : tensor->data, td_tensor_bytes(tensor), error));
        }
    }
    return TD_OK;
}

static td_status begin(td_session *session, td_error *error)
{
    td_lane *lane = session->workshop->lane;
    td_plan *plan = session->work.plan;
    td_take *take = NULL;

    if (plan->workspace_bytes > 0 && !plan->workspace.data) {
        TD_TRY(td_session_allocate(session, &plan->workspace, plan->workspace_bytes, false, error));
    }
    gather_addresses(plan, session->work.operands);
    if (plan->has_run && lane->backend->capture && !plan->cannot_record &&
        plan->seconds <= lane->backend->long_seconds) {
        take = choose_take(session);
    }
    if (take && !take->recording) {
        record(session, take);
    }
    TD_TRY(pass_through_ports(session, false, error));
    if (!take || !take->recording) {
        point_at_operands(plan);
        return walk(session, error);
    }
    session->may_have_fault |= plan->graph->may_fault;
    session->work.unchecked |= plan->graph->may_fault;
    td_turn_charge(session->work.turn, plan->cost);
    session->work.turn->seconds += plan->seconds;
    return lane->backend->replay(lane, take->recording, error);
}

td_status td_plan_run(td_session *session, td_error *error)
{
    td_work *work = &session->work;

    if ((work->cursor == 0 ? begin(session, error) : walk(session, error)) != TD_OK) {
        return td_error_prefix(error, "graph %.*s", TD_NAME_TEXT(work->task->job->graph_run.name));
    }
    if (work->more) {
        return TD_OK;
    }
    work->plan->has_run = true;
    session->workshop->info.ops += work->plan->graph->node_count;
    return pass_through_ports(session, true, error);
}
