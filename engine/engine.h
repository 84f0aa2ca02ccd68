// The engine: everything between a job and a kernel. This is the one header that server/ includes.
//
// One thread, the owner, makes every call here. Only open and close wait; the rest return at once,
// however busy the devices are.
#ifndef TD_ENGINE_H
#define TD_ENGINE_H

#include "engine/tensor_job.h"
#include "proto/core/base.h"
#include "proto/core/dtype.h"
#include "proto/core/status.h"

#define TD_MAX_TOP_LOGPROBS 64
#define TD_MAX_LOGIT_BIASES 4096
#define TD_MAX_STOPS 64
#define TD_MAX_STOP_BYTES 1024

typedef struct td_engine td_engine;

// ---- Jobs ----
// The owner checks the ranges given in comments. The engine checks whatever depends on the model,
// and that text is UTF-8.

typedef struct {
    const int32_t *ids;
    size_t count;
} td_tokens;

typedef struct {
    enum {
        TD_PROMPT_NONE,
        TD_PROMPT_TEXT,
        TD_PROMPT_TOKENS,
    } form;
    td_text text;
    td_tokens tokens;
} td_prompt;

typedef struct {
    int32_t id;
    float value;
} td_token_value;

typedef struct {
    const td_token_value *items;
    size_t count;
} td_token_values;

typedef struct {
    bool given;
    uint64_t value;
} td_seed;

typedef enum {
    TD_TRUNCATE_NONE,
    TD_TRUNCATE_LEFT,
} td_truncate;

typedef struct {
    td_text text;
    bool special;
} td_tokenize;

typedef struct {
    td_tokens tokens;
} td_detokenize;

typedef struct {
    td_prompt prompt; // none, or an empty one, starts from the model's start token
    bool special;
    int64_t max_tokens;         // >= 0
    double temperature;         // >= 0, and finite like every real here; 0 is greedy
    int64_t top_k;              // >= 0; 0 is off
    double top_p;               // 0 to 1
    double min_p;               // 0 to 1
    double repetition_penalty;  // > 0; 1 is off
    double frequency_penalty;   // 0 is off
    double presence_penalty;    // 0 is off
    td_token_values logit_bias; // at most TD_MAX_LOGIT_BIASES; finite, or -inf to ban an id
    td_seed seed;               // the engine chooses one that is not given
    td_texts stop;              // at most TD_MAX_STOPS, of 1 to TD_MAX_STOP_BYTES bytes each
    bool ignore_eos;
    td_truncate truncate;
    bool logprobs;
    int64_t top_logprobs; // 0 to TD_MAX_TOP_LOGPROBS
    bool stream;          // td_engine_next reports each token, and not only the end
} td_generate;

typedef enum {
    TD_STAT_RANK,
    TD_STAT_ENTROPY,
    TD_STAT_VARIANCE,
} td_stat;

typedef struct {
    td_prompt prompt;
    td_prompt context;
    bool special;
    bool bos;
    int64_t stride;       // >= 0; 0 is half the model's window
    int64_t top_logprobs; // 0 to TD_MAX_TOP_LOGPROBS
    uint32_t stats;       // a bit for each td_stat
    bool is_continued;    // a generate job follows, so the prefix cache keeps the prompt too
} td_score;

typedef struct {
    const int64_t *items;
    size_t count;
} td_integers;

typedef enum {
    TD_LOGITS_NONE,
    TD_LOGITS_LAST,
    TD_LOGITS_ALL,
} td_logits;

// A tensor job. Its outputs are a hidden state for each of `layers`, and then any logits.
typedef struct {
    td_prompt prompt;
    bool special;
    td_integers layers; // 0 is the embedding; -1, the last, follows the final norm
    td_logits logits;
    td_destinations to;
} td_forward;

typedef enum {
    TD_FINISH_LENGTH,
    TD_FINISH_EOS,
    TD_FINISH_STOP,
} td_finish_reason;

// [start, end) in Unicode code points.
typedef struct {
    uint32_t start;
    uint32_t end;
} td_offset;

typedef struct {
    int32_t rank;
    float entropy;
    float variance;
} td_token_stats;

