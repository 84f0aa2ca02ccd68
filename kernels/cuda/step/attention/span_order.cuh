// The order in which attention adds its terms on a deterministic device. It follows from the keys'
// positions alone, and both a kernel for tiles and a kernel for single rows keep to it.
//
// Spans of keys are dealt to the shares in turn. A share is flash attention over its own spans, and
// the shares are then merged from first to last. A span or a share in which a row sees no key
// changes none of its bits.
#ifndef TD_CUDA_SPAN_ORDER_CUH
#define TD_CUDA_SPAN_ORDER_CUH

#include "kernels/cuda/common/flash_softmax.cuh"

constexpr int SPAN_SHARES = 32;
constexpr int SPAN_ROUND = SPAN_SHARES * FLASH_SPAN; // keys from one span of a share to its next

// Goes through the spans that hold the keys [first, end), share by share. Only the shares that have
// any count, and each of those has a rank.
struct span_walk {
    int origin;
    int end;
    int shares;
    int lowest; // the number of the span, from `origin`, whose share comes first
    int rank;
    int start; // of the span; `end` once there are no more

    __device__ span_walk(int first, int end_key, int first_rank = 0)
        : origin(first / FLASH_SPAN * FLASH_SPAN), end(end_key),
          shares(min(TD_DIVIDE_UP(end - origin, FLASH_SPAN), SPAN_SHARES)),
          lowest((0u - origin) % SPAN_ROUND / FLASH_SPAN)
    {
        lowest = lowest < shares ? lowest : 0;
        begin_share(first_rank);
    }

    __device__ void begin_share(int given)
    {
        const int span = lowest + given;

        rank = given;
        start = rank < shares ? origin + (span < shares ? span : span - shares) * FLASH_SPAN : end;
    }

    __device__ bool has_span() const
    {
        return start < end;
    }

    __device__ bool begins_share() const
    {
        return start - origin < SPAN_ROUND;
    }

    __device__ bool ends_share() const
    {
        return start + SPAN_ROUND >= end;
    }

    // The start of the span that comes after so many others. Past the last, it is one of them.
    __device__ int start_of(int turn) const
    {
        const int spans = TD_DIVIDE_UP(end - origin, FLASH_SPAN);
        const int fewest = spans / SPAN_SHARES; // in a share. The first `longer` have one more
        const int longer = spans % SPAN_SHARES;
        const int shifted = min(turn, spans - 1) + lowest * fewest + min(lowest, longer);
        const unsigned place = shifted < spans ? shifted : shifted - spans;

        if (spans <= SPAN_SHARES) {
            return origin + place * FLASH_SPAN;
        }

        const bool is_longer = place < longer * (fewest + 1);
        const unsigned even_place = is_longer ? place : place - longer;
        const unsigned size = fewest + is_longer;
        return origin + even_place / size * FLASH_SPAN + even_place % size * SPAN_ROUND;
    }

    // After a share, it goes on with the one that is so many ranks later.
    __device__ void advance(int ranks = 1)
    {
        if (ends_share()) {
            begin_share(rank + ranks);
        } else {
            start += SPAN_ROUND;
        }
    }
};

// What a row has of a share, besides its sums.
struct share_ends {
    float base;
    float total;
};

// By a whole warp, each lane for its row `h`.
__device__ inline share_ends ends_of(const flash_softmax &softmax, int h)
{
    return {softmax.base[h], warp_sum(softmax.total[h], 1, 4)};
}

// How one of a row's merged sums takes in a share's.
struct share_weights {
    float kept;
    float added;

    __device__ float merge(float sum, float of_share) const
    {
        return add(__fmul_rn(sum, kept), of_share);
    }

    // The same, where `kept` is 1.
    __device__ float add(float sum, float of_share) const
    {
        return fmaf(of_share, added, sum);
    }
};

// A row's shares so far.
struct merged_shares {
    // The base stays until a share's beats it by this much, so `kept` is nearly always 1.
    static constexpr float LEEWAY = 16;

    float base = -FLT_MAX;
    float total = 0;

    __device__ share_weights take(share_ends share)
    {
        const float rise = __fsub_rn(share.base, base);
        const bool moves = rise > LEEWAY;
        const float factor = power_of_two(moves ? -rise : rise);
        const share_weights weights = {moves ? factor : 1, moves ? 1 : factor};

        base = moves ? share.base : base;
        total = weights.merge(total, share.total);
        return weights;
    }

    __device__ float factor() const
    {
        return total == 0 ? 0 : __fdividef(1, total);
    }
};

#endif
