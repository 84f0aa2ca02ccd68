// Takes 16 bytes at any place out of two aligned packets that follow one another.
#ifndef TD_CUDA_OPS_SHIFTED_PACKET_CUH
#define TD_CUDA_OPS_SHIFTED_PACKET_CUH

#include <cstdint>

// The packet that begins `shift` % 16 bytes into `low`.
__device__ inline uint4 shift_packets(uint4 low, uint4 high, unsigned shift)
{
    uint32_t words[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};

#pragma unroll
    for (int i = 0; i < 6; i++) {
        words[i] = shift & 8 ? words[i + 2] : words[i];
    }
#pragma unroll
    for (int i = 0; i < 5; i++) {
        words[i] = shift & 4 ? words[i + 1] : words[i];
    }

    const auto word = [&](int i) { return __funnelshift_r(words[i], words[i + 1], 8 * shift); };
    return make_uint4(word(0), word(1), word(2), word(3));
}

#endif
