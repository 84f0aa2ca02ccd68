// The warps that fill the stages: the copy engine brings the filter as it is, and they interleave
// the image on its way to the patches. Teams of them take the patches in turn.
#ifndef TD_CUDA_IMAGES_DIRECT_STRIP_PRODUCER_CUH
#define TD_CUDA_IMAGES_DIRECT_STRIP_PRODUCER_CUH

#include "kernels/cuda/images/direct/strip_ring.cuh"

namespace strips
{

// A thread's share of a patch: in each round, RUN pixels of a row.
template <int STRIDE, int RUN>
struct producer {
    static constexpr unsigned NONE = ~0u;

    const plan &job;
    unsigned sources[ROUNDS]; // in the image's first channel. Runs that have none stay zero
    unsigned cells[ROUNDS];
    uint32_t runs[ROUNDS][TD_BUNDLE];

    __device__ void aim(unsigned first_column)
    {
        constexpr patch_shape PATCH = {STRIDE};
        const unsigned first_strip = first_column / job.slots;
        const int first_x = STRIDE * (first_column % job.slots) - job.left - job.margin;
        const unsigned threads = job.team * WARP;

#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const unsigned run = round * threads + (threadIdx.x & (threads - 1));
            const int row = run / job.row_runs;
            const int column = run % job.row_runs * RUN;
            const unsigned along = first_x + column;
            const unsigned strip = first_strip + along / job.period;
            const unsigned image = strip / job.bands;
            const unsigned y = strip % job.bands * STRIDE * BAND + row - job.top;
            const unsigned x = along % job.period;
            const bool exists = row < PATCH.rows() && int(along) >= 0 && x < job.image.width &&
                                y < job.image.height && image < job.image.images;

            sources[round] = exists ? job.image.offset_of(image, 0, y, x) : NONE;
            cells[round] = row < PATCH.rows() ? PATCH.cell(column, row) : NONE;
            memset(runs[round], 0, sizeof runs[round]);
        }
    }

    __device__ static uint32_t load_run(const uint16_t *pixels)
    {
        return RUN == 2 ? __ldca(reinterpret_cast<const uint32_t *>(pixels)) : __ldca(pixels);
    }

    // A step's first bundle has its channels 0, 1, 4, 5, 8, 9, 12 and 13, and the second has the
    // rest. Then a lane of the product needs four neighbouring channels of the filter.
    __device__ void load(int step, int bundle)
    {
        const unsigned plane = job.image.height * job.image.width;

#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
            const uint16_t *pixels =
                job.image.data + (sources[round] + (step * STEP + 2 * bundle) * plane);

#pragma unroll
            for (int i = 0; i < TD_BUNDLE; i++) {
                if (sources[round] != NONE) {
                    runs[round][i] = load_run(pixels);
                }
                pixels += i % 2 ? 3 * plane : plane;
            }
        }
    }

    __device__ void store(uint4 *patch) const
    {
#pragma unroll
        for (int round = 0; round < ROUNDS; round++) {
#pragma unroll
            for (int i = 0; i < RUN; i++) {
                // Half of each eight lanes start with their second pixel, which is in other banks.
                const int pixel = (i + threadIdx.x / 4) % RUN;
                const auto pair = [&](int channel) {
                    return __byte_perm(runs[round][channel], runs[round][channel + 1],
                                       pixel ? 0x7632 : 0x5410);
                };

                if (cells[round] != NONE) {
                    patch[cells[round] + pixel * patch_shape{STRIDE}.pitch()] =
                        make_uint4(pair(0), pair(2), pair(4), pair(6));
                }
            }
        }
    }
};

template <int STRIDE, int RUN>
__device__ inline void produce(const plan &job, const CUtensorMap &filter, uint4 *stages,
                               ring &ring)
{
    const int warp = warp_number() % PRODUCERS;
    const int team = warp / job.team;
    const int teams = PRODUCERS / job.team;
    const int patches = 2 * job.steps(); // of a tile
    const bool leads = threadIdx.x % (job.team * WARP) == 0;
    producer<STRIDE, RUN> share = {job};
    int next = team;
    cursor at = {team / 2};

    for_own_tiles(job, [&](int channel, int column) {
        share.aim(column);
#pragma unroll 1
        for (; next < patches; next += teams) {
            const int step = next / 2;
            const int bundle = next % 2;
            uint4 *stage = stages + at.stage * job.stage_cells;

            share.load(step, bundle);
            ring.drained[at.stage].wait(at.lap - 1);
            if (bundle == 0 && leads) {
                ring.filled[at.stage].expect(job.filter_cells * sizeof(uint4));
                hopper::fetch(stage, filter, channel, step * STEP * TAPS, ring.filled[at.stage]);
            }
            share.store(stage + job.filter_cells + bundle * job.patch_cells);
            asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
            __syncwarp();
            if (threadIdx.x % WARP == 0) {
                ring.filled[at.stage].arrive();
            }
            at.advance((bundle + teams) / 2, job.stages);
        }
        next -= patches;
    });
}

} // namespace strips

#endif
