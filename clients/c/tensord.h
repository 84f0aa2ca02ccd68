// libtensord: the C client of tensord.
//
// A method only sends its request and yields a call, so any number can be in flight. Collect each
// with tensord_next or tensord_wait, in any order, and free it with tensord_release.
//
// A client and its calls belong to one thread at a time; tensord_interrupt is the exception. The
// library has no global state and raises no signal. Arguments are copied or sent before a function
// returns, except for tensors that lie in memory from tensord_share.
//
// Options, conversations and results grow only at the end, and no other struct changes. The first
// two start with their size, which their TENSORD_*_DEFAULTS initializer sets. The library allocates
// results.
#ifndef TENSORD_H
#define TENSORD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TENSORD_API __attribute__((visibility("default")))

typedef struct tensord_client tensord_client;
typedef struct tensord_call tensord_call;
typedef struct tensord_value tensord_value;

TENSORD_API const char *tensord_version(void);

// ---- Errors ----

typedef enum {
    TENSORD_OK,
    // The protocol's codes.
    TENSORD_INVALID_ARGUMENT,
    TENSORD_NOT_FOUND,
    TENSORD_UNSUPPORTED,
    TENSORD_UNAUTHENTICATED,
    TENSORD_TOO_LARGE,
    TENSORD_BUSY,
    TENSORD_OUT_OF_MEMORY,
    TENSORD_CANCELLED,
    TENSORD_DEADLINE_EXCEEDED,
    TENSORD_DEVICE_ERROR,
    TENSORD_SHUTTING_DOWN,
    TENSORD_INTERNAL,
    // The library's own.
    TENSORD_UNKNOWN = 100, // a code that this version does not know; tensord_error has its name
    TENSORD_UNAVAILABLE,   // no daemon answers, or a call or tensor was lost with its connection
    TENSORD_TIMED_OUT,     // the client's timeout passed; a call that was awaited stays open
    TENSORD_INTERRUPTED,   // by tensord_interrupt; a call that was awaited stays open
} tensord_status;

// Written only on failure. Wherever one is taken, it may be NULL.
typedef struct {
    tensord_status status;
    char code[60]; // "invalid_argument"
    char message[960];
} tensord_error;

// ---- Connecting ----

typedef struct {
    size_t size;
    // "unix:PATH", "tcp:HOST:PORT" or "tls:HOST:PORT". NULL: $TENSORD_ADDRESS, else the user's
    // socket and then the system's.
    const char *address;
    const char *token;      // NULL: the one in `token_file`
    const char *token_file; // NULL: $TENSORD_TOKEN_FILE, if that is set
    int64_t timeout_ms;     // the longest that any function waits; 0 is for ever
    bool socket_only;       // never share memory with the daemon
    int64_t spin_us;        // while replies come this fast, a wait polls for them before it sleeps
    // When a connection ends, calls wait this long for the next daemon. With 0 they all fail.
    int64_t reconnect_timeout_ms;
    // How often a call that changes nothing, such as generate or score, is sent again. A stream
    // goes on where it was.
    int64_t retries;
    // For a tls: address, the CAs to trust, in PEM. NULL: $TENSORD_CA_FILE, else the system's.
    const char *ca_file;
} tensord_connect_options;

// `options` may be NULL, here and below.
TENSORD_API tensord_status tensord_connect(tensord_client **client,
                                           const tensord_connect_options *options,
                                           tensord_error *error);

// Hangs up, which stops open calls, and frees the client and all its calls. It accepts NULL.
TENSORD_API void tensord_close(tensord_client *client);

// The address that answered.
TENSORD_API const char *tensord_address(const tensord_client *client);

// Makes the wait in progress, or else the next one, return TENSORD_INTERRUPTED. Any thread may call
// it, and so may a signal handler.
TENSORD_API void tensord_interrupt(tensord_client *client);

