// Follows one earlier passage while it holds, and searches for another when it fails. No clock
// decides how much to draft, so drafts do not make a lone call vary from run to run.
#include "engine/speculation/drafts.h"

#include <wchar.h>

// A passage counts if it ends with so many of the text's last tokens. More are better, up to a
// point.
#define LEAST_MATCH 3
#define MOST_MATCH 16

// A search gives up after comparing so many tokens with those.
#define MOST_COMPARISONS 16384

// The chance that a guess is right starts at 0.4, and then follows about the last 16.
#define PRIOR_HITS 1.0f
#define PRIOR_TRIALS 2.5f
#define FADING 0.94f

_Static_assert(sizeof(wchar_t) == sizeof(int32_t), "wmemchr must search ids");

// Where the passage that best matches the end of the text goes on, or 0. Of equals, the last wins.
static int find_source(const int32_t *tokens, int length)
{
    const int32_t *last = tokens + length - 1;
    int best = 0;
    int best_match = LEAST_MATCH;

    for (int at = 0, comparisons = 0; comparisons < MOST_COMPARISONS; at++) {
        const int32_t *found = (const int32_t *)wmemchr((const wchar_t *)tokens + at, *last,
                                                        (size_t)(length - 1 - at));
        int match = 1;

        if (!found) {
            break;
        }
        at = (int)(found - tokens);
        while (match < MOST_MATCH && match <= at && found[-match] == last[-match]) {
            match++;
        }
        comparisons += match;
        if (match >= best_match) {
            best = at + 1;
            best_match = match;
        }
    }
    return best;
}

static void keep_score(td_drafter *drafter, const int32_t *tokens, int length)
{
    for (int at = drafter->seen; at < length && drafter->source > 0; at++) {
        const bool is_hit = tokens[drafter->source] == tokens[at];

        drafter->hits = drafter->hits * FADING + (float)is_hit;
        drafter->trials = drafter->trials * FADING + 1;
        drafter->source = is_hit ? drafter->source + 1 : 0;
    }
    drafter->seen = length;
}

// The tokens that all replies lose if so many drafts join their step. Where steps overlap, the
// reply that drafts must sit out the next, unless it is alone and that step can wait for it.
static float price(int count, int length, td_draft_load load)
{
    const td_draft_costs costs = load.costs;
    const float step = 1 + (float)(load.replies - 1) * costs.row;
    const float delay = costs.drafting + (float)length * costs.position + (float)count * costs.row;

    return (float)load.replies * delay / step + (float)(load.overlaps && load.replies > 1);
}

static int best_count(const td_drafter *drafter, int length, int most, td_draft_load load)
{
    const float chance = (drafter->hits + PRIOR_HITS) / (drafter->trials + PRIOR_TRIALS);
    float all_right = 1;
    float expected = 0;
    float best_gain = 0;
    int best = 0;

    for (int count = 1; count <= most; count++) {
        all_right *= chance;
        expected += all_right;
        if (expected - price(count, length, load) > best_gain) {
            best_gain = expected - price(count, length, load);
            best = count;
        }
    }
    return best;
}

int td_draft(td_drafter *drafter, int32_t *tokens, int length, int most, td_draft_load load)
{
    keep_score(drafter, tokens, length);
    if (price(TD_MAX_DRAFTS, length, load) >= TD_MAX_DRAFTS) {
        return 0;
    }
    if (drafter->source == 0) {
        drafter->source = find_source(tokens, length);
    }

    const int count =
        drafter->source > 0 ? best_count(drafter, length, TD_MIN(most, TD_MAX_DRAFTS), load) : 0;

    // A passage that is near the end runs on into the drafts, as a repetition does.
    for (int i = 0; i < count; i++) {
        tokens[length + i] = tokens[drafter->source + i];
    }
    return count;
}
