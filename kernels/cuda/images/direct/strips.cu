// A convolution of 3 x 3 on Hopper's warpgroup instructions, from planar images to planar ones.
//
// Blocks stay resident and take tiles in turn. Half of the warps interleave the image in shared
// memory, where each value serves nine taps: a tap is a product with the same patch, from another
// first cell. The other half multiply.
#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/images/direct/strip_plan.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "kernels/cuda/images/direct/strip_multiplier.cuh"
#include "kernels/cuda/images/direct/strip_producer.cuh"
#endif

namespace strips
{

constexpr int START_CYCLES = 3500; // which a plan leaves out

constexpr int THREADS = (GROUPS * GROUP_WARPS + PRODUCERS) * WARP;

template <typename T, int STRIDE, int COLUMNS>
__global__ void __launch_bounds__(THREADS, 1)
    convolve([[maybe_unused]] const __grid_constant__ CUtensorMap filter,
             [[maybe_unused]] const __grid_constant__ plan job,
             [[maybe_unused]] const __grid_constant__ direct_epilogue epilogue)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    constexpr int REGISTERS = COLUMNS == 32 ? 192 : 168; // of the 256 that two threads have
    extern __shared__ __align__(128) uint4 stages[];
    __shared__ ring ring;

    if (threadIdx.x < MAX_STAGES) {
        ring.filled[threadIdx.x].init(2 * job.team + 1);
        ring.drained[threadIdx.x].init(GROUPS / job.parts(split::steps) * GROUP_WARPS);
        barrier::publish();
    }
    __syncthreads();
    take_turn();
    if (warp_number() < GROUPS * GROUP_WARPS) {
        asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(REGISTERS));
        multiplier<T, STRIDE, COLUMNS>(job, stages, ring).run(epilogue);
    } else {
        asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(256 - REGISTERS));
        if (job.load_run == 2) {
            produce<STRIDE, 2>(job, filter, stages, ring);
        } else {
            produce<STRIDE, 1>(job, filter, stages, ring);
        }
    }
#endif
}

template <typename T, int STRIDE>
static auto kernel_for(int columns)
{
    return columns == 32   ? convolve<T, STRIDE, 32>
           : columns == 16 ? convolve<T, STRIDE, 16>
                           : convolve<T, STRIDE, 8>;
}

static void run(const td_cuda_lane *lane, const td_cuda_convolution &convolution, const plan &job)
{
    const td_view &filter = convolution.views[TD_FILTER];

    with_narrow_type(filter.dtype, [&](auto type) {
        using T = decltype(type);

        launch(lane,
               job.stride == 1 ? kernel_for<T, 1>(job.columns) : kernel_for<T, 2>(job.columns),
               {dim3(TD_MIN(job.tiles, lane->multiprocessors)), THREADS, job.shared_bytes()},
               hopper::map_of(filter.data, job.response.channels, job.image.channels * TAPS,
                              job.channels(), STEP * TAPS),
               job, direct_epilogue(convolution));
    });
}

} // namespace strips

bool td_cuda_suits_strips(const td_cuda_lane *lane, const td_cuda_convolution *convolution,
                          double rival_cycles)
{
    using namespace strips;
    const td_view &image = convolution->views[TD_IMAGE];
    const td_view &response = convolution->views[TD_RESPONSE];
    const td_window &depth = convolution->windows[0];
    bool suits = lane->wide_products && suits_direct(*convolution) && image.channels % STEP == 0 &&
                 image.sizes[0] == 1 && depth.taps == 1 && depth.padding == 0;

    // A smaller response would leave most of a tile empty.
    for (int axis = 1; axis < TD_IMAGE_AXES; axis++) {
        const td_window &window = convolution->windows[axis];

        suits &= window.taps == SIDE && window.dilation == 1 && window.padding < SIDE &&
                 window.stride <= 2 && window.stride == convolution->windows[1].stride &&
                 response.sizes[axis] > BAND / 2;
    }

    // Offsets, and the columns of the whole line, are ints.
    for (const td_role role : {TD_RESPONSE, TD_IMAGE, TD_FILTER}) {
        suits &= td_view_bytes(&convolution->views[role]) / sizeof(uint16_t) <= INT32_MAX;
    }
    if (!suits) {
        return false;
    }
    const plan best = best_plan(*convolution, lane->multiprocessors);
    return best.cycles(lane->multiprocessors) <=
           fmin(best.cycles_by_cudnn(lane->multiprocessors), rival_cycles - START_CYCLES);
}

void td_cuda_convolve_strips(const td_cuda_lane *lane, const td_cuda_convolution *convolution)
{
    strips::run(lane, *convolution, strips::best_plan(*convolution, lane->multiprocessors));
}
