// An input that is read in the order of the output to which it broadcasts, a run at a time.
#ifndef TD_CPU_OPS_BROADCAST_H
#define TD_CPU_OPS_BROADCAST_H

#include "kernels/cpu/ops/elements.h"

typedef struct {
    const td_cpu_lane *lane;
    const td_tensor *tensor;
    td_dtype dtype; // as which it is read
    td_walk walk;
    int64_t place[TD_MAX_RANK]; // of the next element, along each axis of the walk
    int64_t offset;             // of that element in the tensor
    int64_t period;             // if not 0, the buffer holds a row of this length over and over
    int64_t laid_out;           // the offset of that row
    bool gives_one;             // a run is one element that stands for all
    td_run buffer[2];
} td_operand;

// The first run begins at element `first` of the call's output.
void td_open_operand(td_operand *self, const td_op_call *call, int input, td_dtype dtype,
                     int64_t first);

// From now on, a long stretch of one repeated element is read as just that element. Returns whether
// the operand has such stretches.
bool td_give_one(td_operand *self);

// How many of the `wanted` elements the next run should have. Only a run that is read in place
// is longer than TD_RUN.
int64_t td_operand_reach(const td_operand *self, int64_t wanted);

// The next `count` elements. They last until the next call.
const void *td_read_operand(td_operand *self, int64_t count);

#endif
