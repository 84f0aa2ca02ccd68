// A forward job names layers by indices, which count from the end if they are negative.
#ifndef TD_TENSOR_FORWARD_INDICES_H
#define TD_TENSOR_FORWARD_INDICES_H

#include "engine/job.h"

// Of an index into `count` things.
static inline int64_t td_from_front(int64_t index, int count)
{
    return index < 0 ? index + count : index;
}

// -1 if there are none.
static inline int64_t td_highest_index(td_integers indices, int count)
{
    int64_t most = -1;

    for (size_t i = 0; i < indices.count; i++) {
        most = TD_MAX(most, td_from_front(indices.items[i], count));
    }
    return most;
}

// `count` if there are none.
static inline int64_t td_lowest_index(td_integers indices, int count)
{
    int64_t least = count;

    for (size_t i = 0; i < indices.count; i++) {
        least = TD_MIN(least, td_from_front(indices.items[i], count));
    }
    return least;
}

#endif
