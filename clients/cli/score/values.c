// Writes the scores of a record, and reads their totals back.
#include "clients/cli/score/values.h"

#include <math.h>
#include <stdlib.h>

#include "clients/cli/bulk/record.h"
#include "clients/cli/json_text.h"
#include "clients/cli/output.h"

#define MOST_PAIR_SIZE (2 * TD_NUMBER_ROOM + 8) // with its brackets and commas
#define COUNT_KEY "\"count\": "
#define TOTAL_KEY ", \"total\": "

// Writes one token's item of a list, and returns the new end.
typedef char *item_writer(char *at, const tensord_result *result, size_t index);

static char *put_token(char *at, const tensord_result *result, size_t index)
{
    return td_put_count(at, result->tokens[index]);
}

static char *put_offset(char *at, const tensord_result *result, size_t index)
{
    *at++ = '[';
    at = td_put_count(at, result->offsets[index].start);
    *at++ = ',';
    at = td_put_count(at, result->offsets[index].end);
    *at++ = ']';
    return at;
}

static char *put_logprob(char *at, const tensord_result *result, size_t index)
{
    return td_put_real(at, result->logprobs[index]);
}

static char *put_top(char *at, const tensord_result *result, size_t index)
{
    const tensord_token_value *top = result->top_logprobs + index * result->top_count;
    size_t count = 0;

    for (; count < result->top_count && top[count].id >= 0; count++) {
        *at++ = count == 0 ? '[' : ',';
        *at++ = '[';
        at = td_put_count(at, top[count].id);
        *at++ = ',';
        at = td_put_real(at, top[count].value);
        *at++ = ']';
    }
    return stpcpy(at, count > 0 ? "]" : "null");
}

static char *put_rank(char *at, const tensord_result *result, size_t index)
{
    const int32_t rank = result->rank[index];
    return rank > 0 ? td_put_count(at, rank) : stpcpy(at, "null");
}

static char *put_entropy(char *at, const tensord_result *result, size_t index)
{
    return td_put_real(at, result->entropy[index]);
}

static char *put_variance(char *at, const tensord_result *result, size_t index)
{
    return td_put_real(at, result->variance[index]);
}

static void write_items(td_buffer *out, const tensord_result *result, item_writer *put)
{
    const size_t room = (result->top_count + 1) * MOST_PAIR_SIZE; // for any item

    for (size_t i = 0; i < result->token_count && td_buffer_reserve(out, room); i++) {
        char *at = td_buffer_end(out);

        *at = ',';
        td_buffer_end_at(out, put(at + (i > 0), result, i));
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

void td_write_scores(td_buffer *out, const tensord_result *result, bool per_token)
{
    td_write(out, COUNT_KEY);
    td_write_count(out, result->count);
    td_write(out, TOTAL_KEY);
    td_write_real(out, result->total);
    td_write(out, ", \"perplexity\": ");
    td_write_real(out, result->perplexity > 0 ? result->perplexity : NAN);
    if (per_token) {
        write_lists(out, result);
    }
    td_write(out, TD_RECORD_ENDING);
}

bool td_read_totals(td_score_totals *totals, td_text tail)
{
    char *rest;

    if (!td_starts_with(tail, td_text_from(COUNT_KEY))) {
        return false;
    }
    totals->count = strtoll(tail.data + strlen(COUNT_KEY), &rest, 10);
    if (totals->count < 0 || totals->count > UINT32_MAX ||
        strncmp(rest, TOTAL_KEY, strlen(TOTAL_KEY)) != 0) {
        return false;
    }
    rest += strlen(TOTAL_KEY);
    totals->total = *rest == 'n' ? NAN : strtod(rest, NULL);
    return true;
}
