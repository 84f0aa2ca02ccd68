// The loops of vector.h over quantized matrices.
//
// The product multiplies integers: codes by inputs that are rounded to 16 bits, with a scale for
// each group. One instruction then takes twice the terms that it would in f32.
#ifndef TD_CPU_VECTOR_QUANTIZED_H
#define TD_CPU_VECTOR_QUANTIZED_H

#include "kernels/cpu/vector/lanes.h"

// These call `function` with the format as a constant, so that each gets a loop of its own.
#define FOR_SEARCHED_FORMAT(format, function, ...)                                                 \
    ((format) == TD_INT4_32 ? function(TD_INT4_32, __VA_ARGS__) : function(TD_INT8_64, __VA_ARGS__))

#define FOR_FORMAT(format, function, ...)                                                          \
    ((format) == TD_INT4_32_OFFSET   ? function(TD_INT4_32_OFFSET, __VA_ARGS__)                    \
     : (format) == TD_INT8_32        ? function(TD_INT8_32, __VA_ARGS__)                           \
     : (format) == TD_INT8_16_OFFSET ? function(TD_INT8_16_OFFSET, __VA_ARGS__)                    \
                                     : FOR_SEARCHED_FORMAT(format, function, __VA_ARGS__))

// ---- Writing and reading a row ----

INLINE void quantize_as(td_weight_format format, td_quantized_row out, const float *values,
                        int count)
{
    for (int i = 0; i < count; i += td_group_size(format)) {
        td_quantize_group(format, out.blocks + td_tile_bytes(format, i), out.feature, values + i);
    }
}

TARGET static void quantize(td_quantized_row out, const float *values, int count)
{
    FOR_SEARCHED_FORMAT(out.format, quantize_as, out, values, count);
}

INLINE void repack_as(td_weight_format format, td_quantized_row out, const td_levels *in, int count)
{
    for (int i = 0; i < count; i += td_group_size(format)) {
        td_put_group(format, out.blocks + td_tile_bytes(format, i), out.feature, in->levels + i,
                     in->scales[i / TD_LEVELS_PER_SCALE], in->offsets[i / TD_LEVELS_PER_SCALE]);
    }
}

TARGET static void repack(td_quantized_row out, const td_levels *in, int count)
{
    FOR_FORMAT(out.format, repack_as, out, in, count);
}

INLINE void dequantize_as(td_weight_format format, float *out, td_weight matrix, int row)
{
    matrix.format = format;
    for (int column = 0; column < matrix.columns; column++) {
        out[column] = td_quantized_value(matrix, row, column);
    }
}

TARGET static void dequantize(float *out, td_weight matrix, int row)
{
    FOR_FORMAT(matrix.format, dequantize_as, out, matrix, row);
}

// ---- Rounding the inputs ----

// A rounded row is one of these for each group, with the group's 16-bit levels after it.
typedef struct {
    float scale;
    float sum;          // of the values, which the weights' offset multiplies
    int32_t correction; // cancels the weights' zero code
    int16_t levels[];
} rounded_group;

INLINE size_t rounded_bytes(td_weight_format format)
{
    return sizeof(rounded_group) + td_group_size(format) * sizeof(int16_t);
}

// An input that is not finite gives such a scale, and so such a product.
INLINE void round_group(td_weight_format format, rounded_group *restrict out,
                        const float *restrict x)
{
    int32_t largest = 0; // as bits, in which NaN is above infinity
    int32_t sum = 0;

    for (int i = 0; i < td_group_size(format); i++) {
        largest = TD_MAX(largest, (int32_t)(td_float_bits(x[i]) & INT32_MAX));
    }

    const float scale = td_bits_float((uint32_t)largest) / INT16_MAX;
    const float unit = scale < 0x1p-100f ? 0 : 1 / scale;
    for (int i = 0; i < td_group_size(format); i++) {
        // Next to 1.5 * 2^23, a float's low bits are the nearest integer.
        out->levels[i] = (int16_t)td_float_bits(x[i] * unit + 0x1.8p23f);
        sum += out->levels[i];
    }
    out->scale = scale;
    out->sum = scale * (float)sum;
    out->correction = -td_zero_code(format) * sum;
}

INLINE void round_inputs_as(td_weight_format format, char *out, const float *x, int depth)
{
    for (int i = 0; i < depth; i += td_group_size(format), out += rounded_bytes(format)) {
        round_group(format, (rounded_group *)out, x + i);
    }
}

TARGET static void round_inputs(float *out, const float *x, td_weight_format format, int depth)
{
    FOR_FORMAT(format, round_inputs_as, (char *)out, x, depth);
}

// ---- The product: the lanes run along the features, so none are summed ----

#define TILE_VECTORS (TD_TILE_FEATURES / LANES)
#define MOST_TILES 2
#define TILE_PREFETCH_BYTES 4096

typedef uint16_t code_pairs __attribute__((vector_size(sizeof(vec))));

// The part of a product whose sums stay in registers. Its tiles are `apart` features apart.
typedef struct {
    int feature;
    int apart;
    int tiles;
    int row;
    int rows;
} product_part;

typedef vec part_sums[QUANTIZED_ROWS][MOST_TILES * TILE_VECTORS];

