// The team makes logits a block of ids at a time, and reduces each block while it is still in the
// cache. Only a row that samples has its logits stored. Blocks begin at fixed ids and are joined in
// order, so a result depends neither on the team nor on whether its token was given or sampled.
#include "kernels/cpu/step/head.h"

#include "kernels/cpu/step/linear.h"
#include "kernels/cpu/step/norm.h"
#include "kernels/cpu/step/sample.h"
#include "kernels/step/sampling.h"

static const td_candidate no_candidate = {INT32_MAX, -INFINITY};

typedef struct {
    td_slot slot;
    int length;
    int32_t given;     // the next token, or -1 if it is to be sampled
    float given_logit; // for a rank, before the blocks are made; else once its own block is
    float *logits;     // where they are stored, or NULL
} head_row;

typedef struct {
    const td_cpu_call *call;
    int first_output;
    int count;
    bool only_stores;
    head_row *rows;
} head_job;

// ---- The best candidates ----

// Each member keeps the best of the blocks that it has made.
static td_candidate *top_of(const head_job *job, int member, int row)
{
    return job->call->state->member_tops + ((size_t)member * job->count + row) * TD_TOP_STRIDE;
}

static void clear_top(td_candidate *top, int count)
{
    for (int i = 0; i < count; i++) {
        top[i] = no_candidate;
    }
}

static void offer(td_candidate *top, int count, td_candidate candidate)
{
    int place = count - 1;

    if (!td_ranks_above(candidate, top[place])) {
        return;
    }
    for (; place > 0 && td_ranks_above(candidate, top[place - 1]); place--) {
        top[place] = top[place - 1];
    }
    top[place] = candidate;
}

// ---- Blocks ----

// A rank counts the logits above the given token's, so that comes first, by the kernel that will
// make it again to the same bits.
static void prepare_row(const void *context, int index, int member)
{
    const head_job *job = context;
    const td_cpu_state *state = job->call->state;
    head_row *row = &job->rows[index];

    for (int each = 0; each < td_team_size(state->team); each++) {
        clear_top(top_of(job, each, index), row->slot.sampling->top_count);
    }
    if (row->slot.sampling->stats) {
        const int place = row->given % TD_CPU_FEATURE_UNIT;
        const td_cpu_block block = {index, 1, row->given - place, TD_CPU_FEATURE_UNIT, job->count};

        row->given_logit = td_cpu_multiply_block(job->call, block, member).out[place];
    }
}

static td_logit_sums reduce(const head_job *job, int index, int member, const float *logits,
                            int first, int count)
{
    head_row *row = &job->rows[index];
    const td_sampling *sampling = row->slot.sampling;
    const td_logit_sums sums = job->call->state->vector->sum_logits(
        logits, (size_t)count, sampling->stats ? &row->given_logit : NULL);
    td_candidate *top = top_of(job, member, index);

    if (!sampling->stats && row->given >= first && row->given < first + count) {
        row->given_logit = logits[row->given - first];
    }
    if (sampling->top_count > 0 && sums.best >= top[sampling->top_count - 1].value) {
        for (int i = 0; i < count; i++) {
            offer(top, sampling->top_count, (td_candidate){first + i, logits[i]});
        }
    }
    return sums;
}

static void run_block(const void *context, int item, int member)
{
    const head_job *job = context;
    const td_cpu_state *state = job->call->state;
    const int first = item * TD_CPU_BLOCK_FEATURES;
    const int count = TD_MIN(state->shape.vocabulary - first, TD_CPU_BLOCK_FEATURES);
    const td_cpu_block block = {0, job->count, first, td_padded(count), job->count};
    const td_product product = td_cpu_multiply_block(job->call, block, member);

    for (int i = 0; i < job->count; i++) {
        const head_row *row = &job->rows[i];
        const float *logits = product.out + i * product.out_stride;

        if (row->logits) {
            memcpy(row->logits + first, logits, count * sizeof(float));
        }
        if (!job->only_stores && row->slot.sampling->logprobs) {
            state->logit_sums[(size_t)item * job->count + i] =
                reduce(job, i, member, logits, first, count);
        }
    }
}

// ---- Rows ----

// As td_logit_sums, for a whole row.
typedef struct {
    float best;
    int above;
    double total;
    double gaps;
    double squares;
} row_sums;

