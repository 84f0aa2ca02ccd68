// Runs steps on a GPU. A size of step is launched kernel by kernel at first. Once it has proved
// common it is captured, and from then on it is one graph launch.
#include "engine/backend/cuda/runner.h"

// A capture costs the host about as much as this many direct launches.
#define DIRECT_LAUNCHES 4

// So many unused bytes of a slot are copied sooner than another range is begun.
#define COPIED_GAP 1024

static td_status run_ops(const td_cuda_runner *runner, const td_cuda_step *step, td_error *error)
{
    return td_cuda_run_step(&runner->state, runner->plan, step, error);
}

// NULL if it fails.
static cudaGraphExec_t capture(const td_cuda_runner *runner, const td_cuda_step *step)
{
    cudaStream_t stream = runner->device->lane.stream;
    cudaGraphExec_t executable;
    cudaGraph_t graph = NULL;
    td_error ignored;

    if (cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal) != cudaSuccess) {
        return NULL;
    }
    const bool is_whole = run_ops(runner, step, &ignored) == TD_OK;
    const bool is_made = cudaStreamEndCapture(stream, &graph) == cudaSuccess && is_whole &&
                         cudaGraphInstantiateWithFlags(&executable, graph, 0) == cudaSuccess;

    if (graph) {
        cudaGraphDestroy(graph);
    }
    return is_made ? executable : NULL;
}

// A graph takes memory, which the GPU may not have. The step is then launched directly, which takes
// none, and reports whatever else is wrong.
static td_status run_step(const td_cuda_runner *runner, td_cuda_graph *graph, size_t turn,
                          td_error *error)
{
    const td_cuda_step *step = &runner->flights[turn].step;
    cudaGraphExec_t *executable = &graph->graphs[turn];

    if (graph->uses++ >= DIRECT_LAUNCHES) {
        *executable = *executable ? *executable : capture(runner, step);
        if (*executable &&
            cudaGraphLaunch(*executable, runner->device->lane.stream) == cudaSuccess) {
            return TD_OK;
        }
        cudaGetLastError();
        graph->uses = 0;
    }
    return run_ops(runner, step, error);
}

void td_cuda_forget_graph(td_cuda_graph *graph)
{
    for (int i = 0; i < TD_MAX_STEPS_IN_FLIGHT; i++) {
        if (graph->graphs[i]) {
            cudaGraphExecDestroy(graph->graphs[i]);
        }
    }
    *graph = (td_cuda_graph){0};
}

static bool is_same_scoring(td_cuda_scoring a, td_cuda_scoring b)
{
    return a.outputs == b.outputs && a.top_count == b.top_count && a.stats == b.stats;
}

// The record of this size, or else the one that has gone unused the longest.
static td_cuda_graph *find_graph(td_cuda_runner *runner, const td_cuda_step *step)
{
    td_cuda_graph *stalest = runner->graphs;

    for (td_cuda_graph *graph = runner->graphs; graph < runner->graphs + TD_CUDA_GRAPHS; graph++) {
        if (memcmp(&graph->size, &step->size, sizeof step->size) == 0 &&
            graph->steered.first == step->steered.first &&
            graph->steered.end == step->steered.end && graph->longest == step->longest &&
            is_same_scoring(graph->scoring, step->scoring)) {
            return graph;
        }
        stalest = graph->last_used < stalest->last_used ? graph : stalest;
    }
    td_cuda_forget_graph(stalest);
    stalest->size = step->size;
    stalest->longest = step->longest;
    stalest->steered = step->steered;
    stalest->scoring = step->scoring;
    return stalest;
}

td_status td_cuda_launch(td_runner *base, const td_step *step, td_error *error)
{
    td_cuda_runner *runner = (td_cuda_runner *)base;
    const size_t turn = runner->launched++ % TD_MAX_STEPS_IN_FLIGHT;
    td_cuda_flight *flight = &runner->flights[turn];
    cudaStream_t stream = runner->device->lane.stream;

    TD_CUDA_TRY(cudaSetDevice(runner->device->ordinal));
    if (flight->admission_count > 0) {
        td_cuda_copy_slots(&runner->state, base->slots, flight->admissions,
                           flight->admission_count);
        TD_CUDA_TRY(cudaGetLastError());
        flight->admission_count = 0;
    }
    td_cuda_describe(flight, runner, step);

    td_cuda_graph *graph = find_graph(runner, &flight->step);
    graph->last_used = runner->launched;
    TD_TRY(run_step(runner, graph, turn, error));
    TD_CUDA_TRY(cudaEventRecord(flight->ended, stream));
    return TD_OK;
}

