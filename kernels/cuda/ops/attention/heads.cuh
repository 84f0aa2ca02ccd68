// Finds the heads of the attention op's matrices by their number, and deals their queries to
// blocks.
#ifndef TD_CUDA_OPS_ATTENTION_HEADS_CUH
#define TD_CUDA_OPS_ATTENTION_HEADS_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/ops/matrix.h"

// There are fewer than 2^31 heads.
struct head_finder {
    divisor kv_heads;
    divisor group;

    explicit head_finder(const td_attention &call)
        : kv_heads(call.batch.dims[1]), group(call.batch.dims[2])
    {
    }

    template <typename T>
    __device__ T *find(const td_matrix &matrix, unsigned head) const
    {
        const unsigned shared = head / group;

        return (T *)matrix.data + shared / kv_heads * matrix.steps[0] +
               shared % kv_heads * matrix.steps[1] + head % group * matrix.steps[2];
    }
};

// Some queries of one head, from `first` on.
struct query_strip {
    unsigned head;
    int first;
    int count;
    int keys;  // that the last query sees
    int reach; // the last key that the first query may see; each later query may see one more
};

inline int64_t strip_count(const td_attention &call, int rows)
{
    return td_batch_count(&call.batch) * TD_DIVIDE_UP(call.queries, rows);
}

// Heads run together as long as their keys and values fit in `cached_bytes`. Later queries may have
// more keys, so they start first. There are fewer than 2^31 strips.
struct strip_order {
    int rows;
    unsigned heads;
    unsigned strips; // of a head
    unsigned together;
    divisor turn_blocks; // of the heads that run together

    strip_order(const td_attention &call, int strip_rows, int64_t cached_bytes)
        : rows(strip_rows), heads(td_batch_count(&call.batch)),
          strips(TD_DIVIDE_UP(call.queries, rows))
    {
        const int64_t head_bytes =
            call.keys * (call.size + call.value_size) * td_dtype_size(call.out.dtype);

        together = TD_MIN(TD_DIVIDE_UP(cached_bytes, head_bytes) * call.batch.dims[2], heads);
        turn_blocks = together * strips;
    }

    __device__ query_strip strip_of(const td_attention &call, unsigned index) const
    {
        const unsigned first_head = index / turn_blocks * together;
        const unsigned block = index % turn_blocks;
        const unsigned running = min(together, heads - first_head);
        const int first = (strips - 1 - block / running) * rows;
        const int count = min((int)call.queries - first, rows);

        return {first_head + block % running, first, count,
                (int)td_keys_seen(&call, first + count - 1),
                int(call.causal ? call.keys - call.queries + first : call.keys)};
    }
};

#endif
