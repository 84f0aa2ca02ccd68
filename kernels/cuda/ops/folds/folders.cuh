// The arithmetic of kernels/ops/fold.h for each element type, in no more registers than it needs.
//
// A folder is made for one line. It has the types `element` and `total`, and these:
//
//   neutral()                 an element that changes nothing
//   empty(place)              the total of no values, in a part that begins at this place
//   add(total, x, y, place)   takes one more, at a later place. `y` counts only if PAIRED
//   merge(a, b)               of two totals, in either order
//   partial(total, first)     as fold.h has it, where places have counted from `first`
//   result(partial)           of a whole line
//   with_output(function)     calls it with the output's data, as a pointer to its own type
#ifndef TD_CUDA_OPS_FOLDS_FOLDERS_CUH
#define TD_CUDA_OPS_FOLDS_FOLDERS_CUH

#include "kernels/cuda/ops/elements.cuh"
#include "kernels/ops/fold.h"

struct fold_job {
    td_fold fold;
    const void *x;
    const void *y;
    any_elements out;
    int greatest_byte; // bools are read as u8, and cut to 1

    fold_job(const td_op_call *call, int64_t size)
        : fold(td_fold_of(call, size)), x(call->inputs[0].data),
          y(call->inputs[fold.has_factor].data), out(call->outputs[0]),
          greatest_byte(call->inputs[0].dtype == TD_BOOL ? 1 : UINT8_MAX)
    {
    }

    template <typename Value, typename T>
    __device__ Value value_of(T element) const
    {
        if constexpr (sizeof(T) == 1) {
            return Value(min(int(element), greatest_byte));
        } else {
            return convert<Value>(element);
        }
    }

    // td_fold_result, with the code of these ops only. Any other's result is the first term.
    template <td_op_id... Ops>
    __device__ td_term result_among(td_partial total) const
    {
        td_term result = total.first;
        td_fold known = fold;

        ((fold.op == Ops && (known.op = Ops, result = td_fold_result(&known, total), true)) || ...);
        return result;
    }
};

template <typename Function>
void with_folded_type(td_dtype dtype, Function function)
{
    with_any_type(dtype, [&](auto type) {
        function(std::conditional_t<sizeof type == 1, uint8_t, decltype(type)>{});
    });
}

template <typename Value>
__device__ inline td_term term_of(Value value)
{
    td_term term;

    if constexpr (is_real<Value>) {
        term.real = value;
    } else {
        term.integer = int64_t(value);
    }
    return term;
}

// Sums or products of x, or sums of x * y.
template <typename T, bool Multiplies, bool Paired = false>
struct totalling {
    using element = T;
    using total = std::conditional_t<is_real<T>, double, uint64_t>;
    using output = std::conditional_t<is_real<T>, T, int64_t>;
    using of_totals = totalling<std::conditional_t<is_real<T>, double, int64_t>, Multiplies>;
    static constexpr bool PAIRED = Paired;

    const fold_job *job;

    __device__ void open(const fold_job &of, const T *)
    {
        job = &of;
    }

    __device__ static T neutral()
    {
        return convert<T>(float(Multiplies));
    }

    __device__ static total empty(int = 0)
    {
        return Multiplies;
    }

    __device__ static total merge(total a, total b)
    {
        return Multiplies ? a * b : a + b;
    }

    __device__ total add(total sum, T x, T y = {}, int = 0) const
    {
        const total value = job->value_of<total>(x);

        return merge(sum, Paired ? value * job->value_of<total>(y) : value);
    }

    __device__ td_partial partial(total sum, int64_t) const
    {
        return {term_of(sum), {}};
    }

    __device__ td_term result(td_partial whole) const
    {
        return is_real<T> && !Multiplies && !Paired ? job->result_among<TD_OP_mean>(whole)
                                                    : whole.first;
    }

    // Factors of unlike dtypes come as f64.
    template <typename Function>
    __device__ void with_output(Function function) const
    {
        if constexpr (Paired && std::is_same_v<T, double>) {
            job->out.visit(function);
        } else {
            function(static_cast<output *>(job->out.data));
        }
    }
};

// Measured from 0 instead of the line's first value, they also give rms, and the mean of integers.
template <typename T>
struct moments {
    using element = T;
    using total = double2;
    static constexpr bool PAIRED = false;

    const fold_job *job;
    T pivot;

