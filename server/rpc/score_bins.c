// Copies a score's arrays into bins.
#include "server/rpc/score_bins.h"

#include <math.h>

bool td_score_fits_bins(const td_result *result)
{
    return result->count * TD_MAX(result->top_count, 1) <= UINT32_MAX / sizeof(td_token_value);
}

// Of `count` items, the first `missing` are `blank`.
static void pack_bin(td_buffer *out, const void *items, size_t size, size_t count, size_t missing,
                     const void *blank)
{
    msgpack_packer packer = td_buffer_packer(out);

    msgpack_pack_bin(&packer, count * size);
    for (size_t i = 0; i < missing; i++) {
        td_buffer_append(out, blank, size);
    }
    if (count > missing) {
        td_buffer_append(out, (const char *)items + missing * size, (count - missing) * size);
    }
}

static void pack_stat(td_buffer *out, const td_result *result, td_stat stat)
{
    static const td_token_stats blank = {0, NAN, NAN};
    static const size_t offsets[] = {
        [TD_STAT_RANK] = offsetof(td_token_stats, rank),
        [TD_STAT_ENTROPY] = offsetof(td_token_stats, entropy),
        [TD_STAT_VARIANCE] = offsetof(td_token_stats, variance),
    };
    msgpack_packer packer = td_buffer_packer(out);

    msgpack_pack_bin(&packer, result->count * sizeof(float));
    for (size_t i = 0; i < result->count; i++) {
        const td_token_stats *stats = i < result->unscored ? &blank : &result->stats[i];

        td_buffer_append(out, (const char *)stats + offsets[stat], sizeof(float));
    }
}

void td_pack_score_bins(td_record *fields, const td_job *job, const char *const *stat_names)
{
    const td_result *result = &job->result;
    const size_t count = result->count;

    pack_bin(td_pack_key(fields, "tokens"), result->tokens, sizeof(int32_t), count, 0, NULL);
    pack_bin(td_pack_key(fields, "logprobs"), result->logprobs, sizeof(float), count,
             result->unscored, &(float){NAN});
    if (job->score.top_logprobs > 0) {
        pack_bin(td_pack_key(fields, "top_logprobs"), result->top, sizeof(td_token_value),
                 count * result->top_count, result->unscored * result->top_count,
                 &(td_token_value){-1, NAN});
    }
    for (td_stat stat = 0; stat_names[stat]; stat++) {
        if (job->score.stats >> stat & 1) {
            pack_stat(td_pack_key(fields, stat_names[stat]), result, stat);
        }
    }
    if (job->score.prompt.form == TD_PROMPT_TEXT) {
        pack_bin(td_pack_key(fields, "offsets"), result->offsets, sizeof(td_offset), count, 0,
                 NULL);
    }
}
