// The arithmetic of batch_norm, group_norm and their gradients: sums over a set in f64, the
// statistics that follow from them, and each element's result. Every sum has a fixed order.
#ifndef TD_CUDA_CHANNEL_NORM_STATISTICS_CUH
#define TD_CUDA_CHANNEL_NORM_STATISTICS_CUH

#include "kernels/cuda/common/launch.cuh"
#include "kernels/ops/shapes/channel_norm.h"

// With d = x - the set's center: the sums of d, d * d, grad and grad * d. Distances from a value
// near the mean keep the digits that a large mean would lose. The center starts as the set's first
// element.
struct alignas(16) sums {
    double plain;
    double squared;
    double grad;
    double weighted;

    __device__ static sums of(double distance, double grad)
    {
        return {distance, distance * distance, grad, grad * distance};
    }

    template <bool Gradient>
    __device__ void add(const sums &other)
    {
        plain += other.plain;
        squared += other.squared;
        if constexpr (Gradient) {
            grad += other.grad;
            weighted += other.weighted;
        }
    }

    // Adds up the lanes whose numbers differ only in `bits`.
    template <bool Gradient>
    __device__ void add_up(unsigned bits)
    {
#pragma unroll
        for (int bit = 1; bit < WARP; bit *= 2) {
            const auto across = [&](double value) {
                return __shfl_xor_sync(ALL_LANES, value, bit);
            };

            if (bits & bit) {
                add<Gradient>({across(plain), across(squared), Gradient ? across(grad) : 0,
                               Gradient ? across(weighted) : 0});
            }
        }
    }

    // Whether the center is so near the mean that the variance loses less than two bits. `share` is
    // 1 / the number of elements.
    __device__ bool is_centered(double share) const
    {
        return plain * share * plain <= squared * (2.0 / 3);
    }

    __device__ double recentered(double center, double share) const
    {
        center += plain * share;
        return isfinite(center) ? center : 0;
    }
};

// The sums of f64 have no digits to spare, so a second round may take them again around the mean.
__host__ __device__ constexpr int rounds_of(bool is_f64)
{
    return is_f64 ? 2 : 1;
}

// Gives every thread the block's total. Neighbouring lanes first trade sums, so that each has only
// one of them to add up.
template <bool Gradient>
__device__ inline sums add_up_block(const sums &own)
{
    constexpr int KINDS = Gradient ? 4 : 2;
    __shared__ double of_warps[WARP * KINDS];
    const unsigned lane = threadIdx.x % WARP;
    const auto trade = [&](double lower, double upper, int bit) {
        return (lane & bit ? upper : lower) +
               __shfl_xor_sync(ALL_LANES, lane & bit ? lower : upper, bit);
    };
    const auto across_warp = [](double sum) {
#pragma unroll
        for (int bit = KINDS; bit < WARP; bit *= 2) {
            sum += __shfl_xor_sync(ALL_LANES, sum, bit);
        }
        return sum;
    };
    double sum = across_warp(
        Gradient ? trade(trade(own.plain, own.grad, 2), trade(own.squared, own.weighted, 2), 1)
                 : trade(own.plain, own.squared, 1));

    if (blockDim.x > WARP) {
        __syncthreads();
        if (lane < KINDS) {
            of_warps[threadIdx.x / WARP * KINDS + lane] = sum;
        }
        __syncthreads();
        sum = 0;
#pragma unroll
        for (int i = 0; i < WARP * KINDS; i += WARP) {
            sum += i + lane < blockDim.x / WARP * KINDS ? of_warps[i + lane] : 0;
        }
        sum = across_warp(sum);
    }

    const auto kind = [&](int number) {
        return number < KINDS ? __shfl_sync(ALL_LANES, sum, number) : 0;
    };
    return {kind(0), kind(1), kind(2), kind(3)};
}

struct norm_settings {
    double eps;
    double momentum;
    double count;  // of a set's elements
    double share;  // 1 / count
    double unbias; // count / (count - 1)
    bool measures;
    bool has_running;
};

inline norm_settings norm_settings_of(const td_op_call *call, const td_channel_norm &norm)
{
    const double count =
        double((norm.groups ? norm.channels / norm.groups : norm.batch) * norm.plane);

    return {call->attributes.eps,
            call->attributes.momentum,
            count,
            1 / count,
            count / (count - 1),
            norm.measures,
            td_is_present(&norm.running_mean)};
}

struct set_moments {
    bool measures;
    double center;
    double offset; // of the mean from the center
    double variance;
    double scale;

    // Unless it `measures`, the center is the running mean.
    __device__ set_moments(const norm_settings &settings, bool measures, double center,
                           const sums &total, double running_variance)
        : measures(measures), center(center), offset(measures ? total.plain * settings.share : 0)
    {
        const double spread = total.squared * settings.share - offset * offset;

        variance = !measures ? running_variance : spread < 0 ? 0 : spread;
        scale = rsqrt(variance + settings.eps);
    }

    // The sum of grad times the normalized x.
    __device__ double weighted_of(const sums &total) const
    {
        return (total.weighted - offset * total.grad) * scale;
    }

    // The running mean and variance. That is the unbiased one, and with none so far, the batch's
    // statistics start them.
    __device__ double2 next_running(const norm_settings &settings, double2 old) const
    {
        const double2 own = {center + offset, variance * settings.unbias};
        const double kept = 1 - settings.momentum;

        if (!measures || settings.count == 0) {
            return old;
        }
        if (!settings.has_running) {
            return own;
        }
        return {old.x * kept + own.x * settings.momentum, old.y * kept + own.y * settings.momentum};
    }
};

// Takes the mean off x in two steps, as one Value may not have all its digits.
template <typename Value>
struct centering {
    Value mean;
    Value remainder;

    __device__ centering(const set_moments &moments)
        : mean(Value(moments.center + moments.offset)),
          remainder(isfinite(mean) ? Value(moments.center - mean + moments.offset) : 0)
    {
    }

    __device__ Value operator()(Value x) const
    {
        return x - mean - remainder;
    }
};

// These two make an element's result from its x and its grad.
template <typename Value>
struct norm_result {
    centering<Value> centered;
    Value gain;
    Value shift;

    __device__ norm_result(const set_moments &moments, double gamma, double beta)
        : centered(moments), gain(Value(moments.scale * gamma)), shift(Value(beta))
    {
    }

    __device__ Value operator()(Value x, Value) const
    {
        return centered(x) * gain + shift;
    }
};

template <typename Value>
struct norm_gradient {
    centering<Value> centered;
    bool measures;
    Value gain;
    Value level;
    Value slope;

    // The total is of grad times gamma, once it is multiplied by `weight`.
    __device__ norm_gradient(const norm_settings &settings, const set_moments &moments,
                             const sums &total, double gamma, double weight)
        : centered(moments), measures(moments.measures), gain(Value(moments.scale * gamma))
    {
        const double pull = moments.scale * weight * settings.share;

        level = Value(total.grad * pull);
        slope = Value(moments.weighted_of(total) * moments.scale * pull);
    }

    __device__ Value operator()(Value x, Value grad) const
    {
        return grad * gain - (measures ? level + centered(x) * slope : 0);
    }
};

#endif
