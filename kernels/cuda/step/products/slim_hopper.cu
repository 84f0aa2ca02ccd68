// A whole linear op, but for its norm, on Hopper: for rows too many to stream and too few
// for a wide product.
//
// A block takes one tile, through a ring of stages that is full of weights before the previous
// kernel ends. What then counts is how little of x each multiprocessor must read. So the blocks of
// a cluster may each take a slice of the depth, and add their sums in one another's shared memory,
// in a fixed order.
#include "kernels/cuda/common/hopper.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/cuda/step/sink.cuh"

// Only the Hopper target uses most of this.
#pragma nv_diag_suppress declared_but_not_referenced

namespace
{

using namespace hopper;

constexpr int ROWS = 64;
constexpr int FEATURE_UNIT = 24;
constexpr int MAX_FEATURES = 96;
constexpr int MULTIPLYING_WARPS = 4;
constexpr int THREADS = 256; // one more feeds the ring, and all take the sums to the sink
constexpr int MAX_SLICES = 4;
constexpr int MAX_STAGES = 24;
constexpr int LINE_BYTES = DEPTH * sizeof(half);

// A block then fits in the half of a multiprocessor's memory that `launch` asks to share.
constexpr int SHARED_BYTES = 125 << 10;

// A block could load this much in the time that a cluster takes to meet.
constexpr int EXCHANGE_BYTES = 32 << 10;

// The floats between rows of sums. It keeps their stores free of bank conflicts.
__host__ __device__ constexpr int sum_stride(int features)
{
    return features | 8;
}

struct layout {
    int rows;
    int features;
    int boxes;    // along the depth
    int box_rows; // of x. The tensor cores read ROWS, and the sums of the others are dropped
    int stages;
    int sums_offset; // in shared memory
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

// A block's slice of the depth, on its way through shared memory. A stage is a box of x, and then
// one of the matrix.
template <int FEATURES>
struct ring {
    barrier *filled;
    barrier *drained;
    char *memory;
    int stages;
    int x_bytes;
    int first_box;
    int boxes;

    __device__ int stage_bytes() const
    {
        return x_bytes + FEATURES * LINE_BYTES;
    }

    __device__ void feed(const CUtensorMap &x, const CUtensorMap &matrix) const
    {
        const int early = min(stages, boxes);
        const auto fetch_matrix = [&](int stage, int box) {
            filled[stage].expect(stage_bytes());
            fetch(memory + stage * stage_bytes() + x_bytes, matrix, blockIdx.x * FEATURES,
                  (first_box + box) * DEPTH, filled[stage]);
        };
        const auto fetch_x = [&](int stage, int box) {
            fetch(memory + stage * stage_bytes(), x, blockIdx.y * ROWS, (first_box + box) * DEPTH,
                  filled[stage]);
        };

        asm volatile("prefetch.tensormap [%0];" ::"l"(&x));
        for (int box = 0; box < early; box++) {
            fetch_matrix(box, box);
        }
        for (int box = early; box < boxes && gridDim.y > 1 && blockIdx.y == 0; box++) {
            prefetch_box(matrix, blockIdx.x * FEATURES, (first_box + box) * DEPTH);
        }
        wait_for_previous_kernel();
        for (int box = 0; box < early; box++) {
            fetch_x(box, box);
        }
        for (int box = early, lap = 0; box < boxes; lap++) {
            for (int stage = 0; stage < stages && box < boxes; stage++, box++) {
                drained[stage].wait(lap);
                fetch_matrix(stage, box);
                fetch_x(stage, box);
            }
        }
    }

