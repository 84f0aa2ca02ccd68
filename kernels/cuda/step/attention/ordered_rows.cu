// Attention for decoding on a deterministic device, in the order of span_order.cuh.
//
// A block takes the queries of one row that have the same KV head. Where rows are few, several
// blocks take a row's shares in turn. Only the newest key and value come from this step, so a
// block's first span is in shared memory before the previous kernel ends.
#include "kernels/cuda/step/attention/ordered_merge.cuh"
#include "kernels/cuda/step/attention/own_heads.cuh"
#include "kernels/cuda/step/launchers.h"
#include "kernels/step/sampling.h"

namespace
{

using namespace ordered;
using decode::MAX_QUERIES;
using decode::staged_stride;

// Several warps end a span sooner, and can finish raw heads together. One has far less work in all.
constexpr int MOST_WARPS = 4;

// For each multiprocessor. Contexts are split until there are about so many warps.
constexpr int FILLING_WARPS = 8;

// Blocks with more columns than this for each multiprocessor need all of its shared memory.
constexpr int CROWDED_COLUMNS = 384;

// In a batch, a context is split if one block would otherwise have more spans than this.
constexpr int MOST_SPANS = 16;

// The most bytes of shares that a cluster gathers.
constexpr int CLUSTER_BYTES = 25 << 10;

struct arguments {
    td_cuda_memory memory;
    void *cache; // of the layer
    head_rules rules;
    int first_row;
    int group;        // queries for each KV head
    int group_blocks; // that share them
    int window;
    float scale;
    int gathered_floats; // of a row's blocks
    bool is_cluster;
    bool every_row;
};

template <typename T, int SIZE>
struct shared_memory {
    T staged[MAX_QUERIES + 2][staged_stride(SIZE)]; // as decode::staged_rows
    float scores[MAX_QUERIES][SCORE_STRIDE];
    alignas(128) T keys[FLASH_SPAN * SIZE];
    T values[FLASH_SPAN * SIZE];
};

static_assert(sizeof(shared_memory<half, TD_CUDA_MAX_HEAD_SIZE>) + CLUSTER_BYTES + STATIC_SHARED <=
                  99 << 10,
              "every card has room for the largest block");

// Of a row's keys and values.
struct context {
    int first;   // that it sees
    int settled; // those that may be read before the wait
    int stored;  // those in memory: all, or all but the newest, which is then staged
    int length;
};

// `locate(position)` gives the keys of a page. After the wait, the whole block calls `stage()`.
template <typename T, int SIZE, int WARPS, typename Locate, typename Stage>
__device__ inline void attend(const arguments &call, context row, const destination<T> &to,
                              Locate locate, Stage stage)
{
    auto &shared = *(shared_memory<T, SIZE> *)decode::staged_rows<T>();
    const span_rows<T, SIZE, WARPS> keys = {shared.keys};
    const span_rows<T, SIZE, WARPS> values = {shared.values};
    const int stride = td_head_stride(&call.memory.shape);
    const int values_offset = td_values_offset(&call.memory.shape);
    const int warp = warp_number();
    const int lane = threadIdx.x % WARP;
    share_merger<T, SIZE, WARPS> merger(to, warp);
    span_walk at(row.first, row.length, blockIdx.y);
    const T *pages[PAGES];
    const auto find_pages = [&](int start) {
#pragma unroll
        for (int i = 0; i < PAGES; i++) {
            pages[i] = locate(min(start + i * TD_PAGE_POSITIONS, row.length - 1)) +
                       keys.own_offset(stride);
        }
    };

    find_pages(at.start);
    keys.clear(stride, FLASH_SPAN);
    values.clear(stride, row.length - at.start);
    keys.fetch(pages, false, stride, row.settled - at.start);
    values.fetch(pages, true, stride, row.settled - at.start);

    const T *query = worked_out_shared(&shared.staged[min(lane % 8, to.queries - 1)][lane / 8 * 8]);
    float *scores = worked_out_shared(shared.scores[lane_place().line]);
    const bool is_late = row.settled == 0 && row.stored > 0;

    // If the previous kernel stores the newest key and value, some threads take a packet of those.
    const int newest = row.settled - at.start;
    const int late_column = threadIdx.x % (SIZE / 8) * 8;
    const bool late_is_value = threadIdx.x >= SIZE / 8;
    const bool takes_packet = !is_late && row.settled < row.stored && newest < FLASH_SPAN &&
                              threadIdx.x < 2 * SIZE / 8 && late_column < stride;
    const T *late_packet = worked_out(
        takes_packet ? pages[0] + (newest < TD_PAGE_POSITIONS ? 0 : pages[1] - pages[0]) -
                           keys.own_offset(stride) + late_is_value * values_offset +
                           newest % TD_PAGE_POSITIONS * stride + late_column
                     : pages[0]);
    T *late_place =
        worked_out_shared((late_is_value ? values : keys).at(newest % FLASH_SPAN, late_column));
    span_walk next = at;

    next.advance(gridDim.y);
    next.start = worked_out(next.start);
    merger.meet_cluster();
    wait_after_working_out();
    if (takes_packet) {
        start_copy(late_place, late_packet);
    }
    if (is_late) {
        keys.fetch(pages, false, stride, row.stored - at.start);
        values.fetch(pages, true, stride, row.stored - at.start);
    }
    stage();

    warp_share<T, SIZE, WARPS> share;
#pragma unroll 1
    for (;;) {
        if (next.has_span()) {
            find_pages(next.start);
        }
        if (row.stored < row.length && row.stored - at.start < FLASH_SPAN) {
            __syncthreads();
            keys.take_staged(shared.staged[to.queries], row.stored - at.start);
            values.take_staged(shared.staged[to.queries + 1], row.stored - at.start);
        }
        wait_for_copies();
        __syncthreads();
        share.score(scores, query, keys, warp, row.first - at.start, row.length - at.start);
        __syncthreads();
        if (next.has_span()) {
            keys.fetch(pages, false, stride, row.stored - next.start);
        }
        share.mix(scores, call.scale, values, warp);
        if (next.has_span()) {
            __syncthreads();
            values.fetch(pages, true, stride, row.stored - next.start);
        }
        if (at.ends_share()) {
            merger.take(share, at.rank);
            share = {};
        }
        if (!next.has_span()) {
            break;
        }
        at = next;
        next.advance(gridDim.y);
    }
    merger.finish();
}

// That a multiprocessor has registers for.
constexpr int resident_blocks(int size, int warps)
{
    return warps == 1 ? 12 : size == 64 ? 6 : size == 128 ? 4 : 2;
}

template <typename T, int SIZE, bool RAW, int WARPS = MOST_WARPS>
__global__ __launch_bounds__(WARPS *WARP, resident_blocks(SIZE, WARPS)) void attend_rows(
    const __grid_constant__ arguments call)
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
    const bool finishes = RAW && decodes;
    const context own = {td_window_start(call.window, entry.y), decodes ? entry.y : 0,
                         entry.y + 1 - finishes, entry.y + 1};
    const int shares = span_walk(own.first, own.length).shares;
    if (!(call.every_row ? entry.x >= 0 : decodes) || blockIdx.y >= shares) {
        if (blockIdx.x == 0 && blockIdx.y == 0) {
            wait_for_previous_kernel();
        }
        return;
    }