    __device__ void open(const fold_job &of, const T *line)
    {
        job = &of;
        pivot = of.fold.kind == TD_FOLD_MOMENTS && of.fold.count > 0 ? *line : T();
    }

    __device__ T neutral() const
    {
        return pivot;
    }

    __device__ static total empty(int)
    {
        return {0, 0};
    }

    __device__ static total merge(total a, total b)
    {
        return {a.x + b.x, a.y + b.y};
    }

    __device__ total add(total sums, T x, T, int) const
    {
        const double distance = job->value_of<double>(x) - job->value_of<double>(pivot);

        return merge(sums, {distance, distance * distance});
    }

    __device__ td_partial partial(total sums, int64_t) const
    {
        return {term_of(job->fold.squares ? sums.y : sums.x), term_of(sums.y)};
    }

    __device__ td_term result(td_partial whole) const
    {
        return job->result_among<TD_OP_var, TD_OP_stddev, TD_OP_rms, TD_OP_mean>(whole);
    }

    template <typename Function>
    __device__ void with_output(Function function) const
    {
        function(static_cast<std::conditional_t<is_real<T>, T, float> *>(job->out.data));
    }
};

// The least key and its place. If no key is below the neutral one, all are equal and the first
// place is right.
template <typename T>
struct extremes {
    using element = T;
    using key = std::conditional_t<is_real<T> || sizeof(T) == 8, compute_type<T>, int>;
    static constexpr bool PAIRED = false;

    struct total {
        key least;
        int place;
    };

    const fold_job *job;

    __device__ void open(const fold_job &of, const T *)
    {
        job = &of;
    }

    __device__ T neutral() const
    {
        if constexpr (is_real<T>) {
            return convert<T>(job->fold.negates ? -INFINITY : INFINITY);
        } else {
            constexpr T GREATEST =
                T(sizeof(T) == 1 ? UINT8_MAX : INT64_MAX >> (64 - 8 * sizeof(T)));

            return job->fold.negates ? T(~GREATEST) : GREATEST;
        }
    }

    __device__ key key_of(T x) const
    {
        if constexpr (is_real<T>) {
            return job->value_of<key>(x) * key(job->fold.negates ? -1 : 1);
        } else {
            return job->value_of<key>(x) ^ -key(job->fold.negates);
        }
    }

    // NaN is below every number.
    __device__ static bool is_below(key a, key b)
    {
        return !(a >= b) & (b == b);
    }

    __device__ total empty(int place) const
    {
        return {key_of(neutral()), place};
    }

    __device__ static total merge(total a, total b)
    {
        const bool is_earlier = b.place < a.place;

        return is_below(b.least, a.least) | (is_earlier & !is_below(a.least, b.least)) ? b : a;
    }

    __device__ total add(total best, T x, T, int place) const
    {
        return is_below(key_of(x), best.least) ? total{key_of(x), place} : best;
    }

    __device__ td_partial partial(total best, int64_t first) const
    {
        return {term_of(best.least), term_of(first + best.place)};
    }

    __device__ td_term result(td_partial whole) const
    {
        return job->result_among<TD_OP_max, TD_OP_argmin, TD_OP_argmax>(whole);
    }

    template <typename Function>
    __device__ void with_output(Function function) const
    {
        if (job->out.dtype == TD_I64) {
            function(static_cast<int64_t *>(job->out.data));
        } else {
            function(static_cast<T *>(job->out.data));
        }
    }
};

// Its elements are the partials of a line's parts.
template <td_fold_kind Kind>
struct joining {
    using element = td_partial;
    using total = td_partial;
    static constexpr bool PAIRED = false;

    const fold_job *job;

    __device__ void open(const fold_job &of, const td_partial *)
    {
        job = &of;
    }

    __device__ static total empty(int)
    {
        return td_empty_partial(Kind);
    }

    __device__ static total merge(total a, total b)
    {
        return td_merge_partials(Kind, a, b);
    }

    __device__ static total add(total sum, td_partial x, td_partial, int)
    {
        return merge(sum, x);
    }

    __device__ static td_partial partial(total sum, int64_t)
    {
        return sum;
    }

    __device__ td_term result(td_partial whole) const
    {
        return td_fold_result(&job->fold, whole);
    }

    template <typename Function>
    __device__ void with_output(Function function) const
    {
        job->out.visit(function);
    }
};

#endif
