// Turns one row of logits into a token, as kernels/step/sampling.h describes.
#include "kernels/cpu/step/sample.h"

#include "kernels/step/sampling.h"

typedef struct {
    const td_sampling *sampling;
    const float *logits; // after penalties and biases
    float *weights;
    int count;
    float best;
} draw;

static float gap_of(const draw *row, int id)
{
    return row->best - row->logits[id];
}

static const float *adjust(float *adjusted, const float *logits, int count, td_slot slot,
                           int length, void *scratch)
{
    const td_sampling *sampling = slot.sampling;

    if (!td_is_adjusted(sampling, length)) {
        return logits;
    }
    memcpy(adjusted, logits, count * sizeof(float));
    if (td_has_penalty(sampling)) {
        int32_t *tallies = memset(scratch, 0, count * sizeof(int32_t));

        for (int i = 0; i < length; i++) {
            const int32_t id = __atomic_load_n(&slot.tokens[i], __ATOMIC_RELAXED);

            if (id < count) {
                tallies[id] = (tallies[id] | TD_SEEN) + (i >= sampling->known);
            }
        }
        for (int id = 0; id < count; id++) {
            adjusted[id] = td_penalize(logits[id], tallies[id], sampling);
        }
    }
    for (int i = 0; i < td_bias_count(sampling, length); i++) {
        adjusted[slot.biases[i].id] += slot.biases[i].value;
    }
    return adjusted;
}

// `logits` may be `masked` itself.
static const float *apply_mask(float *masked, const float *logits, int count, const uint32_t *bits)
{
    for (int id = 0; id < count; id++) {
        masked[id] = bits[id / 32] >> id % 32 & 1 ? logits[id] : -INFINITY;
    }
    return masked;
}

// The gap of the token of this rank, counting from 1, or FLT_MAX if fewer have a finite one.
static float gap_at_rank(const draw *row, uint32_t rank)
{
    uint32_t prefix = 0;

    for (int digit = 0; digit < TD_DIGITS; digit++) {
        const int low = td_digit_low(digit);
        const int high = td_digit_high(digit);
        uint32_t counts[TD_DIGIT_VALUES] = {0};
        uint32_t value = 0;

        for (int id = 0; id < row->count; id++) {
            const uint32_t rest = td_float_bits(gap_of(row, id)) - prefix;

            if (rest >> high == 0) {
                counts[rest >> low]++;
            }
        }
        for (; value < TD_DIGIT_VALUES - 1 && counts[value] < rank; value++) {
            rank -= counts[value];
        }
        prefix |= value << low;
    }
    return fminf(td_bits_float(prefix), FLT_MAX);
}

// Adds up the weights within `limit` by group, and returns their total.
static float weigh_groups(float *groups, const draw *row, float limit)
{
    double total = 0;

    memset(groups, 0, TD_GROUPS * sizeof(float));
    for (int id = 0; id < row->count; id++) {
        groups[id / TD_GROUP_RUN % TD_GROUPS] += gap_of(row, id) <= limit ? row->weights[id] : 0;
    }
    for (int group = 0; group < TD_GROUPS; group++) {
        total += groups[group];
    }
    return (float)total;
}

// Enters a contestant in a race whose leader is `leader`.
static void race(td_candidate *leader, int id, float key)
{
    if (key > leader->value) {
        *leader = (td_candidate){id, key};
    }
}

// Returns `fallback` if no token has any weight, which takes logits that are not finite.
static int draw_once(const draw *row, const float *groups, float limit, uint64_t noise,
                     int fallback)
{
    td_candidate group = {0, 0};
    td_candidate token = {fallback, 0};

    for (int i = 0; i < TD_GROUPS; i++) {
        race(&group, i, groups[i] > 0 ? td_race_key(groups[i], noise, i) : 0);
    }
    for (int run = group.id * TD_GROUP_RUN; run < row->count; run += TD_GROUPS * TD_GROUP_RUN) {
        for (int id = run; id < TD_MIN(run + TD_GROUP_RUN, row->count); id++) {
            if (gap_of(row, id) <= limit) {
                race(&token, id, td_race_key(row->weights[id], noise, TD_GROUPS + id));
            }
        }
    }
    return token.id;
}

static int draw_token(const draw *row, int turn, int best)
{
    const td_sampling *sampling = row->sampling;
    float limit = sampling->top_k > 0 ? gap_at_rank(row, (uint32_t)sampling->top_k) : FLT_MAX;
    float groups[TD_GROUPS];
    const float nucleus = sampling->top_p * weigh_groups(groups, row, limit);

    if (sampling->max_gap < limit) {
        limit = sampling->max_gap;
        weigh_groups(groups, row, limit);
    }
    for (int attempt = 0;; attempt++) {
        const uint64_t noise = td_draw_noise(sampling->seed, turn, attempt);
        const int token = draw_once(row, groups, limit, noise, best);

        if (sampling->top_p == 1 || !(gap_of(row, token) > 0)) {
            return token;
        }
        limit = nextafterf(gap_of(row, token), 0);
        if (!(weigh_groups(groups, row, limit) >= nucleus)) {
            return token;
        }
    }
}

static int choose_token(const td_cpu_state *state, td_slot slot, int length, const float *logits,
                        float *scratch)
{
    const int count = state->shape.sampled_vocabulary;
    draw row = {.sampling = slot.sampling, .weights = scratch + count, .count = count};
    const int mask = slot.sampling->masked ? td_mask_index(slot.masks->lengths, length) : 0;
    int best = 0;

    if (mask < 0) {
        return TD_MASK_WAS_LATE;
    }
    row.logits = adjust(scratch, logits, count, slot, length, row.weights);
    if (row.sampling->masked) {
        row.logits =
            apply_mask(scratch, row.logits, count, td_mask_bits(slot.masks, &state->shape, mask));
    }
    row.best = state->vector->maximum(row.logits, (size_t)count);
    if (row.sampling->masked && row.best == -INFINITY) {
        return TD_ALL_BANNED;
    }
    while (best < count - 1 && row.logits[best] != row.best) {
        best++;
    }
    if (row.sampling->scale == 0) {
        return best;
    }
    state->vector->exponentiate(row.weights, row.logits, row.best, row.sampling->scale,
                                (size_t)count);
    return draw_token(&row, length - row.sampling->known, best);
}

// A full exponent carries into the sign bit.
static uint32_t carry_of(float value)
{
    return (td_float_bits(value) & 0x7F800000) + 0x00800000;
}

bool td_cpu_are_finite(const float *values, size_t count)
{
    uint32_t carries = 0;
    size_t i = 0;

    for (; i + 16 <= count; i += 16) {
        for (size_t j = 0; j < 16; j++) {
            carries |= carry_of(values[i + j]);
        }
    }
    for (; i < count; i++) {
        carries |= carry_of(values[i]);
    }
    return carries >> 31 == 0;
}

td_candidate td_cpu_sample(const td_cpu_state *state, td_slot slot, int length, const float *logits,
                           float *scratch)
{
    const int id = choose_token(state, slot, length, logits, scratch);

    // The samplers of later drafts may be reading it. If it changes, theirs are discarded.
    __atomic_store_n(&slot.tokens[length], TD_MAX(id, 0), __ATOMIC_RELAXED);
    return (td_candidate){id, td_cpu_are_finite(logits, (size_t)state->shape.vocabulary) ? 0 : NAN};
}
