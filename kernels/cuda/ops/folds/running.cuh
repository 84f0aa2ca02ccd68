// What the scans of rows and of columns share: running totals over lanes and warps.
#ifndef TD_CUDA_OPS_FOLDS_RUNNING_CUH
#define TD_CUDA_OPS_FOLDS_RUNNING_CUH

#include "kernels/cuda/ops/folds/folders.cuh"
#include "kernels/cuda/ops/folds/places.cuh"

template <typename Total>
struct running {
    Total before; // of the lower levels
    Total total;  // of all
};

// Over the lanes whose numbers differ in the bits from `low` up to `high`.
template <typename Folder, typename Total, int Count>
__device__ inline void scan_lanes(running<Total> (&scans)[Count], int low, int high)
{
#pragma unroll 1
    for (int bit = low; bit < min(high, WARP); bit *= 2) {
#pragma unroll
        for (running<Total> &scan : scans) {
            const Total other = of_other_lane(scan.total, bit);

            scan.before = threadIdx.x & bit ? Folder::merge(other, scan.before) : scan.before;
            scan.total = Folder::merge(scan.total, other);
        }
    }
}

// Over `count` warps' totals, which are `step` apart.
template <typename Folder, typename Total>
__device__ inline running<Total> scan_warps(const Total *totals, int step, int count, int own)
{
    running<Total> scan = {Folder::empty(), Folder::empty()};

#pragma unroll 4
    for (int warp = 0; warp < count; warp++) {
        scan.before = warp == own ? scan.total : scan.before;
        scan.total = Folder::merge(scan.total, totals[warp * step]);
    }
    return scan;
}

// The hardware rounds once, as `convert` does in more steps.
template <typename Out, typename Total>
__device__ inline Out rounded(Total total)
{
    if constexpr (std::is_same_v<Out, half>) {
        return __double2half(total);
#if __CUDA_ARCH__ >= 900
    } else if constexpr (std::is_same_v<Out, nv_bfloat16>) {
        return __double2bfloat16(total);
#endif
    } else {
        return convert<Out>(total);
    }
}

#endif
