// An encoder's attention on tensor cores: flash attention within each text, straight from the rows
// that the product has left in `raw`. A block takes one head of one tile.
#include "kernels/cuda/common/flash.cuh"
#include "kernels/cuda/step/attention/distance_bias.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/step/sampling.h"

namespace
{

constexpr int THREADS = FLASH_GROUP_THREADS;
constexpr int LARGEST_HEAD = 128;

// Texts are short, so the threads do the copying.
template <typename T, int SIZE>
using ring = typename flash_block<T, SIZE, 1>::thread_ring;

static_assert(TD_TILE_ROWS == FLASH_GROUP_ROWS, "a tile is one group's rows");

// Shared memory holds the stages, and then the head's bias for each distance.
template <typename T, int SIZE, bool BIASED>
__global__ __launch_bounds__(THREADS, (flash_block<T, SIZE, 1>::RESIDENT)) void attend_packed(
    const __grid_constant__ td_cuda_memory memory, const distance_bias bias, float scale)
{
    extern __shared__ __align__(1024) char shared[];
    const td_model_shape &shape = memory.shape;
    const int head = blockIdx.x % shape.heads;
    float *biases = (float *)(shared + ring<T, SIZE>::BYTES) + bias.reach;

    release_next_kernel();
    const int2 given = __ldcg((const int2 *)&memory.packed[blockIdx.x / shape.heads].tile);
    const td_tile tile = {given.x, given.y};
    const int2 whole = __ldcg((const int2 *)&memory.packed[tile.row].text);
    const td_tile text = {whole.x, whole.y};
    for (int distance = threadIdx.x - bias.reach; BIASED && distance <= bias.reach;
         distance += THREADS) {
        biases[distance] = bias.at(head, distance) / scale;
    }
    if (tile.count == 0) {
        wait_for_previous_kernel();
        return;
    }

    const int64_t stride = td_raw_width(&shape);
    const int width = shape.heads * shape.head_size;
    const T *heads = (const T *)memory.raw + head * shape.head_size;
    const flash_queries<T> queries = {
        .query = heads + tile.row * stride,
        .out = (T *)memory.attended + (size_t)tile.row * td_attended_width(&shape) +
               head * shape.head_size,
        .query_stride = stride,
        .out_stride = td_attended_width(&shape),
        .size = shape.head_size,
        .value_size = shape.head_size,
        .count = tile.count,
        .keys = text.count,
        .reach = text.count,
        .window = 0,
        .scale = scale * TD_LOG2_E,
    };
    const auto locate = [&](int start, bool of_values) {
        return flash_box<T>{heads + (text.row + start) * stride + (1 + of_values) * width, stride,
                            shape.head_size};
    };

    flash_attend<flash_block<T, SIZE, 1>, ring<T, SIZE>>(
        queries, shared, wait_for_previous_kernel, locate, [&](float &score, int query, int key) {
            if constexpr (BIASED) {
                score +=
                    biases[min(max(text.row + key - tile.row - query, -bias.reach), bias.reach)];
            }
        });
}

size_t shared_bytes(td_cuda_call call)
{
    const size_t stages = call.state->memory.shape.head_size <= 64
                              ? ring<half, 64>::BYTES
                              : ring<half, LARGEST_HEAD>::BYTES;

    return stages + (2 * call.op->distance_bias.reach + 1) * sizeof(float);
}

template <typename T, int SIZE>
auto kernel_for(const distance_bias &bias)
{
    return bias.reach > 0 ? attend_packed<T, SIZE, true> : attend_packed<T, SIZE, false>;
}

} // namespace

bool td_cuda_packed_fits(td_cuda_call call)
{
    const int size = call.state->memory.shape.head_size;

    return size % 8 == 0 && size <= LARGEST_HEAD &&
           shared_bytes(call) + STATIC_SHARED <= call.state->lane->shared_memory;
}

void td_cuda_attend_packed(td_cuda_call call)
{
    const td_cuda_memory &memory = call.state->memory;
    const distance_bias bias(call);
    const dim3 blocks(call.step->size.prefill_tiles * memory.shape.heads);
    td_cuda_lane lane = *call.state->lane;

    // Three blocks' stages need more than half of a multiprocessor's shared memory.
    lane.shared_percent = blocks.x > 2u * lane.multiprocessors ? 100 : lane.shared_percent;
    with_narrow_type(memory.shape.dtype, [&](auto type) {
        using T = decltype(type);

        launch(&lane,
               memory.shape.head_size <= 64 ? kernel_for<T, 64>(bias)
                                            : kernel_for<T, LARGEST_HEAD>(bias),
               {blocks, THREADS, shared_bytes(call)}, memory, bias, call.op->scale);
    });
}
