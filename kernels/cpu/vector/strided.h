// The products of vector.h whose operands lie wherever a client's tensors have them.
#ifndef TD_CPU_VECTOR_STRIDED_H
#define TD_CPU_VECTOR_STRIDED_H

#include "kernels/cpu/vector/products.h"

// All rows pass `vectors` of b's columns, which meanwhile stay in the first cache. Only
// few rows read a 16-bit b in place, so that needs no tile of the full height.
INLINE void add_columns(td_dtype dtype, const td_mixture *all, size_t column, size_t vectors)
{
    const size_t rows = (size_t)all->rows;
    size_t row = 0;

    for (; dtype == TD_F32 && vectors <= 2 && row + TILE_ROWS <= rows; row += TILE_ROWS) {
        mix_tile(dtype, all, true, row, TILE_ROWS, column, vectors);
    }
    for (; vectors <= 2 && row + 4 <= rows; row += 4) {
        mix_tile(dtype, all, true, row, 4, column, vectors);
    }
    for (; row + 2 <= rows; row += 2) {
        mix_tile(dtype, all, true, row, 2, column, vectors);
    }
    if (row < rows) {
        mix_tile(dtype, all, true, row, 1, column, vectors);
    }
}

INLINE void add_product_as(td_dtype dtype, const td_strided_product *product)
{
    const size_t columns = (size_t)product->columns;
    const td_mixture all = {product->out,      product->out_stride, product->a,
                            product->a_stride, product->b,          dtype,
                            product->rows,     product->depth,      (int)product->b_stride};
    size_t column = 0;

    for (; product->rows < 4 && column + 2 * PANEL <= columns; column += 2 * PANEL) {
        add_columns(dtype, &all, column, 4);
    }
    for (; column + PANEL <= columns; column += PANEL) {
        add_columns(dtype, &all, column, 2);
    }
    if (PANEL > 16 && column < columns) {
        add_columns(dtype, &all, column, 1);
    }
}

TARGET static void add_product(const td_strided_product *product)
{
    FOR_DTYPE(product->dtype, add_product_as, product);
}

// Of `rows` rows of a with four of b, which are `apart`, or with one.
INLINE void add_dot_block(td_dtype dtype, const td_strided_product *product, size_t row,
                          size_t rows, size_t column, size_t columns, size_t apart)
{
    const float *a = product->a + row * product->a_stride;
    vec sums[BLOCK_ROWS][BLOCK_FEATURES] = {0};

    for (size_t i = 0; i < (size_t)product->depth; i += LANES) {
        UNROLL
        for (size_t c = 0; c < columns; c++) {
            const vec b = load(dtype, product->b, (column + c * apart) * product->b_stride + i);

            UNROLL
            for (size_t r = 0; r < rows; r++) {
                sums[r][c] =
                    multiply_add(b, load(TD_F32, a, r * product->a_stride + i), sums[r][c]);
            }
        }
    }
    UNROLL
    for (size_t i = 0; i < rows * columns; i++) {
        product->out[(row + i / columns) * product->out_stride + column + i % columns * apart] +=
            sum_lanes(sums[i / columns][i % columns]);
    }
}

INLINE void add_dot_rows(td_dtype dtype, const td_strided_product *product, size_t column,
                         size_t columns, size_t apart)
{
    const size_t rows = (size_t)product->rows;
    size_t row = 0;

    for (; row + BLOCK_ROWS <= rows; row += BLOCK_ROWS) {
        add_dot_block(dtype, product, row, BLOCK_ROWS, column, columns, apart);
    }
    for (; row + 2 <= rows; row += 2) {
        add_dot_block(dtype, product, row, 2, column, columns, apart);
    }
    if (row < rows) {
        add_dot_block(dtype, product, row, 1, column, columns, apart);
    }
}

// As in multiply_block, b is read as four long streams.
INLINE void add_dot_products_as(td_dtype dtype, const td_strided_product *product)
{
    const size_t apart = (size_t)product->columns / BLOCK_FEATURES;

    for (size_t column = 0; column < apart; column++) {
        add_dot_rows(dtype, product, column, BLOCK_FEATURES, apart);
    }
    for (size_t column = apart * BLOCK_FEATURES; column < (size_t)product->columns; column++) {
        add_dot_rows(dtype, product, column, 1, 0);
    }
}

TARGET static void add_dot_products(const td_strided_product *product)
{
    FOR_DTYPE(product->dtype, add_dot_products_as, product);
}

#endif
