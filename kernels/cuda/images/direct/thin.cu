// A convolution of an image with few channels, such as a network's first. A block keeps its tile of
// the filter, and each lane gathers the terms that it feeds to the tensor cores.
#include "kernels/cuda/images/direct/thin_tile.cuh"

namespace
{

constexpr int THREADS = 128;
constexpr int BLOCKS_AT_ONCE = 3; // on a multiprocessor
constexpr int MAX_TERMS = 256;    // of a sum: channels times taps
constexpr int MAX_TAPS = 10;      // along an axis, so that a word has a bit for each

// Where a window begins, with a bit for each tap that is on the image along each axis. Or how far
// a term is from there, with the bits of its taps. Offsets wrap.
struct reach {
    unsigned offset;
    unsigned taps;
};

struct thin_axis {
    unsigned outputs;
    unsigned inputs;
    unsigned taps;
    unsigned stride;
    unsigned padding;
    unsigned dilation;
};

struct thin_job {
    response_target to;
    bundles image;
    bundles filter;
    thin_axis axes[TD_IMAGE_AXES];
    int terms;

    __device__ reach window_of(unsigned pixel) const
    {
        const bool exists = pixel < to.pixels;
        reach window = {0, 0};
        unsigned step = 1;

#pragma unroll
        for (int axis = TD_IMAGE_AXES - 1; axis >= 0; axis--) {
            const thin_axis &along = axes[axis];
            const unsigned start = pixel % along.outputs * along.stride - along.padding;

            for (unsigned tap = 0; tap < along.taps; tap++) {
                window.taps |= (exists && start + tap * along.dilation < along.inputs)
                               << (axis * MAX_TAPS + tap);
            }
            window.offset += start * step;
            step *= along.inputs;
            pixel /= along.outputs;
        }
        window.offset += pixel * unsigned(image.image_stride);
        return window;
    }

