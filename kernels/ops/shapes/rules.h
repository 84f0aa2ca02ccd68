// What shape rules share: result types, checks, and views of a shape for the kernels.
//
// A rule's message leaves out the op's name, which td_op_check puts before it.
#ifndef TD_OPS_SHAPES_RULES_H
#define TD_OPS_SHAPES_RULES_H

#include "kernels/ops/op.h"

#ifdef __cplusplus
extern "C" {
#endif

// ---- Types ----

TD_SHARED bool td_is_float(td_dtype dtype)
{
    return dtype == TD_F64 || dtype == TD_F32 || dtype == TD_F16 || dtype == TD_BF16;
}

TD_SHARED bool td_is_present(const td_tensor *tensor)
{
    return tensor->dtype != TD_DTYPE_NONE;
}

// Floats rank above integers, and those above bool. f16 with bf16 is f32. TD_DTYPE_NONE yields.
td_dtype td_promote(td_dtype a, td_dtype b);

// PyTorch's result_type of the inputs that are present. A tensor of rank 0 counts only if it is of
// a higher kind than all of higher rank, and likewise a bare number, which if real counts as f32.
td_dtype td_result_dtype(const td_tensor *inputs, int count);

// The result of an op that is real by nature, such as exp: f32 for an integer or a bool.
td_dtype td_real_dtype(td_dtype dtype);

// The result of a sum or a product: i64 for an integer or a bool.
td_dtype td_total_dtype(td_dtype dtype);

// What arithmetic on the dtype is done in: f64, f32 or i64.
td_dtype td_compute_dtype(td_dtype dtype);

// ---- Checks. An absent input passes, and `name` is the input's. ----

td_status td_check_float(const td_tensor *tensor, const char *name, td_error *error);
td_status td_check_dtype(const td_tensor *tensor, const char *name, td_dtype dtype,
                         td_error *error);
td_status td_check_rank(const td_tensor *tensor, const char *name, int least, int most,
                        td_error *error);
td_status td_check_has_shape(const td_tensor *tensor, const char *name, const td_shape *shape,
                             td_error *error);

// Floats, of shape [length] exactly.
td_status td_check_vector(const td_tensor *tensor, const char *name, int64_t length,
                          td_error *error);

// Counts the axis from the front. Rank 0 has one axis here, of size 1.
td_status td_check_axis(int64_t *axis, const td_shape *shape, td_error *error);

// The errors for values that may be on the device, where only a kernel sees them.
td_status td_fail_index(td_error *error, int64_t index, int64_t size);
td_status td_fail_step(td_error *error, int64_t step);

// NumPy's broadcasting. `result` may be one of the two.
td_status td_broadcast(td_shape *result, const td_shape *a, const td_shape *b, td_error *error);
bool td_broadcasts_to(const td_shape *from, const td_shape *to);

// The strides of `shape`, in `unit`s, along the `rank` axes that it broadcasts to.
void td_broadcast_strides(int64_t *strides, int rank, const td_shape *shape, int64_t unit);

void td_set_output(td_op_call *call, int index, td_dtype dtype, const td_shape *shape);

// ---- Views ----

// A shape as [outer, size, inner], around a checked axis.
typedef struct {
    int64_t outer;
    int64_t size;
    int64_t inner;
} td_axis_view;

td_axis_view td_view_axis(const td_shape *shape, int64_t axis);

#define TD_MAX_WALKED 3

// How to find inputs' elements from an index into the shape that they broadcast to. Axes are
// merged where they can be, and the innermost comes first: its strides are 0 or 1.
typedef struct {
    int rank; // at least 1
    int64_t dims[TD_MAX_RANK];
    int64_t strides[TD_MAX_WALKED][TD_MAX_RANK]; // in elements
} td_walk;

td_walk td_plan_walk(const td_shape *shape, const td_tensor *inputs, int count);

TD_SHARED int64_t td_walk_offset(const td_walk *walk, int input, int64_t index)
{
    int64_t offset = 0;

#ifdef __CUDA_ARCH__
#pragma unroll 1
#endif
    for (int axis = 0; axis < walk->rank - 1; axis++) {
        offset += index % walk->dims[axis] * walk->strides[input][axis];
        index /= walk->dims[axis];
    }
    return offset + index * walk->strides[input][walk->rank - 1];
}

#ifdef __cplusplus
}
#endif

#endif
