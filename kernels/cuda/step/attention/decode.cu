// A step's attention for rows that decode, over their sequences' pages.
//
// Only the newest key and value come from this step, so a warp's first unit is in its registers
// before the previous kernel ends. Where heads are rotated or normed, the block does that for its
// own, and writes the newest key and value to the cache.
#include "kernels/cuda/common/decode_attention.cuh"
#include "kernels/cuda/step/attention/own_heads.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/step/sampling.h"

namespace
{

using namespace decode;

static_assert(offsetof(td_step_entry, decodes) == 12 && sizeof(td_step_entry) % 16 == 0,
              "one load fetches a row and its flag");
static_assert(TD_PAGE_POSITIONS % unit_of(64) == 0, "a unit lies in one page");

struct arguments {
    td_cuda_memory memory;
    void *cache; // of the layer
    head_rules rules;
    int splits;
    int first_row;
    int group;        // queries for each KV head
    int group_blocks; // that share them
    int window;
    float scale;
    bool every_row;
};

template <typename T, int SIZE, bool RAW>
__global__ __launch_bounds__(resident_warps(SIZE) * WARP,
                             1) void attend_decode(const __grid_constant__ arguments call)
{
    const td_cuda_memory &memory = call.memory;
    const td_model_shape &shape = memory.shape;
    const int row_blocks = shape.kv_heads * call.group_blocks;
    const int row = call.first_row + blockIdx.x / row_blocks;
    const int kv_head = blockIdx.x % row_blocks / call.group_blocks;
    const int in_group = blockIdx.x % call.group_blocks * MAX_QUERIES;
    const int head = kv_head * call.group + in_group;
    const int stride = td_head_stride(&shape);

    release_next_kernel();
    const int4 entry = __ldcg((const int4 *)&memory.entries[row]);
    const bool decodes = entry.w;
    const int first = td_window_start(call.window, entry.y);
    const int origin = first / unit_of(SIZE) * unit_of(SIZE);
    const int length = entry.y + 1 - origin;
    if (!(call.every_row ? entry.x >= 0 : decodes) || blockIdx.y * segment_of(SIZE) >= length) {
        if (blockIdx.x == 0 && blockIdx.y == 0) {
            wait_for_previous_kernel();
        }
        return;
    }

    const bool finishes = RAW && decodes;
    const job<T> work = {
        .queries = min(call.group - in_group, MAX_QUERIES),
        .size = stride,
        .value_size = stride,
        .key_stride = stride,
        .value_stride = stride,
        .first = first - origin,
        .settled = decodes ? length - 1 : 0,
        .stored = length - finishes,
        .length = length,
        .scale = call.scale,
        .query = (const T *)memory.query + ((size_t)row * shape.heads + head) * stride,
        .query_stride = stride,
        .out =
            (T *)memory.attended + (size_t)row * td_attended_width(&shape) + head * shape.head_size,
        .out_stride = shape.head_size,
        .out_size = shape.head_size,
        .splits = call.splits,
        .parts = memory.split_parts + (size_t)blockIdx.x * gridDim.y *
                                          min(call.group, MAX_QUERIES) * result_stride(SIZE),
        .counter = memory.split_counters + blockIdx.x,
    };
    const int32_t *pages = td_slot_at(memory.slots, &shape, entry.x).pages;
    const auto locate = [&](int start) {
        const unsigned position = origin + start;
        const int cell = read_early(&pages[position / TD_PAGE_POSITIONS]) * TD_PAGE_POSITIONS +
                         position % TD_PAGE_POSITIONS;
        const T *keys = (const T *)call.cache + td_key_offset(&shape, cell, kv_head);

        return unit_start<T>{keys, keys + td_values_offset(&shape)};
    };

    if constexpr (RAW) {
        T *cell = (T *)call.cache + td_key_offset(&shape, entry.z, kv_head);
        const own_heads<T, SIZE> heads(shape, call.rules, row, entry.y, head, work.queries, kv_head,
                                       in_group == 0 && blockIdx.y == 0 ? cell : nullptr);

        attend<T, SIZE, true>(work, locate, [&] {
            finishes ? heads.stage() : stage_queries<SIZE>(work.query, work.queries, stride);
        });
    } else {
        attend<T, SIZE, false>(work, locate, [] {});
    }
}

// In a batch, a context is split if one block would otherwise have more rounds than this.
constexpr int MOST_ROUNDS = 16;

int splits_for(td_cuda_call call, int size, int rows, int row_blocks)
{
    const td_cuda_lane *lane = call.state->lane;

    if (!call.state->memory.split_parts) {
        return 1;
    }
    return TD_MAX(splits_to_fill(lane, (int64_t)rows * row_blocks),
                  TD_MIN(call.step->longest / (MOST_ROUNDS * segment_of(size)),
                         splits_to_fill(lane, row_blocks)));
}

} // namespace

int td_cuda_context_bucket(const td_cuda_state *state, int positions)
{
    int bucket = segment_of(size_for(td_head_stride(&state->memory.shape)));

    while (bucket < positions) {
        bucket *= 2;
    }
    return bucket;
}

void td_cuda_attend_decode(td_cuda_call call, bool every_row)
{
    const td_cuda_lane *lane = call.state->lane;
    const td_model_shape &shape = call.state->memory.shape;
    const int size = size_for(td_head_stride(&shape));
    const int rows = every_row ? call.rows : call.step->size.decode_rows;
    const int group = shape.heads / shape.kv_heads;
    const int queries = TD_MIN(group, MAX_QUERIES);
    const int row_blocks = shape.kv_heads * TD_DIVIDE_UP(group, MAX_QUERIES);
    const int window = call.op->window;
    arguments all = {
        .memory = call.state->memory,
        .cache = td_cuda_layer_cache(call),
        .rules = head_rules(call),
        .splits = splits_for(call, size, rows, row_blocks),
        .first_row = 0,
        .group = group,
        .group_blocks = row_blocks / shape.kv_heads,
        .window = window,
        .scale = call.op->scale * TD_LOG2_E,
        .every_row = every_row,
    };
    const int longest =
        window > 0 ? TD_MIN(call.step->longest, window + unit_of(size)) : call.step->longest;
    const int launched = splits_used(size, all.splits, longest);

    // Split rows go in as many launches as the room for their parts demands.
    const int part_bytes = launched * queries * result_stride(size) * sizeof(float);
    const int at_once =
        launched == 1
            ? rows
            : TD_MIN(TD_CUDA_SPLIT_BYTES / part_bytes, TD_CUDA_SPLIT_COUNTERS) / row_blocks;

    with_narrow_type(shape.dtype, [&](auto type) {
        with_head_size(size, [&](auto built) {
            using T = decltype(type);
            const auto kernel = td_reads_raw(call.op) ? attend_decode<T, built(), true>
                                                      : attend_decode<T, built(), false>;

            for (; all.first_row < rows; all.first_row += at_once) {
                const int blocks = TD_MIN(rows - all.first_row, at_once) * row_blocks;

                launch(lane, kernel, shape_for(lane, size, queries, blocks, launched), all);
            }
        });
    });
}
