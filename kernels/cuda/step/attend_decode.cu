// A step's attention for rows that decode, over their sequences' pages.
//
// Only the newest key and value come from this step, so a warp's first unit is in its registers
// before the previous kernel ends. Where heads are rotated or normed, the block does that for its
// own, and writes the newest key and value to the cache.
#include "kernels/cuda/common/decode_attention.cuh"
#include "kernels/cuda/step/heads.cuh"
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
    splitting rule;
    int first_row;
    int group;        // queries for each KV head
    int group_blocks; // that share them
    int window;
    float scale;
    bool every_row;
};

// A block's heads are its queries, and then its key and its value.
template <typename T, int SIZE>
__device__ inline void finish_own_heads(T *staged, const arguments &call,
                                        const head_finisher<SIZE> &finisher, int row,
                                        int first_query, int queries, int kv_head, T *cell)
{
    constexpr int AT_ONCE = SIZE == 64 ? 3 : SIZE == 128 ? 2 : 1;
    const td_model_shape &shape = call.memory.shape;
    const T *raw = (const T *)call.rules.raw + (size_t)row * call.rules.raw_width;
    const int warps = blockDim.x / WARP;
    const auto head_of = [&](int own) {
        return own < queries ? first_query + own
                             : shape.heads + (own - queries) * shape.kv_heads + kv_head;
    };

#pragma unroll 1
    for (int first = warp_number(); first < queries + 2; first += AT_ONCE * warps) {
        typename head_finisher<SIZE>::values loaded[AT_ONCE];

#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            if (first + i * warps < queries + 2) {
                loaded[i] = finisher.load(raw + head_of(first + i * warps) * shape.head_size);
            }
        }
#pragma unroll
        for (int i = 0; i < AT_ONCE; i++) {
            const int own = first + i * warps;

            if (own < queries + 2) {
                finisher.finish(loaded[i], head_of(own), [&](int column, float value) {
                    staged[own * staged_stride(SIZE) + column] = T(value);
                    if (cell && own >= queries && column < td_head_stride(&shape)) {
                        cell[(own - queries) * td_values_offset(&shape) + column] = T(value);
                    }
                });
            }
        }
    }
}

template <typename T, int SIZE, bool RAW>
__global__
__launch_bounds__(SHARES *WARP,
                  SIZE <= 128 ? 2 : 1) void attend_decode(const __grid_constant__ arguments call)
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
    if (!(call.every_row ? entry.x >= 0 : decodes) || blockIdx.y * call.rule.segment >= length) {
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
        .out =
            (T *)memory.attended + (size_t)row * td_attended_width(&shape) + head * shape.head_size,
        .out_stride = shape.head_size,
        .out_size = shape.head_size,
        .rule = call.rule,
        .parts = memory.split_parts + (size_t)blockIdx.x * gridDim.y *
                                          min(call.group, MAX_QUERIES) * result_stride(SIZE),
        .counter = memory.split_counters + blockIdx.x,
    };
    const int32_t *pages = td_slot_at(memory.slots, &shape, entry.x).pages;
    const head_finisher<SIZE> finisher(call.rules, RAW ? entry.y : 0);

    if (RAW && call.rules.query_gain && threadIdx.x * WARP < shape.head_size) {
        prefetch(call.rules.query_gain + threadIdx.x * WARP);
        prefetch(call.rules.key_gain + threadIdx.x * WARP);
    }
    attend<T, SIZE>(
        work,
        [&](int start) {
            const unsigned position = origin + start;
            const int cell = read_early(&pages[position / TD_PAGE_POSITIONS]) * TD_PAGE_POSITIONS +
                             position % TD_PAGE_POSITIONS;
            const T *keys = (const T *)call.cache + td_key_offset(&shape, cell, kv_head);

            return unit_start<T>{keys, keys + td_values_offset(&shape)};
        },
        [&](T *staged) {
            if (finishes) {
                T *cell = (T *)call.cache + td_key_offset(&shape, entry.z, kv_head);

                finish_own_heads(staged, call, finisher, row, head, work.queries, kv_head,
                                 in_group == 0 && blockIdx.y == 0 ? cell : nullptr);
            } else {
                stage_queries<SIZE>(
                    staged, (const T *)memory.query + ((size_t)row * shape.heads + head) * stride,
                    stride, work.queries, stride);
            }
        });
}

int group_blocks_of(const td_model_shape &shape)
{
    return TD_DIVIDE_UP(shape.heads / shape.kv_heads, MAX_QUERIES);
}

splitting splitting_of(const td_cuda_state *state)
{
    const td_model_shape &shape = state->memory.shape;

    return splitting(state->lane, size_for(td_head_stride(&shape)),
                     shape.kv_heads * group_blocks_of(shape), tune("T_ROUNDS", 2));
}

} // namespace

int td_cuda_splits_for(const td_cuda_state *state, int positions)
{
    const splitting rule = splitting_of(state);
    int splits = 1;

    while (splits < rule.used_by(positions)) {
        splits *= 2;
    }
    return TD_MIN(splits, rule.splits);
}

void td_cuda_attend_decode(td_cuda_call call, bool every_row)
{
    const td_cuda_lane *lane = call.state->lane;
    const td_model_shape &shape = call.state->memory.shape;
    const int size = size_for(td_head_stride(&shape));
    const int rows = every_row ? call.rows : call.step->size.decode_rows;
    arguments all = {
        .memory = call.state->memory,
        .cache = td_cuda_layer_cache(call),
        .rules = head_rules(call),
        .rule = call.state->memory.split_parts ? splitting_of(call.state)
                                               : splitting(lane, size, INT_MAX),
        .first_row = 0,
        .group = shape.heads / shape.kv_heads,
        .group_blocks = group_blocks_of(shape),
        .window = call.op->window,
        .scale = call.op->scale * TD_LOG2_E,
        .every_row = every_row,
    };
    const int queries = TD_MIN(all.group, MAX_QUERIES);
    const int row_blocks = shape.kv_heads * all.group_blocks;
    const int splits = TD_MIN(
        call.step->splits, all.window > 0 ? all.rule.used_by(all.window + unit_of(size)) : INT_MAX);
    const size_t shared = shared_bytes(size, queries);
    const int warps = tune("T_WARPS", warps_for(lane, (int64_t)rows * row_blocks * splits, shared));

    // Split rows go in as many launches as the room for their parts demands.
    const int part_bytes = splits * queries * result_stride(size) * sizeof(float);
    const int at_once =
        splits == 1 ? rows
                    : TD_MIN(TD_CUDA_SPLIT_BYTES / part_bytes, TD_CUDA_SPLIT_COUNTERS) / row_blocks;

    with_narrow_type(shape.dtype, [&](auto type) {
        with_head_size(size, [&](auto built) {
            using T = decltype(type);
            const auto kernel = td_reads_raw(call.op) ? attend_decode<T, built(), true>
                                                      : attend_decode<T, built(), false>;

            for (; all.first_row < rows; all.first_row += at_once) {
                const dim3 blocks(TD_MIN(rows - all.first_row, at_once) * row_blocks, splits);

                launch(lane, kernel, {blocks, warps * WARP, shared}, all);
            }
        });
    });
}
