// The CPU back end. It walks the model's op list, so a step has ended when `launch` returns.
#include <stdio.h>
#include <sys/mman.h>

#include "engine/backend/cpu/host.h"
#include "engine/backend/cpu/weights.h"
#include "engine/backend/lane.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/step/step.h"
#include "proto/core/alloc.h"

typedef struct {
    td_device base;
    td_team *team;
} cpu_device;

typedef struct {
    td_runner base;
    const td_model *model;
    td_cpu_state state;
    td_cpu_weights weights;
    char *block; // holds the state's other arrays
    size_t block_size;
} cpu_runner;

static td_status open_device(td_device **opened, int ordinal, int threads, td_error *error)
{
    const char *blas = td_blas_open();
    cpu_device *device = TD_NEW(cpu_device, 1);

    (void)ordinal;
    if (!device) {
        return td_fail_memory(error);
    }
    if (td_team_start(&device->team, threads, error) != TD_OK) {
        td_free(device);
        return error->status;
    }
    device->base = (td_device){.backend = &td_cpu_backend, .name = "cpu"};
    device->base.memory = device->base.free_memory = td_usable_memory();
    snprintf(device->base.description, sizeof device->base.description, "%d thread%s, %s, %s%s",
             threads, threads == 1 ? "" : "s", td_best_vector_kernels()->name,
             blas ? "OpenBLAS " : "no OpenBLAS", blas ? blas : "");
    *opened = &device->base;
    return TD_OK;
}

static void close_device(td_device *device)
{
    td_team_stop(((cpu_device *)device)->team);
    td_free(device);
}

// The host's memory is shared with everything else, so this is all that the daemon may use.
static uint64_t free_memory(const td_device *device)
{
    return device->memory;
}

// Maps rather than allocates, so that pages which are never used cost nothing.
static td_status reserve(void **block, uint64_t bytes, const char *remedy, td_error *error)
{
    void *mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);

    if (mapping == MAP_FAILED) {
        return td_fail(error, TD_OUT_OF_MEMORY, "cannot reserve %s. Lower %s",
                       td_bytes_text(bytes).text, remedy);
    }
    *block = mapping;
    return TD_OK;
}

static td_status allocate_kv(td_device *device, uint64_t bytes, td_error *error)
{
    return reserve(&device->kv_pool, bytes, "--kv-memory", error);
}

static void free_kv(td_device *device, uint64_t bytes)
{
    munmap(device->kv_pool, bytes);
    device->kv_pool = NULL;
}

static void unload(td_runner *base)
{
    cpu_runner *runner = (cpu_runner *)base;

    if (runner->block) {
        munmap(runner->block, runner->block_size);
    }
    td_cpu_weights_free(&runner->weights);
    td_free(runner);
}

static td_status map_block(cpu_runner *runner, td_error *error)
{
    void *block;

    runner->block_size = td_cpu_lay_out(&runner->state, NULL, runner->state.capacity.rows);
    TD_TRY(reserve(&block, runner->block_size, "--max-batch or --step-tokens", error));
    runner->block = block;
    td_cpu_lay_out(&runner->state, block, runner->state.capacity.rows);
    runner->base.slots = runner->state.slots;
    return TD_OK;
}

static td_status load(td_runner **loaded, td_device *device, const td_model *model,
                      td_capacity capacity, const atomic_bool *cancelled, td_error *error)
{
    cpu_runner *runner = TD_NEW(cpu_runner, 1);

    if (!runner) {
        return td_fail_memory(error);
    }
    runner->model = model;
    runner->state = (td_cpu_state){
        .shape = model->shape,
        .capacity = capacity,
        .arrays = td_arrays_of(model->ops, model->op_count),
        .cache = device->kv_pool,
        .team = ((cpu_device *)device)->team,
        .vector = td_best_vector_kernels(),
        .deterministic = device->deterministic,
    };
    if (map_block(runner, error) != TD_OK ||
        td_cpu_weights_load(&runner->weights, model, runner->state.team, cancelled, error) !=
            TD_OK) {
        unload(&runner->base);
        return error->status;
    }
    runner->state.weights = runner->weights.items;
    *loaded = &runner->base;
    return TD_OK;
}

static td_model_view view(const td_runner *base)
{
    const cpu_runner *runner = (const cpu_runner *)base;

    return td_model_view_of(runner->model, runner->state.weights);
}

static td_kernel_choice choice(const td_runner *base, size_t op, int rows)
{
    const cpu_runner *runner = (const cpu_runner *)base;

    return td_cpu_choice(&runner->state, &runner->model->ops[op], rows);
}

// The kernels read the host's own slots.
static td_status admit(td_runner *runner, int slot, int token_count, td_error *error)
{
    (void)runner;
    (void)slot;
    (void)token_count;
    (void)error;
    return TD_OK;
}

static td_status launch(td_runner *base, const td_step *step, td_error *error)
{
    const cpu_runner *runner = (cpu_runner *)base;

    (void)error;
    for (size_t i = 0; i < runner->model->op_count; i++) {
        td_cpu_run_step_op(&(td_cpu_call){&runner->state, &runner->model->ops[i], step}, NULL);
    }
    return TD_OK;
}

static td_status finish(td_runner *base, td_step_results *results, td_error *error)
{
    (void)error;
    *results = ((cpu_runner *)base)->state.results;
    return TD_OK;
}

const td_backend td_cpu_backend = {
    .steps_in_flight = 1,
    .paces_steps = true,
    .default_slots = 64,
    .default_rows = 256,
    .default_encoder_rows = 512,
    .default_kv_share = 0.25,
    .draft_costs = {.row = 0.3f, .drafting = 0.1f},
    .lane = &td_cpu_lane_backend,
    .open = open_device,
    .close = close_device,
    .free_memory = free_memory,
    .allocate_kv = allocate_kv,
    .free_kv = free_kv,
    .load = load,
    .unload = unload,
    .view = view,
    .choice = choice,
    .admit = admit,
    .launch = launch,
    .finish = finish,
};
