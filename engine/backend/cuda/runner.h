// The CUDA back end's own types, shared among its files.
#ifndef TD_BACKEND_CUDA_RUNNER_H
#define TD_BACKEND_CUDA_RUNNER_H

#include "engine/backend/backend.h"
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/step.h"

#define TD_CUDA_GRAPHS 128

// The most ranges that an admission copies of one slot.
#define TD_CUDA_SLOT_PARTS 4

typedef struct {
    td_device base;
    int ordinal;
    td_cuda_lane lane;    // for steps
    td_cuda_lane loading; // at low priority, and never captured
    void *staging;        // pinned, for uploading weights; NULL until the first load
} td_cuda_device;

// The pinned memory of one step in flight, and the event that marks its end.
typedef struct {
    td_cuda_step step;
    td_cuda_admission *admissions;
    int admission_count;
    int sampled;     // outputs that have moved to the front, in a step that scores the others
    int32_t *places; // where each was, before it changed places with what lay there
    cudaEvent_t ended;
} td_cuda_flight;

// A size of step that has run. A graph holds the addresses of one flight.
typedef struct {
    td_step_size size;
    int longest;
    td_layer_range steered;
    td_cuda_scoring scoring;
    uint64_t uses;
    uint64_t last_used;
    cudaGraphExec_t graphs[TD_MAX_STEPS_IN_FLIGHT];
} td_cuda_graph;

typedef struct {
    td_runner base;
    td_cuda_device *device;
    const td_model *model;
    td_weight *weights;
    void **narrow_biases;
    td_cuda_state state;
    td_cuda_plan *plan;
    td_cuda_plan *pass_plan; // which need not be deterministic

    void **allocations; // on the device
    size_t allocation_count;
    size_t allocation_capacity;

    td_cuda_flight flights[TD_MAX_STEPS_IN_FLIGHT];
    uint64_t launched;
    uint64_t finished;
    td_cuda_graph graphs[TD_CUDA_GRAPHS];
} td_cuda_runner;

// The rows that a step of so many runs with. A full step of whole tiles needs no padding.
static inline int td_cuda_padded_rows(td_capacity capacity, int rows)
{
    return TD_MIN(td_cuda_bucket(rows), TD_ROUND_UP(capacity.rows, TD_CUDA_HEAD_ROWS));
}

td_status td_cuda_allocate_kv(td_device *device, uint64_t bytes, td_error *error);
void td_cuda_free_kv(td_device *device, uint64_t bytes);

td_status td_cuda_load(td_runner **loaded, td_device *device, const td_model *model,
                       td_capacity capacity, const atomic_bool *cancelled, td_error *error);
void td_cuda_unload(td_runner *base);

// `array` is the address of a pointer, which gets zeroed memory that lasts until the unload.
td_status td_cuda_allocate(td_cuda_runner *runner, void *array, size_t count, size_t item_size,
                           td_error *error);

// Allocates and fills each of the state's weights, on the loading lane.
td_status td_cuda_upload_weights(td_cuda_runner *runner, const atomic_bool *cancelled,
                                 td_error *error);

// Only a sticky error, which comes back from every later call, stays a TD_DEVICE_ERROR.
void td_cuda_judge_failed_load(const td_cuda_device *device, td_error *error);

td_status td_cuda_load_unet(struct td_unet **loaded, td_device *device, const struct td_unet *net,
                            const atomic_bool *cancelled, td_error *error);
void td_cuda_unload_unet(struct td_unet *loaded, td_device *device);

td_status td_cuda_admit(td_runner *base, int index, int token_count, td_error *error);
void td_cuda_amend(td_runner *base, int index, int first, int end);
td_status td_cuda_launch(td_runner *base, const td_step *step, td_error *error);
td_status td_cuda_finish(td_runner *base, td_step_results *results, td_error *error);

// Runs an idle step of every size, so that no step has a kernel to load, which takes time and
// memory.
td_status td_cuda_warm_up(td_cuda_runner *runner, td_error *error);
void td_cuda_forget_graph(td_cuda_graph *graph);

void td_cuda_describe(td_cuda_flight *flight, const td_cuda_runner *runner, const td_step *step);
void td_cuda_describe_idle(td_cuda_step *step, int from_row);
td_step_results td_cuda_collect(const td_cuda_flight *flight);

#endif
