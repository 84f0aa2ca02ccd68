// Packs what jobs produce.
#include "server/rpc/results.h"

#include <math.h>

#include "server/rpc/chat_results.h"
#include "server/rpc/score_bins.h"

const char *const td_stat_names[] = {
    [TD_STAT_RANK] = "rank",
    [TD_STAT_ENTROPY] = "entropy",
    [TD_STAT_VARIANCE] = "variance",
    NULL,
};

// Each list runs from token `first` to the last.

static void pack_tokens(td_buffer *out, const td_result *result, size_t first)
{
    td_pack_array(out, result->count - first);
    for (size_t i = first; i < result->count; i++) {
        td_pack_int(out, result->tokens[i]);
    }
}

static void pack_logprobs(td_buffer *out, const td_result *result, size_t first)
{
    td_pack_array(out, result->count - first);
    for (size_t i = first; i < result->count; i++) {
        if (i < result->unscored) {
            td_pack_nil(out);
        } else {
            td_pack_float(out, result->logprobs[i]);
        }
    }
}

static void pack_candidates(td_buffer *out, const td_token_value *candidates, size_t count)
{
    td_pack_array(out, count);
    for (size_t i = 0; i < count; i++) {
        td_pack_array(out, 2);
        td_pack_int(out, candidates[i].id);
        td_pack_float(out, candidates[i].value);
    }
}

static void pack_top_logprobs(td_buffer *out, const td_result *result, size_t first)
{
    td_pack_array(out, result->count - first);
    for (size_t i = first; i < result->count; i++) {
        if (i < result->unscored) {
            td_pack_nil(out);
        } else {
            pack_candidates(out, result->top + i * result->top_count, result->top_count);
        }
    }
}

static void pack_offsets(td_buffer *out, const td_result *result)
{
    td_pack_array(out, result->count);
    for (size_t i = 0; i < result->count; i++) {
        td_pack_array(out, 2);
        td_pack_uint(out, result->offsets[i].start);
        td_pack_uint(out, result->offsets[i].end);
    }
}

static void pack_stat(td_buffer *out, const td_result *result, td_stat stat)
{
    td_pack_array(out, result->count);
    for (size_t i = 0; i < result->count; i++) {
        const td_token_stats *stats = &result->stats[i];

        if (i < result->unscored) {
            td_pack_nil(out);
        } else if (stat == TD_STAT_RANK) {
            td_pack_int(out, stats->rank);
        } else {
            td_pack_float(out, stat == TD_STAT_ENTROPY ? stats->entropy : stats->variance);
        }
    }
}

// The fields that chunks and the response share, besides the text.
static void pack_generated(td_record *fields, const td_job *job, size_t first)
{
    const td_result *result = &job->result;

    pack_tokens(td_pack_key(fields, "tokens"), result, first);
    if (job->generate.logprobs || job->generate.top_logprobs > 0) {
        pack_logprobs(td_pack_key(fields, "logprobs"), result, first);
    }
    if (job->generate.top_logprobs > 0) {
        pack_top_logprobs(td_pack_key(fields, "top_logprobs"), result, first);
    }
    if (first == 0) {
        td_pack_string(td_pack_key(fields, "fingerprint"), job->fingerprint.text);
    }
}

static void pack_generate(td_record *fields, const td_job *job)
{
    static const char *const reasons[] = {
        [TD_FINISH_LENGTH] = "length",
        [TD_FINISH_EOS] = "eos",
        [TD_FINISH_STOP] = "stop",
        [TD_FINISH_TOOL_CALLS] = "tool_calls",
    };

    td_pack_text(td_pack_key(fields, "text"), job->result.text);
    pack_generated(fields, job, 0);
    td_pack_string(td_pack_key(fields, "finish_reason"), reasons[job->result.finish_reason]);
    td_pack_uint(td_pack_key(fields, "prompt_tokens"), job->result.prompt_tokens);
    td_pack_uint(td_pack_key(fields, "seed"), job->result.seed);
    if (job->kind == TD_JOB_CHAT) {
        td_pack_chat_result(fields, &job->result);
    }
}

static void pack_lists(td_record *fields, const td_job *job)
{
    const td_result *result = &job->result;

    pack_tokens(td_pack_key(fields, "tokens"), result, 0);
    pack_logprobs(td_pack_key(fields, "logprobs"), result, 0);
    if (job->score.top_logprobs > 0) {
        pack_top_logprobs(td_pack_key(fields, "top_logprobs"), result, 0);
    }
    for (td_stat stat = 0; td_stat_names[stat]; stat++) {
        if (job->score.stats >> stat & 1) {
            pack_stat(td_pack_key(fields, td_stat_names[stat]), result, stat);
        }
    }
    if (job->score.prompt.form == TD_PROMPT_TEXT) {
        pack_offsets(td_pack_key(fields, "offsets"), result);
    }
}

