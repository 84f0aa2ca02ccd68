// Conversions between dtypes, and loops over any number of elements.
#include "kernels/cpu/ops/elements.h"

#include "kernels/cpu/ops/vectorize.h"

#define MAX_RANGES (1 << 20)

typedef struct {
    void *out;
    td_dtype to;
    const void *in;
    td_dtype from;
    int64_t count;
} conversion;

static bool is_half(td_dtype dtype)
{
    return dtype == TD_F16 || dtype == TD_BF16;
}

#define EACH(to_type, from_type, result)                                                           \
    TD_SIMD for (int64_t i = 0; i < run.count; i++)                                                \
    {                                                                                              \
        const from_type x = ((const from_type *)run.in)[i];                                        \
        ((to_type *)run.out)[i] = (to_type)(result);                                               \
    }                                                                                              \
    break

// `value`, `whole` and `odd` are expressions of x. For a 16-bit target it writes `odd` as f32,
// which then rounds as x itself would.
#define FROM(type, value, whole, odd)                                                              \
    switch (run.to) {                                                                              \
    case TD_F64:                                                                                   \
        EACH(double, type, value);                                                                 \
    case TD_F32:                                                                                   \
        EACH(float, type, value);                                                                  \
    case TD_I64:                                                                                   \
        EACH(int64_t, type, whole);                                                                \
    case TD_I32:                                                                                   \
        EACH(int32_t, type, whole);                                                                \
    case TD_U8:                                                                                    \
        EACH(uint8_t, type, whole);                                                                \
    case TD_BOOL:                                                                                  \
        EACH(uint8_t, type, x != 0);                                                               \
    default:                                                                                       \
        EACH(float, type, odd);                                                                    \
    }

// Only then can a vector instruction truncate them.
TD_INLINE bool floats_fit_i32(const conversion run)
{
    int is_large = 0;

#pragma omp simd reduction(| : is_large)
    for (int64_t i = 0; i < run.count; i++) {
        is_large |= !(fabsf(((const float *)run.in)[i]) < 0x1p31f);
    }
    return !is_large;
}

TD_INLINE void loops(const conversion run)
{
    if (run.from == TD_F64) {
        FROM(double, x, td_truncate(x), td_real_to_odd(x))
    } else if (run.from == TD_F32 && (run.to == TD_F64 || floats_fit_i32(run))) {
        FROM(float, x, (int32_t)x, x)
    } else if (run.from == TD_F32) {
        FROM(float, x, td_truncate(x), x)
    } else if (run.from == TD_I64) {
        FROM(int64_t, x, x, td_integer_to_odd(x))
    } else if (run.from == TD_I32) {
        FROM(int32_t, x, x, td_real_to_odd(x))
    } else if (run.from == TD_U8) {
        FROM(uint8_t, x, x, x)
    } else {
        FROM(uint8_t, TD_MIN(x, 1), TD_MIN(x, 1), TD_MIN(x, 1))
    }
}

TD_VECTORIZE(convert_directly, loops, conversion)

// 16-bit floats come and go by way of f32.
static void convert_halves(const td_cpu_lane *lane, const conversion all)
{
    float floats[TD_RUN];

    for (int64_t done = 0; done < all.count; done += TD_RUN) {
        const int64_t count = TD_MIN(all.count - done, TD_RUN);
        const char *in = (const char *)all.in + done * td_dtype_size(all.from);

        if (is_half(all.from)) {
            lane->vector->widen(floats, in, all.from, (size_t)count);
        } else {
            convert_directly(lane, (conversion){floats, all.to, in, all.from, count});
        }
        td_convert_run(lane, (char *)all.out + done * td_dtype_size(all.to), all.to, floats, TD_F32,
                       count);
    }
}

void td_convert_run(const td_cpu_lane *lane, void *out, td_dtype to, const void *in, td_dtype from,
                    int64_t count)
{
    if (count == 0 || out == in) {
        return;
    }
    if (to == from) {
        memcpy(out, in, (size_t)count * td_dtype_size(to));
    } else if (to == TD_F32 && is_half(from)) {
        lane->vector->widen(out, in, from, (size_t)count);
    } else if (from == TD_F32 && is_half(to)) {
        lane->vector->narrow(out, in, to, (size_t)count);
    } else if (is_half(from) || is_half(to)) {
        convert_halves(lane, (conversion){out, to, in, from, count});
    } else {
        convert_directly(lane, (conversion){out, to, in, from, count});
    }
}

const void *td_view_run(const td_cpu_lane *lane, void *buffer, td_dtype dtype,
                        const td_tensor *tensor, int64_t first, int64_t count)
{
    if (tensor->dtype == dtype) {
        return td_element_at(tensor, first);
    }
    td_read_run_as(lane, buffer, dtype, tensor, first, count);
    return buffer;
}

void td_read_run_as(const td_cpu_lane *lane, void *out, td_dtype dtype, const td_tensor *tensor,
                    int64_t first, int64_t count)
{
    td_convert_run(lane, out, dtype, td_element_at(tensor, first), tensor->dtype, count);
}

void td_write_run_as(const td_cpu_lane *lane, const td_tensor *tensor, int64_t first,
                     const void *in, td_dtype dtype, int64_t count)
{
    td_convert_run(lane, td_element_at(tensor, first), tensor->dtype, in, dtype, count);
}

double td_real_of(const td_cpu_lane *lane, const td_number *number)
{
    double value = number->real;

    if (number->live) {
        td_read_run(lane, &value, number->live, 0, 1);
    }
    return value;
}

int64_t td_integer_of(const td_cpu_lane *lane, const td_number *number)
{
    int64_t value = number->integer;

    if (number->live) {
        td_read_run(lane, &value, number->live, 0, 1);
    }
    return value;
}

typedef struct {
    td_range_work *work;
    const void *context;
    int64_t count;
    int64_t length;
} ranges;

static void run_range(const void *context, int item, int member)
{
    const ranges *loop = context;
    const int64_t from = item * loop->length;

    loop->work(loop->context, from, TD_MIN(from + loop->length, loop->count), member);
}

void td_parallel_for(const td_cpu_lane *lane, int64_t count, int64_t grain, td_range_work *work,
                     const void *context)
{
    if (count > 0) {
        const ranges loop = {work, context, count,
                             TD_ROUND_UP(TD_DIVIDE_UP(count, MAX_RANGES), grain)};

        td_team_run(lane->team, (int)TD_DIVIDE_UP(count, loop.length), run_range, &loop);
    }
}
