// Between the public form of a tensor and the protocol's.
#ifndef TD_CLIENT_TENSOR_VALUE_H
#define TD_CLIENT_TENSOR_VALUE_H

#include "clients/c/tensord.h"
#include "proto/wire/tensor.h"

// Checks the dtype and the shape. Its data, if it has any, is an inline payload.
tensord_status td_tensor_to_wire(td_wire_tensor *wire, const tensord_tensor *tensor,
                                 tensord_error *error);
tensord_tensor td_tensor_from_wire(const td_wire_tensor *wire); // with no data

#endif
