// A wide product for a deterministic device. It keeps to the order of depth_split.cuh, and so gives
// a row the bits that it has in a step of few.
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/products/share_walk.cuh"
#include "kernels/cuda/step/products/wide_sink.cuh"

// Only the Hopper target calls the epilogues.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

// A lane holds a share's sums beside the total, so a tile is narrower. While one warpgroup adds
// them, the other has the tensor cores.
template <int FEATURES>
struct by_shares {
    static constexpr int WIDTH = FEATURES;
    static constexpr bool NEEDS_REGISTERS = WIDTH > 128;

    depth_split split;
    share_sizes sizes;

    explicit by_shares(td_cuda_call call) : split(call), sizes(split)
    {
    }

    __device__ box_walk boxes() const
    {
        return {split, 0};
    }

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    template <typename T, typename Enter, typename Leave>
    __device__ void multiply(float (&total)[WIDTH / 8][4], int, Enter enter, Leave leave) const
    {
        clear(total);
        multiply_shares<T, WIDTH>(sizes, 0, split.shares, enter, leave,
                                  [&](int, const auto &sums) { add_share(total, sums); });
    }
#endif
};

// Stores f32 results, or adds them to what is there.
template <int WIDTH>
struct to_floats {
    static constexpr int STAGES = WIDTH == 192 ? 5 : 6;
    using scratch = char;

    float *out;
    const float *bias; // or null
    int rows;
    int features;
    bool adds;

    __device__ int look_up(int, int first_feature) const
    {
        const int feature = first_feature + threadIdx.x % WARP * 8;

        if (bias && feature < features) {
            asm volatile("prefetch.global.L1 [%0];" ::"l"(bias + feature));
        }
        return 0;
    }

    // Two lanes trade, so that each has four features of one row.
    __device__ void finish(const float (&sums)[WIDTH / 8][4], int, int first_row, int first_feature,
                           scratch &) const
    {
        const lane_place lane;
        const bool is_lower = lane.part % 2;
        const int row = first_row + lane.line + 8 * is_lower;
        const int own = first_feature + lane.part / 2 * 4;
        float *first = out + (size_t)row * features + own;

#pragma unroll
        for (int j = 0; j < WIDTH / 8; j++) {
            const float(&c)[4] = sums[j];
            const float x = __shfl_xor_sync(ALL_LANES, is_lower ? c[0] : c[2], 1);
            const float y = __shfl_xor_sync(ALL_LANES, is_lower ? c[1] : c[3], 1);
            const bool is_inside = row < rows && own + 8 * j < features;
            const float4 four =
                (is_lower ? float4{x, y, c[2], c[3]} : float4{c[0], c[1], x, y}) +
                (bias && is_inside ? __ldg((const float4 *)(bias + own + 8 * j)) : float4{});

            if (is_inside && adds) {
                feature_sink<float, float4>::add_to(first + 8 * j, four);
            } else if (is_inside) {
                store_as(first + 8 * j, four);
            }
        }
    }
};

template <typename T, int WIDTH>
void launch_product(td_cuda_call call)
{
    using order = by_shares<WIDTH>;
    const td_weight matrix = td_cuda_matrix(call);
    const sink_target target(call);
    const int rows = call.rows;
    const auto run = [&](auto epilogue) {
        wide::run<T>(call.state->lane, td_cuda_operand(call), rows, matrix, epilogue, order(call));
    };

    if (target.kind == TD_TO_RAW) {
        run(to_sink<T, TD_TO_RAW, TD_RELU, false, order>{target, rows, matrix.rows});
    } else if (target.kind != TD_TO_QKV && target.kind != TD_TO_HIDDEN) {
        run(to_floats<WIDTH>{(float *)target.rows, target.bias, rows, matrix.rows,
                             target.kind == TD_TO_RESIDUAL});
    } else if (!td_cuda_wide_fits(call)) {
        run(to_floats<WIDTH>{call.state->memory.product, nullptr, rows, matrix.rows, false});
        td_cuda_sink(call);
    } else {
        with_sink<T, order>(call, run);
    }
}

} // namespace

void td_cuda_ordered_wide_product(td_cuda_call call)
{
    with_narrow_type(call.state->memory.shape.dtype,
                     [&](auto type) { launch_product<decltype(type), 192>(call); });
}
