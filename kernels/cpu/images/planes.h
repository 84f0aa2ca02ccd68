// Windows that slide over one plane at a time: depthwise convolution, and pooling.
#ifndef TD_CPU_IMAGES_PLANES_H
#define TD_CPU_IMAGES_PLANES_H

#include "kernels/cpu/images/image.h"

// These take small windows over one or two axes, in f32. Otherwise they do nothing and return
// false.
bool td_convolve_planes(const td_cpu_lane *lane, const td_convolution *convolution);
bool td_pool_planes(const td_cpu_lane *lane, const td_pooling *pooling);

#endif
