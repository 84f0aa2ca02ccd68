// The protocol's methods: each packs its arguments and sends the request.
#include <string.h>
#include <sys/random.h>

#include "clients/c/client.h"
#include "clients/c/dial.h"
#include "clients/c/errors.h"
#include "clients/c/reconnect.h"
#include "clients/c/tensor.h"
#include "proto/core/alloc.h"

#define SEED_BITS 53 // as in a seed that the daemon chooses

const char *tensord_version(void)
{
    return TD_VERSION;
}

// Copies the caller's options over the defaults in `ours`. A program that was built with an older
// header passes a shorter struct. A longer one is fine as long as it sets nothing that we lack.
static tensord_status copy_options(void *ours, size_t our_size, const void *theirs,
                                   tensord_error *error)
{
    size_t size;

    if (!theirs) {
        return TENSORD_OK;
    }
    memcpy(&size, theirs, sizeof size);
    if (size < sizeof size) {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "the options have no size: initialize them with TENSORD_*_DEFAULTS");
    }
    for (size_t i = our_size; i < size; i++) {
        if (((const char *)theirs)[i] != 0) {
            return td_client_fail(error, TENSORD_UNSUPPORTED,
                                  "an option needs a newer libtensord than " TD_VERSION);
        }
    }
    memcpy(ours, theirs, TD_MIN(size, our_size));
    return TENSORD_OK;
}

static tensord_status authenticate(tensord_client *client, const char *token, tensord_error *error)
{
    td_record args = td_pack_record(td_client_request(client, "auth"));
    tensord_call *call;

    td_pack_string(td_pack_key(&args, "token"), token);
    TD_CLIENT_TRY(td_client_send(&call, client, error));
    const tensord_status status = tensord_wait(NULL, call, error);
    tensord_release(call);
    return status;
}

tensord_status tensord_connect(tensord_client **client, const tensord_connect_options *options,
                               tensord_error *error)
{
    tensord_connect_options given = TENSORD_CONNECT_DEFAULTS;
    char *token;

    *client = NULL;
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    if (given.reconnect_timeout_ms < 0 || given.retries < 0) {
        return td_client_fail(
            error, TENSORD_INVALID_ARGUMENT,
            "reconnect_timeout_ms is %s and retries is %s; each must be 0 or more",
            td_count_text(given.reconnect_timeout_ms).text, td_count_text(given.retries).text);
    }
    TD_CLIENT_TRY(td_dial_token(&token, &given, error));

    tensord_status status = td_client_open(client, &given, error);
    if (status == TENSORD_OK && token) {
        status = authenticate(*client, token, error);
    }
    if (status ==
        TENSORD_OK) { // only now, so that a first connection that is refused fails at once
        status = td_reconnect_allow(&(*client)->reconnection, &given, error);
    }
    if (status != TENSORD_OK) {
        tensord_close(*client);
        *client = NULL;
    }
    td_free(token);
    return status;
}

tensord_prompt tensord_text(const char *string)
{
    return (tensord_prompt){.text = string, .count = string ? strlen(string) : 0};
}

tensord_prompt tensord_tokens(const int32_t *tokens, size_t count)
{
    static const int32_t none[1];
    return (tensord_prompt){.tokens = count > 0 ? tokens : none, .count = count};
}

// MessagePack counts in 32 bits.
static tensord_status check_length(tensord_prompt prompt, tensord_error *error)
{
    if (prompt.count > UINT32_MAX) {
        return td_client_fail(error, TENSORD_TOO_LARGE, "%s %s do not fit in a message",
                              td_count_text((int64_t)prompt.count).text,
                              prompt.text ? "bytes" : "tokens");
    }
    return TENSORD_OK;
}

// Arguments at their defaults are left out, which keeps requests short.
static void add_int(td_record *args, const char *name, int64_t value, int64_t fallback)
{
    if (value != fallback) {
        td_pack_int(td_pack_key(args, name), value);
    }
}

static void add_real(td_record *args, const char *name, double value, double fallback)
{
    if (value != fallback) {
        td_pack_double(td_pack_key(args, name), value);
    }
}

