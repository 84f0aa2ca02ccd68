// Puts a model on a GPU: its weights, and everything that a step needs.
//
// Each array is an allocation of its own, so that compute-sanitizer sees any overrun. All of
// the work, and the warm-up, runs on the loading lane: the worker may be capturing on its own.
#include "engine/backend/cuda/runner.h"
#include "kernels/cuda/step/pass.h"
#include "proto/core/alloc.h"

static td_status take_memory(void **block, size_t bytes, td_error *error)
{
    const cudaError_t code = cudaMalloc(block, bytes);

    if (code == cudaErrorMemoryAllocation) {
        cudaGetLastError();
        return td_fail(error, TD_OUT_OF_MEMORY,
                       "the GPU has no room for another %s. Lower --kv-memory, or free some",
                       td_bytes_text(bytes).text);
    }
    TD_CUDA_TRY(code);
    return TD_OK;
}

td_status td_cuda_allocate_kv(td_device *device, uint64_t bytes, td_error *error)
{
    TD_CUDA_TRY(cudaSetDevice(((td_cuda_device *)device)->ordinal));
    return take_memory(&device->kv_pool, bytes, error);
}

void td_cuda_free_kv(td_device *device, uint64_t bytes)
{
    (void)bytes;
    cudaSetDevice(((td_cuda_device *)device)->ordinal);
    cudaFree(device->kv_pool);
    device->kv_pool = NULL;
}

td_status td_cuda_allocate(td_cuda_runner *runner, void *array, size_t count, size_t item_size,
                           td_error *error)
{
    void *block;

    if (!td_reserve(&runner->allocations, &runner->allocation_capacity,
                    runner->allocation_count + 1, sizeof block)) {
        return td_fail_memory(error);
    }
    TD_TRY(take_memory(&block, count * item_size, error));
    runner->allocations[runner->allocation_count++] = block;
    memcpy(array, &block, sizeof block);
    TD_CUDA_TRY(cudaMemsetAsync(block, 0, count * item_size, runner->device->loading.stream));
    return TD_OK;
}

static td_status narrow_biases(td_cuda_runner *runner, td_error *error)
{
    const td_model *model = runner->model;
    const td_dtype dtype = model->shape.dtype;

    for (const td_step_op *op = model->ops; op < model->ops + model->op_count; op++) {
        if (td_cuda_needs_narrow_bias(op)) {
            const td_weight bias = runner->weights[op->bias];
            void **narrow = &runner->narrow_biases[op->bias];

            TD_TRY(td_cuda_allocate(runner, narrow, bias.columns, td_dtype_size(dtype), error));
            td_cuda_convert(*narrow, dtype, bias.data, bias.columns,
                            runner->device->loading.stream);
        }
    }
    return TD_OK;
}

// One pinned block holds every array. A step admits no more slots than it has rows.
static td_status allocate_entries(td_cuda_flight *flight, size_t rows, td_error *error)
{
    td_cuda_step *step = &flight->step;
    const size_t row_bytes = sizeof(td_step_entry) + (1 + TD_TOP_STRIDE) * sizeof(td_candidate) +
                             sizeof(td_spread) + TD_CUDA_SLOT_PARTS * sizeof(td_cuda_admission) +
                             sizeof(int32_t);

    TD_CUDA_TRY(cudaMallocHost((void **)&step->entries, rows * row_bytes));
    step->results.chosen = (td_candidate *)(step->entries + rows);
    step->results.top = step->results.chosen + rows;
    step->results.stats = (td_spread *)(step->results.top + rows * TD_TOP_STRIDE);
    flight->admissions = (td_cuda_admission *)(step->results.stats + rows);
    flight->places = (int32_t *)(flight->admissions + rows * TD_CUDA_SLOT_PARTS);
    return TD_OK;
}

static td_status allocate_flight(td_cuda_flight *flight, const td_cuda_memory *memory, size_t rows,
                                 td_error *error)
{
    const size_t vector_bytes = memory->shape.vector_width * sizeof(float);
    td_cuda_step *step = &flight->step;

    if (memory->shape.is_encoder) {
        TD_CUDA_TRY(cudaMallocHost((void **)&step->packed, rows * sizeof *step->packed));
    } else {
        TD_TRY(allocate_entries(flight, rows, error));
    }
    if (vector_bytes > 0) {
        TD_CUDA_TRY(cudaMallocHost((void **)&step->results.vectors,
                                   td_most_vectors(memory->capacity) * vector_bytes));
    }
    TD_CUDA_TRY(cudaEventCreateWithFlags(&flight->ended, cudaEventDisableTiming));
    return TD_OK;
}

static td_status allocate_array(void *runner, void *array, size_t bytes, bool zeroed,
                                td_error *error)
{
    (void)zeroed; // all are
    return td_cuda_allocate(runner, array, 1, bytes, error);
}

static td_status make_plans(td_cuda_runner *runner, td_error *error)
{
    td_cuda_state *state = &runner->state;

    state->holds_weights = td_cuda_holds_weights(state);
    runner->pass_plan = td_cuda_make_plan(state, TD_CUDA_PASS_ROWS);
    state->deterministic = runner->device->base.deterministic;
    runner->plan = td_cuda_make_plan(state, state->memory.capacity.rows);
    return runner->plan && runner->pass_plan ? TD_OK : td_fail_memory(error);
}