// Gathers requests, so that many share one write. They go out when enough have gathered, when a
// function waits for the daemon, and at tensord_uncork.
TENSORD_API void tensord_cork(tensord_client *client);
TENSORD_API tensord_status tensord_uncork(tensord_client *client, tensord_error *error);

// ---- Methods ----

// Text, token ids, or (zeroed) nothing.
typedef struct {
    const char *text; // UTF-8, which may hold NUL
    const int32_t *tokens;
    size_t count; // of bytes or of tokens
} tensord_prompt;

TENSORD_API tensord_prompt tensord_text(const char *string);
TENSORD_API tensord_prompt tensord_tokens(const int32_t *tokens, size_t count);

typedef struct {
    int32_t id;
    float value;
} tensord_token_value;

// A vector that is added to the residual stream at every position.
typedef struct {
    const float *vector;
    size_t width;  // the model's
    int64_t layer; // the hidden state that it joins: 0 is the embedding, and -1 the last
} tensord_steering;

// The fields are the protocol's arguments. NULL, and a timeout_ms or stride of 0, mean "not given".
typedef struct {
    size_t size;
    const char *model;
    int64_t timeout_ms;
    bool special;
    bool stream;
    bool ignore_eos;
    bool logprobs;
    bool has_seed;
    uint64_t seed;
    int64_t max_tokens;
    double temperature;
    double top_p;
    double repetition_penalty;
    int64_t top_k;
    double min_p;
    double frequency_penalty;
    double presence_penalty;
    const tensord_token_value *logit_bias;
    size_t logit_bias_count;
    const char *const *stop;
    size_t stop_count;
    const char *truncate;
    int64_t top_logprobs;
    bool add_special_tokens;
    const char *cache_salt; // only calls with the same one share a cached prefix
    const int32_t *stop_token_ids;
    size_t stop_token_count;
    int64_t min_tokens;
    bool include_stop_str_in_output;
    bool has_skip_special_tokens; // without it, the text lacks only end tokens
    bool skip_special_tokens;
    const char *json_schema; // JSON text. At most one of these three constrains the reply
    const char *regex;
    const char *const *choice;
    size_t choice_count;
    const tensord_steering *steering;
} tensord_generate_options;

enum {
    TENSORD_STAT_RANK = 1,
    TENSORD_STAT_ENTROPY = 2,
    TENSORD_STAT_VARIANCE = 4
};

typedef struct {
    size_t size;
    const char *model;
    int64_t timeout_ms;
    bool special;
    bool bos;
    tensord_prompt context;
    int64_t stride;
    int64_t top_logprobs;
    uint64_t stats; // TENSORD_STAT_* joined with |
    bool add_special_tokens;
    const char *cache_salt;
    const tensord_steering *steering;
    bool packed; // faster. The result's arrays are the same, but its `value` has them as bytes
} tensord_score_options;

// For tokenize and detokenize.
typedef struct {
    size_t size;
    const char *model;
    bool special;
    int64_t timeout_ms;
    bool add_special_tokens;
    const char *cache_salt;
} tensord_text_options;

typedef struct {
    size_t size;
    const char *name;          // NULL is the last part of the source
    int64_t max_context;       // 0 sets no cap beyond the daemon's
    const char *chat_template; // a file on the daemon's machine, or the template itself
    const char *quantize;      // "none", "int8" or "int4"; NULL is the daemon's setting
    bool replace;              // it takes the place of any model of that name, and no call fails
} tensord_load_options;

// They name every field in order, which C and C++ both accept without a warning.
// clang-format off
#define TENSORD_CONNECT_DEFAULTS \
    {sizeof(tensord_connect_options), NULL, NULL, NULL, 0, false, 100, 30000, 5, NULL}
