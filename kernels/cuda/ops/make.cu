// full, arange, rand and randn, on the GPU.
#include "kernels/cuda/ops/packets.cuh"
#include "kernels/ops/formulas.h"

namespace
{

template <typename T, int N>
__global__ void fill(T *out, int64_t count, device_number value, bool value_is_real)
{
    const T element = value_is_real ? convert<T>(value.real()) : convert<T>(value.integer());
    T values[N];

#pragma unroll
    for (int i = 0; i < N; i++) {
        values[i] = element;
    }
    for (int64_t first = thread_index() * N; first < count; first += thread_count() * N) {
        store_packet(out, first, count, values);
    }
}

template <typename T, int N>
__global__ void count_up(T *out, int64_t count)
{
    const int64_t first = thread_index() * N;
    int64_t values[N];

#pragma unroll
    for (int i = 0; i < N; i++) {
        values[i] = first + i;
    }
    store_packet(out, first, count, values);
}

// Arithmetic bounds it, and not memory, so a thread makes only the pair that Box-Muller gives.
template <typename T>
__global__ void draw(T *out, int64_t count, device_number seed, td_op_id op, int bits)
{
    const int64_t first = thread_index() * 2;
    const uint64_t stream = seed.integer();
    double pair[2];

    if (op == TD_OP_randn) {
        td_normal_pair(pair, stream, first);
    } else {
        pair[0] = td_random_fraction(stream, first, bits);
        pair[1] = td_random_fraction(stream, first + 1, bits);
    }
    store_packet(out, first, count, pair);
}

template <typename T>
void make(const td_op_call *call, T *out, int64_t count)
{
    constexpr int N = packet_length<T>;
    const td_number &value = call->attributes.value;

    if (call->op == TD_OP_full) {
        launch_op(call->cuda, fill<T, N>, {blocks_to_cover(count, 4 * N), OP_THREADS}, out, count,
                  value, td_is_float(value.live ? value.live->dtype : value.dtype));
    } else if (call->op == TD_OP_arange) {
        launch_op(call->cuda, count_up<T, N>, {blocks_to_cover(count, N), OP_THREADS}, out, count);
    } else if constexpr (is_real<T>) {
        launch_op(call->cuda, draw<T>, {blocks_to_cover(count, 2), OP_THREADS}, out, count,
                  call->attributes.seed, call->op, td_significant_bits(call->outputs[0].dtype));
    }
}

} // namespace

td_status td_make_on_cuda(td_op_call *call, td_error *)
{
    const td_tensor *y = &call->outputs[0];

    with_any_type(y->dtype, [&](auto value) {
        make(call, static_cast<decltype(value) *>(y->data), td_element_count(y));
    });
    return TD_OK;
}
