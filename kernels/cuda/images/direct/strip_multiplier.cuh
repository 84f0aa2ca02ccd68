// The two groups of warps that multiply the stages. They sort the filter by taps in their
// registers, and take turns on the tensor cores so that one sorts while the other multiplies.
#ifndef TD_CUDA_IMAGES_DIRECT_STRIP_MULTIPLIER_CUH
#define TD_CUDA_IMAGES_DIRECT_STRIP_MULTIPLIER_CUH

#include "kernels/cuda/images/direct/strip_ring.cuh"
#include "kernels/cuda/images/direct/strip_tile.cuh"

namespace strips
{

// The block's numbered barriers: one for each group's turn, and one for each pair of warps.
constexpr int FIRST_TURN = 1;
constexpr int FIRST_PAIR = FIRST_TURN + GROUPS;

__device__ inline void wait_for_turn(int group)
{
    asm volatile("bar.sync %0, %1;" ::"r"(FIRST_TURN + group), "n"(GROUPS * GROUP_WARPS * WARP));
}

__device__ inline void pass_turn_from(int group)
{
    asm volatile("bar.arrive %0, %1;" ::"r"(FIRST_TURN + !group), "n"(GROUPS * GROUP_WARPS * WARP));
}

__device__ inline void sync_pair(int warp)
{
    asm volatile("bar.sync %0, %1;" ::"r"(FIRST_PAIR + warp % GROUP_WARPS), "n"(GROUPS * WARP)
                 : "memory");
}

// A lane's part of a stage's filter: all taps of four channels, in rows line and line + 8.
struct filter_part {
    uint2 values[2][TAPS];

    __device__ filter_part(const uint4 *filter, int first_row)
    {
        const uint2 *own = (const uint2 *)filter + (4 * first_row + threadIdx.x % WARP) * TAPS;

#pragma unroll
        for (int i = 0; i < 2 * TAPS; i++) {
            values[i / TAPS][i % TAPS] = own[i / TAPS * WARP * TAPS + i % TAPS];
        }
    }

    // Value `first` of a row, and the same tap of the next channel.
    __device__ uint32_t pair(int row, int first) const
    {
        const auto word = [&](int i) {
            return i % 4 < 2 ? values[row][i / 4].x : values[row][i / 4].y;
        };
        uint32_t both = __byte_perm(word(first), word(first + TAPS), first % 2 ? 0x5432 : 0x7610);

        asm volatile("" : "+r"(both)); // stays after the wait for the products that read the last
        return both;
    }

    __device__ uint4 fragment(int tap) const
    {
        return make_uint4(pair(0, tap), pair(1, tap), pair(0, 2 * TAPS + tap),
                          pair(1, 2 * TAPS + tap));
    }
};

template <typename T, int STRIDE, int COLUMNS>
struct multiplier {
    const plan &job;
    uint4 *stages;
    strips::ring &ring;
    int warp = warp_number();
    int group = warp / GROUP_WARPS;
    int first_row = (job.by == split::channels ? warp : warp % GROUP_WARPS) * WARP_CHANNELS;
    int first_column = job.by == split::columns ? group * COLUMNS : 0;
    cursor at = {job.by == split::steps ? group : 0};
    int held = 0; // the stage of the products that are under way
    tile<T, COLUMNS> sums;

    __device__ multiplier(const plan &whole, uint4 *memory, strips::ring &barriers)
        : job(whole), stages(memory), ring(barriers)
    {
    }

    __device__ void settle(bool holds_stage)
    {
        sums.settle();
        if (holds_stage && threadIdx.x % WARP == 0) {
            ring.drained[held].arrive();
        }
    }

    __device__ void take_step(bool follows_another)
    {
        constexpr patch_shape PATCH = {STRIDE};
        constexpr bool HAS_SPARE_REGISTERS = COLUMNS < 32;
        const int stage = at.stage * job.stage_cells;
        const uint32_t patch =
            shared_address(stages) % (1 << 18) / sizeof(uint4) + stage + job.filter_cells +
            PATCH.cell(job.margin + STRIDE * first_column, 0) + (job.patch_cells << 16);
        uint4 fragments[TAPS];

        ring.filled[at.stage].wait(at.lap);
        if constexpr (!HAS_SPARE_REGISTERS) {
            settle(follows_another);
        }
        const filter_part filter(stages + stage, first_row);
        if constexpr (HAS_SPARE_REGISTERS) {
            settle(follows_another);
        }
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            fragments[tap] = filter.fragment(tap);
        }
        wait_for_turn(group);
        wgmma::begin();
#pragma unroll
        for (int tap = 0; tap < TAPS; tap++) {
            sums.template multiply<PATCH.cell(STRIDE, 0)>(
                fragments[tap], patch + PATCH.cell(tap % SIDE, tap / SIDE),
                follows_another || tap > 0);
        }
        wgmma::commit();
        pass_turn_from(group);
        held = at.stage;
        at.advance(job.parts(split::steps), job.stages);
    }

    __device__ uint4 *tray_of(int owner) const
    {
        return stages + job.stages * job.stage_cells + owner * WARP * tray_pitch(COLUMNS);
    }

    __device__ void finish(int first_channel, int column, const direct_epilogue &epilogue)
    {
        const bool trades = job.by == split::steps;
        const int channel = first_channel + first_row + (trades ? 8 * group : 0);
        const float bias[] = {epilogue.bias_of(channel + lane_place().line),
                              epilogue.bias_of(channel + lane_place().line + 8)};

        settle(true);
        if (trades) {
            sums.trade(tray_of(warp), tray_of(warp ^ GROUP_WARPS), group, [&] { sync_pair(warp); });
        }
        sums.store(tray_of(warp), 0, job, channel, column + first_column, epilogue, bias[0]);
        if (!trades) {
            sums.store(tray_of(warp), 1, job, channel + 8, column + first_column, epilogue,
                       bias[1]);
        }
    }

    __device__ void run(const direct_epilogue &epilogue)
    {
        if (group == 1) {
            pass_turn_from(group);
        }
        for_own_tiles(job, [&](int channel, int column) {
            for (int step = 0; step < job.steps(); step += job.parts(split::steps)) {
                take_step(step > 0);
            }
            finish(channel, column, epilogue);
        });
    }
};

} // namespace strips

#endif