#define TENSORD_TEXT_DEFAULTS {sizeof(tensord_text_options), NULL, true, 0, true, NULL}
#define TENSORD_LOAD_DEFAULTS {sizeof(tensord_load_options), NULL, 0, NULL, NULL, false}
#define TENSORD_SCORE_DEFAULTS \
    {sizeof(tensord_score_options), NULL, 0, true, false, {NULL, NULL, 0}, 0, 0, 0, true, NULL, \
     NULL, false}
#define TENSORD_GENERATE_DEFAULTS \
    {sizeof(tensord_generate_options), NULL, 0, true, false, false, false, false, 0, \
     128, 1, 1, 1, 0, 0, 0, 0, NULL, 0, NULL, 0, NULL, 0, true, NULL, \
     NULL, 0, 0, false, false, false, NULL, NULL, NULL, 0, NULL}

// For tensord_chat. Each -1 leaves a setting to the checkpoint, or max_tokens to the context.
#define TENSORD_CHAT_DEFAULTS \
    {sizeof(tensord_generate_options), NULL, 0, true, false, false, false, false, 0, \
     -1, -1, -1, -1, -1, -1, 0, 0, NULL, 0, NULL, 0, NULL, 0, true, NULL, \
     NULL, 0, 0, false, false, false, NULL, NULL, NULL, 0, NULL}
// clang-format on

// Each returns once its request is written. On failure `*call` is NULL.
TENSORD_API tensord_status tensord_generate(tensord_call **call, tensord_client *client,
                                            tensord_prompt prompt,
                                            const tensord_generate_options *options,
                                            tensord_error *error);
TENSORD_API tensord_status tensord_score(tensord_call **call, tensord_client *client,
                                         tensord_prompt prompt,
                                         const tensord_score_options *options,
                                         tensord_error *error);
TENSORD_API tensord_status tensord_tokenize(tensord_call **call, tensord_client *client,
                                            const char *text, size_t size,
                                            const tensord_text_options *options,
                                            tensord_error *error);
TENSORD_API tensord_status tensord_detokenize(tensord_call **call, tensord_client *client,
                                              const int32_t *tokens, size_t count,
                                              const tensord_text_options *options,
                                              tensord_error *error);

// `source` is a folder or a pulled hub id on the daemon's machine. A NULL name is its last part.
TENSORD_API tensord_status tensord_load(tensord_call **call, tensord_client *client,
                                        const char *name, const char *source, tensord_error *error);
TENSORD_API tensord_status tensord_load_with(tensord_call **call, tensord_client *client,
                                             const char *source,
                                             const tensord_load_options *options,
                                             tensord_error *error);
TENSORD_API tensord_status tensord_unload(tensord_call **call, tensord_client *client,
                                          const char *name, tensord_error *error);

// The models that calls can name, loaded or in a model folder, under "models" in the result's
// `value`.
TENSORD_API tensord_status tensord_list_models(tensord_call **call, tensord_client *client,
                                               tensord_error *error);

// The daemon's devices, models, limits and counters, in the result's `value`. With `plan`, each
// model also lists the kernels that run its ops.
TENSORD_API tensord_status tensord_info(tensord_call **call, tensord_client *client, bool plan,
                                        tensord_error *error);

// Any method, such as "ping" or "describe". `args` is one map in MessagePack, or NULL for none.
TENSORD_API tensord_status tensord_submit(tensord_call **call, tensord_client *client,
                                          const char *method, const void *args, size_t size,
                                          tensord_error *error);

// ---- Chat ----

// In a chunk it is a piece of the call: only the first has an id and a name, and the arguments of
// all join to the whole.
typedef struct {
    const char *id;
    const char *name;
    const char *arguments; // JSON text
    size_t index;          // among the reply's calls
} tensord_tool_call;

typedef struct {
    const char *role; // "system", "developer", "user", "assistant" or "tool"
    const char *content;
    const char *reasoning;               // the assistant's, or NULL
    const tensord_tool_call *tool_calls; // likewise
    size_t tool_call_count;
    const char *tool_call_id; // in a tool's message: the call that it answers
} tensord_message;