static void add_bool(td_record *args, const char *name, bool value, bool fallback)
{
    if (value != fallback) {
        td_pack_bool(td_pack_key(args, name), value);
    }
}

static void add_string(td_record *args, const char *name, const char *value)
{
    if (value) {
        td_pack_string(td_pack_key(args, name), value);
    }
}

// One that holds nothing is an empty text.
static void pack_prompt(td_buffer *out, tensord_prompt prompt)
{
    if (prompt.text || !prompt.tokens) {
        td_pack_text(out, prompt.text ? (td_text){prompt.text, prompt.count} : (td_text){"", 0});
        return;
    }
    td_pack_array(out, prompt.count);
    for (size_t i = 0; i < prompt.count; i++) {
        td_pack_int(out, prompt.tokens[i]);
    }
}

static void add_prompt(td_record *args, const char *name, tensord_prompt prompt)
{
    if (prompt.text || prompt.tokens) {
        pack_prompt(td_pack_key(args, name), prompt);
    }
}

static void add_model(td_record *args, const char *model, int64_t timeout_ms,
                      const char *cache_salt)
{
    add_string(args, "model", model);
    add_int(args, "timeout_ms", timeout_ms, 0);
    add_string(args, "cache_salt", cache_salt);
}

static td_record start(tensord_client *client, const char *method)
{
    return td_pack_long_record(td_client_request(client, method));
}

static void add_sampling(td_record *args, const tensord_generate_options *options)
{
    add_real(args, "temperature", options->temperature, 1);
    add_int(args, "top_k", options->top_k, 0);
    add_real(args, "top_p", options->top_p, 1);
    add_real(args, "min_p", options->min_p, 0);
    add_real(args, "repetition_penalty", options->repetition_penalty, 1);
    add_real(args, "frequency_penalty", options->frequency_penalty, 0);
    add_real(args, "presence_penalty", options->presence_penalty, 0);
    if (options->has_seed) {
        td_pack_uint(td_pack_key(args, "seed"), options->seed);
    }
    if (options->logit_bias_count > 0) {
        td_pack_array(td_pack_key(args, "logit_bias"), options->logit_bias_count);
    }
    for (size_t i = 0; i < options->logit_bias_count; i++) {
        td_pack_array(args->out, 2);
        td_pack_int(args->out, options->logit_bias[i].id);
        td_pack_float(args->out, options->logit_bias[i].value);
    }
}

static void add_stops(td_record *args, const tensord_generate_options *options)
{
    if (options->stop_count > 0) {
        td_pack_array(td_pack_key(args, "stop"), options->stop_count);
    }
    for (size_t i = 0; i < options->stop_count; i++) {
        td_pack_string(args->out, options->stop[i]);
    }
    if (options->stop_token_count > 0) {
        add_prompt(args, "stop_token_ids",
                   tensord_tokens(options->stop_token_ids, options->stop_token_count));
    }
    add_int(args, "min_tokens", options->min_tokens, 0);
    add_bool(args, "include_stop_str_in_output", options->include_stop_str_in_output, false);
    if (options->has_skip_special_tokens) {
        td_pack_bool(td_pack_key(args, "skip_special_tokens"), options->skip_special_tokens);
    }
}

// A repeat of a stream needs its seed, and the daemon tells its own choice only at the end.
static void choose_seed(tensord_generate_options *options)
{
    options->has_seed = getrandom(&options->seed, sizeof options->seed, GRND_NONBLOCK) > 0;
    options->seed >>= 64 - SEED_BITS;
}

tensord_status tensord_generate(tensord_call **call, tensord_client *client, tensord_prompt prompt,
                                const tensord_generate_options *options, tensord_error *error)
{
    tensord_generate_options given = TENSORD_GENERATE_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(check_length(prompt, error));
    if (given.stream && !given.has_seed && client->reconnection.retries > 0) {
        choose_seed(&given);
    }

    td_record args = start(client, "generate");
    add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    add_prompt(&args, "prompt", prompt);
    add_bool(&args, "special", given.special, true);
    add_bool(&args, "add_special_tokens", given.add_special_tokens, true);
    add_string(&args, "truncate", given.truncate);
    add_int(&args, "max_tokens", given.max_tokens, 128);
    add_sampling(&args, &given);
    add_bool(&args, "ignore_eos", given.ignore_eos, false);
    add_bool(&args, "logprobs", given.logprobs, false);
    add_int(&args, "top_logprobs", given.top_logprobs, 0);
    add_bool(&args, "stream", given.stream, false);
    add_stops(&args, &given);
    return td_client_send(call, client, error);
}

