// A warp's way through its share of each stage of a streamed product.
#ifndef TD_CUDA_STREAMED_SHARE_CUH
#define TD_CUDA_STREAMED_SHARE_CUH

#include "kernels/cuda/step/products/streamed_ring.cuh"

namespace streaming
{

// A line's packets are permuted by its row's last three bits in reverse, so that the same 64, 32 or
// 16 bytes of neighbouring rows lie in different banks.
__device__ inline int offset_in_x(int row, int byte)
{
    return row * LINE_BYTES + (byte ^ __brev(row) >> 29 << 4);
}

// Where a lane starts to read a run of eight rows.
struct x_place {
    int row;
    int byte;

    __device__ static x_place for_read_chunk()
    {
        return {int(threadIdx.x % 8), int(threadIdx.x % WARP / 8 * sizeof(uint4))};
    }
};

// What does not depend on the format of the weights: the share's runs of x, and the handing on of
// its sums.
template <typename T, bool WIDE>
class share
{
  protected:
    const arguments &call;
    const int rows;
    const int runs;
    const int steps;
    barriers *const ring;
    char *const inputs;
    const uint32_t upper; // the lane's part of the first run of x
    const uint32_t lower;
    const T *const x; // the lane's first packet

    cursor at;
    int round = 0;
    int x_stage = 0;
    int tile = 0;

    __device__ void fetch_input(int stage, int row, int run) const
    {
        start_copy(inputs + stage * call.x_bytes +
                       offset_in_x(row, threadIdx.x % 8 * sizeof(uint4)),
                   x + row * call.depth + run * call.shares * RUN);
    }

    __device__ uint32_t fragment_of(int first_row, x_place place) const
    {
        return worked_out(shared_address(inputs) +
                          offset_in_x(min(first_row + place.row, rows - 1), place.byte));
    }

    // Where the block does not hold all of x, each tile reads it again.
    __device__ void refill_inputs() const
    {
        const int run = (round + X_STAGES) % call.rounds;

        __syncwarp();
#pragma unroll 1
        for (int row = threadIdx.x % WARP / 8; row < rows && run < runs; row += 4) {
            fetch_input(x_stage, row, run);
        }
        commit_copies();
        wait_for_copies<X_STAGES - 1>();
        __syncwarp();
    }

    // After the round's x has been read.
    __device__ void leave_inputs()
    {
        if (WIDE && call.x_stages < call.rounds) {
            refill_inputs();
        }
        x_stage = x_stage + 1 == call.x_stages ? 0 : x_stage + 1;
    }

    // Ends a tile. `store(place)` writes its sums, where `first` is the lane's place for tile 0.
    template <typename Store>
    __device__ void hand_on(float *first, Store store)
    {
        float *place = (float *)((char *)first + tile % 2 * WARPS * call.sums_bytes);

        if (tile >= 2) {
            ring->sunk[tile % 2].wait(tile / 2 - 1);
        }
        store(place);
        arrive_as_warp(ring->summed[tile++ % 2]);
    }

    __device__ share(const arguments &whole, extent own, char *shared, barriers &all, int warp,
                     x_place place)
        : call(whole), rows(worked_out(own.rows)),
          runs(worked_out(TD_DIVIDE_UP(whole.depth / RUN - warp, whole.shares))),
          steps(worked_out(warp < whole.shares ? own.tiles * whole.rounds : 0)),
          ring(worked_out_shared(&all)), inputs(worked_out_shared(shared + whole.x_offset(warp))),
          upper(fragment_of(0, place)), lower(WIDE ? fragment_of(8, place) : 0),
          x(worked_out((const T *)whole.x + (size_t)own.first_row * whole.depth + warp * RUN +
                       threadIdx.x % 8 * 8))
    {
    }

  public:
    // Each eight lanes take a run.
    __device__ void fill_with_inputs() const
    {
#pragma unroll 1
        for (int row = 0; row < rows && steps > 0; row++) {
#pragma unroll 1
            for (int run = threadIdx.x % WARP / 8; run < min(call.x_stages, runs); run += 4) {
                fetch_input(run, row, run);
            }
        }
        wait_for_copies();
        __syncwarp();
    }
};

// The rows of x are the left operand, so plain weights go from shared memory to the tensor cores as
// they are.
template <typename T, bool WIDE>
class plain_share : public share<T, WIDE>
{
    using base = share<T, WIDE>;
    using base::at;
    using base::call;
    using base::ring;
    using base::round;
    using base::steps;
    using base::x_stage;

    struct operands {
        uint4 weights[STREAMED_RUN][2];
        uint4 x[STREAMED_RUN][2];
        barrier *drained;
        bool has_run; // the last round may have none for this share
        bool ends_tile;
    };

    const uint32_t weights; // the lane's part of the first stage
    float *const sums_place;
    float sums[2][4] = {};

    __device__ void load(operands &next)
    {
#pragma unroll
        for (int c = 0; c < STREAMED_RUN; c++) {
            next.x[c][0] = read_chunk(base::upper, c, x_stage * call.x_bytes);
            next.x[c][1] = WIDE ? read_chunk(base::lower, c, x_stage * call.x_bytes) : uint4{};
        }
        ring->filled[at.stage].wait(at.lap);
#pragma unroll
        for (int i = 0; i < 2 * STREAMED_RUN; i++) {
            next.weights[i / 2][i % 2] =
                plain_weights::read(weights + at.stage * call.stage_bytes, i / 2, i % 2);
        }
        next.drained = &ring->drained[at.stage];
        base::leave_inputs();
        next.has_run = round < base::runs;
        next.ends_tile = ++round == call.rounds;
        round = next.ends_tile ? 0 : round;
        at.advance(call.stages);
    }

    __device__ void multiply(const operands &given)
    {
        if (given.has_run) {
#pragma unroll
            for (int i = 0; i < 2 * STREAMED_RUN; i++) {
                multiply_chunk<T>(sums[i % 2], given.x[i / 2][0], given.x[i / 2][1],
                                  given.weights[i / 2][i % 2]);
            }
        }
        arrive_as_warp(*given.drained);
        if (!given.ends_tile) {
            return;
        }

        base::hand_on(sums_place, [&](float *place) {
#pragma unroll
            for (int i = 0; i < (WIDE ? 4 : 2); i++) {
                const float *pair = &sums[i % 2][i / 2 * 2];

                if (i / 2 * 8 + lane_place().line < base::rows) {
                    store_as(place + i / 2 * 8 * TILE + i % 2 * 8, make_float2(pair[0], pair[1]));
                }
            }
        });
        memset(sums, 0, sizeof sums);
    }

  public:
    __device__ plain_share(const arguments &whole, extent own, char *shared, barriers &all,
                           int warp)
        : base(whole, own, shared, all, warp, x_place::for_read_chunk()),
          weights(worked_out(shared_address(shared) + plain_weights::offset_of(warp))),
          sums_place(worked_out_shared((float *)(shared + whole.sums_offset(0, warp)) +
                                       lane_place().line * TILE + 2 * lane_place().part))
    {
    }

    // The next stage's operands are on their way to registers while this one's are multiplied.
    __device__ void run()
    {
        operands even;
        operands odd;

        if (steps == 0) {
            return;
        }
        load(even);
#pragma unroll 1
        for (int left = steps - 1; left > 0; left -= 2) {
            load(odd);
            multiply(even);
            if (left == 1) {
                even = odd;
                break;
            }
            load(even);
            multiply(odd);
        }
        multiply(even);
        wait_for_copies();
    }
};

} // namespace streaming

#endif
