// The part of a row that one thread holds in registers.
//
// It is a few packets of 16 bytes, aligned in memory. Where the width is odd, a few values lie
// before the row's first packet and after its last. These are loose, and go one to a thread.
#ifndef TD_CUDA_OPS_ROW_SHARE_CUH
#define TD_CUDA_OPS_ROW_SHARE_CUH

#include "kernels/cuda/common/moves.cuh"
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/ops/elements.cuh"

template <typename T>
__device__ inline void widen(compute_type<T> *values, uint4 bits)
{
    if constexpr (is_half<T>) {
        const uint32_t pairs[] = {bits.x, bits.y, bits.z, bits.w};

#pragma unroll
        for (int j = 0; j < 4; j++) {
            values[2 * j] = unpack<T>(pairs[j]).x;
            values[2 * j + 1] = unpack<T>(pairs[j]).y;
        }
    } else {
        memcpy(values, &bits, sizeof bits);
    }
}

template <typename T>
__device__ inline uint4 narrow(const compute_type<T> *v)
{
    if constexpr (is_half<T>) {
        return make_uint4(pack<T>(v[0], v[1]), pack<T>(v[2], v[3]), pack<T>(v[4], v[5]),
                          pack<T>(v[6], v[7]));
    } else {
        uint4 bits;

        memcpy(&bits, v, sizeof bits);
        return bits;
    }
}

// Reads values to match a run: the loose one, or one or two packets.
template <bool Often, int Length, typename T>
__device__ inline void read_run(compute_type<T> (&values)[Length], const T *address)
{
    if constexpr (Length == 1) {
        values[0] = convert<compute_type<T>>(*address);
    } else {
#pragma unroll
        for (int j = 0; j < Length; j += 16 / sizeof(T)) {
            widen<T>(values + j, Often ? load_often(address + j) : load_once(address + j));
        }
    }
}

// Keeps the compiler from working an address out anew at each use.
template <typename T>
__device__ inline T *settled(T *address)
{
    asm("" : "+l"(address));
    __builtin_assume(__isGlobal(address));
    return address;
}

// Brings the address's sector into L1, and takes no register. A prefetch to L1 is many times
// slower. The thread must wait for its copies before it ends.
__device__ inline void bring_near(const void *address)
{
    __shared__ uint32_t unread[WARP];

    asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(
                     shared_address(unread + threadIdx.x % WARP)),
                 "l"(uintptr_t(address) & ~uintptr_t(3)));
}

// A `Packed` share keeps its packets as they are stored, and widens them at each use. That fits
// twice as many 16-bit values in the registers, and they cannot be changed.
template <typename T, int Held, bool Packed = false>
struct row_share {
    using real = compute_type<T>;
    static constexpr int N = 16 / sizeof(T);
    static constexpr int HELD = Held;
    static constexpr bool PACKED = Packed;

    uint4 packets[Held];
    real values[Held][N];
    real loose[1];

    // Where the thread's first packet lies, or would.
    int64_t row;
    int64_t column;
    int64_t index; // in the tensor

    // Offsets from there.
    int step;
    int end; // of the packets
    int loose_offset;
    bool has_loose;

    // Takes a lane's part of the `length` values from `column` on. There are at least as many lanes
    // as loose values. With `by_lines`, a warp's packets begin at a cache line.
    __device__ void take(int length, int lane, int lanes, bool by_lines)
    {
        const int head = min(-int(index) & (N - 1), length);
        const int tail = head + ((length - head) & -N);
        const int place = lane - ((unsigned(index) + head) / N & (by_lines ? 7 : 0));
        const int first = head + (place < 0 ? place + lanes : place) * N;
        const int loose_at = lane < head ? lane : tail + lane - head;

        column += first;
        index += first;
        step = lanes * N;
        end = tail - first;
        loose_offset = loose_at - first;
        has_loose = loose_at < length;
    }

    __device__ int count() const
    {
        int count = has_loose;

        each_packet([&](int) { count += N; });
        return count;
    }

    __device__ real first_value() const
    {
        return end > 0 ? values[0][0] : loose[0];
    }

    // Of the packets.
    template <typename Function>
    __device__ void each_offset(Function function) const
    {
        each_packet([&](int i) { function(i * step); });
    }

    // Every load is on its way before the first is used.
    __device__ void load(const T *tensor)
    {
        const T *first = settled(tensor + index);

#pragma unroll
        for (uint4 &packet : packets) {
            packet = {};
        }
        each_packet([&](int i) { packets[i] = load_once(first + i * step); });
        loose[0] = convert<real>(has_loose ? first[loose_offset] : T());
#pragma unroll
        for (int i = 0; i < Held && !Packed; i++) {
            widen<T>(values[i], packets[i]);
        }
    }

    // Calls `function(run, offset)` with the loose value, and with each packet's. In that order,
    // the loose one's registers are free when the packets need them most.
    template <typename Function>
    __device__ void each_run(Function function)
    {
        if (has_loose) {
            function(loose, loose_offset);
        }
        each_packet([&](int i) {
            if constexpr (Packed) {
                uint4 &bits = packets[i];

                // Or the compiler would keep the values from one use to the next.
                asm volatile("" : "+r"(bits.x), "+r"(bits.y), "+r"(bits.z), "+r"(bits.w));
                widen<T>(values[i], bits);
            }
            function(values[i], i * step);
        });
    }

    template <typename Function>
    __device__ void each_value(Function function)
    {
        each_run([&](auto &run, int) {
#pragma unroll
            for (real &value : run) {
                function(value);
            }
        });
    }

    // The same as each_run, and stores each run as the function leaves it.
    template <typename Function>
    __device__ void store(T *tensor, Function function)
    {
        T *first = settled(tensor + index);

        each_run([&](auto &run, int offset) {
            function(run, offset);
            if constexpr (sizeof run == sizeof(real)) {
                first[offset] = convert<T>(run[0]);
            } else {
                store_bits(first + offset, narrow<T>(run));
            }
        });
    }

    template <typename Function>
    __device__ void store_each(T *tensor, Function function)
    {
        store(tensor, [&](auto &run, int) {
#pragma unroll
            for (real &value : run) {
                value = function(value);
            }
        });
    }

  private:
    template <typename Function>
    __device__ void each_packet(Function function) const
    {
#pragma unroll
        for (int i = 0; i < Held; i++) {
            if (i * step < end) {
                function(i);
            }
        }
    }
};

#endif