// What a job has produced so far. While it streams, `count` and `text.size` only grow, and what
// lies below them never changes. The arrays live until td_job_release.
typedef struct {
    size_t count;              // of tokens
    const int32_t *tokens;     // tokenize, generate, score
    const td_offset *offsets;  // tokenize, score; NULL for a prompt of ids
    td_text text;              // detokenize, generate; always whole characters
    const float *logprobs;     // score; generate with `logprobs` or `top_logprobs`; else NULL
    const td_token_value *top; // [count, top_count], best first; NULL unless asked for
    size_t top_count;
    const td_token_stats *stats; // score; NULL unless any was asked for
    size_t unscored; // score: 1 if nothing precedes the first token, which then has no values
    td_finish_reason finish_reason; // generate
    size_t prompt_tokens;           // generate
    uint64_t seed;                  // generate
    td_output *outputs;             // put, get, op, graph_run, forward
    size_t output_count;
} td_result;

typedef struct {
    td_text name;   // with no data, the last part of `source`
    td_text source; // as in td_model_source, and within the config's load_folders
} td_load;

typedef struct {
    td_text name;
} td_unload;

typedef enum {
    TD_JOB_TOKENIZE,
    TD_JOB_DETOKENIZE,
    TD_JOB_GENERATE,
    TD_JOB_SCORE,
    TD_JOB_LOAD,   // later jobs can use the model once this one has finished
    TD_JOB_UNLOAD, // no later job finds it. This one finishes when its memory is back

    // Tensor jobs, from here to the end.
    TD_JOB_PUT,
    TD_JOB_GET,
    TD_JOB_FREE,    // a name that is not there is already free
    TD_JOB_RESTORE, // a failed name gets back its earlier value, or is freed if it had none
    TD_JOB_OP,
    TD_JOB_SYNC,
    TD_JOB_GRAPH_DEFINE,
    TD_JOB_GRAPH_RUN,
    TD_JOB_GRAPH_FREE,
    TD_JOB_FORWARD,
} td_job_kind;

// The owner allocates a job, zeroed, and fills the first part. The job and all that it points to
// stay in place and unchanged until td_engine_next returns it with `finished` set.
typedef struct {
    td_job_kind kind;
    uint64_t client; // jobs of different clients take turns
    bool paused;     // as if td_engine_pause came with the submit
    td_text model;   // with no data, the first language model that td_engine_model lists

    // If set, it is used in place of `model`, though it may have lost its name. Not for tensor
    // jobs.
    struct td_served *held;

    // A tensor job whose outputs would put more bytes than this in the reply fails with
    // TD_TOO_LARGE before it does any work, and names max_message_size. 0 is no limit.
    uint64_t max_result_bytes;

    union {
        td_tokenize tokenize;
        td_detokenize detokenize;
        td_generate generate;
        td_score score;
        td_load load;
        td_unload unload;
        td_put put;
        td_get get;
        td_texts names; // free, restore
        td_op_job op;
        td_graph_define graph_define;
        td_graph_run graph_run;
        td_text graph_free;
        td_forward forward;
    };

    // Written only inside td_engine_next.
    bool finished;
    td_error error; // once finished; its status is TD_OK on success
    td_result result;

    // The engine's own.
    struct td_task *task;
    struct td_tensor_task *tensor_task;
    struct td_roster *roster; // the models that a tensor job can name
} td_job;

// ---- Opening and closing ----

typedef struct {
    const char *name;   // NULL for the last part of `source`
    const char *source; // a checkpoint folder, a pulled hub id, or a U-Net's file
} td_model_source;

typedef struct {
    const td_model_source *models;
    size_t model_count;
    const char *const *load_folders; // all that a load job may read
    size_t load_folder_count;
    size_t max_models;   // at least model_count. Each gets an equal share of kv_memory
    const char *devices; // "auto", "cpu", "cuda", or a list such as "cuda:0,cuda:1"
    td_dtype dtype;      // TD_F32, TD_F16 or TD_BF16; TD_DTYPE_NONE is "auto"
    uint64_t kv_memory;  // bytes on each device; 0 chooses
    int threads;         // of each CPU device; 0 chooses
    int max_batch;       // calls that run at once on one model and device; 0 chooses
    uint64_t kv_wait_ms; // for a call to start, while its device admits none; 0 is for ever
    bool deterministic;  // a row's results depend on nothing else in its step
    bool no_prefix_cache;
    int step_tokens; // the token budget of one step; 0 chooses
    td_tensor_limits tensors;
    uint64_t conv_workspace; // bytes that a GPU's convolutions may use

    uint64_t result_memory; // bytes for the results of all open score jobs; 0 is no limit

    // Called from any thread when td_engine_next or td_engine_failure has news. Calls may merge.
    void (*wake)(void *context);
    void *wake_context;
} td_engine_config;

// Opens the devices and loads every model on each. Call it before the process has other threads
// that read the environment.
td_status td_engine_open(td_engine **opened, const td_engine_config *config, td_error *error);