    const destination<T> to = {
        .out = worked_out((T *)memory.attended + (size_t)row * td_attended_width(&shape) +
                          head * shape.head_size),
        .queries = min(call.group - in_group, MAX_QUERIES),
        .head_size = shape.head_size,
        .shares = shares,
        .blocks = min(shares, (int)gridDim.y),
        .is_cluster = call.is_cluster,
        .gathered = call.is_cluster
                        ? (float *)((shared_memory<T, SIZE> *)decode::staged_rows<T>() + 1)
                        : memory.split_parts + (size_t)blockIdx.x * call.gathered_floats,
        .counter = memory.split_counters + blockIdx.x,
    };
    const T *query =
        worked_out((const T *)memory.query + ((size_t)row * shape.heads + head) * stride);
    const int32_t *pages = td_slot_at(memory.slots, &shape, entry.x).pages;
    const T *first_page = (const T *)call.cache + td_key_offset(&shape, 0, kv_head);
    const auto locate = [&](unsigned position) {
        return first_page +
               read_early(&pages[position / TD_PAGE_POSITIONS]) * td_page_elements(&shape);
    };
    const auto stage_queries = [&] { decode::stage_queries<SIZE>(query, to.queries, stride); };

    if constexpr (RAW) {
        T *cell = (T *)call.cache + td_key_offset(&shape, entry.z, kv_head);
        const decode::own_heads<T, SIZE> heads(shape, call.rules, row, entry.y, head, to.queries,
                                               kv_head,
                                               in_group == 0 && blockIdx.y == 0 ? cell : nullptr);

        attend<T, SIZE, WARPS>(call, own, to, locate,
                               [&] { finishes ? heads.stage() : stage_queries(); });
    } else {
        attend<T, SIZE, WARPS>(call, own, to, locate, stage_queries);
    }
}

