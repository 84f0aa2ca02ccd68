// The settings that the engine opens with.
#ifndef TD_ENGINE_CONFIG_H
#define TD_ENGINE_CONFIG_H

#include "engine/info.h"
#include "engine/quantize.h"
#include "engine/tensor_job.h"

typedef struct {
    const char *name;   // NULL for the last part of `source`
    const char *source; // a checkpoint folder, a pulled hub id, or a U-Net's file
} td_model_source;

// For the model of this name, whenever it is loaded.
typedef struct {
    const char *name;
    int max_context;           // 0 is no cap
    const char *chat_template; // a source, or NULL
    td_quantization quantize;
} td_model_settings;

typedef struct {
    const td_model_source *models;
    size_t model_count;
    const td_model_settings *model_settings; // they outlive the engine
    size_t model_settings_count;
    const char *const *load_folders; // all that a load job may read
    size_t load_folder_count;
    const char *const *model_folders; // whose models are loaded on their first use
    size_t model_folder_count;
    size_t max_models;        // at least model_count
    const char *devices;      // "auto", "cpu", "cuda", or a list such as "cuda:0,cuda:1"
    td_dtype dtype;           // TD_F32, TD_F16 or TD_BF16; TD_DTYPE_NONE is "auto"
    td_quantization quantize; // for every decoder that has no setting of its own
    uint64_t kv_memory;       // bytes on each device; 0 chooses
    int max_context;          // caps every model's; 0 is no cap
    int threads;              // of each CPU device; 0 chooses
    int max_batch;            // calls that run at once on one model and device; 0 chooses
    uint64_t kv_wait_ms;      // for a call to start, while its device admits none; 0 is for ever
    bool deterministic;       // a row's results depend on nothing else in its step
    bool no_prefix_cache;
    bool speculates;           // steps check tokens that are drafted from the text so far
    int step_tokens;           // the token budget of one step; 0 chooses
    const char *chat_template; // a source that replaces each checkpoint's, or NULL
    td_tensor_limits tensors;
    uint64_t conv_workspace; // bytes that a GPU's convolutions may use

    uint64_t result_memory; // bytes for tokenizing, ids and results of open jobs; 0 is no limit

    // Called from any thread when td_engine_next or td_engine_failure has news. Calls may merge.
    void (*wake)(void *context);
    void *wake_context;

    // Called on the owner's thread, for each change once the engine is open. It may be NULL.
    void (*announce)(const td_model_news *news);
} td_engine_config;

static inline bool td_may_add_models(const td_engine_config *config)
{
    return config->load_folder_count > 0 || config->model_folder_count > 0;
}

#endif