// Every submitted job must have finished. `wake` is not called after this returns.
void td_engine_close(td_engine *engine);

// ---- Running jobs ----

// An accepted job finishes exactly once, through td_engine_next. A refused one needs no release.
td_status td_engine_submit(td_engine *engine, td_job *job, td_error *error);

// Makes an unfinished job end soon with TD_CANCELLED, even if its last step has already run. It is
// too late for an unload, and for a tensor job that has changed a name: this returns false, and the
// job ends as usual.
bool td_engine_cancel(td_engine *engine, td_job *job);

// A paused job takes no more steps. If it has started, it keeps its memory. A client's tensor jobs
// wait behind a paused one, and also while many bytes of its results wait for td_engine_next.
void td_engine_pause(td_engine *engine, td_job *job, bool paused);

// The next job that has streamed more or has finished, or NULL. After a wake-up, call it until it
// returns NULL.
td_job *td_engine_next(td_engine *engine);

// Spins for at most this long while a tensor job is open, and returns whether td_engine_next has
// one. An owner with nothing else to do saves the time of falling asleep and being woken.
bool td_engine_await(td_engine *engine, int microseconds);

// Frees the result of a finished job.
void td_job_release(td_job *job);

// NULL while the engine is healthy. After a device fault, every open and later job on that device
// fails with this error, and only a new process can serve again.
const td_error *td_engine_failure(td_engine *engine);

// ---- Clients ----

typedef enum {
    TD_TENSOR_NAMES,
    TD_GRAPH_NAMES
} td_name_kind;

// Marks the names that a call would have set as failed, in order with the client's tensor jobs. It
// is for every such call that did not become an accepted job, and copies its arguments. If it
// returns false, later calls could read stale values, so the client must be dropped.
bool td_engine_refuse(td_engine *engine, uint64_t client, td_name_kind kind, td_texts keep,
                      const td_error *error);

// Takes over a readable and writable mapping that cannot shrink, unless it fails. A GPU pins the
// parts that large transfers use.
td_status td_engine_share(td_engine *engine, uint64_t client, td_region **region, void *mapping,
                          size_t size, td_error *error);

// Unmaps the region once the jobs submitted so far have finished. No later one may use it.
void td_engine_unshare(td_engine *engine, td_region *region);

// Frees the client's tensors and graphs, and unshares its regions, once its jobs have finished. Its
// id is not used again. It costs next to nothing for a client that had none.
void td_engine_end_client(td_engine *engine, uint64_t client);

// ---- Vocabularies ----

typedef struct td_served td_served;

// Keeps the language model that a job would find by this name, so that its tokens can be spelled
// after the job has finished. An unload waits until it is let go.
td_status td_engine_hold(td_served **model, td_engine *engine, td_text name, td_error *error);
void td_engine_let_go(td_engine *engine, td_served *model);

// The bytes that an id stands for, which may be part of a character. With no data if it has none.
td_text td_served_piece(const td_served *model, int32_t id);

// ---- State ----

#define TD_LATENCY_BOUNDS 36

// In microseconds. counts[i] is of the waits above bound i - 1 and up to bound i.
extern const int32_t td_latency_bounds[TD_LATENCY_BOUNDS];

typedef struct {
    uint64_t counts[TD_LATENCY_BOUNDS + 1];
    uint64_t sum;
} td_latencies;

typedef struct {
    uint64_t steps;
    uint64_t prompt_tokens; // that were run
    uint64_t cached_tokens; // of prompts, that the prefix cache had
    uint64_t generated_tokens;
    bool starved; // a call waits for memory while paused calls hold some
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

typedef struct {
    const char *name;
    const char *source;
    const char *architecture;
    td_dtype dtype;
    int64_t parameters;
    int layers;
    int width;
    int heads;
    int context; // 0 only in a U-Net, which takes neither text nor ids
    int vocabulary;
    int32_t bos_token;        // -1 if there is none
    int32_t eos_token;        // -1 if there is none
    const char *text_refusal; // why the model takes no text, or NULL if it does
} td_model_info;

// Each returns false past the last index. Models come in the order of loading. Their strings last
// until the next job is submitted or returned, and a device's as long as the engine.
bool td_engine_device(td_engine *engine, size_t index, td_device_info *info);
bool td_engine_model(td_engine *engine, size_t index, td_model_info *info);
td_model_info td_served_info(const td_served *model);
td_engine_stats td_engine_get_stats(td_engine *engine); // of all devices

// Why "auto" chose the CPU, or NULL if it did not.
const char *td_engine_fallback_reason(td_engine *engine);

#endif