// JSON has the form of OpenAI's chat completions, and NULL means "not given".
typedef struct {
    size_t size;
    const tensord_message *messages;
    size_t message_count;
    const char *messages_json;        // a list, in place of those
    const char *tools;                // a JSON list
    const char *chat_template_kwargs; // a JSON object
    const char *tool_choice;          // chat: "auto", "none" or "required"
    const char *tool_name;            // chat: in place of that, the one tool to call
    bool parallel_tool_calls;         // chat
    bool add_generation_prompt;       // tokenize
} tensord_conversation;

// clang-format off
#define TENSORD_CONVERSATION_DEFAULTS \
    {sizeof(tensord_conversation), NULL, 0, NULL, NULL, NULL, NULL, NULL, true, true}
// clang-format on

// The assistant's next turn. Start its options from TENSORD_CHAT_DEFAULTS.
TENSORD_API tensord_status tensord_chat(tensord_call **call, tensord_client *client,
                                        const tensord_conversation *conversation,
                                        const tensord_generate_options *options,
                                        tensord_error *error);

// Scores the assistant's tokens.
TENSORD_API tensord_status tensord_score_chat(tensord_call **call, tensord_client *client,
                                              const tensord_conversation *conversation,
                                              const tensord_score_options *options,
                                              tensord_error *error);

// The ids that a chat would run, and their text.
TENSORD_API tensord_status tensord_tokenize_chat(tensord_call **call, tensord_client *client,
                                                 const tensord_conversation *conversation,
                                                 const tensord_text_options *options,
                                                 tensord_error *error);

// ---- Tensors ----
//
// A client's tensor calls take effect in the order made, and a failure spreads to every call that
// reads what the failed one would have written. So a chain needs only its last call collected:
// `call` may be NULL in all of these. tensord_sync reports a failure that nobody collected.

#define TENSORD_MAX_RANK 8

typedef enum {
    TENSORD_F64 = 1,
    TENSORD_F32,
    TENSORD_F16,
    TENSORD_BF16,
    TENSORD_I64,
    TENSORD_I32,
    TENSORD_U8,
    TENSORD_BOOL8, // the protocol's bool: one byte
} tensord_dtype;

typedef struct {
    tensord_dtype dtype;
    int rank;
    int64_t shape[TENSORD_MAX_RANK];
    const void *data; // row-major and little-endian
} tensord_tensor;

TENSORD_API const char *tensord_dtype_name(tensord_dtype dtype); // "f32"; NULL if it is no dtype
TENSORD_API size_t tensord_tensor_bytes(const tensord_tensor *tensor); // 0 if it is not valid

// An input or an attribute's value, from one of the functions below. Zeroed, it is absent.
typedef struct {
    int kind;
    const void *pointer;
    int64_t integer;
    double real;
} tensord_argument;

// They borrow what they are given. As an input, a string names a kept tensor or a model's weight.
TENSORD_API tensord_argument tensord_string(const char *string);
TENSORD_API tensord_argument tensord_inline(const tensord_tensor *tensor);
TENSORD_API tensord_argument tensord_real(double number);
TENSORD_API tensord_argument tensord_integer(int64_t number);
TENSORD_API tensord_argument tensord_unsigned(uint64_t number);
TENSORD_API tensord_argument tensord_boolean(bool truth);
TENSORD_API tensord_argument tensord_integers(const int64_t *numbers, size_t count);
TENSORD_API tensord_argument tensord_reals(const double *numbers, size_t count);
TENSORD_API tensord_argument tensord_graph_input(const char *name); // for an attribute of a node

typedef struct {
    const char *name;
    tensord_argument value;
} tensord_attribute;

// A call of an op, a node of a graph, or a run of a graph.
typedef struct {
    const char *name; // of the op, or of the graph to run
    const tensord_argument *inputs;
    size_t input_count;
    const tensord_attribute *attributes;
    size_t attribute_count;
    const char *const *keep; // a name for each output; with none or NULL, it is in the result
    size_t keep_count;
} tensord_operation;

