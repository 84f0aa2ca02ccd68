// How Hopper's warpgroups keep to the order of depth_split.cuh.
#ifndef TD_CUDA_SHARE_WALK_CUH
#define TD_CUDA_SHARE_WALK_CUH

#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/step/products/depth_split.cuh"

constexpr int BOX_CHUNKS = hopper::DEPTH / CHUNK;

static_assert(BOX_CHUNKS == STREAMED_RUN, "a run that is dealt is one box");
static_assert((TRADED_SHALLOW | DEEP | DEEPEST) % BOX_CHUNKS == 0, "any other is whole boxes");

// Goes through the boxes of the depth, share by share.
struct box_walk {
    int boxes;
    int stride;
    int first; // of the share, if runs are dealt
    int box;

    __device__ box_walk(const depth_split &split, int share)
        : boxes(split.chunks / BOX_CHUNKS), stride(split.is_dealt() ? split.shares : 1),
          first(share * split.run / BOX_CHUNKS), box(first)
    {
    }

    __device__ int next()
    {
        const int given = box;

        box = box + stride < boxes ? box + stride : ++first;
        return given;
    }
};

// The boxes of each share, with no division on the way.
struct share_sizes {
    int run;
    int whole; // in the rounds that all shares have a run in
    int rest;  // the boxes after those rounds

    share_sizes() = default;

    explicit share_sizes(const depth_split &split)
        : run(split.run / BOX_CHUNKS), whole(split.chunks / (split.run * split.shares) * run),
          rest(split.chunks / BOX_CHUNKS - whole * split.shares)
    {
    }

    __host__ __device__ int before(int share) const
    {
        return share * whole + TD_MIN(share * run, rest);
    }

    __host__ __device__ int of(int share) const
    {
        return before(share + 1) - before(share);
    }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

template <int FRAGMENTS>
__device__ inline void add_share(float (&total)[FRAGMENTS][4], const float (&share)[FRAGMENTS][4])
{
#pragma unroll
    for (int i = 0; i < 4 * FRAGMENTS; i++) {
        total[i / 4][i % 4] += share[i / 4][i % 4];
    }
}

template <int FRAGMENTS>
__device__ inline void clear(float (&sums)[FRAGMENTS][4])
{
#pragma unroll
    for (int i = 0; i < 4 * FRAGMENTS; i++) {
        sums[i / 4][i % 4] = 0;
    }
}

// Starts to multiply a box. The sums begin anew unless it `adds`.
template <typename T, int FRAGMENTS>
__device__ inline void start_box(float (&sums)[FRAGMENTS][4], hopper::box_operands box, bool adds)
{
    wgmma::begin();
#pragma unroll
    for (int k = 0; k < hopper::DEPTH / 16; k++) {
        wgmma::multiply<T, 8 * FRAGMENTS>(sums, box.left + 2 * k, box.right + 2 * k, adds || k > 0);
    }
    wgmma::commit();
}

// Sums the shares [first, end), and calls `take(share, sums)` for each. `enter()` waits for the
// next box of the walk, and `leave()` gives up the oldest.
template <typename T, int FEATURES, typename Enter, typename Leave, typename Take>
__device__ inline void multiply_shares(share_sizes sizes, int first, int end, Enter enter,
                                       Leave leave, Take take)
{
    float sums[FEATURES / 8][4];

#pragma unroll 1
    for (int share = first; share < end; share++) {
        start_box<T>(sums, enter(), false);
#pragma unroll 1
        for (int left = sizes.of(share) - 1; left > 0; left--) {
            start_box<T>(sums, enter(), true);
            wgmma::wait<1>();
            leave();
        }
        wgmma::wait();
        pin(sums);
        leave();
        take(share, sums);
    }
}

#endif

#endif
