// The ring of stages through which flash attention's keys and values pass, in one of two forms.
//
// A block goes through turns. The turn at `start` has the keys of the span from there on, and the
// values of the span before. The first turn has no values, and the last no keys. Every warp goes
// through every turn, and calls `refill` in each but the first.
#ifndef TD_CUDA_FLASH_RING_CUH
#define TD_CUDA_FLASH_RING_CUH

#include "kernels/cuda/common/flash_products.cuh"
#include "kernels/cuda/common/hopper.cuh"

constexpr int FLASH_GROUP_ROWS = 64;
constexpr int FLASH_GROUP_THREADS = 4 * WARP;

// The rows of a span that lie evenly in memory.
constexpr int FLASH_BOX_ROWS = FLASH_SPAN / 2;

// Where a box of keys or values begins. The copy engine needs its `place` in a `map`, and threads
// need the rest.
template <typename T>
struct flash_box {
    const T *rows;
    int64_t stride;
    int size;
    const CUtensorMap *map;
    int3 place;
};

// Of an array [outer, inner, rows, size], whose strides count elements. `place` starts with a row.
inline CUtensorMap flash_map(const td_cuda_lane *lane, const void *data, const int64_t (&sizes)[4],
                             const int64_t (&strides)[3])
{
    const auto side = [&](int axis) { return cuuint64_t(sizes[3 - axis]); };
    const auto bytes = [&](int axis) { return cuuint64_t(strides[2 - axis] * sizeof(half)); };

    return lane->wide_products ? hopper::make_map<4>(data, {side(0), side(1), side(2), side(3)},
                                                     {bytes(0), bytes(1), bytes(2)},
                                                     {hopper::DEPTH, FLASH_BOX_ROWS, 1, 1})
                               : CUtensorMap{};
}

// All threads copy, and keep in step. `locate(start, of_values)` gives a flash_box.
template <typename T, int SIZE, int GROUPS, int STAGES>
struct flash_thread_ring {
    static constexpr size_t BYTES = STAGES * sizeof(flash_stage<T, SIZE>);
    static constexpr int TURN_ROWS = TD_MIN(GROUPS * FLASH_GROUP_THREADS / 8, FLASH_BOX_ROWS);

    flash_stage<T, SIZE> *stages;
    int start;
    int end;
    int stage = 0;

    __device__ flash_thread_ring(void *shared, int origin, int keys)
        : stages((flash_stage<T, SIZE> *)shared), start(origin), end(keys)
    {
    }

    // It clears the places of keys past the end, since memory may hold NaN there.
    template <typename Locate>
    __device__ void fetch(flash_span<T, SIZE> &to, int first, bool of_values, Locate locate) const
    {
        const int row = threadIdx.x / 8;
        const int column = threadIdx.x % 8 * 8;

        if (first >= end || row >= TURN_ROWS) {
            return;
        }

        const flash_box<T> boxes[] = {locate(first, of_values),
                                      locate(first + FLASH_BOX_ROWS, of_values)};
#pragma unroll
        for (int at = 0; at < FLASH_SPAN; at += TURN_ROWS) {
            const flash_box<T> &box = boxes[at / FLASH_BOX_ROWS];
            const T *from = box.rows + (row + at % FLASH_BOX_ROWS) * box.stride + column;

#pragma unroll
            for (int p = 0; p < SIZE / 64; p++) {
                copy_or_clear(to[p].at(row, column) + at * 64, from + p * 64,
                              first + row + at < end && p * 64 + column < box.size);
            }
        }
    }

    template <typename Locate>
    __device__ void fill(flash_stage<T, SIZE> &to, int turns_ahead, Locate locate) const
    {
        fetch(to.keys, start + turns_ahead * FLASH_SPAN, false, locate);
        if (turns_ahead > 0) {
            fetch(to.values, start + (turns_ahead - 1) * FLASH_SPAN, true, locate);
        }
        commit_copies();
    }

    template <typename Locate>
    __device__ void open(Locate locate) const
    {
#pragma unroll
        for (int i = 0; i < STAGES; i++) {
            fill(stages[i], i, locate);
        }
    }

    __device__ void first_turn() const
    {
        wait_for_stage<STAGES - 1>();
    }

    template <typename Locate>
    __device__ void refill(Locate locate) const
    {
        fill(stages[(stage == 0 ? STAGES : stage) - 1], STAGES - 1, locate);
    }

    __device__ void next_turn()
    {
        stage = stage == STAGES - 1 ? 0 : stage + 1;
        start += FLASH_SPAN;
        wait_for_stage<STAGES - 2>();
    }

    __device__ void clear_unseen_values() const
    {
    }

    __device__ flash_stage<T, SIZE> &current() const
    {
        return stages[stage];
    }
};

// Hopper's copy engine does the copying, on behalf of the first group. The groups wait only for
// their stages, so one's softmax can fall into the time of another's products.
template <typename T, int SIZE, int GROUPS, int STAGES>
struct flash_engine_ring {
    // The turns after which a stage is filled again. The first group can be so far ahead.
    static constexpr int LAG = GROUPS > 1 && STAGES > 3 ? 2 : 1;

