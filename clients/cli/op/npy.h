// NumPy's .npy format, versions 1 to 3: a magic string, a Python dict as text, and the elements.
#ifndef TD_CLI_OP_NPY_H
#define TD_CLI_OP_NPY_H

#include "clients/cli/op/array.h"
#include "proto/wire/pack.h"

#define TD_NPY_MAGIC "\x93NUMPY"

// `file` is a whole one that starts with the magic string. The array points into it.
td_status td_npy_parse(td_array *array, td_text file, td_error *error);

// Appends all that comes before the tensor's bytes. Fails for a dtype that the format lacks.
td_status td_npy_header(td_buffer *out, const tensord_tensor *tensor, td_error *error);

#endif
