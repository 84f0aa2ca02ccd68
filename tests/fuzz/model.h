// What the targets for a model's files share.
#ifndef TD_TESTS_FUZZ_MODEL_H
#define TD_TESTS_FUZZ_MODEL_H

#include "proto/core/dtype.h"

// A model that opens must agree with its weights, have settings that the kernels can compute with,
// and generate.
void fuzz_try_model(const char *path, td_dtype dtype);

#endif
