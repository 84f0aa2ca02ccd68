// What the GPU's ops share: element types, loads and stores that convert, and launching.
#ifndef TD_CUDA_OPS_ELEMENTS_CUH
#define TD_CUDA_OPS_ELEMENTS_CUH

#include <type_traits>

#include "kernels/cuda/common/launch.cuh"
#include "kernels/ops/convert.h"

// ---- Types ----

// A client's bool may be any byte, which C++'s may not.
struct boolean {
    uint8_t byte;
};

template <typename T>
constexpr bool is_half = std::is_same_v<T, half> || std::is_same_v<T, nv_bfloat16>;

template <typename T>
constexpr bool is_real = is_half<T> || std::is_floating_point_v<T>;

// What arithmetic on T is done in, as td_compute_dtype says.
template <typename T>
using compute_type =
    std::conditional_t<is_half<T>, float, std::conditional_t<is_real<T>, T, int64_t>>;

// Each calls `function` with a value of the dtype's type, like launch.cuh's with_type.
template <typename Function>
__host__ void with_float_type(td_dtype dtype, Function function)
{
    if (dtype == TD_F64) {
        function(double{});
    } else {
        with_type(dtype, function);
    }
}

template <typename Function>
__host__ void with_any_type(td_dtype dtype, Function function)
{
    switch (dtype) {
    case TD_I64:
        return function(int64_t{});
    case TD_I32:
        return function(int32_t{});
    case TD_U8:
        return function(uint8_t{});
    case TD_BOOL:
        return function(boolean{});
    default:
        return with_float_type(dtype, function);
    }
}

// float, double or int64_t, for the dtype's arithmetic.
template <typename Function>
__host__ void with_compute_type(td_dtype dtype, Function function)
{
    switch (td_compute_dtype(dtype)) {
    case TD_F64:
        return function(double{});
    case TD_F32:
        return function(float{});
    default:
        return function(int64_t{});
    }
}

// A plain type of 1, 2, 4, 8 or 16 bytes, for kernels that only move bits.
template <typename Function>
__host__ void with_size(size_t bytes, Function function)
{
    switch (bytes) {
    case 1:
        return function(uint8_t{});
    case 2:
        return function(uint16_t{});
    case 4:
        return function(uint32_t{});
    case 8:
        return function(uint64_t{});
    default:
        return function(uint4{});
    }
}

// ---- Elements ----

// By the rules of kernels/ops/convert.h.
template <typename To, typename From>
__device__ inline To convert(From value)
{
    if constexpr (std::is_same_v<To, From>) {
        return value;
    } else if constexpr (std::is_same_v<From, boolean>) {
        return convert<To>(uint8_t(value.byte != 0));
    } else if constexpr (is_half<From>) {
        return convert<To>(float(value));
    } else if constexpr (std::is_same_v<To, boolean>) {
        return {value != 0};
    } else if constexpr (std::is_same_v<To, bool>) {
        return value != 0;
    } else if constexpr (is_half<To> && std::is_same_v<From, double>) {
        return To(td_real_to_odd(value));
    } else if constexpr (is_half<To> && !is_real<From> && sizeof(From) > 2) {
        return To(td_integer_to_odd(value));
    } else if constexpr (is_half<To>) {
        return To(float(value));
    } else if constexpr (is_real<From> && !is_real<To>) {
        return To(td_truncate(value));
    } else {
        return To(value);
    }
}

// N neighbours that move in one access, or in accesses of 16 bytes. Their address must be a
// multiple of that size.
template <typename T, int N = 16 / sizeof(T)>
struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) packet {
    T values[N];
};

template <int N, typename Value, typename T>
__device__ inline void load_values(Value (&values)[N], const T *address)
{
    const auto loaded = *reinterpret_cast<const packet<T, N> *>(address);

#pragma unroll
    for (int i = 0; i < N; i++) {
        values[i] = convert<Value>(loaded.values[i]);
    }
}

template <int N, typename Value, typename T>
__device__ inline void store_values(T *address, const Value (&values)[N])
{
    packet<T, N> stored;

#pragma unroll
    for (int i = 0; i < N; i++) {
        stored.values[i] = convert<T>(values[i]);
    }
    *reinterpret_cast<packet<T, N> *>(address) = stored;
}

// A tensor's elements, for a kernel that learns their dtype as it runs. An absent one has no data.
struct any_elements {
    void *data = nullptr;
    td_dtype dtype = TD_DTYPE_NONE;

    any_elements() = default;

    any_elements(const td_tensor &tensor)
        : data(td_is_present(&tensor) ? tensor.data : nullptr), dtype(tensor.dtype)
    {
    }

    // Calls `function` with the data as a pointer to its own type.
    template <typename Function>
    __device__ auto visit(Function function) const
    {
        switch (dtype) {
        case TD_F32:
            return function(static_cast<float *>(data));
        case TD_F16:
            return function(static_cast<half *>(data));
        case TD_BF16:
            return function(static_cast<nv_bfloat16 *>(data));
        case TD_F64:
            return function(static_cast<double *>(data));
        case TD_I64:
            return function(static_cast<int64_t *>(data));
        case TD_I32:
            return function(static_cast<int32_t *>(data));
        case TD_U8:
            return function(static_cast<uint8_t *>(data));
        default:
            return function(static_cast<boolean *>(data));
        }
    }

    template <typename Value>
    __device__ Value load(int64_t index) const
    {
        return visit([&](auto *elements) { return convert<Value>(elements[index]); });
    }

    template <typename Value>
    __device__ void store(int64_t index, Value value) const
    {
        visit([&](auto *elements) {
            elements[index] = convert<std::remove_pointer_t<decltype(elements)>>(value);
        });
    }
};

// A td_number as a kernel's argument.
struct device_number {
    double given_real;
    int64_t given_integer;
    any_elements live;

    device_number(const td_number &number)
        : given_real(number.real), given_integer(number.integer),
          live(number.live ? any_elements(*number.live) : any_elements())
    {
    }

    __device__ double real() const
    {
        return live.data ? live.load<double>(0) : given_real;
    }

    __device__ int64_t integer() const
    {
        return live.data ? live.load<int64_t>(0) : given_integer;
    }
};

// The first kernel to find a fault keeps it. Its threads may race, and any one's index will do.
__device__ inline void raise_fault(volatile td_fault *fault, td_op_id op, int64_t index,
                                   int64_t size)
{
    if (!fault->raised) {
        fault->op = op;
        fault->index = index;
        fault->size = size;
        __threadfence_system();
        fault->raised = 1;
    }
}

// ---- Launching ----

constexpr int OP_THREADS = 256;

// Blocks for `count` items, of which each takes `per_block`. There may be too few, so a kernel
// loops from thread_index() in steps of thread_count().
inline unsigned blocks_for(int64_t count, int64_t per_block = OP_THREADS)
{
    return (unsigned)TD_MAX(TD_MIN(TD_DIVIDE_UP(count, per_block), 1 << 22), 1);
}

__device__ inline int64_t thread_index()
{
    return int64_t(blockIdx.x) * blockDim.x + threadIdx.x;
}

__device__ inline int64_t thread_count()
{
    return int64_t(gridDim.x) * blockDim.x;
}

#endif
