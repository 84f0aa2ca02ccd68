// The daemon's own methods and the models', with their parameters.
#include "server/rpc/methods.h"

#include "proto/wire/message.h"
#include "server/rpc/info.h"
#include "server/rpc/op_list.h"
#include "server/rpc/results.h"
#include "server/rpc/tensor_methods.h"
#include "server/rpc/vector_methods.h"

#define MAX_TOKENS_HELP "the most tokens to generate"
#define TOP_K_HELP "keep this many of the likeliest tokens; 0 keeps all"
#define TOP_LOGPROBS_HELP "also return this many of the likeliest tokens at each position"

static const td_param auth_params[] = {
    TD_PARAM_TEXT(td_request, token, .required = true, .help = "a line of the token file"),
};

static const td_param cancel_params[] = {
    TD_PARAM_ID(td_request, id, .required = true, .help = "a call on this connection"),
};

static const td_param info_params[] = {
    TD_PARAM_BOOL(td_request, plan, .help = "also give the kernels that run each model's ops"),
};

static const td_param load_params[] = {
    TD_PARAM_TEXT(td_load, name, .help = "what calls will name it; else the last part of source"),
    TD_PARAM_TEXT(td_load, source, .required = true,
                  .help =
                      "a checkpoint folder, a GGUF file or a pulled hub id, within --allow-load"),
    TD_PARAM_INT(td_load, max_context, .min = 0, .max = INT32_MAX,
                 .help = "caps its context; 0 sets no cap beyond the daemon's"),
    TD_PARAM_CHOICE(td_load, quantize, .choices = td_quantization_names,
                    .help = "the bits of its matrices; default is the daemon's setting"),
    TD_PARAM_TEXT(td_load, chat_template,
                  .help = "replaces the checkpoint's: a file within --allow-load, or the template"),
    TD_PARAM_BOOL(td_load, replace, .help = "take the place of a model of that name, with no gap"),
};

static const td_param unload_params[] = {
    TD_PARAM_TEXT(td_unload, name, .required = true, .help = "a name or a source that info lists"),
};

static const td_param tokenize_params[] = {
    TD_PARAM_TEXT(td_tokenize, text, .help = "UTF-8 text, unless there are messages"),
    TD_PARAM_BOOL(td_tokenize, special, .fallback = true, .help = TD_SPECIAL_HELP),
    TD_PARAM_BOOL(td_tokenize, add_special_tokens, .fallback = true, .help = TD_ADD_SPECIAL_HELP),
};

static const td_param generate_params[] = {
    TD_PARAM_PROMPT(td_generate, prompt, .help = "what to continue; else the start token"),
    TD_PARAM_INT(td_generate, max_tokens, .min = 0, .max = TD_NO_MAX, .fallback = 128,
                 .help = MAX_TOKENS_HELP),
    TD_PARAM_INT(td_generate, top_k, .min = 0, .max = TD_NO_MAX, .help = TOP_K_HELP),
};

static const td_param chat_params[] = {
    TD_PARAM_INT(td_generate, max_tokens, .min = 0, .max = TD_NO_MAX, .fallback = TD_UNTIL_THE_END,
                 .help = MAX_TOKENS_HELP),
    TD_PARAM_INT(td_generate, top_k, .min = 0, .max = TD_NO_MAX, .fallback = TD_MODEL_DEFAULT,
                 .help = TOP_K_HELP),
};

static const td_param reply_params[] = {
    TD_PARAM_TOKEN_VALUES(td_generate, logit_bias, .max_items = TD_MAX_LOGIT_BIASES,
                          .help = "[id, value] pairs to add to the logits; -inf bans an id"),
    TD_PARAM_SEED(td_generate, seed, .help = "repeats an earlier sample; else one is chosen"),
    TD_PARAM_BOOL(td_generate, logprobs, .help = "also return each token's log-probability"),
    TD_PARAM_INT(td_generate, top_logprobs, .min = 0, .max = TD_MAX_TOP_LOGPROBS,
                 .help = TOP_LOGPROBS_HELP),
    TD_PARAM_BOOL(td_generate, stream, .help = "send chunk notifications before the response"),
};