// For C: {.name = "gemm", TENSORD_INPUTS(tensord_inline(&x), tensord_string("w")),
// TENSORD_KEEP("y")}
#define TENSORD_ITEMS(field, count, type, ...)                                                     \
    .field = (type[]){__VA_ARGS__}, .count = sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define TENSORD_INPUTS(...) TENSORD_ITEMS(inputs, input_count, tensord_argument, __VA_ARGS__)
#define TENSORD_ATTRIBUTES(...)                                                                    \
    TENSORD_ITEMS(attributes, attribute_count, tensord_attribute, __VA_ARGS__)
#define TENSORD_KEEP(...) TENSORD_ITEMS(keep, keep_count, const char *, __VA_ARGS__)

typedef struct {
    const char *name;
    const char *const *inputs;
    size_t input_count;
    const tensord_operation *nodes; // a node's `keep` names its outputs within the graph
    size_t node_count;
    const char *const *outputs;
    size_t output_count;
} tensord_graph;

// Keeps a tensor of any size under `name`. With no data, it is zeros. If the function itself fails,
// as when it is interrupted, the name may hold a part of the tensor.
TENSORD_API tensord_status tensord_put(tensord_call **call, tensord_client *client,
                                       const char *name, const tensord_tensor *tensor,
                                       tensord_error *error);

// Waits for a kept tensor of any size, and writes its bytes to `buffer`, which is then its data.
// With a NULL buffer it gets only the dtype and the shape. With one that is too short it gets those
// too, and fails with TENSORD_TOO_LARGE.
TENSORD_API tensord_status tensord_get(tensord_tensor *tensor, tensord_client *client,
                                       const char *name, void *buffer, size_t capacity,
                                       tensord_error *error);

// Inputs may have any size. An output that is not kept must fit in a message. Names that start with
// '~' are the library's.
TENSORD_API tensord_status tensord_op(tensord_call **call, tensord_client *client,
                                      const tensord_operation *op, tensord_error *error);

TENSORD_API tensord_status tensord_graph_define(tensord_call **call, tensord_client *client,
                                                const tensord_graph *graph, tensord_error *error);
TENSORD_API tensord_status tensord_graph_run(tensord_call **call, tensord_client *client,
                                             const tensord_operation *run, tensord_error *error);
TENSORD_API tensord_status tensord_graph_free(tensord_call **call, tensord_client *client,
                                              const char *name, tensord_error *error);

typedef struct {
    size_t size;
    const char *model;
    int64_t timeout_ms;
    bool special;
    const int64_t *layers; // NULL: the last. With a layer_count of 0, any other pointer is none
    size_t layer_count;
    const char *logits;      // "last" or "all"; NULL is "none"
    const char *const *keep; // a name or NULL for each hidden state, any logits, and each attention
    size_t keep_count;
    bool add_special_tokens;
    const char *cache_salt;
    const int64_t *attentions; // the layers to give attention weights of
    size_t attention_count;
    const tensord_steering *steering;
} tensord_forward_options;

// clang-format off
#define TENSORD_FORWARD_DEFAULTS \
    {sizeof(tensord_forward_options), NULL, 0, true, NULL, 0, NULL, NULL, 0, true, NULL, \
     NULL, 0, NULL}
// clang-format on

// A model's hidden states, attention weights and logits. Those that are not kept must fit in a
// message together. With several prompts, the shorter ones' results end in zeros.
TENSORD_API tensord_status tensord_forward(tensord_call **call, tensord_client *client,
                                           tensord_prompt prompt,
                                           const tensord_forward_options *options,
                                           tensord_error *error);
TENSORD_API tensord_status tensord_forward_many(tensord_call **call, tensord_client *client,
                                                const tensord_prompt *prompts, size_t count,
                                                const tensord_forward_options *options,
                                                tensord_error *error);

