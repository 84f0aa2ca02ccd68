// A job: what the owner asks of the engine, and what it gets back.
//
// The owner checks the ranges given in comments. The engine checks whatever depends on the model,
// and that text is UTF-8.
#ifndef TD_ENGINE_JOB_H
#define TD_ENGINE_JOB_H

#include "engine/chat_job.h"
#include "engine/quantize.h"
#include "engine/tensor_job.h"
#include "proto/core/base.h"
#include "proto/core/dtype.h"
#include "proto/core/status.h"

#define TD_MAX_TOP_LOGPROBS 64
#define TD_MAX_LOGIT_BIASES 4096
#define TD_MAX_STOPS 64
#define TD_MAX_STOP_BYTES 1024
#define TD_MAX_STOP_TOKENS 256
#define TD_MAX_SALT_BYTES 256
#define TD_MAX_INPUTS 65536

// A digest of a model's weights, settings and tokenizer, as 32 hexadecimal digits.
typedef struct {
    char text[33];
} td_fingerprint;

// A model that is served.
typedef struct td_served td_served;

// What a call may need a model for.
typedef enum {
    TD_TASK_GENERATE,
    TD_TASK_CHAT,
    TD_TASK_SCORE,
    TD_TASK_EMBED,
    TD_TASK_RERANK,
    TD_TASK_TOKENIZE, // every language model does, so it is never listed
} td_model_task;

// A model that a call can name. Until it is loaded, this is what its config says.
typedef struct {
    const char *name;
    const char *source;
    const char *architecture;
    uint32_t tasks; // a bit for each td_model_task that it can do
    int context;    // 0 only in a U-Net
    bool is_loaded;
} td_listed_model;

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
    bool add_special_tokens;
} td_tokenize;

typedef struct {
    td_tokens tokens;
} td_detokenize;

typedef struct {
    td_prompt prompt; // none, or an empty one, starts from the model's start token
    bool special;
    bool add_special_tokens;
    int64_t max_tokens;         // >= 0
    int64_t min_tokens;         // >= 0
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
    td_tokens stop_token_ids;   // at most TD_MAX_STOP_TOKENS
    bool include_stop_str_in_output;
    td_optional_bool skip_special_tokens; // if not given, the text lacks only end tokens
    bool ignore_eos;
    td_truncate truncate;
    bool logprobs;
    int64_t top_logprobs; // 0 to TD_MAX_TOP_LOGPROBS
    bool scores_prompt;   // too. It needs `logprobs`, and cannot be used with `truncate`
    bool stream;          // td_engine_next reports each token, and not only the end

    // At most one of these constrains the reply. One with no data, or no items, is absent.
    td_text json_schema;
    td_text regex;
    td_texts choice;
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
    bool add_special_tokens;
    bool bos;
    int64_t stride;       // >= 0; 0 is half the model's window
    int64_t top_logprobs; // 0 to TD_MAX_TOP_LOGPROBS
    uint32_t stats;       // a bit for each td_stat
    bool packed;          // for the reply, which then has its lists as bytes
} td_score;

typedef struct {
    const td_prompt *items;
    size_t count;
} td_prompts;

typedef struct {
    td_prompts inputs;          // at most TD_MAX_INPUTS. Ids run as they are
    td_optional_bool normalize; // if not given, as the checkpoint says
    int64_t dimensions;         // >= 0; 0 is the checkpoint's
    td_text prompt_name;        // with no data, the checkpoint's default
    bool truncate;
    bool needs_framed_ids; // refuses ids that lack what the tokenizer puts around a text
    td_text
        keep; // with data, the vectors become this tensor, in order with the client's tensor jobs
} td_embed;

typedef struct {
    td_text query;
    td_texts documents; // at most TD_MAX_INPUTS
    int64_t top_n;      // >= 0; 0 is all
    bool raw_scores;
    bool truncate;
} td_rerank;

typedef struct {
    const int64_t *items;
    size_t count;
} td_integers;

typedef enum {
    TD_LOGITS_NONE,
    TD_LOGITS_LAST,
    TD_LOGITS_ALL,
} td_logits;

// A tensor job. Its outputs are a hidden state for each of `layers`, then any logits, and then the
// weights for each of `attentions`.
typedef struct {
    td_prompt prompt;   // if there is none, then
    td_prompts prompts; // at most TD_MAX_INPUTS
    bool special;
    bool add_special_tokens;
    td_integers layers; // 0 is the embedding; -1, the last, follows the final norm
    td_logits logits;
    td_integers attentions; // 0 is the first layer's, and -1 the last's
    td_destinations to;
} td_forward;

// What is added to the residual stream at every position.
typedef struct {
    int64_t layer; // the hidden state that it joins, as in td_forward; but before the final norm
    const float *vector; // each value within 1e15 of 0; NULL is no steering
    size_t count;
} td_steering;

