// Moves images from one order of their elements to another.
#include "kernels/cuda/images/bundles.cuh"
#include "kernels/cuda/step/sink.cuh"
#include "kernels/ops/matrix.h"

namespace
{

// The most bundles, up to `limit`, that divide those of a pixel.
int abreast_for(const bundles &view, int limit)
{
    return int(TD_MIN(view.per_pixel & -view.per_pixel, limit));
}

// Only the first of some moves waits for the work before them. The others wait as they end, so that
// the end of the last implies the end of all.
struct ordering {
    bool is_first;

    __device__ void begin() const
    {
        if (is_first) {
            wait_for_previous_kernel();
        }
        release_next_kernel();
    }

    __device__ void end() const
    {
        if (blockIdx.x == gridDim.x - 1) {
            wait_for_previous_kernel();
        }
    }
};

// ---- Any views ----

struct finishing {
    bundles bias;
    bool activates;
    td_activation activation;

    template <typename Value>
    __device__ void apply(Value (&values)[TD_BUNDLE], int64_t channel) const
    {
        if (bias.dtype != TD_DTYPE_NONE) {
            Value added[TD_BUNDLE];

            bias.load(added, {0, channel, 0});
#pragma unroll
            for (int i = 0; i < TD_BUNDLE; i++) {
                values[i] += added[i];
            }
        }
#pragma unroll
        for (int i = 0; i < TD_BUNDLE && activates; i++) {
            if constexpr (std::is_same_v<Value, float>) {
                values[i] = activate(values[i], activation);
            } else {
                values[i] = td_activate_f64(values[i], activation);
            }
        }
    }
};

template <typename Value>
__global__ void move_bundles(bundles out, bundles in, finishing finish, int64_t abreast,
                             ordering order)
{
    order.begin();
    for (int64_t i = thread_index(); i < out.count(); i += thread_count()) {
        const bundle_place place = out.place_of(i, abreast);
        Value values[TD_BUNDLE] = {};

        if (place.image < in.images && place.channel < in.channels && place.pixel < in.pixels) {
            in.load(values, place);
            finish.apply(values, place.channel);
        }
        out.store(place, values);
    }
    order.end();
}

// ---- Between planar and interleaved, in 16 bits ----

constexpr size_t LARGE_BYTES = 16 << 20; // beyond which a batch and its copy leave the cache

// A thread turns a bundle of N pixels in its registers. Neighbouring threads take 1 << `shift`
// bundles of those pixels, and then the next pixels.
struct turn_job {
    bundles planar;
    bundles interleaved;
    unsigned count;
    unsigned shift;
    unsigned runs;  // in a plane
    unsigned bands; // of that many bundles, in a pixel
    ordering order;
};

template <int N, bool TO_PLANAR>
__global__ void turn_runs(const __grid_constant__ turn_job job)
{
    using run = packet<uint16_t, N>;
    using bundle = packet<uint16_t, TD_BUNDLE>;

    const auto &[planar, interleaved, count, shift, runs, bands, order] = job;
    const unsigned index = blockIdx.x * BUNDLE_THREADS + threadIdx.x;
    const unsigned band = (index >> shift) / runs;
    const bundle_place place = {band / bands,
                                ((band % bands << shift) + index % (1u << shift)) * TD_BUNDLE,
                                (index >> shift) % runs * N};
    uint16_t *lines = static_cast<uint16_t *>(planar.data) + planar.offset_of(place);
    uint16_t *pixels = static_cast<uint16_t *>(interleaved.data) + interleaved.offset_of(place);
    const int present = int(TD_MIN(planar.channels - place.channel, TD_BUNDLE));
    run by_channel[TD_BUNDLE] = {};
    bundle by_pixel[N];

    order.begin();
    if (index >= count) {
        return;
    }
#pragma unroll
    for (int i = 0; i < TD_BUNDLE; i++) {
        if (TO_PLANAR && i < N) {
            by_pixel[i] = *reinterpret_cast<const bundle *>(pixels + i * interleaved.pixel_stride);
        } else if (!TO_PLANAR && i < present) {
            by_channel[i] = *reinterpret_cast<const run *>(lines + i * planar.channel_stride);
        }
    }
#pragma unroll
    for (int i = 0; i < TD_BUNDLE * N; i++) {
        uint16_t &in_run = by_channel[i / N].values[i % N];
        uint16_t &in_bundle = by_pixel[i % N].values[i / N];

        (TO_PLANAR ? in_run : in_bundle) = TO_PLANAR ? in_bundle : in_run;
    }
#pragma unroll
    for (int i = 0; i < TD_BUNDLE; i++) {
        if (TO_PLANAR && i < present) {
            store_whole(lines + i * planar.channel_stride, by_channel[i]);
        } else if (!TO_PLANAR && i < N) {
            store_whole(pixels + i * interleaved.pixel_stride, by_pixel[i]);
        }
    }
    order.end();
}

template <int N, bool TO_PLANAR>
void launch_turn(const td_cuda_lane *lane, const bundles &planar, const bundles &interleaved,
                 ordering order)
{
    // A warp balances its stretches on the two sides, but reads whole lines of a large batch.
    const bool is_large = td_view_bytes(&interleaved) > LARGE_BYTES;
    const int abreast = abreast_for(interleaved, N == 1 ? 2 : TO_PLANAR && is_large ? 8 : 4);
    const turn_job job = {planar,
                          interleaved,
                          unsigned(interleaved.count() / N),
                          unsigned(__builtin_ctz(abreast)),
                          unsigned(planar.pixels / N),
                          unsigned(planar.per_pixel / abreast),
                          order};

    launch(lane, turn_runs<N, TO_PLANAR>, {TD_DIVIDE_UP(job.count, BUNDLE_THREADS), BUNDLE_THREADS},
           job);
}

// ---- The same, for small planes of any size, such as a filter's ----

constexpr int MAX_SMALL_PLANE = 64;
constexpr int STACKS_ABREAST = 8;
constexpr int BLOCK_BUNDLES = STACKS_ABREAST * MAX_SMALL_PLANE;

// A stack is the planes of a bundle's channels. However odd a plane is, a stack is whole packets,
// so a block moves some of them through shared memory with no narrow access to global memory.
struct stack_job {
    bundles planar;
    bundles interleaved;
    unsigned stacks;
    unsigned per_block;
    ordering order;
};

template <bool TO_PLANAR>
__global__ void turn_stacks(const __grid_constant__ stack_job job)
{
    using bundle = packet<uint16_t, TD_BUNDLE>;

    __shared__ bundle staged[BLOCK_BUNDLES];
    const unsigned plane = unsigned(job.planar.pixels);
    const unsigned per_pixel = unsigned(job.planar.per_pixel);
    const unsigned first = blockIdx.x * job.per_block;
    const unsigned stacks = min(job.per_block, job.stacks - first);
    bundle *packets = static_cast<bundle *>(job.planar.data) + first * plane;

    const auto move_packets = [&] {
#pragma unroll
        for (int round = 0; round < BLOCK_BUNDLES / BUNDLE_THREADS; round++) {
            const unsigned i = round * BUNDLE_THREADS + threadIdx.x;

            if (i < stacks * plane) {
                TO_PLANAR ? store_whole(&packets[i], staged[i])
                          : start_copy(&staged[i], &packets[i]);
            }
        }
        wait_for_copies();
    };
    const auto move_bundles = [&] {
        bundle held[BLOCK_BUNDLES / BUNDLE_THREADS];
        uint16_t *columns[TD_COUNT(held)];

#pragma unroll
        for (int round = 0; round < int(TD_COUNT(held)); round++) {
            const unsigned line = (round * BUNDLE_THREADS + threadIdx.x) / STACKS_ABREAST;
            const unsigned own = line / plane * STACKS_ABREAST + threadIdx.x % STACKS_ABREAST;
            const unsigned stack = first + own;
            uint16_t *pixel = static_cast<uint16_t *>(job.interleaved.data) +
                              job.interleaved.offset_of(
                                  {stack / per_pixel, stack % per_pixel * TD_BUNDLE, line % plane});

            columns[round] = own < stacks ? staged[own * plane].values + line % plane : nullptr;
            if (columns[round] && TO_PLANAR) {
                held[round] = *reinterpret_cast<const bundle *>(pixel);
            } else if (columns[round]) {
#pragma unroll
                for (int i = 0; i < TD_BUNDLE; i++) {
                    held[round].values[i] = columns[round][i * plane];
                }
                store_whole(pixel, held[round]);
            }
        }
#pragma unroll
        for (int i = 0; i < int(TD_COUNT(held)) * TD_BUNDLE && TO_PLANAR; i++) {
            if (uint16_t *column = columns[i / TD_BUNDLE]) {
                column[i % TD_BUNDLE * plane] = held[i / TD_BUNDLE].values[i % TD_BUNDLE];
            }
        }
    };

    job.order.begin();
    TO_PLANAR ? move_bundles() : move_packets();
    __syncthreads();
    TO_PLANAR ? move_packets() : move_bundles();
    job.order.end();
}

bool has_small_stacks(const bundles &planar)
{
    return planar.pixels <= MAX_SMALL_PLANE && planar.channels % TD_BUNDLE == 0 &&
           planar.channel_stride == planar.pixels &&
           planar.image_stride == planar.channels * planar.pixels &&
           uintptr_t(planar.data) % sizeof(uint4) == 0;
}

template <bool TO_PLANAR>
void launch_stacks(const td_cuda_lane *lane, const bundles &planar, const bundles &interleaved,
                   ordering order)
{
    const stack_job job = {planar, interleaved, unsigned(planar.images * planar.per_pixel),
                           unsigned(MAX_SMALL_PLANE / planar.pixels * STACKS_ABREAST), order};

    launch(lane, turn_stacks<TO_PLANAR>, {TD_DIVIDE_UP(job.stacks, job.per_block), BUNDLE_THREADS},
           job);
}

// ---- Choosing ----

// Returns false, and does nothing, for views that it cannot take.
template <bool TO_PLANAR>
bool turn(const td_cuda_lane *lane, const bundles &planar, const bundles &interleaved,
          ordering order)
{
    const int64_t steps = planar.pixels | planar.channel_stride | planar.image_stride |
                          uintptr_t(planar.data) / sizeof(uint16_t);

    if (planar.dtype != interleaved.dtype || td_dtype_size(planar.dtype) != sizeof(uint16_t) ||
        !interleaved.are_packets || planar.pixel_stride != 1 ||
        planar.images != interleaved.images || planar.pixels != interleaved.pixels ||
        planar.per_pixel != interleaved.per_pixel || planar.count() > INT32_MAX / TD_BUNDLE) {
        return false;
    }
    if (steps % 8 == 0) {
        launch_turn<8, TO_PLANAR>(lane, planar, interleaved, order);
    } else if (steps % 4 == 0) {
        launch_turn<4, TO_PLANAR>(lane, planar, interleaved, order);
    } else if (has_small_stacks(planar)) {
        launch_stacks<TO_PLANAR>(lane, planar, interleaved, order);
    } else {
        launch_turn<1, TO_PLANAR>(lane, planar, interleaved, order);
    }
    return true;
}

void launch_move(const td_cuda_lane *lane, const td_move &move, ordering order)
{
    const td_epilogue &epilogue = move.epilogue;
    const bool only_moves = epilogue.bias.dtype == TD_DTYPE_NONE && !epilogue.activates;
    const bundles out = move.out;
    const bundles in = move.in;
    const bool is_wide = in.dtype == TD_F64 || out.dtype == TD_F64;

    if (only_moves && (turn<false>(lane, in, out, order) || turn<true>(lane, out, in, order))) {
        return;
    }
    launch(lane, is_wide ? move_bundles<double> : move_bundles<float>,
           {blocks_for(out.count()), OP_THREADS}, out, in,
           finishing{epilogue.bias, epilogue.activates, epilogue.activation},
           out.are_packets && in.are_packets ? out.per_pixel : abreast_for(out, 2), order);
}

} // namespace

void td_cuda_move(const td_cuda_lane *lane, const td_move *moves, size_t count)
{
    ordering order = {true};

    for (const td_move *move = moves; move < moves + count; move++) {
        if (bundles(move->out).count() > 0) {
            launch_move(lane, *move, order);
            order.is_first = false;
        }
    }
}
