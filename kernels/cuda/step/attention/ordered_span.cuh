// A block's work on one span for a few queries, with the bits that flash attention gives them.
//
// A score is a sum over columns, and a result is a sum over keys. So the warps share the keys for
// the first product and the columns for the second, and each repeats the softmax between them.
#ifndef TD_CUDA_ORDERED_SPAN_CUH
#define TD_CUDA_ORDERED_SPAN_CUH

#include "kernels/cuda/common/decode_job.cuh"
#include "kernels/cuda/step/attention/span_order.cuh"
#include "kernels/step/cache.h"

namespace ordered
{

constexpr int PAGES = FLASH_SPAN / TD_PAGE_POSITIONS; // of a span

static_assert(PAGES == 2, "a row is in the first page or the second");

// It keeps the scores of different queries in different banks.
constexpr int SCORE_STRIDE = FLASH_SPAN + 8;

// A span's keys or its values in shared memory, laid out as flash_panels. A thread fills one packet
// of each panel in some rows, and always the same ones.
template <typename T, int SIZE, int WARPS>
struct span_rows {
    static constexpr int PANEL = FLASH_SPAN * 64;
    static constexpr int TURN = WARPS * WARP / 8;

    T *panels;

    __device__ T *at(unsigned row, unsigned column) const
    {
        return panels + column / 64 * PANEL + row * 64 + (column % 64 ^ row % 8 * 8);
    }

    // Calls `visit(turn, row, column, packet)` for each of the thread's.
    template <typename Visit>
    __device__ void for_own_packets(Visit visit) const
    {
        const int row = threadIdx.x / 8;
        const int column = threadIdx.x % 8 * 8;
        T *const firsts[] = {at(row, column), at(row + TURN % 8, column)};

#pragma unroll
        for (int turn = 0; turn < FLASH_SPAN; turn += TURN) {
#pragma unroll
            for (int p = 0; p < SIZE / 64; p++) {
                visit(turn, turn + row, 64 * p + column,
                      firsts[turn % 8 != 0] + p * PANEL + turn / 8 * 8 * 64);
            }
        }
    }

    // Of the thread's first packet in a page. A row has `stride` columns.
    __device__ static int own_offset(int stride)
    {
        return threadIdx.x / 8 * stride + threadIdx.x % 8 * 8;
    }

    // Starts to copy the first `count` rows. `pages` include own_offset.
    __device__ void fetch(const T *const (&pages)[PAGES], bool of_values, int stride,
                          int count) const
    {
        const uint64_t policy = evict_first();
        const int first_column = threadIdx.x % 8 * 8;
        const auto line_of = [&](int turn) {
            return of_values * TD_PAGE_POSITIONS + turn % TD_PAGE_POSITIONS;
        };

        if (stride == SIZE && count >= FLASH_SPAN) {
            for_own_packets([&](int turn, int, int column, T *packet) {
                start_copy(packet,
                           pages[turn / TD_PAGE_POSITIONS] + line_of(turn) * SIZE +
                               (column - first_column),
                           policy);
            });
            return;
        }
#pragma unroll 1
        for (unsigned turn = 0; int(turn + threadIdx.x / 8) < min(count, FLASH_SPAN);
             turn += TURN) {
            const T *from =
                (turn < TD_PAGE_POSITIONS ? pages[0] : pages[1]) + line_of(turn) * stride;
            T *to = at(turn + threadIdx.x / 8, first_column);

#pragma unroll
            for (int p = 0; p < SIZE / 64; p++) {
                if (64 * p + first_column < stride) {
                    start_copy(to + p * PANEL, from + 64 * p, policy);
                }
            }
        }
    }

    // What is never fetched must be finite. A row then keeps what it had, and gets no weight.
    __device__ void clear(int stride, int from_row) const
    {
        for_own_packets([&](int, int row, int column, T *packet) {
            if (row >= from_row || column >= stride) {
                *(uint4 *)packet = {};
            }
        });
    }

    __device__ void take_staged(const T *staged, int row) const
    {
        if (threadIdx.x < SIZE / 8) {
            *(uint4 *)at(row, 8 * threadIdx.x) = *(const uint4 *)(staged + 8 * threadIdx.x);
        }
    }
};

// A warp's part of a share in progress. A lane has query `line`, and of each eight of the warp's
// columns, 2 * part and the next.
template <typename T, int SIZE, int WARPS>
struct warp_share {
    static constexpr int COLUMNS = SIZE / WARPS;
    static constexpr int KEYS = FLASH_SPAN / WARPS;

    flash_softmax softmax;
    float mixed[COLUMNS / 8][4] = {};

    // Leaves the scores of the warp's keys, of which only [from, to) of the span's are
    // seen. `query` is the lane's row for load_fragments, and `out` its query's scores.
    __device__ static void score(float *out, const T *query, span_rows<T, SIZE, WARPS> keys,
                                 int warp, int from, int to)
    {
        const int lane = threadIdx.x % WARP;
        float scores[KEYS / 8][4] = {};

#pragma unroll
        for (int column = 0; column < SIZE; column += CHUNK) {
            const uint4 left = load_fragments(query + column);

#pragma unroll
            for (int n = 0; n < KEYS / 8; n++) {
                multiply_chunk<T>(
                    scores[n], left, uint4{},
                    load_fragments(keys.at(KEYS * warp + lane % 8, column + lane / 8 * 8) +
                                   8 * n * 64));
            }
        }
#pragma unroll
        for (int n = 0; n < KEYS / 8; n++) {
            const int key = KEYS * warp + 8 * n + 2 * lane_place().part;

            *(float2 *)&out[key] =
                make_float2(key >= from && key < to ? scores[n][0] : -INFINITY,
                            key + 1 >= from && key + 1 < to ? scores[n][1] : -INFINITY);
        }
    }

    __device__ void mix(const float *given, float scale, span_rows<T, SIZE, WARPS> values, int warp)
    {
        const int lane = threadIdx.x % WARP;
        flash_sums scores;
        uint4 right[FLASH_SPAN / 16][COLUMNS / 16];
        float kept[2];

#pragma unroll
        for (int n = 0; n < FLASH_SPAN / 8; n++) {
            const float2 pair = *(const float2 *)&given[8 * n + 2 * lane_place().part];

            scores[n][0] = pair.x;
            scores[n][1] = pair.y;
            scores[n][2] = scores[n][3] = -INFINITY;
        }
#pragma unroll
        for (int i = 0; i < FLASH_SPAN / 16 * COLUMNS / 16; i++) {
            right[i % 4][i / 4] = load_fragments<true>(
                values.at(lane % 16, warp * COLUMNS + i / 4 * 16 + lane / 16 * 8) +
                i % 4 * 16 * 64);
        }
        if (softmax.share(scores, scale, kept)) {
#pragma unroll
            for (float(&pair)[4] : mixed) {
                pair[0] = __fmul_rn(pair[0], kept[0]);
                pair[1] = __fmul_rn(pair[1], kept[0]);
            }
        }
#pragma unroll
        for (int k = 0; k < FLASH_SPAN / 16; k++) {
            const uint4 left = make_uint4(pack<T>(scores[2 * k][0], scores[2 * k][1]), 0,
                                          pack<T>(scores[2 * k + 1][0], scores[2 * k + 1][1]), 0);

#pragma unroll
            for (int n = 0; n < COLUMNS / 16; n++) {
                multiply_tile<T>(mixed[2 * n], left, right[k][n].x, right[k][n].y);
                multiply_tile<T>(mixed[2 * n + 1], left, right[k][n].z, right[k][n].w);
            }
        }
    }
};

} // namespace ordered

#endif
