// The inputs of elementwise ops, read in the order of the output's elements, as values of type V.
//
// An operand's reader_at<N>(first) finds N elements. The reader's start() begins to load them, and
// its finish() gives their values. An operand that is as large as the output is a stream, of which
// ask() fetches a run into L2. That is safe while an earlier kernel still writes it, as every write
// goes through L2. Nothing else is fetched so: many requests for one address would queue.
#ifndef TD_CUDA_OPS_ELEMENTWISE_OPERANDS_CUH
#define TD_CUDA_OPS_ELEMENTWISE_OPERANDS_CUH

#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/ops/elementwise/runs.cuh"

// `start` is a multiple of 16 bytes.
__device__ inline void ask_for_run(const void *data, int size, int64_t start, int count)
{
    prefetch_run(static_cast<const char *>(data) + start * size, (count * size + 15) & ~15);
}

// From the least work for each element to the most.
enum operand_kind {
    DIRECT,
    BROADCAST,
    MIXED
};

// An input with as many elements as the output.
template <typename V, typename T>
struct dense_operand {
    static constexpr operand_kind KIND = DIRECT;
    const T *data;

    dense_operand(const void *elements) : data(static_cast<const T *>(elements))
    {
    }

    int streamed_size() const
    {
        return sizeof(T);
    }

    __device__ void ask(int64_t start, int count) const
    {
        ask_for_run(data, sizeof(T), start, count);
    }

    template <int N>
    struct reader {
        const T *address;
        packet<T, N> loaded;

        __device__ void start()
        {
            loaded = load_whole<T, N>(address);
        }

        __device__ run_of<V, N> finish() const
        {
            return convert_all<V>(loaded);
        }
    };

    template <int N>
    __device__ reader<N> reader_at(int64_t first) const
    {
        return {data + first, {}};
    }
};

// An input of one element, which is of any type. A bare number is an f64, an i64 or a bool.
template <typename V>
struct single_operand {
    static constexpr operand_kind KIND = DIRECT;
    any_elements element;

    single_operand(const td_tensor &tensor) : element(tensor)
    {
    }

    int streamed_size() const
    {
        return 0;
    }

    __device__ void ask(int64_t, int) const
    {
    }

    template <int N>
    struct reader {
        any_elements element;
        uint64_t bits;

        __device__ void start()
        {
            bits = *static_cast<const uint64_t *>(element.data);
        }

        __device__ run_of<V, N> finish() const
        {
            const auto decode = [&](auto *typed) {
                auto value = std::remove_pointer_t<decltype(typed)>();

                memcpy(&value, &bits, sizeof value);
                return convert<V>(value);
            };

            return repeated<N>(__builtin_expect(element.dtype == TD_F64, true)
                                   ? convert<V>(__longlong_as_double(bits))
                                   : element.visit(decode));
        }
    };

    template <int N>
    __device__ reader<N> reader_at(int64_t) const
    {
        return {element, 0};
    }
};

// Finds an input's element from an index into the output. Each step along an axis adds its stride,
// less what the steps along the axis within it have added, so no remainder is needed.
template <typename Divisor>
struct broadcast_offsets {
    using Index = decltype(Divisor::value);

    int outer_axes;
    Index stride; // of the innermost axis: 0 or 1
    struct {
        Divisor within; // the number of the output's elements in one step
        Index jump;     // which may have wrapped
    } axes[TD_MAX_RANK - 1] = {};

    broadcast_offsets(const td_walk &walk) : outer_axes(walk.rank - 1), stride(walk.strides[0][0])
    {
        const int64_t *strides = walk.strides[0];
        Index within = 1;

        for (int i = 0; i < outer_axes; i++) {
            within *= walk.dims[i];
            axes[i] = {within, Index(strides[i + 1] - walk.dims[i] * strides[i])};
        }
    }

    __host__ __device__ bool is_dense() const
    {
        return outer_axes == 0 && stride == 1;
    }

    template <int N>
    __device__ run_of<Index, N> from(Index first) const
    {
        run_of<Index, N> offsets;

#pragma unroll
        for (int i = 0; i < N; i++) {
            offsets.values[i] = (first + i) * stride;
        }
#pragma unroll 1
        for (int axis = 0; axis < outer_axes; axis++) {
#pragma unroll
            for (int i = 0; i < N; i++) {
                offsets.values[i] += (first + i) / axes[axis].within * axes[axis].jump;
            }
        }
        return offsets;
    }
};

template <typename V, typename T, typename Index, int N>
__device__ inline run_of<V, N> gather_values(const T *elements, const run_of<Index, N> &offsets)
{
    run_of<V, N> run;

#pragma unroll
    for (int i = 0; i < N; i++) {
        run.values[i] = convert<V>(elements[offsets.values[i]]);
    }
    return run;
}

inline td_walk walk_of(const td_op_call *call, int input)
{
    return td_plan_walk(&call->outputs[0].shape, &call->inputs[input], 1);
}

