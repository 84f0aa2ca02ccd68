// Which elements are a thread's, in a plan of teams.cuh, and how it moves them.
#ifndef TD_CUDA_OPS_FOLDS_PLACES_CUH
#define TD_CUDA_OPS_FOLDS_PLACES_CUH

#include "kernels/cuda/ops/folds/teams.cuh"

// The most places of a line that is best left to one thread.
template <typename T>
constexpr int SHORT_LINE = sizeof(T) < 8 ? 16 : 7;

// Keeps the compiler from putting off a value's arithmetic until after the wait, or repeating it.
template <typename Value>
__device__ inline Value pinned(Value value)
{
    if constexpr (sizeof value == 4) {
        asm volatile("" : "+r"(value));
    } else {
        asm volatile("" : "+l"(value));
    }
    if constexpr (std::is_pointer_v<Value>) {
        __builtin_assume(__isGlobal(value));
    }
    return value;
}

// Replaces a packet's elements before `begin`, and from `end` on.
template <typename Bits, typename T>
__device__ inline Bits keep_between(Bits bits, int begin, int end, T replacement)
{
    T values[sizeof bits / sizeof(T)];

    memcpy(values, &bits, sizeof bits);
#pragma unroll
    for (int j = 0; j < int(sizeof bits / sizeof(T)); j++) {
        values[j] = j >= begin && j < end ? values[j] : replacement;
    }
    memcpy(&bits, values, sizeof bits);
    return bits;
}

// Into the first bytes. The compiler leaves it where it stands.
template <int Bytes>
__device__ inline void load_bits(uint4 &bits, const void *global)
{
    if constexpr (Bytes == 1) {
        asm volatile("ld.global.u8 %0, [%1];" : "=r"(bits.x) : "l"(global));
    } else if constexpr (Bytes == 2) {
        asm volatile("ld.global.u16 %0, [%1];" : "=r"(bits.x) : "l"(global));
    } else if constexpr (Bytes == 4) {
        asm volatile("ld.global.u32 %0, [%1];" : "=r"(bits.x) : "l"(global));
    } else if constexpr (Bytes == 8) {
        asm volatile("ld.global.v2.u32 {%0, %1}, [%2];" : "=r"(bits.x), "=r"(bits.y) : "l"(global));
    } else {
        static_assert(Bytes == 16);
        bits = load_once(global);
    }
}

// A thread's place in its team. Its lines are neighbours, and move in one access.
template <int Lines>
struct team_place {
    static constexpr int LINES = Lines;
    static constexpr bool IS_LONE = false;

    int part;
    int level; // below `depth`
    int64_t line;
    bool has_lines; // if not, `line` is 0
    int64_t first_start;

    __device__ explicit team_place(const team_plan &plan)
    {
        const unsigned block = blockIdx.x / plan.parts;
        const int64_t team = (int64_t(block) * blockDim.x + threadIdx.x) >> plan.team_bits;
        const int column = (threadIdx.x & (plan.breadth - 1)) * Lines;

        part = blockIdx.x % plan.parts;
        level = threadIdx.x >> plan.breadth_bits & (plan.depth - 1);
        line = team * plan.span + column;
        has_lines = column < plan.span && line < plan.lines;
        line = has_lines ? line : 0;
        first_start = line + int64_t(line / plan.inner) * (plan.view.size - 1) * plan.view.inner;
    }

    __device__ int64_t start(int j) const
    {
        return first_start + j;
    }

    // Of each line, the first `count` places that are `step` elements apart from `from` on.
    template <typename T, int Batch>
    __device__ void read(packet<T, Lines> (&batch)[Batch], const T *from, int64_t step,
                         int count) const
    {
        constexpr int GROUP = 4;
        uint4 bits[Batch];

        // With a condition on each load, the assembler would wait for some before it starts others.
        // So a group's spare loads repeat the last.
        from = pinned(from + first_start);
#pragma unroll
        for (int group = 0; group < Batch; group += GROUP) {
            if (group < count) {
#pragma unroll
                for (int i = group; i < group + GROUP; i++) {
                    load_bits<sizeof batch[i]>(bits[i], from);
                    from += i + 1 < count ? step : 0;
                }
            }
        }
#pragma unroll
        for (int i = 0; i < Batch; i++) {
            memcpy(&batch[i], &bits[i], sizeof batch[i]);
        }
    }

