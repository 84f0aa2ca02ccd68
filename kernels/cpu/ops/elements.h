// What the CPU's ops share: runs of any dtype in the type that arithmetic needs, and parallel
// loops.
#ifndef TD_CPU_OPS_ELEMENTS_H
#define TD_CPU_OPS_ELEMENTS_H

#include "kernels/cpu/lane.h"
#include "kernels/ops/convert.h"

// A length for buffers on the stack, of which several fit in the L1 cache.
#define TD_RUN 1024

// Elements enough to be worth handing to another thread.
#define TD_GRAIN ((int64_t)16 * TD_RUN)

// Room for a run of any dtype.
typedef union {
    _Alignas(64) float f32[TD_RUN];
    double f64[TD_RUN];
    int64_t i64[TD_RUN];
    int32_t i32[TD_RUN];
    uint16_t halves[TD_RUN];
    uint8_t u8[TD_RUN];
} td_run;

static inline void *td_element_at(const td_tensor *tensor, int64_t index)
{
    return (char *)tensor->data + index * (int64_t)td_dtype_size(tensor->dtype);
}

// From any dtype to any other, by the rules of kernels/ops/convert.h.
void td_convert_run(const td_cpu_lane *lane, void *out, td_dtype to, const void *in, td_dtype from,
                    int64_t count);

// Elements [first, first + count) as `dtype`: in place if the tensor has it, or else in `buffer`.
const void *td_view_run(const td_cpu_lane *lane, void *buffer, td_dtype dtype,
                        const td_tensor *tensor, int64_t first, int64_t count);

// Where to compute elements from `first` on as `dtype`, before they are written to the tensor.
static inline void *td_place_run(void *buffer, td_dtype dtype, const td_tensor *tensor,
                                 int64_t first)
{
    return tensor->dtype == dtype ? td_element_at(tensor, first) : buffer;
}

// Copy elements [first, first + count) from or to an array of `dtype`. That array may be the very
// elements, and then nothing happens.
void td_read_run_as(const td_cpu_lane *lane, void *out, td_dtype dtype, const td_tensor *tensor,
                    int64_t first, int64_t count);
void td_write_run_as(const td_cpu_lane *lane, const td_tensor *tensor, int64_t first,
                     const void *in, td_dtype dtype, int64_t count);

// The same, for an array of float, double or int64_t.
#define TD_DTYPE_OF(array) _Generic(+(array)[0], float : TD_F32, double : TD_F64, int64_t : TD_I64)
#define td_read_run(lane, out, tensor, first, count)                                               \
    td_read_run_as(lane, out, TD_DTYPE_OF(out), tensor, first, count)
#define td_write_run(lane, tensor, first, in, count)                                               \
    td_write_run_as(lane, tensor, first, in, TD_DTYPE_OF(in), count)

// An attribute's value, which may be a graph's input.
double td_real_of(const td_cpu_lane *lane, const td_number *number);
int64_t td_integer_of(const td_cpu_lane *lane, const td_number *number);

// `member` is as in td_team_work.
typedef void td_range_work(const void *context, int64_t from, int64_t to, int member);

// Shares [0, count) among the team, in ranges that begin at multiples of `grain`. The ranges do not
// depend on the team's size.
void td_parallel_for(const td_cpu_lane *lane, int64_t count, int64_t grain, td_range_work *work,
                     const void *context);

// The grain for items of so many elements each, such as rows.
static inline int64_t td_grain_for(int64_t elements)
{
    return TD_DIVIDE_UP(TD_GRAIN, TD_MAX(elements, 1));
}

#endif
