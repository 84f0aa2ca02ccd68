// A block's slice of the depth in slim_hopper.cu, on its way through shared memory.
//
// A stage is a box of x, and then one of the matrix. Plain weights go straight from there to the
// tensor cores. Codes pass through registers, where each warp widens one tile's.
#ifndef TD_CUDA_SLIM_RING_CUH
#define TD_CUDA_SLIM_RING_CUH

#include "kernels/cuda/step/products/slim_tiling.cuh"

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

namespace slim
{

// A block's part of the depth.
template <bool ORDERED>
struct slice {
    int first; // box; or share, if it is ORDERED
    int end;
    int boxes;

    __device__ explicit slice(const layout &plan)
    {
        if constexpr (ORDERED) {
            first = blockIdx.z * plan.slice_shares;
            end = min(first + plan.slice_shares, plan.split.shares);
            boxes = plan.sizes.before(end) - plan.sizes.before(first);
        } else {
            first = plan.boxes * blockIdx.z / gridDim.z;
            end = plan.boxes * (blockIdx.z + 1) / gridDim.z;
            boxes = end - first;
        }
    }

    __device__ auto walk(const layout &plan) const
    {
        if constexpr (ORDERED) {
            return box_walk(plan.split, first);
        } else {
            return box_count{first};
        }
    }
};

template <typename T, int FEATURES, bool QUANTIZED, bool ORDERED>
struct ring : slice<ORDERED> {
    using slice<ORDERED>::boxes;

    static constexpr int FRAGMENTS = (QUANTIZED ? ROWS : FEATURES) / 8;

    // Widened weights must be the left operand, so their sums are transposed.
    using sums = float[FRAGMENTS][4];

    const CUtensorMap &x;
    const CUtensorMap &matrix;
    const layout &plan;
    barrier *filled;
    barrier *drained;
    char *memory;

    __device__ char *x_of(int stage) const
    {
        return memory + stage * plan.stage_bytes;
    }

    __device__ char *matrix_of(int stage) const
    {
        return x_of(stage) + plan.box_rows * LINE_BYTES;
    }

    __device__ int2 place_in_matrix(int box) const
    {
        return QUANTIZED ? make_int2(blockIdx.x * FEATURES / TD_TILE_FEATURES,
                                     box * plan.tile_bytes / sizeof(uint64_t))
                         : make_int2(blockIdx.x * FEATURES, box * DEPTH);
    }

    __device__ void fetch_matrix(int stage, int box) const
    {
        filled[stage].expect(plan.box_rows * LINE_BYTES +
                             FEATURES * plan.tile_bytes / TD_TILE_FEATURES);
        fetch(matrix_of(stage), matrix, place_in_matrix(box).x, place_in_matrix(box).y,
              filled[stage]);
    }

    __device__ void fetch_x(int stage, int box) const
    {
        fetch(x_of(stage), x, blockIdx.y * ROWS, box * DEPTH, filled[stage]);
    }

    // By one thread.
    __device__ void feed() const
    {
        const int early = min(plan.stages, boxes);
        auto of_matrix = this->walk(plan);
        auto of_x = of_matrix;

        asm volatile("prefetch.tensormap [%0];" ::"l"(&x));
        for (int box = 0; box < early; box++) {
            fetch_matrix(box, of_matrix.next());
        }
        for (int box = early; box < boxes && gridDim.y > 1 && blockIdx.y == 0; box++) {
            const int2 place = place_in_matrix(of_matrix.next());

            prefetch_box(matrix, place.x, place.y);
        }
        wait_for_previous_kernel();
        for (int box = 0; box < early; box++) {
            fetch_x(box, of_x.next());
        }
        for (int box = early, lap = 0; box < boxes; lap++) {
            for (int stage = 0; stage < plan.stages && box < boxes; stage++, box++) {
                const int next = of_x.next();

                drained[stage].wait(lap);
                fetch_matrix(stage, next);
                fetch_x(stage, next);
            }
        }
    }

    // Calls `visit(row, feature, first, second)` for each two neighbouring sums that a lane has.
    template <typename Visit>
    __device__ static void for_each_pair(sums &own, Visit visit)
    {
        const lane_place lane;
        const int first = 16 * warp_number();

#pragma unroll
        for (int half = 0; half < 2; half++) {
#pragma unroll
            for (int j = 0; j < FRAGMENTS; j++) {
                if (QUANTIZED) {
                    visit(8 * j + 2 * lane.part + half, first + 2 * lane.line, own[j][half],
                          own[j][half + 2]);
                } else {
                    visit(first + 8 * half + lane.line, 8 * j + 2 * lane.part, own[j][2 * half],
                          own[j][2 * half + 1]);
                }
            }
        }
    }