static td_status allocate_memory(td_cuda_runner *runner, td_error *error)
{
    const td_cuda_memory *memory = &runner->state.memory;
    const td_model_shape *shape = &memory->shape;
    const int rows = td_cuda_padded_rows(memory->capacity, memory->capacity.rows);

    TD_TRY(td_cuda_allocate_activations(&runner->state, rows, true, allocate_array, runner, error));
    if (!shape->is_encoder) {
        TD_CUDA_TRY(
            cudaMallocHost(&runner->base.slots, memory->capacity.slots * td_slot_bytes(shape)));
        runner->state.memory.host_slots = runner->base.slots;
    }
    for (int i = 0; i < TD_MAX_STEPS_IN_FLIGHT; i++) {
        TD_TRY(allocate_flight(&runner->flights[i], memory, (size_t)rows, error));
    }
    return TD_OK;
}

static td_status fill(td_cuda_runner *runner, const atomic_bool *cancelled, td_error *error)
{
    const td_model *model = runner->model;
    const int widest = model->shape.is_encoder ? TD_CUDA_MAX_ENCODER_WIDTH : TD_CUDA_MAX_WIDTH;

    if (model->shape.width > widest) {
        return td_fail(error, TD_UNSUPPORTED, "its width is %d, and a GPU takes up to %d",
                       model->shape.width, widest);
    }
    for (const td_step_op *op = model->ops; op < model->ops + model->op_count; op++) {
        if (td_reads_raw(op) && model->shape.head_size > TD_CUDA_MAX_HEAD_SIZE) {
            return td_fail(error, TD_UNSUPPORTED,
                           "its heads have size %d, and a GPU rotates up to %d",
                           model->shape.head_size, TD_CUDA_MAX_HEAD_SIZE);
        }
    }
    runner->weights = TD_NEW(td_weight, model->weight_count);
    runner->narrow_biases = TD_NEW(void *, model->weight_count);
    if (!runner->weights || !runner->narrow_biases) {
        return td_fail_memory(error);
    }
    runner->state.weights = runner->weights;
    runner->state.narrow_biases = runner->narrow_biases;
    TD_CUDA_TRY(cudaSetDevice(runner->device->ordinal));
    TD_TRY(td_cuda_upload_weights(runner, cancelled, error));
    TD_TRY(narrow_biases(runner, error));
    TD_TRY(make_plans(runner, error));
    TD_TRY(allocate_memory(runner, error));
    return td_cuda_warm_up(runner, error);
}

void td_cuda_judge_failed_load(const td_cuda_device *device, td_error *error)
{
    if (error->status == TD_DEVICE_ERROR &&
        cudaStreamSynchronize(device->loading.stream) == cudaSuccess) {
        error->status = TD_INTERNAL;
    }
}

td_status td_cuda_load(td_runner **loaded, td_device *device, const td_model *model,
                       td_capacity capacity, const atomic_bool *cancelled, td_error *error)
{
    td_cuda_runner *runner = TD_NEW(td_cuda_runner, 1);

    if (!runner) {
        return td_fail_memory(error);
    }
    runner->device = (td_cuda_device *)device;
    runner->model = model;
    runner->state.lane = &runner->device->loading;
    runner->state.ops = model->ops;
    runner->state.op_count = model->op_count;
    runner->state.memory.shape = model->shape;
    runner->state.memory.capacity = capacity;
    runner->state.memory.cache = device->kv_pool;
    if (fill(runner, cancelled, error) != TD_OK) {
        td_cuda_judge_failed_load(runner->device, error);
        td_cuda_unload(&runner->base);
        return error->status;
    }
    runner->state.lane = &runner->device->lane;
    *loaded = &runner->base;
    return TD_OK;
}

void td_cuda_unload(td_runner *base)
{
    td_cuda_runner *runner = (td_cuda_runner *)base;

    cudaSetDevice(runner->device->ordinal);
    cudaStreamSynchronize(runner->device->loading.stream);
    for (int i = 0; i < TD_CUDA_GRAPHS; i++) {
        td_cuda_forget_graph(&runner->graphs[i]);
    }
    for (int i = 0; i < TD_MAX_STEPS_IN_FLIGHT; i++) {
        if (runner->flights[i].ended) {
            cudaEventDestroy(runner->flights[i].ended);
        }
        cudaFreeHost(runner->flights[i].step.entries);
        cudaFreeHost(runner->flights[i].step.packed);
        cudaFreeHost(runner->flights[i].step.results.vectors);
    }
    for (size_t i = 0; i < runner->allocation_count; i++) {
        cudaFree(runner->allocations[i]);
    }
    cudaFreeHost(base->slots);
    cudaGetLastError(); // or the error of a failed load would fail the next one
    td_free(runner->plan);
    td_free(runner->pass_plan);
    td_free(runner->allocations);
    td_free(runner->narrow_biases);
    td_free(runner->weights);
    td_free(runner);
}
