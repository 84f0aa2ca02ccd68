// The values of the setting `quantize`, which the daemon, one model's config and a load each have.
#ifndef TD_ENGINE_QUANTIZE_H
#define TD_ENGINE_QUANTIZE_H

typedef enum {
    TD_QUANTIZE_DEFAULT, // as the next wider setting says
    TD_QUANTIZE_NONE,
    TD_QUANTIZE_INT8,
    TD_QUANTIZE_INT4,
} td_quantization;

// In that order, and then NULL.
extern const char *const td_quantization_names[];

#endif
