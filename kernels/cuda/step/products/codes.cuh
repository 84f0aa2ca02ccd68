// Turning the codes of kernels/step/quantized.h into numbers.
#ifndef TD_CUDA_CODES_CUH
#define TD_CUDA_CODES_CUH

#include "kernels/cuda/common/warp.cuh"
#include "kernels/step/quantized.h"

template <td_weight_format FORMAT>
using format_constant = std::integral_constant<td_weight_format, FORMAT>;

// Calls `function` with a quantized format as a constant.
template <typename Function>
__device__ __forceinline__ void with_format(td_weight_format format, Function function)
{
    if (format == TD_INT4_32) {
        function(format_constant<TD_INT4_32>{});
    } else if (format == TD_INT8_64) {
        function(format_constant<TD_INT8_64>{});
    } else if (format == TD_INT8_32) {
        function(format_constant<TD_INT8_32>{});
    } else if (format == TD_INT4_32_OFFSET) {
        function(format_constant<TD_INT4_32_OFFSET>{});
    } else {
        function(format_constant<TD_INT8_16_OFFSET>{});
    }
}

// Of so many columns of 16 features, where a plain matrix has 16 bits.
inline size_t tile_bytes(td_weight_format format, int columns)
{
    return format == TD_PLAIN ? TD_TILE_FEATURES * columns * sizeof(half)
                              : td_tile_bytes(format, columns);
}

// Bytes from one word of a feature to its next, and from its scale to its offset.
constexpr int WORD_STRIDE = TD_TILE_FEATURES * sizeof(uint32_t);
constexpr int OFFSETS_GAP = TD_TILE_FEATURES * sizeof(half);

// A code is put into the middle of the float 2^15, and one multiply-add takes that to its value.
template <td_weight_format FORMAT>
struct group_scale {
    static constexpr int BASE = 1 << 15;

    float scale;
    float shift;

    __device__ group_scale(float given, float offset)
        : scale(given), shift(fmaf(given, -(BASE + td_zero_code(FORMAT)), offset))
    {
    }

    // Of one byte of `bytes`.
    __device__ float value(uint32_t bytes, int byte) const
    {
        return fmaf(__uint_as_float(__byte_perm(bytes, __float_as_uint(BASE), 0x7404 | byte << 4)),
                    scale, shift);
    }
};

// The codes of eight columns of a feature. Only those of eight bits have a second word.
struct eight_codes {
    uint32_t words[2];
    float scale;
    float offset;
};

// From `column` on. `tile` is where column 0 starts.
template <td_weight_format FORMAT>
__device__ inline eight_codes load_eight(const char *tile, int feature, unsigned column)
{
    const unsigned group = td_group_size(FORMAT);
    const char *block = tile + column / group * td_block_bytes(FORMAT);
    const uint32_t *words =
        (const uint32_t *)(block + column % group * td_code_bits(FORMAT) / 32 * WORD_STRIDE) +
        feature;
    const half *factors = (const half *)(block + td_scales_start(FORMAT)) + feature;

    return {{words[0], td_code_bits(FORMAT) == 8 ? words[TD_TILE_FEATURES] : 0},
            factors[0],
            td_has_offsets(FORMAT) ? float(factors[TD_TILE_FEATURES]) : 0};
}

template <td_weight_format FORMAT>
__device__ inline void widen_eight(float (&values)[8], eight_codes codes)
{
    const group_scale<FORMAT> by(codes.scale, codes.offset);
    const bool is_small = td_code_bits(FORMAT) == 4;
    const uint32_t bytes[] = {is_small ? codes.words[0] & 0x0F0F0F0F : codes.words[0],
                              is_small ? codes.words[0] >> 4 & 0x0F0F0F0F : codes.words[1]};

#pragma unroll
    for (int i = 0; i < 8; i++) {
        const uint32_t four = bytes[is_small ? i / 2 % 2 : i / 4];
        const int byte = i % 2 * 2 + (is_small ? i / 4 : i / 2 % 2);

        values[i] = by.value(four, byte);
    }
}

