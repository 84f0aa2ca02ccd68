// A convolution of size 1, which is the filter's product with each planar image. Panels of both
// come through a ring of stages in shared memory. Pixels are numbered through the whole batch.
#include "kernels/cuda/common/flash_stage.cuh"
#include "kernels/cuda/images/direct/direct.cuh"

namespace
{

constexpr int PANELS = 2; // of a block's pixels
constexpr int BLOCK_PIXELS = PANELS * FLASH_SPAN;
constexpr int STAGES = 3;
constexpr int SHORT_RUN = 4;

// Of the products that a pixel takes, for each value that it reads or writes. Beyond this, cuDNN's
// faster arithmetic pays for interleaving.
constexpr int MAX_INTENSITY = 512;

// A block takes a whole sum, so long ones need a response that keeps most of the device busy.
constexpr int SHORT_SUM = 512;
constexpr int LARGE_RESPONSE = 1 << 20;

struct pointwise_job {
    const uint16_t *image;
    const uint16_t *filter;
    uint16_t *response;
    int inputs;
    int outputs;
    int plane;
    unsigned pixels;
    unsigned channel_tiles;
    direct_epilogue epilogue;
};

// The panels of one array lie end to end, so a row may count on from the first.
template <typename T, int GROUPS>
struct stage {
    flash_panel<T> filter[GROUPS];
    flash_panel<T> image[PANELS];
};

template <int N>
__device__ inline void copy_run_or_clear(void *shared, const void *global, bool copy)
{
    if constexpr (N == SHORT_RUN) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(shared)),
                     "l"(global), "r"(copy ? 8 : 0)
                     : "memory");
    } else {
        copy_or_clear(shared, global, copy);
    }
}

// A thread's share of the moves: N pixels of some channels, and a bundle of some filter rows.
template <typename T, int N, int GROUPS>
struct mover {
    static constexpr int THREADS = GROUPS * GROUP_WARPS * WARP;
    static constexpr int RUNS = BLOCK_PIXELS / N;
    static constexpr int BUNDLES = FLASH_SPAN / TD_BUNDLE;

    const pointwise_job &job;
    int first_channel = blockIdx.x % job.channel_tiles * GROUPS * GROUP_CHANNELS;
    int line = threadIdx.x / RUNS;
    int column = threadIdx.x % RUNS * N;
    unsigned pixel = blockIdx.x / job.channel_tiles * BLOCK_PIXELS + column;

    // Of this thread's pixels in a channel of a batch.
    __device__ int64_t offset_of(int channel, int channels) const
    {
        return (int64_t(pixel / job.plane) * channels + channel) * job.plane + pixel % job.plane;
    }

    __device__ void fetch(stage<T, GROUPS> &to, int first_term) const
    {
        const uint16_t *run = job.image + offset_of(line, job.inputs);
        const int row = threadIdx.x / BUNDLES;
        const int term = threadIdx.x % BUNDLES * TD_BUNDLE;
        const uint16_t *bundle = job.filter + (first_channel + row) * job.inputs + term;

        if (first_term < job.inputs) {
#pragma unroll
            for (int i = 0; i < FLASH_SPAN; i += THREADS / RUNS) {
                copy_run_or_clear<N>(
                    to.image[column / FLASH_SPAN].at(line + i, column % FLASH_SPAN),
                    run + (first_term + i) * job.plane,
                    pixel < job.pixels && first_term + line + i < job.inputs);
            }
#pragma unroll
            for (int i = 0; i < GROUPS * GROUP_CHANNELS; i += THREADS / BUNDLES) {
                copy_or_clear(to.filter->at(row + i, term), bundle + i * job.inputs + first_term,
                              first_channel + row + i < job.outputs &&
                                  first_term + term < job.inputs);
            }
        }
        commit_copies();
    }

    __device__ void store(flash_panel<T> (*tile)[GROUPS]) const
    {
        uint16_t *run = job.response + offset_of(first_channel + line, job.outputs);

#pragma unroll
        for (int i = 0; i < GROUPS * GROUP_CHANNELS; i += THREADS / RUNS) {
            const T *from = tile[column / FLASH_SPAN]->at(line + i, column % FLASH_SPAN);
            const auto values = *reinterpret_cast<const packet<T, N> *>(from);

            if (pixel < job.pixels && first_channel + line + i < job.outputs) {
                store_whole(run + i * job.plane, values);
            }
        }
    }
};

template <typename T, int GROUPS>
__device__ inline void multiply(flash_sums (&sums)[PANELS], stage<T, GROUPS> &from, int first_row,
                                bool adds)
{
    const int lane = threadIdx.x % WARP;
    flash_operand filter;

#pragma unroll
    for (int k = 0; k < 4; k++) {
        filter[k] =
            load_fragments<false>(from.filter->at(first_row + lane % 16, 16 * k + lane / 16 * 8));
    }
    pin(filter);
    begin_products();
#pragma unroll
    for (int panel = 0; panel < PANELS; panel++) {
        multiply_panel<false>(sums[panel], filter, from.image[panel], adds);
    }
    end_products();
#pragma unroll
    for (flash_sums &each : sums) {
        pin(each);
    }
}