static void pack_score(td_record *fields, const td_job *job)
{
    const td_result *result = &job->result;
    size_t count = 0;
    double total = 0;

    for (size_t i = result->unscored; i < result->count; i++) {
        total += result->logprobs[i];
        count++;
    }
    if (job->score.packed && td_score_fits_bins(result)) {
        td_pack_score_bins(fields, job, td_stat_names);
    } else {
        pack_lists(fields, job);
    }
    if (job->score.prompt.form != TD_PROMPT_TEXT) {
        td_pack_nil(td_pack_key(fields, "offsets"));
    }
    td_pack_string(td_pack_key(fields, "fingerprint"), job->fingerprint.text);
    td_pack_double(td_pack_key(fields, "total"), total);
    td_pack_uint(td_pack_key(fields, "count"), count);
    if (count > 0) {
        td_pack_double(td_pack_key(fields, "perplexity"), exp(-total / (double)count));
    } else {
        td_pack_nil(td_pack_key(fields, "perplexity"));
    }
}

static bool is_inline(const td_result *result, size_t index, const td_payload *spans)
{
    return result->outputs[index].returned && !(spans && spans[index].form == TD_PAYLOAD_SHARED);
}

static void pack_output(td_buffer *out, const td_job *job, size_t index, const td_payload *spans,
                        const td_block_sender *sender)
{
    const td_result *result = &job->result;
    td_output *output = &result->outputs[index];
    td_wire_tensor tensor = {.dtype = output->dtype, .shape = output->shape};

    // Not in a whole tensor, which a client may send back as it came.
    if (job->kind == TD_JOB_GET && job->get.has_length && job->fingerprint.text[0]) {
        tensor.fingerprint = job->fingerprint.text;
    }
    if (is_inline(result, index, spans)) {
        tensor.data = (td_payload){TD_PAYLOAD_INLINE, .size = output->size, .bytes = output->data};
    } else if (output->returned) {
        tensor.data = spans[index];
        tensor.data.size = output->size;
    }
    if (sender && output->block) {
        td_pack_tensor_head(out, &tensor);
        sender->send(sender->context, output);
    } else {
        td_pack_tensor(out, &tensor);
    }
}

// A td_record will not do, as its header may have been sent with the first block.
static void pack_forward(td_buffer *out, const td_job *job, const td_payload *spans,
                         const td_block_sender *sender)
{
    const size_t states = job->forward.layers.count;
    const size_t attentions = job->forward.attentions.count;

    td_pack_map(out, 4);
    td_pack_string(out, "lengths");
    td_pack_array(out, job->result.count);
    for (size_t i = 0; i < job->result.count; i++) {
        td_pack_int(out, job->result.lengths[i]);
    }
    td_pack_string(out, "hidden_states");
    td_pack_array(out, states);
    for (size_t i = 0; i < states; i++) {
        pack_output(out, job, i, spans, sender);
    }
    td_pack_string(out, "logits");
    if (job->forward.logits == TD_LOGITS_NONE) {
        td_pack_nil(out);
    } else {
        pack_output(out, job, states, spans, sender);
    }
    td_pack_string(out, "attentions");
    td_pack_array(out, attentions);
    for (size_t i = job->result.output_count - attentions; i < job->result.output_count; i++) {
        pack_output(out, job, i, spans, sender);
    }
}

// The fields that embed and rerank share.
static void pack_usage(td_record *fields, const td_job *job, size_t inputs)
{
    const bool *truncated = job->result.truncated;
    size_t count = 0;

    for (size_t i = 0; i < inputs; i++) {
        count += truncated[i];
    }

    td_buffer *out = td_pack_key(fields, "truncated");
    td_pack_array(out, count);
    for (size_t i = 0; i < inputs; i++) {
        if (truncated[i]) {
            td_pack_uint(out, i);
        }
    }
    td_pack_uint(td_pack_key(fields, "prompt_tokens"), job->result.prompt_tokens);
    td_pack_string(td_pack_key(fields, "fingerprint"), job->fingerprint.text);
}

static size_t sent_vector_bytes(const td_job *job)
{
    return job->embed.keep.data ? 0 : job->result.count * job->result.width * sizeof(float);
}

static void pack_embed(td_record *fields, const td_job *job)
{
    const td_result *result = &job->result;
    td_wire_tensor tensor = {
        .dtype = TD_F32,
        .shape = {2, {(int64_t)result->count, (int64_t)result->width}},
    };

    if (!job->embed.keep.data) {
        tensor.data = (td_payload){TD_PAYLOAD_INLINE, .size = sent_vector_bytes(job),
                                   .bytes = (const char *)result->vectors};
    }
    pack_usage(fields, job, result->count);
    td_pack_tensor(td_pack_key(fields, "embeddings"), &tensor);
}

static void pack_rerank(td_record *fields, const td_job *job)
{
    td_buffer *out = td_pack_key(fields, "results");

    td_pack_array(out, job->result.count);
    for (size_t i = 0; i < job->result.count; i++) {
        td_record entry = td_pack_record(out);

        td_pack_int(td_pack_key(&entry, "index"), job->result.ranking[i].id);
        td_pack_float(td_pack_key(&entry, "score"), job->result.ranking[i].value);
    }
    pack_usage(fields, job, job->rerank.documents.count);
}