static const td_param score_params[] = {
    TD_PARAM_PROMPT(td_score, prompt, .help = "what to score, unless there are messages"),
    TD_PARAM_PROMPT(td_score, context, .help = "precedes the prompt, and is not scored"),
    TD_PARAM_BOOL(td_score, bos, .help = "put the start token before both"),
    TD_PARAM_INT(td_score, stride, .min = 0, .max = TD_NO_MAX,
                 .help = "how far the window moves over a long text; 0 is half the window"),
    TD_PARAM_INT(td_score, top_logprobs, .min = 0, .max = TD_MAX_TOP_LOGPROBS,
                 .help = TOP_LOGPROBS_HELP),
    TD_PARAM_CHOICES(td_score, stats, .choices = td_stat_names,
                     .help = "also return a list under each of these names"),
    TD_PARAM_BOOL(td_score, packed, .help = "return each list as the bytes of its numbers"),
    TD_PARAM_BOOL(td_score, special, .fallback = true, .help = TD_SPECIAL_HELP),
    TD_PARAM_BOOL(td_score, add_special_tokens, .fallback = true, .help = TD_ADD_SPECIAL_HELP),
};

static td_status check_tokenize(td_request *request, td_error *error)
{
    const td_job *job = &request->spec.job;

    return td_check_text_or_messages(&job->conversation, "text", job->tokenize.text.data != NULL,
                                     job->tokenize.special ? NULL : "special", error);
}

static td_status check_score(td_request *request, td_error *error)
{
    const td_score *call = &request->spec.job.score;
    const char *unfit = call->context.form != TD_PROMPT_NONE ? "context"
                        : call->bos                          ? "bos"
                        : !call->special                     ? "special"
                                                             : NULL;

    return td_check_text_or_messages(&request->spec.job.conversation, "prompt",
                                     call->prompt.form != TD_PROMPT_NONE, unfit, error);
}

static td_status answer_ping(td_buffer *out, const td_request *request, td_error *error)
{
    (void)request;
    (void)error;
    td_pack_string(out, "pong");
    return TD_OK;
}

static td_status answer_auth(td_buffer *out, const td_request *request, td_error *error)
{
    const td_token_file *tokens = &request->server->token_file;
    size_t number;

    if (tokens->count > 0) {
        TD_TRY(td_token_find(&number, tokens, request->token, error));
        TD_TRY(td_connection_identify(request->connection, td_identity_of_token(number), error));
    }
    td_pack_nil(out);
    return TD_OK;
}

static td_status answer_info(td_buffer *out, const td_request *request, td_error *error)
{
    (void)error;
    td_pack_info(out, request->server, request->plan);
    return TD_OK;
}

static td_status answer_cancel(td_buffer *out, const td_request *request, td_error *error)
{
    td_call *call = td_caller_find(&request->connection->caller, request->id);

    (void)error;
    td_pack_bool(out, call && td_call_stop(call, TD_CANCELLED));
    return TD_OK;
}

static td_status answer_describe(td_buffer *out, const td_request *request, td_error *error);

// clang-format off
#define TAKES(rows) {{TD_TABLE(rows, 0), TD_CALL_TABLE}}
#define TAKES_CHANGE(rows, member) {{TD_TABLE(rows, offsetof(td_request, spec.job.member)), \
                                     TD_CALL_TABLE}}
#define TAKES_JOB(rows, member) {{TD_JOB_TABLE,                                            \
                                  TD_TABLE(rows, offsetof(td_request, spec.job.member)), \
                                  TD_CALL_TABLE}}
#define GENERATE_TABLE(rows) TD_TABLE(rows, offsetof(td_request, spec.job.generate))
#define TAKES_GENERATE {{TD_JOB_TABLE,                           \
                         GENERATE_TABLE(generate_params),        \
                         GENERATE_TABLE(reply_params),           \
                         GENERATE_TABLE(td_continuation_params), \
                         GENERATE_TABLE(td_sampling_params),     \
                         GENERATE_TABLE(td_constraint_params),   \
                         TD_STEERING_TABLE,                      \
                         TD_CALL_TABLE}}
#define CONVERSATION_TABLE(rows) TD_TABLE(rows, offsetof(td_request, spec.job.conversation))
#define TAKES_CHAT {{TD_JOB_TABLE,                                \
                     CONVERSATION_TABLE(td_conversation_params),  \
                     CONVERSATION_TABLE(td_tool_choice_params),   \
                     GENERATE_TABLE(chat_params),                 \
                     GENERATE_TABLE(reply_params),                \
                     GENERATE_TABLE(td_chat_sampling_params),     \
                     GENERATE_TABLE(td_sampling_params),          \
                     GENERATE_TABLE(td_constraint_params),        \
                     TD_STEERING_TABLE,                           \
                     TD_CALL_TABLE}}