int warps_for(td_cuda_call call, int size, int blocks)
{
    const bool is_busy = 2 * blocks > call.state->lane->multiprocessors;

    return is_busy && size == 64 && !td_reads_raw(call.op) ? 1 : MOST_WARPS;
}

// The blocks that share the context of each of `blocks`, which has at most so many spans.
int splits_for(td_cuda_call call, int blocks, int warps, int spans)
{
    const int to_fill = FILLING_WARPS / warps * call.state->lane->multiprocessors / blocks;

    return TD_MIN(TD_MAX(to_fill, TD_DIVIDE_UP(spans, MOST_SPANS)), TD_MIN(spans, SPAN_SHARES));
}

} // namespace

void td_cuda_attend_ordered_rows(td_cuda_call call, bool every_row)
{
    td_cuda_lane lane = *call.state->lane;
    const td_model_shape &shape = call.state->memory.shape;
    const int size = decode::size_for(td_head_stride(&shape));
    const int rows = every_row ? call.rows : call.step->size.decode_rows;
    const int group = shape.heads / shape.kv_heads;
    const int row_blocks = shape.kv_heads * TD_DIVIDE_UP(group, MAX_QUERIES);
    const int window = call.op->window;
    const int longest =
        window > 0 ? TD_MIN(call.step->longest, window + FLASH_SPAN) : call.step->longest;
    const int spans = TD_DIVIDE_UP(longest, FLASH_SPAN);
    const int warps = warps_for(call, size, rows * row_blocks);
    const int floats =
        TD_MIN(spans, SPAN_SHARES) * TD_MIN(group, MAX_QUERIES) * decode::result_stride(size);
    const int bytes = floats * sizeof(float);
    const bool has_room =
        call.state->memory.split_parts && row_blocks <= TD_CUDA_SPLIT_BYTES / bytes;
    const int splits = has_room ? splits_for(call, rows * row_blocks, warps, spans) : 1;
    arguments all = {
        .memory = call.state->memory,
        .cache = td_cuda_layer_cache(call),
        .rules = head_rules(call),
        .first_row = 0,
        .group = group,
        .group_blocks = row_blocks / shape.kv_heads,
        .window = window,
        .scale = call.op->scale * TD_LOG2_E,
        .gathered_floats = floats,
        .is_cluster = lane.dependent_launch && splits > 1 && splits <= decode::MAX_CLUSTER &&
                      bytes <= CLUSTER_BYTES,
        .every_row = every_row,
    };

    if (rows * row_blocks * splits * size > CROWDED_COLUMNS * lane.multiprocessors) {
        lane.shared_percent = 100;
    }

    // Shares that are gathered in memory go in as many launches as the room for them demands.
    const int at_once =
        splits == 1 || all.is_cluster
            ? rows
            : TD_MIN(TD_CUDA_SPLIT_BYTES / bytes, TD_CUDA_SPLIT_COUNTERS) / row_blocks;

    with_narrow_type(shape.dtype, [&](auto type) {
        with_head_size(size, [&](auto built) {
            using T = decltype(type);
            const auto kernel = warps == 1              ? attend_rows<T, 64, false, 1>
                                : td_reads_raw(call.op) ? attend_rows<T, built(), true>
                                                        : attend_rows<T, built(), false>;

            for (; all.first_row < rows; all.first_row += at_once) {
                launch(&lane, kernel,
                       {dim3(TD_MIN(rows - all.first_row, at_once) * row_blocks, splits),
                        warps * WARP,
                        sizeof(shared_memory<T, built()>) + (all.is_cluster ? bytes : 0),
                        dim3(1, all.is_cluster ? splits : 1)},
                       all);
            }
        });
    });
}
