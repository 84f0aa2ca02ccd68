// Short blocks move as pieces of a constant size, and transposes as squares of registers.
#include "kernels/cpu/ops/copies.h"

#include <string.h>

#include "kernels/cpu/ops/vectorize.h"

#define LONGEST_BY_PIECES 512

// The last piece may overlap the one before it.
TD_INLINE void copy_by_pieces(const td_blocks all, bool has_places, int64_t piece)
{
    const int64_t last = all.length - piece;

    for (int64_t i = 0; i < all.count; i++) {
        const char *in = (const char *)all.in + (has_places ? all.places[i] : i) * all.in_step;
        char *out = (char *)all.out + i * all.out_step;

        for (int64_t at = 0; at < last; at += piece) {
            memcpy(out + at, in + at, (size_t)piece);
            if (piece < 32) {
                break; // such a block has two pieces at most
            }
        }
        memcpy(out + last, in + last, (size_t)piece);
    }
}

TD_INLINE void copy_whole(const td_blocks all, bool has_places, int64_t length)
{
#pragma GCC unroll 4
    for (int64_t i = 0; i < all.count; i++) {
        memcpy((char *)all.out + i * all.out_step,
               (const char *)all.in + (has_places ? all.places[i] : i) * all.in_step,
               (size_t)length);
    }
}

TD_INLINE void copy_by_length(const td_blocks all, bool has_places)
{
    if (all.length == 1 || all.length == 2 || all.length == 4 || all.length == 8) {
        TD_WITH_SIZE(all.length, copy_whole, all, has_places);
    } else if (all.length > LONGEST_BY_PIECES) {
        copy_whole(all, has_places, all.length);
    } else if (all.length >= 32) {
        copy_by_pieces(all, has_places, 32);
    } else if (all.length >= 16) {
        copy_by_pieces(all, has_places, 16);
    } else if (all.length >= 8) {
        copy_by_pieces(all, has_places, 8);
    } else if (all.length >= 4) {
        copy_by_pieces(all, has_places, 4);
    } else if (all.length >= 2) {
        copy_by_pieces(all, has_places, 2);
    }
}

void td_copy_blocks(const td_blocks *blocks)
{
    if (blocks->places) {
        copy_by_length(*blocks, true);
    } else {
        copy_by_length(*blocks, false);
    }
}

TD_INLINE void copy_elements(char *out, int64_t out_step, const char *in, int64_t in_step,
                             int64_t count, int64_t size)
{
    if (out_step == 1 && in_step == 2) { // which has vector instructions
        TD_SIMD
        for (int64_t i = 0; i < count; i++) {
            memcpy(out + i * size, in + 2 * i * size, (size_t)size);
        }
        return;
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < count; i++) {
        memcpy(out + i * out_step * size, in + i * in_step * size, (size_t)size);
    }
}

void td_copy_strided(void *out, int64_t out_step, const void *in, int64_t in_step, int64_t count,
                     size_t size)
{
    if (out_step == 1 && in_step == 1) {
        memcpy(out, in, count * size);
    } else {
        TD_WITH_SIZE(size, copy_elements, out, out_step, in, in_step, count);
    }
}

// ---- Transposes ----

#define LINE 16 // bytes, which every instruction set can shuffle

typedef uint8_t line __attribute__((vector_size(LINE)));
typedef uint16_t line_of_2 __attribute__((vector_size(LINE)));
typedef uint32_t line_of_4 __attribute__((vector_size(LINE)));
typedef uint64_t line_of_8 __attribute__((vector_size(LINE)));

#define SHUFFLE(type, ...) (line) __builtin_shufflevector((type)a, (type)b, __VA_ARGS__)

// The elements of the first halves of a and b, or of the second, in turns.
TD_INLINE line interleave(line a, line b, bool second, int64_t size)
{
    switch (size) {
    case 1:
        return second ? SHUFFLE(line, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31)
                      : SHUFFLE(line, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    case 2:
        return second ? SHUFFLE(line_of_2, 4, 12, 5, 13, 6, 14, 7, 15)
                      : SHUFFLE(line_of_2, 0, 8, 1, 9, 2, 10, 3, 11);
    case 4:
        return second ? SHUFFLE(line_of_4, 2, 6, 3, 7) : SHUFFLE(line_of_4, 0, 4, 1, 5);
    default:
        return second ? SHUFFLE(line_of_8, 1, 3) : SHUFFLE(line_of_8, 0, 2);
    }
}

// Each round interleaves the first half of the lines with the second.
TD_INLINE void turn_square(const td_turn tile, int64_t row, int64_t column, int64_t size)
{
    const int side = LINE / (int)size;
    const int rounds = __builtin_ctz((unsigned)side);
    const char *in = (const char *)tile.in + (row * tile.in_stride + column) * size;
    char *out = (char *)tile.out + (column * tile.out_stride + row) * size;
    line lines[5][LINE]; // before each round, and after the last

#pragma GCC unroll 16
    for (int i = 0; i < side; i++) {
        memcpy(&lines[0][i], in + i * tile.in_stride * size, LINE);
    }
#pragma GCC unroll 64
    for (int i = 0; i < rounds * side; i++) {
        const line *pair = &lines[i / side][i % side / 2];

        lines[i / side + 1][i % side] = interleave(pair[0], pair[side / 2], i % 2, size);
    }
#pragma GCC unroll 16
    for (int i = 0; i < side; i++) {
        memcpy(out + i * tile.out_stride * size, &lines[rounds][i], LINE);
    }
}

// The last square along each side may overlap the one before it.
TD_INLINE void turn_squares(const td_turn tile, int64_t size)
{
    const int64_t side = LINE / size;

    for (int64_t column = 0; column < tile.columns; column += side) {
        for (int64_t row = 0; row < tile.rows; row += side) {
            turn_square(tile, TD_MIN(row, tile.rows - side), TD_MIN(column, tile.columns - side),
                        size);
        }
    }
}

void td_transpose_tile(const td_turn *tile)
{
    const int64_t size = (int64_t)tile->size;
    const char *in = tile->in;
    char *out = tile->out;

    if (TD_MIN(tile->rows, tile->columns) * size >= LINE) {
        TD_WITH_SIZE(size, turn_squares, *tile);
    } else if (tile->rows < tile->columns) {
        for (int64_t row = 0; row < tile->rows; row++) {
            td_copy_strided(out + row * size, tile->out_stride, in + row * tile->in_stride * size,
                            1, tile->columns, tile->size);
        }
    } else {
        for (int64_t column = 0; column < tile->columns; column++) {
            td_copy_strided(out + column * tile->out_stride * size, 1, in + column * size,
                            tile->in_stride, tile->rows, tile->size);
        }
    }
}