template <typename T>
__device__ inline uint4 pack_eight(const float (&values)[8])
{
    return {pack<T>(values[0], values[1]), pack<T>(values[2], values[3]),
            pack<T>(values[4], values[5]), pack<T>(values[6], values[7])};
}

// For the tensor cores, four bits become the last of a 16-bit float: of LOW, where they count
// ones, or of 16 * LOW, where they count sixteens. Products then have too much by a known multiple
// of the sum of x.
template <typename T>
struct nibbles {
    static constexpr bool IS_HALF = std::is_same_v<T, half>;
    static constexpr int LOW = IS_HALF ? 1024 : 128;

    // Of a word's pair `index`.
    __device__ static uint32_t pair(uint32_t word, int index, bool is_high = false)
    {
        const uint32_t base =
            IS_HALF ? (is_high ? 0x74007400 : 0x64006400) : (is_high ? 0x45004500 : 0x43004300);
        uint32_t bits;

        asm("lop3.b32 %0, %1, 0x000F000F, %2, 0xEA;"
            : "=r"(bits)
            : "r"(word >> 4 * index), "r"(base));
        return bits;
    }

    // What the zero code becomes. It is exact in T.
    __device__ static float excess(td_weight_format format)
    {
        return (td_code_bits(format) == 4 ? LOW : 17 * LOW) + td_zero_code(format);
    }
};

// Of a word's pair `index`. Four bits are exact in T, so they are scaled there, two at a time.
template <typename T, td_weight_format FORMAT>
__device__ inline uint32_t widen_nibbles(uint32_t word, int index, float scale, float offset)
{
    using pair = std::conditional_t<std::is_same_v<T, half>, half2, nv_bfloat162>;
    const auto as_pair = [](uint32_t bits) { return *(const pair *)&bits; };
    const auto both = [&](float x) { return as_pair(pack<T>(x, x)); };
    const pair levels =
        __hsub2(as_pair(nibbles<T>::pair(word, index)), both(nibbles<T>::excess(FORMAT)));
    const pair values = __hfma2(levels, both(scale), both(offset));

    return *(const uint32_t *)&values;
}

// Widens the first 64 columns of a tile in shared memory, into the left operands of four products.
// A fragment's lines `line` and `line` + 8 are features 2 * line and the next, and of each eight
// columns a lane takes 2 * part and the next.
template <typename T, td_weight_format FORMAT>
class fragment_widener
{
    lane_place lane;

    __device__ uint32_t widen(uint32_t word, float scale, float offset) const
    {
        if (td_code_bits(FORMAT) == 8) {
            const group_scale<FORMAT> by(scale, offset);

            return pack<T>(by.value(word, lane.part % 2), by.value(word, lane.part % 2 + 2));
        }
        return widen_nibbles<T, FORMAT>(word, lane.part, scale, offset);
    }

  public:
    __device__ void run(uint4 (&fragments)[4], uint32_t tile) const
    {
        const uint32_t words = tile + lane.line * sizeof(uint2) +
                               (td_code_bits(FORMAT) == 8 ? lane.part / 2 * WORD_STRIDE : 0);
        const uint32_t factors = tile + lane.line * sizeof(half2) + td_scales_start(FORMAT);

#pragma unroll
        for (int column = 0; column < 64; column += 8) {
            const int block = td_tile_bytes(FORMAT, column);
            const int word = column % td_group_size(FORMAT) * td_code_bits(FORMAT) / 32;
            const float2 scales = unpack<half>(load_shared<uint32_t>(factors + block));
            const float2 offsets =
                td_has_offsets(FORMAT)
                    ? unpack<half>(load_shared<uint32_t>(factors + block + OFFSETS_GAP))
                    : float2{};
            const uint2 two = load_shared<uint2>(words + block + word * WORD_STRIDE);
            uint32_t *out = &fragments[column / 16].x + column % 16 / 4;

            out[0] = widen(two.x, scales.x, offsets.x);
            out[1] = widen(two.y, scales.y, offsets.y);
        }
    }
};

#endif