#define TAKES_TOKENIZE {{TD_JOB_TABLE,                                                        \
                         TD_TABLE(tokenize_params, offsetof(td_request, spec.job.tokenize)), \
                         CONVERSATION_TABLE(td_conversation_params),                         \
                         CONVERSATION_TABLE(td_generation_prompt_params),                    \
                         TD_CALL_TABLE}}
#define TAKES_SCORE {{TD_JOB_TABLE,                                                  \
                      TD_TABLE(score_params, offsetof(td_request, spec.job.score)), \
                      TD_STEERING_TABLE,                                            \
                      CONVERSATION_TABLE(td_conversation_params),                   \
                      TD_CALL_TABLE}}
// clang-format on

static const td_method methods[] = {
    {"ping", "answers \"pong\"", TD_TAKES_NOTHING, .answer = answer_ping},
    {"auth", "shows the token, where the daemon has one", TAKES(auth_params), .answer = answer_auth,
     .before_auth = true},
    {"info", "the version, devices, models, limits and counters", TAKES(info_params),
     .answer = answer_info},
    {"describe", "every method and op, with its parameters", TD_TAKES_NOTHING,
     .answer = answer_describe},
    {"cancel", "ends a call, and says whether it was still open", TAKES(cancel_params),
     .answer = answer_cancel, .as_notification = true},
    {"list_models", "the models that calls can name, with those of the model folders",
     TD_TAKES_NOTHING, .job = TD_JOB_LIST},
    {"load", "serves another model", TAKES_CHANGE(load_params, load), .job = TD_JOB_LOAD},
    {"unload", "stops serving a model, and frees its memory", TAKES_CHANGE(unload_params, unload),
     .job = TD_JOB_UNLOAD},
    {"tokenize", "turns text or a conversation into token ids", TAKES_TOKENIZE,
     .job = TD_JOB_TOKENIZE, .fill_job = check_tokenize},
    {"detokenize", "turns token ids into text", TAKES_JOB(td_detokenize_params, detokenize),
     .job = TD_JOB_DETOKENIZE},
    {"generate", "continues a prompt", TAKES_GENERATE, .job = TD_JOB_GENERATE},
    {"chat", "gives the assistant's next turn in a conversation", TAKES_CHAT, .job = TD_JOB_CHAT},
    {"score", "the log-probability of each token of a prompt", TAKES_SCORE, .job = TD_JOB_SCORE,
     .fill_job = check_score},
};

static const td_method_table own_methods = {methods, TD_COUNT(methods)};
static const td_method_table *const tables[] = {&own_methods, &td_vector_methods,
                                                &td_tensor_methods};

static size_t method_count(void)
{
    size_t count = 0;

    for (size_t i = 0; i < TD_COUNT(tables); i++) {
        count += tables[i]->count;
    }
    return count;
}

static const td_method *method_at(size_t index)
{
    const td_method_table *const *table = tables;

    for (; table + 1 < tables + TD_COUNT(tables) && index >= (*table)->count; table++) {
        index -= (*table)->count;
    }
    return &(*table)->rows[index];
}

static td_status answer_describe(td_buffer *out, const td_request *request, td_error *error)
{
    td_record description = td_pack_record(out);

    (void)request;
    (void)error;
    td_pack_array(td_pack_key(&description, "methods"), method_count());
    for (size_t i = 0; i < method_count(); i++) {
        const td_method *method = method_at(i);
        td_record fields = td_pack_record(out);
        td_pack_string(td_pack_key(&fields, "name"), method->name);
        td_pack_string(td_pack_key(&fields, "help"), method->help);
        td_params_describe(td_pack_key(&fields, "params"), &method->signature);
    }
    td_pack_ops(td_pack_key(&description, "ops"));
    return TD_OK;
}

const td_method *td_method_named(td_text name)
{
    for (size_t i = 0; i < method_count(); i++) {
        if (td_text_equals(name, method_at(i)->name)) {
            return method_at(i);
        }
    }
    return NULL;
}