td_status td_cuda_finish(td_runner *base, td_step_results *results, td_error *error)
{
    td_cuda_runner *runner = (td_cuda_runner *)base;
    const td_cuda_flight *flight = &runner->flights[runner->finished++ % TD_MAX_STEPS_IN_FLIGHT];

    TD_CUDA_TRY(cudaEventSynchronize(flight->ended));
    *results = td_cuda_collect(flight);
    return TD_OK;
}

static td_cuda_admission range_of(int index, td_slot slot, const void *start, const void *end)
{
    return (td_cuda_admission){
        index,
        (int32_t)((const char *)start - (char *)slot.sampling),
        (int32_t)((const char *)end - (char *)slot.sampling),
    };
}

// Adds the bytes [start, end) of a slot to those that the step copies. They follow any before.
static void add_range(td_cuda_flight *flight, int index, td_slot slot, const void *start,
                      const void *end)
{
    const td_cuda_admission range = range_of(index, slot, start, end);

    if (range.start > 0 &&
        range.start - flight->admissions[flight->admission_count - 1].end <= COPIED_GAP) {
        flight->admissions[flight->admission_count - 1].end = range.end;
    } else {
        flight->admissions[flight->admission_count++] = range;
    }
}

// One kernel copies what is in use of a step's new slots. The host's do not change while their
// sequences have steps in flight.
td_status td_cuda_admit(td_runner *base, int index, int token_count, td_error *error)
{
    td_cuda_runner *runner = (td_cuda_runner *)base;
    td_cuda_flight *flight = &runner->flights[runner->launched % TD_MAX_STEPS_IN_FLIGHT];
    const td_slot slot = td_slot_at(base->slots, &runner->model->shape, index);

    (void)error;
    add_range(flight, index, slot, slot.sampling, slot.pages + td_pages_for(token_count));
    add_range(flight, index, slot, slot.tokens, slot.tokens + token_count);
    if (slot.sampling->bias_count > 0) {
        add_range(flight, index, slot, slot.biases, slot.biases + slot.sampling->bias_count);
    }
    if (slot.sampling->steered) {
        add_range(flight, index, slot, slot.steering,
                  slot.steering + td_padded(runner->model->shape.width));
    }
    return TD_OK;
}

void td_cuda_amend(td_runner *base, int index, int first, int end)
{
    td_cuda_runner *runner = (td_cuda_runner *)base;
    td_cuda_flight *flight = &runner->flights[runner->launched % TD_MAX_STEPS_IN_FLIGHT];
    const td_slot slot = td_slot_at(base->slots, &runner->model->shape, index);

    flight->admissions[flight->admission_count++] =
        range_of(index, slot, slot.tokens + first, slot.tokens + end);
}

static bool follows_layers(const td_step_op *op)
{
    return op->kind == TD_STEP_HEAD || op->kind == TD_STEP_POOL;
}

// All layers use the same kernels, so one is enough.
td_status td_cuda_warm_up(td_cuda_runner *runner, td_error *error)
{
    const td_model *model = runner->model;
    const td_capacity capacity = runner->state.memory.capacity;
    const int most = td_cuda_bucket(capacity.rows);
    const int outputs = model->shape.vector_width > 0 ? 1 : TD_CUDA_HEAD_ROWS;
    td_cuda_step *step = &runner->flights[0].step;
    td_cuda_state start = runner->state;
    td_cuda_state head = runner->state;

    for (start.op_count = 0; !follows_layers(head.ops); head.ops++, head.op_count--) {
        start.op_count += head.ops->layer == 0;
    }
    step->longest = 1;
    if (!model->shape.is_encoder) {
        runner->flights[0].admissions[0] = (td_cuda_admission){0};
        td_cuda_copy_slots(&runner->state, runner->base.slots, runner->flights[0].admissions, 1);
    }
    for (int rows = 1; rows <= most; rows = td_cuda_bucket(rows + 1)) {
        step->size =
            (td_step_size){td_cuda_padded_rows(capacity, rows), 1, 1, TD_MIN(rows, outputs)};
        step->steered = (td_layer_range){0, rows == 1 && model->shape.vector_width == 0};
        td_cuda_describe_idle(step, 0);
        TD_TRY(td_cuda_run_step(&start, runner->plan, step, error));
        TD_TRY(td_cuda_run_step(&head, runner->plan, step, error));
        TD_CUDA_TRY(cudaStreamSynchronize(runner->state.lane->stream));
    }
    for (int stats = 0; stats < 2 && td_cuda_can_score_rows(&runner->state, most); stats++) {
        step->scoring = (td_cuda_scoring){.outputs = 1, .top_count = 1, .stats = stats};
        TD_TRY(td_cuda_run_step(&head, runner->plan, step, error));
        TD_CUDA_TRY(cudaStreamSynchronize(runner->state.lane->stream));
    }
    return TD_OK;
}
