// Adds a finished job to its method's totals.
#include "server/method_counts.h"

static const struct {
    const char *name;
    td_job_kind kind;
} counted[TD_COUNTED_METHODS] = {
    {"generate", TD_JOB_GENERATE}, {"chat", TD_JOB_CHAT},     {"score", TD_JOB_SCORE},
    {"embed", TD_JOB_EMBED},       {"rerank", TD_JOB_RERANK},
};

const char *td_counted_method_name(size_t index)
{
    return counted[index].name;
}

static void count_reply(td_method_counts *counts, td_method_count *method, const td_job *job)
{
    const td_generate *call = &job->generate;

    method->output_tokens += job->result.count;
    counts->reasoning_tokens += job->result.reasoning_tokens;
    counts->tool_calls += job->result.tool_calls.count;
    counts->constrained_calls +=
        call->json_schema.data || call->regex.data || call->choice.count > 0;
}

void td_count_job(td_method_counts *counts, const td_job *job, int64_t microseconds)
{
    size_t index = 0;

    while (counted[index].kind != job->kind) {
        if (++index == TD_COUNT(counted)) {
            return;
        }
    }
    td_method_count *method = &counts->methods[index];

    method->inputs += job->kind == TD_JOB_EMBED    ? job->embed.inputs.count
                      : job->kind == TD_JOB_RERANK ? job->rerank.documents.count
                                                   : 1;
    method->input_tokens +=
        job->kind == TD_JOB_SCORE ? job->result.count : job->result.prompt_tokens;
    method->duration.counts[td_latency_bucket(microseconds)]++;
    method->duration.sum += (uint64_t)microseconds;
    if (job->kind == TD_JOB_GENERATE || job->kind == TD_JOB_CHAT) {
        count_reply(counts, method, job);
    }
}
