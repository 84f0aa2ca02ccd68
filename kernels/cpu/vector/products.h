// The matrix products of vector.h.
#ifndef TD_CPU_VECTOR_PRODUCTS_H
#define TD_CPU_VECTOR_PRODUCTS_H

#include "kernels/cpu/vector/lanes.h"

// ---- Dot products: the lanes of a vector run along the depth ----

#define BLOCK_FEATURES 4
#define PREFETCH_BYTES 1024

// The features of a block are a quarter of the product apart. The weights are then read as four
// long streams, which memory serves faster than one.
INLINE void multiply_block(td_dtype dtype, const td_product *product, size_t feature, int row,
                           int rows)
{
    const size_t depth = (size_t)product->depth;
    const size_t apart = (size_t)product->features / BLOCK_FEATURES;
    const char *weights = (const char *)product->weights + feature * depth * size_of(dtype);
    const float *x = product->x + row * depth;
    vec sums[BLOCK_ROWS][BLOCK_FEATURES] = {0};

    for (size_t line = 0; line < depth; line += 16) {
        UNROLL
        for (size_t f = 0; f < BLOCK_FEATURES; f++) {
            __builtin_prefetch(weights + (f * apart * depth + line) * size_of(dtype) +
                               PREFETCH_BYTES);
        }
        UNROLL
        for (size_t i = 0; i < 16; i += LANES) {
            UNROLL
            for (size_t f = 0; f < BLOCK_FEATURES; f++) {
                const vec weight = load(dtype, weights, f * apart * depth + line + i);

                UNROLL
                for (int r = 0; r < rows; r++) {
                    sums[r][f] =
                        multiply_add(weight, load(TD_F32, x, r * depth + line + i), sums[r][f]);
                }
            }
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (size_t f = 0; f < BLOCK_FEATURES; f++) {
            product->out[(row + r) * product->out_stride + feature + f * apart] =
                sum_lanes(sums[r][f]);
        }
    }
}

INLINE void multiply_as(td_dtype dtype, const td_product *product)
{
    for (size_t feature = 0; feature < (size_t)product->features / BLOCK_FEATURES; feature++) {
        int row = 0;

        for (; row + BLOCK_ROWS <= product->rows; row += BLOCK_ROWS) {
            multiply_block(dtype, product, feature, row, BLOCK_ROWS);
        }
        for (; row + 2 <= product->rows; row += 2) {
            multiply_block(dtype, product, feature, row, 2);
        }
        if (row < product->rows) {
            multiply_block(dtype, product, feature, row, 1);
        }
    }
}

TARGET static void multiply(const td_product *product)
{
    FOR_DTYPE(product->dtype, multiply_as, product);
}

// ---- Outer products: the lanes run along a row of the result, so none are summed ----

#define PANEL ((size_t)2 * LANES)

// The sums of `rows` by `vectors` stay in registers. Each adds its terms in order, from zero.
INLINE void mix_tile(td_dtype dtype, const td_mixture *mixture, bool adds, size_t row, size_t rows,
                     size_t column, size_t vectors)
{
    const size_t stride = mixture->share_stride;
    const size_t size = (size_t)mixture->size;
    const size_t out_stride = mixture->out_stride;
    const float *shares = mixture->shares + row * stride;
    float *out = mixture->out + row * out_stride + column;
    vec sums[TILE_ROWS][4];

    UNROLL
    for (size_t i = 0; i < rows * vectors; i++) {
        sums[i / vectors][i % vectors] = (vec){0};
    }
    _Pragma("GCC unroll 2") for (size_t i = 0; i < (size_t)mixture->count; i++)
    {
        vec values[4];

        UNROLL
        for (size_t v = 0; v < vectors; v++) {
            values[v] = load(dtype, mixture->values, i * size + column + v * LANES);
        }
        UNROLL
        for (size_t r = 0; r < rows; r++) {
            const vec share = splat(shares[r * stride + i]);

            UNROLL
            for (size_t v = 0; v < vectors; v++) {
                sums[r][v] = multiply_add(share, values[v], sums[r][v]);
            }
        }
    }
    UNROLL
    for (size_t i = 0; i < rows * vectors; i++) {
        float *at = out + i / vectors * out_stride + i % vectors * LANES;
        vec sum = sums[i / vectors][i % vectors];

        if (adds) {
            sum += load(TD_F32, at, 0);
        }
        store(at, sum);
    }
}

INLINE void mix_rows(td_dtype dtype, const td_mixture *mixture, size_t row, size_t rows,
                     size_t vectors)
{
    const size_t size = (size_t)mixture->size;
    size_t column = 0;

    for (; column + vectors * LANES <= size; column += vectors * LANES) {
        mix_tile(dtype, mixture, true, row, rows, column, vectors);
    }
    for (; column < size; column += LANES) {
        mix_tile(dtype, mixture, true, row, rows, column, 1);
    }
}

INLINE void mix_as(td_dtype dtype, const td_mixture *mixture)
{
    const size_t rows = (size_t)mixture->rows;
    size_t row = 0;

    for (; row + TILE_ROWS <= rows; row += TILE_ROWS) {
        mix_rows(dtype, mixture, row, TILE_ROWS, 2);
    }
    for (; row + 2 <= rows; row += 2) {
        mix_rows(dtype, mixture, row, 2, 4);
    }
    if (row < rows) {
        mix_rows(dtype, mixture, row, 1, 4);
    }
}

TARGET static void mix(const td_mixture *mixture)
{
    FOR_DTYPE(mixture->dtype, mix_as, mixture);
}

// Widens `count` columns of the weights, from `first` on, into [features / PANEL, count, PANEL].
INLINE void pack_as(td_dtype dtype, float *panels, const td_product *product, size_t first,
                    size_t count)
{
    const size_t depth = (size_t)product->depth;

    for (size_t feature = 0; feature < (size_t)product->features; feature += LANES) {
        const char *weights =
            (const char *)product->weights + (feature * depth + first) * size_of(dtype);
        float *out = panels + feature / PANEL * PANEL * count + feature % PANEL;

        for (size_t k = 0; k < count; k += LANES) {
            vec square[LANES];

            UNROLL
            for (size_t f = 0; f < LANES; f++) {
                __builtin_prefetch(weights + ((f + LANES) * depth + k) * size_of(dtype));
                square[f] = load(dtype, weights, f * depth + k);
            }
            transpose(square);
            UNROLL
            for (size_t i = 0; i < LANES; i++) {
                store(out + (k + i) * PANEL, square[i]);
            }
        }
    }
}

// Some rows of x stay in the first cache while every panel passes them.
INLINE void multiply_panels(const td_product *product, const float *panels, size_t first,
                            size_t count, size_t row, size_t rows)
{
    for (size_t feature = 0; feature < (size_t)product->features; feature += PANEL) {
        const td_mixture panel = {
            .out = product->out + feature,
            .out_stride = product->out_stride,
            .shares = product->x + first,
            .share_stride = (size_t)product->depth,
            .values = panels + feature * count,
            .count = (int)count,
            .size = PANEL,
        };

        mix_tile(TD_F32, &panel, first > 0, row, rows, 0, 2);
    }
}

TARGET static void multiply_packed(const td_product *product, float *scratch)
{
    const size_t depth = (size_t)product->depth;
    const size_t rows = (size_t)product->rows;
    const size_t even_share = TD_DIVIDE_UP(depth, TD_DIVIDE_UP(depth, TD_PACKED_DEPTH));
    const size_t run = TD_ROUND_UP(even_share, 16);

    for (size_t first = 0; first < depth; first += run) {
        const size_t count = TD_MIN(run, depth - first);
        size_t row = 0;

        FOR_DTYPE(product->dtype, pack_as, scratch, product, first, count);
        for (; row + TILE_ROWS <= rows; row += TILE_ROWS) {
            multiply_panels(product, scratch, first, count, row, TILE_ROWS);
        }
        for (; row + 4 <= rows; row += 4) {
            multiply_panels(product, scratch, first, count, row, 4);
        }
        for (; row + 2 <= rows; row += 2) {
            multiply_panels(product, scratch, first, count, row, 2);
        }
        if (row < rows) {
            multiply_panels(product, scratch, first, count, row, 1);
        }
    }
}

#endif
