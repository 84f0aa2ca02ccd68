// The rows of the shared tables, and a check across rows.
#include "server/params/shared_params.h"

const td_param td_call_params[] = {
    TD_PARAM_REAL(td_call_spec, timeout_ms, .min = 0, .max = TD_NO_MAX,
                  .help = "fail with deadline_exceeded after this long; 0 is never"),
};

const td_param td_job_params[] = {
    TD_PARAM_TEXT(td_job, model, .help = "a name that info lists; else the first that can"),
    TD_PARAM_TEXT(td_job, cache_salt, .max = TD_MAX_SALT_BYTES,
                  .help = "share the prefix cache only with calls that give the same salt"),
};

const td_param td_steering_params[] = {
    TD_PARAM_STEERING(td_job, steering,
                      .help = "{layer, vector, scale}: adds scale * vector to that hidden state"),
};

const td_param td_detokenize_params[] = {
    TD_PARAM_TOKENS(td_detokenize, tokens, .required = true, .help = "token ids"),
};

static const char *const truncate_choices[] = {
    [TD_TRUNCATE_NONE] = "none",
    [TD_TRUNCATE_LEFT] = "left",
    NULL,
};

// The settings that a checkpoint may have defaults for. `one` and `zero` stand for those that
// leave the distribution as it is.
#define SHAPING_PARAMS(one, zero)                                                                  \
    TD_PARAM_REAL(td_generate, temperature, .min = 0, .max = TD_NO_MAX, .fallback = (one),         \
                  .help = "divides the logits; 0 is greedy"),                                      \
        TD_PARAM_REAL(td_generate, top_p, .min = 0, .max = 1, .fallback = (one),                   \
                      .help = "keep the likeliest tokens that add up to this probability"),        \
        TD_PARAM_REAL(td_generate, min_p, .min = 0, .max = 1, .fallback = (zero),                  \
                      .help =                                                                      \
                          "keep tokens with at least this share of the best one's probability"),   \
        TD_PARAM_REAL(td_generate, repetition_penalty, .min = 0, .above_min = true,                \
                      .max = TD_NO_MAX, .fallback = (one),                                         \
                      .help = "weakens tokens that are in the prompt or the reply")

const td_param td_chat_sampling_params[] = {
    SHAPING_PARAMS(TD_MODEL_DEFAULT, TD_MODEL_DEFAULT),
};

const td_param td_sampling_params[] = {
    TD_PARAM_REAL(td_generate, frequency_penalty, .min = -TD_NO_MAX, .max = TD_NO_MAX,
                  .help = "taken from a logit for each time that its token is in the reply"),
    TD_PARAM_REAL(td_generate, presence_penalty, .min = -TD_NO_MAX, .max = TD_NO_MAX,
                  .help = "taken from a logit if its token is in the reply"),
    TD_PARAM_TEXTS(td_generate, stop, .max_items = TD_MAX_STOPS, .max = TD_MAX_STOP_BYTES,
                   .skips_empty = true, .help = "end the text before the first of these"),
    TD_PARAM_TOKENS(td_generate, stop_token_ids, .max_items = TD_MAX_STOP_TOKENS,
                    .help = "end the reply at any of these tokens"),
    TD_PARAM_INT(td_generate, min_tokens, .min = 0, .max = TD_NO_MAX,
                 .help = "generate this many tokens before anything may stop the reply"),
    TD_PARAM_BOOL(td_generate, include_stop_str_in_output,
                  .help = "keep the stop string or the stop token in the text"),
    TD_PARAM_OPTIONAL_BOOL(
        td_generate, skip_special_tokens,
        .help = "leave all special tokens out of the text, or none; else end tokens"),
    TD_PARAM_BOOL(td_generate, ignore_eos, .help = "go on past the end token"),
};

const td_param td_continuation_params[] = {
    SHAPING_PARAMS(1, 0),
    TD_PARAM_CHOICE(td_generate, truncate, .choices = truncate_choices,
                    .help = "left drops the start of the prompt, to leave room for max_tokens"),
    TD_PARAM_BOOL(td_generate, special, .fallback = true, .help = TD_SPECIAL_HELP),
    TD_PARAM_BOOL(td_generate, add_special_tokens, .fallback = true, .help = TD_ADD_SPECIAL_HELP),
};

const td_param td_constraint_params[] = {
    TD_PARAM_SCHEMA(td_generate, json_schema, .help = "the reply is JSON that is valid by this"),
    TD_PARAM_TEXT(td_generate, regex, .help = "the whole reply matches this regular expression"),
    TD_PARAM_TEXTS(td_generate, choice, .help = "the reply is one of these"),
};

const td_param td_conversation_params[] = {
    TD_PARAM_JSON(td_conversation, messages, .help = "a conversation, as OpenAI's chat takes it"),
    TD_PARAM_JSON(td_conversation, tools, .help = "the functions that the model may call"),
    TD_PARAM_JSON(td_conversation, chat_template_kwargs,
                  .help = "more variables for the chat template, such as enable_thinking"),
};

const td_param td_tool_choice_params[] = {
    TD_PARAM_JSON(td_conversation, tool_choice,
                  .help = "auto, none, required, or {type: function, function: {name}}"),
    TD_PARAM_OPTIONAL_BOOL(td_conversation, parallel_tool_calls,
                           .help = "false ends the reply after its first call"),
};

const td_param td_generation_prompt_params[] = {
    TD_PARAM_OPTIONAL_BOOL(td_conversation, add_generation_prompt,
                           .help = "false leaves out the start of the assistant's turn"),
};

const td_param td_embed_params[] = {
    TD_PARAM_OPTIONAL_BOOL(td_embed, normalize,
                           .help = "scale each vector to length 1, or not; else as the model says"),
    TD_PARAM_INT(td_embed, dimensions, .min = 0, .max = TD_NO_MAX,
                 .help = "keep this many leading values of each vector; 0 keeps the model's"),
    TD_PARAM_TEXT(td_embed, prompt_name,
                  .help = "the model's prompt to put before each text, such as query"),
    TD_PARAM_BOOL(td_embed, truncate, .help = "cut an input that is too long; else it is refused"),
};

const td_param td_rerank_params[] = {
    TD_PARAM_INT(td_rerank, top_n, .min = 0, .max = TD_NO_MAX,
                 .help = "return only this many of the best; 0 returns all"),
    TD_PARAM_BOOL(td_rerank, raw_scores, .help = "return logits, without the model's sigmoid"),
    TD_PARAM_BOOL(td_rerank, truncate, .help = "cut a pair that is too long; else it is refused"),
};

td_status td_check_text_or_messages(const td_conversation *given, const char *text, bool has_text,
                                    const char *unfit, td_error *error)
{
    const char *lacks_messages = given->tools.data                    ? "tools"
                                 : given->chat_template_kwargs.data   ? "chat_template_kwargs"
                                 : given->add_generation_prompt.given ? "add_generation_prompt"
                                                                      : NULL;

    if (given->messages.data) {
        return has_text || unfit
                   ? td_fail(error, TD_INVALID_ARGUMENT, "%s cannot be used with messages",
                             has_text ? text : unfit)
                   : TD_OK;
    }
    if (!has_text) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is required, or else messages", text);
    }
    return lacks_messages ? td_fail(error, TD_INVALID_ARGUMENT, "%s needs messages, in place of %s",
                                    lacks_messages, text)
                          : TD_OK;
}