typedef enum {
    TD_FINISH_LENGTH,
    TD_FINISH_EOS,
    TD_FINISH_STOP,
    TD_FINISH_TOOL_CALLS, // a chat's turn ended after it made some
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
// lies below them never changes. Log-probabilities are finite. The arrays live until
// td_job_release.
typedef struct td_result {
    size_t count;              // of tokens; or of vectors, or of the ranking, or of models
    const int32_t *tokens;     // tokenize, generate, score
    const td_offset *offsets;  // tokenize, score; NULL for a prompt of ids
    td_text text;              // detokenize, generate; always whole characters
    const float *logprobs;     // score; generate with `logprobs` or `top_logprobs`; else NULL
    const td_token_value *top; // [count, top_count], best first; NULL unless asked for
    size_t top_count;
    const td_token_stats *stats; // score; NULL unless any was asked for
    size_t unscored; // score: 1 if nothing precedes the first token, which then has no values
    const struct td_result *prompt; // generate with `scores_prompt`: as a score job's result
    td_finish_reason finish_reason; // generate
    size_t prompt_tokens;           // generate, embed, rerank
    size_t cached_tokens;           // of those, that the prefix cache had
    uint64_t seed;                  // generate
    td_text reasoning;              // chat, whose `text` is the answer alone
    size_t reasoning_tokens;        // chat
    td_tool_calls tool_calls;       // chat
    td_output *outputs;             // put, get, op, graph_run, forward
    size_t output_count;
    const int32_t *lengths; // forward: the tokens of each prompt, for `count` prompts
    const float *vectors;   // embed: [count, width], all finite
    size_t width;
    const td_token_value *ranking; // rerank: each document's index and score, best first
    const bool *truncated;         // embed, rerank: for each input or document
    const td_listed_model *models; // list
    td_served *model;              // hold: for td_engine_let_go
} td_result;

// Takes the next part of a reply that the cursor has not passed. Returns false if there is none.
bool td_next_reply_part(td_reply_part *part, td_reply_cursor *cursor, const td_result *result);

typedef struct {
    td_text name;          // with no data, the last part of `source`
    td_text source;        // as in td_model_source, and within the config's load_folders
    int64_t max_context;   // 0 to INT32_MAX; 0 is no cap
    td_text chat_template; // a file within those folders, or a template itself; or no data
    td_quantization quantize;
    bool replace; // it takes the place of any model that has its name
} td_load;

typedef struct {
    td_text name;
} td_unload;

typedef enum {
    TD_JOB_TOKENIZE,
    TD_JOB_DETOKENIZE,
    TD_JOB_GENERATE,
    TD_JOB_CHAT, // generate's settings and result, with the conversation for a prompt
    TD_JOB_SCORE,
    TD_JOB_EMBED,
    TD_JOB_RERANK,
    TD_JOB_HOLD, // as td_engine_hold, but it waits for a model of a folder

    TD_JOB_LOAD,   // later jobs can use the model once this one has finished
    TD_JOB_UNLOAD, // no later job finds it. This one finishes when its memory is back
    TD_JOB_RELOAD, // replaces `model` if its files have changed, and then has a `count` of 1
    TD_JOB_LIST,   // the models that are served, and those that the model folders have now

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
    td_text model;   // with no data, the first that td_engine_model lists and that can do it

    // Jobs share the prefix cache only if both of these are equal.
    uint64_t identity;  // of the user, who may have several clients
    td_text cache_salt; // at most TD_MAX_SALT_BYTES; one with no data is the empty one

    // If set, it is used in place of `model`, though it may have lost its name. Not for tensor
    // jobs.
    td_served *held;

    // A tensor job or an embed whose outputs would put more bytes than this in the reply fails with
    // TD_TOO_LARGE before it does any work, and names max_message_size. 0 is no limit.
    uint64_t max_result_bytes;

    union {
        td_tokenize tokenize;
        td_detokenize detokenize;
        td_generate generate;
        td_score score;
        td_embed embed;
        td_rerank rerank;
        td_model_task hold;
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

    // A chat's. If it has messages, tokenize and score take it in place of their text.
    td_conversation conversation;

    // For generate, chat, score and forward. Jobs that differ in it share no cached prefix.
    td_steering steering;

    // Of the model that took the job. It is written before there is any result, but in no tensor
    // job other than the get of a weight.
    td_fingerprint fingerprint;

    // Written only inside td_engine_next.
    bool finished;
    td_error error; // once finished; its status is TD_OK on success
    td_result result;

    // The engine's own.
    struct td_task *task;
    struct td_tensor_task *tensor_task;
    struct td_keeping *keeping;         // of an embed that keeps its vectors
    struct td_model_snapshot *snapshot; // the models that a tensor job can name
} td_job;

// Whether it takes effect in order with its client's tensor jobs. Such a job never waits for a
// model of a folder, so its owner must hold that model first.
static inline bool td_runs_in_order(const td_job *job)
{
    return job->kind >= TD_JOB_PUT || (job->kind == TD_JOB_EMBED && job->embed.keep.data);
}

#endif
