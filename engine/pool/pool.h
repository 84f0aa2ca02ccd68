// The engine's threads, and the routing of tasks among them.
#ifndef TD_POOL_POOL_H
#define TD_POOL_POOL_H

#include "engine/pool/model_snapshot.h"
#include "engine/pool/router.h"

typedef struct {
    td_exchange exchange;
    td_worker *workers;
    size_t worker_count;
    int threads; // of a team on a device
    td_router router;

    // As in the config.
    uint64_t kv_memory;
    int max_context;
    td_quantization quantize;
    const td_model_settings *model_settings;
    size_t model_settings_count;

    bool expects_more_models; // which may come while the KV pool stays
} td_pool;

void td_pool_init(td_pool *pool, const td_engine_config *config);

// Opens the devices, and starts the threads. Destroy the pool even if this fails.
td_status td_pool_start(td_pool *pool, const td_device_list *devices,
                        const td_engine_config *config, td_error *error);
void td_pool_destroy(td_pool *pool);

// Quantizes a model that has just been opened: as its load `asked`, or else as the config says for
// its name, or else for all.
td_status td_pool_quantize(const td_pool *pool, td_model *model, td_quantization asked,
                           td_error *error);

// Refuses weights that some device has no room for. The models need only be open. With
// `counts_kv_pool`, they must also fit on the CPU once its pool has filled.
uint64_t td_weight_bytes_of(td_served *const *models, size_t count);
td_status td_pool_check_room(const td_pool *pool, uint64_t weight_bytes, bool counts_kv_pool,
                             td_error *error);

// Whether these weights would leave some device too little memory for its other work.
bool td_pool_is_short(const td_pool *pool, uint64_t weight_bytes);

// What some models keep on each device.
typedef struct {
    uint64_t weight_bytes;
    bool has_kv_pool;
} td_staying;

// Whether the weights would fit if all other models left.
bool td_pool_could_hold(const td_pool *pool, uint64_t weight_bytes, td_staying staying);

// A language model's context, within the config's caps. Any thread may call it.
int td_pool_cap_context(const td_pool *pool, const td_model *model);

// Puts models on every device while they work, with contexts that the KV pools hold, or takes one
// off those that have it. One thread at a time may call these. Unload them even if the load fails.
td_status td_pool_load(td_pool *pool, td_served *const *models, size_t count,
                       const atomic_bool *cancelled, td_error *error);
void td_pool_unload(td_pool *pool, td_served *served);

#endif
