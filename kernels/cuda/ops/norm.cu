// layer_norm and the RMS norms.
#include "kernels/cuda/ops/column_values.cuh"
#include "kernels/cuda/ops/rows.cuh"
#include "kernels/ops/shapes/norm.h"

namespace
{

// The mean is in two parts, so that it keeps its digits when it dwarfs the spread.
template <typename T>
struct moments {
    using real = compute_type<T>;

    real count;
    real mean;
    real rest;
    real squares; // of the distances from the mean

    __device__ static moments none()
    {
        return {};
    }

    // What a thread first measures from. Sums of 16-bit values that lie close together are exact,
    // so they need nothing.
    template <typename Share>
    __device__ static real origin_of(const Share &share)
    {
        return is_half<T> ? 0 : share.first_value();
    }

    // Equal values give exactly themselves as the mean. It leaves 16-bit values less that mean,
    // which spares them a subtraction later; wider ones would lose digits beside an outlier.
    template <typename Share>
    __device__ static moments of(Share &share)
    {
        const real count = share.count();
        const real inverse = divide(real(1), max(count, real(1)));
        const real origin = origin_of(share);
        real sum = 0;
        real squares = 0;

        share.each_value([&](real value) { sum += value - origin; });

        const real rough = sum * inverse;
        const real mean = origin + fma(fma(-rough, count, sum), inverse, rough);
        const real excess = fma(origin - mean, count, sum);

        share.each_value([&](real &value) {
            const real distance = value - mean;

            squares += distance * distance;
            value = is_half<T> && !Share::PACKED ? distance : value;
        });
        return {count, mean, excess * inverse, squares - excess * inverse * excess};
    }

    __device__ moments across(int lanes) const
    {
        const real pivot = __shfl_sync(ALL_LANES, mean, 0, lanes);
        const real own = mean - pivot + rest;
        const real total = sum_of_lanes(count, lanes);
        const real offset = divide(sum_of_lanes(count * own, lanes), max(total, real(1)));
        const real gap = own - offset;
        const real merged = pivot + offset;

        return {total, merged, offset - (merged - pivot),
                sum_of_lanes(squares + count * gap * gap, lanes)};
    }

    // For a value as `of` left it in the thread whose summary is `own`.
    template <bool Packed>
    __device__ real normalize(real value, const moments &own, real scale) const
    {
        return Packed       ? fma(value - mean, scale, -rest * scale)
               : is_half<T> ? fma(value, scale, (own.mean - mean - rest) * scale)
                            : (value - mean - rest) * scale;
    }
};

template <typename real>
struct power {
    real squares;

    __device__ static power none()
    {
        return {};
    }

    template <typename Share>
    __device__ static power of(Share &share)
    {
        real squares = 0;

        share.each_value([&](real value) { squares += value * value; });
        return {squares};
    }

    __device__ power across(int lanes) const
    {
        return {sum_of_lanes(squares, lanes)};
    }

    template <bool>
    __device__ real normalize(real value, const power &, real scale) const
    {
        return value * scale;
    }
};

template <typename T, typename Weight, bool Centered, bool Adds, bool Loose>
struct norm_op {
    static constexpr bool PACKED = is_half<T> && !Adds;
    using share_type =
        std::conditional_t<Loose, loose_share<T>, row_share<T, PACKED ? 8 : 4, PACKED>>;
    using real = compute_type<T>;
    using summary = std::conditional_t<Centered, moments<T>, power<real>>;
    static constexpr int REGISTERS = 64;
    static constexpr bool READS_MORE = true;

    column_values<Weight> weights;
    const T *x;
    const T *before;
    const T *after;
    T *y;
    T *sum;
    real inverse_width;
    real eps;

    template <int Length>
    __device__ static void add(real (&run)[Length], const T *address)
    {
        real other[Length];

        read_run<false>(other, address);
#pragma unroll
        for (int j = 0; j < Length; j++) {
            run[j] += other[j];
        }
    }