TENSORD_API tensord_status tensord_free(tensord_call **call, tensord_client *client,
                                        const char *const *names, size_t count,
                                        tensord_error *error);

// Gives names that a failed call has marked their earlier values back.
TENSORD_API tensord_status tensord_restore(tensord_call **call, tensord_client *client,
                                           const char *const *names, size_t count,
                                           tensord_error *error);

// Waits until every tensor call so far has finished on the device.
TENSORD_API tensord_status tensord_sync(tensord_client *client, tensord_error *error);

// Kept tensors, graphs and regions end with their connection. If it had any tensor call, every
// tensor function then fails with TENSORD_UNAVAILABLE, until the program accepts the loss and
// starts with none. Memory from tensord_share keeps its bytes, and becomes ordinary memory.
TENSORD_API bool tensord_tensors_lost(const tensord_client *client);
TENSORD_API void tensord_accept_loss(tensord_client *client);

// Allocates zeroed memory that the daemon reads and writes directly, so that tensors in it move
// with no copy on this side. Leave a tensor's bytes alone until the call that was given them has
// ended. Where the daemon cannot share memory, as over TCP, this is ordinary memory and all still
// works. It lives until tensord_unshare or tensord_close.
TENSORD_API tensord_status tensord_share(void **memory, tensord_client *client, size_t size,
                                         tensord_error *error);
TENSORD_API void tensord_unshare(tensord_client *client, void *memory); // accepts NULL

// ---- Embedding and reranking ----

typedef struct {
    size_t size;
    const char *model;
    int64_t timeout_ms;
    const char *cache_salt;
    const char
        *prompt_name;   // one of the checkpoint's prompts, such as "query"; NULL is its default
    int64_t dimensions; // 0 is all
    bool has_normalize; // without it, the checkpoint decides
    bool normalize;
    bool truncate;    // else an input that is too long fails the call
    const char *keep; // a name for the vectors, which then stay on the device
} tensord_embed_options;

typedef struct {
    size_t size;
    const char *model;
    int64_t timeout_ms;
    const char *cache_salt;
    bool raw_scores;
    bool truncate;
    int64_t top_n; // 0 is all
} tensord_rerank_options;

// clang-format off
#define TENSORD_EMBED_DEFAULTS \
    {sizeof(tensord_embed_options), NULL, 0, NULL, NULL, 0, false, false, false, NULL}
#define TENSORD_RERANK_DEFAULTS {sizeof(tensord_rerank_options), NULL, 0, NULL, false, false, 0}
// clang-format on

// A vector for each input, in the result's `embeddings`. With `keep` it is a tensor call, and
// `call` may be NULL.
TENSORD_API tensord_status tensord_embed(tensord_call **call, tensord_client *client,
                                         const tensord_prompt *inputs, size_t count,
                                         const tensord_embed_options *options,
                                         tensord_error *error);

// Scores each document against the query, in the result's `ranking`. All are text.
TENSORD_API tensord_status tensord_rerank(tensord_call **call, tensord_client *client,
                                          tensord_prompt query, const tensord_prompt *documents,
                                          size_t count, const tensord_rerank_options *options,
                                          tensord_error *error);

// ---- Results ----

// [start, end) in Unicode code points.
typedef struct {
    uint32_t start;
    uint32_t end;
} tensord_offset;

typedef struct {
    size_t index; // of the document
    float score;
} tensord_ranked;