// An input of type T in any shape, or one element of any type. The output has fewer than 2^31.
template <typename V, typename T>
struct broadcast_operand {
    static constexpr operand_kind KIND = BROADCAST;

    // How the input holds a thread's elements.
    enum : int {
        PACKED,    // as aligned neighbours
        REPEATED,  // as one element
        FOREIGN,   // as its only element, which is of another type
        SCATTERED, // in any other way
    } layout;
    any_elements elements;
    broadcast_offsets<divisor> offsets;

    broadcast_operand(const td_op_call *call, int input, td_dtype dtype_of_t, int packet_length)
        : elements(call->inputs[input]), offsets(walk_of(call, input))
    {
        const bool stays_in_row =
            offsets.outer_axes == 0 || offsets.axes[0].within.value % packet_length == 0;

        layout = elements.dtype != dtype_of_t ? FOREIGN
                 : !stays_in_row              ? SCATTERED
                 : offsets.stride == 0        ? REPEATED
                                              : PACKED;
    }

    int streamed_size() const
    {
        return offsets.is_dense() ? sizeof(T) : 0;
    }

    __device__ void ask(int64_t start, int count) const
    {
        if (offsets.is_dense()) {
            ask_for_run(elements.data, sizeof(T), start, count);
        }
    }

    template <int N>
    struct reader {
        // Few offsets are worth their registers. Narrow elements would have to be packed.
        static constexpr bool FINDS_EARLY = N <= 4;
        static constexpr bool GATHERS_EARLY = FINDS_EARLY && sizeof(T) >= 4;

        const broadcast_operand &of;
        unsigned first;
        run_of<unsigned, N> places = {};
        packet<T, N> loaded = {};

        __device__ reader(const broadcast_operand &operand, unsigned index)
            : of(operand), first(index)
        {
            if (!is(SCATTERED)) {
                places.values[0] = of.offsets.template from<1>(first).values[0];
            } else if (FINDS_EARLY) {
                places = of.offsets.template from<N>(first);
            }
        }

        // A packet of one element is always PACKED, if it has the right type.
        __device__ bool is(int layout) const
        {
            return N > 1 || layout == FOREIGN ? of.layout == layout
                                              : layout == PACKED && of.layout != FOREIGN;
        }

        __device__ const T *data() const
        {
            return static_cast<const T *>(of.elements.data);
        }

        __device__ void start()
        {
            if (is(PACKED)) {
                loaded = load_whole<T, N>(data() + places.values[0]);
            } else if (GATHERS_EARLY && is(SCATTERED)) {
#pragma unroll
                for (int i = 0; i < N; i++) {
                    loaded.values[i] = data()[places.values[i]];
                }
            }
        }

        __device__ run_of<V, N> finish() const
        {
            if (is(PACKED) || (GATHERS_EARLY && is(SCATTERED))) {
                return convert_all<V>(loaded);
            }
            if (is(SCATTERED)) {
                return gather_values<V>(data(),
                                        FINDS_EARLY ? places : of.offsets.template from<N>(first));
            }
            return repeated<N>(is(REPEATED) ? convert<V>(data()[places.values[0]])
                                            : of.elements.template load<V>(0));
        }
    };

    template <int N>
    __device__ reader<N> reader_at(int64_t first) const
    {
        return {*this, unsigned(first)};
    }
};

// An input of any type, shape and size.
template <typename V>
struct mixed_operand {
    static constexpr operand_kind KIND = MIXED;
    any_elements elements;
    int size; // of an element
    broadcast_offsets<long_divisor> offsets;

    mixed_operand(const td_op_call *call, int input)
        : elements(call->inputs[input]), size(td_dtype_size(elements.dtype)),
          offsets(walk_of(call, input))
    {
    }

    int streamed_size() const
    {
        return offsets.is_dense() ? size : 0;
    }

    __device__ void ask(int64_t start, int count) const
    {
        if (offsets.is_dense()) {
            ask_for_run(elements.data, size, start, count);
        }
    }

    template <int N>
    struct reader {
        any_elements elements;
        run_of<uint64_t, N> offsets;

        __device__ void start()
        {
        }

        __device__ run_of<V, N> finish() const
        {
            return elements.visit([&](auto *typed) { return gather_values<V>(typed, offsets); });
        }
    };

    template <int N>
    __device__ reader<N> reader_at(int64_t first) const
    {
        return {elements, offsets.template from<N>(first)};
    }
};

constexpr int MIXED_PACKET = 4;

// ---- Which of these an input can be ----

inline bool is_dense(const td_op_call *call, int input, td_dtype dtype)
{
    const td_tensor *tensor = &call->inputs[input];

    return tensor->dtype == dtype && td_element_count(tensor) == td_element_count(call->outputs);
}

inline bool is_broadcast(const td_op_call *call, int input, td_dtype dtype)
{
    const td_tensor *tensor = &call->inputs[input];

    return (tensor->dtype == dtype || td_element_count(tensor) == 1) &&
           td_element_count(call->outputs) <= INT32_MAX;
}

#endif
