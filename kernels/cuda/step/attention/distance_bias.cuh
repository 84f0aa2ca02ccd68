// An encoder's bias on attention scores, by the distance from a query to a key.
#ifndef TD_CUDA_DISTANCE_BIAS_CUH
#define TD_CUDA_DISTANCE_BIAS_CUH

#include "kernels/cuda/step/state.h"

struct distance_bias {
    int reach; // 0 if there is none
    int heads;
    const float *buckets;
    const float *biases;

    explicit distance_bias(td_cuda_call call)
        : reach(call.op->distance_bias.reach), heads(call.state->memory.shape.heads),
          buckets(td_cuda_floats(call, reach > 0, call.op->distance_bias.buckets)),
          biases(td_cuda_floats(call, reach > 0, call.op->distance_bias.biases))
    {
    }

    __device__ float at(int head, int distance) const
    {
        return reach > 0 ? td_bias_at(buckets, biases, reach, heads, head, distance) : 0;
    }
};

#endif
