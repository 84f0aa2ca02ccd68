// full, arange, rand and randn, on the GPU.
#include "kernels/cuda/ops/elementwise/map.cuh"
#include "kernels/cuda/ops/elementwise/normal.cuh"

namespace
{

template <typename T>
struct filling : giving<T> {
    device_number value;
    bool is_real;

    template <int N>
    __device__ void operator()(T (&results)[N], int64_t) const
    {
        const T element = is_real ? convert<T>(value.real()) : convert<T>(value.integer());

#pragma unroll
        for (int i = 0; i < N; i++) {
            results[i] = element;
        }
    }
};

struct counting : giving<int64_t> {
    template <int N>
    __device__ void operator()(int64_t (&results)[N], int64_t first) const
    {
#pragma unroll
        for (int i = 0; i < N; i++) {
            results[i] = first + i;
        }
    }
};

struct seeded_state {
    device_number seed;
    uint64_t given;

    seeded_state(const td_number &number) : seed(number), given(td_mix(number.integer))
    {
    }

    __device__ uint64_t state() const
    {
        return seed.live.data ? td_mix(seed.integer()) : given;
    }
};

template <typename V>
struct uniform : giving<V, true> {
    seeded_state seed;
    int bits;

    template <int N>
    __device__ void operator()(V (&results)[N], int64_t first) const
    {
        const uint64_t state = seed.state();

#pragma unroll
        for (int i = 0; i < N; i++) {
            if constexpr (std::is_same_v<V, double>) {
                results[i] = td_random_fraction(state, first + i, 53);
            } else { // the same value, without a double
                const uint32_t top = td_random_word(state, first + i) >> 33;

                results[i] = float(top & ~0u << (31 - bits)) * 0x1p-31f;
            }
        }
    }
};

struct normal : giving<double, true> {
    seeded_state seed;

    template <int N>
    __device__ void operator()(double (&results)[N], int64_t first) const
    {
        const uint64_t state = seed.state();

        if constexpr (N == 1) {
            const double2 pair = normal_pair(state, first & ~1);

            results[0] = first & 1 ? pair.y : pair.x;
        } else {
#pragma unroll
            for (int i = 0; i < N; i += 2) {
                const double2 pair = normal_pair(state, first + i);

                results[i] = pair.x;
                results[i + 1] = pair.y;
            }
        }
    }
};

template <typename T>
void make(const td_op_call *call, T *out, int64_t count)
{
    constexpr int N = 16 / sizeof(T);
    const td_number &value = call->attributes.value;
    const td_number &seed = call->attributes.seed;

    if (call->op == TD_OP_full) {
        launch_map<N>(
            call->cuda, out, count,
            filling<T>{{}, value, td_is_float(value.live ? value.live->dtype : value.dtype)});
    } else if (call->op == TD_OP_arange) {
        launch_map<N>(call->cuda, out, count, counting());
    } else if constexpr (is_real<T>) {
        if (call->op == TD_OP_rand) {
            launch_map<N>(
                call->cuda, out, count,
                uniform<compute_type<T>>{{}, seed, td_significant_bits(call->outputs[0].dtype)});
        } else {
            launch_map<TD_MIN(2 * N, 8)>(call->cuda, out, count, normal{{}, seed});
        }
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
