// A convolution in which a channel of the response reads one channel of the image, or very few. A
// thread sums a patch of one plane, and L1 serves what neighbouring patches share.
#include "kernels/cuda/common/divisor.cuh"
#include "kernels/cuda/images/direct/direct.h"
#include "kernels/cuda/images/direct/epilogue.cuh"
#include "kernels/cuda/ops/lookahead.cuh"

namespace
{

constexpr int THREADS = 256;
constexpr int BUSY_THREADS = 2048; // on a multiprocessor
constexpr int MAX_INPUTS = 4;      // of a group
constexpr int MAX_OUTPUTS = 8;     // likewise
constexpr int MAX_TERMS = 1024;    // of a sum, which one thread takes alone

// A patch of one row is a run. It lies where its outputs are aligned, and a thread takes several.
constexpr int PATCH_COLUMNS = 2;
constexpr int RUN_COLUMNS = 4;
constexpr int MAX_LAPS = 4;
constexpr int MAX_ROWS = 8;

struct depthwise_axis {
    divisor threads;
    int outputs;
    int inputs;
    int taps;
    int stride;
    int padding;
    int dilation;
};

struct depthwise_job {
    const void *image;
    const void *filter;
    void *response;
    depthwise_axis z, y, x;
    divisor channels; // of the response
    divisor made;     // by a group
    int inputs;       // of a group
    unsigned terms;
    unsigned image_plane;
    bool is_one_piece;
    unsigned threads;
    int lap; // from a thread's patch of a row to its next
    lookahead ahead;
    planar_epilogue epilogue;
};

// It takes the filter in pieces of HIGH x WIDE taps, which read an input once for all its outputs.
// An axis along which a piece has several taps has no dilation, and has this STRIDE.
template <typename T, int HIGH, int WIDE, int STRIDE, int ROWS>
struct patch {
    static constexpr int COLUMNS = ROWS > 1 ? PATCH_COLUMNS : RUN_COLUMNS;
    static constexpr int ACROSS = WIDE > 1 ? STRIDE : 1; // from an output's values to the next's
    static constexpr int LINES = (ROWS - 1) * STRIDE + HIGH;
    static constexpr int SPAN = (COLUMNS - 1) * ACROSS + WIDE;

    float sums[ROWS][COLUMNS] = {};

    __device__ void add_piece(const depthwise_job &job, const T *slice, const T *taps, int top,
                              int left)
    {
        const int step = WIDE > 1 ? 1 : job.x.stride;
        float weights[HIGH][WIDE];

#pragma unroll
        for (int i = 0; i < HIGH * WIDE; i++) {
            weights[i / WIDE][i % WIDE] = float(taps[i]);
        }
#pragma unroll
        for (int line = 0; line < LINES; line++) {
            const int y = top + line;
            const unsigned width = unsigned(y) < job.y.inputs ? job.x.inputs : 0;
            const T *from = pinned(slice + (y * job.x.inputs + left));
            float values[SPAN];

#pragma unroll
            for (int i = 0; i < SPAN; i++) {
                values[i] = float(unsigned(left + i * step) < width ? from[i * step] : T{});
            }
#pragma unroll
            for (int row = 0; row < ROWS; row++) {
                const int tap = line - row * STRIDE;

#pragma unroll
                for (int i = 0; i < COLUMNS * WIDE && tap >= 0 && tap < HIGH; i++) {
                    float &sum = sums[row][i % COLUMNS];

                    sum = fmaf(values[i % COLUMNS * ACROSS + i / COLUMNS],
                               weights[tap][i / COLUMNS], sum);
                }
            }
        }
    }

    // `top` and `left` are where its first window begins, and `front` is that along the third axis.
    __device__ void add(const depthwise_job &job, const T *image, const T *filter, int front,
                        int top, int left)
    {
        if (job.is_one_piece) {
            add_piece(job, image, filter, top, left);
            return;
        }
#pragma unroll 1
        for (int input = 0; input < job.inputs; input++, image += job.image_plane) {
#pragma unroll 1
            for (int k = 0, z = front; k < job.z.taps; k++, z += job.z.dilation) {
                const bool is_inside = unsigned(z) < job.z.inputs;
                const T *slice = image + (is_inside ? z * job.y.inputs * job.x.inputs : 0);

#pragma unroll 1
                for (int j = 0; j < job.y.taps; j += HIGH) {
#pragma unroll 1
                    for (int i = 0; i < job.x.taps; i += WIDE, filter += HIGH * WIDE) {
                        add_piece(job, slice, filter, top + j * job.y.dilation,
                                  is_inside ? left + i * job.x.dilation : job.x.inputs);
                    }
                }
            }
        }
    }

