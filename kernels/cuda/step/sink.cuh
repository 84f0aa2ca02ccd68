// Where the result of a linear op goes.
#ifndef TD_CUDA_SINK_CUH
#define TD_CUDA_SINK_CUH

#include "kernels/cuda/common/early.cuh"
#include "kernels/cuda/step/norm.cuh"
#include "kernels/step/sampling.h"

struct sink_target {
    td_model_shape shape;
    td_sink kind;
    td_activation activation;
    bool gated;
    const float *bias; // or null
    void *rows;        // the array that `kind` names; for QKV, the query
    void *copy;        // of the residual, if the step defers its norms
    int stride;
    void *cache;
    const td_step_entry *entries;

    explicit sink_target(td_cuda_call call)
        : shape(call.state->memory.shape), kind(td_cuda_sink_of(call.op)),
          activation(call.op->activation), gated(call.op->gated),
          bias(td_cuda_floats(call, call.op->has_bias, call.op->bias)),
          copy(kind == TD_TO_RESIDUAL && call.defers_norms ? call.state->memory.normed : nullptr),
          stride(kind == TD_TO_QKV      ? td_query_width(&shape)
                 : kind == TD_TO_HIDDEN ? td_padded(shape.hidden_width)
                                        : td_cuda_matrix(call).rows),
          cache(td_cuda_layer_cache(call)), entries(call.state->memory.entries)
    {
        const td_cuda_memory &memory = call.state->memory;

        rows = kind == TD_TO_QKV        ? memory.query
               : kind == TD_TO_RAW      ? memory.raw
               : kind == TD_TO_HIDDEN   ? memory.hidden
               : kind == TD_TO_RESIDUAL ? memory.residual
               : kind == TD_TO_BRANCH   ? memory.branch
                                        : memory.logits;
    }

    // A row's cell in the cache, or -1 if it writes none. It may precede the wait.
    __device__ int cell_of(int row) const
    {
        return kind == TD_TO_QKV ? read_early(&entries[row].row.cell) : -1;
    }

    // Where a cell starts, or -1.
    __device__ ptrdiff_t first_key_of(int cell) const
    {
        return cell < 0 ? -1 : (ptrdiff_t)td_key_offset(&shape, cell, 0);
    }

    __device__ ptrdiff_t first_key(int row) const
    {
        return first_key_of(cell_of(row));
    }
};

// x * sigmoid(gate)
__device__ inline float times_sigmoid(float x, float gate)
{
    return __fdividef(x, 1 + power_of_two(gate * -TD_LOG2_E));
}

template <typename Value>
__device__ inline Value activate(Value value, td_activation activation)
{
    if (activation == TD_GELU_TANH) { // (1 + tanh(u)) / 2 = sigmoid(2u)
        return each(value, [](float x) {
            return times_sigmoid(x, 1.5957691216f * x * fmaf(0.044715f * x, x, 1));
        });
    }
    if (activation == TD_SILU) {
        return each(value, [](float x) { return times_sigmoid(x, x); });
    }
    if (activation == TD_GELU) {
        return each(value, [](float x) { return 0.5f * x * (1 + erff(x * (float)M_SQRT1_2)); });
    }
    return each(value, [](float x) { return x < 0 ? 0 : x; });
}

// A gated matrix's features are pairs, each of which makes one.
__device__ inline float activate_pairs(float2 pair, td_activation activation)
{
    return activate(pair.x, activation) * pair.y;
}

__device__ inline float2 activate_pairs(float4 pairs, td_activation activation)
{
    const float2 gates = activate(make_float2(pairs.x, pairs.z), activation);

    return make_float2(gates.x * pairs.y, gates.y * pairs.w);
}

template <typename Value>
struct row_product {
    int row;
    ptrdiff_t first_key;
    Value value;
};

// The share of a sink of one, two or four features of one head. A gated sink needs at least two.
// Making it, and finding a row's place, need nothing that the step computes.
template <typename T, typename Value>
struct feature_sink {
    static constexpr int COUNT = sizeof(Value) / sizeof(float);

    // What is done with a value. Those of TO_HIDDEN add the activation, and then GATED.
    enum : int {
        DROP,
        ADD,
        STORE,
        STORE_AND_PAD, // with zeros, to the end of its head's stride
        STORE_F32,
        TO_HIDDEN = 8,
        GATED = 16,
    };

    struct place {
        void *out;
        int action;
    };

    Value bias = {};
    int offset; // within a row, or from a cell's first key
    int action;
    bool is_cached = false;

    __device__ feature_sink(const sink_target &target, int feature)
        : offset(target.gated ? feature / 2 : feature)
    {
        const td_model_shape &shape = target.shape;

#pragma unroll
        for (int i = 0; i < COUNT && target.bias; i++) {
            ((int32_t *)&bias)[i] = read_early((const int32_t *)target.bias + feature + i);
        }
        action = target.kind == TD_TO_RESIDUAL ? ADD
                 : target.kind == TD_TO_HIDDEN
                     ? TO_HIDDEN + target.activation + target.gated * GATED
                 : target.kind == TD_TO_RAW ? STORE
                                            : STORE_F32;
        if (target.kind == TD_TO_QKV) {
            const int head = feature / shape.head_size;
            const int column = feature - head * shape.head_size;
            const bool pads =
                column + COUNT == shape.head_size && td_head_stride(&shape) > shape.head_size;

            is_cached = head >= shape.heads;
            offset = column + (is_cached ? td_cached_offset(&shape, head - shape.heads)
                                         : head * td_head_stride(&shape));
            action = head >= shape.heads + 2 * shape.kv_heads ? DROP : pads ? STORE_AND_PAD : STORE;
        }
    }

