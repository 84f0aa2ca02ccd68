// The thread that does the slow part of each load and unload, one after another.
#ifndef TD_CATALOG_LOADER_H
#define TD_CATALOG_LOADER_H

#include "engine/files/allowed_paths.h"
#include "engine/tensor/service.h"

typedef struct {
    td_pool *pool;
    const td_tensor_service *tensors;
    const char *chat_template; // as in the config
    td_dtype dtype;
    td_allowed_paths allowed;
    td_inbox inbox;
    pthread_t thread;
    bool started;
    td_error failure;   // of a device, in a load
    atomic_bool failed; // set once `failure` is
} td_loader;

// The pool and the tensor service outlive the loader. Destroy it even if this fails.
td_status td_loader_init(td_loader *loader, td_pool *pool, const td_tensor_service *tensors,
                         const td_engine_config *config, td_error *error);
td_status td_loader_start(td_loader *loader, td_error *error);
void td_loader_destroy(td_loader *loader);

// A task with no `served` is a load, which gets one unless it fails. One that has it loses it, and
// the model is freed. Either comes back through the exchange, finished.
void td_loader_send(td_loader *loader, td_task *task);

// The name that a load gives its model.
td_text td_load_name(const td_load *load);

// Takes a model that has no users off the devices, and frees it.
void td_served_free(td_served *served, td_pool *pool);

// Gives a model that has been examined the chat template that the config has for it, or its own.
td_status td_loader_open_chat(const td_loader *loader, td_model *model, td_error *error);

#endif