static const char *const stat_names[] = {"rank", "entropy", "variance"}; // by bit

static void add_stats(td_record *args, uint64_t stats)
{
    if (stats) {
        td_pack_array(td_pack_key(args, "stats"), (size_t)__builtin_popcountll(stats));
    }
    for (size_t bit = 0; bit < TD_COUNT(stat_names); bit++) {
        if (stats >> bit & 1) {
            td_pack_string(args->out, stat_names[bit]);
        }
    }
}

tensord_status tensord_score(tensord_call **call, tensord_client *client, tensord_prompt prompt,
                             const tensord_score_options *options, tensord_error *error)
{
    tensord_score_options given = TENSORD_SCORE_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(check_length(prompt, error));
    TD_CLIENT_TRY(check_length(given.context, error));
    if (given.stats >> TD_COUNT(stat_names)) {
        return td_client_fail(error, TENSORD_UNSUPPORTED,
                              "stats has a bit that libtensord " TD_VERSION " does not know");
    }

    td_record args = start(client, "score");
    add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    add_prompt(&args, "prompt", prompt);
    add_prompt(&args, "context", given.context);
    add_bool(&args, "special", given.special, true);
    add_bool(&args, "add_special_tokens", given.add_special_tokens, true);
    add_bool(&args, "bos", given.bos, false);
    add_int(&args, "stride", given.stride, 0);
    add_stats(&args, given.stats);
    add_int(&args, "top_logprobs", given.top_logprobs, 0);
    return td_client_send(call, client, error);
}

tensord_status tensord_tokenize(tensord_call **call, tensord_client *client, const char *text,
                                size_t size, const tensord_text_options *options,
                                tensord_error *error)
{
    const tensord_prompt input = {.text = size > 0 ? text : "", .count = size};
    tensord_text_options given = TENSORD_TEXT_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(check_length(input, error));

    td_record args = start(client, "tokenize");
    add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    add_prompt(&args, "text", input);
    add_bool(&args, "special", given.special, true);
    add_bool(&args, "add_special_tokens", given.add_special_tokens, true);
    return td_client_send(call, client, error);
}

tensord_status tensord_detokenize(tensord_call **call, tensord_client *client,
                                  const int32_t *tokens, size_t count,
                                  const tensord_text_options *options, tensord_error *error)
{
    const tensord_prompt input = tensord_tokens(tokens, count);
    tensord_text_options given = TENSORD_TEXT_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(check_length(input, error));

    td_record args = start(client, "detokenize");
    add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    add_prompt(&args, "tokens", input);
    return td_client_send(call, client, error);
}

tensord_status tensord_forward(tensord_call **call, tensord_client *client, tensord_prompt prompt,
                               const tensord_forward_options *options, tensord_error *error)
{
    tensord_forward_options given = TENSORD_FORWARD_DEFAULTS;
    td_record args;

    td_call_clear(call);
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(check_length(prompt, error));
    TD_CLIENT_TRY(td_tensor_request(&args, client, "forward", error));

    add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    add_prompt(&args, "prompt", prompt);
    add_bool(&args, "special", given.special, true);
    add_bool(&args, "add_special_tokens", given.add_special_tokens, true);
    add_string(&args, "logits", given.logits);
    if (given.layers) {
        td_pack_array(td_pack_key(&args, "layers"), given.layer_count);
    }
    for (size_t i = 0; given.layers && i < given.layer_count; i++) {
        td_pack_int(args.out, given.layers[i]);
    }
    if (given.keep_count > 0) {
        td_pack_names(td_pack_key(&args, "keep"), given.keep, given.keep_count);
    }
    return td_tensor_send(call, client, (td_text){0}, error);
}