    template <typename T>
    __device__ void consume(float (&sums)[FEATURES / 8][4]) const
    {
        pin(sums);
        for (int box = 0, stage = 0, lap = 0, previous = 0; box < boxes; box++) {
            const uint64_t x = wgmma::describe(memory + stage * stage_bytes());
            const uint64_t matrix = wgmma::describe(memory + stage * stage_bytes() + x_bytes);

            filled[stage].wait(lap);
            wgmma::begin();
#pragma unroll
            for (int k = 0; k < DEPTH / 16; k++) {
                wgmma::multiply<T, FEATURES>(sums, x + 2 * k, matrix + 2 * k, true);
            }
            wgmma::commit();
            if (box > 0 && box - 1 + stages < boxes) {
                wgmma::wait<1>();
                if (threadIdx.x % WARP == 0) {
                    drained[previous].arrive();
                }
            }
            previous = stage++;
            if (stage == stages) {
                stage = 0;
                lap++;
            }
        }
        wgmma::wait();
        pin(sums);
    }
};

#endif

template <typename T, int FEATURES>
__global__ __launch_bounds__(THREADS, 3) void slim_linear(
    [[maybe_unused]] const __grid_constant__ CUtensorMap x,
    [[maybe_unused]] const __grid_constant__ CUtensorMap matrix, [[maybe_unused]] const layout plan,
    [[maybe_unused]] const sink_target target)
{
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    constexpr int STRIDE = sum_stride(FEATURES);
    constexpr int FOURS = FEATURES / 4;
    constexpr int ROWS_AT_ONCE = THREADS / FOURS;
    extern __shared__ char unaligned[];
    __shared__ barrier filled[MAX_STAGES];
    __shared__ barrier drained[MAX_STAGES];
    __shared__ barrier gathered;
    __shared__ ptrdiff_t first_keys[ROWS];

    const lane_place lane;
    const int warp = warp_number();
    const int slices = gridDim.z;
    const int first_box = plan.boxes * blockIdx.z / slices;
    const ring<FEATURES> ring = {filled,
                                 drained,
                                 align_for_boxes(unaligned),
                                 plan.stages,
                                 plan.box_rows * LINE_BYTES,
                                 first_box,
                                 int(plan.boxes * (blockIdx.z + 1) / slices) - first_box};
    const int first_row = blockIdx.y * ROWS;
    const int rows = min(plan.rows - first_row, ROWS);

    // Each slice gets the sums of some rows from all, as [slices, share, STRIDE].
    const int share = TD_DIVIDE_UP(plan.box_rows, slices);
    const int first_own = blockIdx.z * share;
    const int own_rows = max(min(rows - first_own, share), 0);
    float *parts = (float *)(ring.memory + plan.sums_offset);

    release_next_kernel();
    if (threadIdx.x < plan.stages) {
        filled[threadIdx.x].init(1);
        drained[threadIdx.x].init(MULTIPLYING_WARPS);
    }
    if (threadIdx.x == 0) {
        gathered.init(1);
        gathered.expect(slices * own_rows * FEATURES * sizeof(float));
    }
    barrier::publish();
    __syncthreads();

    // Outside a cluster, its wait would be for the whole block, and the feeder comes to that late.
    if (slices > 1) {
        open_to_cluster();
    }
    if (threadIdx.x == THREADS - WARP) {
        ring.feed(x, matrix);
    }
    __syncwarp();

    // A thread takes four features of some rows to the sink.
    const int column = threadIdx.x % FOURS * 4;
    const int feature = blockIdx.x * FEATURES + column;
    const bool sinks = feature < plan.features && threadIdx.x < ROWS_AT_ONCE * FOURS;
    const feature_sink<T, float4> sink(target, sinks ? feature : 0);
    const int owners[] = {(16 * warp + lane.line) / share, (16 * warp + lane.line + 8) / share};
    if (warp >= MULTIPLYING_WARPS && threadIdx.x - MULTIPLYING_WARPS * WARP < rows) {
        const int row = threadIdx.x - MULTIPLYING_WARPS * WARP;

        first_keys[row] = target.first_key(first_row + row);
    }
    if (slices > 1) {
        wait_for_cluster();
    }
    wait_for_previous_kernel();

    float sums[FEATURES / 8][4] = {};
    if (warp < MULTIPLYING_WARPS) {
        ring.template consume<T>(sums);
    }
    if (slices == 1) {
        __syncthreads(); // the parts take the ring's place
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int row = 16 * warp + 8 * half + lane.line;
        float *to = parts + (first_own + row - owners[half] * share) * STRIDE + 2 * lane.part;
        const auto pair = [&](int j) { return &sums[j][2 * half]; };

        if (row < rows && slices == 1) {
#pragma unroll
            for (int j = 0; j < FEATURES / 8; j++) {
                *(float2 *)(to + 8 * j) = make_float2(pair(j)[0], pair(j)[1]);
            }
        } else if (row < rows) {
#pragma unroll
            for (int j = 0; j < FEATURES / 8; j++) {
                gathered.send(owners[half], to + 8 * j, make_float2(pair(j)[0], pair(j)[1]));
            }
        }
    }
    __syncthreads();
    if (slices > 1) {
        gathered.wait(0);
    }

    constexpr int TURNS = TD_DIVIDE_UP(ROWS, ROWS_AT_ONCE);
    const int first = threadIdx.x / FOURS;
    const int count = sinks ? TD_DIVIDE_UP(own_rows - first, ROWS_AT_ONCE) : 0;

    sink.template put_rows<TURNS>(target, count, [&](int turn) {
        const int own = turn * ROWS_AT_ONCE + first;
        float4 sum = {};

#pragma unroll
        for (int slice = 0; slice < MAX_SLICES; slice++) {
            if (slice < slices) {
                sum = sum + *(const float4 *)&parts[(slice * share + own) * STRIDE + column];
            }
        }
        return row_product<float4>{first_row + first_own + own, first_keys[first_own + own], sum};
    });
#endif
}

struct tiling {
    int features; // of a block; 0 if no tiling fits the device at once
    int slices;
};

int box_rows_of(td_cuda_call call)
{
    return TD_MIN(TD_ROUND_UP(call.rows, 8), ROWS);
}

int sums_bytes_of(td_cuda_call call, tiling tiles)
{
    return TD_ROUND_UP(box_rows_of(call), tiles.slices) * sum_stride(tiles.features) *
           sizeof(float);
}

dim3 blocks_of(td_cuda_call call, tiling tiles)
{
    return dim3(TD_DIVIDE_UP(td_cuda_matrix(call).rows, tiles.features),
                TD_DIVIDE_UP(call.rows, ROWS), tiles.slices);
}

// Of those that give each block a multiprocessor, the one in which a block moves the fewest bytes.
tiling choose_tiling(td_cuda_call call)
{
    const int boxes = td_cuda_matrix(call).columns / DEPTH;
    const int multiprocessors = call.state->lane->multiprocessors;
    tiling best = {};
    int fewest = INT_MAX;

    for (int slices = 1; slices <= TD_MIN(MAX_SLICES, boxes); slices++) {
        for (int features = FEATURE_UNIT; features <= MAX_FEATURES; features += FEATURE_UNIT) {
            const tiling tiles = {features, slices};
            const dim3 blocks = blocks_of(call, tiles);

            // A cluster cannot span the device's groups of multiprocessors, so some go unused.
            const unsigned room = slices > 1 ? multiprocessors * 10 / 11 : multiprocessors;
            const int bytes =
                TD_DIVIDE_UP(boxes, slices) * (box_rows_of(call) + features) * LINE_BYTES +
                (slices > 1 ? EXCHANGE_BYTES + 2 * sums_bytes_of(call, tiles) : 0);
            if (blocks.x * blocks.y * blocks.z <= room && bytes < fewest) {
                best = tiles;
                fewest = bytes;
            }
        }
    }
    return best;
}

template <typename T>
auto kernel_for(tiling tiles)
{
    return tiles.features == 24   ? slim_linear<T, 24>
           : tiles.features == 48 ? slim_linear<T, 48>
           : tiles.features == 72 ? slim_linear<T, 72>
                                  : slim_linear<T, MAX_FEATURES>;
}

} // namespace

bool td_cuda_slim_fits(td_cuda_call call)
{
    return choose_tiling(call).features > 0;
}

void td_cuda_slim_product(td_cuda_call call)
{
    const td_weight matrix = td_cuda_matrix(call);
    const int rows = call.rows;
    const tiling tiles = choose_tiling(call);
    layout plan = {rows, matrix.rows, matrix.columns / DEPTH, box_rows_of(call), 0, 0};
    const int stage_bytes = (plan.box_rows + tiles.features) * LINE_BYTES;
    const int sums_bytes = sums_bytes_of(call, tiles);

    // Other blocks send their sums while the ring is still in use. A block's own can replace it.
    const int ring_room = SHARED_BYTES - (tiles.slices > 1 ? sums_bytes : 0);
    plan.stages =
        TD_MIN(TD_MIN(ring_room / stage_bytes, MAX_STAGES), TD_DIVIDE_UP(plan.boxes, tiles.slices));
    plan.sums_offset = tiles.slices > 1 ? plan.stages * stage_bytes : 0;

    // The tensor cores read ROWS lines of x, even from the last stage.
    const int ring_bytes = (plan.stages - 1) * stage_bytes + TD_MAX(stage_bytes, ROWS * LINE_BYTES);
    launch_shape shape = {blocks_of(call, tiles), THREADS};
    shape.shared_bytes = TD_MAX(ring_bytes, plan.sums_offset + sums_bytes) + BOX_ALIGNMENT;
    shape.cluster = dim3(1, 1, tiles.slices);
    with_narrow_type(call.state->memory.shape.dtype, [&](auto type) {
        launch(call.state->lane, kernel_for<decltype(type)>(tiles), shape,
               map_of(td_cuda_operand(call), rows, matrix.columns, plan.box_rows),
               map_of(matrix.data, matrix.rows, matrix.columns, tiles.features), plan,
               sink_target(call));
    });
}
