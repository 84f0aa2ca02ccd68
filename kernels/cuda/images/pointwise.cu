// A convolution of size 1, which is the filter's product with each planar image. Chunks of both
// come through a ring of stages in shared memory.
#include "kernels/cuda/images/direct.cuh"

namespace
{

constexpr int THREADS = 128;
constexpr int BLOCK_PIXELS = THREADS / WARP * TILE_PIXELS;
constexpr int STAGES = 4;

// Of the products that a pixel takes, for each value that it reads or writes. Beyond this, cuDNN's
// faster arithmetic pays for interleaving.
constexpr int MAX_INTENSITY = 160;

struct stage {
    filter_chunk filter;
    uint16_t image[CHUNK][BLOCK_PIXELS];

    // The lines that lanes read at the same time, HELD apart, are in different banks.
    __device__ uint16_t *pixels_at(int line, int pixel)
    {
        return &image[line][pixel ^ line / HELD * 16];
    }
};

struct pointwise_job {
    response_target to;
    bundles image;
    const uint16_t *filter;
    unsigned channel_tiles;
};

// What does not exist is not read, and arrives as zeros.
template <int BYTES>
__device__ inline void start_copy_if(bool exists, void *shared, const void *global)
{
    if constexpr (BYTES == 16) {
        asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(shared)),
                     "l"(global), "r"(exists ? BYTES : 0)
                     : "memory");
    } else {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 8, %2;" ::"r"(shared_address(shared)),
                     "l"(global), "r"(exists ? BYTES : 0)
                     : "memory");
    }
}

// A thread's share of the copies: N pixels of some lines, and a packet of some filter rows.
template <int N>
struct fetcher {
    static constexpr int RUNS = BLOCK_PIXELS / N;
    static constexpr int PACKETS = CHUNK / HELD;

    const pointwise_job &job;
    int64_t first_channel;
    const uint16_t *run;
    bool has_run;

    __device__ fetcher(const pointwise_job &whole, int64_t channel, unsigned first_pixel)
        : job(whole), first_channel(channel)
    {
        const unsigned pixel = first_pixel + threadIdx.x % RUNS * N;

        has_run = pixel < job.to.pixels;
        run = static_cast<const uint16_t *>(job.image.data) +
              job.image.offset_of({pixel / job.to.plane, 0, pixel % job.to.plane});
    }

    __device__ void fetch(stage &to, int first_term) const
    {
        const int terms = int(job.image.channels);
        const int term = first_term + threadIdx.x % PACKETS * HELD;

#pragma unroll
        for (int i = 0; i < CHUNK && first_term < terms; i += THREADS / RUNS) {
            const int line = i + threadIdx.x / RUNS;

            start_copy_if<2 * N>(has_run && first_term + line < terms,
                                 to.pixels_at(line, threadIdx.x % RUNS * N),
                                 run + (first_term + line) * job.image.channel_stride);
        }
#pragma unroll
        for (int i = 0; i < HELD && first_term < terms; i += THREADS / WARP) {
            const int r = i + threadIdx.x / WARP;
            const int64_t channel = first_channel + HELD * lane_place().line + r;

            start_copy_if<16>(channel < job.to.view.channels && term < terms,
                              &to.filter[r][threadIdx.x % WARP],
                              job.filter + channel * terms + term);
        }
        asm volatile("cp.async.commit_group;" ::: "memory");
    }
};

// From HELD lines of FED pixels, to FED pixels of HELD terms.
__device__ inline void read_terms(uint4 (&terms)[FED], stage &from)
{
    const lane_place lane;
    const int pixel = threadIdx.x / WARP * TILE_PIXELS + FED * lane.line;
    uint2 lines[HELD];

#pragma unroll
    for (int i = 0; i < HELD; i++) {
        lines[i] = *reinterpret_cast<const uint2 *>(from.pixels_at(HELD * lane.part + i, pixel));
    }
#pragma unroll
    for (int fed = 0; fed < FED; fed++) {
        const auto pair = [&](int i) {
            return __byte_perm(fed < 2 ? lines[i].x : lines[i].y,
                               fed < 2 ? lines[i + 1].x : lines[i + 1].y,
                               fed % 2 ? 0x7632 : 0x5410);
        };

        terms[fed] = make_uint4(pair(0), pair(2), pair(4), pair(6));
    }
}

// Planes are whole runs of N pixels.
template <typename T, int N>
__global__ void __launch_bounds__(THREADS, 4)
    convolve_pointwise(const __grid_constant__ pointwise_job job)
{
    __shared__ stage stages[STAGES];
    const lane_place lane;
    const int64_t first_channel = int64_t(blockIdx.x % job.channel_tiles) * TILE_CHANNELS;
    const unsigned first_pixel = blockIdx.x / job.channel_tiles * BLOCK_PIXELS;
    const fetcher<N> share(job, first_channel, first_pixel);
    response_tile<T> tile;
    float bias[HELD];

    take_turn();
    for (int chunk = 0; chunk < STAGES - 1; chunk++) {
        share.fetch(stages[chunk], chunk * CHUNK);
    }
    job.to.load_bias(bias, first_channel);
    for (int chunk = 0; chunk * CHUNK < int(job.image.channels); chunk++) {
        const int ahead = chunk + STAGES - 1;
        uint4 terms[FED];

        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2) : "memory");
        __syncthreads();
        read_terms(terms, stages[chunk % STAGES]);
        share.fetch(stages[ahead % STAGES], ahead * CHUNK);
        tile.add(stages[chunk % STAGES].filter, terms);
    }
    tile.finish(bias, job.to.relu);
    tile.template store_planar<N>(job.to,
                                  first_pixel + threadIdx.x / WARP * TILE_PIXELS + HELD * lane.part,
                                  first_channel + HELD * lane.line);
}

} // namespace

bool td_cuda_suits_pointwise(const td_cuda_convolution *convolution)
{
    const td_view &image = convolution->views[TD_IMAGE];
    const td_view &response = convolution->views[TD_RESPONSE];
    bool suits =
        suits_direct(*convolution) && response.pixel_stride == 1 && image.channels % HELD == 0 &&
        image.channels <= INT32_MAX / 2 && td_view_pixels(&image) % FED == 0 &&
        image.channels * response.channels <= MAX_INTENSITY * (image.channels + response.channels);

    for (const td_window &window : convolution->windows) {
        suits &= window.taps == 1 && window.stride == 1 && window.padding == 0;
    }
    return suits;
}

void td_cuda_convolve_pointwise(const td_cuda_lane *lane, const td_cuda_convolution *convolution)
{
    const response_target to = *convolution;
    const pointwise_job job = {to, convolution->views[TD_IMAGE],
                               static_cast<const uint16_t *>(convolution->views[TD_FILTER].data),
                               to.channel_tiles()};

    with_narrow_type(job.image.dtype, [&](auto type) {
        using T = decltype(type);

        launch_overlapping(
            lane, to.plane % HELD == 0 ? convolve_pointwise<T, HELD> : convolve_pointwise<T, FED>,
            {job.channel_tiles * TD_DIVIDE_UP(to.pixels, BLOCK_PIXELS), THREADS}, 1, job);
    });
}
