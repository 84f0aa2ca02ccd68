// A warp's part of a tile of strips: 16 channels of COLUMNS x BAND pixels, and their way out.
#ifndef TD_CUDA_IMAGES_DIRECT_STRIP_TILE_CUH
#define TD_CUDA_IMAGES_DIRECT_STRIP_TILE_CUH

#include "kernels/cuda/common/wgmma.cuh"
#include "kernels/cuda/images/direct/strip_plan.cuh"

namespace strips
{

template <typename T, int COLUMNS>
struct tile {
    // A column is a fragment. A lane has rows 2 * part and the next, of channels line and line + 8.
    float sums[COLUMNS][4];

    // sums = filter[64, 16] * patch[16, COLUMNS * BAND] + (keep ? sums : 0), in the background.
    // The low bits of `patch` have its first cell, and the high ones the cells to the next bundle.
    template <int NEXT_COLUMN>
    __device__ void multiply(uint4 filter, uint32_t patch, bool keep)
    {
        // The assembler refuses a wider instruction in a block of this many threads.
#pragma unroll
        for (int j = 0; j < COLUMNS; j += 16) {
            const uint64_t descriptor = uint64_t(NEXT_COLUMN) << 32 | (patch + j * NEXT_COLUMN);

            wgmma::multiply<T, 8 * TD_MIN(COLUMNS, 16)>(sums + j, filter, descriptor, keep);
        }
    }

    // Waits for all of the products, and keeps the compiler from reading their sums any sooner.
    __device__ void settle()
    {
        wgmma::wait();
        pin(sums);
    }

    // For two warps that took alternate steps of the same channels, and that meet at `sync`. Each
    // gets the whole sums of one half of those channels, in the place of the first half.
    template <typename Sync>
    __device__ void trade(uint4 *tray, const uint4 *other_tray, bool keeps_second, Sync sync)
    {
        const int own = threadIdx.x % WARP * tray_pitch(COLUMNS);

#pragma unroll
        for (int i = 0; i < 2; i++) {
            const auto pick = [&](int j, bool second) {
                return second ? sums[j][2 + i] : sums[j][i];
            };

#pragma unroll
            for (int j = 0; j < COLUMNS; j += 4) {
                ((float4 *)tray)[own + j / 4] = {pick(j, !keeps_second), pick(j + 1, !keeps_second),
                                                 pick(j + 2, !keeps_second),
                                                 pick(j + 3, !keeps_second)};
            }
            sync();
#pragma unroll
            for (int j = 0; j < COLUMNS; j += 4) {
                const auto given = ((const packet<float> *)other_tray)[own + j / 4];

#pragma unroll
                for (int k = 0; k < 4; k++) {
                    sums[j + k][i] = pick(j + k, keeps_second) + given.values[k];
                }
            }
            sync();
        }
    }

    // A tray has BAND rows for each of 8 channels.
    __device__ static uint4 *row_in(uint4 *tray, unsigned row)
    {
        return tray + row / 2 * tray_pitch(COLUMNS) + row % 2 * (COLUMNS / 8);
    }

    __device__ void fill(uint4 *tray, int half, const direct_epilogue &epilogue, float bias) const
    {
        const auto pair = [&](int column, int i) {
            return epilogue.finish<T>(sums[column][i], sums[column + 1][i], bias);
        };

#pragma unroll
        for (int i = 2 * half; i < 2 * half + 2; i++) {
#pragma unroll
            for (int j = 0; j < COLUMNS; j += 8) {
                row_in(tray, threadIdx.x % WARP * 2 + i % 2)[j / 8] =
                    make_uint4(pair(j, i), pair(j + 2, i), pair(j + 4, i), pair(j + 6, i));
            }
        }
    }

    // Neighbouring lanes store the runs of a row, and then those of the next.
    template <int RUN>
    __device__ static void empty(uint4 *tray, const plan &job, int channel, int first_column)
    {
        using run = std::conditional_t<RUN == 1, uint16_t, packet<uint32_t, (RUN + 1) / 2>>;
        constexpr int RUNS = COLUMNS / RUN;
        constexpr int ROWS = WARP / RUNS; // at a time
        const planes &to = job.response;
        const unsigned plane = to.height * to.width;
        const unsigned first_row = threadIdx.x % WARP / RUNS;
        const unsigned column = first_column + threadIdx.x % RUNS * RUN;
        const unsigned strip = column / job.slots;
        const int x = column % job.slots;
        const int image = strip / job.bands;
        const int y = strip % job.bands * BAND + first_row % BAND;
        const int own_channel = channel + first_row / BAND;

        if (x >= to.width || image >= to.images) {
            return;
        }
#pragma unroll 1
        for (int down = 0; down < BAND && y + down < to.height; down += ROWS) {
            const run *from = (const run *)row_in(tray, first_row + down) + threadIdx.x % RUNS;
            uint16_t *first = to.data + to.offset_of(image, own_channel, y + down, x);
            run runs[8];

#pragma unroll
            for (int i = 0; i < 8; i += TD_DIVIDE_UP(ROWS, BAND)) {
                runs[i] = *(const run *)row_in((uint4 *)from, i * BAND);
            }
#pragma unroll
            for (int i = 0; i < 8; i += TD_DIVIDE_UP(ROWS, BAND)) {
                if (own_channel + i < to.channels) {
                    *(run *)(first + i * plane) = runs[i];
                }
            }
        }
    }

    // Stores one half of the channels, of which `channel` is the first.
    __device__ void store(uint4 *tray, int half, const plan &job, int channel, int column,
                          const direct_epilogue &epilogue, float bias) const
    {
        fill(tray, half, epilogue, bias);
        __syncwarp();
        if (job.store_run == 8) {
            empty<8>(tray, job, channel, column);
        } else if (job.store_run == 4) {
            empty<4>(tray, job, channel, column);
        } else if (job.store_run == 2) {
            empty<2>(tray, job, channel, column);
        } else {
            empty<1>(tray, job, channel, column);
        }
        __syncwarp();
    }
};

} // namespace strips

#endif
