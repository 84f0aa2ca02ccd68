// Which products our own kernels take from cuBLASLt, and how they are cut into tiles.
#ifndef TD_CUDA_OPS_PRODUCTS_TILING_H
#define TD_CUDA_OPS_PRODUCTS_TILING_H

#include "kernels/cuda/ops/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

#define TD_PIECE_SIDE 32 // of what a warp multiplies
#define TD_TILE_WARPS 8  // at most
#define TD_TILE_STAGES 3
#define TD_TILE_SPLITS 8 // at most
#define TD_TILE_BATCH_RANK 3

// All but the last are powers of two.
typedef struct {
    int row_pieces; // of a block's tile
    int column_pieces;
    int parts;  // warps that share a piece's depth
    int splits; // blocks of a cluster that share a tile's depth
    int warps;  // of a block. Those without a piece only copy and store
    int chunk;  // the depth of a stage: a multiple of 16
} td_tiling;

// The operands have the product's dtype, and no side is empty. It returns false, and launches
// nothing, for a product that our kernels cannot take or that cuBLASLt runs faster.
// `takes_two_passes` says that cuBLASLt would need a second kernel for the epilogue.
bool td_cuda_multiply_own(const td_cuda_lane *lane, const td_matmul *product,
                          bool takes_two_passes);

void td_cuda_multiply_dots(const td_cuda_lane *lane, const td_matmul *product);
void td_cuda_multiply_tiles(const td_cuda_lane *lane, const td_matmul *product, td_tiling tiling);

#ifdef __cplusplus
}
#endif

#endif
