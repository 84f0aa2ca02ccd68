// A U-Net's weights as a GPU wants them.
//
// A packed network has one dtype, interleaved weights, and a bias in every layer. Its widths are
// whole bundles, with zeros for the channels that this adds.
//
// An upsampling's weight is [taps, channels that leave, channels that enter], and its bias repeats
// for each tap. So it is a convolution of size 1, which makes all of a block's pixels at once.
#ifndef TD_CUDA_IMAGES_UNET_WEIGHTS_H
#define TD_CUDA_IMAGES_UNET_WEIGHTS_H

#include "kernels/cuda/images/view.h"
#include "kernels/ops/unet_plan.h"

// Gives `packed` its shapes, and returns the bytes that it needs.
size_t td_cuda_shape_packed_unet(td_unet *packed, const td_unet *net, td_dtype dtype);

// Then this queues its filling, in `block`, from a network on the device.
void td_cuda_pack_unet(const td_cuda_lane *lane, td_unet *packed, void *block, const td_unet *net);

#endif
