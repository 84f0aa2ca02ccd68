// The two methods that generate text, which share their options.
#include <sys/random.h>

#include "clients/c/arguments.h"
#include "clients/c/errors.h"

#define SEED_BITS 53 // as in a seed that the daemon chooses

static void add_strings(td_record *args, const char *name, const char *const *strings, size_t count)
{
    if (count > 0) {
        td_pack_array(td_pack_key(args, name), count);
    }
    for (size_t i = 0; i < count; i++) {
        td_pack_string(args->out, strings[i]);
    }
}

static void add_sampling(td_record *args, const tensord_generate_options *options,
                         const tensord_generate_options *defaults)
{
    td_add_real(args, "temperature", options->temperature, defaults->temperature);
    td_add_int(args, "top_k", options->top_k, defaults->top_k);
    td_add_real(args, "top_p", options->top_p, defaults->top_p);
    td_add_real(args, "min_p", options->min_p, defaults->min_p);
    td_add_real(args, "repetition_penalty", options->repetition_penalty,
                defaults->repetition_penalty);
    td_add_real(args, "frequency_penalty", options->frequency_penalty, 0);
    td_add_real(args, "presence_penalty", options->presence_penalty, 0);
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
    add_strings(args, "stop", options->stop, options->stop_count);
    if (options->stop_token_count > 0) {
        td_add_prompt(args, "stop_token_ids",
                      tensord_tokens(options->stop_token_ids, options->stop_token_count));
    }
    td_add_int(args, "min_tokens", options->min_tokens, 0);
    td_add_bool(args, "include_stop_str_in_output", options->include_stop_str_in_output, false);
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

static td_record start_reply(tensord_client *client, const char *method,
                             tensord_generate_options *given,
                             const tensord_generate_options *defaults)
{
    td_record args = td_start_request(client, method);

    if (given->stream && !given->has_seed && client->reconnection.retries > 0) {
        choose_seed(given);
    }
    td_add_model(&args, given->model, given->timeout_ms, given->cache_salt);
    td_add_bool(&args, "special", given->special, true);
    td_add_bool(&args, "add_special_tokens", given->add_special_tokens, true);
    td_add_string(&args, "truncate", given->truncate);
    td_add_int(&args, "max_tokens", given->max_tokens, defaults->max_tokens);
    add_sampling(&args, given, defaults);
    td_add_bool(&args, "ignore_eos", given->ignore_eos, false);
    td_add_bool(&args, "logprobs", given->logprobs, false);
    td_add_int(&args, "top_logprobs", given->top_logprobs, 0);
    td_add_bool(&args, "stream", given->stream, false);
    add_stops(&args, given);
    td_add_string(&args, "json_schema", given->json_schema);
    td_add_string(&args, "regex", given->regex);
    add_strings(&args, "choice", given->choice, given->choice_count);
    td_add_steering(&args, given->steering);
    return args;
}

tensord_status tensord_generate(tensord_call **call, tensord_client *client, tensord_prompt prompt,
                                const tensord_generate_options *options, tensord_error *error)
{
    static const tensord_generate_options defaults = TENSORD_GENERATE_DEFAULTS;
    tensord_generate_options given = defaults;

    *call = NULL;
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(td_check_length(prompt, error));

    td_record args = start_reply(client, "generate", &given, &defaults);
    td_add_prompt(&args, "prompt", prompt);
    return td_client_send(call, client, error);
}

static void add_tool_choice(td_record *args, const tensord_conversation *conversation)
{
    if (conversation->tool_name) {
        td_record choice = td_pack_record(td_pack_key(args, "tool_choice"));

        td_add_string(&choice, "type", "function");

        td_record function = td_pack_record(td_pack_key(&choice, "function"));
        td_add_string(&function, "name", conversation->tool_name);
    }
    td_add_string(args, "tool_choice", conversation->tool_choice);
    td_add_bool(args, "parallel_tool_calls", conversation->parallel_tool_calls, true);
}

tensord_status tensord_chat(tensord_call **call, tensord_client *client,
                            const tensord_conversation *conversation,
                            const tensord_generate_options *options, tensord_error *error)
{
    static const tensord_generate_options defaults = TENSORD_CHAT_DEFAULTS;
    tensord_generate_options given = defaults;
    tensord_conversation said;

    *call = NULL;
    TD_CLIENT_TRY(td_copy_options(&given, sizeof given, options, error));
    TD_CLIENT_TRY(td_read_conversation(&said, conversation, error));

    td_record args = start_reply(client, "chat", &given, &defaults);
    td_add_conversation(&args, &said);
    add_tool_choice(&args, &said);
    return td_client_send(call, client, error);
}
