// Tokenizes and checks the prompts of a forward job, and lays them out.
#include "engine/tensor/forward/prompts.h"

#include <stdio.h>

#include "engine/decode/prompt.h"
#include "proto/core/alloc.h"

// The lane's other clients wait while texts are tokenized, so their size has limits: for each, and
// for all of a call's.
#define TEXT_BYTES_FOR_A_POSITION 32
#define MIN_TEXT_LIMIT ((size_t)256 << 10)
#define MIN_TEXTS_LIMIT ((size_t)1 << 20)

// Of several prompts, with their padding.
#define MOST_POSITIONS ((int64_t)1 << 20)

static size_t text_limit(const td_model *model)
{
    return TD_MAX(MIN_TEXT_LIMIT, (size_t)model->shape.context * TEXT_BYTES_FOR_A_POSITION);
}

static td_status check_text_bytes(td_prompts given, const td_model *model, td_error *error)
{
    const size_t limit = TD_MAX(MIN_TEXTS_LIMIT, text_limit(model));
    size_t bytes = 0;

    for (size_t i = 0; i < given.count; i++) {
        bytes += given.items[i].text.size;
    }
    if (given.count > 1 && bytes > limit) {
        return td_fail(error, TD_TOO_LARGE,
                       "prompts have %s bytes together, and the limit is %s. Send fewer at a time",
                       td_count_text((int64_t)bytes).text, td_count_text((int64_t)limit).text);
    }
    return TD_OK;
}

static td_status encode(td_encoding *encoding, td_text text, const char *name,
                        const td_forward *forward, const td_model *model, td_error *error)
{
    const td_encode_options options = {
        .special = forward->special,
        .prefix = forward->add_special_tokens,
        .suffix = forward->add_special_tokens,
    };

    TD_TRY(td_require_text(model, error));
    if (text.size > text_limit(model)) {
        return td_fail(error, TD_TOO_LARGE,
                       "%s has %s bytes, and the limit is %s for the %s tokens that %s holds. "
                       "Shorten it, or send its token ids",
                       name, td_count_text((int64_t)text.size).text,
                       td_count_text((int64_t)text_limit(model)).text,
                       td_count_text(model->shape.context).text, model->name);
    }
    return td_tokenizer_encode(encoding, model->tokenizer, text, options, error) == TD_OK
               ? TD_OK
               : td_error_prefix(error, "%s", name);
}

static td_status check_tokens(td_tokens tokens, const char *name, size_t prompt_count,
                              const td_model *model, td_error *error)
{
    const int64_t count = (int64_t)tokens.count;

    if (count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "%s is empty, expected at least one token",
                       name);
    }
    if (count > model->shape.context) {
        return td_fail(error, TD_TOO_LARGE, "%s has %s tokens; %s holds %s. Shorten it", name,
                       td_count_text(count).text, model->name,
                       td_count_text(model->shape.context).text);
    }
    if (prompt_count > 1 && (int64_t)prompt_count * count > MOST_POSITIONS) {
        return td_fail(
            error, TD_TOO_LARGE,
            "%s has %s tokens, and %s prompts that are padded to that are past the limit "
            "of %s positions. Send fewer at a time",
            name, td_count_text(count).text, td_count_text((int64_t)prompt_count).text,
            td_count_text(MOST_POSITIONS).text);
    }
    return td_check_ids(tokens, name, model->shape.vocabulary, model, error);
}

static td_status append(td_prompt_rows *prompts, td_tokens tokens, td_error *error)
{
    const int count = (int)tokens.count;
    td_pass_start *start = &prompts->starts[prompts->count];

    if (!td_reserve(&prompts->ids, &prompts->id_capacity, prompts->rows + tokens.count,
                    sizeof(int32_t))) {
        return td_fail_memory(error);
    }
    memcpy(prompts->ids + prompts->rows, tokens.ids, tokens.count * sizeof(int32_t));
    start[1] = td_pass_start_after(*start, count);
    prompts->count++;
    prompts->rows += count;
    prompts->longest = TD_MAX(prompts->longest, count);
    return TD_OK;
}

td_status td_append_prompt_rows(td_prompt_rows *prompts, const td_prompt_rows *more,
                                td_error *error)
{
    for (int i = 0; i < more->count; i++) {
        const td_tokens tokens = {more->ids + more->starts[i].row,
                                  (size_t)td_prompt_length(more, i)};

        TD_TRY(append(prompts, tokens, error));
    }
    return TD_OK;
}

static td_status read_next(td_prompt_rows *prompts, td_prompts given, const td_forward *forward,
                           const td_model *model, td_error *error)
{
    const td_prompt *prompt = &given.items[prompts->count];
    td_tokens tokens = prompt->tokens;
    td_encoding encoding = {0};
    char name[32] = "prompt";

    if (forward->prompts.items) {
        snprintf(name, sizeof name, "prompts[%d]", prompts->count);
    }
    if (prompt->form == TD_PROMPT_TEXT) {
        TD_TRY(encode(&encoding, prompt->text, name, forward, model, error));
        tokens = (td_tokens){encoding.ids, encoding.count};
    }

    td_status status = check_tokens(tokens, name, given.count, model, error);
    status = status == TD_OK ? append(prompts, tokens, error) : status;
    td_free(encoding.ids);
    return status;
}

static td_status make_indices(td_prompt_rows *prompts, td_error *error)
{
    prompts->padded_rows = td_alloc_raw(prompts->count, prompts->longest * sizeof(int32_t));
    prompts->last_rows = td_alloc_raw(prompts->count, sizeof(int32_t));
    if (!prompts->padded_rows || !prompts->last_rows) {
        return td_fail_memory(error);
    }
    for (int i = 0; i < prompts->count; i++) {
        const int first = prompts->starts[i].row;
        const int length = td_prompt_length(prompts, i);

        for (int position = 0; position < prompts->longest; position++) {
            prompts->padded_rows[i * prompts->longest + position] =
                position < length ? first + position : prompts->rows;
        }
        prompts->last_rows[i] = first + length - 1;
    }
    return TD_OK;
}

td_status td_read_prompt_rows(td_prompt_rows *prompts, const td_forward *forward,
                              const td_model *model, td_error *error)
{
    const bool has_one = forward->prompt.form != TD_PROMPT_NONE;
    const td_prompts given = has_one ? (td_prompts){&forward->prompt, 1} : forward->prompts;

    if (has_one == (forward->prompts.items != NULL)) {
        return td_fail(error, TD_INVALID_ARGUMENT,
                       has_one ? "give prompt or prompts, and not both"
                               : "prompt is required, or else prompts");
    }
    if (given.count == 0) {
        return td_fail(error, TD_INVALID_ARGUMENT, "prompts is empty, expected at least one");
    }
    TD_TRY(check_text_bytes(given, model, error));
    prompts->starts = TD_NEW(td_pass_start, given.count + 1);
    if (!prompts->starts) {
        return td_fail_memory(error);
    }
    while ((size_t)prompts->count < given.count) {
        TD_TRY(read_next(prompts, given, forward, model, error));
    }
    return make_indices(prompts, error);
}

void td_prompt_rows_free(td_prompt_rows *prompts)
{
    td_free(prompts->ids);
    td_free(prompts->starts);
    td_free(prompts->padded_rows);
    td_free(prompts->last_rows);
    *prompts = (td_prompt_rows){0};
}
