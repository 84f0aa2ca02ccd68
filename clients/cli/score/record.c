// Writes the records of `tensorctl score`, and reads their totals back.
#include "clients/cli/score/record.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "clients/cli/json_text.h"
#include "clients/cli/output.h"
#include "proto/core/alloc.h"

#define STAMP_DIGITS 12
#define MOST_PAIR_SIZE (2 * TD_JSON_NUMBER_SIZE + 8) // with its brackets and commas
#define LINE_KEY "\"line\": "
#define COUNT_KEY "\"count\": "
#define TOTAL_KEY ", \"total\": "
#define ERROR_KEY "\"error\": "
#define ENDING "}}\n"

static td_text text_of(const char *string)
{
    return (td_text){string ? string : "", string ? strlen(string) : 0};
}

// A setting at its default adds nothing, so that a new one leaves earlier stamps as they were.
static void add_text(td_buffer *settings, const char *name, td_text value)
{
    if (value.size > 0) {
        td_write(settings, name);
        td_write_minimal_string(settings, value);
    }
}

static void add_count(td_buffer *settings, const char *name, uint64_t value)
{
    if (value > 0) {
        td_write(settings, name);
        td_json_count(settings, value);
    }
}

bool td_record_set_model(td_record_style *style, const tensord_value *model)
{
    add_text(&style->model, "source", td_text_of(tensord_value_find(model, "source")));
    add_text(&style->model, "dtype", td_text_of(tensord_value_find(model, "dtype")));
    add_count(&style->model, "parameters",
              tensord_value_integer(tensord_value_find(model, "parameters")));

    td_write(&style->fingerprint, TD_FINGERPRINT_KEY);
    td_write_string(&style->fingerprint, td_text_of(tensord_value_find(model, "fingerprint")));
    td_write(&style->fingerprint, ", ");
    return !style->model.failed && !style->fingerprint.failed;
}

bool td_record_stamp(td_record_style *style, const td_corpus_options *corpus,
                     const tensord_score_options *options)
{
    td_buffer settings = {0};

    td_buffer_append(&settings, style->model.data, style->model.size);
    add_count(&settings, "format", corpus->format);
    add_text(&settings, "field", text_of(corpus->field));
    add_text(&settings, "context_field", text_of(corpus->context_field));
    add_text(&settings, "context", (td_text){options->context.text, options->context.count});
    add_count(&settings, "bos", options->bos);
    add_count(&settings, "no_special", !options->special);
    add_count(&settings, "no_add_special_tokens", !options->add_special_tokens);
    add_count(&settings, "stride", options->stride);
    add_count(&settings, "top_logprobs", options->top_logprobs);
    add_count(&settings, "stats", options->stats);
    add_count(&settings, "per_token", style->per_token);
    add_count(&settings, "line_numbers", style->line_numbers);

    td_write_minimal_string(&style->stamp, text_of(corpus->into));
    td_write(&style->stamp, ": {\"settings\": ");
    td_json_digest(&style->stamp, (td_text){settings.data, settings.size}, STAMP_DIGITS);
    td_write(&style->stamp, ", ");
    style->stamp.failed |= settings.failed;
    td_buffer_free(&settings);
    return !style->stamp.failed;
}

void td_record_style_free(td_record_style *style)
{
    td_buffer_free(&style->model);
    td_buffer_free(&style->fingerprint);
    td_buffer_free(&style->stamp);
}

static void write_opening(td_buffer *out, td_text fields, const td_record_style *style)
{
    if (fields.size > 0) {
        td_buffer_append(out, fields.data, fields.size);
    } else {
        td_write(out, "{");
    }
    td_buffer_append(out, style->stamp.data, style->stamp.size);
}

static void write_line_number(td_buffer *out, int64_t number)
{
    td_write(out, LINE_KEY);
    td_json_count(out, number);
    td_write(out, ", ");
}

void td_record_head(td_buffer *out, const td_document *document, const td_record_style *style)
{
    write_opening(out, (td_text){document->fields.data, document->fields.size}, style);
    td_buffer_append(out, style->fingerprint.data, style->fingerprint.size);
    if (style->line_numbers || document->problem) {
        write_line_number(out, document->line);
    }
    if (document->fields.size == 0 && document->copy.size > 0) {
        td_write(out, "\"input\": ");
        td_write_minimal_string(out, (td_text){document->copy.data, document->copy.size});
        td_write(out, ", ");
    }
}

void td_record_first_head(td_buffer *out, const td_document *document, const td_record_style *style)
{
    const bool was_bad = document->problem || document->is_loose;

    write_opening(out, (td_text){document->fields.data, was_bad ? 0 : document->fields.size},
                  style);
    if (style->line_numbers || was_bad) {
        write_line_number(out, document->line);
    }
}

// Writes one token's item of a list, and returns the new end.
typedef char *item_writer(char *at, const tensord_result *result, size_t index);