    // One that only pads the last chunk has taps that no window has.
    __device__ reach term_of(unsigned index) const
    {
        reach term = {0, index < terms ? 0 : UINT32_MAX};
        unsigned step = 1;

#pragma unroll
        for (int axis = TD_IMAGE_AXES - 1; axis >= 0; axis--) {
            const unsigned tap = index % axes[axis].taps;

            term.taps |= 1u << (axis * MAX_TAPS + tap);
            term.offset += tap * axes[axis].dilation * step;
            step *= axes[axis].inputs;
            index /= axes[axis].taps;
        }
        term.offset += index * step;
        return term;
    }
};

struct kept_filter {
    filter_chunk chunks[MAX_TERMS / CHUNK];
    reach terms[MAX_TERMS / CHUNK][HELD][CHUNK / HELD];
};

// A lane takes one term of each chunk.
__device__ inline void keep_filter(kept_filter &kept, const thin_job &job, int64_t first_channel)
{
    const bundles &filter = job.filter;
    const int lane = threadIdx.x % WARP;

    for (int chunk = 0; chunk * CHUNK < job.terms; chunk++) {
        const unsigned term = chunk * CHUNK + lane;
        const unsigned taps = unsigned(filter.pixels);
        const uint16_t *column = static_cast<const uint16_t *>(filter.data) +
                                 filter.offset_of({first_channel, term / taps, term % taps});

        if (threadIdx.x < WARP) {
            kept.terms[chunk][lane % HELD][lane / HELD] = job.term_of(term);
        }
#pragma unroll
        for (int i = 0; i < TILE_CHANNELS; i += THREADS / WARP) {
            const int row = i + threadIdx.x / WARP;
            const bool exists = term < job.terms && first_channel + row < filter.images;

            reinterpret_cast<uint16_t *>(
                kept.chunks[chunk][row % HELD])[row / HELD * CHUNK + lane] =
                exists ? column[row * filter.image_stride] : 0;
        }
    }
    __syncthreads();
}

__device__ inline void gather(uint4 (&gathered)[FED], const uint16_t *image,
                              const reach (&windows)[FED], const reach (&terms)[HELD][CHUNK / HELD])
{
    uint32_t values[FED][HELD];

#pragma unroll
    for (int i = 0; i < HELD; i++) {
        const reach term = terms[i][lane_place().part];

#pragma unroll
        for (int fed = 0; fed < FED; fed++) {
            const bool is_on_image = (term.taps & ~windows[fed].taps) == 0;

            values[fed][i] = is_on_image ? image[windows[fed].offset + term.offset] : 0;
        }
    }
#pragma unroll
    for (int fed = 0; fed < FED; fed++) {
        const auto pair = [&](int i) {
            return __byte_perm(values[fed][i], values[fed][i + 1], 0x5410);
        };

        gathered[fed] = make_uint4(pair(0), pair(2), pair(4), pair(6));
    }
}

template <typename T>
__global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE)
    convolve_thin(const __grid_constant__ thin_job job)
{
    __shared__ kept_filter kept;
    const response_target &to = job.to;
    const lane_place lane;
    const int64_t first_channel = int64_t(blockIdx.x) * TILE_CHANNELS;
    float bias[HELD];

    take_turn();
    to.load_bias(bias, first_channel);
    keep_filter(kept, job, first_channel);
    for (unsigned first = blockIdx.y * THREADS + threadIdx.x / WARP * TILE_PIXELS;
         first < to.pixels; first += gridDim.y * THREADS) {
        const reach own = job.window_of(first + threadIdx.x % WARP);
        reach windows[FED];
        response_tile<T> tile;

#pragma unroll
        for (int fed = 0; fed < FED; fed++) {
            windows[fed] = {__shfl_sync(ALL_LANES, own.offset, FED * lane.line + fed),
                            __shfl_sync(ALL_LANES, own.taps, FED * lane.line + fed)};
        }
        for (int chunk = 0; chunk * CHUNK < job.terms; chunk++) {
            uint4 terms[FED];

            gather(terms, static_cast<const uint16_t *>(job.image.data), windows,
                   kept.terms[chunk]);
            tile.add(kept.chunks[chunk], terms);
        }
        tile.finish(bias, to.relu);

        const unsigned pixel = first + HELD * lane.part;
        const int64_t channel = first_channel + HELD * lane.line;
        if (to.view.are_packets) {
            tile.store_interleaved(to, pixel, channel);
        } else if (to.plane % HELD == 0) {
            tile.template store_planar<HELD>(to, pixel, channel);
        } else {
            tile.template store_planar<1>(to, pixel, channel);
        }
    }
}

} // namespace

bool td_cuda_suits_thin(const td_cuda_convolution *convolution)
{
    const td_view &image = convolution->views[TD_IMAGE];
    bool suits = suits_direct(*convolution) && image.channels < TD_BUNDLE &&
                 image.channels * td_view_pixels(&convolution->views[TD_FILTER]) <= MAX_TERMS &&
                 image.images * image.image_stride <= INT32_MAX;

    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        const td_window &window = convolution->windows[axis];

        suits &= window.taps <= MAX_TAPS && image.sizes[axis] + 2 * window.padding <= INT32_MAX;
    }
    return suits;
}

void td_cuda_convolve_thin(const td_cuda_lane *lane, const td_cuda_convolution *convolution)
{
    thin_job job = {
        *convolution, convolution->views[TD_IMAGE], convolution->views[TD_FILTER], {}, 0};
    const unsigned tiles = job.to.channel_tiles();
    const unsigned most = TD_MAX(lane->multiprocessors * BLOCKS_AT_ONCE / tiles, 1);

    job.terms = int(job.image.channels * job.filter.pixels);
    for (int axis = 0; axis < TD_IMAGE_AXES; axis++) {
        const td_window &window = convolution->windows[axis];

        job.axes[axis] = {unsigned(job.to.view.sizes[axis]),
                          unsigned(job.image.sizes[axis]),
                          unsigned(window.taps),
                          unsigned(window.stride),
                          unsigned(window.padding),
                          unsigned(window.dilation)};
    }
    with_narrow_type(job.image.dtype, [&](auto type) {
        launch(lane, convolve_thin<decltype(type)>,
               {dim3(tiles, TD_MIN(TD_DIVIDE_UP(job.to.pixels, THREADS), most)), THREADS}, job);
    });
}
