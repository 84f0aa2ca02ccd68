// What the engine reports about its devices and its models.
#ifndef TD_ENGINE_INFO_H
#define TD_ENGINE_INFO_H

#include "engine/job.h"

#define TD_LATENCY_BOUNDS 36

// In microseconds. counts[i] is of the waits above bound i - 1 and up to bound i.
extern const int32_t td_latency_bounds[TD_LATENCY_BOUNDS];
size_t td_latency_bucket(int64_t microseconds);

typedef struct {
    uint64_t counts[TD_LATENCY_BOUNDS + 1];
    uint64_t sum;
} td_latencies;

typedef struct {
    uint64_t steps;
    uint64_t prompt_tokens; // that were run
    uint64_t cached_tokens; // of prompts, that the prefix cache had
    uint64_t generated_tokens;
    uint64_t drafted_tokens;  // guesses that were run
    uint64_t accepted_drafts; // of those, that were right
    uint64_t preemptions;     // times that a call gave its KV memory back, to be run again
    bool starved;             // a call waits for memory while paused calls hold some
} td_engine_stats;

typedef struct {
    const char *name;        // "cpu", "cuda:0"
    const char *description; // "NVIDIA H200"; "8 threads, avx2, OpenBLAS Haswell"
    bool deterministic;
    uint64_t memory; // bytes in all
    uint64_t weight_memory;
    uint64_t kv_memory;
    uint64_t kv_memory_used;
    uint64_t running; // calls that hold KV memory
    uint64_t queued;  // calls that wait for it
    td_engine_stats work;
    td_latencies first_token; // from a generate job's submission
    td_latencies token_gap;
    int64_t stalled_us; // for how long one of its lanes has had work, and finished none
    td_tensor_info tensors;
} td_device_info;

// Of the tasks that are listed.
extern const char *const td_task_names[TD_TASK_TOKENIZE];

typedef struct {
    const char *name;
    const char *source;
    const char *architecture;
    td_fingerprint fingerprint;
    uint32_t tasks; // a bit for each td_model_task that it can do
    td_dtype dtype;
    const char *quantization;
    int64_t parameters;
    int layers;
    int width;
    int heads;
    int context;                // 0 only in a U-Net, which takes neither text nor ids
    bool is_short_of_kv_memory; // the context is only what the KV cache holds
    int vocabulary;
    int embedding_width;       // 0 unless it embeds
    int32_t bos_token;         // -1 if there is none
    int32_t eos_token;         // -1 if there is none
    const char *text_refusal;  // why the model takes no text, or NULL if it does
    const char *chat_template; // its source, or NULL if the model cannot chat
    bool is_on_demand;         // it came from a model folder, and may be evicted
} td_model_info;

typedef enum {
    TD_MODEL_LOADED,
    TD_MODEL_REPLACED,
    TD_MODEL_UNLOADED,
    TD_MODEL_EVICTED,
    TD_MODEL_FAILED, // to load
    TD_MODEL_CHANGES,
} td_model_change;

typedef struct {
    td_model_change change;
    const td_served *model; // of a replace, the new one; NULL if it failed
    const td_error *error;  // of a failure, unless a job of the owner's has it
} td_model_news;

// A line of a model's plan on one device: the kernel that runs an op, for a range of rows. Every
// layer has the same plan.
typedef struct {
    const char *op; // such as "qkv" or "head"
    const char *kernel;
    bool norms_first; // a kernel of its own runs the op's norm
    int first_row;
    int last_row;
    size_t op_index; // the engine's own
} td_plan_line;

#endif