    __device__ void ask_ahead(const share_type &share) const
    {
        weights.ask_for(weights.gain, share);
        if (Centered) {
            weights.ask_for(weights.bias, share);
        }
        if (Adds && (before || after)) {
            const T *first = (before ? before : after) + share.index;

            share.each_offset([&](int offset) { bring_near(first + offset); });
        }
    }

    __device__ summary summarize(share_type &share) const
    {
        if (Adds && before) {
            share.each_run([&](auto &run, int offset) { add(run, before + share.index + offset); });
        }
        return summary::of(share);
    }

    __device__ void finish(share_type &share, summary own, summary total) const
    {
        const real scale = rsqrt(total.squares * inverse_width + eps);
        auto gains = weights.reader(weights.gain, ONES<Weight>, share);
        auto biases = Centered ? weights.reader(weights.bias, 0, share) : gains;

        if (Adds && before) {
            share.store(sum, [](auto &, int) {});
        }
        share.store(y, [&](auto &run, int offset) {
            constexpr int LENGTH = sizeof run / sizeof(real);
            real gain[LENGTH];
            real bias[LENGTH];

            gains.read(gain, offset);
            if (Centered) {
                biases.read(bias, offset);
            }
#pragma unroll
            for (int j = 0; j < LENGTH; j++) {
                const real scaled =
                    total.template normalize<share_type::PACKED>(run[j], own, scale) * gain[j];

                run[j] = Centered ? scaled + bias[j] : scaled;
            }
            if (Adds && after) {
                add(run, after + share.index + offset);
            }
        });
    }
};

template <typename T, typename Weight, bool Centered, bool Adds, bool Loose>
td_status launch_norm(td_op_call *call, const td_norm_terms &terms, td_error *error)
{
    using Op = norm_op<T, Weight, Centered, Adds, Loose>;

    const td_dtype dtype = call->outputs[0].dtype;
    Op op = {};

    TD_TRY(op.weights.prepare(call, std::is_same_v<T, Weight> ? dtype : TD_F32, Op::share_type::N,
                              terms.gain, terms.bias, error));
    TD_TRY(data_as(&op.x, dtype, call, terms.x, error));
    TD_TRY(data_as(&op.before, dtype, call, terms.before, error));
    TD_TRY(data_as(&op.after, dtype, call, terms.after, error));
    op.y = static_cast<T *>(call->outputs[0].data);
    op.sum = static_cast<T *>(call->outputs[1].data);
    op.inverse_width = 1.0 / td_last_dim(&terms.x);
    op.eps = call->attributes.eps;
    return launch_rows(call, op, error);
}

template <typename T, typename Weight, bool Centered, bool Adds>
td_status run_norm(td_op_call *call, const td_norm_terms &terms, td_error *error)
{
    return suits_loose<T>(call, td_is_present(&terms.gain) || td_is_present(&terms.bias))
               ? launch_norm<T, Weight, Centered, !Centered, true>(call, terms, error)
               : launch_norm<T, Weight, Centered, Adds, false>(call, terms, error);
}

// Weights that differ from the rows' type are read in that of the arithmetic, and lose nothing.
template <typename T, bool Centered, bool Adds>
td_status run_norm(td_op_call *call, const td_norm_terms &terms, td_error *error)
{
    const auto differs = [&](const td_tensor &vector) {
        return td_is_present(&vector) && vector.dtype != call->outputs[0].dtype;
    };

    return differs(terms.gain) || differs(terms.bias)
               ? run_norm<T, compute_type<T>, Centered, Adds>(call, terms, error)
               : run_norm<T, T, Centered, Adds>(call, terms, error);
}

} // namespace

td_status td_norm_on_cuda(td_op_call *call, td_error *error)
{
    const td_norm_terms terms = td_norm_terms_of(call);
    td_status status = TD_OK;

    with_float_type(call->outputs[0].dtype, [&](auto type) {
        using T = decltype(type);

        status = terms.centered ? run_norm<T, true, false>(call, terms, error)
                 : td_is_present(&terms.before) || td_is_present(&terms.after)
                     ? run_norm<T, false, true>(call, terms, error)
                     : run_norm<T, false, !is_half<T>>(call, terms, error);
    });
    return status;
}
