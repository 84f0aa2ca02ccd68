// The end of decode_attention.cuh's work: merges a block's shares, and then the splits.
#ifndef TD_CUDA_DECODE_MERGE_CUH
#define TD_CUDA_DECODE_MERGE_CUH

#include <cfloat>

#include "kernels/cuda/common/barrier.cuh"
#include "kernels/cuda/common/decode_job.cuh"
#include "kernels/cuda/common/early.cuh"

namespace decode
{

// Four columns of a query's result, as shares or splits are merged into it.
struct merged_four {
    float4 sums = {};
    float best = -FLT_MAX;
    float total = 0;

    // Takes up to SHARES results. Their sums and their ends lie so many floats apart.
    template <typename Load>
    __device__ void add(const float *first_sums, int stride, const float *first_ends,
                        int ends_stride, int count, Load load)
    {
        float4 given[SHARES];
        float2 ends[SHARES];
        float top = best;

#pragma unroll
        for (int i = 0; i < SHARES; i++) {
            given[i] = i < count ? load((const float4 *)(first_sums + i * stride)) : float4{};
            ends[i] = i < count ? load((const float2 *)(first_ends + i * ends_stride))
                                : float2{-FLT_MAX, 0};
            top = fmaxf(top, ends[i].x);
        }

        const float kept = power_of_two(best - top);
        best = top;
        total = __fmul_rn(total, kept);
        sums = each(sums, [&](float sum) { return __fmul_rn(sum, kept); });
#pragma unroll
        for (int i = 0; i < SHARES; i++) {
            const float weight = power_of_two(ends[i].x - top);

            total = fmaf(weight, ends[i].y, total);
            sums = make_float4(fmaf(weight, given[i].x, sums.x), fmaf(weight, given[i].y, sums.y),
                               fmaf(weight, given[i].z, sums.z), fmaf(weight, given[i].w, sums.w));
        }
    }

    // `out` is the first of the columns, which are two apart, and `left` more follow it.
    template <typename T>
    __device__ void finish(T *out, int left) const
    {
        const float factor = total == 0 ? 0 : __fdividef(1, total);

#pragma unroll
        for (int i = 0; i < 4; i++) {
            if (2 * i <= left) {
                out[2 * i] = T((&sums.x)[i] * factor);
            }
        }
    }
};

__device__ inline bool is_in_cluster()
{
#if __CUDA_ARCH__ >= 900
    unsigned blocks;

    asm("mov.u32 %0, %%cluster_nctarank;" : "=r"(blocks));
    return blocks > 1;
#else
    return false;
#endif
}

// Four columns of a query are an item.
template <typename T, int SIZE>
class merger
{
    static constexpr int FOURS = SIZE / 4;
    static constexpr int SENT_BYTES = sizeof(float4) + sizeof(float2);
    static constexpr int STRIDE = result_stride(SIZE);

    struct place {
        T *out;
        int left;
    };

    const job<T> &work;
    float *const results; // [queries, SHARES, STRIDE]
    const int items;
    const int splits;
    const int shift;   // the first 2^shift splits of a cluster share the items out
    place first_place; // of the first item that the thread finishes

    // The items that a block finishes are numbered from 0.
    __device__ place place_of(unsigned own) const
    {
        const unsigned item = (own << shift) + (shift > 0 ? blockIdx.y : 0);
        const int column = item % FOURS / 2 * 8 + item % 2;

        return {work.out + item / FOURS * work.out_stride + column, work.out_size - 1 - column};
    }

    __device__ void finish(const merged_four &four, unsigned own) const
    {
        if (own == threadIdx.x) {
            four.finish(first_place.out, first_place.left);
        } else {
            four.finish(place_of(own).out, place_of(own).left);
        }
    }

    __device__ merged_four of_shares(unsigned item) const
    {
        const float *result = results + item / FOURS * SHARES * STRIDE;
        merged_four four;

        four.add(result + item % FOURS * 4, STRIDE, result + SIZE, STRIDE, SHARES,
                 [](const auto *at) { return *at; });
        return four;
    }