    struct shared_memory {
        flash_stage<T, SIZE> stages[STAGES];
        barrier filled[STAGES];
        barrier drained[STAGES];
    };
    static constexpr size_t BYTES = sizeof(shared_memory);

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    shared_memory &shared;
    const int warp = warp_number();
    int start;
    int end;
    cursor at;

    // It may precede the wait for the previous kernel.
    __device__ flash_engine_ring(void *memory, int origin, int keys)
        : shared(*(shared_memory *)memory), start(origin), end(keys)
    {
        if (threadIdx.x < STAGES) {
            shared.filled[threadIdx.x].init(4);
            shared.drained[threadIdx.x].init(4 * GROUPS);
            barrier::publish();
        }
        __syncthreads();
    }

    // Each of four warps has a box of the keys or of the values.
    template <typename Locate>
    __device__ void fill(int stage, int turn_start, bool has_values, Locate locate) const
    {
        const bool of_values = warp >= 2;
        const int first = turn_start - of_values * FLASH_SPAN;
        const int row = warp % 2 * FLASH_BOX_ROWS;
        flash_span<T, SIZE> &to = (&shared.stages[stage].keys)[of_values];
        barrier &filled = shared.filled[stage];

        if (first >= end || (of_values && !has_values)) {
            if (hopper::is_elected()) {
                filled.arrive();
            }
            return;
        }

        const flash_box<T> box = locate(first + row, of_values);
        if (hopper::is_elected()) {
            filled.expect(sizeof to / 2);
#pragma unroll
            for (int p = 0; p < SIZE / 64; p++) {
                hopper::fetch(to[p].rows[row], *box.map, p * 64, box.place, filled);
            }
        }
    }

    template <typename Locate>
    __device__ void open(Locate locate) const
    {
#pragma unroll
        for (int i = 0; i < STAGES; i++) {
            if (warp < 4 && start + (i - 1) * FLASH_SPAN < end) {
                fill(i, start + i * FLASH_SPAN, i > 0, locate);
            }
        }
    }

    __device__ void first_turn() const
    {
        shared.filled[0].wait(0);
    }

    template <typename Locate>
    __device__ void refill(Locate locate) const
    {
        const int later_start = start + (STAGES - LAG) * FLASH_SPAN;
        const bool wraps = at.stage < LAG;
        const int stage = at.stage - LAG + wraps * STAGES;

        if (warp < 4 && later_start - FLASH_SPAN < end && at.lap >= wraps) {
            shared.drained[stage].wait(at.lap - wraps);
            fill(stage, later_start, true, locate);
        }
    }

    __device__ void next_turn()
    {
        if (hopper::is_elected()) {
            shared.drained[at.stage].arrive();
        }
        at.advance(STAGES);
        start += FLASH_SPAN;
        shared.filled[at.stage].wait(at.lap);
    }

    // Memory may hold NaN past the end. Each group that mixes the last span clears those rows.
    __device__ void clear_unseen_values() const
    {
        if (start <= end) {
            return;
        }
#pragma unroll 1
        for (int row = end - (start - FLASH_SPAN) + threadIdx.x % FLASH_GROUP_THREADS / 8;
             row < FLASH_SPAN; row += FLASH_GROUP_THREADS / 8) {
#pragma unroll
            for (flash_panel<T> &panel : current().values) {
                ((uint4 *)panel.rows[row])[threadIdx.x % 8] = uint4{};
            }
        }
        asm volatile("fence.proxy.async.shared::cta;" ::: "memory");

        // With a number that is not a constant, the block would take all sixteen barriers.
#pragma unroll
        for (int group = 0; group < GROUPS; group++) {
            if (warp / 4 == group) {
                asm volatile("barrier.sync %0, %1;" ::"r"(1 + group), "n"(FLASH_GROUP_THREADS)
                             : "memory");
            }
        }
    }

    __device__ flash_stage<T, SIZE> &current() const
    {
        return shared.stages[at.stage];
    }
#endif
};

// How a block of some groups is built, for a device's fastest ring.
template <typename T, int SIZE, int GROUPS>
struct flash_block {
    static constexpr int HEAD = SIZE;
    static constexpr int THREADS = GROUPS * FLASH_GROUP_THREADS;
    static constexpr int ROWS = GROUPS * FLASH_GROUP_ROWS;

    // That a multiprocessor has registers for.
    static constexpr int RESIDENT = SIZE == 64 ? 4 / GROUPS : SIZE == 128 && GROUPS == 1 ? 2 : 1;

    using engine_ring = flash_engine_ring<T, SIZE, GROUPS, (GROUPS > 1 && SIZE <= 128 ? 6 : 3)>;
    using thread_ring = flash_thread_ring<T, SIZE, GROUPS, (SIZE <= 64 ? 3 : 2)>;
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    using ring = engine_ring;

    // Whether there are registers for one span's scores beside the shares of the span before.
    static constexpr bool OVERLAPS = SIZE == 64 || (SIZE == 128 && GROUPS == 1);
#else
    using ring = thread_ring;
    static constexpr bool OVERLAPS = false;
#endif

    static launch_shape shape(const td_cuda_lane *lane, int64_t blocks)
    {
        return {dim3(blocks), THREADS,
                lane->wide_products ? engine_ring::BYTES : thread_ring::BYTES};
    }
};

#endif
