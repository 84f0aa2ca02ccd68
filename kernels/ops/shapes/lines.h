// The ops that work along one axis see their input as lines: [outer, size, inner].
#ifndef TD_OPS_SHAPES_LINES_H
#define TD_OPS_SHAPES_LINES_H

#include "kernels/ops/shapes/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

// With no axis, all the elements are one line.
td_axis_view td_lines_of(const td_op_call *call);

// Where a line begins in a tensor of such lines, whose elements are then view->inner apart.
TD_SHARED int64_t td_line_start(const td_axis_view *view, int64_t line)
{
    return view->inner == 1 ? line * view->size
                            : line / view->inner * view->size * view->inner + line % view->inner;
}

#ifdef __cplusplus
}
#endif

#endif
