// The indices of a gather or a scatter, as a kernel reads and checks them.
#ifndef TD_CUDA_MOVEMENT_INDICES_CUH
#define TD_CUDA_MOVEMENT_INDICES_CUH

#include "kernels/cuda/ops/elements.cuh"

constexpr int INDICES_IN_FLIGHT = 4;

struct index_list {
    const char *data;
    unsigned width; // of an index: 4 or 8 bytes
    int64_t count;
    int64_t size; // of the axis
    td_fault *fault;
    td_op_id op;

    // It takes no branch, so that a thread can have several on their way.
    template <typename Index>
    __device__ int64_t at(Index i) const
    {
        const auto *words = reinterpret_cast<const uint32_t *>(data + uint64_t(i) * width);
        const uint32_t low = words[0];
        const uint32_t high = width == 8 ? words[1] : 0;

        return uint64_t(width == 8 ? high : int32_t(low) >> 31) << 32 | low;
    }

    __device__ bool is_good(int64_t index) const
    {
        return uint64_t(index) + size < uint64_t(2 * size);
    }

    template <typename Index>
    __device__ Index entry_of(int64_t index) const
    {
        return Index(index) + (index < 0 ? Index(size) : 0);
    }

    __device__ void report(int64_t index) const
    {
        raise_fault(fault, op, index, size);
    }

    // Calls `function` with the number and the entry of the good ones among this thread's indices,
    // which are OP_THREADS apart.
    template <typename Index, typename Function>
    __device__ void for_some(Index first, bool reports, Function function) const
    {
        int64_t indices[INDICES_IN_FLIGHT];

#pragma unroll
        for (int u = 0; u < INDICES_IN_FLIGHT; u++) {
            indices[u] = at(min(first + u * OP_THREADS, Index(count - 1)));
        }
#pragma unroll
        for (int u = 0; u < INDICES_IN_FLIGHT; u++) {
            if (!is_good(indices[u])) {
                if (reports) {
                    report(indices[u]);
                }
            } else if (first + u * OP_THREADS < Index(count)) {
                function(first + u * OP_THREADS, entry_of<Index>(indices[u]));
            }
        }
    }
};

#endif
