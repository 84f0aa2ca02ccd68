// A warp's share of a streamed product whose matrix is quantized.
//
// The codes are the left operand, as whole numbers, so no weight is ever rounded. Each group's sum
// is then scaled in f32. A stage holds several rounds, and so as many bytes as one of plain
// weights.
//
// No product of many rows could keep to that. So a deterministic device widens the codes instead.
#ifndef TD_CUDA_STREAMED_CODES_CUH
#define TD_CUDA_STREAMED_CODES_CUH

#include "kernels/cuda/step/products/streamed_share.cuh"

namespace streaming
{

template <typename T, bool WIDE, bool WIDENS>
class quantized_share : public share<T, WIDE>
{
    using base = share<T, WIDE>;
    using codes = nibbles<T>;
    using base::call;
    using base::rows;

    static constexpr int PIECE = 16;
    static constexpr int EIGHTS = WIDE ? 2 : 1; // of rows

    // Of features 2 * line and the next, for rows 2 * part and the next.
    using sums = float[4];

    const uint32_t blocks; // the share's run in the first stage
    const int tiles;
    float *const sums_place;
    uint4 excess; // a fragment full of minus what the zero code becomes

    // A run of x in pieces of 16 columns, each as the codes' order of columns needs it.
    template <td_weight_format FORMAT>
    __device__ static void load_x(uint2 (&pieces)[RUN / PIECE], uint32_t first, int offset)
    {
#pragma unroll
        for (int i = 0; i < RUN / PIECE; i++) {
            const uint32_t address = (first ^ i * PIECE * sizeof(T)) + offset;

            if (td_code_bits(FORMAT) == 8) {
                pieces[i] = load_shared<uint2>(address);
            } else if (i % 2 == 0) {
                const uint4 chunk = load_shared(address);

                pieces[i] = make_uint2(chunk.x, chunk.y);
                pieces[i + 1] = make_uint2(chunk.z, chunk.w);
            }
        }
    }

    __device__ static uint4 fragment(uint2 words, int first, int second, bool is_high = false)
    {
        return {codes::pair(words.x, first, is_high), codes::pair(words.y, first, is_high),
                codes::pair(words.x, second, is_high), codes::pair(words.y, second, is_high)};
    }

    // A group's sum starts from minus what the zero code would give. That also holds the sum of x,
    // which an offset needs.
    template <td_weight_format FORMAT>
    __device__ void multiply_group(sums &total, uint32_t block, const uint2 *x) const
    {
        const lane_place lane;
        const int pieces = td_group_size(FORMAT) / PIECE;
        const uint32_t words = block + lane.part * WORD_STRIDE + lane.line * sizeof(uint2);
        const uint32_t factors = block + td_scales_start(FORMAT) + lane.line * sizeof(half2);
        sums group = {};

#pragma unroll
        for (int i = 0; i < pieces; i++) {
            multiply_tile<T>(group, excess, x[i].x, x[i].y);
        }
        if (td_has_offsets(FORMAT)) {
            const float2 offsets = unpack<half>(load_shared<uint32_t>(factors + OFFSETS_GAP));

            add_scaled(total, group, each(offsets, [](float offset) {
                           return offset * (-1 / codes::excess(FORMAT));
                       }));
        }
#pragma unroll
        for (int i = 0; i < pieces; i++) {
            if (td_code_bits(FORMAT) == 4) {
                multiply_tile<T>(group, fragment(load_shared<uint2>(words), 2 * i, 2 * i + 1),
                                 x[i].x, x[i].y);
            } else {
                const uint2 bytes = load_shared<uint2>(words + 4 * i * WORD_STRIDE);

                multiply_tile<T>(group, fragment(bytes, 0, 2), x[i].x, x[i].y);
                multiply_tile<T>(group, fragment(bytes, 1, 3, true), x[i].x, x[i].y);
            }
        }
        add_scaled(total, group, unpack<half>(load_shared<uint32_t>(factors)));
    }

    __device__ static void add_scaled(sums &total, const sums &group, float2 scales)
    {
#pragma unroll
        for (int i = 0; i < 4; i++) {
            total[i] = fmaf(group[i], i < 2 ? scales.x : scales.y, total[i]);
        }
    }