void td_pack_tasks(td_buffer *out, uint32_t tasks)
{
    tasks &= ~(1u << TD_TASK_TOKENIZE);
    td_pack_array(out, (size_t)__builtin_popcount(tasks));
    for (; tasks != 0; tasks &= tasks - 1) {
        td_pack_string(out, td_task_names[__builtin_ctz(tasks)]);
    }
}

static void pack_listed_models(td_buffer *out, const td_result *result)
{
    td_record whole = td_pack_record(out);

    td_pack_array(td_pack_key(&whole, "models"), result->count);
    for (size_t i = 0; i < result->count; i++) {
        const td_listed_model *model = &result->models[i];
        td_record fields = td_pack_record(out);

        td_pack_lossy(td_pack_key(&fields, "name"), (td_text){model->name, strlen(model->name)});
        td_pack_lossy(td_pack_key(&fields, "source"),
                      (td_text){model->source, strlen(model->source)});
        td_pack_string(td_pack_key(&fields, "architecture"), model->architecture);
        td_pack_tasks(td_pack_key(&fields, "tasks"), model->tasks);
        td_pack_int(td_pack_key(&fields, "context"), model->context);
        td_pack_bool(td_pack_key(&fields, "loaded"), model->is_loaded);
    }
}

void td_pack_result(td_buffer *out, const td_job *job, const td_payload *spans,
                    const td_block_sender *sender)
{
    td_record fields;

    switch (job->kind) {
    case TD_JOB_TOKENIZE:
        fields = td_pack_record(out);
        pack_tokens(td_pack_key(&fields, "tokens"), &job->result, 0);
        pack_offsets(td_pack_key(&fields, "offsets"), &job->result);
        if (job->conversation.messages.data) {
            td_pack_text(td_pack_key(&fields, "text"), job->result.text);
        }
        break;
    case TD_JOB_DETOKENIZE:
        fields = td_pack_record(out);
        td_pack_text(td_pack_key(&fields, "text"), job->result.text);
        break;
    case TD_JOB_GENERATE:
    case TD_JOB_CHAT:
        fields = td_pack_record(out);
        pack_generate(&fields, job);
        break;
    case TD_JOB_SCORE:
        fields = td_pack_record(out);
        pack_score(&fields, job);
        break;
    case TD_JOB_EMBED:
        fields = td_pack_record(out);
        pack_embed(&fields, job);
        break;
    case TD_JOB_RERANK:
        fields = td_pack_record(out);
        pack_rerank(&fields, job);
        break;
    case TD_JOB_PUT:
    case TD_JOB_GET:
        pack_output(out, job, 0, spans, sender);
        break;
    case TD_JOB_OP:
    case TD_JOB_GRAPH_RUN:
        fields = td_pack_record(out);
        td_pack_array(td_pack_key(&fields, "outputs"), job->result.output_count);
        for (size_t i = 0; i < job->result.output_count; i++) {
            pack_output(out, job, i, spans, sender);
        }
        break;
    case TD_JOB_FORWARD:
        pack_forward(out, job, spans, sender);
        break;
    case TD_JOB_LIST:
        pack_listed_models(out, &job->result);
        break;
    case TD_JOB_HOLD:
    case TD_JOB_LOAD:
    case TD_JOB_RELOAD:
    case TD_JOB_UNLOAD:
    case TD_JOB_FREE:
    case TD_JOB_RESTORE:
    case TD_JOB_SYNC:
    case TD_JOB_GRAPH_DEFINE:
    case TD_JOB_GRAPH_FREE:
        td_pack_nil(out);
        break;
    }
}

void td_pack_chunk(td_buffer *out, uint64_t id, const td_job *job, size_t sent_tokens,
                   td_reply_cursor *sent_reply)
{
    td_pack_notification(out, "chunk");

    td_record fields = td_pack_record(out);
    td_pack_uint(td_pack_key(&fields, "id"), id);
    td_pack_new_parts(&fields, &job->result, sent_reply);
    pack_generated(&fields, job, sent_tokens);
}

size_t td_result_min_size(const td_job *job, const td_payload *spans)
{
    const td_result *result = &job->result;
    const size_t id = result->tokens ? 1 : 0;
    const size_t offset = result->offsets ? 3 : 0;
    const size_t values =
        (result->logprobs ? 5 : 0) + (result->stats ? 1 : 0) + 7 * result->top_count;
    const size_t scored = result->count - TD_MIN(result->unscored, result->count);
    size_t size = result->text.size + result->reasoning.size + result->count * (id + offset) +
                  scored * values;

    for (size_t i = 0; i < result->output_count; i++) {
        size += is_inline(result, i, spans) ? result->outputs[i].size : 0;
    }
    return job->kind == TD_JOB_EMBED    ? sent_vector_bytes(job)
           : job->kind == TD_JOB_RERANK ? result->count * sizeof "index score"
                                        : size;
}

size_t td_result_block_bytes(const td_job *job)
{
    size_t size = 0;

    for (size_t i = 0; i < job->result.output_count; i++) {
        size += job->result.outputs[i].block ? job->result.outputs[i].size : 0;
    }
    return size;
}
