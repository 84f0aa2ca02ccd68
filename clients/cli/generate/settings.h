// The flags that generate and chat share.
#ifndef TD_CLI_GENERATE_SETTINGS_H
#define TD_CLI_GENERATE_SETTINGS_H

#include "clients/cli/connect.h"
#include "clients/cli/flags.h"
#include "clients/cli/input.h"
#include "clients/cli/inspect/steering.h"

// The command sets the defaults of the first three, and zeroes the rest.
typedef struct {
    tensord_connect_options connection;
    tensord_generate_options options;
    td_input input;

    td_strings stops;
    td_strings stop_ids;
    td_strings biases;
    td_strings choices;
    td_steering_flags steering;
    bool keeps_special;
    bool waits; // for the whole reply
    bool json;
    bool quiet;

    // What the options point into.
    int32_t *stop_id_values;
    tensord_token_value *bias_values;
    td_buffer schema;
} td_reply_settings;

// clang-format off
#define TD_REPLY_FLAGS(given)                                                                      \
    {"stop", "TEXT", "Stop before this text; may be repeated", .strings = &(given).stops},         \
    {"stop-token-ids", "IDS", "Stop at any of these tokens, such as 13,198",                       \
     .strings = &(given).stop_ids},                                                                \
    {"min-tokens", "N", "Let nothing stop the first N tokens",                                     \
     .count = &(given).options.min_tokens},                                                        \
    {"include-stop-str-in-output", NULL, "Print the text or the token that stopped it",            \
     .on = &(given).options.include_stop_str_in_output},                                           \
    {"skip-special-tokens", NULL, "Print no special token",                                        \
     .on = &(given).options.skip_special_tokens},                                                  \
    {"no-skip-special-tokens", NULL, "Print end tokens too", .on = &(given).keeps_special},        \
    {"ignore-eos", NULL, "Go on past the end token", .on = &(given).options.ignore_eos},           \
    {"json-schema", "FILE", "Hold the reply to a JSON schema: a file, or the JSON itself",         \
     .string = &(given).options.json_schema},                                                      \
    {"regex", "PATTERN", "Hold the reply to a regular expression",                                 \
     .string = &(given).options.regex},                                                            \
    {"choice", "TEXT", "Hold the reply to one of these; may be repeated",                          \
     .strings = &(given).choices},                                                                 \
    {"top-k", "N", "Sample from the N likeliest tokens", .count = &(given).options.top_k},         \
    {"top-p", "X", "Sample from the likeliest tokens that add up to X",                            \
     .real = &(given).options.top_p},                                                              \
    {"min-p", "X", "Drop tokens less than X times as likely as the best",                          \
     .real = &(given).options.min_p},                                                              \
    {"repetition-penalty", "X", "Above 1, discourage tokens seen before",                          \
     .real = &(given).options.repetition_penalty},                                                 \
    {"frequency-penalty", "X", "Lower a token's logit by X for each use",                          \
     .real = &(given).options.frequency_penalty},                                                  \
    {"presence-penalty", "X", "Lower a token's logit by X once it is used",                        \
     .real = &(given).options.presence_penalty},                                                   \
    {"logit-bias", "ID=X", "Add X to a token's logit; -inf bans it; may be repeated",              \
     .strings = &(given).biases},                                                                  \
    TD_STEERING_FLAGS((given).steering),                                                           \
    {"seed", "N", "Make the sampling repeatable", 's', .on = &(given).options.has_seed,            \
     .count = (int64_t *)&(given).options.seed},                                                   \
    {"logprobs", NULL, "Add each token's log-probability; implies --json",                         \
     .on = &(given).options.logprobs},                                                             \
    {"top-logprobs", "N", "Add the N best candidates at each step; implies --json",                \
     .count = &(given).options.top_logprobs},                                                      \
    {"json", NULL, "Print the whole result as JSON, at the end", .on = &(given).json},             \
    {"no-stream", NULL, "Print the text at the end", .on = &(given).waits},                        \
    {"quiet", NULL, "Leave out the speed", 'q', .on = &(given).quiet},                             \
    {"timeout-ms", "N", "Give up after N milliseconds", .count = &(given).options.timeout_ms},     \
    TD_CONNECT_FLAGS((given).connection)
// clang-format on

// Completes the options, once the flags are parsed. Free the settings even if this fails.
td_status td_reply_settings_prepare(td_reply_settings *given, td_error *error);
void td_reply_settings_free(td_reply_settings *given);

// Ends `text` with a NUL. The caller frees `*ids`, even after a failure.
td_status td_parse_ids(int32_t **ids, size_t *count, td_buffer *text, const char *advice,
                       td_error *error);

// `*json` is a flag's value, or NULL. Unless it is JSON itself, it names a file, which is read into
// `text` and takes its place.
td_status td_read_json_flag(const char **json, td_buffer *text, const char *flag, td_error *error);

#endif
