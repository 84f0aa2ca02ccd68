// slice, concat and gather, each as a copy of blocks of neighbouring elements.
#ifndef TD_OPS_SHAPES_MOVEMENT_H
#define TD_OPS_SHAPES_MOVEMENT_H

#include "kernels/ops/shapes/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

// For each `row` below rows and `block` below blocks, `length` elements go
//
//   from in[in_start + row * in_pitch + place * in_step]
//   to out[out_start + row * out_pitch + block * length]
//
// where `place` is the block's number, or for gather its index.
typedef struct {
    int64_t rows;
    int64_t blocks;
    int64_t length;
    int64_t in_start;
    int64_t in_pitch;
    int64_t in_step;
    int64_t out_start;
    int64_t out_pitch;
} td_block_copy;

// Each takes a checked call.
td_block_copy td_plan_slice(const td_op_call *call);
td_block_copy td_plan_gather(const td_op_call *call);

// A gather from the values, of a block for each entry of x.
td_block_copy td_plan_scatter(const td_op_call *call);

// One input's copy. It begins where that of the input before it, or else a zeroed plan, ends.
td_block_copy td_plan_concat(const td_op_call *call, int input, const td_block_copy *before);

#ifdef __cplusplus
}
#endif

#endif
