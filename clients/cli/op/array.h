// A tensor as a file lays it out, and its conversion to the protocol's layout.
#ifndef TD_CLI_OP_ARRAY_H
#define TD_CLI_OP_ARRAY_H

#include "clients/c/tensord.h"
#include "proto/core/tensor.h"

typedef struct {
    td_dtype dtype;   // what it becomes
    size_t item_size; // in the file; less than the dtype's for an integer that is widened
    bool is_signed;   // of such an integer
    bool is_big_endian;
    bool is_column_major;
    td_shape shape;
    const char *bytes; // at any alignment
} td_array;

// Sets the type from numpy's kind and size, as in "f4". Integers that the protocol lacks become the
// next that holds them. False if nothing does.
bool td_array_set_type(td_array *array, char kind, size_t item_size);

// The shape must have been checked. `*converted`, to free with td_free, is NULL if the tensor's
// data are the array's own bytes.
td_status td_array_to_tensor(tensord_tensor *tensor, void **converted, const td_array *array,
                             td_error *error);

#endif