    __device__ void store(const depthwise_job &job, T *row_start, int rows, int x, float bias)
    {
        T *to = row_start + x;

#pragma unroll
        for (int row = 0; row < ROWS; row++, to += job.x.outputs) {
#pragma unroll
            for (int i = 0; i < COLUMNS; i++) {
                sums[row][i] += bias;
            }
            job.epilogue.activate_all(sums[row]);
            if (row < rows && x >= 0 && x + COLUMNS <= job.x.outputs &&
                (ROWS == 1 || uintptr_t(to) % sizeof(T[COLUMNS]) == 0)) {
                store_values(to, sums[row]);
            } else if (row < rows) {
#pragma unroll
                for (int i = 0; i < COLUMNS; i++) {
                    if (unsigned(x + i) < job.x.outputs) {
                        to[i] = T(sums[row][i]);
                    }
                }
            }
        }
    }
};

template <typename T, int HIGH, int WIDE, int STRIDE, int ROWS>
__global__ void __launch_bounds__(THREADS)
    convolve_depthwise(const __grid_constant__ depthwise_job job)
{
    using own_patch = patch<T, HIGH, WIDE, STRIDE, ROWS>;
    const unsigned index = blockIdx.x * THREADS + threadIdx.x;
    const unsigned band = index / job.x.threads;
    const unsigned slice = band / job.y.threads;
    const unsigned plane = slice / job.z.threads;
    const unsigned channel = plane % job.channels;
    const int y = band % job.y.threads * ROWS;
    const int z = slice % job.z.threads;
    const T *image = static_cast<const T *>(job.image) +
                     uint64_t(plane / job.made * job.inputs) * job.image_plane;
    const T *filter = static_cast<const T *>(job.filter) + channel * job.terms;
    const unsigned row = (slice * job.y.outputs + y) * job.x.outputs;
    int x = index % job.x.threads * own_patch::COLUMNS - (ROWS == 1 ? row % RUN_COLUMNS : 0);

    job.ahead.ask_early(job.image);
    take_turn();
    job.ahead.ask_for_later(job.image);
    if (index >= job.threads) {
        return;
    }
    const uint32_t bias = job.epilogue.bias_bits(channel);

#pragma unroll 1
    do {
        own_patch own;

        own.add(job, image, filter, z * job.z.stride - job.z.padding,
                y * job.y.stride - job.y.padding, x * job.x.stride - job.x.padding);
        own.store(job, static_cast<T *>(job.response) + row, job.y.outputs - y, x,
                  job.epilogue.bias_from(bias));
        x += job.lap;
    } while (ROWS == 1 && x < job.x.outputs);
}

struct request {
    const td_cuda_lane *lane;
    const td_cuda_convolution &convolution;
    const td_epilogue &epilogue;

    // How many times over the response fills the device, if a thread takes so many outputs.
    int64_t fills(int per_thread) const
    {
        const td_view &response = convolution.views[TD_RESPONSE];

        return response.images * response.image_stride / per_thread /
               (lane->multiprocessors * BUSY_THREADS);
    }

    depthwise_axis along(int axis, int per_thread, int extra = 0) const
    {
        const td_window &window = convolution.windows[axis];
        const int64_t outputs = convolution.views[TD_RESPONSE].sizes[axis];

        return {unsigned(TD_DIVIDE_UP(outputs + extra, per_thread)),
                int(outputs),
                int(convolution.views[TD_IMAGE].sizes[axis]),
                int(window.taps),
                int(window.stride),
                int(window.padding),
                int(window.dilation)};
    }

