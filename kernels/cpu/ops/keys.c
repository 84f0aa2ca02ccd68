// Few keys are ranked by counting, and more by a radix sort. Selection partitions without branches.
#include "kernels/cpu/ops/keys.h"

#include <string.h>

#include "kernels/cpu/ops/vectorize.h"

#define LONGEST_COUNTED 128
#define GROUP 8 // keys that are ranked together
#define DIGIT_BITS 8
#define DIGITS (1 << DIGIT_BITS)

typedef struct {
    td_entries entries;
    int64_t *order;
    int count;
    int bits;
} ranking;

// Each key is compared with all the others. One that is equal counts if it comes earlier.
#define RANK(type, key)                                                                            \
    do {                                                                                           \
        type keys[LONGEST_COUNTED + GROUP];                                                        \
                                                                                                   \
        for (int i = 0; i < job.count; i++) {                                                      \
            keys[i] = (type)(key);                                                                 \
        }                                                                                          \
        memset(keys + job.count, 0, GROUP * sizeof(type));                                         \
        for (int first = 0; first < job.count; first += GROUP) {                                   \
            const type *own = keys + first;                                                        \
            type ranks[GROUP] = {0};                                                               \
                                                                                                   \
            for (int other = 0; other < job.count; other++) {                                      \
                TD_SIMD for (int i = 0; i < GROUP; i++)                                            \
                {                                                                                  \
                    ranks[i] +=                                                                    \
                        (keys[other] < own[i]) | ((keys[other] == own[i]) & (other < first + i));  \
                }                                                                                  \
            }                                                                                      \
            for (int i = 0; i < TD_MIN(job.count - first, GROUP); i++) {                           \
                job.order[ranks[i]] = job.entries.places[first + i];                               \
            }                                                                                      \
        }                                                                                          \
    } while (0)

// Signed integers are compared faster, so the keys' top bits are flipped.
TD_INLINE void loops(const ranking job)
{
    if (job.bits <= 32) {
        RANK(int32_t, job.entries.keys[i] ^ (uint64_t)1 << 31);
    } else {
        RANK(int64_t, job.entries.keys[i] ^ (uint64_t)1 << 63);
    }
}

TD_VECTORIZE(rank_by_counting, loops, ranking)

static const int64_t *radix_sort(td_entries entries, td_entries spare, int64_t count, int bits)
{
    for (int shift = 0; shift < bits && td_keep_going(); shift += DIGIT_BITS) {
        int64_t starts[DIGITS + 1] = {0};
        const td_entries sorted = spare;

        for (int64_t i = 0; i < count && td_keep_going_at(i); i++) {
            starts[(entries.keys[i] >> shift) % DIGITS + 1]++;
        }
        if (starts[(entries.keys[0] >> shift) % DIGITS + 1] == count || !td_keep_going()) {
            continue;
        }
        for (int digit = 1; digit < DIGITS; digit++) {
            starts[digit] += starts[digit - 1];
        }
        for (int64_t i = 0; i < count && td_keep_going_at(i); i++) {
            const uint64_t key = entries.keys[i];
            const int64_t to = starts[(key >> shift) % DIGITS]++;

            sorted.keys[to] = key;
            sorted.places[to] = entries.places[i];
        }
        spare = entries;
        entries = sorted;
    }
    return entries.places;
}

const int64_t *td_sort_entries(const td_cpu_lane *lane, td_entries entries, td_entries spare,
                               int64_t count, int bits)
{
    if (count > (bits <= 16 ? LONGEST_COUNTED / 2 : LONGEST_COUNTED)) {
        return radix_sort(entries, spare, count, bits);
    }
    rank_by_counting(lane, (ranking){entries, spare.places, (int)count, bits});
    return spare.places;
}

// ---- Selection ----

static uint64_t middle_of(uint64_t a, uint64_t b, uint64_t c)
{
    return TD_MAX(TD_MIN(a, b), TD_MIN(TD_MAX(a, b), c));
}

// Once unlucky pivots have used up a budget, each round halves the range of the keys instead.
td_ranked_key td_select_key(const uint64_t *keys, td_entries spare, int64_t count, int64_t rank)
{
    uint64_t *less = spare.keys;
    uint64_t *greater = (uint64_t *)spare.places;
    uint64_t low = 0;
    uint64_t high = UINT64_MAX;
    int64_t below = 0;

    for (int64_t budget = 8 * count;; budget -= count) {
        const uint64_t pivot =
            budget > 0 ? middle_of(keys[count / 4], keys[count / 2], keys[count / 4 * 3])
                       : low + (high - low) / 2;
        int64_t lesser_count = 0;
        int64_t greater_count = 0;

        for (int64_t i = 0; i < count; i++) {
            const uint64_t key = keys[i];

            less[lesser_count] = greater[greater_count] = key;
            lesser_count += key < pivot;
            greater_count += key > pivot;
            if (!td_keep_going_at(i)) {
                return (td_ranked_key){0};
            }
        }
        if (rank - below < lesser_count) {
            keys = less;
            count = lesser_count;
            high = pivot - 1;
        } else if (rank - below >= count - greater_count) {
            keys = greater;
            below += count - greater_count;
            count = greater_count;
            low = pivot + 1;
        } else {
            return (td_ranked_key){pivot, below + lesser_count,
                                   count - lesser_count - greater_count};
        }
    }
}

uint64_t td_keep_least(td_entries entries, td_entries spare, int64_t count, int64_t kept)
{
    const td_ranked_key last = td_select_key(entries.keys, spare, count, kept - 1);
    int64_t ties = kept - last.below;

    for (int64_t i = 0, to = 0; i < count && td_keep_going_at(i); i++) {
        const uint64_t key = entries.keys[i];
        const bool is_tie = (key == last.key) & (ties > 0);

        entries.keys[to] = key;
        entries.places[to] = entries.places[i];
        to += (key < last.key) | is_tie;
        ties -= is_tie;
    }
    return last.key;
}
