// Writes an op's outputs: to .npy and .safetensors files, or as text.
#ifndef TD_CLI_OP_WRITE_TENSOR_H
#define TD_CLI_OP_WRITE_TENSOR_H

#include "clients/c/tensord.h"
#include "proto/core/base.h"
#include "proto/core/status.h"

typedef struct {
    td_text name;
    tensord_tensor tensor;
} td_named_tensor;

// Gets a kept output of any size, into memory that the client frees.
tensord_status td_fetch_tensor(tensord_tensor *tensor, tensord_client *client, const char *name,
                               tensord_error *error);

bool td_is_safetensors_path(const char *path);

// There must be a path for each tensor, or one .safetensors path for all.
td_status td_check_output_paths(const char *const *paths, size_t path_count, size_t tensor_count,
                                td_error *error);

// No file is replaced until all have been written beside their places. It reorders `tensors`.
td_status td_write_tensors(const char *const *paths, size_t path_count, td_named_tensor *tensors,
                           size_t tensor_count, td_error *error);

// Prints the name, the dtype and the shape on stdout, and then a line for each row.
void td_print_tensor(const td_named_tensor *named);

#endif
