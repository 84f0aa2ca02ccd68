// gather and scatter. Both see their output as [rows, entries, length].
#include "kernels/cuda/movement/buckets.cuh"
#include "kernels/cuda/ops/packets.cuh"
#include "kernels/ops/shapes/movement.h"

namespace
{

// Each block of a scatter can read all the indices itself, which spares two launches, if there are
// few, or if there are not many and few blocks.
constexpr int FEW_INDICES = 1024;
constexpr int MOST_SCANNED = 8192;
constexpr int MOST_SCANNED_IN_ALL = 1 << 20;

// A tensor that L2 is asked for, in order, before the kernel's turn.
struct warmed {
    const void *data = nullptr;
    lookahead ahead;

    warmed() = default;

    warmed(const td_tensor &tensor, unsigned blocks)
        : data(tensor.data), ahead(td_tensor_bytes(&tensor) / 16, blocks)
    {
    }
};

struct indexed_copy {
    index_list indices;
    const void *x;
    const void *values;
    int64_t entries;
    int64_t length; // in units
    void *winners;  // of a scatter whose blocks do not scan
    warmed inputs[3];
};

template <typename Index>
struct indexed_map {
    static constexpr bool USES_INDICES = true;
    using Offset = std::make_signed_t<Index>;

    struct place {
        Index row;
        Index entry;
        Index within;
    };

    indexed_copy job;
    divisor_for<Index> entries;
    divisor_for<Index> length;

    indexed_map(const indexed_copy &job)
        : job(job), entries(Index(job.entries)), length(Index(job.length))
    {
    }

    __device__ void warm() const
    {
        if (threadIdx.x == 0) {
#pragma unroll
            for (const warmed &input : job.inputs) {
                input.ahead.ask_early(input.data);
            }
        }
    }

    __device__ place place_of(Index i) const
    {
        const Index whole = i / length;
        const Index row = whole / entries;

        return {row, whole - row * entries.value, i - whole * length.value};
    }

    // In a tensor that has `size` entries in a row.
    __device__ source_run<Index> run_at(const void *tensor, Index size, Index entry, place at) const
    {
        return {tensor, Offset((at.row * size + entry) * length.value + at.within),
                length.value - at.within};
    }
};

template <typename Index>
struct gather_map : indexed_map<Index> {
    using indexed_map<Index>::indexed_map;

    __device__ const gather_map &open(Index, Index) const
    {
        return *this;
    }

    __device__ source_run<Index> locate(Index i) const
    {
        const index_list &indices = this->job.indices;
        const auto at = this->place_of(i);
        const int64_t index = indices.at(at.entry);

        return this->run_at(indices.is_good(index) ? this->job.x : nullptr, Index(indices.size),
                            indices.entry_of<Index>(index), at);
    }

    __device__ void report(Index i) const
    {
        this->job.indices.report(this->job.indices.at(this->place_of(i).entry));
    }
};

// What atomicMax takes. An entry's winner is 1 + the number of the last index that names it, or 0.
template <typename Index>
using winner_type = std::conditional_t<sizeof(Index) == 4, unsigned, unsigned long long>;

template <typename Index>
struct scatter_map : indexed_map<Index> {
    using indexed_map<Index>::indexed_map;

    struct finder {
        const scatter_map &map;
        const winner_type<Index> *winners;
        Index origin; // the entry whose winner comes first

        __device__ Index slot_of(Index entry) const
        {
            return entry - origin + (entry < origin ? map.entries.value : 0);
        }

        __device__ source_run<Index> locate(Index i) const
        {
            const auto at = map.place_of(i);
            const Index winner = winners[slot_of(at.entry)];

            return map.run_at(winner ? map.job.values : map.job.x,
                              winner ? Index(map.job.indices.count) : map.entries.value,
                              winner ? winner - 1 : at.entry, at);
        }

        // Every unit has a source.
        __device__ void report(Index) const
        {
        }
    };

    __device__ finder open(Index first, Index span) const
    {
        if constexpr (sizeof(Index) == 4) {
            if (!this->job.winners) {
                return scan(first, span);
            }
        }
        return {*this, static_cast<const winner_type<Index> *>(this->job.winners), 0};
    }

