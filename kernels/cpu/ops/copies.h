// Copies of many short blocks, each of which would be slower with a call to memcpy.
#ifndef TD_CPU_OPS_COPIES_H
#define TD_CPU_OPS_COPIES_H

#include "proto/core/base.h"

// Block i goes from in + i * in_step to out + i * out_step. Steps and the length are in bytes.
typedef struct {
    void *out;
    int64_t out_step;
    const void *in;
    int64_t in_step;
    int64_t count;
    int64_t length;
    const int64_t *places; // if not NULL, block i comes from in + places[i] * in_step
} td_blocks;

void td_copy_blocks(const td_blocks *blocks);

// Copies `count` elements of `size` bytes. Each side has its own step, in elements.
void td_copy_strided(void *out, int64_t out_step, const void *in, int64_t in_step, int64_t count,
                     size_t size);

// out[column, row] = in[row, column], for a matrix that fits the cache. Strides are in elements.
typedef struct {
    void *out;
    int64_t out_stride;
    const void *in;
    int64_t in_stride;
    int64_t rows;
    int64_t columns;
    size_t size; // of an element: 1, 2, 4 or 8
} td_turn;

void td_transpose_tile(const td_turn *tile);

#endif