    template <typename T>
    __device__ void write_place(T *to, const T (&values)[Lines]) const
    {
        store_values(to + first_start, values);
    }

    // To a vector with a value for each line.
    template <typename T>
    __device__ void write_lines(T *to, const T (&values)[Lines]) const
    {
        store_values(to + line, values);
    }
};

// The same for a thread with no team, in a tensor of under 2^31 elements. Its lines are a warp
// apart, and one that is missing repeats the last.
struct lone_place {
    static constexpr int LINES = WIDE;
    static constexpr bool IS_LONE = true;
    static constexpr int part = 0;
    static constexpr int level = 0;
    static constexpr bool has_lines = true;

    unsigned lines[WIDE];
    unsigned starts[WIDE];

    __device__ explicit lone_place(const team_plan &plan)
    {
        const unsigned warp = blockIdx.x * (blockDim.x / WARP) + threadIdx.x / WARP;
        const unsigned skipped = unsigned(plan.view.size - 1) * plan.short_inner.value;

#pragma unroll
        for (int j = 0; j < WIDE; j++) {
            lines[j] = min((warp * WIDE + j) * WARP + threadIdx.x % WARP, unsigned(plan.lines - 1));
            starts[j] = pinned(lines[j] + lines[j] / plan.short_inner * skipped);
        }
    }

    __device__ unsigned start(int j) const
    {
        return starts[j];
    }

    template <typename T, int Batch>
    __device__ void read(packet<T, WIDE> (&batch)[Batch], const T *from, int64_t step,
                         int count) const
    {
        uint4 bits[Batch][WIDE];

#pragma unroll
        for (int i = 0; i < Batch; i++, from += step) {
            const T *place = pinned(from);

#pragma unroll
            for (int j = 0; j < WIDE && i < count; j++) {
                load_bits<sizeof(T)>(bits[i][j], place + starts[j]);
            }
        }
#pragma unroll
        for (int i = 0; i < Batch * WIDE; i++) {
            memcpy(&batch[i / WIDE].values[i % WIDE], &bits[i / WIDE][i % WIDE], sizeof(T));
        }
    }

    template <typename T>
    __device__ void write_place(T *to, const T (&values)[WIDE]) const
    {
        write(to, starts, values);
    }

    template <typename T>
    __device__ void write_lines(T *to, const T (&values)[WIDE]) const
    {
        write(to, lines, values);
    }

  private:
    template <typename T>
    __device__ static void write(T *to, const unsigned (&offsets)[WIDE], const T (&values)[WIDE])
    {
#pragma unroll
        for (int j = 0; j < WIDE; j++) {
            to[offsets[j]] = values[j];
        }
    }
};

// Calls `function` with a null pointer to the kind of place that suits lines of T. Several lines
// for a thread leave fewer threads, so there must be many, or long ones to cut into parts.
template <typename T, typename Function>
td_status with_place(const td_cuda_lane *lane, td_axis_view view, Function function)
{
    const int64_t lines = view.outer * view.inner;
    const int64_t count = lines * view.size;
    const int64_t enough = enough_threads(lane);
    const bool is_large = count > 0 && (4 * lines >= 3 * enough || count >= 24 * enough);

    if constexpr (sizeof(T) == 2 || sizeof(T) == 4) {
        if (is_large && view.inner % WIDE == 0) {
            return function(static_cast<team_place<WIDE> *>(nullptr));
        }
    }
    if constexpr (sizeof(T) > 1) {
        // Longer lines suit lone threads too, if a warp reads neighbours and there are warps
        // enough.
        const int longest = view.inner >= WARP && lines >= 2 * enough ? 64 : SHORT_LINE<T>;

        if (is_large && view.size <= longest && count <= INT32_MAX) {
            return function(static_cast<lone_place *>(nullptr));
        }
    }
    return function(static_cast<team_place<1> *>(nullptr));
}

#endif