// A result or a chunk. What it does not hold is NULL or 0.
typedef struct {
    const tensord_value *value; // all of it, as the daemon sent it
    const char *text;           // ends with a NUL that text_size does not count
    size_t text_size;
    size_t token_count;
    const int32_t *tokens;                   // [token_count]
    const tensord_offset *offsets;           // [token_count]
    const float *logprobs;                   // [token_count]; NaN for a token that has none
    const tensord_token_value *top_logprobs; // [token_count, top_count]; id -1 where there is none
    size_t top_count;
    const char *finish_reason;     // generate: "eos", "stop" or "length". chat: or "tool_calls"
    size_t prompt_tokens;          // generate, embed, rerank
    uint64_t seed;                 // generate
    double total;                  // score
    size_t count;                  // score: of the values in `total`
    double perplexity;             // score; 0 if no token was scored
    const tensord_tensor *outputs; // op, graph_run. One that was kept has no data
    size_t output_count;
    const tensord_tensor *hidden_states; // forward. As in `outputs`
    size_t hidden_state_count;
    const tensord_tensor *logits; // forward
    const int32_t *rank;     // score: [token_count]; 1 is best, and 0 for a token that has none
    const float *entropy;    // score: [token_count], in nats; NaN for a token that has none
    const float *variance;   // score: likewise
    const char *fingerprint; // of the model. The scores or vectors of two do not compare
    const tensord_tensor *embeddings; // embed: f32 [inputs, width]. It has no data if it was kept
    const tensord_ranked *ranking;    // rerank: best first
    size_t ranking_count;
    const size_t *truncated; // embed, rerank: the indices of those that were cut, in order
    size_t truncated_count;
    const char *reasoning; // chat. As `text`, which is the answer alone
    size_t reasoning_size;
    const tensord_tool_call *tool_calls; // chat
    size_t tool_call_count;
    size_t cached_tokens;             // chat: of the prompt's, that the prefix cache had
    const tensord_tensor *attentions; // forward. As in `outputs`
    size_t attention_count;
    const int32_t *lengths; // forward: the tokens of each prompt
    size_t length_count;
} tensord_result;

// Waits for the next chunk of a call that streams. It lives until the call's next tensord_next.
// After the last one `*chunk` is NULL, and the status is the call's own.
TENSORD_API tensord_status tensord_next(const tensord_result **chunk, tensord_call *call,
                                        tensord_error *error);

// Waits for the call to end. The result lives until tensord_release. `result` may be NULL.
TENSORD_API tensord_status tensord_wait(const tensord_result **result, tensord_call *call,
                                        tensord_error *error);

// Asks the daemon to end the call as TENSORD_CANCELLED, unless it has ended. It does not wait.
TENSORD_API void tensord_cancel(tensord_call *call);

// Frees the call. It cancels one that is still open, unless that is a tensor call. It accepts NULL.
TENSORD_API void tensord_release(tensord_call *call);

// ---- Values ----
// Nil is NULL. Each function takes NULL, or a value of another kind, and returns NULL or 0.

typedef enum {
    TENSORD_NIL,
    TENSORD_BOOL,
    TENSORD_INTEGER,
    TENSORD_REAL,
    TENSORD_STRING,
    TENSORD_BYTES,
    TENSORD_LIST,
    TENSORD_MAP,
} tensord_kind;

TENSORD_API tensord_kind tensord_value_kind(const tensord_value *value);
TENSORD_API bool tensord_value_bool(const tensord_value *value);
TENSORD_API int64_t tensord_value_integer(const tensord_value *value); // at most INT64_MAX
TENSORD_API double tensord_value_real(const tensord_value *value);     // of an integer too

// A string or bytes. It does not end with a NUL.
TENSORD_API const char *tensord_value_data(const tensord_value *value);

// The bytes of a string, the items of a list, or the pairs of a map.
TENSORD_API size_t tensord_value_count(const tensord_value *value);

// The item of a list, or the value or key of a map's pair.
TENSORD_API const tensord_value *tensord_value_at(const tensord_value *value, size_t index);
TENSORD_API const tensord_value *tensord_value_key(const tensord_value *map, size_t index);
TENSORD_API const tensord_value *tensord_value_find(const tensord_value *map, const char *key);

#ifdef __cplusplus
}
#endif

#endif