    depthwise_job job(int rows, int piece) const
    {
        const td_view &image = convolution.views[TD_IMAGE];
        const td_view &response = convolution.views[TD_RESPONSE];
        const td_view &filter = convolution.views[TD_FILTER];
        const int64_t width = response.sizes[2];
        const int laps = int(TD_MAX(TD_MIN(TD_MIN(fills(RUN_COLUMNS), width / WARP), MAX_LAPS), 1));
        const depthwise_axis z = along(0, 1);
        const depthwise_axis y = along(1, rows);
        const depthwise_axis x =
            rows > 1 ? along(2, PATCH_COLUMNS)
                     : along(2, laps * RUN_COLUMNS, width % RUN_COLUMNS ? RUN_COLUMNS - 1 : 0);
        const unsigned threads = unsigned(response.images * response.channels) * z.threads.value *
                                 y.threads.value * x.threads.value;

        return {image.data,
                filter.data,
                response.data,
                z,
                y,
                x,
                unsigned(response.channels),
                unsigned(response.channels / convolution.groups),
                int(filter.channels),
                unsigned(filter.image_stride),
                unsigned(td_view_pixels(&image)),
                filter.image_stride == piece && z.inputs == 1 && z.padding == 0,
                threads,
                int(x.threads.value * RUN_COLUMNS),
                {int64_t(td_view_bytes(&image) / sizeof(uint4)), TD_DIVIDE_UP(threads, THREADS)},
                epilogue};
    }
};

// Returns false, and does nothing, for a filter that is not made of such pieces.
template <int HIGH, int WIDE, int STRIDE, int ROWS>
bool run(const request &asked)
{
    const td_window &y = asked.convolution.windows[1];
    const td_window &x = asked.convolution.windows[2];

    if ((WIDE > 1 && (x.taps % WIDE != 0 || x.stride != STRIDE || x.dilation != 1)) ||
        (HIGH > 1 && (y.taps != HIGH || x.taps != WIDE || y.stride != STRIDE || y.dilation != 1))) {
        return false;
    }
    const depthwise_job job = asked.job(ROWS, HIGH * WIDE);

    with_type(asked.convolution.views[TD_IMAGE].dtype, [&](auto type) {
        launch(asked.lane, convolve_depthwise<decltype(type), HIGH, WIDE, STRIDE, ROWS>,
               {TD_DIVIDE_UP(job.threads, THREADS), THREADS}, job);
    });
    return true;
}

// Tall patches read less, but need enough of them, and planes that hold several.
template <int TAPS, int STRIDE>
bool run_common(const request &asked)
{
    constexpr int TALL = MAX_ROWS / STRIDE;
    const bool is_tall = asked.fills(STRIDE * STRIDE) > 0 &&
                         asked.convolution.views[TD_RESPONSE].sizes[1] > MAX_ROWS;

    return (is_tall ? run<TAPS, TAPS, STRIDE, TALL> : run<TAPS, TAPS, STRIDE, 2>)(asked) ||
           run<1, TAPS, STRIDE, 1>(asked);
}

} // namespace

bool td_cuda_suits_depthwise(const td_cuda_convolution *convolution, const td_epilogue *epilogue)
{
    const td_view &image = convolution->views[TD_IMAGE];
    const td_view &response = convolution->views[TD_RESPONSE];
    const td_view &filter = convolution->views[TD_FILTER];
    double reached = 1;

    // Offsets within a plane are ints, even those of a patch that passes its edges.
    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        const td_window &window = convolution->windows[axis];
        const bool has_patches = axis == 2 || (axis == 1 && window.taps > 1);

        reached *= double(image.sizes[axis] + 2 * window.padding +
                          (has_patches ? MAX_ROWS * window.stride : 0));
    }
    return convolution->result == TD_RESPONSE && convolution->groups > 1 &&
           filter.channels <= MAX_INPUTS && filter.images <= MAX_OUTPUTS * convolution->groups &&
           filter.image_stride <= MAX_TERMS && is_uniform(*convolution) &&
           planar_epilogue::takes(*epilogue) && reached <= INT32_MAX / 2 &&
           filter.images * filter.image_stride <= INT32_MAX &&
           response.images * response.image_stride <= INT32_MAX / 2;
}

void td_cuda_convolve_depthwise(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                                const td_epilogue *epilogue)
{
    for (const auto attempt :
         {run_common<7, 1>, run_common<5, 1>, run_common<3, 1>, run_common<7, 2>, run_common<5, 2>,
          run_common<3, 2>, run<1, 4, 1, 1>, run<1, 1, 1, 1>}) {
        if (attempt({lane, *convolution, *epilogue})) {
            return;
        }
    }
}
