// The inputs of the ops that normalize, by the part that each plays.
#ifndef TD_OPS_SHAPES_NORM_H
#define TD_OPS_SHAPES_NORM_H

#include "kernels/ops/shapes/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

// y = normalized(x + before) * gain + bias + after, where what an op lacks is absent. With
// `before`, the second output is x + before.
typedef struct {
    td_tensor x;
    td_tensor before;
    td_tensor gain;
    td_tensor bias;
    td_tensor after;
    bool centered; // whether the mean is taken out
} td_norm_terms;

td_norm_terms td_norm_terms_of(const td_op_call *call);

// qk_norm_rope's work on q (output 0) or on k (output 1).
typedef struct {
    td_tensor x; // [heads, size]
    td_tensor weight;
    td_tensor cos;
    td_tensor sin;
    int64_t heads;
    int64_t size;
    int64_t angles; // in a row of cos: size, or half of it
    td_walk walk;   // from a head to its row of cos
} td_rope_terms;

td_rope_terms td_rope_terms_of(const td_op_call *call, int output);

#ifdef __cplusplus
}
#endif

#endif