    // Finds the winners of just the entries that this block fills.
    __device__ finder scan(Index first, Index span) const
    {
        __shared__ unsigned winners[MOST_BLOCK_UNITS];
        const finder found = {*this, winners, this->place_of(first).entry};
        const Index slots = (first + span - 1) / this->length - first / this->length + 1;

        for (unsigned slot = threadIdx.x; slot < slots; slot += OP_THREADS) {
            winners[slot] = 0;
        }
        __syncthreads();
        for (Index i = threadIdx.x; i < Index(this->job.indices.count);
             i += INDICES_IN_FLIGHT * OP_THREADS) {
            this->job.indices.for_some(i, blockIdx.x == 0, [&](Index number, Index entry) {
                if (found.slot_of(entry) < slots) {
                    atomicMax(&winners[found.slot_of(entry)], number + 1);
                }
            });
        }
        __syncthreads();
        return found;
    }
};

__global__ void clear_winners(uint4 *packets, int64_t count)
{
    take_turn();
    for (int64_t i = thread_index(); i < count; i += thread_count()) {
        packets[i] = {};
    }
}

template <typename Index>
__global__ void __launch_bounds__(OP_THREADS)
    claim_entries(winner_type<Index> *winners, index_list indices, lookahead ahead)
{
    ahead.ask_early(indices.data);
    take_turn();
    indices.for_some(Index(blockIdx.x) * (INDICES_IN_FLIGHT * OP_THREADS) + threadIdx.x, true,
                     [&](Index number, Index entry) {
                         atomicMax(&winners[entry], winner_type<Index>(number + 1));
                     });
}

template <typename Index>
td_status find_winners(indexed_copy *job, td_op_call *call, td_error *error)
{
    const index_list &indices = job->indices;
    const int64_t packets = TD_DIVIDE_UP(indices.size * sizeof(Index), 16);
    const unsigned blocks = unsigned(TD_DIVIDE_UP(indices.count, INDICES_IN_FLIGHT * OP_THREADS));

    TD_TRY(call->workspace(call, &job->winners, packets * 16, error));
    launch(call->cuda, clear_winners, {blocks_for(packets, 2 * OP_THREADS), OP_THREADS},
           static_cast<uint4 *>(job->winners), packets);
    if (blocks > 0) {
        launch(call->cuda, claim_entries<Index>, {blocks, OP_THREADS},
               static_cast<winner_type<Index> *>(job->winners), indices,
               lookahead(indices.count * indices.width / 16, blocks));
    }
    return TD_OK;
}

// `other` is the input that need not have the output's size.
copy_plan plan_for(const td_op_call *call, const td_block_copy &blocks, const td_tensor *other)
{
    const size_t size = td_dtype_size(other->dtype);
    const int64_t factor = elements_in_unit(blocks.length, size);

    return {call->cuda,
            {call->outputs[0].data, size * factor, td_element_count(&call->outputs[0]) / factor,
             td_element_count(other) / factor, blocks.length / factor}};
}

td_status start_job(indexed_copy *job, td_op_call *call, int64_t entries, const copy_plan &plan,
                    td_error *error)
{
    const td_tensor *x = &call->inputs[0];
    td_tensor indices = call->inputs[1];
    const int64_t count = td_element_count(&indices);

    if (indices.dtype == TD_U8 && count > 0) {
        indices.dtype = TD_I32;
        TD_TRY(call->workspace(call, &indices.data, td_tensor_bytes(&indices), error));
        launch_cast(call->cuda, indices.data, indices.dtype, &call->inputs[1]);
    }
    job->indices = {static_cast<const char *>(indices.data),
                    unsigned(td_dtype_size(indices.dtype)),
                    count,
                    x->shape.dims[call->attributes.axis],
                    call->fault,
                    call->op};
    job->x = x->data;
    job->entries = entries;
    job->length = plan.run;
    return TD_OK;
}

} // namespace

td_status td_gather_on_cuda(td_op_call *call, td_error *error)
{
    const td_block_copy blocks = td_plan_gather(call);
    const copy_plan plan = plan_for(call, blocks, &call->inputs[0]);
    indexed_copy job = {};

    TD_TRY(start_job(&job, call, blocks.blocks, plan, error));

    job.inputs[1] = {call->inputs[1], plan.blocks};
    launch_copy<gather_map>(call->cuda, plan, job);
    return TD_OK;
}

td_status td_scatter_on_cuda(td_op_call *call, td_error *error)
{
    const td_block_copy blocks = td_plan_scatter(call);
    const copy_plan plan = plan_for(call, blocks, &call->inputs[2]);
    indexed_copy job = {};
    const int64_t count = td_element_count(&call->inputs[1]);
    const bool is_scanned =
        count <= MOST_SCANNED && TD_MAX(count, FEW_INDICES) * plan.blocks <= MOST_SCANNED_IN_ALL;

    TD_TRY(start_job(&job, call, blocks.blocks, plan, error));
    if (suits_buckets(plan, job.indices)) {
        return scatter_by_buckets(call, plan, job.indices, error);
    }
    if (plan.is_long()) {
        TD_TRY(find_winners<uint64_t>(&job, call, error));
    } else if (!is_scanned) {
        TD_TRY(find_winners<uint32_t>(&job, call, error));
    }
    job.values = call->inputs[2].data;
    for (int i = 0; i < 3; i++) {
        job.inputs[i] = {call->inputs[i], plan.blocks};
    }
    launch_copy<scatter_map>(call->cuda, plan, job);
    return TD_OK;
}
