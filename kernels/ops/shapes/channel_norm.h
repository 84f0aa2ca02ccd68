// batch_norm, group_norm and their gradients, in terms that they all share.
#ifndef TD_OPS_SHAPES_CHANNEL_NORM_H
#define TD_OPS_SHAPES_CHANNEL_NORM_H

#include "kernels/ops/shapes/rules.h"

#ifdef __cplusplus
extern "C" {
#endif

// x is [batch, channels, plane]. A set is the planes that share a mean and a variance: a channel
// throughout the batch, or a group of one image's channels. What an op lacks is absent.
typedef struct {
    td_tensor x;
    td_tensor grad;
    td_tensor running_mean;
    td_tensor running_var;
    td_tensor gamma;
    td_tensor beta;
    int64_t batch;
    int64_t channels;
    int64_t plane;
    int64_t groups; // 0 in a batch norm
    bool measures;  // each set's statistics, rather than taking the running ones
} td_channel_norm;

// It takes a call whose x has a batch and channels.
td_channel_norm td_channel_norm_of(const td_op_call *call);

#ifdef __cplusplus
}
#endif

#endif
