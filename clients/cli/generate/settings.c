// Turns the text of those flags into options.
#include "clients/cli/generate/settings.h"

#include <stdlib.h>
#include <string.h>

#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define ID_SEPARATORS ", \t\r\n[]"

// Returns the end of the id that `text` starts with, or NULL if it starts with none.
static const char *parse_id(int32_t *id, const char *text)
{
    char *end;
    const long long number = strtoll(text, &end, 10);

    *id = (int32_t)number;
    return end > text && number >= 0 && number <= INT32_MAX ? end : NULL;
}

td_status td_parse_ids(int32_t **ids, size_t *count, td_buffer *text, const char *advice,
                       td_error *error)
{
    td_buffer_append(text, "", 1);
    *ids = TD_NEW(int32_t, text->size / 2);
    *count = 0;
    if (text->failed || !*ids) {
        return td_fail_memory(error);
    }

    const char *last = text->data + text->size - 1;
    for (const char *at = text->data; (at += strspn(at, ID_SEPARATORS)) < last;) {
        int32_t id;
        const char *end = parse_id(&id, at);
        if (!end || !strchr(ID_SEPARATORS, *end)) {
            return td_fail(error, TD_INVALID_ARGUMENT, "'%.*s' is not a token id; %s",
                           (int)TD_MIN(strcspn(at, ID_SEPARATORS), 40), at, advice);
        }
        (*ids)[(*count)++] = id;
        at = end;
    }
    return TD_OK;
}

static td_status parse_stop_ids(td_reply_settings *given, td_error *error)
{
    td_buffer joined = {0};

    for (size_t i = 0; i < given->stop_ids.count; i++) {
        td_write(&joined, given->stop_ids.items[i]);
        td_write(&joined, ",");
    }
    const td_status status =
        td_parse_ids(&given->stop_id_values, &given->options.stop_token_count, &joined,
                     "--stop-token-ids takes a list such as 13,198", error);
    given->options.stop_token_ids = given->stop_id_values;
    td_buffer_free(&joined);
    return status;
}

static td_status parse_bias(tensord_token_value *bias, const char *text, td_error *error)
{
    const char *equals = parse_id(&bias->id, text);

    if (equals && *equals == '=') {
        char *end;
        bias->value = strtof(equals + 1, &end);
        if (end > equals + 1 && !*end) {
            return TD_OK;
        }
    }
    return td_fail(error, TD_INVALID_ARGUMENT,
                   "--logit-bias takes ID=VALUE, such as 198=-5 or 198=-inf, not '%s'", text);
}

td_status td_read_json_flag(const char **json, td_buffer *text, const char *flag, td_error *error)
{
    if (!*json || td_is_one_of((*json)[strspn(*json, " \t\r\n")], "[{")) {
        return TD_OK;
    }
    if (td_input_read_string(text, (td_input){.file = *json}, error) != TD_OK) {
        return td_error_prefix(error, "%s", flag);
    }
    *json = text->data;
    return TD_OK;
}

td_status td_reply_settings_prepare(td_reply_settings *given, td_error *error)
{
    tensord_generate_options *options = &given->options;

    given->bias_values = TD_NEW(tensord_token_value, given->biases.count);
    if (!given->bias_values) {
        return td_fail_memory(error);
    }
    for (size_t i = 0; i < given->biases.count; i++) {
        TD_TRY(parse_bias(&given->bias_values[i], given->biases.items[i], error));
    }
    options->logit_bias = given->bias_values;
    options->logit_bias_count = given->biases.count;
    options->stop = given->stops.items;
    options->stop_count = given->stops.count;
    options->choice = given->choices.items;
    options->choice_count = given->choices.count;
    given->json = given->json || options->logprobs || options->top_logprobs > 0;
    options->stream = !given->waits && !given->json;

    if (options->skip_special_tokens && given->keeps_special) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "give --skip-special-tokens or --no-skip-special-tokens, not both");
    }
    options->has_skip_special_tokens = options->skip_special_tokens || given->keeps_special;
    TD_TRY(td_read_json_flag(&options->json_schema, &given->schema, "--json-schema", error));
    TD_TRY(td_read_steering_flags(&options->steering, &given->steering, error));
    return parse_stop_ids(given, error);
}

void td_reply_settings_free(td_reply_settings *given)
{
    td_buffer_free(&given->schema);
    td_steering_flags_free(&given->steering);
    td_free(given->stop_id_values);
    td_free(given->bias_values);
    td_free(given->stops.items);
    td_free(given->stop_ids.items);
    td_free(given->biases.items);
    td_free(given->choices.items);
}
