// A block takes several neighbouring lines, and moves them to and from its shared memory.
#ifndef TD_CUDA_ORDER_STAGING_CUH
#define TD_CUDA_ORDER_STAGING_CUH

#include "kernels/cuda/order/lines.cuh"

namespace order
{

struct spot {
    int line; // among the block's
    int place;
};

// Numbers the values of a block's lines so that neighbours in memory have neighbouring numbers.
struct walk {
    int lines;
    int values;
    bool is_along;
    divisor period;

    walk(const layout &form, int block_lines)
        : lines(block_lines), values(int(block_lines * form.size)), is_along(form.is_dense()),
          period(is_along ? unsigned(form.size) : block_lines)
    {
    }

    __device__ int64_t first_line() const
    {
        return int64_t(blockIdx.x) * lines;
    }

    __device__ spot operator[](int number) const
    {
        const int slow = number / period;
        const int fast = number - slow * period.value;

        return is_along ? spot{slow, fast} : spot{fast, slow};
    }
};

// Calls keep(spot, key) for each value of the block's lines. Past the last line, that one repeats.
template <typename Bits, typename Keep>
__device__ inline void stage(const lines &in, const walk &path, Keep keep)
{
    constexpr int LOADS = 4;
    const int64_t first = path.first_line();
    const int last = int(TD_MIN(in.count - first, path.lines)) - 1;

    for (int number = threadIdx.x; number < path.values; number += LOADS * blockDim.x) {
        spot spots[LOADS];
        Bits bits[LOADS];

#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            spots[i] = path[min(number + i * int(blockDim.x), path.values - 1)];
            bits[i] = in.at<Bits>(first + min(spots[i].line, last), spots[i].place);
        }
#pragma unroll
        for (int i = 0; i < LOADS; i++) {
            if (number + i * int(blockDim.x) < path.values) {
                keep(spots[i], in.rule.key_of(bits[i]));
            }
        }
    }
}

template <typename T>
__device__ inline T *staged()
{
    extern __shared__ uint4 staged_bytes[];

    return reinterpret_cast<T *>(staged_bytes);
}

// The most that a block stages.
inline int64_t staging_bytes(const td_cuda_lane *lane)
{
    return TD_MIN(int64_t(lane->shared_memory) - STATIC_SHARED, 160 << 10);
}

// How many lines a block takes, if each needs so many threads. No multiprocessor should be idle.
inline int lines_per_block(const td_cuda_lane *lane, const lines &in, int threads)
{
    return int(
        TD_MIN(TD_MAX(OP_THREADS / threads, 1), TD_DIVIDE_UP(in.count, lane->multiprocessors)));
}

} // namespace order

#endif