static row_sums join_blocks(const head_job *job, int index)
{
    const td_cpu_state *state = job->call->state;
    const td_logit_sums *blocks = state->logit_sums + index;
    const size_t end = (size_t)td_cpu_head_blocks(&state->shape) * job->count;
    row_sums sums = {.best = -INFINITY};

    for (size_t i = 0; i < end; i += job->count) {
        sums.best = TD_MAX(sums.best, blocks[i].best);
    }
    for (size_t i = 0; i < end; i += job->count) {
        const td_logit_sums block = blocks[i];
        const double gap = (double)sums.best - block.best;
        const double weight = exp(-gap);

        sums.above += block.above;
        sums.total += weight * block.total;
        sums.gaps += weight * (block.gaps + gap * block.total);
        sums.squares += weight * (block.squares + gap * (2 * block.gaps + gap * block.total));
    }
    return sums;
}

static void join_tops(td_candidate *top, int count, const head_job *job, int index)
{
    clear_top(top, count);
    for (int member = 0; member < td_team_size(job->call->state->team); member++) {
        for (int i = 0; i < count; i++) {
            offer(top, count, top_of(job, member, index)[i]);
        }
    }
}

static void finish_row(const void *context, int index, int member)
{
    const head_job *job = context;
    const td_cpu_state *state = job->call->state;
    const head_row *row = &job->rows[index];
    const td_sampling *sampling = row->slot.sampling;
    const int output = job->first_output + index;
    td_candidate *chosen = &state->results.chosen[output];
    td_candidate *top = state->results.top + (size_t)output * TD_TOP_STRIDE;

    *chosen = row->given >= 0 ? (td_candidate){row->given, 0}
                              : td_cpu_sample(state, row->slot, row->length, row->logits,
                                              td_cpu_scratch(state, member));
    if (!sampling->logprobs || isnan(chosen->value) || chosen->id < 0) {
        return;
    }

    const row_sums sums = join_blocks(job, index);
    const float log_sum = (float)log(sums.total);
    const float logit = row->given >= 0 ? row->given_logit : row->logits[chosen->id];

    chosen->value = logit - sums.best - log_sum;
    if (sampling->stats) {
        state->results.stats[output] =
            td_spread_of(sums.above, sums.total, sums.gaps, sums.squares);
    }
    join_tops(top, sampling->top_count, job, index);
    for (int i = 0; i < sampling->top_count; i++) {
        top[i].value = top[i].value - sums.best - log_sum;
    }
}

static head_row row_for_output(const td_cpu_call *call, int output, int index)
{
    const td_cpu_state *state = call->state;
    const td_row row = call->step->entries[call->step->entries[output].output].row;
    const td_slot slot = td_slot_at(state->slots, &state->shape, row.slot);
    const int length = row.position + 1;

    if (length < slot.sampling->known) {
        return (head_row){slot, length, .given = slot.tokens[length]};
    }
    return (head_row){slot, length, .given = -1,
                      .logits = state->logits + (size_t)index * td_padded(state->shape.vocabulary)};
}

void td_cpu_head(const td_cpu_call *call, float *logits)
{
    const td_cpu_state *state = call->state;
    const int outputs = call->step->size.outputs;
    head_row rows[TD_CPU_HEAD_ROWS];

    for (int first = 0; first < outputs; first += TD_CPU_HEAD_ROWS) {
        const int count = TD_MIN(outputs - first, TD_CPU_HEAD_ROWS);
        const head_job job = {call, first, count, logits != NULL, rows};
        bool wants_details = false;

        for (int i = 0; i < count && logits; i++) {
            rows[i] = (head_row){.logits = logits + (size_t)(first + i) * state->shape.vocabulary};
        }
        for (int i = 0; i < count && !logits; i++) {
            rows[i] = row_for_output(call, first + i, i);
            wants_details |= rows[i].slot.sampling->stats || rows[i].slot.sampling->top_count > 0;
        }
        td_cpu_norm_rows(call, call->step->entries + first, count);
        td_cpu_round_source(call, count);
        if (wants_details) {
            td_team_run(state->team, count, prepare_row, &job);
        }
        td_team_run(state->team, td_cpu_head_blocks(&state->shape), run_block, &job);
        if (!logits) {
            td_team_run(state->team, count, finish_row, &job);
        }
    }
}