    template <td_weight_format FORMAT>
    __device__ void multiply_widened(sums (&totals)[EIGHTS], uint32_t run, int x_stage) const
    {
        uint4 weights[RUN / PIECE];

        fragment_widener<T, FORMAT>{}.run(weights, run);
#pragma unroll
        for (int i = 0; i < STREAMED_RUN * EIGHTS; i++) {
            const int chunk = i / EIGHTS;
            const uint4 x =
                read_chunk(i % EIGHTS ? base::lower : base::upper, chunk, x_stage * call.x_bytes);

            multiply_tile<T>(totals[i % EIGHTS], weights[2 * chunk], x.x, x.y);
            multiply_tile<T>(totals[i % EIGHTS], weights[2 * chunk + 1], x.z, x.w);
        }
    }

    template <td_weight_format FORMAT>
    __device__ void multiply_run(sums (&totals)[EIGHTS], uint32_t run, int x_stage) const
    {
        if constexpr (WIDENS) {
            multiply_widened<FORMAT>(totals, run, x_stage);
        } else {
            multiply_codes<FORMAT>(totals, run, x_stage);
        }
    }

    template <td_weight_format FORMAT>
    __device__ void multiply_codes(sums (&totals)[EIGHTS], uint32_t run, int x_stage) const
    {
#pragma unroll
        for (int eight = 0; eight < EIGHTS; eight++) {
            uint2 x[RUN / PIECE];

            load_x<FORMAT>(x, eight ? base::lower : base::upper, x_stage * call.x_bytes);
#pragma unroll
            for (int column = 0; column < RUN; column += td_group_size(FORMAT)) {
                multiply_group<FORMAT>(totals[eight], run + td_tile_bytes(FORMAT, column),
                                       x + column / PIECE);
            }
        }
    }

    template <td_weight_format FORMAT>
    __device__ void multiply_stage(sums (&totals)[EIGHTS])
    {
        const int rounds = stage_rounds_of(FORMAT);
        const int round_bytes = call.shares * td_tile_bytes(FORMAT, RUN);
        int &round = base::round;
        uint32_t run = blocks + base::at.stage * call.stage_bytes;

        base::ring->filled[base::at.stage].wait(base::at.lap);
        if (!WIDE && round + rounds <= base::runs) {
#pragma unroll
            for (int i = 0; i < rounds; i++) {
                multiply_run<FORMAT>(totals, run + i * round_bytes, round + i);
            }
            round += rounds;
        } else {
#pragma unroll 1
            for (const int end = min(round + rounds, call.rounds); round < end; round++) {
                if (round < base::runs) {
                    multiply_run<FORMAT>(totals, run, WIDE ? base::x_stage : round);
                }
                run += round_bytes;
                base::leave_inputs();
            }
        }
        arrive_as_warp(base::ring->drained[base::at.stage]);
        base::at.advance(call.stages);
    }

  public:
    __device__ quantized_share(const arguments &whole, extent own, char *shared, barriers &all,
                               int warp)
        : base(whole, own, shared, all, warp,
               WIDENS ? x_place::for_read_chunk()
                      : x_place{lane_place().line,
                                lane_place().part * (td_code_bits(whole.format) == 8 ? 8 : 16)}),
          blocks(worked_out(shared_address(shared) + warp * whole.run_bytes)),
          tiles(worked_out(warp < whole.shares ? own.tiles : 0)),
          sums_place(worked_out_shared((float *)(shared + whole.sums_offset(0, warp)) +
                                       2 * lane_place().part * TILE + 2 * lane_place().line))
    {
        const uint32_t pair = pack<T>(-codes::excess(whole.format), -codes::excess(whole.format));

        excess = {worked_out(pair), worked_out(pair), worked_out(pair), worked_out(pair)};
    }

    __device__ void run()
    {
        with_format(call.format, [&](auto format) {
#pragma unroll 1
            while (base::tile < tiles) {
                sums totals[EIGHTS] = {};

#pragma unroll 1
                for (base::round = 0; base::round < call.rounds;) {
                    multiply_stage<format.value>(totals);
                }
                base::hand_on(sums_place, [&](float *place) {
#pragma unroll
                    for (int i = 0; i < 2 * EIGHTS; i++) {
                        const int row = i / 2 * 8 + i % 2;

                        if (row + 2 * lane_place().part < rows) {
                            store_as(place + row * TILE,
                                     make_float2(totals[i / 2][i % 2], totals[i / 2][i % 2 + 2]));
                        }
                    }
                });
            }
        });
        wait_for_copies();
    }
};

} // namespace streaming

#endif
