// The fields that several routes take to generate text. What OpenAI spells as RPC does comes from
// RPC's own tables.
#ifndef TD_SERVER_HTTP_ROUTES_SETTINGS_H
#define TD_SERVER_HTTP_ROUTES_SETTINGS_H

#include "server/http/fields.h"
#include "server/params/shared_params.h"

#define TD_NOT_GIVEN (-2) // the fallback of an integer, below every range here
#define TD_MOST_CHOICES 128
#define TD_MOST_LOGPROBS 20
#define TD_NO_VERBOSITY "the models have no such setting. Ask for it in a message"

// By the names that clients use.
typedef struct {
    td_call_spec spec;

    int64_t top_k;
    msgpack_object logit_bias;
    msgpack_object seed;
    bool stream;
    msgpack_object stream_options;
    td_text prompt_cache_key;
    msgpack_object structured_outputs;

    // Those of the routes that have choices.
    int64_t max_tokens;
    int64_t max_completion_tokens;
    int64_t n;
    bool return_token_ids;
    msgpack_object response_format;
} td_settings;

extern const td_param td_settings_params[7];
extern const td_param td_choices_params[5];

// The tables for a struct that starts with a td_settings, without td_choices_params.
#define TD_SETTINGS_TABLES                                                                         \
    TD_TABLE(td_job_params, offsetof(td_settings, spec.job)), TD_TABLE(td_settings_params, 0),     \
        TD_TABLE(td_sampling_params, offsetof(td_settings, spec.job.generate)),                    \
        TD_TABLE(td_call_params, offsetof(td_settings, spec))

extern const td_unused_field td_unused_openai_fields[];
extern const td_field_alias td_generation_aliases[];

// Fills the first part of the request's td_generation, but for its prompts. On any thread.
td_status td_apply_settings(td_http_request *request, const td_settings *given, td_error *error);

// The same for a chat, with its one prompt.
td_status td_apply_chat_settings(td_http_request *request, td_settings *given, td_error *error);

// `effort` has no data if it is absent. `name` is its field's.
td_status td_apply_reasoning_effort(td_http_request *request, const char *name, td_text effort,
                                    td_error *error);

#endif
