// Where the result of a linear op goes.
#ifndef TD_CUDA_SINK_CUH
#define TD_CUDA_SINK_CUH

#include "kernels/cuda/step/norm.cuh"
#include "kernels/step/sampling.h"

struct sink_target {
    td_model_shape shape;
    td_sink kind;
    td_activation activation;
    const float *bias;
    void *rows; // the query, the hidden state or the residual
    void *copy; // of the residual, if the step defers its norms
    int stride;
    void *cache;
    const td_step_entry *entries;

    explicit sink_target(td_cuda_call call)
        : shape(call.state->memory.shape), kind(call.op->sink), activation(call.op->activation),
          bias((const float *)call.state->weights[call.op->bias].data),
          rows(kind == TD_TO_QKV      ? call.state->memory.query
               : kind == TD_TO_HIDDEN ? call.state->memory.hidden
                                      : call.state->memory.residual),
          copy(kind == TD_TO_RESIDUAL && td_cuda_defers_norms(call) ? call.state->memory.normed
                                                                    : nullptr),
          stride(td_padded(kind == TD_TO_HIDDEN ? shape.hidden_width : shape.width)),
          cache(td_cuda_layer_cache(call)), entries(call.state->memory.entries)
    {
    }

    // Where a row's cell starts in the cache, or -1 if the row is idle. It may precede the wait.
    __device__ ptrdiff_t first_key(int row) const
    {
        const int cell = read_early(&entries[row].row.cell);

        return cell < 0 ? -1 : (ptrdiff_t)td_key_offset(&shape, cell, 0);
    }
};

// x * sigmoid(gate)
__device__ inline float gated(float x, float gate)
{
    return __fdividef(x, 1 + power_of_two(gate * -TD_LOG2_E));
}

// These let the same code take one feature, or four in a row.
template <typename Function>
__device__ inline float each(float x, Function function)
{
    return function(x);
}

template <typename Function>
__device__ inline float4 each(float4 x, Function function)
{
    return make_float4(function(x.x), function(x.y), function(x.z), function(x.w));
}

__device__ inline float2 operator+(float2 a, float2 b)
{
    return make_float2(a.x + b.x, a.y + b.y);
}

__device__ inline float4 operator+(float4 a, float4 b)
{
    return make_float4(a.x + b.x, a.y + b.y, a.z + b.z, a.w + b.w);
}

template <typename Value>
__device__ inline Value activate(Value value, td_activation activation)
{
    switch (activation) {
    case TD_GELU_TANH: // (1 + tanh(u)) / 2 = sigmoid(2u)
        return each(
            value, [](float x) { return gated(x, 1.5957691216f * x * fmaf(0.044715f * x, x, 1)); });
    case TD_GELU:
        return each(value, [](float x) { return 0.5f * x * (1 + erff(x * (float)M_SQRT1_2)); });
    case TD_RELU:
        return each(value, [](float x) { return x < 0 ? 0 : x; });
    default:
        return each(value, [](float x) { return gated(x, x); });
    }
}

// The share of a sink of one feature, or of four of one head. Making it needs nothing that the step
// computes.
template <typename T, typename Value = float>
struct feature_sink {
    static constexpr int COUNT = sizeof(Value) / sizeof(float);

    Value bias;
    int part;      // of QKV: 0 to 2 for query, key and value, and 3 for padding. Otherwise 0
    size_t offset; // within a row, or from a cell's first key

    __device__ feature_sink(const sink_target &target, int feature)
    {
        const td_model_shape &shape = target.shape;

#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            ((int32_t *)&bias)[i] = read_early((const int32_t *)target.bias + feature + i);
        }
        part = 0;
        offset = feature;
        if (target.kind == TD_TO_QKV && feature >= shape.width) {
            part = feature / shape.width;
            offset = td_key_offset(&shape, 0, feature % shape.width / shape.head_size) +
                     (part - 1) * td_values_offset(&shape) + feature % shape.head_size;
        }
    }

    __device__ void put(const sink_target &target, int row, ptrdiff_t first_key,
                        Value product) const
    {
        const Value value = product + bias;
        const size_t in_rows = (size_t)row * target.stride + offset;

        if (target.kind == TD_TO_RESIDUAL) {
            add_to((float *)target.rows + in_rows, value);
        } else if (target.kind == TD_TO_HIDDEN) {
            store((T *)target.rows + in_rows, activate(value, target.activation));
        } else if (part == 0 || (part < 3 && first_key >= 0)) {
            store(part == 0 ? (T *)target.rows + in_rows : (T *)target.cache + first_key + offset,
                  value);
        }
    }

    __device__ Value residual(const sink_target &target, int row) const
    {
        return *(const Value *)((const float *)target.rows + (size_t)row * target.stride + offset);
    }

    // In place of `put`, where the target has a copy.
    __device__ void add_and_copy(const sink_target &target, int row, Value before,
                                 Value product) const
    {
        const Value value = before + (product + bias);
        const size_t in_rows = (size_t)row * target.stride + offset;

        *(Value *)((float *)target.rows + in_rows) = value;
        store((T *)target.copy + in_rows, each(value, [](float x) { return x * COPY_SCALE; }));
    }

    __device__ static void store(T *out, Value value)
    {
        if constexpr (COUNT == 1) {
            *out = T(value);
        } else {
            store_four(out, value);
        }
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

#endif
