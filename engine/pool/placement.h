// Puts models on a worker's device, and takes them off, while it serves. One thread at a time may
// call these.
//
// The device has a KV pool while it has any model that needs a cache.
#ifndef TD_POOL_PLACEMENT_H
#define TD_POOL_PLACEMENT_H

#include "engine/pool/worker.h"

// What the KV pool is sized by.
typedef struct {
    uint64_t asked;        // the operator's bytes, or 0
    uint64_t weight_bytes; // of the models that are about to be loaded
    uint64_t usable;       // the most bytes that any models could fill before the pool is closed
} td_kv_demand;

// The bytes of a full context in every slot.
uint64_t td_usable_kv_bytes(const td_worker *worker, const td_model *model, int context);

// Each does nothing unless it is due. Call the second after every unload and every failed load.
td_status td_open_kv_pool(td_worker *worker, td_kv_demand demand, td_error *error);
void td_close_unused_kv_pool(td_worker *worker);

// The longest context of a language model that the open pool holds. It fails if that is none.
td_status td_kv_pool_context(int *context, const td_worker *worker, const td_model *model,
                             td_error *error);

// `cancelled` is as in td_backend. Unload the instance, if there is one, even if this fails.
td_status td_instance_load(td_instance **loaded, td_worker *worker, const td_model *model,
                           const atomic_bool *cancelled, td_error *error);
void td_instance_unload(td_instance *instance, td_worker *worker);

#endif
