// Combines unsigned numbers over a warp and over a team of warps.
#ifndef TD_CUDA_ORDER_TEAM_CUH
#define TD_CUDA_ORDER_TEAM_CUH

#include "kernels/cuda/common/launch.cuh"

namespace order
{

__device__ inline int lane_number()
{
    return threadIdx.x % WARP;
}

// How many of these lanes come before this one.
__device__ inline int earlier_among(unsigned lanes)
{
    return __popc(lanes & ((1u << lane_number()) - 1));
}

// Over this lane and the earlier ones that are a multiple of `stride` away.
template <typename T>
__device__ inline T running_sum(T value, int stride = 1)
{
#pragma unroll
    for (int distance = stride; distance < WARP; distance *= 2) {
        const T earlier = __shfl_up_sync(ALL_LANES, value, distance);

        value += lane_number() >= distance ? earlier : 0;
    }
    return value;
}

template <typename T>
__device__ inline T sum_of_lanes(T value)
{
    if constexpr (sizeof(T) == 4) {
        return __reduce_add_sync(ALL_LANES, value);
    } else {
        return __shfl_sync(ALL_LANES, running_sum(value), WARP - 1);
    }
}

template <typename T>
__device__ inline T greatest_of_lanes(T value)
{
    if constexpr (sizeof(T) == 4) {
        return __reduce_max_sync(ALL_LANES, value);
    } else {
        const uint32_t high = greatest_of_lanes(uint32_t(value >> 32));

        return T(high) << 32 | greatest_of_lanes(value >> 32 == high ? uint32_t(value) : 0);
    }
}

// The bits that are set in some lane.
template <typename T>
__device__ inline T set_bits_of_lanes(T value)
{
    if constexpr (sizeof(T) == 4) {
        return __reduce_or_sync(ALL_LANES, value);
    } else {
        return T(set_bits_of_lanes(uint32_t(value >> 32))) << 32 |
               set_bits_of_lanes(uint32_t(value));
    }
}

// Neighbouring warps of a block. All of a block's teams are as large, and make the same calls.
struct team {
    int warps;
    int warp; // this one's number among them

    // Each lane gets the value of the warp that has its number, or 0.
    template <typename T>
    __device__ T exchange(T value) const
    {
        __shared__ T values[WARP];

        if (warps == 1) {
            return lane_number() == 0 ? value : 0;
        }
        if (lane_number() == 0) {
            values[threadIdx.x / WARP] = value;
        }
        __syncthreads();
        value = lane_number() < warps ? values[threadIdx.x / WARP - warp + lane_number()] : 0;
        __syncthreads();
        return value;
    }

    template <typename T>
    __device__ T greatest(T value) const
    {
        return greatest_of_lanes(exchange(greatest_of_lanes(value)));
    }

    template <typename T>
    __device__ T least(T value) const
    {
        return ~greatest(T(~value));
    }

    template <typename T>
    __device__ T sum(T value) const
    {
        return sum_of_lanes(exchange(sum_of_lanes(value)));
    }

    template <typename T>
    __device__ T set_bits(T value) const
    {
        return set_bits_of_lanes(exchange(set_bits_of_lanes(value)));
    }

    // Of a value that each warp has.
    template <typename T>
    __device__ T sum_of_earlier_warps(T value) const
    {
        const T theirs = exchange(value);

        return sum_of_lanes(lane_number() < warp ? theirs : 0);
    }

    template <typename T>
    __device__ T sum_of_earlier_threads(T value) const
    {
        const T sum = running_sum(value);

        return sum - value + sum_of_earlier_warps(__shfl_sync(ALL_LANES, sum, WARP - 1));
    }
};

__device__ inline team whole_block()
{
    return {int(blockDim.x / WARP), int(threadIdx.x / WARP)};
}

} // namespace order

#endif
