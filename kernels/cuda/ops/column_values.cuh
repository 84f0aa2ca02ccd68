// Vectors of one value for each column, such as a gain and a bias, read to match a row's runs.
//
// Rows of an odd width are aligned in up to N ways, by turns. So such a vector is first repeated N
// times over, and each row reads the copy that is aligned as it is.
#ifndef TD_CUDA_OPS_COLUMN_VALUES_CUH
#define TD_CUDA_OPS_COLUMN_VALUES_CUH

#include "kernels/cuda/common/launch.cuh"
#include "kernels/cuda/ops/loose_share.cuh"

// What an absent vector reads as: zeros, and ones in f16, bf16, f32 and f64.
static __device__ const uint4 FILLERS[][2] = {
#define TWICE(low, high)                                                                           \
    {                                                                                              \
        {low, high, low, high},                                                                    \
        {                                                                                          \
            low, high, low, high                                                                   \
        }                                                                                          \
    }
    TWICE(0, 0),
    TWICE(0x3C003C00, 0x3C003C00),
    TWICE(0x3F803F80, 0x3F803F80),
    TWICE(0x3F800000, 0x3F800000),
    TWICE(0, 0x3FF00000),
#undef TWICE
};

template <typename T>
constexpr int ONES = std::is_same_v<T, half> ? 1 : sizeof(T) / 4 + 2;

// It reads a share's runs in order, and loads each packet while the one before is in use.
template <typename T, typename Share>
class column_reader
{
    static constexpr int N = 16 / sizeof(T);

    const Share &share;
    const char *first;
    int stride; // in bytes
    uint4 next[Share::N / N];

    __device__ const T *at(int offset) const
    {
        return reinterpret_cast<const T *>(first + offset * stride);
    }

    __device__ void load(int offset)
    {
#pragma unroll
        for (int j = 0; j < Share::N / N; j++) {
            next[j] = load_often(at(offset) + j * N);
        }
    }

  public:
    __device__ column_reader(const Share &share, const char *first, int stride)
        : share(share), first(first), stride(stride)
    {
        if (share.end > 0) {
            load(0);
        }
    }

    __device__ void read(compute_type<T> (&values)[1], int offset)
    {
        values[0] = convert<compute_type<T>>(*at(offset));
    }

    __device__ void read(compute_type<T> (&values)[Share::N], int offset)
    {
#pragma unroll
        for (int j = 0; j < Share::N / N; j++) {
            widen<T>(values + j * N, next[j]);
        }
        if (offset + share.step < share.end) {
            load(offset + share.step);
        }
    }
};

template <typename T, typename Stored>
struct column_reader<T, loose_share<Stored>> {
    const loose_share<Stored> &share;
    const char *first;
    int stride;

    __device__ void read(compute_type<T> (&values)[1], int offset) const
    {
        values[0] = convert<compute_type<T>>(*reinterpret_cast<const T *>(first + offset * stride));
    }
};

template <typename T>
__global__ void repeat_vectors(T *out, any_elements first, any_elements second, int64_t width,
                               int copies, int64_t pitch)
{
    const any_elements vector = blockIdx.y == 0 ? first : second;

    take_turn();
    for (int64_t i = thread_index(); i < width && vector.data; i += thread_count()) {
        const T value = convert<T>(vector.load<compute_type<T>>(i));

        for (int copy = 0; copy < copies; copy++) {
            out[blockIdx.y * pitch + copy * width + i] = value;
        }
    }
}

template <typename T>
struct column_values {
    const T *gain; // each may be null
    const T *bias;
    int64_t width;
    int copy_mask; // of a row's number

    // `dtype` is T's, and a packet of x has `packet` values.
    td_status prepare(td_op_call *call, td_dtype dtype, int packet, const td_tensor &given_gain,
                      const td_tensor &given_bias, td_error *error)
    {
        const any_elements given[] = {given_gain, given_bias};
        const int count = given[1].data ? 2 : 1;
        const auto fits = [&](any_elements vector) {
            return !vector.data || (vector.dtype == dtype && copy_mask == 0);
        };

        width = td_last_dim(&call->outputs[0]);

        const int64_t rows = td_element_count(&call->outputs[0]) / width;

        copy_mask = rows > 1 ? packet / int(TD_MIN(width & -width, packet)) - 1 : 0;
        gain = static_cast<const T *>(given[0].data);
        bias = static_cast<const T *>(given[1].data);
        if (fits(given[0]) && fits(given[1])) {
            return TD_OK;
        }

        const int copies = int(TD_MIN(copy_mask + 1, rows));
        const int64_t pitch = TD_ROUND_UP(copies * width, packet);
        T *repeated;

        TD_TRY(call->workspace(call, &repeated, count * pitch * sizeof(T), error));
        launch(call->cuda, repeat_vectors<T>, {dim3(blocks_for(width), count), OP_THREADS},
               repeated, given[0], given[1], width, copies, pitch);
        gain = gain ? repeated : nullptr;
        bias = bias ? repeated + pitch : nullptr;
        return TD_OK;
    }

    template <typename Share>
    __device__ int64_t start_of(const Share &share) const
    {
        return (int(share.row) & copy_mask) * width + share.column;
    }

    template <typename Share>
    __device__ void ask_for(const T *vector, const Share &share) const
    {
        if (vector) {
            const T *first = settled(vector + start_of(share));

            share.each_offset([&](int offset) { bring_near(first + offset); });
        }
    }

    template <typename Share>
    __device__ column_reader<T, Share> reader(const T *vector, int filler, const Share &share) const
    {
        const T *first = vector + start_of(share);

        return {share, settled(vector ? (const char *)first : (const char *)FILLERS[filler]),
                vector ? int(sizeof(T)) : 0};
    }
};

#endif