static char *put_token(char *at, const tensord_result *result, size_t index)
{
    return td_json_put_count(at, result->tokens[index]);
}

static char *put_offset(char *at, const tensord_result *result, size_t index)
{
    *at++ = '[';
    at = td_json_put_count(at, result->offsets[index].start);
    *at++ = ',';
    at = td_json_put_count(at, result->offsets[index].end);
    *at++ = ']';
    return at;
}

static char *put_logprob(char *at, const tensord_result *result, size_t index)
{
    return td_json_put_real(at, result->logprobs[index]);
}

static char *put_top(char *at, const tensord_result *result, size_t index)
{
    const tensord_token_value *top = result->top_logprobs + index * result->top_count;
    size_t count = 0;

    for (; count < result->top_count && top[count].id >= 0; count++) {
        *at++ = count == 0 ? '[' : ',';
        *at++ = '[';
        at = td_json_put_count(at, top[count].id);
        *at++ = ',';
        at = td_json_put_real(at, top[count].value);
        *at++ = ']';
    }
    return stpcpy(at, count > 0 ? "]" : "null");
}

static char *put_rank(char *at, const tensord_result *result, size_t index)
{
    const int32_t rank = result->rank[index];
    return rank > 0 ? td_json_put_count(at, rank) : stpcpy(at, "null");
}

static char *put_entropy(char *at, const tensord_result *result, size_t index)
{
    return td_json_put_real(at, result->entropy[index]);
}

static char *put_variance(char *at, const tensord_result *result, size_t index)
{
    return td_json_put_real(at, result->variance[index]);
}

static void write_items(td_buffer *out, const tensord_result *result, item_writer *put)
{
    const size_t room = (result->top_count + 1) * MOST_PAIR_SIZE; // for any item

    for (size_t i = 0; i < result->token_count && !out->failed; i++) {
        if (out->capacity - out->size < room &&
            !td_reserve(&out->data, &out->capacity, out->size + room, 1)) {
            out->failed = true;
            return;
        }
        char *at = out->data + out->size;
        *at = ',';
        out->size = (size_t)(put(at + (i > 0), result, i) - out->data);
    }
}

static void write_lists(td_buffer *out, const tensord_result *result)
{
    const struct {
        const char *opening;
        const void *values;
        item_writer *put;
    } lists[] = {
        {", \"tokens\": [", result->tokens, put_token},
        {", \"offsets\": [", result->offsets, put_offset},
        {", \"logprobs\": [", result->logprobs, put_logprob},
        {", \"top_logprobs\": [", result->top_logprobs, put_top},
        {", \"rank\": [", result->rank, put_rank},
        {", \"entropy\": [", result->entropy, put_entropy},
        {", \"variance\": [", result->variance, put_variance},
    };

    for (size_t i = 0; i < TD_COUNT(lists); i++) {
        if (lists[i].values) {
            td_write(out, lists[i].opening);
            write_items(out, result, lists[i].put);
            td_write(out, "]");
        }
    }
}

void td_record_scores(td_buffer *out, const tensord_result *result, const td_record_style *style)
{
    td_write(out, COUNT_KEY);
    td_json_count(out, result->count);
    td_write(out, TOTAL_KEY);
    td_json_real(out, result->total);
    td_write(out, ", \"perplexity\": ");
    td_json_real(out, result->perplexity > 0 ? result->perplexity : NAN);
    if (style->per_token) {
        write_lists(out, result);
    }
    td_write(out, ENDING);
}

void td_record_error(td_buffer *out, const char *message)
{
    td_write(out, ERROR_KEY);
    td_write_minimal_string(out, text_of(message));
    td_write(out, ENDING);
}

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

bool td_record_is_bad_line(td_text tail, int64_t number)
{
    char *rest;

    return starts_with(tail.data, LINE_KEY) &&
           strtoll(tail.data + strlen(LINE_KEY), &rest, 10) == number &&
           !starts_with(rest, ", " COUNT_KEY);
}

bool td_record_add_totals(td_score_totals *totals, td_text tail)
{
    char *rest;

    // After a power cut, blocks that never reached the disk may read as NULs.
    if (tail.size < strlen(ENDING) || strlen(tail.data) != tail.size ||
        !starts_with(tail.data + tail.size - strlen(ENDING), ENDING)) {
        return false;
    }
    if (starts_with(tail.data, ERROR_KEY)) {
        totals->bad++;
        return true;
    }
    if (!starts_with(tail.data, COUNT_KEY)) {
        return false;
    }
    const long long count = strtoll(tail.data + strlen(COUNT_KEY), &rest, 10);
    if (count < 0 || count > UINT32_MAX || !starts_with(rest, TOTAL_KEY)) {
        return false;
    }
    rest += strlen(TOTAL_KEY);
    totals->scored++;
    totals->count += count;
    totals->total += starts_with(rest, "null") ? NAN : strtod(rest, NULL);
    return true;
}
