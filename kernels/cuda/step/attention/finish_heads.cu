// Norms and rotates a step's heads, and takes them to the queries and to the cache.
#include "kernels/cuda/step/attention/heads.cuh"
#include "kernels/cuda/step/launchers.h"

namespace
{

constexpr int FINISHING_WARPS = 4;

// A block takes a row, and a warp some of its heads at a time.
template <typename T, int SIZE>
__global__ __launch_bounds__(FINISHING_WARPS *WARP) void finish_heads(
    const __grid_constant__ td_cuda_memory memory, T *cache,
    const __grid_constant__ head_rules rules, bool of_decode_rows)
{
    constexpr int AT_ONCE = 4;
    const td_model_shape &shape = memory.shape;
    const int stride = td_head_stride(&shape);
    const int heads = shape.heads + 2 * shape.kv_heads;

    release_next_kernel();
    const int4 entry = __ldcg((const int4 *)&memory.entries[blockIdx.x]);
    const head_finisher<SIZE> finisher(rules, entry.y);
    wait_for_previous_kernel();
    if (entry.x < 0 || (entry.w && !of_decode_rows)) {
        return;
    }

    const T *raw = (const T *)rules.raw + (size_t)blockIdx.x * rules.raw_width;
    T *query = (T *)memory.query + (size_t)blockIdx.x * td_query_width(&shape);
    T *cell = cache + td_key_offset(&shape, entry.z, 0);
#pragma unroll 1
    for (int first = warp_number() * AT_ONCE; first < heads; first += FINISHING_WARPS * AT_ONCE) {
        typename head_finisher<SIZE>::values loaded[AT_ONCE];

#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            loaded[i] = finisher.load(raw + min(first + i, heads - 1) * shape.head_size);
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE && first + i < heads; i++) {
            const int head = first + i;
            T *out = head < shape.heads ? query + head * stride
                                        : cell + td_cached_offset(&shape, head - shape.heads);

            finisher.finish(loaded[i], finisher.factors_of(head), [&](int column, float value) {
                if (column < stride) {
                    out[column] = T(value);
                }
            });
        }
    }
}

} // namespace

void td_cuda_finish_heads(td_cuda_call call, bool of_decode_rows)
{
    const td_cuda_memory &memory = call.state->memory;

    with_type(memory.shape.dtype, [&](auto type) {
        with_head_size(td_head_stride(&memory.shape), [&](auto size) {
            using T = decltype(type);
            launch(call.state->lane, finish_heads<T, size()>,
                   {dim3(call.rows), FINISHING_WARPS * WARP}, memory,
                   (T *)td_cuda_layer_cache(call), head_rules(call), of_decode_rows);
        });
    });
}
