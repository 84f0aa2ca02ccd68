// The interface between the engine and a kind of device.
//
// One thread at a time runs a device's steps. Beside it, one other may load runners, and unload
// those that have no step in flight.
#ifndef TD_BACKEND_BACKEND_H
#define TD_BACKEND_BACKEND_H

#include <stdatomic.h>

#include "engine/model/model.h"
#include "engine/speculation/drafts.h"

#define TD_MAX_STEPS_IN_FLIGHT 2

// A device may copy tokens in aligned groups of this many.
#define TD_TOKEN_GROUP 4

typedef struct td_backend td_backend;
typedef struct td_lane_backend td_lane_backend;

// Each back end's own device and runner begin with these.
typedef struct {
    const td_backend *backend;
    char name[24];
    char description[256];
    uint64_t memory;
    uint64_t free_memory; // when it was opened

    // The pool sets these as soon as it has opened.
    bool deterministic;      // a row's bits must not depend on its step
    uint64_t conv_workspace; // the most bytes for a GPU's convolutions

    void *kv_pool; // of which each model that is loaded has the first capacity.pages pages
} td_device;

// A model that is loaded on a device.
typedef struct {
    void *slots; // host memory, for td_slot_at
} td_runner;

struct td_backend {
    int steps_in_flight;
    bool paces_steps; // a full step takes too long for a stream to wait for
    int default_slots;
    int default_rows;
    int default_encoder_rows; // 0 is default_rows
    double default_kv_share;  // of the memory that the weights leave free
    td_draft_costs draft_costs;
    const td_lane_backend *lane;

    td_status (*open)(td_device **device, int ordinal, int threads, td_error *error);
    void (*close)(td_device *device);
    uint64_t (*free_memory)(const td_device *device); // now

    // Sets the device's kv_pool, whose bytes are unspecified. It outlives every runner.
    td_status (*allocate_kv)(td_device *device, uint64_t bytes, td_error *error);
    void (*free_kv)(td_device *device, uint64_t bytes);

    // The model outlives the runner. `cancelled` is NULL while the engine opens, when the load has
    // the device to itself. Any later load must leave the steps their pace, and fails soon after
    // the flag is set. An encoder's capacity has no pages, and at least a context's rows.
    td_status (*load)(td_runner **runner, td_device *device, const td_model *model,
                      td_capacity capacity, const atomic_bool *cancelled, td_error *error);
    void (*unload)(td_runner *runner);

    // What it points to does not change until the unload, so the other lane may read it.
    td_model_view (*view)(const td_runner *runner);

    // Any thread may ask. `op` is an index into the model's.
    td_kernel_choice (*choice)(const td_runner *runner, size_t op, int rows);

    // Loading for a U-Net. A device that has neither reads the model's own weights.
    td_status (*load_unet)(struct td_unet **loaded, td_device *device, const struct td_unet *net,
                           const atomic_bool *cancelled, td_error *error);
    void (*unload_unet)(struct td_unet *loaded, td_device *device);

    // Makes what the host wrote in a slot visible to the steps launched after this: its settings
    // and biases, its first `token_count` tokens, and their pages.
    td_status (*admit)(td_runner *runner, int slot, int token_count, td_error *error);

    // The same for tokens [first, end) of a slot that has no step in flight. The host's slot must
    // have the right ones for a group before them too. NULL if steps read the host's slots.
    void (*amend)(td_runner *runner, int slot, int first, int end);

    // `launch` has read the step when it returns.
    // `finish` waits for the runner's oldest step, whose results last until the next `launch`.
    // After any of these three has failed, the device runs nothing more.
    td_status (*launch)(td_runner *runner, const td_step *step, td_error *error);
    td_status (*finish)(td_runner *runner, td_step_results *results, td_error *error);
};

extern const td_backend td_cpu_backend;

#if TD_WITH_CUDA
extern const td_backend td_cuda_backend;

// Fails, saying why, unless there is at least one GPU.
td_status td_cuda_count(int *count, td_error *error);

// Fails with TD_UNSUPPORTED if that GPU is too old for our kernels.
td_status td_cuda_check_age(int ordinal, td_error *error);
#endif

#endif
