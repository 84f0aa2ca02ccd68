// A scatter of many indices into one long line of single units.
#ifndef TD_CUDA_MOVEMENT_BUCKETS_CUH
#define TD_CUDA_MOVEMENT_BUCKETS_CUH

#include "kernels/cuda/movement/copy.cuh"
#include "kernels/cuda/movement/indices.cuh"

bool suits_buckets(const copy_extent &extent, const index_list &indices);

td_status scatter_by_buckets(td_op_call *call, const copy_extent &extent, const index_list &indices,
                             td_error *error);

#endif
