// Reads a U-Net from a safetensors file.
#ifndef TD_MODEL_UNET_H
#define TD_MODEL_UNET_H

#include "engine/job.h"
#include "engine/model/parallel.h"
#include "kernels/ops/unet_plan.h"

// Whether a model's source names such a file, and not a checkpoint folder or a hub id.
bool td_is_unet_source(const char *source);
td_text td_without_unet_suffix(td_text name);

// The network is in host memory, with its batch norms folded in and a bias in every layer. Weights
// are of `dtype`, or with TD_DTYPE_NONE of the one that "auto" chooses, and biases are f32. Free
// the network even if this fails.
td_status td_unet_read(td_unet **net, td_fingerprint *fingerprint, const char *path, td_dtype dtype,
                       td_readers readers, td_error *error);
void td_unet_free(td_unet *net);

#endif