// Planes are whole runs of N pixels.
template <typename T, int N, int GROUPS>
__global__ void __launch_bounds__(GROUPS *GROUP_WARPS *WARP, 4 / GROUPS)
    convolve_pointwise(const __grid_constant__ pointwise_job job)
{
    extern __shared__ __align__(1024) char memory[];
    auto *stages = reinterpret_cast<stage<T, GROUPS> *>(memory);
    auto *tile = reinterpret_cast<flash_panel<T>(*)[GROUPS]>(memory);
    const mover<T, N, GROUPS> share = {job};
    const lane_place lane;
    const int first_row = warp_number() * WARP_CHANNELS;
    const int row = first_row + lane.line;
    flash_sums sums[PANELS];

    take_turn();
    for (int step = 0; step < STAGES - 1; step++) {
        share.fetch(stages[step], step * FLASH_SPAN);
    }
    const float bias[] = {job.epilogue.bias_of(share.first_channel + row),
                          job.epilogue.bias_of(share.first_channel + row + 8)};

    // One group fetches while the other multiplies.
    const bool fetches_first = first_row / GROUP_CHANNELS == GROUPS - 1;
    for (int step = 0; step * FLASH_SPAN < job.inputs; step++) {
        const int ahead = step + STAGES - 1;

        wait_for_stage<STAGES - 2>();
        if (fetches_first) {
            share.fetch(stages[ahead % STAGES], ahead * FLASH_SPAN);
        }
        multiply(sums, stages[step % STAGES], first_row, step > 0);
        if (!fetches_first) {
            share.fetch(stages[ahead % STAGES], ahead * FLASH_SPAN);
        }
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < BLOCK_PIXELS / 8; j++) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const float *pair = &sums[j / 8][j % 8][2 * half];

            *reinterpret_cast<uint32_t *>(
                tile[j / 8]->at(row + 8 * half, j % 8 * 8 + 2 * lane.part)) =
                job.epilogue.finish<T>(pair[0], pair[1], bias[half]);
        }
    }
    __syncthreads();
    share.store(tile);
}

template <typename T, int GROUPS>
void run(const td_cuda_lane *lane, const td_cuda_convolution &convolution)
{
    const td_view &image = convolution.views[TD_IMAGE];
    const td_view &response = convolution.views[TD_RESPONSE];
    const pointwise_job job = {
        static_cast<const uint16_t *>(image.data),
        static_cast<const uint16_t *>(convolution.views[TD_FILTER].data),
        static_cast<uint16_t *>(response.data),
        int(image.channels),
        int(response.channels),
        int(td_view_pixels(&image)),
        unsigned(image.images * td_view_pixels(&image)),
        unsigned(TD_DIVIDE_UP(response.channels, GROUPS * GROUP_CHANNELS)),
        convolution,
    };
    const size_t stages = TD_MIN(TD_DIVIDE_UP(job.inputs, FLASH_SPAN), STAGES);

    launch(lane,
           job.plane % TD_BUNDLE == 0 ? convolve_pointwise<T, TD_BUNDLE, GROUPS>
                                      : convolve_pointwise<T, SHORT_RUN, GROUPS>,
           {job.channel_tiles * TD_DIVIDE_UP(job.pixels, BLOCK_PIXELS), GROUPS * GROUP_WARPS * WARP,
            stages * sizeof(stage<T, GROUPS>)},
           job);
}

} // namespace

bool td_cuda_suits_pointwise(const td_cuda_convolution *convolution)
{
    const int64_t inputs = convolution->views[TD_IMAGE].channels;
    const int64_t outputs = convolution->views[TD_RESPONSE].channels;
    const int64_t plane = td_view_pixels(&convolution->views[TD_IMAGE]);
    bool suits = suits_direct(*convolution) && inputs % TD_BUNDLE == 0 && plane % SHORT_RUN == 0;

    for (const td_window &window : convolution->windows) {
        suits &= window.taps == 1 && window.stride == 1 && window.padding == 0;
    }

    suits &= inputs <= SHORT_SUM ||
             convolution->views[TD_IMAGE].images * plane * outputs >= LARGE_RESPONSE;

    // Offsets within an image or the filter are ints, even in a tile that passes its end.
    const double most = double(TD_MAX(inputs, outputs) + 2 * GROUP_CHANNELS);
    return suits && most * TD_MAX(most, plane) <= INT32_MAX &&
           inputs * outputs <= MAX_INTENSITY * (inputs + outputs);
}

// Two groups share the image, which pays unless it is a single step or there is no second group.
void td_cuda_convolve_pointwise(const td_cuda_lane *lane, const td_cuda_convolution *convolution)
{
    const td_view &image = convolution->views[TD_IMAGE];
    const td_view &response = convolution->views[TD_RESPONSE];

    with_narrow_type(image.dtype, [&](auto type) {
        if (image.channels > FLASH_SPAN && response.channels > GROUP_CHANNELS) {
            run<decltype(type), 2>(lane, *convolution);
        } else {
            run<decltype(type), 1>(lane, *convolution);
        }
    });
}
