// The formats of a quantized matrix, and how a group of values is quantized.
//
// A row is cut into groups. A group has a code for each value, a scale, and in some formats an
// offset, both in f16:
//
//   value = scale * (code - zero) + offset, where zero is 2^(bits - 1)
//
// A tile is 16 rows. A block holds one group of each row of a tile, side by side, so that a vector
// or a warp reads 16 features at once:
//
//   uint32_t words[group * bits / 32][16];
//   uint16_t scales[16];
//   uint16_t offsets[16]; // if the format has them
//
// A matrix is [tiles, groups of a row] blocks. Bytes of zero are values of zero, as padding needs.
//
// A word holds consecutive columns, the even ones in its low half and the odd ones in its high
// half. So a shift and a mask give two neighbours as a pair of 16-bit numbers.
#ifndef TD_KERNELS_STEP_QUANTIZED_H
#define TD_KERNELS_STEP_QUANTIZED_H

#include <math.h>

#include "kernels/step/model.h"

// These are always inlined, so that the caller's format and instruction set shape their loops.
#define TD_SHARED_INLINE __attribute__((always_inline)) TD_SHARED

#define TD_TILE_FEATURES 16
#define TD_LARGEST_GROUP TD_PADDING

// ---- Layout ----

// The format is not TD_PLAIN, here and below.
TD_SHARED_INLINE int td_code_bits(td_weight_format format)
{
    return format == TD_INT4_32 || format == TD_INT4_32_OFFSET ? 4 : 8;
}

TD_SHARED_INLINE int td_group_size(td_weight_format format)
{
    return format == TD_INT8_64 ? 64 : format == TD_INT8_16_OFFSET ? 16 : 32;
}

TD_SHARED_INLINE bool td_has_offsets(td_weight_format format)
{
    return format == TD_INT4_32_OFFSET || format == TD_INT8_16_OFFSET;
}

TD_SHARED_INLINE int td_zero_code(td_weight_format format)
{
    return 1 << (td_code_bits(format) - 1);
}

// Of one group.
TD_SHARED_INLINE int td_group_words(td_weight_format format)
{
    return td_group_size(format) * td_code_bits(format) / 32;
}

// Bytes from the start of a block.
TD_SHARED_INLINE int td_scales_start(td_weight_format format)
{
    return td_group_words(format) * TD_TILE_FEATURES * 4;
}

TD_SHARED_INLINE int td_block_bytes(td_weight_format format)
{
    return td_scales_start(format) + (td_has_offsets(format) ? 2 : 1) * TD_TILE_FEATURES * 2;
}

// Of so many columns of a tile, which are whole groups.
TD_SHARED_INLINE size_t td_tile_bytes(td_weight_format format, int columns)
{
    return (size_t)(columns / td_group_size(format)) * td_block_bytes(format);
}

// Bytes from the start of a matrix of so many columns to the block that holds an element.
TD_SHARED_INLINE size_t td_block_start(td_weight_format format, int columns, int row, int column)
{
    return row / TD_TILE_FEATURES * td_tile_bytes(format, columns) + td_tile_bytes(format, column);
}

// The bits below the code of a word's column `index`.
TD_SHARED_INLINE int td_code_shift(td_weight_format format, int index)
{
    return index % 2 * 16 + index / 2 * td_code_bits(format);
}

// ---- Values ----

TD_SHARED_INLINE float td_widen_scale(uint16_t scale)
{
#ifdef __CUDA_ARCH__
    float wide;

    asm("cvt.f32.f16 %0, %1;" : "=f"(wide) : "h"(scale));
    return wide;
#else
    return td_f16_to_float(scale);
#endif
}

TD_SHARED_INLINE uint16_t td_narrow_scale(float scale)
{
#ifdef __CUDA_ARCH__
    uint16_t narrow;

    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(narrow) : "f"(scale));
    return narrow;
#else
    return td_float_to_f16(scale);
#endif
}

// The product is exact, so a fused multiply-add gives the same bits.
TD_SHARED_INLINE float td_quantized_value(td_weight matrix, int row, int column)
{
    const td_weight_format format = matrix.format;
    const char *block =
        (const char *)matrix.data + td_block_start(format, matrix.columns, row, column);
    const uint16_t *scale =
        (const uint16_t *)(block + td_scales_start(format)) + row % TD_TILE_FEATURES;
    const int per_word = 32 / td_code_bits(format);
    const int word = column % td_group_size(format) / per_word;
    const uint32_t codes =
        ((const uint32_t *)block)[word * TD_TILE_FEATURES + row % TD_TILE_FEATURES];
    const int code =
        (int)(codes >> td_code_shift(format, column % per_word)) & (2 * td_zero_code(format) - 1);

    return td_widen_scale(scale[0]) * (float)(code - td_zero_code(format)) +
           (td_has_offsets(format) ? td_widen_scale(scale[TD_TILE_FEATURES]) : 0);
}

