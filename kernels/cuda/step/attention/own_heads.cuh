// Brings the heads of a row that decodes to a block's staged rows.
#ifndef TD_CUDA_OWN_HEADS_CUH
#define TD_CUDA_OWN_HEADS_CUH

#include "kernels/cuda/common/decode_job.cuh"
#include "kernels/cuda/common/early.cuh"
#include "kernels/cuda/step/attention/heads.cuh"

namespace decode
{

// For a row whose heads another kernel has finished.
template <int SIZE, typename T>
__device__ inline void stage_queries(const T *first, int queries, int stride)
{
    for (unsigned i = 8 * threadIdx.x; i < queries * SIZE; i += 8 * blockDim.x) {
        *(uint4 *)(staged_rows<T>() + i / SIZE * staged_stride(SIZE) + i % SIZE) =
            i % SIZE < stride ? *(const uint4 *)(first + i / SIZE * stride + i % SIZE) : uint4{};
    }
}

// Finishes a block's own heads: its queries, and then its key and its value. A warp takes one at a
// time, and all that its first one needs is worked out before the wait.
template <typename T, int SIZE>
class own_heads
{
    struct head {
        const T *raw; // null if there is no such head
        T *staged;
        T *cached; // or null
        typename head_finisher<SIZE>::factors factors;
    };

    const td_model_shape &shape;
    const head_finisher<SIZE> finisher;
    const T *const row;
    T *const cell;
    const int first_query;
    const int queries;
    const int kv_head;
    head first;

    __device__ head find(T *staged, int own) const
    {
        const int index = own < queries ? first_query + own
                                        : shape.heads + (own - queries) * shape.kv_heads + kv_head;

        return {own < queries + 2 ? row + index * shape.head_size : nullptr,
                staged + own * staged_stride(SIZE),
                cell && own >= queries ? cell + (own - queries) * td_values_offset(&shape)
                                       : nullptr,
                finisher.factors_of(index)};
    }

    __device__ void finish(const head &own) const
    {
        if (own.raw) {
            finisher.finish(finisher.load(own.raw), own.factors, [&](int column, float value) {
                own.staged[column] = T(value);
                if (own.cached && column < td_head_stride(&shape)) {
                    own.cached[column] = T(value);
                }
            });
        }
    }

  public:
    // `written` is where the key goes in the cache, if this block is the one to write it.
    __device__ own_heads(const td_model_shape &given, const head_rules &rules, int row_index,
                         int position, int query, int count, int own_kv_head, T *written)
        : shape(given), finisher(rules, position),
          row((const T *)rules.raw + (size_t)row_index * rules.raw_width), cell(written),
          first_query(query), queries(count), kv_head(own_kv_head),
          first(find(staged_rows<T>(), warp_number()))
    {
        first.raw = worked_out(first.raw);
        first.staged = worked_out_shared(first.staged);
        first.cached = worked_out(first.cached);
    }

    __device__ void stage() const
    {
        finish(first);
#pragma unroll 1
        for (int own = (threadIdx.x + blockDim.x) / WARP; own < queries + 2;
             own += blockDim.x / WARP) {
            finish(find(staged_rows<T>(), own));
        }
    }
};

} // namespace decode

#endif
