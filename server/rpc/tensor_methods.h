// The methods for tensors, graphs and shared memory.
#ifndef TD_SERVER_TENSOR_METHODS_H
#define TD_SERVER_TENSOR_METHODS_H

#include "server/rpc/method.h"

extern const td_method_table td_tensor_methods;

#endif
