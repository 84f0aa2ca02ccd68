// Reads a tensor from a .npy or a .safetensors file, whichever its content shows it to be.
#ifndef TD_CLI_OP_READ_TENSOR_H
#define TD_CLI_OP_READ_TENSOR_H

#include "clients/c/tensord.h"
#include "proto/core/buffer.h"
#include "proto/core/status.h"

// It starts zeroed, and owns what `tensor` points to.
typedef struct {
    tensord_tensor tensor;
    td_text mapping;
    td_buffer piped;
    void *converted;
} td_file_tensor;

// `name` picks among a file's tensors. If it is NULL, the file must have one tensor, or one that is
// called `usual_name`. The caller unloads even after a failure.
td_status td_read_tensor(td_file_tensor *loaded, const char *path, const char *name,
                         td_text usual_name, td_error *error);
void td_file_tensor_free(td_file_tensor *loaded);

#endif
