// The arithmetic of sampling that both back ends share, so that a seed means the same on each.
//
// A token's gap is how far its logit lies below the best one, and its weight is 2^(-gap * scale).
// Each filter is a limit on the gap, so tokens that tie with the last one kept are kept too. No
// filter needs a sort. top_k finds its limit by a radix search over the gap's bits. top_p draws a
// token, and keeps it if the tokens above it weigh less than top_p; if not, it draws again among
// those. That takes 1 + ln(1 / top_p) draws on average.
//
// A draw is Gumbel-max in two levels: a group of ids by its total weight, then an id within it.
// That needs little noise, and unlike a search of the cumulative sum it gives the same token when
// rounding moves the logits slightly.
#ifndef TD_KERNELS_STEP_SAMPLING_H
#define TD_KERNELS_STEP_SAMPLING_H

#include <float.h>
#include <math.h>

#include "kernels/step/batch.h"

#define TD_LOG2_E 1.4426950408889634f

// Ids are dealt to the groups in fours.
#define TD_GROUPS 1024
#define TD_GROUP_RUN 4

// The radix search settles the 31 bits of a gap in three digits.
#define TD_DIGITS 3
#define TD_DIGIT_VALUES 4096

// A token's tally: TD_SEEN if it is anywhere in the sequence, plus its count in the reply.
#define TD_SEEN (1 << 30)

// The number of bits below a digit, and below and within it.
TD_SHARED int td_digit_low(int digit)
{
    return digit == 0 ? 19 : digit == 1 ? 9 : 0;
}

TD_SHARED int td_digit_high(int digit)
{
    return digit == 0 ? 31 : td_digit_low(digit - 1);
}

TD_SHARED bool td_has_penalty(const td_sampling *sampling)
{
    return sampling->repetition_penalty != 1 || sampling->frequency_penalty != 0 ||
           sampling->presence_penalty != 0;
}

// How many of the slot's biases apply to the token that follows `length` others.
TD_SHARED int td_bias_count(const td_sampling *sampling, int length)
{
    const bool is_early = length - sampling->known < sampling->min_tokens;

    return sampling->bias_count - (is_early ? 0 : sampling->early_bias_count);
}

// Whether any penalty or bias comes between the logits and the draw of that token.
TD_SHARED bool td_is_adjusted(const td_sampling *sampling, int length)
{
    return td_has_penalty(sampling) || td_bias_count(sampling, length) > 0;
}

TD_SHARED float td_penalize(float logit, int32_t tally, const td_sampling *sampling)
{
    const int32_t count = tally & (TD_SEEN - 1);

    if (tally == 0) {
        return logit;
    }
    logit = logit > 0 ? logit / sampling->repetition_penalty : logit * sampling->repetition_penalty;
    if (count > 0) {
        logit -= (float)count * sampling->frequency_penalty + sampling->presence_penalty;
    }
    return logit;
}

// The finalizer of SplitMix64.
TD_SHARED uint64_t td_mix(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9u;
    bits = (bits ^ bits >> 27) * 0x94D049BB133111EBu;
    return bits ^ bits >> 31;
}

// The noise of one draw. `turn` is the token's index in the reply, and `attempt` counts its draws.
TD_SHARED uint64_t td_draw_noise(uint64_t seed, int turn, int attempt)
{
    return td_mix(td_mix(seed) + ((uint64_t)turn << 32 | (uint32_t)attempt));
}

// The contestant with the highest key wins, with a chance in proportion to its weight. Groups are
// contestants 0 to TD_GROUPS - 1, and ids follow.
TD_SHARED float td_race_key(float weight, uint64_t noise, int contestant)
{
    const uint64_t bits = td_mix(noise + ((uint64_t)contestant + 1) * 0x9E3779B97F4A7C15u);

    // Unlikely contestants win on tiny waits, so those get the fine end of a float's range.
    const float uniform = fminf(((float)(bits >> 16) + 0.5f) * 0x1p-48f, 1 - 0x1p-24f);

    return weight / -log1pf(-uniform);
}

// From the sums, over all tokens, of weight, weight * gap and weight * gap^2, at temperature 1.
TD_SHARED td_spread td_spread_of(int above, double total, double gaps, double squares)
{
    const double mean = gaps / total;
    const td_spread spread = {above + 1, (float)(log(total) + mean),
                              (float)fabs(squares / total - mean * mean)};

    return spread;
}

// Whether `a` ranks above `b`. Ties go to the lower id, and NaN ranks above nothing.
TD_SHARED bool td_ranks_above(td_candidate a, td_candidate b)
{
    return a.value > b.value || (a.value == b.value && a.id < b.id);
}

#endif
