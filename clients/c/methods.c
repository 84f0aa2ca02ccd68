// The protocol's methods: each packs its arguments and sends the request.
#include <string.h>

#include "clients/c/arguments.h"
#include "clients/c/client.h"
#include "clients/c/dial.h"
#include "clients/c/errors.h"
#include "clients/c/reconnect.h"
#include "clients/c/tensors/tensor.h"
#include "proto/core/alloc.h"

const char *tensord_version(void)
{
    return TD_VERSION;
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
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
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

// It has a prompt or a conversation.
static tensord_status send_score(tensord_call **call, tensord_client *client, tensord_prompt prompt,
                                 const tensord_conversation *conversation,
                                 const tensord_score_options *options, tensord_error *error)
{
    tensord_score_options given = TENSORD_SCORE_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(td_check_length(prompt, error));
    TD_CLIENT_TRY(td_check_length(given.context, error));
    if (given.stats >> TD_COUNT(stat_names)) {
        return td_client_fail(error, TENSORD_UNSUPPORTED,
                              "stats has a bit that libtensord " TD_VERSION " does not know");
    }

    td_record args = td_start_request(client, "score");
    td_add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    td_add_prompt(&args, "prompt", prompt);
    if (conversation) {
        td_add_conversation(&args, conversation);
    }
    td_add_prompt(&args, "context", given.context);
    td_add_bool(&args, "special", given.special, true);
    td_add_bool(&args, "add_special_tokens", given.add_special_tokens, true);
    td_add_bool(&args, "bos", given.bos, false);
    td_add_int(&args, "stride", given.stride, 0);
    add_stats(&args, given.stats);
    td_add_steering(&args, given.steering);
    td_add_int(&args, "top_logprobs", given.top_logprobs, 0);
    td_add_bool(&args, "packed", given.packed, false);
    return td_client_send(call, client, error);
}

tensord_status tensord_score(tensord_call **call, tensord_client *client, tensord_prompt prompt,
                             const tensord_score_options *options, tensord_error *error)
{
    return send_score(call, client, prompt, NULL, options, error);
}

tensord_status tensord_score_chat(tensord_call **call, tensord_client *client,
                                  const tensord_conversation *conversation,
                                  const tensord_score_options *options, tensord_error *error)
{
    tensord_conversation said;

    *call = NULL;
    TD_CLIENT_TRY(td_read_conversation(&said, conversation, error));
    return send_score(call, client, (tensord_prompt){0}, &said, options, error);
}

tensord_status tensord_tokenize_chat(tensord_call **call, tensord_client *client,
                                     const tensord_conversation *conversation,
                                     const tensord_text_options *options, tensord_error *error)
{
    tensord_text_options given = TENSORD_TEXT_DEFAULTS;
    tensord_conversation said;

    *call = NULL;
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(td_read_conversation(&said, conversation, error));

    td_record args = td_start_request(client, "tokenize");
    td_add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    td_add_conversation(&args, &said);
    td_add_bool(&args, "add_generation_prompt", said.add_generation_prompt, true);
    td_add_bool(&args, "special", given.special, true);
    return td_client_send(call, client, error);
}

tensord_status tensord_tokenize(tensord_call **call, tensord_client *client, const char *text,
                                size_t size, const tensord_text_options *options,
                                tensord_error *error)
{
    const tensord_prompt input = {.text = size > 0 ? text : "", .count = size};
    tensord_text_options given = TENSORD_TEXT_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(td_check_length(input, error));

    td_record args = td_start_request(client, "tokenize");
    td_add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    td_add_prompt(&args, "text", input);
    td_add_bool(&args, "special", given.special, true);
    td_add_bool(&args, "add_special_tokens", given.add_special_tokens, true);
    return td_client_send(call, client, error);
}

tensord_status tensord_detokenize(tensord_call **call, tensord_client *client,
                                  const int32_t *tokens, size_t count,
                                  const tensord_text_options *options, tensord_error *error)
{
    const tensord_prompt input = tensord_tokens(tokens, count);
    tensord_text_options given = TENSORD_TEXT_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(td_check_length(input, error));

    td_record args = td_start_request(client, "detokenize");
    td_add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    td_add_prompt(&args, "tokens", input);
    return td_client_send(call, client, error);
}

static tensord_status check_lengths(const tensord_prompt *prompts, size_t count,
                                    tensord_error *error)
{
    if (count > UINT32_MAX) {
        return td_client_fail(error, TENSORD_TOO_LARGE, "%s texts do not fit in a message",
                              td_count_text((int64_t)count).text);
    }
    for (size_t i = 0; i < count; i++) {
        TD_CLIENT_TRY(td_check_length(prompts[i], error));
    }
    return TENSORD_OK;
}

static void add_prompts(td_record *args, const char *name, const tensord_prompt *prompts,
                        size_t count)
{
    td_pack_array(td_pack_key(args, name), count);
    for (size_t i = 0; i < count; i++) {
        td_pack_prompt(args->out, prompts[i]);
    }
}

static void add_integers(td_record *args, const char *name, const int64_t *values, size_t count)
{
    if (values) {
        td_pack_array(td_pack_key(args, name), count);
    }
    for (size_t i = 0; values && i < count; i++) {
        td_pack_int(args->out, values[i]);
    }
}

// The caller adds the prompts, and sends it.
static tensord_status start_forward(td_record *args, tensord_client *client,
                                    const tensord_forward_options *options, tensord_error *error)
{
    tensord_forward_options given = TENSORD_FORWARD_DEFAULTS;

    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(td_tensor_request(args, client, "forward", error));

    td_add_model(args, given.model, given.timeout_ms, given.cache_salt);
    td_add_bool(args, "special", given.special, true);
    td_add_bool(args, "add_special_tokens", given.add_special_tokens, true);
    td_add_string(args, "logits", given.logits);
    add_integers(args, "layers", given.layers, given.layer_count);
    add_integers(args, "attentions", given.attentions, given.attention_count);
    td_add_steering(args, given.steering);
    if (given.keep_count > 0) {
        td_pack_names(td_pack_key(args, "keep"), given.keep, given.keep_count);
    }
    return TENSORD_OK;
}

tensord_status tensord_forward(tensord_call **call, tensord_client *client, tensord_prompt prompt,
                               const tensord_forward_options *options, tensord_error *error)
{
    td_record args;

    td_call_clear(call);
    TD_CLIENT_TRY(td_check_length(prompt, error));
    TD_CLIENT_TRY(start_forward(&args, client, options, error));
    td_add_prompt(&args, "prompt", prompt);
    return td_tensor_send(call, client, (td_text){0}, error);
}

tensord_status tensord_forward_many(tensord_call **call, tensord_client *client,
                                    const tensord_prompt *prompts, size_t count,
                                    const tensord_forward_options *options, tensord_error *error)
{
    td_record args;

    td_call_clear(call);
    TD_CLIENT_TRY(check_lengths(prompts, count, error));
    TD_CLIENT_TRY(start_forward(&args, client, options, error));
    add_prompts(&args, "prompts", prompts, count);
    return td_tensor_send(call, client, (td_text){0}, error);
}

tensord_status tensord_embed(tensord_call **call, tensord_client *client,
                             const tensord_prompt *inputs, size_t count,
                             const tensord_embed_options *options, tensord_error *error)
{
    tensord_embed_options given = TENSORD_EMBED_DEFAULTS;
    td_record args;

    td_call_clear(call);
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(check_lengths(inputs, count, error));
    if (given.keep) {
        TD_CLIENT_TRY(td_tensor_request(&args, client, "embed", error));
    } else if (call) {
        args = td_start_request(client, "embed");
    } else {
        return td_client_fail(error, TENSORD_INVALID_ARGUMENT,
                              "with no call and no keep, the vectors would be lost");
    }
    td_add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    add_prompts(&args, "inputs", inputs, count);
    td_add_string(&args, "prompt_name", given.prompt_name);
    td_add_int(&args, "dimensions", given.dimensions, 0);
    if (given.has_normalize) {
        td_pack_bool(td_pack_key(&args, "normalize"), given.normalize);
    }
    td_add_bool(&args, "truncate", given.truncate, false);
    td_add_string(&args, "keep", given.keep);
    return given.keep ? td_tensor_send(call, client, (td_text){0}, error)
                      : td_client_send(call, client, error);
}

tensord_status tensord_rerank(tensord_call **call, tensord_client *client, tensord_prompt query,
                              const tensord_prompt *documents, size_t count,
                              const tensord_rerank_options *options, tensord_error *error)
{
    tensord_rerank_options given = TENSORD_RERANK_DEFAULTS;

    *call = NULL;
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(td_check_length(query, error));
    TD_CLIENT_TRY(check_lengths(documents, count, error));

    td_record args = td_start_request(client, "rerank");
    td_add_model(&args, given.model, given.timeout_ms, given.cache_salt);
    td_add_prompt(&args, "query", query);
    add_prompts(&args, "documents", documents, count);
    td_add_int(&args, "top_n", given.top_n, 0);
    td_add_bool(&args, "raw_scores", given.raw_scores, false);
    td_add_bool(&args, "truncate", given.truncate, false);
    return td_client_send(call, client, error);
}

static tensord_status send_load(tensord_call **call, tensord_client *client, const char *source,
                                const tensord_load_options *options, tensord_error *error)
{
    td_record args = td_start_request(client, "load");

    td_add_string(&args, "name", options->name);
    td_add_string(&args, "source", source);
    td_add_int(&args, "max_context", options->max_context, 0);
    td_add_string(&args, "chat_template", options->chat_template);
    td_add_string(&args, "quantize", options->quantize);
    td_add_bool(&args, "replace", options->replace, false);
    return td_client_send(call, client, error);
}

tensord_status tensord_load_with(tensord_call **call, tensord_client *client, const char *source,
                                 const tensord_load_options *options, tensord_error *error)
{
    tensord_load_options given = TENSORD_LOAD_DEFAULTS;

    td_call_clear(call);
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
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
    td_record args = td_start_request(client, "unload");

    td_add_string(&args, "name", name);
    return td_client_send(call, client, error);
}

tensord_status tensord_list_models(tensord_call **call, tensord_client *client,
                                   tensord_error *error)
{
    td_start_request(client, "list_models");
    return td_client_send(call, client, error);
}

tensord_status tensord_info(tensord_call **call, tensord_client *client, bool plan,
                            tensord_error *error)
{
    td_record args = td_start_request(client, "info");

    td_add_bool(&args, "plan", plan, false);
    return td_client_send(call, client, error);
}
