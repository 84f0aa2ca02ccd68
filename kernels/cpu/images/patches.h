// A convolution as a matrix product. Its second operand holds the input's patches: a row for each
// channel and tap, and a column for each position. Only a tile of that matrix ever exists.
#ifndef TD_CPU_IMAGES_PATCHES_H
#define TD_CPU_IMAGES_PATCHES_H

#include "kernels/cpu/images/image.h"

// The positions of a window along one axis. Its dilation may be negative.
typedef struct {
    td_window window;
    int64_t positions;
} td_sweep;

typedef struct {
    const td_sweep *sweeps; // one for each of the three axes
    const td_tensor *x;
    int64_t first_plane; // of those in the whole batch, the one that row 0 reads
    td_range rows;
    td_range columns;
} td_patches;

// Writes the tile densely, in x's dtype.
void td_gather_patches(void *out, const td_patches *tile);

static inline int64_t td_range_length(td_range range)
{
    return range.to - range.from;
}

// Tile `index` of those of `length` that cover [0, count).
static inline td_range td_tile_range(int64_t index, int64_t length, int64_t count)
{
    return (td_range){index * length, TD_MIN((index + 1) * length, count)};
}

#endif
