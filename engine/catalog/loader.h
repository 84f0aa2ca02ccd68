// The thread that does the slow part of each load and unload, one after another.
#ifndef TD_CATALOG_LOADER_H
#define TD_CATALOG_LOADER_H

#include "engine/catalog/failures.h"
#include "engine/files/allowed_paths.h"
#include "engine/tensor/service.h"

// The terms of a load, and what came of it.
typedef struct {
    td_model_origin origin;
    td_stamp served_stamp;       // of a reload: nothing is loaded if the files still have it
    const td_failures *failures; // if set, files that are among them are not tried again
    bool has_place;              // under max_models. If not, `can_make_room` is set
    bool can_make_room;          // some model may leave, or is leaving
    td_staying staying;          // all the others
    bool counts_kv_pool;         // as in td_pool_check_room

    enum {
        TD_LOAD_TRIED, // the task has a model or an error
        TD_LOAD_SKIPPED,
        TD_LOAD_NEEDS_ROOM,
    } outcome;
    td_stamp stamp;
} td_load_order;

typedef struct {
    td_pool *pool;
    const td_tensor_service *tensors;
    const char *chat_template; // as in the config
    td_dtype dtype;
    td_allowed_paths allowed[TD_FROM_CONFIG]; // by origin. The config's models may be anywhere
    td_load_order order; // the owner leaves it, and all it points to, alone while a load runs
    td_inbox inbox;
    pthread_t thread;
    bool started;
    td_error failure;   // of a device, in a load
    atomic_bool failed; // set once `failure` is
} td_loader;

// The pool and the tensor service outlive the thread. Stop and destroy it even if this fails.
td_status td_loader_init(td_loader *loader, td_pool *pool, const td_tensor_service *tensors,
                         const td_engine_config *config, td_error *error);
td_status td_loader_start(td_loader *loader, td_error *error);
void td_loader_stop(td_loader *loader); // after the tasks that it has
void td_loader_destroy(td_loader *loader);

// A task with no `served` is a load, which follows `order`, so only one may be sent at a time. A
// task that has one loses it, and the model is freed. Either comes back through the exchange.
void td_loader_send(td_loader *loader, td_task *task);

// A copy in one block, for td_free, whose texts end with NUL. NULL if memory is short.
td_load *td_load_copy(const td_load *load);

// Opens the headers of a model, which is on no device yet. Free it, if there is one, even if this
// fails.
td_status td_loader_open(td_served **opened, const td_loader *loader, const td_load *load,
                         td_error *error);

// Takes a model that has no users off the devices, and frees it.
void td_served_free(td_served *served, td_pool *pool);

// The source of the template that the config has for a model, or NULL.
const char *td_loader_chat_template(const td_loader *loader, const td_model *model);

// Gives a model that has been examined that template, or its own.
td_status td_loader_open_chat(const td_loader *loader, td_model *model, td_error *error);

#endif
