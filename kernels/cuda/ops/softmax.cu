// softmax and log_softmax.
#include "kernels/cuda/ops/rows.cuh"
#include "kernels/ops/shapes/softmax.h"

namespace
{

__device__ inline float exponential(float x)
{
    return power_of_two(x * float(M_LOG2E));
}

__device__ inline double exponential(double x)
{
    return exp(x);
}

template <typename real>
struct exponentials {
    real maximum;
    real sum; // of e^(value - maximum)

    __device__ static exponentials none()
    {
        return {-INFINITY, 0};
    }

    // What to subtract from values, so that -inf gives 0 even where there is nothing else.
    __device__ static real shift_for(real maximum)
    {
        return maximum == -INFINITY ? 0 : maximum;
    }

    __device__ real rescaling(real greater_maximum) const
    {
        return exponential(maximum - shift_for(greater_maximum));
    }

    __device__ exponentials across(int lanes) const
    {
        const real greatest =
            across_lanes(maximum, lanes, [](real a, real b) { return fmax(a, b); });

        return {greatest, sum_of_lanes(sum * rescaling(greatest), lanes)};
    }
};

// A mask or a scale takes registers, so the form with neither is compiled apart.
enum class form {
    PLAIN,
    ADJUSTED,
    LOGARITHM
};

template <typename T, form Form, typename Share>
struct softmax_op {
    using share_type = Share;
    using real = compute_type<T>;
    using summary = exponentials<real>;

    static constexpr int REGISTERS = Form == form::ADJUSTED || sizeof(T) == 8 ? 64 : 48;
    static constexpr bool READS_MORE = Form == form::ADJUSTED;

    td_softmax_terms terms;
    any_elements mask;
    int mask_bytes; // of an element
    real scale;
    const T *x;
    T *y;

    explicit softmax_op(const td_op_call *call)
        : terms(td_softmax_terms_of(call)), mask(terms.mask),
          mask_bytes(mask.data ? int(td_dtype_size(mask.dtype)) : 0), scale(real(terms.scale)),
          y(static_cast<T *>(call->outputs[0].data))
    {
    }

    __device__ void ask_ahead(const share_type &share) const
    {
        if (mask.data && terms.mask_step) {
            const char *first = static_cast<const char *>(mask.data) +
                                (td_mask_row_start(&terms, share.row) + share.column) * mask_bytes;

            share.each_offset([&](int offset) { bring_near(first + offset * mask_bytes); });
        }
    }

    template <typename Mask>
    __device__ void apply_mask(share_type &share, const Mask *row) const
    {
        share.each_run([&](auto &run, int offset) {
            const Mask *given = row + (share.column + offset) * terms.mask_step;

#pragma unroll
            for (real &value : run) {
                if constexpr (is_real<Mask>) {
                    value += convert<real>(*given);
                } else {
                    value = convert<bool>(*given) ? value : -INFINITY;
                }
                given += terms.mask_step;
            }
        });
    }

    __device__ void hide(share_type &share) const
    {
        if (mask.data) {
            const int64_t start = td_mask_row_start(&terms, share.row);

            mask.visit([&](const auto *elements) {
                if constexpr (!std::is_integral_v<std::decay_t<decltype(*elements)>>) {
                    apply_mask(share, elements + start);
                }
            });
        }
        if (terms.queries) {
            const int64_t visible = td_visible_columns(&terms, share.row) - share.column;

            share.each_run([&](auto &run, int offset) {
#pragma unroll
                for (real &value : run) {
                    value = offset++ < visible ? value : -INFINITY;
                }
            });
        }
    }

    // A thread measures from its own maximum, so that one exchange and one exponential will do.
    __device__ summary summarize(share_type &share) const
    {
        summary own = summary::none();

        if constexpr (Form == form::ADJUSTED) {
            if (scale != 1) {
                share.each_value([&](real &value) { value *= scale; });
            }
            hide(share);
        }
        share.each_value([&](real value) { own.maximum = fmax(own.maximum, value); });

        const real shift = summary::shift_for(own.maximum);

        share.each_value([&](real &value) {
            const real term = exponential(value - shift);

            own.sum += term;
            value = Form == form::LOGARITHM ? value : term;
        });
        return own;
    }

    __device__ void finish(share_type &share, summary own, summary total) const
    {
        if constexpr (Form == form::LOGARITHM) {
            const real log_sum = log(total.sum);

            share.store_each(y, [&](real value) { return value - total.maximum - log_sum; });
        } else {
            const real factor = divide(own.rescaling(total.maximum), total.sum);

            share.store_each(y, [&](real value) { return value * factor; });
        }
    }
};

template <typename Op>
td_status launch_softmax(td_op_call *call, td_error *error)
{
    Op op(call);

    TD_TRY(data_as(&op.x, call->outputs[0].dtype, call, call->inputs[0], error));
    return launch_rows(call, op, error);
}

template <typename T, form Form>
td_status run_softmax(td_op_call *call, td_error *error)
{
    return suits_loose<T>(call, false)
               ? launch_softmax<softmax_op<T, Form, loose_share<T>>>(call, error)
               : launch_softmax<softmax_op<T, Form, row_share<T, 4>>>(call, error);
}

} // namespace

td_status td_softmax_on_cuda(td_op_call *call, td_error *error)
{
    td_status status = TD_OK;

    with_float_type(call->outputs[0].dtype, [&](auto type) {
        using T = decltype(type);

        if (call->op == TD_OP_log_softmax) {
            status = run_softmax<T, form::LOGARITHM>(call, error);
        } else if (td_is_present(&call->inputs[1]) || call->attributes.causal ||
                   call->attributes.scale != 1) {
            status = run_softmax<T, form::ADJUSTED>(call, error);
        } else {
            status = run_softmax<T, form::PLAIN>(call, error);
        }
    });
    return status;
}
