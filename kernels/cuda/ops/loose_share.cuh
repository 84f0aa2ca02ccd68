// A row_share whose values are all loose, for rows that do not line up with packets.
#ifndef TD_CUDA_OPS_LOOSE_SHARE_CUH
#define TD_CUDA_OPS_LOOSE_SHARE_CUH

#include "kernels/cuda/ops/row_share.cuh"

constexpr int LOOSE_HELD = 8;

template <typename T>
struct loose_share {
    using real = compute_type<T>;
    static constexpr int N = 1;
    static constexpr int HELD = LOOSE_HELD;
    static constexpr bool PACKED = false;

    real values[HELD][1];

    // Where the thread's first value lies, or would, and offsets from there.
    int64_t row;
    int64_t column;
    int64_t index;
    int step;
    int end;

    __device__ void take(int length, int lane, int lanes, bool)
    {
        column += lane;
        index += lane;
        step = lanes;
        end = length - lane;
    }

    __device__ int count() const
    {
        int count = 0;

        each_offset([&](int) { count++; });
        return count;
    }

    __device__ real first_value() const
    {
        return values[0][0];
    }

    __device__ void load(const T *tensor)
    {
        const T *first = settled(tensor + index);

#pragma unroll
        for (int i = 0; i < HELD; i++) {
            values[i][0] = convert<real>(i * step < end ? first[i * step] : T());
        }
    }

    template <typename Function>
    __device__ void each_offset(Function function) const
    {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            if (i * step < end) {
                function(i * step);
            }
        }
    }

    // Spare values pass for the first. So there are no branches, and what the function reads for
    // all of them can be on its way at once.
    template <typename Function>
    __device__ void each_run(Function function)
    {
#pragma unroll
        for (int i = 0; i < HELD && end > 0; i++) {
            function(values[i], i * step < end ? i * step : 0);
        }
    }

    template <typename Function>
    __device__ void each_value(Function function)
    {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            if (i * step < end) {
                function(values[i][0]);
            }
        }
    }

    template <typename Function>
    __device__ void store(T *tensor, Function function)
    {
        T *first = settled(tensor + index);

        each_run(function);
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            if (i * step < end) {
                first[i * step] = convert<T>(values[i][0]);
            }
        }
    }

    template <typename Function>
    __device__ void store_each(T *tensor, Function function)
    {
        store(tensor, [&](real(&run)[1], int) { run[0] = function(run[0]); });
    }
};

#endif