// The codes of two neighbouring columns, for vector `v` of a block's features.
INLINE ints load_code_pairs(td_weight_format format, const char *block, int v, int pair)
{
    const int per_word = 16 / td_code_bits(format);
    const uint16_t mask = (uint16_t)(2 * td_zero_code(format) - 1);
    const code_pairs codes =
        (code_pairs)load(TD_F32, block, pair / per_word * TD_TILE_FEATURES + v * LANES);

    if (v == 0 && pair % per_word == 0) {
        __builtin_prefetch(block + pair / per_word * 64 + TILE_PREFETCH_BYTES);
    }
    if (v == 0 && pair == 1) {
        __builtin_prefetch(block + td_scales_start(format) + TILE_PREFETCH_BYTES);
    }
    return (ints)(codes >> td_code_shift(format, pair % per_word * 2) & mask);
}

// Adds the terms of one group.
INLINE void add_group(td_weight_format format, part_sums sums, product_part part,
                      const char *const blocks[], const rounded_group *const inputs[])
{
    const int vectors = part.tiles * TILE_VECTORS;
    ints totals[QUANTIZED_ROWS][MOST_TILES * TILE_VECTORS];

    UNROLL
    for (int i = 0; i < part.rows * vectors; i++) {
        totals[i / vectors][i % vectors] = (ints){0} + inputs[i / vectors]->correction;
    }
    UNROLL
    for (int pair = 0; pair < td_group_size(format) / 2; pair++) {
        UNROLL
        for (int i = 0; i < part.rows * vectors; i++) {
            const int r = i / vectors;
            const int v = i % vectors;
            int32_t levels;

            memcpy(&levels, &inputs[r]->levels[2 * pair], sizeof levels);
            totals[r][v] = add_pair_products(
                load_code_pairs(format, blocks[v / TILE_VECTORS], v % TILE_VECTORS, pair),
                (ints){0} + levels, totals[r][v]);
        }
    }
    UNROLL
    for (int i = 0; i < part.rows * vectors; i++) {
        const int r = i / vectors;
        const int v = i % vectors;
        const char *scales = blocks[v / TILE_VECTORS] + td_scales_start(format);
        const int first = v % TILE_VECTORS * LANES;

        sums[r][v] = multiply_add(__builtin_convertvector(totals[r][v], vec),
                                  load(TD_F16, scales, first) * inputs[r]->scale, sums[r][v]);
        if (td_has_offsets(format)) {
            sums[r][v] = multiply_add(load(TD_F16, scales, TD_TILE_FEATURES + first),
                                      splat(inputs[r]->sum), sums[r][v]);
        }
    }
}

INLINE void multiply_part(td_weight_format format, const td_product *product, product_part part)
{
    const size_t depth = (size_t)product->depth;
    const size_t apart = td_block_start(format, product->depth, part.apart, 0);
    const char *block =
        (const char *)product->weights + td_block_start(format, product->depth, part.feature, 0);
    const char *x = (const char *)(product->x + part.row * depth);
    const int vectors = part.tiles * TILE_VECTORS;
    part_sums sums;

    UNROLL
    for (int i = 0; i < part.rows * vectors; i++) {
        sums[i / vectors][i % vectors] = (vec){0};
    }
    for (size_t column = 0; column < depth; column += td_group_size(format)) {
        const char *blocks[MOST_TILES];
        const rounded_group *inputs[QUANTIZED_ROWS];

        UNROLL
        for (int t = 0; t < part.tiles; t++) {
            blocks[t] = block + t * apart;
        }
        UNROLL
        for (int r = 0; r < part.rows; r++) {
            inputs[r] = (const rounded_group *)(x + r * depth * sizeof(float));
        }
        add_group(format, sums, part, blocks, inputs);
        block += td_block_bytes(format);
        x += rounded_bytes(format);
    }
    UNROLL
    for (int i = 0; i < part.rows * vectors; i++) {
        const int v = i % vectors;

        store(product->out + (part.row + i / vectors) * product->out_stride + part.feature +
                  v / TILE_VECTORS * part.apart + v % TILE_VECTORS * LANES,
              sums[i / vectors][v]);
    }
}

// One row is bound by memory, which serves two long streams faster than one.
INLINE void multiply_quantized_as(td_weight_format format, const td_product *product)
{
    const int apart = product->features / MOST_TILES;

    for (int feature = 0; feature < apart; feature += TD_TILE_FEATURES) {
        const int even_rows = product->rows - product->rows % 2;

        if (even_rows < product->rows) {
            multiply_part(format, product,
                          (product_part){feature, apart, MOST_TILES, even_rows, 1});
        }
        for (int own = feature; own < product->features; own += apart) {
            int row = 0;

            for (; row + QUANTIZED_ROWS <= even_rows; row += QUANTIZED_ROWS) {
                multiply_part(format, product, (product_part){own, 0, 1, row, QUANTIZED_ROWS});
            }
            for (; row < even_rows; row += 2) {
                multiply_part(format, product, (product_part){own, 0, 1, row, 2});
            }
        }
    }
}

TARGET static void multiply_quantized(const td_product *product)
{
    FOR_FORMAT(product->format, multiply_quantized_as, product);
}

#endif
