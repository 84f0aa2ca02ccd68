// A warp's tile of a thin convolution's response.
//
// A product may take its rows and columns in any order. Here they are such that each lane ends with
// 8 neighbouring channels of 8 neighbouring pixels, which it can store in either layout.
#ifndef TD_CUDA_IMAGES_DIRECT_THIN_TILE_CUH
#define TD_CUDA_IMAGES_DIRECT_THIN_TILE_CUH

#include "kernels/cuda/images/direct/direct.cuh"

constexpr int TILE_CHANNELS = 64;
constexpr int TILE_PIXELS = 32;
constexpr int HELD = 8; // by a lane: channels, pixels, and terms of a chunk
constexpr int FED = 4;  // pixels whose terms a lane supplies, from FED * line on

// A chunk of a tile's filter. [r][lane] is channel HELD * line + r, from term HELD * part on.
using filter_chunk = uint4[HELD][WARP];

// Pixels are numbered through the whole batch.
struct response_target {
    bundles view;
    bundles bias;
    bool relu;
    unsigned plane;
    unsigned pixels;

    response_target(const td_cuda_convolution &convolution)
        : view(convolution.views[TD_RESPONSE]), bias(convolution.views[TD_BIAS]),
          relu(convolution.relu), plane(unsigned(view.pixels)),
          pixels(unsigned(view.images * view.pixels))
    {
    }

    unsigned channel_tiles() const
    {
        return unsigned(TD_DIVIDE_UP(view.channels, TILE_CHANNELS));
    }

    // Those of this lane's channels.
    __device__ void load_bias(float (&values)[HELD], int64_t first_channel) const
    {
        const int64_t channel = first_channel + HELD * lane_place().line;

#pragma unroll
        for (int r = 0; r < HELD; r++) {
            values[r] = 0;
        }
        if (channel < bias.channels) {
            bias.load(values, {0, channel, 0});
        }
    }
};

template <typename T>
struct response_tile {
    float sums[HELD / 2][FED][4] = {};

    // `terms` has, for each pixel that this lane feeds, the chunk's terms from HELD * part on.
    __device__ void add(const filter_chunk &filter, const uint4 (&terms)[FED])
    {
#pragma unroll
        for (int pair = 0; pair < HELD / 2; pair++) {
            const uint4 upper = filter[2 * pair][threadIdx.x % WARP];
            const uint4 lower = filter[2 * pair + 1][threadIdx.x % WARP];

#pragma unroll
            for (int fed = 0; fed < FED; fed++) {
                multiply_chunk<T>(sums[pair][fed], upper, lower, terms[fed]);
            }
        }
    }

    __device__ float &at(int channel, int pixel)
    {
        return sums[channel / 2][pixel % FED][channel % 2 * 2 + pixel / FED];
    }

    // In runs of N pixels, none of which passes the end of a plane.
    template <int N>
    __device__ void store_planar(const response_target &to, unsigned first, int64_t channel)
    {
#pragma unroll
        for (int run = 0; run < HELD; run += N) {
            const unsigned pixel = first + run;
            T *line = static_cast<T *>(to.view.data) +
                      to.view.offset_of({pixel / to.plane, channel, pixel % to.plane});

#pragma unroll
            for (int r = 0; r < HELD; r++) {
                float values[N];

#pragma unroll
                for (int i = 0; i < N; i++) {
                    values[i] = at(r, run + i);
                }
                if (pixel < to.pixels && channel + r < to.view.channels) {
                    store_converted(line + r * to.view.channel_stride, values);
                }
            }
        }
    }

    __device__ void store_interleaved(const response_target &to, unsigned first, int64_t channel)
    {
#pragma unroll
        for (int i = 0; i < HELD; i++) {
            float values[HELD];

#pragma unroll
            for (int r = 0; r < HELD; r++) {
                values[r] = at(r, i);
            }
            if (first + i < to.pixels && channel < to.view.channels) {
                store_converted(static_cast<T *>(to.view.data) +
                                    to.view.offset_of({0, channel, first + i}),
                                values);
            }
        }
    }

    __device__ void finish(const float (&bias)[HELD], bool relu)
    {
#pragma unroll
        for (int i = 0; i < HELD * HELD; i++) {
            const float value = at(i / HELD, i % HELD) + bias[i / HELD];

            at(i / HELD, i % HELD) = relu && value < 0 ? 0 : value;
        }
    }
};

#endif