// Writes a group into its block. `feature` is its row in the tile, and `levels` are its codes less
// the zero code.
TD_SHARED_INLINE void td_put_group(td_weight_format format, void *block, int feature,
                                   const int32_t *levels, float scale, float offset)
{
    const int per_word = 32 / td_code_bits(format);
    uint16_t *scales = (uint16_t *)((char *)block + td_scales_start(format)) + feature;

    for (int word = 0; word < td_group_words(format); word++) {
        uint32_t codes = 0;

        for (int i = 0; i < per_word; i++) {
            codes |= (uint32_t)(levels[word * per_word + i] + td_zero_code(format))
                     << td_code_shift(format, i);
        }
        ((uint32_t *)block)[word * TD_TILE_FEATURES + feature] = codes;
    }
    scales[0] = td_narrow_scale(scale);
    if (td_has_offsets(format)) {
        scales[TD_TILE_FEATURES] = td_narrow_scale(offset);
    }
}

// ---- Quantizing ----
//
// All sums are of integers, so every processor finds the same codes, in whatever order it adds.

#define TD_SCALE_TRIALS 8
#define TD_FRACTION_BITS 14

// The level nearest to a fixed-point number.
TD_SHARED_INLINE int32_t td_nearest_level(td_weight_format format, int32_t number,
                                          int fraction_bits)
{
    const int32_t level = (number + (1 << (fraction_bits - 1))) >> fraction_bits;

    return TD_MIN(TD_MAX(level, -td_zero_code(format)), td_zero_code(format) - 1);
}

// The value of the largest magnitude, or 0 if that is too small for any scale.
TD_SHARED_INLINE float td_extreme_value(td_weight_format format, const float *values)
{
    float least = 0;
    float most = 0;

    for (int i = 0; i < td_group_size(format); i++) {
        least = TD_MIN(values[i], least);
        most = TD_MAX(values[i], most);
    }

    const float extreme = most > -least ? most : least;
    return fabsf(extreme) < 0x1p-30f ? 0 : extreme;
}

// Each trial sends the extreme value to a place near the lowest level, rounds all values, and fits
// a scale to those levels by least squares. The scale that leaves the least error wins.
TD_SHARED_INLINE float td_search_scale(td_weight_format format, const float *values, float extreme)
{
    const float unit = (1 << TD_FRACTION_BITS) / extreme;
    int32_t shares[TD_LARGEST_GROUP];
    float best_fit = 0;
    float best_scale = 0;

    for (int i = 0; i < td_group_size(format); i++) {
        shares[i] = (int32_t)(values[i] * unit);
    }
    for (int trial = 0; trial < TD_SCALE_TRIALS; trial++) {
        const int32_t place = -32 * td_zero_code(format) + 36 - 9 * trial; // in 32nds of a level
        int32_t products = 0;
        int32_t squares = 0;

        for (int i = 0; i < td_group_size(format); i++) {
            const int32_t level = td_nearest_level(format, shares[i] * place, TD_FRACTION_BITS + 5);

            products += level * shares[i];
            squares += level * level;
        }

        const float scale = (float)products / (float)squares;
        const float fit = scale * (float)products;
        best_scale = fit > best_fit ? scale : best_scale;
        best_fit = TD_MAX(fit, best_fit);
    }
    return best_scale / unit;
}

// Quantizes a group into its block, in a format without offsets. No value is beyond f16's range.
TD_SHARED_INLINE void td_quantize_group(td_weight_format format, void *block, int feature,
                                        const float *values)
{
    const float extreme = td_extreme_value(format, values);
    const float scale = td_widen_scale(
        td_narrow_scale(extreme == 0 ? 0 : td_search_scale(format, values, extreme)));
    const float unit = scale == 0 ? 0 : (1 << TD_FRACTION_BITS) / scale;
    int32_t levels[TD_LARGEST_GROUP];

    for (int i = 0; i < td_group_size(format); i++) {
        levels[i] = td_nearest_level(format, (int32_t)(values[i] * unit), TD_FRACTION_BITS);
    }
    td_put_group(format, block, feature, levels, scale, 0);
}

#endif