    __device__ place place_of(const sink_target &target, int row, ptrdiff_t first_key) const
    {
        const size_t at = (is_cached ? first_key : (size_t)row * target.stride) + offset;
        const size_t size = action == ADD || action == STORE_F32 ? sizeof(float) : sizeof(T);

        return {(char *)(is_cached ? target.cache : target.rows) + at * size,
                is_cached && first_key < 0 ? DROP : action};
    }

    // By a whole warp, before the wait. A thread that is not `wanted` drops its value.
    __device__ place early_place(const sink_target &target, int row, ptrdiff_t first_key,
                                 bool wanted) const
    {
        const place found = wanted ? place_of(target, row, first_key) : place{target.rows, DROP};

        return {worked_out(found.out), worked_out(found.action)};
    }

    // The value includes its bias.
    __device__ static void deliver(const sink_target &target, place at, Value value)
    {
        T *out = (T *)at.out;

        if (at.action == ADD) {
            add_to((float *)at.out, value);
        } else if (at.action == STORE) {
            store_as(out, value);
        } else if (at.action >= GATED) {
            if constexpr (COUNT > 1) {
                store_as(out, activate_pairs(value, td_activation(at.action % TO_HIDDEN)));
            }
        } else if (at.action >= TO_HIDDEN) {
            store_as(out, activate(value, td_activation(at.action % TO_HIDDEN)));
        } else if (at.action == STORE_F32) {
            store_as((float *)at.out, value);
        } else if (at.action == STORE_AND_PAD) {
            store_as(out, value);
#pragma unroll 1
            for (int i = target.shape.head_size; i < td_head_stride(&target.shape); i++) {
                out++[COUNT] = T(0.0f);
            }
        }
    }

    __device__ void put(const sink_target &target, place at, Value product) const
    {
        deliver(target, at, product + bias);
    }

    __device__ void put(const sink_target &target, int row, ptrdiff_t first_key,
                        Value product) const
    {
        put(target, place_of(target, row, first_key), product);
    }

    // Puts `product_of(i)` for each i below `count`, which is at most MOST. The usual actions get
    // straight code of their own, as fetching a branch for each row takes longer than its work.
    template <int AT_ONCE, int MOST = AT_ONCE, typename Product>
    __device__ void put_rows(const sink_target &target, int count, Product product_of) const
    {
        const auto put_as = [&](int known, int i) {
            const row_product<Value> given = product_of(i);
            feature_sink own = *this;

            own.action = known;
            if (!is_cached || given.first_key >= 0) {
                deliver(target, {own.place_of(target, given.row, given.first_key).out, known},
                        given.value + bias);
            }
        };
        const auto put_all_as = [&](int known) {
#pragma unroll AT_ONCE
            for (int i = 0; i < MOST; i++) {
                if (i < count) {
                    put_as(known, i);
                }
            }
        };

        if (action == ADD) {
            put_all_as(ADD);
        } else if (action == STORE) {
            put_all_as(STORE);
        } else if (action == TO_HIDDEN + TD_GELU_TANH) {
            put_all_as(TO_HIDDEN + TD_GELU_TANH);
        } else if (action == TO_HIDDEN + TD_SILU + GATED) {
            put_all_as(TO_HIDDEN + TD_SILU + GATED);
        } else {
#pragma unroll 1
            for (int i = 0; i < count; i++) {
                put_as(action, i);
            }
        }
    }

    // In place of `deliver`, where the target has a copy. The value includes the old residual.
    __device__ static void store_and_copy(const sink_target &target, float *out, Value value)
    {
        store_as(out, value);
        store_as((T *)target.copy + (out - (float *)target.rows),
                 each(value, [](float x) { return x * COPY_SCALE; }));
    }

    // Nothing else adds here. The atomic only spares the thread a wait for the old value.
    __device__ static void add_to(float *sum, Value value)
    {
#if __CUDA_ARCH__ >= 900
        atomicAdd((Value *)sum, value);
#else
        for (int i = 0; i < COUNT; i++) {
            atomicAdd(sum + i, ((float *)&value)[i]);
        }
#endif
    }
};

// The best logit among the ids that can be sampled. Its value is +inf if any logit is not finite.
struct best_logit {
    td_candidate best = {0, -INFINITY};
    float zero = 0; // or NaN

    // Ids must come in rising order.
    __device__ void see(int id, float logit, bool can_be_sampled)
    {
        zero = fmaf(logit, 0, zero);
        if (logit > best.value && can_be_sampled) {
            best = {id, logit};
        }
    }

    // Of each group of so many lanes.
    __device__ td_candidate across(int lanes) const
    {
        td_candidate own = zero == 0 ? best : td_candidate{0, INFINITY};

#pragma unroll
        for (int bit = 1; bit < lanes; bit *= 2) {
            const td_candidate other = {__shfl_xor_sync(ALL_LANES, own.id, bit),
                                        __shfl_xor_sync(ALL_LANES, own.value, bit)};

            own = td_ranks_above(other, own) ? other : own;
        }
        return own;
    }
};

#endif