    __device__ static barrier &arrived()
    {
        __shared__ barrier one;

        return one;
    }

    __device__ void across_cluster() const
    {
#if __CUDA_ARCH__ >= 900
        float4 *sums = (float4 *)(results + items / FOURS * SHARES * STRIDE); // [own items, splits]
        float2 *ends = (float2 *)(sums + most_gathered(items));

#pragma unroll 1
        for (unsigned item = threadIdx.x; item < items; item += blockDim.x) {
            const merged_four four = of_shares(item);
            const int owner = item & ((1 << shift) - 1);
            const int at = (item >> shift) * splits + blockIdx.y;

            arrived().send(owner, &sums[at], four.sums);
            arrived().send(owner, &ends[at], make_float2(four.best, four.total));
        }
#pragma unroll 1
        for (unsigned own = threadIdx.x; own < items >> shift && blockIdx.y >> shift == 0;
             own += blockDim.x) {
            merged_four four;

            arrived().wait();
            four.add(&sums[own * splits].x, 4, &ends[own * splits].x, 2, splits,
                     [](const auto *at) { return *at; });
            finish(four, own);
        }
#endif
    }

    __device__ void through_memory() const
    {
#pragma unroll 1
        for (unsigned item = threadIdx.x; item < items; item += blockDim.x) {
            const merged_four four = of_shares(item);
            float *part = work.parts + (item / FOURS * gridDim.y + blockIdx.y) * STRIDE;

            *(float4 *)(part + item % FOURS * 4) = four.sums;
            if (item % FOURS == 0) {
                *(float2 *)(part + SIZE) = make_float2(four.best, four.total);
            }
        }
        if (!work.counter) {
            return;
        }

        // The counter wraps to zero at the last arrival.
        unsigned earlier = 0;
        __syncthreads();
        if (threadIdx.x == 0) {
            asm volatile("atom.acq_rel.gpu.global.inc.u32 %0, [%1], %2;"
                         : "=r"(earlier)
                         : "l"(work.counter), "r"(splits - 1)
                         : "memory");
        }
        if (!__syncthreads_or(earlier == splits - 1)) {
            return;
        }
#pragma unroll 1
        for (unsigned item = threadIdx.x; item < items; item += blockDim.x) {
            merged_four four;

#pragma unroll 1
            for (int first = 0; first < splits; first += SHARES) {
                const float *part = work.parts + (item / FOURS * gridDim.y + first) * STRIDE;

                four.add(part + item % FOURS * 4, STRIDE, part + SIZE, STRIDE, splits - first,
                         [](const auto *at) { return __ldcg(at); });
            }
            finish(four, item);
        }
    }

  public:
    // The whole block makes it, and then calls `meet_cluster`, both before the wait.
    __device__ merger(const job<T> &given, float *shared)
        : work(given), results(worked_out_shared(shared)), items(worked_out(given.queries * FOURS)),
          splits(splits_used(SIZE, given.splits, given.length)),
          shift(worked_out(is_in_cluster() ? (splits >= 2) + (splits >= 4) + (splits >= 8) : 0))
    {
        const place first = place_of(threadIdx.x);

        first_place = {worked_out(first.out), worked_out(first.left)};
#if __CUDA_ARCH__ >= 900
        if (shift > 0) {
            if (threadIdx.x == 0) {
                arrived().init(1);
                arrived().expect((items >> shift) * splits * SENT_BYTES);
                barrier::publish();
            }
            open_to_cluster();
        }
#endif
    }

    __device__ void meet_cluster() const
    {
#if __CUDA_ARCH__ >= 900
        if (shift > 0) {
            wait_for_cluster();
        }
#endif
    }

    __device__ void run() const
    {
        __syncthreads();
        if (splits <= 1) {
#pragma unroll 1
            for (unsigned item = threadIdx.x; item < items; item += blockDim.x) {
                finish(of_shares(item), item);
            }
        } else if (shift > 0) {
            across_cluster();
        } else {
            through_memory();
        }
    }
};

} // namespace decode

#endif
