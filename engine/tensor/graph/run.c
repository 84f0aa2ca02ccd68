// Runs a plan: by walking its calls, or as a recording of such a walk.
#include "engine/tensor/graph/plan.h"

// New addresses are recorded at once this many times. After that, only if they come again.
#define TRUSTED_MISSES 4

// Up to here, a copy takes about as long as a launch.
#define MAX_FIXED_BYTES ((size_t)4 << 20)

static td_status copy(td_session *session, void *to, const void *from, size_t size, td_error *error)
{
    td_lane *lane = session->device->lane;

    td_timeslice_charge(session->work.timeslice, 2 * size);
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

// Goes on from the job's cursor, and stops early if the timeslice is over.
static td_status walk(td_session *session, td_error *error)
{
    td_work *work = &session->work;

    while (work->cursor < work->plan->graph->node_count) {
        TD_TRY(run_node(session, work->cursor++, false, error));
        if (work->cursor < work->plan->graph->node_count && td_timeslice_is_over(work->timeslice)) {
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
static void record(td_session *session, td_binding *binding)
{
    td_lane *lane = session->device->lane;
    td_plan *plan = session->work.plan;
    td_timeslice *timeslice = session->work.timeslice;
    const uint64_t cost_before = timeslice->cost;
    const double seconds_before = timeslice->seconds;
    td_error ignored;

    if (td_session_charge(session, td_plan_recording_bytes(plan), &ignored) != TD_OK) {
        return;
    }
    point_at_operands(plan);

    const td_status status =
        lane->backend->capture(lane, &binding->recording, walk_to_record, session, &ignored);
    plan->cannot_record = status != TD_OK && status != TD_BUSY;
    plan->cost = timeslice->cost - cost_before;
    timeslice->cost = cost_before;
    timeslice->seconds = seconds_before;
    if (status != TD_OK) {
        td_session_refund(session, td_plan_recording_bytes(plan));
    }
    session->device->info.graph_captures += status == TD_OK;
}

static void gather_addresses(td_plan *plan, const td_operand *operands)
{
    for (size_t i = 0; i < plan->operand_count; i++) {
        void *fixed = plan->slots[i].fixed.data;

        plan->addresses[i] = fixed ? fixed : operands[i].tensor.data;
    }
}

// Gives a fixed address to each small operand that has moved since the last run.
static bool fix_moving_operands(td_session *session)
{
    td_plan *plan = session->work.plan;
    bool fixed = false;
    td_error ignored;

    for (size_t i = 0; i < plan->operand_count; i++) {
        const td_tensor *tensor = &session->work.operands[i].tensor;
        td_operand_slot *slot = &plan->slots[i];

        if (!slot->fixed.data && slot->last != tensor->data &&
            td_tensor_bytes(tensor) <= MAX_FIXED_BYTES) {
            fixed |= td_block_allocate(&slot->fixed, &session->account, td_tensor_bytes(tensor),
                                       false, &ignored) == TD_OK;
        }
    }
    return fixed;
}

// The binding for this run's addresses, if it is worth a recording.
static td_binding *choose_binding(td_session *session)
{
    td_plan *plan = session->work.plan;
    const size_t size = plan->operand_count * sizeof(void *);
    td_binding *stalest = plan->bindings;

    plan->runs++;
    for (td_binding *binding = plan->bindings; binding < plan->bindings + TD_PLAN_BINDINGS;
         binding++) {
        if (binding->last_run > 0 && memcmp(binding->addresses, plan->addresses, size) == 0) {
            binding->last_run = plan->runs;
            return binding;
        }
        stalest = binding->last_run < stalest->last_run ? binding : stalest;
    }
    const bool trusted = ++plan->misses <= TRUSTED_MISSES;

    if (!trusted && fix_moving_operands(session)) {
        td_plan_forget_bindings(session, plan);
        gather_addresses(plan, session->work.operands);
    }
    td_plan_forget_binding(session, plan, stalest);
    memcpy(stalest->addresses, plan->addresses, size);
    stalest->last_run = plan->runs;
    return trusted ? stalest : NULL;
}

// ---- A run ----

static td_status pass_through_slots(td_session *session, bool outputs, td_error *error)
{
    const td_work *work = &session->work;
    const size_t end = outputs ? work->operand_count : work->first_output;

    for (size_t i = outputs ? work->first_output : 0; i < end; i++) {
        const td_tensor *tensor = &work->operands[i].tensor;
        td_operand_slot *slot = &work->plan->slots[i];

        slot->last = tensor->data;
        if (slot->fixed.data) {
            TD_TRY(copy(session, outputs ? tensor->data : slot->fixed.data,
                        outputs ? slot->fixed.data : tensor->data, td_tensor_bytes(tensor), error));
        }
    }
    return TD_OK;
}

static td_status begin(td_session *session, td_error *error)
{
    td_lane *lane = session->device->lane;
    td_plan *plan = session->work.plan;
    td_binding *binding = NULL;

    if (plan->workspace_bytes > 0 && !plan->workspace.data) {
        TD_TRY(td_session_allocate(session, &plan->workspace, plan->workspace_bytes, false, error));
    }
    gather_addresses(plan, session->work.operands);
    if (plan->has_run && lane->backend->capture && !plan->cannot_record &&
        plan->seconds <= lane->backend->long_seconds) {
        binding = choose_binding(session);
    }
    if (binding && !binding->recording) {
        record(session, binding);
    }
    TD_TRY(pass_through_slots(session, false, error));
    if (!binding || !binding->recording) {
        point_at_operands(plan);
        return walk(session, error);
    }
    session->may_have_fault |= plan->graph->may_fault;
    session->work.unchecked |= plan->graph->may_fault;
    td_timeslice_charge(session->work.timeslice, plan->cost);
    session->work.timeslice->seconds += plan->seconds;
    return lane->backend->replay(lane, binding->recording, error);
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
    session->device->info.ops += work->plan->graph->node_count;
    return pass_through_slots(session, true, error);
}
