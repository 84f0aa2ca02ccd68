// Brings a window of a matrix into shared memory, wherever its rows begin.
//
// Copies that go on in the background need aligned addresses. So a row comes with what precedes it
// in its first packet, and is then shifted into place.
#ifndef TD_CUDA_OPS_PRODUCTS_WINDOW_CUH
#define TD_CUDA_OPS_PRODUCTS_WINDOW_CUH

#include "kernels/cuda/common/async_copy.cuh"
#include "kernels/cuda/common/warp.cuh"
#include "kernels/cuda/ops/shifted_packet.cuh"

// How all the windows of a matrix lie, in bytes.
//
// Some lanes of one warp share a row. A thread's rows are a multiple of eight apart, so they all
// begin at the same place in a packet.
struct window_form {
    int64_t stride;
    int pitch;  // in shared memory: an odd number of packets, of which the last is spare
    int copied; // of a row
    int lane_bits = 0;
    int row_step;
    bool is_aligned;

    // `width` is a multiple of 32.
    window_form(int64_t row_stride, int width, bool aligned, int threads)
        : stride(row_stride), pitch(width + 16), copied(aligned ? width : pitch),
          is_aligned(aligned)
    {
        while (16 << lane_bits < copied &&
               1 << lane_bits < TD_MIN(aligned ? threads : threads / 8, WARP)) {
            lane_bits++;
        }
        row_step = threads >> lane_bits;
    }
};

// Zeros follow each row's `bytes`, and fill the rows from `rows` up to `filled_rows`.
struct window {
    const window_form &form;
    const char *from;
    char *to;
    int rows;
    int filled_rows;
    int bytes;

    __device__ int first_row() const
    {
        return threadIdx.x >> form.lane_bits;
    }

    __device__ int first_byte() const
    {
        return 16 * (threadIdx.x - (first_row() << form.lane_bits));
    }

    __device__ void prefetch_rows() const
    {
#pragma unroll 1
        for (int at = 8 * first_byte(); at < bytes; at += 128 << form.lane_bits) {
#pragma unroll 1
            for (int row = first_row(); row < rows; row += form.row_step) {
                prefetch(from + row * form.stride + at);
            }
        }
    }

    // It waits for the previous kernel as late as it can, when the addresses are worked out.
    __device__ void start_copies() const
    {
        const char *start = from + first_row() * form.stride;
        const int shift = (uintptr_t)start % 16;

#pragma unroll 1
        for (int at = first_byte(); at < form.copied; at += 16 << form.lane_bits) {
            const int wanted = min(max(shift + bytes - at, 0), 16);
            const char *source = start + (at - shift);
            uint32_t target = shared_address(to) + first_row() * form.pitch + at;

            wait_for_previous_kernel();
#pragma unroll 1
            for (int row = first_row(); row < filled_rows; row += form.row_step) {
                asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(target),
                             "l"(source), "r"(row < rows ? wanted : 0)
                             : "memory");
                source += form.row_step * form.stride;
                target += form.row_step * form.pitch;
            }
        }
    }

    // Once the warp's copies have ended.
    __device__ void align() const
    {
        if (form.is_aligned) {
            return;
        }

        const unsigned shift =
            (unsigned(uintptr_t(from)) + first_row() * unsigned(form.stride)) % 16;
        const int warp_row = warp_number() * WARP >> form.lane_bits;
        __syncwarp();
#pragma unroll 1
        for (int start = 0; start < min(bytes + 16, form.pitch - 16);
             start += 16 << form.lane_bits) {
            const int at = start + first_byte();
            const int own_rows = at < form.pitch - 16 ? rows - (first_row() - warp_row) : 0;
            char *packet = to + first_row() * form.pitch + at;

#pragma unroll 1
            for (int row = warp_row; row < rows; row += form.row_step) {
                uint4 shifted;

                if (row < own_rows) {
                    shifted = shift_packets(*(uint4 *)packet, *(uint4 *)(packet + 16), shift);
                }
                __syncwarp();
                if (row < own_rows) {
                    *(uint4 *)packet = shifted;
                }
                packet += form.row_step * form.pitch;
            }
        }
    }
};

#endif
