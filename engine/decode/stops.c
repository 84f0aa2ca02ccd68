// Applies a generate job's settings for end tokens, stop tokens and special tokens.
#include "engine/decode/stops.h"

#include "engine/decode/prompt.h"
#include "proto/core/utf8.h"

td_status td_check_stops(const td_model *model, const td_generate *call, td_error *error)
{
    const td_texts stops = call->stop;

    if (stops.count > 0 && td_require_text(model, error) != TD_OK) {
        return td_error_prefix(error, "stop");
    }
    for (size_t i = 0; i < stops.count; i++) {
        if (td_utf8_valid_prefix(stops.items[i].data, stops.items[i].size) < stops.items[i].size) {
            return td_fail(error, TD_INVALID_ARGUMENT, "stop[%zu] is not valid UTF-8", i);
        }
    }
    for (size_t i = 0; i < call->stop_token_ids.count; i++) {
        const int32_t id = call->stop_token_ids.ids[i];

        if (id < 0 || id >= model->shape.vocabulary) {
            return td_fail(error, TD_INVALID_ARGUMENT,
                           "stop_token_ids has token id %d; the vocabulary of %s is 0 to %d", id,
                           model->name, model->shape.vocabulary - 1);
        }
    }
    if (call->min_tokens > call->max_tokens) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       "min_tokens is %s, but max_tokens is only %s. Raise max_tokens",
                       td_count_text(call->min_tokens).text, td_count_text(call->max_tokens).text);
    }
    return TD_OK;
}

td_finish_reason td_finish_at(const td_model *model, const td_generate *call, int32_t id)
{
    if (!call->ignore_eos && td_model_is_end_token(model, id)) {
        return TD_FINISH_EOS;
    }
    for (size_t i = 0; i < call->stop_token_ids.count; i++) {
        if (call->stop_token_ids.ids[i] == id) {
            return TD_FINISH_STOP;
        }
    }
    return TD_FINISH_LENGTH;
}

bool td_is_in_reply_text(const td_model *model, const td_generate *call, int32_t id)
{
    const td_optional_bool skips = call->skip_special_tokens;

    if (!model->tokenizer ||
        (!call->include_stop_str_in_output && td_finish_at(model, call, id) != TD_FINISH_LENGTH)) {
        return false;
    }
    if (td_model_is_end_token(model, id)) {
        return skips.given && !skips.value;
    }
    return !(skips.given && skips.value && td_tokenizer_is_special(model->tokenizer, id));
}