    __device__ void leave(int stage) const
    {
        if (threadIdx.x % WARP == 0) {
            drained[stage].arrive();
        }
    }

    __device__ void multiply_plain(sums &own) const
    {
        cursor at;

#pragma unroll 1
        for (int box = 0, previous = 0; box < boxes; box++, at.advance(plan.stages)) {
            const uint64_t left = wgmma::describe(x_of(at.stage));
            const uint64_t right = wgmma::describe(matrix_of(at.stage));

            filled[at.stage].wait(at.lap);
            wgmma::begin();
#pragma unroll
            for (int k = 0; k < DEPTH / 16; k++) {
                wgmma::multiply<T, FEATURES>(own, left + 2 * k, right + 2 * k, true);
            }
            wgmma::commit();
            if (box > 0 && box - 1 + plan.stages < boxes) {
                wgmma::wait<1>();
                leave(previous);
            }
            previous = at.stage;
        }
        wgmma::wait();
    }

    // A box is widened while the one before it is multiplied. The last is widened twice.
    template <td_weight_format FORMAT, typename After>
    __device__ void multiply_codes(sums &own, After after_box) const
    {
        const uint32_t tile = worked_out(shared_address(matrix_of(0)) +
                                         warp_number() * (int)td_tile_bytes(FORMAT, DEPTH));
        const fragment_widener<T, FORMAT> widener = {};
        uint4 even[DEPTH / 16];
        uint4 odd[DEPTH / 16];
        cursor at;
        int box = 0;

        // Returns whether another box follows.
        const auto take_box = [&](uint4(&left)[DEPTH / 16], uint4(&next)[DEPTH / 16]) {
            const int stage = at.stage;
            const uint64_t right = wgmma::describe(x_of(stage));

            pin(left);
            pin(own);
            wgmma::begin();
#pragma unroll
            for (int k = 0; k < DEPTH / 16; k++) {
                wgmma::multiply<T, ROWS>(own, left[k], right + 2 * k, true);
            }
            wgmma::commit();
            if (++box < boxes) {
                at.advance(plan.stages);
            }
            filled[at.stage].wait(at.lap);
            widener.run(next, tile + at.stage * plan.stage_bytes);
            pin(next);
            wgmma::wait();
            pin(left);
            pin(own);
            leave(stage);
            after_box();
            return box < boxes;
        };

        filled[0].wait();
        widener.run(even, tile);
#pragma unroll 1
        while (take_box(even, odd) && take_box(odd, even)) {
        }
    }

    __device__ void multiply(sums &own) const
    {
        __builtin_assume(boxes > 0);
        pin(own);
        if constexpr (QUANTIZED) {
            with_format(plan.format,
                        [&](auto format) { multiply_codes<format.value>(own, [] {}); });
        } else {
            multiply_plain(own);
        }
        pin(own);
    }

    // In its place in an ORDERED ring. Calls `take(share, sums)` after each share.
    template <typename Take>
    __device__ void multiply_by_shares(Take take) const
    {
        if constexpr (QUANTIZED) {
            sums own = {};
            int share = this->first;
            int left = plan.sizes.of(share);
            const auto after_box = [&] {
                if (--left == 0) {
                    take(share, own);
                    clear(own);
                    left = plan.sizes.of(++share);
                }
            };

            with_format(plan.format,
                        [&](auto format) { multiply_codes<format.value>(own, after_box); });
        } else {
            const uint64_t first_x = wgmma::describe(x_of(0));
            const int stage_step = plan.stage_bytes / 16;
            const int matrix_step = plan.box_rows * LINE_BYTES / 16;
            cursor entered;
            cursor left;
            const auto enter = [&] {
                const uint64_t own_x = first_x + unsigned(entered.stage * stage_step);

                filled[entered.stage].wait(entered.lap);
                entered.advance(plan.stages);
                return box_operands{own_x, own_x + unsigned(matrix_step)};
            };
            const auto leave_oldest = [&] {
                leave(left.stage);
                left.advance(plan.stages);
            };

            multiply_shares<T, FEATURES>(plan.sizes, this->first, this->end, enter, leave_oldest,
                                         take);
        }
    }
};

} // namespace slim

#endif

#endif
