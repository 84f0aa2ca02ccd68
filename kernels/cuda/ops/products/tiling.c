#include "kernels/cuda/ops/products/tiling.h"

#define LONGEST_SIDE (1 << 24)
#define FEW_ROWS 16
#define SMALL_SIDE 128
#define MOST_PIECES 4 // along a side of a tile

// ---- Which kernel ----
//
// The limits are where the kernels draw level on an H200. Work counts multiplications.

static bool can_take(const td_matmul *product)
{
    const td_dtype out = product->out.dtype;

    return product->dtype != TD_F64 && (out == product->dtype || out == TD_F32) &&
           (product->bias.dtype == TD_DTYPE_NONE || product->bias.dtype == out) &&
           product->batch.rank <= TD_TILE_BATCH_RANK &&
           TD_MAX(TD_MAX(product->rows, product->columns), product->depth) <= LONGEST_SIDE &&
           td_batch_count(&product->batch) * product->rows * product->columns <=
               INT32_MAX / TD_TILE_SPLITS;
}

static double work_of(const td_matmul *product, int unit)
{
    const int64_t rows = TD_ROUND_UP(product->rows, unit);
    const int64_t columns = TD_ROUND_UP(product->columns, unit);
    const int64_t depth = TD_ROUND_UP(product->depth, unit);

    return (double)(rows * columns) * (double)depth;
}

static bool suits_dots(const td_matmul *product)
{
    const double work = work_of(product, 1);

    return product->out.dtype == product->dtype && !product->activates && !product->accumulates &&
           product->depth <= 16 &&
           TD_MAX(product->a.column_stride, product->b.row_stride) <= LONGEST_SIDE &&
           (work <= 1024 || work * (double)td_batch_count(&product->batch) <= 0x1p19);
}

static bool suits_tiles(const td_matmul *product, bool takes_two_passes)
{
    const double count = (double)td_batch_count(&product->batch);
    const int64_t size = (int64_t)td_dtype_size(product->dtype);
    const double allowance = takes_two_passes ? 2 : 1;

    // Only then does cuBLASLt have its fast kernels for tensor cores.
    const bool is_ideal = size == 2 && (product->depth | product->columns) % 8 == 0;

    if (td_is_transposed(&product->a)) {
        return false;
    }
    if (product->rows <= FEW_ROWS) {
        const double bytes = count * (double)(product->depth * product->columns * size);
        const double most = product->rows == 1 ? 0x1p22 : is_ideal ? 0x1p23 : 0x1p25;

        // cuBLASLt does not split the depth of a batch.
        return bytes < allowance * most || (count > 1 && product->columns <= SMALL_SIDE);
    }
    if (count > 1 &&
        TD_MAX(TD_MAX(product->rows, product->columns), product->depth) <= SMALL_SIDE &&
        (takes_two_passes || (size == 2 && !is_ideal) || work_of(product, 1) < 0x1p14)) {
        return true;
    }
    return (takes_two_passes || !is_ideal) &&
           count * work_of(product, TD_PIECE_SIDE) < allowance * (size == 2 ? 0x1p26 : 0x1p25);
}

// ---- Tiling ----

static int64_t tiles_of(const td_matmul *product, const td_tiling *tiling)
{
    return td_batch_count(&product->batch) *
           TD_DIVIDE_UP(product->rows, (int64_t)tiling->row_pieces * TD_PIECE_SIDE) *
           TD_DIVIDE_UP(product->columns, (int64_t)tiling->column_pieces * TD_PIECE_SIDE);
}

// Tiles grow for as long as there are more of them than `enough`.
static void choose_tile(td_tiling *tiling, const td_matmul *product, int enough)
{
    while (tiling->row_pieces * tiling->column_pieces < TD_TILE_WARPS &&
           tiles_of(product, tiling) > enough) {
        const bool has_more_rows = product->rows > (int64_t)tiling->row_pieces * TD_PIECE_SIDE;
        const bool has_more_columns =
            product->columns > (int64_t)tiling->column_pieces * TD_PIECE_SIDE;
        const bool widens =
            has_more_columns && (!has_more_rows || tiling->column_pieces <= tiling->row_pieces);
        int *pieces = widens ? &tiling->column_pieces : &tiling->row_pieces;

        if (!(widens || has_more_rows) || *pieces == MOST_PIECES) {
            return;
        }
        *pieces *= 2;
    }
}

// `step` is the depth that a warp multiplies in about the same time in any dtype. Long splits go up
// to three to a multiprocessor, so that one multiplies while the others wait for memory.
static int splits_for(const td_cuda_lane *lane, int64_t tiles, int64_t depth, int64_t step)
{
    int splits = 1;

    while (lane->dependent_launch && splits < TD_TILE_SPLITS && depth > 20 * step &&
           depth / splits > 12 * step &&
           2 * tiles * splits <= (depth / splits > 48 * step ? 3L : 1L) * lane->multiprocessors) {
        splits *= 2;
    }
    return splits;
}

// One stage takes a block's whole depth if `bytes` of shared memory hold it.
static int chunk_for(const td_tiling *tiling, const td_matmul *product, int bytes)
{
    const int64_t rows = TD_MIN(product->rows, (int64_t)tiling->row_pieces * TD_PIECE_SIDE);
    const int64_t columns =
        TD_MIN(TD_ROUND_UP(product->columns, 16), (int64_t)tiling->column_pieces * TD_PIECE_SIDE);
    const int64_t depth = TD_ROUND_UP(TD_DIVIDE_UP(product->depth, tiling->splits), 16);
    const int64_t spare = td_is_transposed(&product->b) ? 0 : 16;
    const int64_t room =
        bytes / ((rows + columns) * (int64_t)td_dtype_size(product->dtype) + spare);
    const int64_t most = depth <= room ? depth : TD_MAX(room / TD_TILE_STAGES / 16 * 16, 16);

    return (int)TD_ROUND_UP(TD_DIVIDE_UP(depth, TD_DIVIDE_UP(depth, most)), 16);
}

static td_tiling tiling_for(const td_cuda_lane *lane, const td_matmul *product)
{
    const int64_t step = product->dtype == TD_F32 ? 8 : 16;
    td_tiling tiling = {.row_pieces = 1, .column_pieces = 1, .parts = 1};

    choose_tile(&tiling, product, lane->multiprocessors);
    tiling.splits = splits_for(lane, tiles_of(product, &tiling), product->depth, step);

    const int pieces = tiling.row_pieces * tiling.column_pieces;
    const int64_t blocks = tiles_of(product, &tiling) * tiling.splits;
    const bool are_few = blocks <= 2L * lane->multiprocessors;
    while (pieces * tiling.parts < TD_TILE_WARPS &&
           product->depth / tiling.splits > (are_few ? 4 : 16) * step * tiling.parts) {
        tiling.parts *= 2;
    }
    tiling.warps = are_few ? TD_TILE_WARPS : pieces * tiling.parts;
    tiling.chunk =
        chunk_for(&tiling, product, blocks <= lane->multiprocessors ? 84 << 10 : 64 << 10);
    return tiling;
}

bool td_cuda_multiply_own(const td_cuda_lane *lane, const td_matmul *product, bool takes_two_passes)
{
    if (!can_take(product)) {
        return false;
    }
    if (suits_dots(product)) {
        td_cuda_multiply_dots(lane, product);
        return true;
    }
    if (suits_tiles(product, takes_two_passes)) {
        td_cuda_multiply_tiles(lane, product, tiling_for(lane, product));
        return true;
    }
    return false;
}
