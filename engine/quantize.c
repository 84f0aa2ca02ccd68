// Names the values of the setting `quantize`.
#include "engine/quantize.h"

#include <stddef.h>

const char *const td_quantization_names[] = {"default", "none", "int8", "int4", NULL};
