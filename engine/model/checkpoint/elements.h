// The elements of a stored tensor of weights: floats, or the quantized blocks of a GGUF file.
#ifndef TD_MODEL_ELEMENTS_H
#define TD_MODEL_ELEMENTS_H

#include "engine/model/checkpoint/shards.h"
#include "kernels/cpu/vector.h"

// Every count here is of whole blocks, as any multiple of TD_MAX_LEVELS is.
size_t td_stored_bytes(const td_stored_tensor *tensor, size_t count);
size_t td_stored_count(const td_stored_tensor *tensor, size_t bytes);

void td_stored_widen(float *out, const td_stored_tensor *tensor, const char *in, size_t count);

// The format that holds the tensor's blocks with their own codes. TD_PLAIN for floats.
td_weight_format td_stored_format(const td_stored_tensor *tensor);

// Of a quantized tensor, up to TD_MAX_LEVELS at a time.
void td_stored_unpack(td_levels *out, const td_stored_tensor *tensor, const char *in, size_t count);

#endif