static tensord_status check_lengths(const tensord_prompt *prompts, size_t count,
                                    tensord_error *error)
{
    if (count > UINT32_MAX) {
        return td_client_fail(error, TENSORD_TOO_LARGE, "%s texts do not fit in a message",
                              td_count_text((int64_t)count).text);
    }
    for (size_t i = 0; i < count; i++) {
        TD_CLIENT_TRY(check_length(prompts[i], error));
    }
    return TENSORD_OK;
}

static void add_prompts(td_record *args, const char *name, const tensord_prompt *prompts,
                        size_t count)
{
    td_pack_array(td_pack_key(args, name), count);
    for (size_t i = 0; i < count; i++) {
        pack_prompt(args->out, prompts[i]);
    }
}

tensord_status tensord_embed(tensord_call **call, tensord_client *client,
                             const tensord_prompt *inputs, size_t count,
                             const tensord_embed_options *options, tensord_error *error)
{
    tensord_embed_options given = TENSORD_EMBED_DEFAULTS;
    td_record args;

    td_call_clear(call);
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(check_lengths(inputs, count, error));
    if (given.keep) {
        TD_CLIENT_TRY(td_tensor_request(&args, client, "embed", error));
    } else if (call) {
        args = start(client, "embed");
    } else {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "with no call and no keep, the vectors would be lost");
    }
    add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    add_prompts(&args, "inputs", inputs, count);
    add_string(&args, "prompt_name", given.prompt_name);
    add_int(&args, "dimensions", given.dimensions, 0);
    if (given.has_normalize) {
        td_pack_bool(td_pack_key(&args, "normalize"), given.normalize);
    }
    add_bool(&args, "truncate", given.truncate, false);
    add_string(&args, "keep", given.keep);
    return given.keep ? td_tensor_send(call, client, (td_text){0}, error)
                      : td_client_send(call, client, error);
}

tensord_status tensord_rerank(tensord_call **call, tensord_client *client, tensord_prompt query,
                              const tensord_prompt *documents, size_t count,
                              const tensord_rerank_options *options, tensord_error *error)
{
    tensord_rerank_options given = TENSORD_RERANK_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(check_length(query, error));
    TD_CLIENT_TRY(check_lengths(documents, count, error));

    td_record args = start(client, "rerank");
    add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    add_prompt(&args, "query", query);
    add_prompts(&args, "documents", documents, count);
    add_int(&args, "top_n", given.top_n, 0);
    add_bool(&args, "raw_scores", given.raw_scores, false);
    add_bool(&args, "truncate", given.truncate, false);
    return td_client_send(call, client, error);
}

static tensord_status send_load(tensord_call **call, tensord_client *client, const char *source,
                                const tensord_load_options *options, tensord_error *error)
{
    td_record args = start(client, "load");

    add_string(&args, "name", options->name);
    add_string(&args, "source", source);
    add_int(&args, "max_context", options->max_context, 0);
    return td_client_send(call, client, error);
}

tensord_status tensord_load_with(tensord_call **call, tensord_client *client, const char *source,
                                 const tensord_load_options *options, tensord_error *error)
{
    tensord_load_options given = TENSORD_LOAD_DEFAULTS;

    td_call_clear(call);
    TD_CLIENT_TRY(copy_options(&given, sizeof given, options, error));
    return send_load(call, client, source, &given, error);
}

tensord_status tensord_load(tensord_call **call, tensord_client *client, const char *name,
                            const char *source, tensord_error *error)
{
    td_call_clear(call);
    return send_load(call, client, source, &(tensord_load_options){.name = name}, error);
}

tensord_status tensord_unload(tensord_call **call, tensord_client *client, const char *name,
                              tensord_error *error)
{
    td_record args = start(client, "unload");

    add_string(&args, "name", name);
    return td_client_send(call, client, error);
}

tensord_status tensord_info(tensord_call **call, tensord_client *client, bool plan,
                            tensord_error *error)
{
    td_record args = start(client, "info");

    add_bool(&args, "plan", plan, false);
    return td_client_send(call, client, error);
}
